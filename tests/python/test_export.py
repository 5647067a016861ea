"""`embank export`, read back by NumPy, by the safetensors library and by `embank import`."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import deserialize, safe_open
from safetensors.numpy import load_file, save_file

import embank
from support import assert_same_state
from table_files import Command, random_rows

OPTIMIZERS = [
    embank.SGD(0.1),
    embank.Adagrad(0.1, epsilon=1e-3),
    embank.FTRL(0.1, l1_regularization_strength=0.01),
    embank.Adam(0.1),
    embank.Momentum(0.1),
    embank.AdagradMomentum(0.1),
    embank.RowwiseAdagrad(0.1),
]


def trained(
    client: embank.Client, size: int | None, optimizer: object = OPTIMIZERS[1]
) -> embank.Table:
    table = client.create_table(
        "t/ü", 5, vocabulary_size=size, optimizer=optimizer, initializer=embank.Uniform(-1, 1)
    )
    ids = np.arange(0, 20, 2) if size else np.arange(-5, 5) * 2**59
    table.update(ids, random_rows(10, 5))
    return table


@pytest.mark.parametrize("size", [23, None])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda optimizer: type(optimizer).__name__)
def test_a_round_trip_loses_nothing(
    optimizer: object, size: int | None, command: Command, client: embank.Client, tmp_path: Path
) -> None:
    table = trained(client, size, optimizer)
    definition = command.json("table", "show", table.name)["definition"]
    shards = ["--shards", 3]
    for name, flags in {
        "a": [],
        "b.index": shards,
        "c.safetensors": [],
        "d.safetensors": shards,
    }.items():
        command("export", tmp_path / "new" / name, "--table", table.name, *flags)
        assert "note" not in command("import", tmp_path / "new" / name, "--table", name)
        assert_same_state(client.table(name).retrieve(), table.retrieve())
        assert command.json("table", "show", name)["definition"] == definition | {"name": name}
        assert np.array_equal(client.table(name).lookup([21]), table.lookup([21]))


def test_several_tables_share_a_checkpoint(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    path, tables = tmp_path / "ckpt", [trained(client, None)]
    for name, optimizer in zip("ab", OPTIMIZERS[2:], strict=False):
        tables.append(client.create_table(name, 3, vocabulary_size=7, optimizer=optimizer))
        tables[-1].update([1, 5], random_rows(2, 3))
    flags = [f"--table={table.name}" for table in tables]

    def check(prefix: str) -> None:
        for table in tables:
            copy = prefix + table.name
            assert "note" not in command("import", path, "--table", copy, "--tensor", table.name)
            assert_same_state(client.table(copy).retrieve(), table.retrieve())
            assert client.table(copy).optimizer == table.optimizer

    for _ in range(2):
        report = command.json("export", path, *flags[:2], "--shards=2")
    assert [table["rows"] for table in report["tables"]] == [10, 7]
    assert sorted(report["files"]) == sorted(map(str, tmp_path.iterdir()))
    assert "an export of table 't/ü'" in command.fails("export", path, "--table=a", status=2)
    assert "with --tensor" in command.fails("export", path, "--table=b", "--into")
    command("export", path, "--table=b", "--tensor=b", "--into")
    assert "is float32" in command.fails("export", path, "--table=b", "--into", "--dtype=int8")
    check("first ")
    for table in tables:
        table.update([2], random_rows(1, table.dim))
        files = command.json("export", path, "--table", table.name, "--into")["files"]
        assert sorted(files) == sorted(map(str, tmp_path.iterdir()))
    check("second ")


def test_the_safetensors_library_reads_a_dynamic_table(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    table, path = trained(client, None), tmp_path / "t.safetensors"
    command("export", path, "--table", table.name)
    tensors = load_file(path)
    assert_same_state({name: tensors.pop(name) for name in table.retrieve()}, table.retrieve())
    assert tensors == {}
    with safe_open(path, "numpy") as file:
        initializer = json.loads(file.metadata()["embank.definition"])["initializer"]
    assert initializer["uniform"] == {"low": -1, "high": 1}
    assert int(initializer["seed"]) != 0

    command("export", path, "--table", table.name, "--tensor", "weight", "--weights-only")
    assert load_file(path).keys() == {"ids", "weight"}


def test_numpy_reads_whole_and_sharded_tables(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    table = trained(client, 23)
    weights = table.retrieve()["parameters"]
    told = command("export", tmp_path / "whole.npy", "--table", table.name)
    assert "cannot hold the accumulators" in told
    assert np.array_equal(np.load(tmp_path / "whole.npy", mmap_mode="r"), weights)

    flags = ["--table", table.name, "--shards", 4, "--dtype", "float16"]
    files = command.json("export", tmp_path / "t.npy", *flags)["files"]
    assert files == [str(tmp_path / f"t-0000{shard}-of-00004.npy") for shard in range(4)]
    for shard, file in enumerate(files):
        part = table.retrieve(num_shards=4, shard_id=shard, layout="div")["parameters"]
        assert np.load(file).tobytes() == part.astype(np.float16).tobytes()

    assert "is one shard" in command("import", files[1], "--table", "one")
    command("export", tmp_path / "t.npy", "--table", table.name, "--shards", 2)
    assert "of 2 and of 4 shards" in command.fails("import", tmp_path / "t.npy", "--table", "u")
    command("import", tmp_path / "t-?????-of-00002.npy", "--table", "two")
    assert np.array_equal(client.table("two").retrieve()["parameters"], weights)
    Path(files[2]).unlink()
    assert files[2] in command.fails("import", tmp_path / "t-?????-of-00004.npy", "--table", "u")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8])
def test_narrow_weights(
    dtype: type, command: Command, client: embank.Client, tmp_path: Path
) -> None:
    table, path = trained(client, None), tmp_path / "t.safetensors"
    weights = table.retrieve()["parameters"]
    flags = ["--table", table.name, "--dtype", np.dtype(dtype).name]
    assert "accumulators are left out" in command("export", path, *flags)
    stored = {name: tensor["data"] for name, tensor in deserialize(path.read_bytes())}
    values = np.frombuffer(stored["parameters"], dtype).reshape(weights.shape).astype(np.float32)
    if dtype is np.int8:
        scales = np.frombuffer(stored["scales"], np.float32)[:, None]
        values = scales * (values - np.frombuffer(stored["zero_points"], np.int8)[:, None])
        assert np.all(np.abs(values - weights) <= 0.501 * scales)
        assert np.all(scales < 2 * np.abs(weights).max(axis=1, keepdims=True) / 250)
    else:
        assert np.array_equal(values, weights.astype(dtype).astype(np.float32))
    command("export", tmp_path / "ckpt", *flags, "--shards", 2)
    for file in (path, tmp_path / "ckpt"):
        command("import", file, "--table", file.name)
        assert np.array_equal(client.table(file.name).retrieve()["parameters"], values)


def test_text_with_ids_or_tokens(command: Command, client: embank.Client, tmp_path: Path) -> None:
    table, path = trained(client, None), tmp_path / "t.vec"
    assert "--integer-tokens" in command("export", path, "--table", table.name)
    command("import", path, "--table", "by id", "--integer-tokens")
    state = table.retrieve()
    del state["accumulators"]
    assert_same_state(client.table("by id").retrieve(), state)

    tokens = [f"naïve{number}" for number in range(40_000)]  # More than one batch.
    table.update(tokens[::7], random_rows(len(tokens[::7]), 5))
    (tmp_path / "tokens").write_bytes("\r\n".join(tokens).encode("utf-8-sig"))
    command("export", path, "--table", table.name, "--tokens", tmp_path / "tokens")
    header, *lines = (line.split(" ") for line in path.read_text("utf-8").splitlines())
    assert header == ["40000", "5"]
    assert [line[0] for line in lines] == tokens
    assert np.array_equal(np.float32([line[1:] for line in lines]), table.lookup(tokens))


def test_what_a_format_cannot_hold_is_refused(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    client.create_table("fixed", 2, vocabulary_size=3).load(parameters=np.full((3, 2), 7e4))
    client.create_table("dynamic", 2)
    for words, name, *flags in [
        ("the ids of a dynamic table", "t.npy", "dynamic"),
        ("cannot hold bfloat16", "t.npy", "fixed", "--dtype", "bfloat16"),
        ("the scales", "t.vec", "fixed", "--dtype", "int8"),
        ("a .tsv file cannot be written", "t.tsv", "fixed"),
        ("holds one table", "t.safetensors", "fixed", "--table", "dynamic"),
        ("two tensors would have the key", "ckpt", "fixed", "--table", "fixed"),
        ("--tensor twice", "ckpt", "fixed", "--tensor=a", "--tensor=b"),
        ("is no checkpoint that exists", "ckpt", "fixed", "--into"),
        ("as --shards", "ckpt", "fixed", "--partitions=mod"),
        ("is a folder", "", "fixed"),
        ("has no linears", "ckpt", "fixed", "--slot", "linears=z"),
        ("is taken", "t.safetensors", "dynamic", "--tensor", "ids"),
    ]:
        assert words in command.fails("export", tmp_path / name, "--table", *flags, status=2)
    assert "'missing'" in command.fails("export", tmp_path / "t.npy", "--table", "missing")
    message = command.fails("export", tmp_path / "t.npy", "--table", "fixed", "--dtype", "float16")
    assert "float16 cannot hold the weight 70000 of id 0" in message
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("size", [100, None])
@pytest.mark.parametrize("name", ["changes.safetensors", "changes"])
def test_a_serving_copy_follows_training(
    name: str, size: int | None, command: Command, client: embank.Client, tmp_path: Path
) -> None:
    table = client.create_table("t", 5, vocabulary_size=size, optimizer=OPTIMIZERS[1])
    table.update(np.arange(40), random_rows(40, 5), step=1)
    table.update([39], random_rows(1, 5), step=2)
    since = command.json("export", tmp_path / "whole.safetensors", "--table", "t")["step"]
    command("import", tmp_path / "whole.safetensors", "--table", "copy")

    def follow() -> tuple[int, int]:
        nonlocal since
        report = command.json("export", tmp_path / name, "--table", "t", "--since-step", since)
        since = report["step"]
        merged = command.json("import", tmp_path / name, "--table", "copy", "--merge")
        assert (merged["rows"], merged["evicted_ids"]) == (report["rows"], report["evicted_ids"])
        assert_same_state(client.table("copy").retrieve(), table.retrieve())
        return report["rows"], report["evicted_ids"]

    table.update(np.arange(30, 50), random_rows(20, 5), step=3)
    assert follow() == (20, 0)
    evicted = command.json("table", "evict", "t", "--before-step", 2, "--yes")
    table.update([7], random_rows(1, 5), step=4)
    assert (evicted["rows"], follow()) == ("30", (21, 29))
    table.evict(before_step=5)
    assert follow() == (0, 50)
    since = 9
    assert follow() == (0, 0)


def test_changes_are_read_by_safetensors_and_need_a_table_to_change(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    table, path = client.create_table("t", 5, optimizer=OPTIMIZERS[1]), tmp_path / "c.safetensors"
    table.update([1, 2], random_rows(2, 5), step=1)
    table.update([2, 3], random_rows(2, 5), step=2)
    table.evict(before_step=2)
    assert "--since-step 2" in command("export", path, "--table", "t", "--since-step", 2)
    tensors, changes = load_file(path), table.retrieve(since_step=2)
    assert changes["evicted_ids"].tolist() == [1]
    assert_same_state({name: tensors.pop(name) for name in changes}, changes)
    assert tensors == {}
    for flags in (["t"], ["t", "--replace", "--yes"], ["new"], ["new", "--merge"]):
        assert "only the changes" in command.fails("import", path, "--table", *flags)
    assert (command.table_names(), table.size()) == (["t"], 2)

    small = client.create_table("small", 5, vocabulary_size=4, optimizer=OPTIMIZERS[1])
    small.update([0], random_rows(1, 5))
    save_file(changes | {"evicted_ids": np.array([0, 4])}, path)
    assert str(path) in command.fails("import", path, "--table", "small", "--merge")
    assert small.size() == 1


def test_changes_that_cannot_be_exported_leave_no_file(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    table = client.create_table("t", 5, vocabulary_size=9)
    for step in (1, 2, 9):
        table.update([step - 1], random_rows(1, 5), step=step)
        command("table", "evict", "t", "--before-step", step, "--history-steps", 1, "--yes")
    flags = ["--table", "t", "--since-step", 1]
    for name in ("c.npy", "c.vec"):
        said = command.fails("export", tmp_path / name, *flags, status=2)
        assert "cannot hold the evicted ids" in said
    assert "--shards" in command.fails("export", tmp_path / "c", *flags, "--shards", 2, status=2)
    assert "are forgotten" in command.fails("export", tmp_path / "c", *flags)
    assert list(tmp_path.iterdir()) == []


def test_large_text_keeps_its_order_and_names_its_first_bad_line(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    table, path = client.create_table("t", 100, vocabulary_size=6000), tmp_path / "t.vec"
    command("export", path, "--table", "t")
    command("import", path, "--table", "back", "--integer-tokens")
    assert_same_state(client.table("back").retrieve(), table.retrieve())
    lines = path.read_text().splitlines()
    assert [line.split()[0] for line in lines[1:]] == list(map(str, range(6000)))
    for number in (2400, 2000, 300):
        lines[number - 1] += " nan"
        path.write_text("\n".join(lines[:2450]))
        assert f"line {number}: value 101" in command.fails("import", path, "--table", "bad")
