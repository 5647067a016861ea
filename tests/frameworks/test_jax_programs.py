"""Random programs of common habits, on JAX's own arrays and on tables."""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import embank
from embank.jax import Embeddings, padded_bags
from embank.jax.nnx import offload, update_tables

ROWS, DIM = 7, 3
SEEDS = range(int(os.environ.get("EMBANK_SEEDS", 2)))
RULES = [(embank.SGD(), optax.sgd), (embank.Adagrad(), lambda r: optax.adagrad(r, 0.1, eps=0))]
SCHEDULE = optax.exponential_decay(0.3, 1, 0.9)


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), actual, expected)


class Model(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.words, self.bags = (nnx.Embed(ROWS, DIM, rngs=rngs) for _ in range(2))
        self.top = nnx.Linear(DIM, 1, rngs=rngs)

    def __call__(self, ids):
        pairs = self.words(ids[:, 0]) * self.words(ids[:, 1])
        return self.top(jnp.tanh(pairs + self.bags(ids).mean(1)))


def run_nnx(seed, client):
    draw, data, model = random.Random(seed), np.random.default_rng(seed), Model()
    rule, make = draw.choice(RULES)
    parts, waits = [optax.clip_by_global_norm(0.3)] * draw.randrange(2), draw.random() < 0.5
    if client is not None:
        offload(model, client, optimizer=rule)
        parts.append(update_tables(model, learning_rate=SCHEDULE, wait=waits))
    frozen = draw.choice([nnx.Nothing(), nnx.PathContains("bags"), nnx.PathContains("top")])
    trained = nnx.All(nnx.Param, nnx.Not(frozen))
    tx = optax.apply_if_finite(optax.chain(*parts, make(SCHEDULE)), 100)
    optimizer = nnx.Optimizer(model, tx, wrt=trained)

    def gradients_of(model, ids, loss=lambda model, ids: jnp.mean(model(ids) ** 2)):
        return nnx.grad(loss, argnums=nnx.DiffState(0, trained))(model, ids)

    def plain(model, optimizer, ids):
        optimizer.update(model, gradients_of(model, ids[0]))

    def accumulate(model, optimizer, ids):
        lists = [gradients_of(model, some) for some in ids]
        optimizer.update(model, jax.tree.map(lambda a, b: (a + 3 * b) / 2, *lists))

    def drop(model, optimizer, ids):
        gradients_of(model, ids[1])
        plain(model, optimizer, ids)

    def overflow(model, optimizer, ids):
        optimizer.update(model, gradients_of(model, ids[0], lambda m, i: jnp.inf * m(i).sum()))

    def recompute(model, optimizer, ids):
        loss = nnx.remat(lambda model, ids: jnp.sin(model(ids)).sum())
        optimizer.update(model, gradients_of(model, ids[0], loss))

    def by_example(model, optimizer, ids):
        each = nnx.vmap(lambda *given: gradients_of(*given), in_axes=(None, 0))(model, ids)
        optimizer.update(model, jax.tree.map(lambda one: one.mean(0), each))

    def two_steps(model, optimizer, ids):
        for some in (ids, ids):
            plain(model, optimizer, some)

    habits = [plain, accumulate, drop, overflow, recompute, by_example, two_steps]
    for habit in draw.sample(habits, 3):
        step = nnx.jit(habit) if draw.random() < 0.8 else habit
        for _ in range(2):
            step(model, optimizer, jnp.asarray(data.integers(ROWS, size=(2, 4, 3))))
    return [model.words(jnp.arange(ROWS)), model.bags(jnp.arange(ROWS)), model.top.kernel[...]]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_nnx_program_gives_the_rows_of_flax(client, seed):
    assert_close(run_nnx(seed, client), run_nnx(seed, None))
    assert client.table("words").step > 0


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_the_rows_of_optax(client, seed):
    draw, data = random.Random(seed), np.random.default_rng(seed)
    (rule, make), combiner = draw.choice(RULES), draw.choice(["sum", "mean", "sqrtn"])
    matrices = {name: data.normal(size=(ROWS, DIM)).astype(np.float32) for name in ("a", "b")}
    for name, matrix in matrices.items():
        client.create_table(name, DIM, vocabulary_size=ROWS, optimizer=rule).load(matrix)
    tables = Embeddings([client.table(name) for name in "aab"])
    optimizer = make(SCHEDULE)
    state = optimizer.init(matrices)

    def loss_of(rows, used):
        rows = [
            r if is_used else jax.lax.stop_gradient(r)
            for r, is_used in zip(rows, used, strict=True)
        ]
        return jnp.sin(rows[0].sum(1) * rows[1] + rows[2]).sum()

    def gathered(matrices, ids, weights):
        kept = weights * (ids != 0)
        z = {"sum": np.ones(4), "mean": kept.sum(1), "sqrtn": np.sqrt((kept**2).sum(1))}[combiner]
        shares = np.divide(kept, z[:, None], out=np.zeros_like(kept), where=z[:, None] != 0)
        bags = (matrices["a"][ids] * shares[..., None]).sum(1)
        return [matrices["a"][ids], bags, matrices["b"][ids[:, 0]]]

    for step in range(1, 9):
        ids, weights = data.integers(ROWS, size=(4, 2)), data.random((4, 2), np.float32)
        used, scale = [draw.random() < 0.7 for _ in range(3)], draw.choice([1, 1024])
        bags = padded_bags(ids, combiner=combiner, weights=weights, padding_id=0)
        features = [ids, bags, jnp.asarray(ids[:, 0])]
        rows = (
            tables.lookup_async(features).result() if draw.randrange(2) else tables.lookup(features)
        )
        found = jax.grad(lambda rows, u=used, s=scale: s * loss_of(rows, u))(rows)
        found = [one / scale if is_used else None for one, is_used in zip(found, used, strict=True)]
        update = draw.choice([tables.update, tables.update_async])
        update(features, found, step=step, learning_rate=SCHEDULE(step - 1))

        dense = jax.grad(lambda m, *given: loss_of(gathered(m, *given[:2]), given[2]))
        updates, state = optimizer.update(dense(matrices, ids, weights, used), state)
        matrices = optax.apply_updates(matrices, updates)
    assert_close({name: client.table(name).lookup(np.arange(ROWS)) for name in "ab"}, matrices)
