"""embank.io where it needs no other library: .npz, the command's formats, and its own command."""

import json
import subprocess
import sys

import numpy as np
import pytest

import embank
from damaged_files import check_damage_is_refused, refusal
from embank import io
from embank.io import _import
from embank.io.__main__ import main
from table_files import random_rows

ROWS = random_rows(6, 3)
WORDS = ["a", "b", "é", "d", "e", "f"]


@pytest.fixture
def npz(tmp_path):
    def save(*arrays, **named):
        np.savez(tmp_path / "rows.npz", *arrays, **named)
        return tmp_path / "rows.npz"

    return save


@pytest.fixture
def python(client, capsys, monkeypatch):
    """Runs the module as the command does, and returns its status, output and messages."""
    monkeypatch.setenv("EMBANK_SERVER", client.address)
    monkeypatch.setenv("EMBANK_NAMESPACE", client.namespace)

    def run(verb, file, *flags):
        return main([verb, *flags, "--", str(file)]), *capsys.readouterr()

    return run


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "rows", [ROWS, np.asfortranarray(ROWS), ROWS.astype(">f8"), ROWS.astype("e")]
)
def test_an_array_of_any_order_and_type(client, tmp_path, save, rows):
    save(tmp_path / "rows.npz", rows, bias=np.ones(3))
    table = io.import_table(client, tmp_path / "rows.npz", table="t")
    np.testing.assert_equal(table.retrieve()["parameters"], rows.astype("f"))
    assert table.vocabulary_size == 6


def test_a_saved_retrieve_of_many_messages_comes_back(client, npz):
    table = client.create_table("t", 64, optimizer=embank.FTRL())
    table.update(np.arange(20_000) * -7, random_rows(20_000, 64))
    back = io.import_table(client, npz(**table.retrieve(counts=True)), "back")
    np.testing.assert_equal(back.retrieve(), table.retrieve())
    assert "only the changes" in refusal(client, npz(**table.retrieve(since_step=0)))


def test_other_vectors_are_ids_only_if_their_name_says_so(client, npz):
    table = io.import_table(client, npz(vectors=ROWS, words=WORDS), "words")
    np.testing.assert_equal(table.lookup(WORDS), ROWS)
    assert "no Python objects" in refusal(client, npz(vectors=ROWS, words=np.array(WORDS, object)))
    path = npz(vectors=ROWS, labels=[5, 4, 3, 2, 1, 0])
    assert "may be in 'labels'; choose with ids=KEY, or pass tokens='none'" in refusal(client, path)
    np.testing.assert_equal(io.import_table(client, path, "a", ids="labels").lookup(5), ROWS[0])
    np.testing.assert_equal(io.import_table(client, path, "b", tokens="none").lookup(5), ROWS[5])


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_an_existing_table_needs_a_choice_and_must_fit(client, tmp_path, npz, suffix):
    path = npz(ids=[1, 2], parameters=ROWS[:2])
    if suffix == "safetensors":
        io.import_table(client, path, "source")
        io.export_tables(client, path := tmp_path / "rows.safetensors", ["source"])
    client.create_table("t", 3).load(ROWS[2:4], ids=[2, 3])
    with pytest.raises(embank.AlreadyExists, match="2 rows already; pass replace=True to discard"):
        io.import_table(client, path, "t")
    np.testing.assert_equal(
        io.import_table(client, path, "t", merge=True).retrieve()["parameters"], ROWS[[0, 1, 3]]
    )
    assert io.import_table(client, path, "t", replace=True).retrieve()["ids"].tolist() == [1, 2]
    client.create_table("wide", 4)
    client.create_table("short", 3, vocabulary_size=2)
    assert "has dim 4" in refusal(client, path, "wide")
    assert "id 2 is out of range" in refusal(client, path, "short")


def test_bad_values_and_damage_change_nothing(client, npz):
    check_damage_is_refused(client, npz(ROWS), values=ROWS)
    assert "hold inf for id 5" in refusal(client, npz(np.r_[ROWS[:5], [[1e300] * 3]]))
    assert "sums of squares" in refusal(client, npz(parameters=ROWS, accumulators=-abs(ROWS)))
    assert "shape of the weights" in refusal(client, npz(parameters=ROWS, momenta=ROWS[1:]))
    assert "no matrix of floats" in refusal(client, npz(np.ones((2, 2), "i1")))
    assert "no rows" in refusal(client, npz(ROWS[:0]))
    client.create_table("half", 3, storage="float16")
    assert "its storage ends at 65504" in refusal(client, npz(ROWS * 1e6), "half")


def test_a_file_that_changes_after_its_check_leaves_no_new_table(client, npz, monkeypatch):
    path, send = npz(ROWS), _import._send
    monkeypatch.setattr(_import, "_send", lambda *given: (path.write_bytes(b""), send(*given)))
    assert "damaged or cut short" in refusal(client, path, error=embank.DataLoss)


def test_the_command_gets_the_clients_credentials_and_any_name(tmp_path, monkeypatch):
    token = "a-token-of-this-test"
    (tmp_path / "tokens").write_text(f"{token} admin\n")
    monkeypatch.chdir(tmp_path)
    with (
        embank.serve(tmp_path / "store", shards=1, flags=["--token-file=tokens"]) as server,
        embank.connect(server.address, token=token, namespace="job") as client,
    ):
        client.create_table("--odd name", 3, vocabulary_size=6).load(ROWS)
        assert io.export_tables(client, "-rows $x.npy") == [str(tmp_path / "-rows $x.npy")]
        table = io.import_table(client, "-rows $x.npy", "back")
        np.testing.assert_equal(table.retrieve()["parameters"], ROWS)
        with pytest.raises(embank.InvalidArgument, match="outside it"):
            io.export_tables(client, tmp_path / "store/work/t.parquet", ["back"])
    assert io.list_tensors("-rows $x.npy")[0].shape == (6, 3)


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [
        ("a.parquet", "pyarrow", "parquet"),
        ("a.csv", "pyarrow", "parquet"),
        ("a.pt", "torch", "torch"),
        ("a.keras", "h5py", "hdf5"),
        ("_CHECKPOINT_METADATA", "tensorstore", "orbax"),
        ("s3://bucket/a.npz?endpoint=http://127.0.0.1:1", "obstore", "cloud"),
    ],
)
def test_a_missing_library_is_named_with_its_extra(
    client, tmp_path, monkeypatch, name, library, extra
):
    monkeypatch.setitem(sys.modules, library, None)
    if extra != "cloud":
        (tmp_path / name).write_text("x")
        name = tmp_path if extra == "orbax" else tmp_path / name
    assert f"pip install 'embank[{extra}]'" in refusal(client, name)


def test_importing_the_module_loads_no_extra():
    code = "import sys, embank.io; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "pyarrow", "h5py", "tensorstore", "obstore"} & set(loaded.stdout.split())


def test_the_module_reports_as_the_command_does(python, command, tmp_path, npz):
    path = npz(ids=[4, 5], parameters=ROWS[:2], momenta=ROWS[2:4])
    status, output, said = python("import", path, "--table=t", "--json")
    assert (status, said.splitlines()[0]) == (0, "imported 2 rows of dim 3 into the new table 't'")
    command("export", tmp_path / "t.safetensors", "--table=t")
    own = command.json("import", tmp_path / "t.safetensors", "--table=u")
    assert json.loads(output) | {"notes": []} == own | {
        "table": "t",
        "files": [str(path)],
        "notes": [],
    }
    listed = json.loads(python("import", path, "--list", "--json")[1])
    own = command.json("import", tmp_path / "t.safetensors", "--list")
    assert sorted(listed["tensors"], key=str) == sorted(own["tensors"], key=str)
    assert (
        "momenta     float32  [2, 3]  momenta of parameters" in python("import", path, "--list")[1]
    )


@pytest.mark.parametrize(
    ("verb", "name", "flags", "status", "words"),
    [
        ("import", "rows.npz", [], 2, "give one --table NAME, or --list"),
        ("import", "rows.npz", ["--table=t"], 1, "pass --replace to discard them, or --merge"),
        ("import", "rows.npz", ["--table=t", "--replace"], 2, "no terminal to ask on; pass --yes"),
        ("import", "rows.npz", ["--table=u", "--slot=m"], 2, "give NAME=KEY"),
        ("import", "rows.npz", ["--table=u", "--tensor=x"], 1, "no tensor 'x'"),
        ("import", "rows.npz", ["--table=u", "--chips=2"], 2, "go together"),
        ("import", "rows.npz", ["--table=u", "--format=x"], 2, "use one of torch"),
        ("import", "none.npz", ["--table=u"], 1, "no such file"),
        ("export", "rows.npz", ["--table=t"], 2, "reads npz and does not write it"),
        ("export", "t.npy", ["--table=u"], 1, "table 'u'"),
    ],
)
def test_the_modules_errors(client, python, npz, verb, name, flags, status, words):
    io.import_table(client, path := npz(ROWS), "t")
    ended, output, said = python(verb, path.with_name(name), *flags)
    assert (ended, output, said.startswith("embank: ")) == (status, "", True)
    assert words in said
