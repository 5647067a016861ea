"""`embank import`, on files as people have them and on files that are wrong."""

import bz2
import gzip
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import embank
from goldens import GOLDEN
from support import BINARY, assert_same_state, run
from table_files import CHECKPOINTS, GLOVE, VALUE, WEIGHTS, Command, random_rows


@pytest.mark.parametrize("folder", sorted(CHECKPOINTS.iterdir()), ids=lambda folder: folder.name)
def test_golden_checkpoints(folder: Path, command: Command, client: embank.Client) -> None:
    expected = json.loads((folder / "expected.json").read_text())
    assert len(command.json("import", folder, "--list")["tensors"]) == expected["tensor_count"]
    for name, keys in expected["tables"].items():
        flags = ["--tensor", keys["parameters"]]
        if folder.name == "keras3":
            flags += [f"--slot={slot}={keys[slot]}" for slot in ("accumulators", "linears")]
        command("import", folder / expected["prefix"], "--table", name, *flags)
        state = client.table(name).retrieve()
        assert state.keys() == {"ids", *keys}
        for role, key in keys.items():
            tensor = expected["tensors"][key]
            assert np.array_equal(
                state[role], np.float32(tensor["values"]).reshape(tensor["shape"])
            )


def test_a_checkpoint_is_found_from_any_of_its_names(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    folder = tmp_path / "my model (ü)"
    shutil.copytree(CHECKPOINTS / "tf1_multi_shard", folder)
    (folder / "checkpoint").write_text('model_checkpoint_path: "/moved/away/model.ckpt-7"\r\n')
    shutil.copy(folder / "model.ckpt-7.index", folder / "model.ckpt-9.index")
    command("import", folder / "model.ckpt-7", "--table", "users")
    names = ["", "checkpoint", "model.ckpt-7.index", "model.ckpt-7.data-00001-of-00003"]
    for number, name in enumerate(names):
        command("import", f"{folder}/{name}", "--table", f"t{number}", "--tensor", "users")
        assert_same_state(client.table(f"t{number}").retrieve(), client.table("users").retrieve())
    (folder / "checkpoint").unlink()
    assert "2 .index files" in command.fails("import", folder, "--table", "t")
    (folder / "model.ckpt-7.data-00001-of-00003").unlink()
    message = command.fails("import", folder / "model.ckpt-7", "--table", "t", "--tensor", "users")
    assert "data-00001-of-00003: No such file" in message


def test_tables_and_slots_are_never_guessed(command: Command, client: embank.Client) -> None:
    tpu, keras = CHECKPOINTS / "tpu_embedding", CHECKPOINTS / "keras3"
    assert "it has 4 tables" in command.fails("import", tpu, "--table", "t")
    assert "no tensor 'usr'" in command.fails("import", tpu, "--table", "t", "--tensor", "usr")
    assert "--slot NAME=KEY" in command.fails("import", keras, "--table", "t")
    assert "NAME=KEY" in command.fails("import", keras, "--table", "t", "--slot", "m=x", status=2)
    wrong = ["--slot", "accumulators=embedding/video"]
    assert "use [5, 3]" in command.fails("import", tpu, "--table", "user", *wrong)
    assert command.table_names() == []

    keys = command.json("import", tpu, "--table", "geo/city.v2")["keys"]
    assert keys["velocities"] == "embedding/geo.Scity..v2.Svelocities" + VALUE
    client.create_table("user", 3, vocabulary_size=5, optimizer=embank.Adagrad(0.1))
    assert "it has linears" in command.fails("import", tpu, "--table", "user")
    command("import", tpu, "--table", "user", "--weights-only")
    assert np.all(client.table("user").retrieve()["accumulators"] == np.float32(0.1))


def test_list_needs_no_server() -> None:
    result = run("import", str(CHECKPOINTS / "tf1_partitioned"), "--list")
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "users float32 [13, 3] table" in rows
    assert "model/items/Ftrl_1 float32 [200, 2] linears of model/items" in rows


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8", ">f2", ">f4", ">f8"])
def test_npy_of_any_float_and_order(
    dtype: str, order: str, command: Command, client: embank.Client, tmp_path: Path
) -> None:
    weights = random_rows(70_001, 19).astype(dtype, order=order)  # More than one message.
    with open(tmp_path / "w.npy", "wb") as file:
        np.lib.format.write_array(file, weights, version=(3 if order == "F" else 1, 0))
    command("import", tmp_path / "w.npy", "--table", "t")
    assert client.table("t").vocabulary_size == len(weights)
    assert np.array_equal(client.table("t").retrieve()["parameters"], weights.astype(np.float32))


def test_safetensors_of_a_model_and_of_a_retrieve(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    model = tmp_path / "model-00001-of-00002.safetensors"
    save_file({"emb.weight": WEIGHTS.astype("f2"), "bias": WEIGHTS[0], "on": WEIGHTS > 0}, model)
    command("import", model, "--table", "model")
    assert np.array_equal(client.table("model").retrieve()["parameters"], WEIGHTS)

    state = {"ids": np.arange(7) * 2**40 - 5, "parameters": WEIGHTS, "accumulators": WEIGHTS**2}
    save_file(state, tmp_path / "state.safetensors")
    assert "Adagrad" in command("import", tmp_path / "state.safetensors", "--table", "state")
    assert_same_state(client.table("state").retrieve(), state)


def test_a_hugging_face_model_is_found_from_any_of_its_names(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    folder = shutil.copytree(GOLDEN / "hugging_face", tmp_path / "model")
    index, parts = folder / "model.safetensors.index.json", sorted(folder.glob("*.safetensors"))
    tensors = {key: value for part in parts for key, value in load_file(part).items()}
    keys = ["embeddings.word_embeddings.weight", "pooler.dense.weight"]

    def check(path: Path) -> None:
        assert len(command.json("import", path, "--list")["tensors"]) == len(tensors)
        for key in keys:
            command("import", path, "--table", key, "--replace", "--yes")
            assert np.array_equal(client.table(key).retrieve()["parameters"], tensors[key])

    for path in (folder, index, folder / "model.safetensors"):
        check(path)
    assert "tables ('embeddings." in command.fails("import", folder, "--table", "t")
    for file in (parts[-1], index):
        file.write_bytes((whole := file.read_bytes())[:-9])
        assert str(file) in command.fails("import", folder, "--table", "t", "--tensor", keys[0])
        file.write_bytes(whole)
    index.unlink()
    check(folder / "model.safetensors")
    assert "no index" in command.fails("import", folder, "--table", "t")
    parts[0].unlink()
    assert str(parts[0]) in command.fails("import", folder / "model.safetensors", "--table", "t")
    save_file(tensors, folder / "model.safetensors")
    check(folder)
    assert sorted(command.table_names()) == keys


def write_bad_files(folder: Path) -> dict[str, str]:
    """Returns, for each file, what its error must say."""
    said = {}

    def add(name: str, contents: bytes | str | np.ndarray | dict, words: str) -> bytes:
        if isinstance(contents, np.ndarray):
            np.save(folder / name, contents)
        elif isinstance(contents, dict):
            save_file(contents, folder / name)
        else:
            (folder / name).write_bytes(
                contents.encode() if isinstance(contents, str) else contents
            )
        said[name] = words
        return (folder / name).read_bytes()

    nan = WEIGHTS.copy()
    nan[6, 1] = np.nan
    whole = add("nan.npy", nan, "nan at row 6, column 1")
    add("short.npy", whole[:-1], "bytes 128 to 211")
    add("long.npy", whole + b"x", "bytes 128 to 213")
    add("header.npy", whole.replace(b"shape", b"shope"), "makes no sense at byte")
    add("empty.npy", b"", "ends at byte 0")
    add("text.npy", GLOVE, "not those of a .npy file")
    add("large.npy", WEIGHTS.astype("f8") * 1e39, "-inf at row 0, column 0")
    add("vector.npy", WEIGHTS[0], "use a matrix")
    add("wide.npy", np.zeros((1, 4097), "f4"), "dim from 1 to 4096")
    add("integers.npy", WEIGHTS.astype("i8"), "is int64")
    add("objects.npy", WEIGHTS.astype(object), "the type '|O'")
    add("fields.npy", np.zeros(7, "f4,f4,f4"), "named fields")
    whole = add("nan.safetensors", {"w": nan}, "tensor 'w' has nan at row 6")
    add("short.safetensors", whole[:-4], "tensor 'w' goes on to byte")
    add("json.safetensors", whole.replace(b":", b";"), "is not JSON")
    add("shape.safetensors", whole.replace(b"[7,3]", b"[7,4]"), "tensor 'w' do not go together")
    header = b"{" + b" " * 2**22 + b"}"
    add("huge.safetensors", len(header).to_bytes(8, "little") + header, "the limit is 4.0 MiB")
    add("lfs.safetensors", "version https://git-lfs.github.com/spec/v1\n", "Git LFS")
    add("int8.safetensors", {"w": WEIGHTS.astype("i1")}, "'scales'")
    add("minus.safetensors", {"parameters": WEIGHTS, "accumulators": WEIGHTS}, "id 0, column 0")
    add("width.txt", GLOVE + "last 1 2\n", "line 8: the token 'last' has 2 values")
    add("joined.txt", GLOVE + "a 1 2 3 b 4 5 6\n", "line 8: value 4 of the token 'a' is 'b'")
    add("nan.txt", GLOVE + "a 1 NaN 3\n", "line 8: value 2 of the token 'a' is 'NaN'")
    add("large.txt", GLOVE + "a 1 2 1e39\n", "line 8: value 3")
    add("comma.txt", "a 1,5 2 3\n", "line 1: value 1 of the token 'a' is '1,5'")
    add("short.txt", "8 3\n" + GLOVE, "after 7 rows, but its first line announces 8")
    add("empty.txt", "\n", "it is empty")
    add("utf16.txt", GLOVE.encode("utf-16"), "UTF-16")
    add("binary.txt", b"1 3\na " + WEIGHTS.tobytes(), "goes on after the 1 rows")
    add("zero.txt", GLOVE + "a 1 \0 3\n", "line 8: it has a zero byte")
    add("packed.txt", bz2.compress(GLOVE.encode()), "bzip2; unpack it")
    add("packed.npy.gz", gzip.compress(b"\x93NUMPY"), "it is a NumPy array")
    add("endless.txt", "a" * 2**21, "line 1: it is longer than 1.0 MiB")
    add("model.onnx", b"", "a .onnx file cannot be read")
    return said | {"missing.npy": "No such file"}


def test_a_bad_file_is_named_and_changes_nothing(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    old = client.create_table("old", 3, optimizer=embank.Adagrad(0.1))
    old.update([5, -6], WEIGHTS[:2])
    before = old.retrieve()
    for name, words in write_bad_files(tmp_path).items():
        for flags in (["new"], ["old", "--replace", "--yes"], ["old", "--merge"]):
            message = command.fails("import", tmp_path / name, "--table", *flags)
            assert str(tmp_path / name) in message
            assert words in message
    assert command.table_names() == ["old"]
    assert_same_state(old.retrieve(), before)
    assert command.json("table", "show", "old")["partial_loads"] == []


def test_replace_and_merge(command: Command, client: embank.Client, tmp_path: Path) -> None:
    for name, rows in {"all": WEIGHTS, "some": -WEIGHTS[:2], "narrow": WEIGHTS[:, :2]}.items():
        np.save(tmp_path / name, rows)
    fixed = client.create_table("fixed", 3, vocabulary_size=7, optimizer=embank.Adagrad(0.5))
    dynamic = client.create_table("dynamic", 3, optimizer=embank.SGD(0.25))
    fixed.update([6], WEIGHTS[:1])
    dynamic.update([99], WEIGHTS[:1])
    replace = ["--replace", "--yes"]

    def into(table: str, file: str, *flags: str) -> list[object]:
        return ["import", tmp_path / f"{file}.npy", "--table", table, *flags]

    assert "--replace" in command.fails(*into("fixed", "all"))
    assert "--yes" in command.fails(*into("fixed", "all", "--replace"), status=2)
    assert "excludes" in command.fails(*into("fixed", "all", "--replace", "--merge"), status=2)
    assert "has dim 3" in command.fails(*into("fixed", "narrow", *replace))
    assert "vocabulary of 7" in command.fails(*into("fixed", "some", *replace))

    command(*into("fixed", "all", *replace))
    command(*into("fixed", "some", "--merge"))
    state = fixed.retrieve()  # Through the handle from before: it is still the same table.
    assert np.array_equal(state["parameters"], np.vstack([-WEIGHTS[:2], WEIGHTS[2:]]))
    assert np.all(state["accumulators"] == np.float32(0.1))

    definition = command.json("table", "show", "dynamic")["definition"]
    command(*into("dynamic", "some", "--merge"))
    assert dynamic.retrieve()["ids"].tolist() == [0, 1, 99]
    command(*into("dynamic", "some", *replace))
    assert client.table("dynamic").retrieve()["ids"].tolist() == [0, 1]
    assert command.json("table", "show", "dynamic")["definition"] == definition


def test_an_interrupted_import_is_partial_until_repeated(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    weights = np.tile(random_rows(1000, 256), (250, 1))
    np.save(tmp_path / "w.npy", weights)
    arguments = ["import", str(tmp_path / "w.npy"), "--table", "t"]
    table = client.create_table("t", 256, vocabulary_size=len(weights))
    with subprocess.Popen([BINARY, *arguments, *command.flags]) as importing:
        while table.size() == 0:
            assert importing.poll() is None
        importing.kill()
    assert command.json("table", "show", "t")["partial_loads"] != []
    assert "did not finish" in command.fails(*arguments)
    assert "has not finished" in command.fails("export", tmp_path / "out.npy", "--table", "t")
    command(*arguments, "--replace", "--yes")
    assert command.json("table", "show", "t")["partial_loads"] == []
    assert np.array_equal(table.retrieve()["parameters"], weights)
