"""This version against what each release has left in tests/compatibility."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from tests.compatibility import history, interfaces, write_fixtures

import embank
from local_cluster import LocalCluster
from support import assert_same_state, metric, run

FIXTURES = Path(__file__).parents[1] / "compatibility"
RELEASES = sorted(FIXTURES.glob("[0-9]*"))

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
needs_buf = pytest.mark.skipif(not interfaces.BUF, reason="EMBANK_BUF does not name buf")


def unpack(release, folder):
    archive = release / "stores.tar.xz"
    subprocess.run(["tar", "-xJf", archive, "--no-same-owner", "-C", folder], check=True)
    return folder


@pytest.fixture
def stores(release, tmp_path):
    return unpack(release, tmp_path)


def assert_as_recorded(state, stores, moment):
    with np.load(stores / f"{moment}.npz") as expected:
        assert_same_state(state, dict(expected))


def assert_carries_on(address, stores):
    """The store is as it was when it was killed, trains on, and goes back to its checkpoint."""
    with embank.connect(address) as client:
        assert_as_recorded(history.state_of(client), stores, "killed")
        assert_as_recorded(history.changes_of(client), stores, "changes")
        history.train_on(client)
        assert_as_recorded(history.state_of(client), stores, "trained")
        (checkpoint,) = client.checkpoints()
        assert (checkpoint.name, checkpoint.metadata) == (history.CHECKPOINT, {"step": "9"})
        client.restore(checkpoint.name, into="restored")
    with embank.connect(address, namespace="restored") as client:
        assert_as_recorded(history.state_of(client), stores, "checkpoint")


def test_this_version_has_fixtures_and_they_are_the_generators(tmp_path):
    release = FIXTURES / run("--version").stdout.split()[1]
    assert release in RELEASES, "write them as tests/compatibility/README.md says"
    stores = unpack(release, tmp_path)
    for moment, state in write_fixtures.expected_states().items():
        assert_as_recorded(state, stores, moment)


@each_release
def test_a_lone_drive_opens(stores):
    with embank.serve(stores / "lone", create="never") as server:
        assert_carries_on(server.address, stores)
        server.kill()
        server.restart()
        with embank.connect(server.address) as client:
            assert_as_recorded(history.state_of(client), stores, "trained")


@each_release
@pytest.mark.parametrize("lost", ["", "data d0", "data d1", "data d2"])
def test_several_drives_open_and_heal(stores, lost):
    for name in lost.split():
        shutil.rmtree(stores / name)
        (stores / name).mkdir()
    drives = [stores / name for name in ("d0", "d1", "d2")]
    with embank.serve(stores / "data", drives=drives, create="never") as server:
        assert_carries_on(server.address, stores)
        healed = run("heal", "--wait", f"--server={server.address}")
        assert healed.returncode == 0, healed.stderr
        server.kill()


@each_release
def test_a_cluster_comes_back_from_its_drives(stores):
    with LocalCluster(stores, 3, ["--recover-etcd"]) as cluster:
        assert_carries_on(cluster.address, stores)
        cluster.await_protection()
    assert [version_of(label) for label in stores.glob("s*/drive/member")] == [2, 2, 2]


@each_release
@pytest.mark.parametrize(("names", "shards"), [("c0 c1 c2", 2), ("c2 c0", 2), ("c1 c2", 3)])
def test_a_copy_is_restored(stores, names, shards):
    with embank.serve(stores / "new") as server, embank.connect(server.address) as client:
        restore = ["checkpoint", "restore", history.CHECKPOINT, "--yes", f"--shards={shards}"]
        done = run(*restore, f"--server={server.address}", "--from", *names.split(), cwd=stores)
        assert done.returncode == 0, done.stderr
        assert_as_recorded(history.state_of(client), stores, "checkpoint")
        history.train_on(client)
        assert_as_recorded(history.state_of(client), stores, "resumed")
        server.kill()


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda folder: folder.name)
def test_a_copy_has_its_job_files(stores):
    with embank.serve(stores / "new") as server, embank.connect(server.address) as client:
        restore = ["checkpoint", "restore", history.CHECKPOINT, "--from", "c1", "c2", "--yes"]
        run(*restore, f"--server={server.address}", cwd=stores, check=True)
        for name, contents in history.JOB_FILES.items():
            assert client.checkpoint_file(history.CHECKPOINT, name) == contents


def version_of(path):
    return int.from_bytes(path.read_bytes()[8:12], "little")


def test_a_store_that_was_opened_is_closed_to_format_1_and_so_are_its_copies(tmp_path):
    stores = unpack(FIXTURES / "0.1.0", tmp_path)
    drives = [stores / name for name in ("d0", "d1", "d2")]
    copy = [stores / name for name in ("new0", "new1")]
    assert [version_of(drive / "catalog") for drive in drives] == [1, 1, 1]
    with embank.serve(stores / "data", drives=drives, create="never") as server:
        assert [version_of(drive / "catalog") for drive in drives] == [2, 2, 2]
        address = f"--server={server.address}"
        for verb in (["create", "new"], ["copy", "new", "--to", *copy]):
            done = run("checkpoint", *verb, address)
            assert done.returncode == 0, done.stderr
        server.kill()
    assert version_of(copy[0] / "new.checkpoint") == 2


def test_a_table_of_format_1_is_not_taken_for_an_earlier_state_or_a_copy(tmp_path):
    stores = unpack(FIXTURES / "0.1.0", tmp_path)
    with embank.serve(stores / "lone") as server, embank.connect(server.address) as client:
        name, table = client.checkpoints()[0].name, client.table("sgd")
        client.restore(name)
        cursor, size = table.changes()["cursor"], table.size()
        client.restore(name)
        with pytest.raises(embank.StartAgain):
            table.changes(since=cursor)
        with embank.connect(server.address, namespace="source") as source:
            source.create_table("sgd", table.dim)
        flags = "--from", server.address, "--from-namespace=source", "--server", server.address
        assert "is being trained, or has been" in run("follow", "--once", *flags).stderr
        assert table.size() == size


@each_release
def test_a_scrub_finds_nothing_to_rebuild(stores):
    drives = [stores / name for name in ("d0", "d1", "d2")]
    with embank.serve(stores / "data", drives=drives, create="never") as server:
        healed = run("heal", "--wait", f"--server={server.address}")
        assert healed.returncode == 0, healed.stderr
        assert metric(server, "embank_heal_pieces_total") == 0
        server.kill()


@each_release
@pytest.mark.parametrize("file", interfaces.LISTS)
def test_no_flag_call_or_metric_is_gone(release, file):
    released = set((release / file).read_text().splitlines())
    assert len(released) > 20
    assert released - interfaces.LISTS[file]() == set()


@needs_buf
@each_release
def test_the_protos_have_no_breaking_change(release):
    assert interfaces.breaking_changes(interfaces.PROTOS, release / "protos.binpb") == []


@needs_buf
@pytest.mark.parametrize(
    ("file", "old", "new", "rule"),
    [
        ("stored/shard", "uint32 divisor = 11;", "", "FIELD_NO_DELETE"),
        ("stored/shard", "divisor = 11;", "divisor = 111;", "FIELD_NO_DELETE"),
        ("stored/shard", "uint32 divisor", "uint64 divisor", "FIELD_SAME_TYPE"),
        ("stored/cluster", "FULL = 3;", "FULL = 33;", "ENUM_VALUE_NO_DELETE"),
        ("v1/embank", "rpc Sample(", "// rpc Sample(", "RPC_NO_DELETE"),
        ("peer/peer", "rpc Drive(", "// rpc Drive(", "RPC_NO_DELETE"),
        ("stored/shard", "divisor = 11;", "divisor = 11; bool added = 111;", None),
    ],
)
def test_the_check_of_the_protos_tells_breaks_from_additions(file, old, new, rule, tmp_path):
    shutil.copytree(interfaces.PROTOS, tmp_path / "proto")
    path = tmp_path / "proto" / "embank" / f"{file}.proto"
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))
    found = interfaces.breaking_changes(tmp_path / "proto", RELEASES[0] / "protos.binpb")
    assert [name for name, _ in found] == ([rule] if rule else [])
