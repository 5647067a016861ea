"""Load and Retrieve by xla.OpSharding."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from embank._op_sharding import tile_of
from goldens import golden, mutations
from support import assert_same_state

GOLDEN = golden("op_sharding")
GRID = "{devices=[2,3]<=[6]}"


def filled(client, shape, name="t", optimizer=None):
    """A table, and its state, in which no two values are the same."""
    optimizer = optimizer or embank.Adam()
    table = client.create_table(name, shape[1], vocabulary_size=shape[0], optimizer=optimizer)
    state, used = table.retrieve(), 1
    for tensor in ("parameters", *table.slots):
        state[tensor].flat = used + np.arange(state[tensor].size)
        used += state[tensor].size
    table.load(**state)
    return table, state


def ranges_by_device(case):
    if "ranges_by_device" in case:
        return dict(enumerate(case["ranges_by_device"]))
    device = int(case["proto"].get("tile_assignment_devices", [5])[0])
    return {device: [[0, size] for size in case["shape"]]}


@pytest.mark.parametrize("case", GOLDEN["cases"], ids=lambda case: f"{case['text']}{case['shape']}")
def test_tiles_are_xlas(client, case):
    table, state = filled(client, case["shape"])
    copies = [
        client.create_table(
            name, table.dim, vocabulary_size=case["shape"][0], optimizer=embank.Adam()
        )
        for name in ("trimmed", "padded")
    ]
    forms = [case["text"], case["canonical_text"], bytes.fromhex(case["serialized_hex"])]
    for device, ranges in ranges_by_device(case).items():
        rows, columns = (slice(*bounds) for bounds in ranges)
        tile = {name: values[rows, columns] for name, values in state.items() if name != "ids"}
        for form in forms:
            trimmed = table.retrieve(sharding=form, device=device)
            assert_same_state(trimmed, {"ids": state["ids"][rows], **tile})
        copies[0].load(**trimmed, sharding=forms[0], device=device)

        padded = table.retrieve(sharding=forms[0], device=device, pad=True)
        for name, values in tile.items():
            assert list(padded[name].shape) == case["shard_shape"]
            assert np.array_equal(padded[name][: len(values), : values.shape[1]], values)
            assert np.count_nonzero(padded[name]) == values.size
            padded[name][padded[name] == 0] = np.nan
        copies[1].load(**padded, sharding=forms[2], device=device, pad=True)
    for copy in copies:
        assert_same_state(copy.retrieve(), state)
        assert copy.describe().partial_loads == ()


def test_the_bytes_in_tensorflows_own_tests():
    tiled, maximal, replicated = (bytes.fromhex(c["serialized_hex"]) for c in GOLDEN["decoded"])
    assert tile_of(tiled, 1, (2, 2)) == (range(1, 2), range(2), (1, 2))
    for whole in (maximal, replicated):
        assert tile_of(whole, 0, (2, 2)) == (range(2), range(2), (2, 2))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff { devices=[2, 1, 2] 0, 1, 2, 3 last_tile_dim_replicate }\r\n",
        "{devices=[2,1,2]<=[4] last_tile_dims={replicated}}",
        "{devices=[2,1,1,2]<=[4] last_tile_dims={manual, replicated}}",
        '{devices=[2,1]0,2 shard_as 1 metadata={op_name="a b" source_line=1}}',
    ],
)
def test_other_spellings(text):
    assert tile_of(text, 2, (5, 3)) == (range(3, 5), range(3), (3, 3))


@pytest.mark.parametrize(
    "optimizer", [embank.Adam(), embank.FTRL(), embank.RowwiseAdagrad()], ids=lambda o: o._kind
)
def test_tiles_without_slots_add_up_to_a_whole_load_without_slots(client, optimizer):
    whole, state = filled(client, (5, 7), "whole", optimizer)
    tiled, _ = filled(client, (5, 7), "tiled", optimizer)
    whole.load(-state["parameters"])
    for device in range(6):
        place = {"sharding": GRID, "device": device}
        tiled.load(whole.retrieve(**place)["parameters"], **place)
    assert_same_state(tiled.retrieve(), whole.retrieve())


def test_a_column_tile_leaves_the_other_columns_and_their_slots(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        stored, _ = filled(client, (4, 7))
        unseen = client.create_table("unseen", 7, vocabulary_size=4, optimizer=embank.Adam())
        expected = {table: table.retrieve() for table in (stored, unseen)}
        for table, state in expected.items():
            table.load(np.full((2, 3), -1), momenta=np.full((2, 3), -2), sharding=GRID, device=4)
            for name, value in {"parameters": -1, "momenta": -2, "velocities": 0}.items():
                state[name][2:, 3:6] = value
        server.kill()
        server.restart()
        for table, state in expected.items():
            assert_same_state(table.retrieve(), state)
        assert unseen.size() == 2


@pytest.mark.parametrize(
    "optimizer", [embank.Adagrad(), embank.RowwiseAdagrad()], ids=lambda o: o._kind
)
def test_all_devices_load_at_once_into_more_than_the_cache_holds(tmp_path, optimizer):
    with embank.serve(tmp_path, memory="16MiB") as server, embank.connect(server.address) as client:
        source, state = filled(client, (40_001, 64), optimizer=optimizer)
        copy = client.create_table("copy", 64, vocabulary_size=40_001, optimizer=optimizer)
        places = [{"sharding": GRID, "device": device} for device in range(6)]
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda place: copy.load(**source.retrieve(**place), **place), places))
        assert_same_state(copy.retrieve(), state)
        assert copy.describe().partial_loads == ()


@pytest.mark.parametrize(
    ("sharding", "device", "words"),
    [
        ("{devices=[2,1]0,1}", 2, "device is 2, which has no tile"),
        ("{devices=[2,1]<=[2]}", 2, "device is 2, which has no tile"),
        ("{devices=[2,1]0,1}", -1, "device is -1"),
        ("{devices=[2,1]0,1}", 0.0, "device 0.0"),
        ("{devices=[2,1]0,1}", None, "device="),
        ("{maximal device=3}", 0, "everything on 3"),
        ("{devices=[2,1]0,0}", 0, "a different device"),
        ("{devices=[2,1]0,1,2}", 0, "2 tiles and the devices [0, 1, 2]"),
        ("{devices=[2,1]0,1 1}", 0, "cannot read"),
        ("{devices=[2]0,1}", 0, "one for the columns"),
        ("{devices=[2,1,2]<=[4]}", 0, "tiles [2, 1, 2]"),
        ("{devices=[0,1]0}", 0, "positive"),
        ("{devices=[4,1]<=[3]}", 0, "iota of shape [3]"),
        ("{devices=[4,1]<=[2,2]T(0,0)}", 0, "each of its axes once"),
        ("{{replicated}, {replicated}}", 0, "cannot read"),
        (b"\x08\x02", 0, "TUPLE"),
        (b"\x08\x09", 0, "OpSharding.type is 9"),
        (b"\x72\x00", 0, "field number 14"),
        (b"\x1a\x02\x02\x01", 0, "not the type OTHER"),
        (b"\x08\x03\x1a\x02\x02", 0, "check that they are whole"),
        (b"{replicated}", 0, "as a str"),
        (3, 0, "is a int"),
    ],
)
def test_a_bad_sharding(client, sharding, device, words):
    table = client.create_table("t", 2, vocabulary_size=4)
    with pytest.raises(embank.InvalidArgument, match="table 't'") as raised:
        table.load(np.ones((2, 2)), sharding=sharding, device=device)
    assert words in str(raised.value)
    assert table.size() == 0


def test_a_damaged_sharding_is_refused_or_gives_a_tile_of_the_table():
    samples = [case["text"] for case in GOLDEN["cases"]]
    samples += [bytes.fromhex(case["serialized_hex"]) for case in GOLDEN["cases"]]
    accepted = 0
    for sharding in mutations(samples, 20_000):
        with contextlib.suppress(embank.InvalidArgument):
            rows, columns, (height, width) = tile_of(sharding, 1, (13, 17))
            assert 0 <= rows.start <= rows.stop <= min(13, rows.start + height)
            assert 0 <= columns.start <= columns.stop <= min(17, columns.start + width)
            accepted += 1
    assert 0 < accepted < 10_000
