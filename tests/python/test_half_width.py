"""Tables whose weights are kept as bfloat16 or float16."""

import numpy as np
import pytest

import embank
from support import ask, assert_same_state, counter, metric

both = pytest.mark.parametrize("storage", ["bfloat16", "float16"])
OPTIMIZERS = [
    embank.SGD(0.1),
    embank.Adagrad(0.1),
    embank.FTRL(0.1),
    embank.Adam(0.01),
    embank.Momentum(0.1),
    embank.AdagradMomentum(0.1),
    embank.RowwiseAdagrad(0.1),
]


def nearest(values, storage):
    if storage == "float16":
        return values.astype(np.float16).astype(np.float32)
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def train(table, steps, rows=50):
    random = np.random.default_rng(1)
    for step in range(1, steps + 1):
        ids = random.integers(0, rows, rows)
        table.update(ids, random.normal(size=(rows, table.dim)), step=step)


@both
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda one: type(one).__name__)
def test_every_optimizer_stays_close_to_float32(client, storage, optimizer):
    options = {"optimizer": optimizer, "initializer": embank.Uniform(-1, 1, seed=1)}
    narrow = client.create_table("narrow", 19, storage=storage, **options)
    wide = client.create_table("wide", 19, **options)
    ids = np.arange(50)
    assert (narrow.storage, wide.storage) == (storage, "float32")
    assert np.array_equal(narrow.lookup(ids), nearest(wide.lookup(ids), storage))
    for table in (narrow, wide):
        train(table, 10)
    ours, theirs = narrow.retrieve(ids=ids), wide.retrieve(ids=ids)
    weights = ours["parameters"]
    assert np.array_equal(weights, nearest(weights, storage))
    assert np.array_equal(weights, narrow.lookup(ids))
    tolerance = 0.05 if storage == "bfloat16" else 0.006
    assert np.allclose(weights, theirs["parameters"], rtol=tolerance, atol=tolerance)
    # Only FTRL's second slot depends on the weights.
    for slot in set(narrow.slots) - {"linears"}:
        assert np.array_equal(ours[slot], theirs[slot])


@both
def test_steps_far_below_the_precision_add_up(client, storage):
    table = counter(client, dim=64, storage=storage, initializer=embank.Constant(1))
    ids = np.arange(100)
    for _ in range(100):
        table.update(ids, np.full((100, 64), -1e-4))
    assert table.lookup(ids).mean() == pytest.approx(1.01, abs=5e-4)


@both
def test_a_load_rounds_the_weights_and_keeps_the_slots(client, storage):
    options = {"vocabulary_size": 9, "optimizer": embank.Adagrad(), "storage": storage}
    table = client.create_table("t", 5, **options)
    weights, slots = np.random.default_rng(2).random((2, 9, 5), np.float32)
    table.load(weights, accumulators=slots)
    tile = {"sharding": "{devices=[1,2]0,1}", "device": 1}
    table.load(weights[:, :2], accumulators=slots[:, 3:], **tile)
    weights[:, 3:] = weights[:, :2]
    state = table.retrieve()
    assert np.array_equal(state["parameters"], nearest(weights, storage))
    assert np.array_equal(state["accumulators"], slots)


def test_weights_beyond_float16_are_refused_or_skipped(client):
    with pytest.raises(embank.InvalidArgument, match=r"reaches 100000.*65504"):
        counter(client, storage="float16", initializer=embank.Constant(1e5))
    with pytest.raises(embank.InvalidArgument, match="storage='int8'"):
        counter(client, storage="int8")
    table = counter(client, storage="float16")
    with pytest.raises(embank.InvalidArgument, match=r"70000 for id 2.*65504"):
        table.load([[1], [7e4]], ids=[1, 2])
    table.update([1, 2], [[-7e4], [-3]])
    assert table.lookup([1, 2]).tolist() == [[0], [3]]
    assert table.describe().skipped_steps == 1
    with pytest.raises(embank.AlreadyExists, match="storage"):
        counter(client)


@both
def test_the_bits_depend_on_neither_shards_nor_memory_nor_restarts(tmp_path, storage):
    states = []
    for shards, memory in ((1, 2**28), (5, 2**24)):
        with (
            embank.serve(tmp_path / str(shards), shards=shards, memory=memory) as server,
            embank.connect(server.address) as client,
        ):
            table = client.create_table("t", 128, optimizer=embank.Adagrad(0.1), storage=storage)
            train(table, 3, rows=20_000)
            states.append(table.retrieve())
            server.kill()
            server.restart()
            states.append(table.retrieve())
            client.checkpoint("c")
            client.restore("c", shards=3)
            states.append(client.table("t").retrieve())
    for state in states[1:]:
        assert_same_state(state, states[0])


def test_the_cache_and_checkpoints_take_half_the_space(tmp_path):
    sizes = {}
    for storage in ("float32", "bfloat16"):
        with embank.serve(tmp_path / storage) as server, embank.connect(server.address) as client:
            flags = ["--dim=64", "--optimizer=rowwise-adagrad", f"--storage={storage}"]
            assert storage in ask(server, "table", "create", "t", *flags).stdout
            client.table("t").load(np.ones((100_000, 64)), ids=np.arange(100_000))
            cache = metric(server, "embank_memory_used_bytes", use="rows")
            sizes[storage] = np.array([cache, client.checkpoint("c").size])
    assert all(sizes["float32"] > 1.6 * sizes["bfloat16"])


@both
def test_an_export_is_imported_with_the_same_bits(client, command, tmp_path, storage):
    options = {"vocabulary_size": 50, "optimizer": embank.Adagrad(0.1), "storage": storage}
    first, second = (client.create_table(name, 7, **options) for name in "ab")
    train(first, 3)
    path = tmp_path / "rows.safetensors"
    command("export", path, "--table=a")
    command("import", path, "--table=b")
    assert_same_state(second.retrieve(), first.retrieve())
