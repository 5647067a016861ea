"""The Python client, as a training job uses it."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from support import assert_same_state, counter, increment

INT64 = np.iinfo(np.int64)


def test_creating_again_returns_the_table_even_after_its_settings_changed(client):
    optimizer = embank.FTRL(0.1, l1_regularization_strength=0.3, clipvalue=(-1.0, None))
    options = {"dim": 4, "optimizer": optimizer, "initializer": embank.Uniform(-1, 2, seed=7)}
    table = client.create_table("a/b c", **options)
    increment(table, [1])
    assert (table.optimizer, table.initializer) == (optimizer, options["initializer"])
    table.set_optimizer(learning_rate=0.2)
    with pytest.warns(UserWarning, match="set_optimizer has given it"):
        again = client.create_table("a/b c", **options)
    assert (again.size(), again.optimizer.learning_rate) == (1, 0.2)
    assert again.optimizer.l1_regularization_strength == 0.3
    with pytest.raises(embank.AlreadyExists, match="dim: 4 -> 5"):
        client.create_table("a/b c", **options | {"dim": 5})


def test_defaults_are_tensorflows(client):
    a = client.create_table("a", 16, optimizer=embank.Adagrad())
    b = client.create_table("b", 16)
    assert (a.optimizer.learning_rate, a.optimizer.initial_accumulator_value) == (0.001, 0.1)
    assert b.optimizer == embank.SGD(0.01)
    assert a.initializer == embank.TruncatedNormal(0.25, seed=a.initializer.seed)
    assert not np.array_equal(a.lookup([1]), b.lookup([1]))


def test_tables_have_positions_and_namespaces_are_apart(server, client):
    for name in "abc":
        counter(client, name)
    stale = client.table("a")
    client.drop_table(0)
    counter(client, "a", dim=2)
    assert [table.name for table in client.tables()] == ["b", "c", "a"]
    assert client.table(1).name == "c"
    with pytest.raises(embank.NotFound, match="was dropped"):
        stale.lookup([1])
    with embank.connect(server.address, namespace="other") as other:
        increment(counter(other, "b"), [1])
        assert client.table("b").size() == 0
        other.drop_namespace("other")
        assert other.tables() == []


def test_ids_of_any_integer_type_and_shape(client):
    table = client.create_table("t", 3)
    edges = np.array([INT64.min, -1, 0, INT64.max])
    rows = table.lookup(edges.reshape(2, 2))
    assert (rows.shape, rows.dtype, rows.flags.writeable) == ((2, 2, 3), np.float32, True)
    rows = rows.reshape(4, 3)
    assert len(np.unique(rows, axis=0)) == 4
    for same in (edges.astype(np.uint64), edges.astype(">i8"), [2**63, -1, 0, INT64.max]):
        assert np.array_equal(table.lookup(same), rows)
    assert np.array_equal(table.lookup(np.int8(-1)), rows[1])
    assert table.lookup([]).shape == (0, 3)
    increment(table, edges[::-1])
    assert table.retrieve()["ids"].tolist() == edges.tolist()


@pytest.mark.parametrize("convert", [np.float16, np.float64, np.asfortranarray, np.ndarray.tolist])
def test_gradients_of_any_float_type_and_order(client, convert):
    table = counter(client, dim=2)
    table.update([[1, 2], [3, 1]], convert(-np.arange(8, dtype=np.float32).reshape(2, 2, 2)))
    assert table.lookup([1, 2, 3]).tolist() == [[6, 8], [2, 3], [4, 5]]


def test_features_of_one_table_make_one_step(client):
    optimizer = embank.Adagrad(1, initial_accumulator_value=0)
    items = client.create_table("items", 1, optimizer=optimizer, initializer=embank.Zeros())
    users = counter(client, "users")
    client.update(
        {"users": ([5], [[-1.0]]), "items": [([1], [[1.0]]), ([1, 2], [[2.0], [0.0]])]},
        learning_rate={"users": 0.25},
        step=7,
    )
    assert items.retrieve()["accumulators"].tolist() == [[9], [0]]
    rows = client.lookup({"users": [5], "items": [[1]]})
    assert (rows["users"].tolist(), rows["items"].tolist()) == ([[0.25]], [[[-1]]])
    users.update([5], [[-1.0]], step=3)
    assert (users.lookup(5), users.step) == (1.25, 7)
    users.update([], [], step=9)
    assert users.step == 9
    assert client.lookup({}) == {}


@pytest.mark.parametrize(("by_rate", "expected"), [(False, 5.0), (True, 6.0)])
def test_a_step_clips_then_decays_then_applies(client, by_rate, expected):
    optimizer = embank.SGD(
        0.5,
        clipvalue=2,
        weight_decay_factor=0.25,
        multiply_weight_decay_factor_by_learning_rate=by_rate,
    )
    table = client.create_table("t", 1, optimizer=optimizer, initializer=embank.Constant(8))
    table.update([1, 1], [[1.5], [1.5]])
    assert table.lookup([1, 2]).tolist() == [[expected], [8]]


def test_a_step_that_would_overflow_leaves_its_row_and_is_counted(client):
    table = client.create_table("t", 2, optimizer=embank.Adagrad(0.1))
    before = table.lookup([1, 2])
    table.update([1, 2], [[1, 1e30], [1, 1]])
    assert (table.lookup([1, 2]) == before).tolist() == [[True, True], [False, False]]
    assert (table.describe().skipped_steps, table.size()) == (1, 1)


@pytest.mark.parametrize("vocabulary_size", [None, 50_000])
def test_retrieve_and_load_lose_nothing(client, vocabulary_size):
    random = np.random.default_rng(1)
    options = {"dim": 32, "vocabulary_size": vocabulary_size, "optimizer": embank.FTRL(0.1)}
    source, copy = client.create_table("source", **options), client.create_table("copy", **options)
    assert source.retrieve()["linears"].shape == (vocabulary_size or 0, 32)
    ids = random.integers(0, 50_000, 30_000)
    gradients = random.normal(size=(len(ids), 32))
    source.update(ids, gradients)
    state = source.retrieve()
    assert np.array_equal(state["ids"], np.arange(50_000) if vocabulary_size else np.unique(ids))
    copy.load(**state)
    for table in (source, copy):
        table.update(ids, gradients)
    assert_same_state(copy.retrieve(), source.retrieve())
    assert np.array_equal(copy.retrieve(ids=ids)["parameters"], source.lookup(ids))


def test_a_retrieved_shard_loads_back_with_or_without_its_ids(client):
    table = client.create_table("t", 2, vocabulary_size=10, optimizer=embank.Adagrad())
    part = {"num_shards": 3, "shard_id": 1, "layout": "mod"}
    state = table.retrieve(**part)
    state["parameters"] += 1
    table.load(**state, **part)
    assert table.size() == 3
    assert_same_state(table.retrieve(**part), state)
    with pytest.raises(embank.InvalidArgument, match="check the layout"):
        table.load(**state, **part | {"layout": "div"})


def test_weights_loaded_without_linears_survive_ftrl(client):
    table = client.create_table("t", 2, optimizer=embank.FTRL(0.1, l1_regularization_strength=1))
    table.load([[0.5, -2]], ids=[9])
    table.update([9], [[0, 0]])
    np.testing.assert_allclose(table.lookup([9]), [[0.5, -2]], rtol=1e-6)


@pytest.mark.parametrize("sum_duplicates", [True, False])
@pytest.mark.parametrize(("dim", "count"), [(1, 600_000), (4096, 900)])
def test_a_split_call_stores_the_same_bits_as_small_ones(client, sum_duplicates, dim, count):
    random = np.random.default_rng(2)
    options = {
        "optimizer": embank.Adagrad(0.1, sum_duplicates=sum_duplicates),
        "initializer": embank.Normal(seed=1),
    }
    whole, parts = (client.create_table(name, dim, **options) for name in ("whole", "parts"))
    ids = random.integers(0, count, count)
    gradients = random.normal(size=(count, dim)).astype(np.float32)
    half = count // 2
    client.update({"whole": [(ids[:half], gradients[:half]), (ids[half:], gradients[half:])]})
    for residue in range(8):
        parts.update(ids[ids % 8 == residue], gradients[ids % 8 == residue])
    assert_same_state(whole.retrieve(), parts.retrieve())
    assert np.array_equal(whole.lookup(ids), parts.retrieve(ids=ids)["parameters"])


def test_threads_share_a_client_and_a_retrieve_sees_whole_rows(client):
    table = counter(client, dim=64)
    ids = np.arange(2000)
    finished = threading.Event()

    def read():
        while not finished.is_set():
            rows = table.retrieve()["parameters"]
            assert (rows == rows[:, :1]).all()

    with ThreadPoolExecutor(7) as pool:
        reader = pool.submit(read)
        try:
            list(pool.map(lambda _: increment(table, ids), range(150)))
        finally:
            finished.set()
        reader.result()
    assert (table.lookup(ids) == 150).all()


def test_a_closed_client_says_so(server):
    with embank.connect(server.address) as client:
        client.tables()
    with pytest.raises(embank.FailedPrecondition, match="closed"):
        client.tables()


FORKS = """
import os, sys, threading, traceback
import embank

def in_child(work):
    if (pid := os.fork()) == 0:
        try:
            work()
        except embank.FailedPrecondition as error:
            sys.exit(3 if "spawn" in str(error) else 1)
        sys.exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def connect():
    return embank.connect(sys.argv[1], namespace=sys.argv[2])

assert in_child(lambda: connect().table("t").lookup([1])) == 0
client = connect()
table = client.table("t")
stop = threading.Event()
updates = 0

def train():
    global updates
    while not stop.is_set():
        table.update([1], [[-1.0]])
        updates += 1

thread = threading.Thread(target=train)
thread.start()
try:
    for _ in range(10):
        statuses = [in_child(work) for work in (lambda: table.lookup([1]), connect, client.close)]
        assert statuses == [3, 3, 0], statuses
except AssertionError:
    traceback.print_exc()
    os._exit(1)
stop.set()
thread.join()
assert table.lookup(1) == updates > 0
"""


def test_a_forked_child_works_or_fails_at_once_and_its_parent_goes_on(server, client):
    counter(client)
    command = [sys.executable, "-c", FORKS, server.address, client.namespace]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
