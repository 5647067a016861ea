"""Damage that no parity makes up: where it shows, and that each remedy given for it works."""

import json
import re
import shutil

import pytest

import embank
from damaged_store import IDS, newest_table_file, with_a_rotten_file
from local_cluster import LocalCluster
from support import ask, counter, eventually, flip, http_get, increment, metric, redundancy


def assert_names_items_and_late(server):
    eventually(lambda: len(redundancy(server).get("damage", [])) == 1)
    (damage,) = redundancy(server)["damage"]
    assert (damage["tables"], damage["checkpoints"]) == (["items"], ["late"])
    words = "damage affects table 'items' and checkpoint 'late' in namespace 'default'"
    check = ask(server, "status", "--check")
    assert check.returncode == 1
    assert words in check.stderr
    assert metric(server, "embank_lost_files") == 1
    assert metric(server, "embank_table_damaged") == 1
    assert metric(server, "embank_table_damaged", table="items") == 1
    assert metric(server, "embank_checkpoint_damaged") == 1
    assert metric(server, "embank_checkpoint_damaged", checkpoint="late") == 1
    page = http_get(server, "/")[1]
    assert "Files lost" in page
    assert page.count(">damaged<") == 2


@pytest.mark.parametrize(
    "finder", ["lookup", "update", "verify", "restore", "copy", "heal", "scrub"]
)
def test_whatever_meets_damage_on_a_lone_drive_has_it_named(tmp_path, finder):
    flags = ["--scrub-interval=0.2"] if finder == "scrub" else ["--scrub-rate=0"]
    with with_a_rotten_file(tmp_path, flags) as (server, client):
        calls = {
            "lookup": lambda: client.table("items").lookup(IDS),
            "update": lambda: increment(client.table("items"), IDS),
            "verify": lambda: client.verify_checkpoint("late"),
            "restore": lambda: client.restore("late"),
        }
        verbs = {
            "copy": ["checkpoint", "copy", "late", "--to", tmp_path / "copy"],
            "heal": ["heal", "--wait"],
        }
        if finder in calls:
            with pytest.raises(embank.DataLoss):
                calls[finder]()
        elif finder in verbs:
            assert ask(server, *verbs[finder]).returncode == 1
        eventually(lambda: metric(server, "embank_lost_files") == 1)
        assert_names_items_and_late(server)


def test_damage_is_remembered_spreads_to_no_checkpoint_and_ends_with_the_remedy(tmp_path):
    with with_a_rotten_file(tmp_path, ["--scrub-rate=0"]) as (server, client):
        healing = ask(server, "heal", "--wait")
        assert "table 'items' and checkpoint 'late'" in healing.stderr
        assert (
            "restore a checkpoint that is not named, or a copy, and then delete the checkpoints "
            "that are named"
        ) in healing.stderr
        server.restart()
        assert ask(server, "status", "--check").returncode == 1
        assert_names_items_and_late(server)
        with pytest.raises(embank.DataLoss, match="restore a checkpoint"):
            client.checkpoint("after")
        increment(client.table("items"), IDS[1000:])
        assert (client.table("items").lookup(IDS[1000:]) == 3).all()
        with embank.connect(server.address, namespace="other") as other:
            other.checkpoint("after")

        client.restore("early")
        assert redundancy(server)["damage"][0]["tables"] == []
        client.delete_checkpoint("late")
        assert ask(server, "heal", "--wait").returncode == 0
        assert ask(server, "status", "--check").returncode == 0
        assert (client.table("items").lookup(IDS) == 1).all()
        client.checkpoint("after")


def test_without_a_backup_dropping_the_namespace_ends_the_damage(tmp_path):
    with with_a_rotten_file(tmp_path) as (server, client):
        assert ask(server, "heal", "--wait").returncode == 1
        client.drop_table("items")
        client.prune_checkpoints(keep=0)
        assert "drop the namespace" in ask(server, "status", "--check").stderr
        client.drop_namespace("default")
        eventually(lambda: ask(server, "status", "--check").returncode == 0)


def test_damage_that_takes_no_row_heals_on_a_lone_drive(tmp_path):
    with embank.serve(tmp_path, shards=1) as server, embank.connect(server.address) as client:
        increment(counter(client, dim=16), IDS)
        server.restart()
        file = newest_table_file(tmp_path / "drive")
        flip(file, file.stat().st_size - 20)  # Padding in the footer.
        eventually(lambda: ask(server, "heal", "--wait").returncode == 0)
        assert not file.exists()
        assert (client.table("t").lookup(IDS) == 1).all()


@pytest.mark.parametrize("pattern", ["catalog", "*.snapshot", "*.sst", "journals"])
@pytest.mark.parametrize("backup", ["copy", "drive"])
def test_a_store_that_cannot_start_comes_back_from_a_backup(tmp_path, pattern, backup):
    data, saved = tmp_path / "data", tmp_path / "saved"
    with embank.serve(data, shards=1) as server, embank.connect(server.address) as client:
        increment(counter(client), IDS)
        client.checkpoint("c")
        if backup == "copy":
            assert ask(server, "checkpoint", "copy", "c", "--to", saved).returncode == 0
    if backup == "drive":
        shutil.copytree(data / "drive", saved)
    for path in list((data / "drive").rglob(pattern)):
        shutil.rmtree(path) if path.is_dir() else flip(path, path.stat().st_size - 1)
    with pytest.raises(embank.FailedPrecondition, match="restore the store from a backup"):
        embank.serve(data)

    if backup == "drive":
        shutil.copytree(saved, tmp_path / "new" / "drive")
    with embank.serve(tmp_path / "new") as server:
        if backup == "copy":
            assert ask(server, "checkpoint", "restore", "c", "--from", saved).returncode == 0
        with embank.connect(server.address) as client:
            assert (client.table("t").lookup(IDS) == 1).all()
        assert ask(server, "status", "--check").returncode == 0


def test_bringing_a_drive_back_ends_the_damage(tmp_path):
    drives = [tmp_path / f"drive{n}" for n in range(3)]
    with (
        embank.serve(tmp_path / "data", drives=drives, shards=1) as server,
        embank.connect(server.address) as client,
    ):
        increment(counter(client, dim=16), IDS)
        client.checkpoint("old")
        name = newest_table_file(drives[0]).relative_to(drives[0])
        client.restore("old", shards=2)
        drives[0].rename(tmp_path / "aside")
        flip(drives[1] / name, 1000)
        assert "checkpoint 'old'" in ask(server, "heal", "--wait").stderr
        shutil.rmtree(drives[0])
        (tmp_path / "aside").rename(drives[0])
        eventually(lambda: ask(server, "heal", "--wait").returncode == 0)
        client.restore("old")
        assert (client.table("t").lookup(IDS) == 1).all()


def test_accepting_a_lost_tail_brings_back_all_but_the_last_update(tmp_path):
    drives = [tmp_path / f"drive{n}" for n in range(3)]
    # A sync is followed by a mark in the journal, which would make this a loss of synced records.
    while True:
        for folder in (tmp_path / "data", *drives):
            shutil.rmtree(folder, ignore_errors=True)
        with (
            embank.serve(tmp_path / "data", drives=drives, shards=1) as server,
            embank.connect(server.address) as client,
        ):
            increment(counter(client), IDS)
            client.checkpoint("c")
            increment(client.table("t"), IDS)
            server.kill()
        for drive in drives[:2]:
            piece = max(drive.glob("journals/*/*"), key=lambda path: path.stat().st_size)
            for frame in re.finditer(b"EMBF", piece.read_bytes()):
                flip(piece, frame.start() + 1000)
        with pytest.raises(embank.FailedPrecondition) as refusal:
            embank.serve(tmp_path / "data", drives=drives)
        if "--accept-lost-tail" in str(refusal.value):
            break
    with (
        embank.serve(tmp_path / "data", drives=drives, flags=["--accept-lost-tail"]) as server,
        embank.connect(server.address) as client,
    ):
        assert (client.table("t").lookup(IDS) == 1).all()


def test_the_remedies_for_damage_in_a_cluster_bring_the_rows_back(tmp_path):
    with (
        LocalCluster(tmp_path, 3, ["--shards=1", "--lease=2"]) as cluster,
        embank.connect(cluster.address) as client,
    ):
        increment(counter(client, dim=16), IDS)
        client.checkpoint("c")
        assert cluster.command("checkpoint", "copy", "c", "--to", tmp_path / "copy").returncode == 0
        (owner,) = [shard["owner"] for shard in cluster.await_protection()["shards"]]
        other = next(name for name in cluster.servers if name != owner)

        cluster.servers[other].stop()
        flip(tmp_path / other / "drive" / "member", 25)
        with pytest.raises(embank.FailedPrecondition, match="with an empty folder"):
            cluster.start(other)
        cluster.destroy(other)
        cluster.start(other)
        cluster.await_protection()
        eventually(lambda: cluster.command("heal", "--wait").returncode == 0)
        assert (client.table("t").lookup(IDS) == 1).all()

        for name, server in cluster.servers.items():
            server.kill()
            for file in (tmp_path / name).rglob("*.sst*"):  # Healing may have added a version.
                file.unlink()
        cluster.start(*cluster.servers)
        words = "damage affects table 't' and checkpoint 'c'"
        eventually(lambda: words in cluster.command("status").stdout)
        restore = ("checkpoint", "restore", "c", "--yes", "--from", tmp_path / "copy")
        assert cluster.command(*restore).returncode == 0
        assert cluster.command("checkpoint", "delete", "c", "--yes").returncode == 0
        eventually(lambda: cluster.command("status", "--check").returncode == 0)
        with embank.connect(cluster.address) as again:
            assert (again.table("t").lookup(IDS) == 1).all()


def test_in_a_cluster_damage_counts_whichever_server_meets_it(tmp_path):
    with (
        LocalCluster(tmp_path, 3, ["--shards=1", "--scrub-rate=0"]) as cluster,
        embank.connect(cluster.address) as client,
    ):
        increment(counter(client, dim=16), IDS)
        cluster.await_protection()
        client.checkpoint("old")
        name = newest_table_file(tmp_path / "s0" / "drive").relative_to(tmp_path / "s0")
        client.restore("old", shards=1)
        client.drop_table("t")
        (owner,) = [shard["owner"] for shard in cluster.await_protection()["shards"]]
        reader = next(one for other, one in cluster.servers.items() if other != owner)
        # Byte 26 is the piece's number.
        pieces = sorted(
            (tmp_path / one / name for one in cluster.servers),
            key=lambda path: path.read_bytes()[26],
        )
        sound = pieces[0].read_bytes()

        flip(pieces[0], 1000)
        assert ask(reader, "checkpoint", "verify", "old").returncode == 0
        eventually(lambda: pieces[0].read_bytes() == sound)

        for piece in pieces[:2]:
            piece.unlink()
        assert ask(reader, "checkpoint", "verify", "old").returncode == 1
        for server in cluster.servers.values():
            eventually(lambda server=server: metric(server, "embank_checkpoint_damaged") == 1)
        status = json.loads(ask(reader, "status", "--json").stdout)
        assert [damage["checkpoints"] for damage in status["redundancy"]["damage"]] == [["old"]]
        assert sum("checkpoint 'old'" in problem for problem in status["problems"]) == 1
        client.delete_checkpoint("old")
        eventually(lambda: cluster.command("status", "--check").returncode == 0)
