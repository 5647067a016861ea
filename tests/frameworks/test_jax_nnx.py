"""Flax NNX models, before and after offload."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import embank
from embank.jax import Embeddings
from embank.jax.nnx import Embed, offload, update_tables
from support import counter, stored

STEPS, BATCH = 200, 128
IDS = jnp.array([[1, 2], [2, 3]])


class Model(nnx.Module):
    def __init__(self, size=5, seed=0):
        rngs = nnx.Rngs(seed)
        self.towers = nnx.List([nnx.Embed(size, 8, rngs=rngs) for _ in range(2)])
        self.again = self.towers[0]
        self.top = nnx.Linear(16, 1, rngs=rngs)

    def __call__(self, ids):
        pairs = self.towers[0](ids[:, 0]) * self.towers[1](ids[:, 1])
        return self.top(jnp.concatenate([pairs, self.again(ids).mean(1)], 1))[:, 0]


@nnx.jit
def train_step(model, optimizer, ids, labels):
    def loss_of(model):
        return optax.sigmoid_binary_cross_entropy(model(ids), labels).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


def test_a_model_has_the_losses_of_the_original(client, clicks):
    def run(moved):
        model, tx = Model(clicks.vocabulary_size), optax.adagrad(0.1, 1e-4, eps=0)
        if moved:
            offload(model, client, optimizer=embank.Adagrad(0.1, initial_accumulator_value=1e-4))
            tx = optax.chain(update_tables(model), tx)
        optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)
        return np.array(
            [train_step(model, optimizer, b.ids, b.labels) for b in clicks.batches(BATCH)]
        )

    actual, expected = run(True), run(False)
    print(f"largest difference: {np.abs(actual - expected).max():.1e}")
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
    assert expected[-20:].mean() < expected[:20].mean() - 0.02
    assert {table.name: table.step for table in client.tables()} == {
        "again": STEPS,
        "towers.1": STEPS,
    }


def test_a_copy_of_a_model_has_the_same_tables(client):
    model = offload(Model(), client)
    model.tables = Embeddings({"rows": client.table("again")})
    for copy in (nnx.clone(model), nnx.merge(*nnx.split(model))):
        np.testing.assert_allclose(nnx.jit(Model.__call__)(copy, IDS), Model()(IDS), atol=1e-6)
        np.testing.assert_array_equal(copy.tables.lookup({"rows": IDS})["rows"], model.again(IDS))
    np.testing.assert_allclose(jax.vmap(model.again)(IDS), Model().again(IDS))
    assert "again" in repr(model)


def test_a_restored_state_trains_only_tables_at_its_step_of_its_history(client):
    model = offload(Model(), client)
    optimizer = nnx.Optimizer(model, update_tables(model), wrt=nnx.Param)
    client.checkpoint("start")
    train_step(model, optimizer, IDS, jnp.ones(2))
    saved = jax.tree.map(np.array, nnx.state(optimizer))
    client.checkpoint("one")
    train_step(model, optimizer, IDS, jnp.ones(2)).block_until_ready()
    with pytest.raises(embank.AlreadyExists, match="if_exists='open'"):
        offload(Model(), client)

    def resume():
        model = offload(Model(), client, if_exists="open")
        optimizer = nnx.Optimizer(model, update_tables(model), wrt=nnx.Param)
        nnx.update(optimizer, jax.tree.map(jnp.array, saved))
        optimizer.update(model, nnx.grad(lambda model: model(IDS).sum())(model))

    with pytest.raises(embank.FailedPrecondition, match=r"saved at step 1, .* at step 2"):
        resume()
    client.restore("start")
    client.update({table.name: ([1], np.ones((1, 8))) for table in client.tables()}, step=1)
    with pytest.raises(embank.FailedPrecondition, match="at step 1 of another history"):
        resume()
    client.restore("one")
    resume()
    assert client.table("again").step == 2


def step(layer, tx):
    gradients = nnx.grad(lambda layer: -layer(IDS).sum())(layer)
    nnx.Optimizer(layer, tx, wrt=nnx.Param).update(layer, gradients)
    return layer(IDS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: step(layer, optax.sgd(1)), "has changed its layer's weight"),
        (lambda layer: step(layer, optax.chain(optax.sgd(1), update_tables(layer))), "before"),
        (lambda layer: step(layer, optax.chain(optax.clip(1), update_tables(layer))), "by value"),
        (lambda layer: update_tables(layer, learning_rate={"u": 1}), "names table 'u'"),
        (lambda layer: update_tables(Model()), "found no table"),
        (lambda layer: layer.attend(jnp.ones(1)), "cannot `attend`"),
        (lambda layer: layer(jnp.ones(1)), "of type float32"),
        (lambda layer: Embed(counter(layer.table.client, "wide")), "jax_enable_x64"),
        (lambda layer: offload(layer, layer.table.client), "found no nnx.Embed"),
        (lambda layer: offload(nnx.eval_shape(Model), layer.table.client), "has no values"),
    ],
)
def test_what_cannot_work_is_named_and_changes_no_row(client, call, message):
    table = counter(client, vocabulary_size=5)
    with pytest.raises(embank.Error, match=message):
        call(Embed(table))
    assert not any(stored(table).values())
