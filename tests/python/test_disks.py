"""Drives that share a disk, disks that fail to mount, and zones. Most of it needs root."""

import contextlib
import json
import shutil

import numpy as np
import pytest

import embank
from local_cluster import LocalCluster
from support import ask, counter, eventually, increment, metric, mounted, redundancy

IDS = np.arange(1000)
MIB = 1 << 20


def disk(folder, mebibytes=64):
    return mounted(folder, "-t", "tmpfs", "-o", f"size={mebibytes}m", "embank-test")


@contextlib.contextmanager
def on_three_disks(tmp_path, above_mebibytes):
    """A 2+1 store. Closing one of the stacks unmounts a disk, which leaves an empty folder."""
    mounts = [contextlib.ExitStack() for _ in range(3)]
    with contextlib.ExitStack() as stack:
        stack.enter_context(disk(tmp_path / "mnt", above_mebibytes))
        for number, mount in enumerate(mounts):
            stack.enter_context(mount).enter_context(disk(tmp_path / "mnt" / f"d{number}"))
        drives = [tmp_path / "mnt" / f"d{number}" / "embank" for number in range(3)]
        server = stack.enter_context(embank.serve(tmp_path / "data", drives=drives))
        table = counter(stack.enter_context(embank.connect(server.address)))
        increment(table, IDS)
        yield server, table, drives, mounts


def test_drives_on_one_disk_are_shown_so_and_its_space_counts_once(tmp_path):
    with disk(tmp_path / "a", 120), disk(tmp_path / "b", 120), disk(tmp_path / "c", 120):
        drives = [tmp_path / name / f"drive{n}" for name in "abc" for n in range(2)]
        with embank.serve(tmp_path / "data", drives=drives) as server:
            status = ask(server, "status", "--check")
            assert status.returncode == 0
            assert "survives the loss of 2 more drives, but of 1 disk" in status.stdout
            assert f"drives {drives[2]}, {drives[3]} share one disk" in status.stdout
            assert [drive["disk"] for drive in redundancy(server)["drives"]] == [1, 1, 2, 2, 3, 3]
            assert metric(server, "embank_disk_losses_survived") == 1
            assert 350 * MIB < metric(server, "embank_drive_free_bytes") <= 360 * MIB
            free = json.loads(ask(server, "status", "--json").stdout)["drive_free_bytes"]
            assert 230 * MIB < int(free) <= 240 * MIB


def test_a_store_that_was_founded_on_one_disk_still_replaces_its_drives(tmp_path):
    drives = [tmp_path / f"drive{n}" for n in range(2)]
    with embank.serve(tmp_path / "data", drives=drives) as server:
        for drive in drives:
            server.stop()
            shutil.rmtree(drive)
            server.restart()
            assert ask(server, "heal", "--wait").returncode == 0
        assert ask(server, "status", "--check").returncode == 0
        assert metric(server, "embank_disk_losses_survived") == 0


@pytest.mark.parametrize("when", ["at a start", "while running"])
def test_a_drive_is_not_made_anew_where_it_could_fill_another_disk(tmp_path, when):
    with on_three_disks(tmp_path, 64) as (server, table, drives, mounts):
        assert redundancy(server)["disk_losses_survived"] == 1
        mounts[0].close()
        if when == "at a start":
            server.restart()
        eventually(lambda: redundancy(server)["drives"][0]["state"] == "missing")
        healing = ask(server, "heal", "--wait")
        assert healing.returncode == 1
        assert f"had a disk of its own at {drives[0].parent}" in healing.stderr
        assert list(drives[0].parent.iterdir()) == []
        increment(table, IDS)
        mounts[0].enter_context(disk(drives[0].parent))
        assert ask(server, "heal", "--wait").returncode == 0
        assert (table.lookup(IDS) == 2).all()


def test_a_drive_that_is_made_anew_on_a_roomy_disk_fails_the_check_until_that_is_allowed(tmp_path):
    with on_three_disks(tmp_path, 1024) as (server, table, drives, mounts):
        for mount in mounts[:2]:
            server.stop()
            mount.close()
            server.restart()
            assert ask(server, "heal", "--wait").returncode == 1
            check = ask(server, "status", "--check")
            assert check.returncode == 1
            assert f"drive {drives[0]} had a disk of its own" in check.stdout
        assert f"its folder is now on the disk of {drives[0]}" in check.stdout
        assert not drives[1].exists()
        assert (table.lookup(IDS) == 1).all()
        server.stop()
        for flags in (["--allow-shared-disks"], []):
            with embank.serve(tmp_path / "data", drives=drives, flags=flags) as allowed:
                assert ask(allowed, "heal", "--wait").returncode == 0
                assert "share one disk" in ask(allowed, "status", "--check").stdout


def test_allowing_one_drive_to_share_a_disk_leaves_the_others_guarded(tmp_path):
    with on_three_disks(tmp_path, 64) as (server, _, drives, mounts):
        server.stop()
        mounts[0].close()
        flags = ["--allow-shared-disks"]
        with embank.serve(tmp_path / "data", drives=drives, flags=flags) as allowed:
            assert ask(allowed, "heal", "--wait").returncode == 0
        mounts[1].close()
        server.restart()
        assert f"{drives[1]} had a disk of its own" in ask(server, "status", "--check").stderr
        assert not drives[1].exists()


def test_a_cluster_names_shared_disks_and_crowded_zones_and_refuses_an_unmounted_disk(tmp_path):
    class Zoned(LocalCluster):
        def flags_of(self, name):
            return [*super().flags_of(name), "--zone=" + ("east" if name == "s0" else "west")]

    with contextlib.ExitStack() as mount:
        mount.enter_context(disk(tmp_path / "s0", 256))
        with Zoned(tmp_path, 3, ["--lease=2"]) as cluster:
            eventually(lambda: cluster.command("status", "--check").returncode == 0)
            disks, zone = cluster.status()["redundancy"]["warnings"]
            assert disks.startswith("drives s1, s2 share one disk")
            assert zone.startswith("zone west (s1, s2) holds up to 2 pieces")
            assert "1 more server, but of 0 disks" in cluster.command("status").stdout

            cluster.servers["s0"].stop()
            mount.close()
            with pytest.raises(embank.FailedPrecondition, match="had a disk of its own"):
                cluster.start("s0")
            cluster.start("s0", flags=["--allow-shared-disks"])
            eventually(lambda: cluster.command("status", "--check").returncode == 0)
