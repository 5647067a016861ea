"""Bad input gets an error that names the table, the value and the remedy, and changes nothing."""

import numpy as np
import pytest

import embank
from support import assert_same_state, counter, increment

ROW = [[0.0, 0.0]]
MANY = 400_000  # More than one message holds.


def spoiled(value):
    rows = np.ones((MANY, 2), np.float32)
    rows[-1, 1] = value
    return rows


def ending_in(last):
    return np.append(np.arange(MANY - 1), last)


# Each case is a call on the client and the table, and the words that its error must have.
CALLS = {
    "width": (lambda c, t: t.update([1], [[1.0, 2, 3]]), "(1, 3)", "dim 2", "pass shape (1, 2)"),
    "transposed": (lambda c, t: t.update([1, 2, 3], np.ones((2, 3))), "(2, 3)", "shape (3, 2)"),
    "nan": (lambda c, t: t.update([1, 7], [[1, 1], [1, np.nan]]), "nan for id 7, column 1", "send"),
    "inf": (lambda c, t: t.update([4], [[-np.inf, 1]]), "-inf for id 4, column 0", "finite"),
    "past float32": (lambda c, t: t.update([4], [[1e60, 1]]), "inf for id 4", "finite"),
    "late nan": (lambda c, t: t.update(ending_in(9), spoiled(np.nan)), "nan for id 9", "finite"),
    "id too high": (lambda c, t: t.update([1, MANY], ROW * 2), f"id {MANY}", f"0 to {MANY - 1}"),
    "id negative": (lambda c, t: t.lookup([-1]), "id -1", "use ids from 0"),
    "late id": (lambda c, t: t.update(ending_in(-3), spoiled(1)), "id -3", "use ids from 0"),
    "float ids": (lambda c, t: t.lookup([1.0]), "float64", "pass integers"),
    "bool ids": (lambda c, t: t.lookup(np.array([True])), "bool", "pass integers"),
    "string ids": (lambda c, t: t.lookup(["a"]), f"fingerprint(keys) % {MANY}"),
    "dtype": (lambda c, t: t.lookup([1], dtype="float64"), "float64", "bfloat16, float16 or int8"),
    "no dtype": (lambda c, t: t.lookup([1], dtype="half-ish"), "'half-ish'"),
    "default": (lambda c, t: t.find([1], default=[1, 2, 3]), "(3,)", "a number, or 2"),
    "nan default": (lambda c, t: t.lookup([1], default=np.nan), "default holds nan", "finite"),
    "narrow inf": (lambda c, t: t.update([3], np.float16([[1, np.inf]])), "inf for id 3, column 1"),
    "late narrow nan": (
        lambda c, t: t.update(ending_in(9), spoiled(np.nan).astype("bfloat16")),
        "nan for id 9",
    ),
    "huge id": (lambda c, t: t.lookup([2**64]), str(2**64), "hash it"),
    "ragged ids": (lambda c, t: t.lookup([[1], [2, 3]]), "the ids"),
    "text gradients": (lambda c, t: t.update([1], [["1", "2"]]), "<U1", "pass floats"),
    "rate": (lambda c, t: t.update([1], ROW, learning_rate=-1), "learning_rate is -1", "zero or"),
    "step": (lambda c, t: t.update([1], ROW, step=-2), "step is -2", "zero or more"),
    "float step": (lambda c, t: t.update([1], ROW, step=1.5), "step 1.5", "integer"),
    "no pair": (lambda c, t: c.update({"users": np.ones(2)}), "ndarray", "(ids, gradients)"),
    "second table": (
        lambda c, t: c.update({"other": ([1], [[1.0]]), "users": ([2], [[np.nan, 0]])}),
        "nan for id 2",
    ),
    "second table's rate": (
        lambda c, t: c.update(
            {"other": (ending_in(0), np.ones((MANY, 1))), "users": ([2], ROW)},
            learning_rate={"users": np.inf},
        ),
        "learning_rate is inf",
    ),
    "foreign slot": (lambda c, t: t.load(ROW, ids=[1], linears=ROW), "'linears'", "accumulators"),
    "slot shape": (lambda c, t: t.load(ROW, ids=[1], accumulators=ROW * 2), "(2, 2)", "(1, 2)"),
    "negative slot": (lambda c, t: t.load(spoiled(1), accumulators=spoiled(-4)), "-4", "or more"),
    "late load nan": (lambda c, t: t.load(spoiled(np.nan)), f"nan in row {MANY - 1}", "finite"),
    "rank 1": (lambda c, t: t.load([1.0, 2.0], ids=[1]), "(2,)", "(1, 2)"),
    "shard_id": (lambda c, t: t.load(ROW, num_shards=4, shard_id=4), "shard_id is 4", "0 to 3"),
    "shard_id < 0": (lambda c, t: t.retrieve(num_shards=4, shard_id=-1), "is -1", "0 to 3"),
    "no shard_id": (lambda c, t: t.retrieve(num_shards=4), "None", "give both"),
    "no shards": (lambda c, t: t.retrieve(num_shards=0, shard_id=0), "num_shards is 0", "from 1"),
    "empty shard": (lambda c, t: t.retrieve(num_shards=MANY + 1, shard_id=0), f"{MANY + 1}", "use"),
    "shard size": (
        lambda c, t: t.load(ROW, num_shards=2, shard_id=0),
        f"{MANY // 2} rows",
        "has 1",
    ),
    "layout": (lambda c, t: t.retrieve(layout="tile"), "'tile'", "'div' or 'mod'"),
    "no sharding": (lambda c, t: t.retrieve(device=1), "go with a sharding"),
    "two views": (
        lambda c, t: t.retrieve(sharding="{replicated}", num_shards=1, shard_id=0),
        "give one of them",
    ),
    "tile shape": (
        lambda c, t: t.load(ROW, sharding="{devices=[1,2]0,1}", device=1),
        "(1, 2)",
        f"({MANY}, 1)",
    ),
    "tile ids": (
        lambda c, t: t.load(spoiled(1), ids=ending_in(5), sharding="{replicated}"),
        "has id 5",
        "leave the ids out",
    ),
    "kind": (lambda c, t: t.set_optimizer(embank.SGD()), "adagrad", "cannot change"),
    "setting": (lambda c, t: t.set_optimizer(epsilon=-1), "epsilon is -1", "zero or more"),
    "no such setting": (lambda c, t: t.set_optimizer(beta=1), "'beta'"),
}


@pytest.mark.parametrize("case", CALLS)
def test_call(client, case):
    call, *words = CALLS[case]
    users = client.create_table("users", 2, vocabulary_size=MANY, optimizer=embank.Adagrad(0.1))
    other = counter(client, "other")
    increment(users, [1, 2, 3])
    before = users.describe(), other.describe(), users.retrieve(ids=range(10))

    with pytest.raises(embank.InvalidArgument) as raised:
        call(client, users)
    assert isinstance(raised.value, ValueError)
    for word in ["table 'users'", *words]:
        assert word in str(raised.value)
    assert (users.describe(), other.describe()) == before[:2]
    assert_same_state(users.retrieve(ids=range(10)), before[2])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dim": 0}, "dim is 0; use a width from 1 to 4096"),
        ({"dim": 10**12}, "dim is 1000000000000; use a width from 1 to 4096"),
        ({"dim": 2.5}, "dim=2.5"),
        ({"vocabulary_size": 0}, "vocabulary_size is 0"),
        ({"name": ""}, "1 to 255 bytes"),
        ({"name": "é" * 100_000}, "200000 bytes"),
        ({"name": "a\nb"}, "control character"),
        ({"optimizer": "adagrad"}, "such as Adagrad"),
        ({"optimizer": embank.SGD(np.nan)}, "learning_rate is nan"),
        ({"optimizer": embank.SGD(clipvalue=-1)}, "clipvalue"),
        ({"optimizer": embank.SGD(clipvalue=np.nan)}, "clipvalue"),
        ({"optimizer": embank.SGD(clip_weight_min=1, clip_weight_max=0)}, "from 1 to 0"),
        ({"optimizer": embank.Adagrad(initial_accumulator_value=-1)}, "accumulator_value is -1"),
        ({"optimizer": embank.FTRL(0)}, "FTRL divides by it"),
        ({"optimizer": embank.FTRL(learning_rate_power=0.5)}, "learning_rate_power is 0.5"),
        ({"optimizer": embank.Adam(beta_1=1)}, "beta_1 is 1; use at least 0 and less than 1"),
        ({"optimizer": embank.Adam(beta_2=np.nan)}, "beta_2 is nan"),
        ({"optimizer": embank.Momentum(momentum=-1)}, "momentum is -1"),
        ({"optimizer": embank.AdagradMomentum(exponent=0)}, "exponent is 0"),
        ({"optimizer": embank.AdagradMomentum(beta2=2)}, "beta2 is 2"),
        ({"optimizer": embank.RowwiseAdagrad(epsilon=-1)}, "epsilon is -1"),
        ({"optimizer": embank.SGD(learning_rate_tag=-1)}, "learning_rate_tag is -1"),
        ({"layout": "mod"}, "give a vocabulary_size"),
        ({"layout": "tile"}, "'div' or 'mod'"),
        ({"simulated_quantization": embank.SimulatedQuantization(1, 0, 1)}, "num_buckets is 1"),
        ({"simulated_quantization": embank.SimulatedQuantization(4, 1, 1)}, "from 1 to 1"),
        ({"initializer": embank.Uniform(1, 0)}, "from 1 to 0"),
        ({"initializer": embank.Normal(np.inf)}, "stddev is inf"),
    ],
)
def test_definition(client, options, words):
    with pytest.raises(embank.InvalidArgument, match=words):
        client.create_table(**{"name": "users", "dim": 2} | options)
    assert client.namespace not in client.namespaces()


def test_unknown_table(client):
    with pytest.raises(embank.NotFound, match="no table 'usres'; create it"):
        client.table("usres")
    users = counter(client, "users")
    with pytest.raises(embank.NotFound, match="no table 'usres'"):
        client.update({"users": ([1], [[1.0]]), "usres": ([1], [[1.0]])})
    with pytest.raises(embank.NotFound, match="table_id 1"):
        client.table(1)
    assert users.size() == 0


def test_a_dynamic_table_has_no_tpu_shards(client):
    table = counter(client)
    with pytest.raises(embank.InvalidArgument, match="no vocabulary_size"):
        table.retrieve(num_shards=2, shard_id=0)
    with pytest.raises(embank.InvalidArgument, match="has no tiles"):
        table.retrieve(sharding="{replicated}")
    with pytest.raises(embank.InvalidArgument, match="pass ids="):
        table.load([[1.0]])


@pytest.mark.parametrize("name", ["..", "a/b", "../x", "-x", "a b", "é", "x" * 64])
def test_a_namespace_cannot_leave_its_folder(server, name):
    with embank.connect(server.address, namespace=name) as client:
        with pytest.raises(embank.InvalidArgument, match="cannot name a namespace"):
            counter(client)
        assert name not in client.namespaces()


def test_the_limit_on_tables(client):
    for number in range(1024):
        counter(client, f"t{number}")
    with pytest.raises(embank.ResourceExhausted, match=r"'extra'.* 1024 tables.* drop one"):
        counter(client, "extra")
    client.update({f"t{number}": ([number], [[-1.0]]) for number in range(1024)})
    assert client.lookup({"t1023": [1023]})["t1023"] == 1
