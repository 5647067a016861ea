"""String keys, defaults, and rows and gradients in fewer bits."""

import numpy as np
import pandas as pd
import pytest

import embank
from goldens import golden
from support import assert_same_state, counter, increment

HALVES = ["float16", "bfloat16"]


def test_fingerprints_are_tensorflows():
    fingerprints = golden("fingerprints")
    keys = [bytes.fromhex(case["input_hex"]) for case in fingerprints["cases"]]
    for key, case, hashed in zip(
        keys, fingerprints["cases"], embank.fingerprint(keys), strict=True
    ):
        assert embank.fingerprint(key) == int(hashed) == int(case["fingerprint64"])
        assert [embank.fingerprint(key) % n for n in fingerprints["num_buckets"]] == case["buckets"]


def test_strings_are_ids_in_every_call_and_container(client):
    table = counter(client)
    keys = ["é", "a", "a\0", ""]
    table.load([[1], [2], [3], [4]], ids=keys)
    table.update("a", [-10])
    client.update({"t": ([b""], [[-20]])})
    expected = [[1], [12], [3], [24]]
    encoded = [key.encode() for key in keys]
    for same in (keys, tuple(encoded), pd.Series(keys), embank.fingerprint(keys)):
        assert table.lookup(same).tolist() == expected
        assert client.lookup({"t": same})["t"].tolist() == expected
        assert table.retrieve(ids=same)["parameters"].tolist() == expected
    for fixed_width in (np.array([keys[:2]]), np.array([encoded[:2]])):
        assert table.lookup(fixed_width).tolist() == [expected[:2]]
    assert table.retrieve()["ids"].tolist() == sorted(embank.fingerprint(keys).astype(np.int64))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["a", 1], "key 1 is no string"),
        ([1, "a"], "key 1 is no string"),
        (["a", None], "key None"),
        ([["a"], ["b", "c"]], "no string"),
        (["\ud800"], "pass it as bytes"),
    ],
)
def test_bad_keys(client, keys, words):
    with pytest.raises(embank.InvalidArgument, match=f"table 't'.*{words}"):
        counter(client).lookup(keys)


def test_find_and_size_are_those_of_tensorflows_lookup_tables(client):
    case = golden("lookup_tables")
    table = client.create_table("words", 1)
    table.load(np.reshape(case["values"], (-1, 1)), ids=case["keys"])
    rows, found = table.find(case["queries"], default=case["default"])
    assert rows.ravel().tolist() == case["found"]
    assert found.tolist() == [query in case["keys"] for query in case["queries"]]
    assert table.size() == case["size"]


def test_find_on_disk_and_over_many_messages(tmp_path):
    with embank.serve(tmp_path, memory="16MiB") as server, embank.connect(server.address) as client:
        table = counter(client, dim=64)
        ids = np.arange(120_000).reshape(-1, 4)
        increment(table, ids.ravel()[::3])
        default = np.arange(64)
        rows, found = client.find({"t": ids}, default=default)["t"]
        assert np.array_equal(found, ids % 3 == 0)
        assert np.array_equal(rows, np.where(found[..., None], 1, default))


def test_a_default_stands_in_for_the_initializer(client):
    table = client.create_table("t", 2, vocabulary_size=3, initializer=embank.Constant(5))
    table.load([[1, 2]], ids=[0])
    assert table.lookup([0, 1], default=0).tolist() == [[1, 2], [0, 0]]
    rows, found = table.find([0, 1], default=None)
    assert (rows.tolist(), found.tolist()) == ([[1, 2], [5, 5]], [True, False])


@pytest.mark.parametrize("dtype", HALVES)
def test_halves_are_tensorflows_casts(client, dtype):
    casts = golden("quantization")["casts"]
    values = np.array(casts["input"], np.float32)
    finite = np.isfinite(values)
    table = counter(client, dim=int(finite.sum()))
    table.load([values[finite]], ids=[7])
    row = table.lookup(7, dtype=dtype)
    assert (row.dtype.name, row.flags.writeable) == (dtype, True)
    assert np.array_equal(row.view(np.uint16), np.array(casts[f"{dtype}_bits"])[finite])


def test_int8_rows_are_within_half_a_step(client):
    table = client.create_table("t", 64)
    table.load([np.zeros(64), np.full(64, -3), np.arange(64) * 1e30], ids=[0, 1, 2])
    ids = np.arange(20_000).reshape(2, -1)
    exact, rows = table.lookup(ids), client.lookup({"t": ids}, dtype="int8")["t"]
    assert (rows.values.dtype, rows.values.shape) == (np.int8, exact.shape)
    assert (abs(rows.dequantize() - exact).max(-1) <= 0.501 * rows.scales).all()
    assert not rows.dequantize()[0, 0].any()
    spans = exact.max(-1).clip(min=0) - exact.min(-1).clip(max=0)
    np.testing.assert_allclose(rows.scales[1], spans[1] / 255, 1e-6)


def test_dequantize_is_tensorflows():
    for case in golden("quantization")["cases"]:
        scale, zero_point = np.float32([case["scale"]]), np.int8([case["zero_point"]])
        rows = embank.Quantized(np.int8([case["quantized"]]), scale, zero_point)
        assert np.array_equal(rows.dequantize(), np.float32([case["dequantized"]]))


@pytest.mark.parametrize("dtypes", [["float16"], ["bfloat16"], HALVES], ids="+".join)
@pytest.mark.parametrize(
    ("count", "repeats"), [(300, True), (30_000, True), (30_000, False)], ids=str
)
def test_narrow_gradients_give_the_bits_of_their_float32_values(client, dtypes, count, repeats):
    random = np.random.default_rng(3)
    options = {"dim": 67, "optimizer": embank.Adagrad(0.1), "initializer": embank.Zeros()}
    narrow, wide = (client.create_table(name, **options) for name in ("narrow", "wide"))
    features = [
        (random.choice(count, count, repeats), random.normal(size=(count, 67)).astype(dtype))
        for dtype in dtypes
    ]
    client.update({"narrow": features})
    client.update({"wide": [(ids, gradients.astype(np.float32)) for ids, gradients in features]})
    assert_same_state(narrow.retrieve(), wide.retrieve())


def test_simulated_quantization_rounds_lookups_only(client):
    grid = embank.SimulatedQuantization(num_buckets=6, lower=-1, upper=1.5)
    table = counter(client, dim=7, simulated_quantization=grid)
    assert client.table("t").simulated_quantization == grid
    stored = np.float32([[-9, -0.76, -0.75, 0.2, 0.25, 1.3, 9]])
    table.load(stored, ids=[1])
    assert table.lookup(1).tolist() == [-1, -1, -0.5, 0, 0.5, 1.5, 1.5]
    assert table.lookup(2, default=0.125).tolist() == [0.125] * 7
    increment(table, [1])
    assert np.array_equal(table.retrieve()["parameters"], stored + 1)
