"""The command asks before it replaces a file of another origin, and repeats its own work freely."""

import os
import pty
import shutil
import subprocess

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import embank
from support import BINARY, contents_of, counter, increment, mounted, run
from table_files import CHECKPOINTS, Command

NAMES = ["ckpt.index", "t.safetensors", "t.npy", "t.vec"]


@pytest.fixture
def table(client):
    return counter(client, vocabulary_size=4)


def refusal(command, path, *flags):
    """What an export says that is not allowed to ask. It must leave the folder as it was."""
    before = contents_of(path.parent)
    said = command.fails("export", path, *flags, status=2)
    assert "pass --yes" in said
    assert contents_of(path.parent) == before
    return said


@pytest.mark.parametrize(
    ("name", "flags", "victim"),
    [
        ("ckpt", [], "ckpt.index"),
        ("ckpt", [], "ckpt.data-00000-of-00001"),
        ("ckpt.index", ["--shards=2"], "ckpt.data-00001-of-00002"),
        ("t.safetensors", [], "t.safetensors"),
        ("t.safetensors", ["--shards=2"], "t-00001-of-00002.safetensors"),
        ("t.npy", [], "t.npy"),
        ("t.npy", ["--shards=2"], "t-00001-of-00002.npy"),
        ("notes.txt", [], "notes.txt"),
    ],
)
def test_each_file_of_an_export_is_asked_about(name, flags, victim, command, table, tmp_path):
    (tmp_path / victim).write_text("mine")
    flags = ["--table=t", *flags]
    assert victim in refusal(command, tmp_path / name, *flags)
    assert (
        str(tmp_path / victim) in command.json("export", tmp_path / name, *flags, "--yes")["files"]
    )
    command("export", tmp_path / name, *flags)


def test_a_terminal_is_asked_once(command, table, tmp_path):
    folder = shutil.copytree(CHECKPOINTS / "tf1_partitioned", tmp_path / "model")
    index, before = next(folder.glob("*.index")), contents_of(folder)
    for answer, status in [(b"n\n", 1), (b"y\n", 0)]:
        assert contents_of(folder) == before
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        result = run("export", index, "--table=t", *command.flags, stdin=terminal)
        assert result.returncode == status
        assert result.stderr.count(f"Really replace {index}, which holds") == 1
        os.close(keyboard)
        os.close(terminal)
    assert index.read_bytes() != before[index]


@pytest.mark.parametrize("name", NAMES)
def test_an_export_replaces_only_that_of_the_same_table(name, command, client, table, tmp_path):
    path = tmp_path / name
    path.touch()  # As mktemp leaves it.
    for flags in ([], ["--shards=2"], [], ["--shards=2"], []):
        increment(table, [1])
        command("export", path, "--table=t", *flags)
    command("import", path, "--table=other", *["--integer-tokens"] * name.endswith(".vec"))
    assert client.table("other").lookup([1]) == 5
    refusal(command, path, "--table=other")
    with embank.connect(client.address, namespace=f"{client.namespace}-b") as elsewhere:
        counter(elsewhere, vocabulary_size=4)
        refusal(Command(client.address, elsewhere.namespace), path, "--table=t")
        elsewhere.drop_namespace(elsewhere.namespace)


def test_an_export_that_another_program_has_changed_is_no_longer_ours(command, table, tmp_path):
    array, tensors = tmp_path / "t.npy", tmp_path / "t.safetensors"
    for path in (array, tensors):
        command("export", path, "--table=t")
    np.save(array, np.load(array) + 1)
    refusal(command, array, "--table=t")
    with safe_open(tensors, "numpy") as file:
        metadata = file.metadata()
    save_file(load_file(tensors) | {"bias": np.ones(1)}, tensors, metadata)
    assert "holds the tensor 'bias'" in refusal(command, tensors, "--table=t")


def test_an_export_that_recorded_no_namespace_goes_by_the_tables_name(
    command, client, table, tmp_path
):
    path = tmp_path / "t.safetensors"
    metadata = {"embank.definition": '{"name":"t","dim":1}', "embank.key.parameters": "parameters"}
    save_file({"parameters": np.ones((4, 1), np.float32)}, path, metadata)
    counter(client, "other")
    assert "is an export of table 't'" in refusal(command, path, "--table=other")
    command("export", path, "--table=t")
    assert not load_file(path)["parameters"].any()


def test_an_export_is_recognised_without_extended_attributes(command, client, table, tmp_path):
    counter(client, "other", vocabulary_size=4)
    with mounted(tmp_path / "disk", "-t", "ramfs", "ramfs"):
        path = tmp_path / "disk" / "t.npy"
        command("export", path, "--table=t")
        command("export", path, "--table=t")
        assert sorted(os.listdir(path.parent)) == [".t.npy.embank-export", "t.npy"]
        refusal(command, path, "--table=other")


def test_a_file_that_appears_during_the_export_is_asked_about(command, client, tmp_path):
    counter(client, "t", dim=64, vocabulary_size=200_000)
    path = tmp_path / "t.vec"
    arguments = [BINARY, "export", path, "--table=t", *command.flags]
    with subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as export:
        while not any(tmp_path.iterdir()):
            assert export.poll() is None
        path.write_text("mine")
        assert b"pass --yes" in export.communicate()[1]
    assert contents_of(tmp_path) == {path: b"mine"}


def test_a_copy_asks_before_it_replaces_a_file_that_is_named_like_its_own(command, table, tmp_path):
    command("checkpoint", "create", "model")
    copy = ["checkpoint", "copy", "model", "--to", tmp_path]
    for name, status in [("model.checkpoint", 1), ("model-00001-of-00003", 2)]:
        (tmp_path / name).write_text("mine")
        assert name in command.fails(*copy, status=status)
        assert contents_of(tmp_path) == {tmp_path / name: b"mine"}
        (tmp_path / "model.checkpoint").unlink(missing_ok=True)
    command(*copy, "--yes")
    (tmp_path / "model.checkpoint").unlink()  # As if it had been interrupted.
    command(*copy)
    command("checkpoint", "verify", "model", "--from", tmp_path)
