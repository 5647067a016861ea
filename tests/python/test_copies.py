"""Checkpoints copied out of a server, and brought back into another."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import embank
from s3_server import s3_server
from support import BINARY, assert_same_state, counter, eventually, increment, run


@pytest.fixture
def table(client):
    """A trained table, with its checkpoint "one"."""
    table = client.create_table("t", 64, optimizer=embank.FTRL(0.1))
    table.update(range(30_000), np.random.default_rng(1).normal(size=(30_000, 64)), step=7)
    client.checkpoint("one", metadata={"step": "7"})
    return table


@pytest.fixture
def places(tmp_path):
    return [str(tmp_path / f"place{number}") for number in range(6)]


def copy_command(client, name, places, *flags):
    source = ["--server", client.address, "--namespace", client.namespace]
    return ["checkpoint", "copy", name, *source, *flags, "--to", *places]


def succeed(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def restored_from(folder, name, places, *flags, **options):
    with embank.serve(folder) as server, embank.connect(server.address) as client:
        command = ["checkpoint", "restore", name, "--server", server.address, *flags]
        succeed(*command, "--from", *places, **options)
        assert list(folder.glob("work/staging/*")) == []
        server.kill()
        server.restart()
        assert client.table("t").step == 7
        return client.table("t").retrieve()


def pieces_in(folder):
    return {path: path.stat() for path in folder.glob("place*/files/*")}


def rot(path):
    with open(path, "r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"rot")


@pytest.mark.parametrize("shards", [1, 3, 7])
def test_a_copy_stands_alone_and_survives_the_loss_of_two_of_six(
    tmp_path, client, table, places, shards
):
    succeed(*copy_command(client, "one", places))
    state, size = table.retrieve(), client.checkpoints()[0].size
    client.drop_namespace(client.namespace)
    assert sum(stat.st_size for stat in pieces_in(tmp_path).values()) < 1.51 * size
    manifests = [f"one-{shard:05d}-of-00003" for shard in range(3)]
    assert sorted(os.listdir(places[5])) == ["files", *manifests, "one.checkpoint"]
    verified = succeed("checkpoint", "verify", "one", "--json", "--from", *places)
    assert json.loads(verified.stdout)["metadata"] == {"step": "7"}

    shutil.rmtree(places[0])
    for path in (tmp_path / "place3").rglob("*"):
        if path.is_file():
            rot(path)
    result = run("checkpoint", "verify", "one", "--from", *places)
    assert (result.returncode, "can still be restored" in result.stderr) == (1, True)
    restored = restored_from(tmp_path / "new", "one", places[::-1], f"--shards={shards}")
    assert_same_state(restored, state)


def test_empty_shards_dropped_tables_and_compacted_files_pass_the_checks(client, places):
    table = counter(client)
    client.checkpoint("empty")
    increment(counter(client, "dropped"), range(10))
    for _ in range(7):
        increment(table, [1])
        client.checkpoint("later", overwrite=True)
    client.drop_table("dropped")
    client.checkpoint("last")
    for name in ("empty", "later", "last"):
        succeed(*copy_command(client, name, places[:1]))
        succeed("checkpoint", "verify", name, "--from", places[0])


def test_rot_on_the_server_does_not_get_into_a_copy(tmp_path):
    with embank.serve(tmp_path / "store") as server, embank.connect(server.address) as client:
        increment(counter(client, dim=64), range(5000))
        client.checkpoint("c")
        rot(next(tmp_path.glob("store/drive/*/*/*/files/*.sst")))
        copying = run(
            "checkpoint", "copy", "c", f"--server={server.address}", "--to", tmp_path / "to"
        )
    assert copying.returncode == 1
    assert "is damaged" in copying.stderr
    assert not (tmp_path / "to" / "c.checkpoint").exists()


def test_with_three_of_six_gone_it_says_so_and_changes_nothing(client, table, places):
    succeed(*copy_command(client, "one", places))
    table.update([1], np.ones((1, 64)))
    state = table.retrieve()
    assert "cannot be restored" in run("checkpoint", "verify", "one", "--from", *places[:3]).stderr
    target = ["--server", client.address, "--namespace", client.namespace, "--yes"]
    result = run("checkpoint", "restore", "one", *target, "--from", *places[:3])
    assert (result.returncode, "3 good pieces, and needs 4" in result.stderr) == (1, True)
    assert_same_state(table.retrieve(), state)


def test_copying_again_resumes_and_repairs(tmp_path, client, table, places):
    with subprocess.Popen([BINARY, *copy_command(client, "one", places)]) as interrupted:
        eventually(lambda: len(pieces_in(tmp_path)) > 6)
        interrupted.kill()
    done = min(pieces_in(tmp_path).items(), key=lambda item: item[1].st_mtime_ns)
    succeed(*copy_command(client, "one", places))
    assert done[0].stat().st_mtime_ns == done[1].st_mtime_ns

    rot(done[0])
    shutil.rmtree(next(place for place in places if not done[0].is_relative_to(place)))
    assert done[0].name in run("checkpoint", "verify", "one", "--from", *places).stderr
    succeed(*copy_command(client, "one", places))
    succeed("checkpoint", "verify", "one", "--from", *places)


def test_copies_share_pieces_and_deleting_one_spares_the_rest(tmp_path, client, table, places):
    succeed(*copy_command(client, "one", places))
    before = pieces_in(tmp_path)
    table.update(range(300), np.ones((300, 64)))
    client.checkpoint("two")
    succeed(*copy_command(client, "two", places))
    after = pieces_in(tmp_path)
    assert all(after[path].st_mtime_ns == stat.st_mtime_ns for path, stat in before.items())
    assert sum(s.st_size for s in after.values()) < 1.05 * sum(s.st_size for s in before.values())

    stranger = tmp_path / "place0" / "files" / "notes.txt"
    stranger.write_text("not ours")
    succeed("checkpoint", "prune", "--keep=1", "--yes", "--from", *places)
    listed = succeed("checkpoint", "list", "--from", *places).stdout.splitlines()
    assert [line.split()[0] for line in listed] == ["NAME", "two"]
    assert_same_state(restored_from(tmp_path / "new", "two", places), table.retrieve())
    succeed("checkpoint", "delete", "two", "--yes", "--from", *places)
    assert [path for path in tmp_path.glob("place*/**/*") if path.is_file()] == [stranger]


@pytest.mark.usefixtures("table")
def test_what_would_weaken_or_replace_a_copy_is_refused(client, places):
    for command, words in [
        (copy_command(client, "one", [places[0], places[0] + "/"]), "given twice"),
        (copy_command(client, "one", places[:2], "--parity=2"), "more locations than parity"),
        (copy_command(client, "one", ["ftp://bucket"]), "a folder or s3://"),
        (copy_command(client, "none", places), "no checkpoint 'none'"),
    ]:
        assert words in run(*command).stderr
    assert not os.path.exists(places[0])
    succeed(*copy_command(client, "one", places[:1]))
    client.checkpoint("one", overwrite=True)
    assert "another checkpoint" in run(*copy_command(client, "one", places[:1])).stderr


def test_buckets_beside_folders(tmp_path, client, table, places):
    with s3_server(tmp_path / "s3") as (bucket, variables):
        key = {name.replace("AWS", "OTHER"): value for name, value in variables.items()}
        options = {"env": os.environ | variables | key}
        # Google's service takes the same requests, signed with one of its HMAC keys.
        google = f"gs{bucket[2:]}/b/c?endpoint={variables['AWS_ENDPOINT_URL']}&key=OTHER"
        mixed = [f"{bucket}/a", places[0], google]
        succeed(*copy_command(client, "one", mixed), **options)
        succeed("checkpoint", "verify", "one", "--from", *mixed, **options)
        restored = restored_from(tmp_path / "new", "one", mixed[::2], **options)
        assert_same_state(restored, table.retrieve())
        succeed("checkpoint", "delete", "one", "--yes", "--from", *mixed, **options)
        assert "one" not in succeed("checkpoint", "list", "--from", *mixed, **options).stdout
