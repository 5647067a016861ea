"""A job's own files in its checkpoints, and the checkpoints' descent."""

import io
import shutil

import numpy as np
import pytest

import embank
from support import ask, contents_of, counter, eventually, flip, increment, stored

LARGE = np.random.default_rng(0).bytes(9_000_001)


def test_files_come_back_as_they_were(client, tmp_path):
    counter(client)
    (tmp_path / "on disk").write_bytes(b"from a path")
    files = {"large.pt": LARGE, "empty": b"", "path": tmp_path / "on disk"}
    saved = client.checkpoint("c", files=files)
    assert saved.files == {"empty": 0, "large.pt": len(LARGE), "path": 11}
    assert client.verify_checkpoint("c") == saved == client.current_checkpoint()
    assert client.checkpoint_file("c", "empty") == b""
    assert client.checkpoint_file("c", "path") == b"from a path"
    client.checkpoint_file("c", "large.pt", to=(copy := io.BytesIO()))
    assert copy.getvalue() == LARGE


def test_a_checkpoint_in_the_background_has_the_state_and_the_bytes_of_its_call(client):
    table, data = counter(client), bytearray(LARGE)
    with embank.connect(client.address, namespace=client.namespace) as other:
        other.checkpoint("c", files={"f": data}, wait=False)
        data[0] ^= 1
        increment(table, [1])
    client.restore("c")
    assert (client.checkpoint_file("c", "f"), stored(table)) == (LARGE, {})


def test_bad_files_are_named_and_change_nothing(client, tmp_path):
    counter(client)
    kept = client.checkpoint("c", files={"f": b"kept"})
    for files, cause in [
        ({"f": tmp_path / "missing"}, "missing.*No such file"),
        ({"f": tmp_path}, "no regular file"),
        ({"f": 5}, "is a int"),
        ({"../f": b""}, r"\.\./f"),
        ({str(number): b"" for number in range(1025)}, "up to 1024"),
    ]:
        with pytest.raises(embank.InvalidArgument, match=cause):
            client.checkpoint("c", files=files, overwrite=True)
    with pytest.raises(embank.NotFound, match="has no file 'g'"):
        client.checkpoint_file("c", "g")
    with pytest.raises(embank.NotFound, match="'d'"):
        client.checkpoint_file("d", "f")
    assert client.checkpoints() == [kept]
    assert client.checkpoint_file("c", "f") == b"kept"


def test_files_are_coded_copied_and_pruned_with_the_rows(tmp_path):
    drives = [tmp_path / f"drive{number}" for number in range(3)]

    def bytes_on_drives():
        return sum(path.stat().st_size for one in drives for path in one.glob("*/jobs/*/*"))

    (tmp_path / "dense").write_bytes(LARGE)
    with (
        embank.serve(tmp_path / "data", drives=drives) as server,
        embank.connect(server.address) as client,
    ):
        increment(counter(client), [1])
        assert (
            ask(server, "checkpoint", "create", "c", "--file", tmp_path / "dense").returncode == 0
        )
        assert 1.5 * len(LARGE) < bytes_on_drives() < 1.6 * len(LARGE)
        for lost in drives[:2]:
            server.kill()
            shutil.rmtree(lost)
            server.restart()
            assert client.checkpoint_file("c", "dense") == LARGE
            eventually(lambda: ask(server, "status", "--check").returncode == 0)
        assert ask(server, "checkpoint", "copy", "c", "--to", tmp_path / "copy").returncode == 0
        client.checkpoint("later")
        client.prune_checkpoints(1)
        eventually(lambda: bytes_on_drives() == 0)
    with embank.serve(tmp_path / "other") as server, embank.connect(server.address) as client:
        restored = ask(server, "checkpoint", "restore", "c", "--from", tmp_path / "copy", "--yes")
        assert restored.returncode == 0, restored.stderr
        assert client.checkpoint_file(client.current_checkpoint().name, "dense") == LARGE
        assert stored(client.table("t")) == {1: 1}


def test_a_rotten_file_is_reported(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        counter(client)
        client.checkpoint("c", files={"f": LARGE[:100_000]})
        [path] = [path for path in contents_of(tmp_path) if path.suffix == ".part"]
        flip(path, 50_000)
        with pytest.raises(embank.DataLoss):
            client.verify_checkpoint("c")
        with pytest.raises(embank.DataLoss, match="file 'f' of checkpoint 'c'"):
            client.checkpoint_file("c", "f")


def test_pruning_drops_the_abandoned_first_and_spares_the_current(client):
    table = counter(client)
    assert client.current_checkpoint() is None
    for step in range(1, 5):
        increment(table, [1], step=step)
        client.checkpoint(f"step-{step}")
    client.restore("step-2")
    assert client.current_checkpoint().name == "step-2"
    assert [one.abandoned for one in client.checkpoints()] == [False, False, True, True]
    assert [one.name for one in client.prune_checkpoints(3)] == ["step-3"]
    client.restore("step-4")
    assert client.current_checkpoint().name == "step-4"
    assert not any(one.abandoned for one in client.checkpoints())
    client.restore("step-1")
    client.prune_checkpoints(1)
    assert [one.name for one in client.checkpoints()] == ["step-1"]
