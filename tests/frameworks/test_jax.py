"""embank.jax, against arrays that optax trains."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import embank
import two_tower
from embank.jax import Embeddings, padded_bags
from local_cluster import free_address
from processes import run_together
from support import counter

STEPS, BATCH, DIM = 200, 128, 8
DENSE = optax.adam(0.01)
NORMAL = embank.Normal(0.3, seed=1)


def features_of(ids):
    return {"user": ids[:, 0], "movie": ids[:, 1], "both": padded_bags(ids, combiner="mean")}


def embeddings_of(table):
    return Embeddings(dict.fromkeys(["user", "movie", "both"], table))


def initial_params():
    random = np.random.default_rng(0)
    return [jnp.asarray(random.normal(0, 0.3, shape)) for shape in [(2 * DIM, 16), (16,)]]


def loss_of(params, rows, labels):
    inputs = jnp.concatenate([rows["user"] * rows["movie"], rows["both"]], axis=1)
    logits = jnp.tanh(inputs @ params[0]) @ params[1]
    return optax.sigmoid_binary_cross_entropy(logits, labels).mean()


gradients_of = jax.jit(jax.value_and_grad(loss_of, argnums=(0, 1)))


@jax.jit
def dense_step(params, state, gradients):
    updates, state = DENSE.update(gradients, state)
    return optax.apply_updates(params, updates), state


def train(workers, clicks, schedule=lambda _: None):
    """Each worker takes a share of every batch, and their dense gradients are averaged."""
    params, losses = initial_params(), []
    state = DENSE.init(params)

    def work(tables, share):
        features = features_of(share.ids)
        loss, (dense, rows) = gradients_of(params, tables.lookup(features), share.labels)
        tables.update(features, rows, step=step, learning_rate=schedule(step - 1))
        return loss, dense

    with ThreadPoolExecutor(len(workers)) as pool:
        for step, batch in enumerate(clicks.batches(BATCH), 1):  # noqa: B007
            results = pool.map(work, workers, batch.batches(BATCH // len(workers)))
            loss, dense = jax.tree.map(lambda *parts: np.mean(parts, axis=0), *results)
            params, state = dense_step(params, state, dense)
            losses.append(loss)
    return np.array(losses)


def train_with_optax(matrix, optimizer, clicks):
    optimizers = optax.multi_transform({0: DENSE, 1: optimizer}, (0, 1))

    def loss_with_gathers(weights, ids, labels):
        rows = weights[1][ids]
        rows = {"user": rows[:, 0], "movie": rows[:, 1], "both": rows.mean(axis=1)}
        return loss_of(weights[0], rows, labels)

    @jax.jit
    def step(weights, state, ids, labels):
        loss, gradients = jax.value_and_grad(loss_with_gathers)(weights, ids, labels)
        updates, state = optimizers.update(gradients, state)
        return optax.apply_updates(weights, updates), state, loss

    weights, losses = (initial_params(), jnp.asarray(matrix)), []
    state = optimizers.init(weights)
    for batch in clicks.batches(BATCH):
        weights, state, loss = step(weights, state, batch.ids, batch.labels)
        losses.append(loss)
    return np.array(losses), weights[1]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (optax.sgd, embank.SGD()),
        # optax has its epsilon under the root, where it is so much more initial accumulator.
        (
            lambda rate: optax.adagrad(rate, initial_accumulator_value=0.01, eps=1e-3),
            embank.Adagrad(initial_accumulator_value=0.01 + 1e-3),
        ),
    ],
    ids=["sgd", "adagrad"],
)
def test_the_losses_are_those_of_optax(client, clicks, theirs, ours):
    table = client.create_table("t", DIM, optimizer=ours, initializer=NORMAL)
    every = np.arange(clicks.vocabulary_size)
    initial, schedule = table.lookup(every), optax.linear_schedule(1.0, 0.2, STEPS)
    expected, matrix = train_with_optax(initial, theirs(schedule), clicks)
    losses = train([embeddings_of(table)], clicks, schedule)
    print(f"largest difference: {np.abs(losses - expected).max():.1e}")
    assert len(losses) == table.step == STEPS
    np.testing.assert_allclose(losses, expected, rtol=0, atol=1e-4)
    np.testing.assert_allclose(table.lookup(every), matrix, rtol=0, atol=1e-4)
    assert np.abs(matrix - initial).max() > 0.05


def test_two_synchronous_workers_match_one_also_through_a_kill(tmp_path, clicks):
    def create(client, name):
        return embeddings_of(
            client.create_table(name, DIM, optimizer=embank.Adagrad(0.5), initializer=NORMAL)
        )

    with (
        embank.serve(tmp_path) as server,
        embank.connect(server.address) as client,
        embank.connect(server.address, replica=0, replicas=2, reduction="mean") as first,
        embank.connect(server.address, replica=1, replicas=2, reduction="mean") as second,
    ):
        victims = [server]

        def kill_once(step):
            if step == STEPS // 2:
                try:
                    victims.pop().kill()
                except IndexError:
                    return
                server.restart()

        alone = train([create(client, "alone")], clicks)
        together = train([create(first, "pair"), create(second, "pair")], clicks)
        again = train([create(first, "again"), create(second, "again")], clicks, kill_once)
    print(f"largest difference: {np.abs(alone - together).max():.1e}")
    np.testing.assert_allclose(together, alone, rtol=0, atol=1e-5)
    assert not victims
    assert again.tobytes() == together.tobytes()


def test_two_processes_with_one_mesh_match_optax(client):
    program = Path(__file__).with_name("jax_worker.py")
    run_together([sys.executable, program, client.address, client.namespace, free_address()])
    assert [table.step for table in client.tables()] == [3] * 5


def test_a_replica_may_skip_a_step(client):
    table = counter(client)
    seat = {"namespace": client.namespace, "replicas": 2, "reduction": "mean"}
    with (
        embank.connect(client.address, replica=0, **seat) as first,
        embank.connect(client.address, replica=1, **seat) as second,
    ):
        Embeddings(first.table("t")).update_async([1], -jnp.ones((1, 1)), step=1)
        Embeddings(second.table("t")).skip(step=1)
    assert table.lookup([1]).item() == 0.5


def test_a_pytree_of_features_is_one_call(client, monkeypatch):
    words, items = (client.create_table(name, 2) for name in ("words", "items"))
    tables = Embeddings({"query": words, "items": (items, [items])})
    wide = np.array([[2**40, -1]])
    bags = padded_bags([[1, 2], [3, 0]], combiner="sum", weights=[[1, 2], [3, 4]], padding_id=0)
    features = {"query": ["cat", "emu"], "items": (wide, [bags])}
    row = items.lookup(np.arange(4))
    pooled = np.stack([row[1] + 2 * row[2], 3 * row[3]])
    expected = {"query": words.lookup(["cat", "emu"]), "items": (items.lookup(wide), [pooled])}

    calls, call = [], client._connection._call
    monkeypatch.setattr(client._connection, "_call", lambda *a: calls.append(a[0]) or call(*a))
    for rows in (tables.lookup(features), tables.lookup_async(features).result()):
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(rows))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), rows, expected)
    assert tables.prefetch(features).result() is None
    tables.update(features, rows, step=1)
    assert calls == ["Lookup", "Lookup", "Prefetch", "OpenWriter", "Update"]
    assert items.retrieve()["ids"].tolist() == [-1, 1, 2, 3, 2**40]


def test_features_that_share_a_table_make_one_step_and_none_trains_nothing(client):
    shared = counter(client, optimizer=embank.Adagrad(1, initial_accumulator_value=0))
    frozen = counter(client, "frozen")
    tables, one = Embeddings([shared, shared, frozen]), jnp.ones((1, 1))
    assert tables.step == 0
    features = [jnp.array([7]), padded_bags([[7, 7]], combiner="sum"), [7]]
    tables.update(features, [one, one, None], step=4, learning_rate={"t": jnp.float32(2)})
    assert (shared.retrieve()["accumulators"].item(), shared.lookup([7]).item()) == (9, -2)
    assert (frozen.size(), tables.step) == (0, 4)


def test_padded_bags_take_a_lists_ids_as_the_client_does(client):
    table = counter(client)
    table.load([[1], [2], [4]], ids=embank.fingerprint(["a", "a\0", "b"]))
    table.load([[8]], ids=[2**63 + 1])
    words = padded_bags([["a\0", "b"], ["a", ""]], combiner="sum", padding_id="")
    assert table.lookup(words).tolist() == [[6], [1]]
    assert table.lookup(padded_bags([[2**63 + 1, -1]], combiner="sum", padding_id=-1)).item() == 8
    with pytest.raises(embank.InvalidArgument, match="key -1 is no string"):
        table.lookup(padded_bags([["a", -1]], combiner="sum", padding_id=-1))


def test_rows_arrive_in_the_dtype_and_the_sharding(client):
    table = counter(client, initializer=embank.Constant(1 + 2**-10))
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ["batch"])
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("batch"))
    tables = Embeddings({"a": table}, sharding=sharding, dtype=jnp.bfloat16)
    rows = tables.lookup({"a": [1]})
    assert (rows["a"].dtype, rows["a"].sharding, rows["a"].item()) == (jnp.bfloat16, sharding, 1)
    tables.update({"a": [1]}, rows, step=1)
    assert table.lookup([1]).item() == 2**-10


def test_a_lookup_one_batch_ahead_lacks_exactly_one_update(client):
    tables = Embeddings(counter(client))
    ahead = tables.lookup_async([1])
    for step in range(1, 50):
        rows, ahead = ahead.result(), tables.lookup_async([1])
        assert rows.item() == max(step - 2, 0)
        tables.update([1], -jnp.ones((1, 1)), step=step)
    assert tables.lookup([1]).item() == 49


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: Embeddings({"a": "t"}), r"tables\['a'\] is 't'"),
        (lambda t: Embeddings({}), "0 clients"),
        (lambda t: Embeddings(t, dtype="int8"), "use float32, bfloat16 or float16"),
        (lambda t: Embeddings({"a": t}).lookup({"b": [1]}), "features do not fit"),
        (lambda t: Embeddings([t]).update([[1]], [], step=1), "gradients do not fit"),
        (lambda t: jax.jit(Embeddings([t]).lookup)([jnp.ones(1, int)]), r"features\[0\] is being"),
        (
            lambda t: jax.jit(lambda g: Embeddings(t).update([1], g, step=1))(jnp.ones((1, 1))),
            "gradients is being traced",
        ),
        (
            lambda t: Embeddings([t, t]).update([[1], [2]], [[[1.0]], [[np.nan]]], step=1),
            "only finite values",
        ),
        (lambda t: padded_bags([1], combiner="sum"), "one row for each bag"),
        (lambda t: padded_bags([[1], [1, 2]], combiner="sum"), "as a matrix"),
        (lambda t: padded_bags([[1, 2]], combiner="sum", weights=[[1], [2]]), "the ids' shape"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(client, call, message):
    table = counter(client)
    with pytest.raises(embank.InvalidArgument, match=message):
        call(table)
    assert (table.size(), table.step) == (0, None)


def test_the_log_q_correction_recovers_the_full_softmax(client):
    table = counter(client)
    table.load(np.zeros((20, 1)), ids=np.arange(20), counts=np.arange(1, 21) ** 2)
    scores = jnp.linspace(2, -2, 20)
    ids, chances = table.sample(100_000, seed=1, power=0.75)
    estimate = two_tower.sampled_softmax(scores[5:6], scores[None, ids], chances, ids[None] == 5)
    assert float(estimate) == pytest.approx(-float(jax.nn.log_softmax(scores)[5]), abs=0.03)


def test_the_two_tower_example_learns(ratings, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["two_tower.py", "--data", str(ratings), "--epochs", "2"])
    two_tower.main()
    printed = capsys.readouterr().out
    by_count, *_, trained = map(float, re.findall(r"recall@50 (\S+)", printed))
    first, second = map(float, re.findall(r"training loss (\S+);", printed))
    assert second < first
    assert trained > 0.9 * by_count
