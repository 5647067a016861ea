"""Changes of parity, further drives, and a single server that becomes a cluster."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from local_cluster import Etcd, LocalCluster
from support import FREE_PORTS, ask, counter, eventually, increment, redundancy, run

IDS = np.arange(2000)


def train_with_a_checkpoint(address):
    """Leaves each row at 2, and at 1 in the checkpoint."""
    with embank.connect(address) as client:
        table = counter(client, dim=4)
        increment(table, IDS)
        client.checkpoint("c")
        increment(table, IDS)


def assert_intact(address, updates=2):
    with embank.connect(address) as client:
        increment(client.table("t"), IDS)
        assert np.all(client.table("t").lookup(IDS) == updates + 1)
        client.restore("c")
        assert np.all(client.table("t").lookup(IDS) == 1)


def test_a_store_survives_the_losses_that_its_new_parity_covers(tmp_path):
    drives = [tmp_path / f"drive{number}" for number in range(4)]
    with embank.serve(tmp_path / "data", drives=drives, parity=0) as server:
        train_with_a_checkpoint(server.address)
        for parity in (3, 1, 2):
            changed = ask(server, "parity", str(parity), "--wait")
            assert changed.returncode == 0, changed.stderr
            now = redundancy(server)
            assert (now["data_drives"], now["losses_survived"]) == (4 - parity, parity)
        server.kill()
        for lost in (*drives[:2], tmp_path / "data" / "work"):
            shutil.rmtree(lost)
        server.restart()  # With the flag --parity=0.
        assert_intact(server.address)


def test_a_parity_that_does_not_fit_changes_nothing(tmp_path):
    drives = [tmp_path / f"drive{number}" for number in range(3)]
    with embank.serve(tmp_path / "data", drives=drives) as server:
        assert "the store has 3 drives" in ask(server, "parity", "3").stderr
        assert "the parity is -1" in ask(server, "parity", "-1").stderr
        drives[0].rename(tmp_path / "away")
        eventually(lambda: ask(server, "status", "--check").returncode != 0)
        assert "2 of the store's 3 drives are in use" in ask(server, "parity", "2").stderr
        assert redundancy(server)["parity_drives"] == 1


def test_drives_are_added_to_one_and_to_several(tmp_path):
    data = tmp_path / "data"
    drives = [data / "drive", *(tmp_path / f"drive{number}" for number in range(4))]
    with embank.serve(data) as server:
        train_with_a_checkpoint(server.address)
        server.kill()
    with embank.serve(data, drives=drives[:3]) as server:
        now = redundancy(server)
        assert (now["data_drives"], now["losses_survived"]) == (2, 1)
        server.kill()
    flags = [f"--drive={drive}" for drive in drives[1:]]
    assert "give all of its own" in run("serve", f"--data={data}", *flags, *FREE_PORTS).stderr
    with embank.serve(data, drives=drives) as server:
        assert redundancy(server)["data_drives"] == 4
        assert ask(server, "parity", "2", "--wait").returncode == 0
        server.kill()
        for lost in (*drives[:2], data / "work"):
            shutil.rmtree(lost)
        server.restart()
        assert_intact(server.address)


def test_a_cluster_that_has_grown_from_one_server_is_told_to_get_parity(tmp_path):
    with LocalCluster(tmp_path, 1, ["--shards=3", "--lease=2"]) as cluster:
        train_with_a_checkpoint(cluster.address)
        cluster.start("s1", "s2")
        cluster.await_protection()
        assert "`embank parity 1`" in cluster.command("status").stdout
        assert cluster.command("status", "--check").returncode != 0
        assert "the parity is 3 with 3 servers" in cluster.command("parity", "3").stderr
        changed = cluster.command("parity", "1", "--wait")
        assert changed.returncode == 0, changed.stderr
        eventually(lambda: cluster.command("status", "--check").returncode == 0)
        cluster.destroy("s0")
        assert_intact(cluster.address)


def test_no_parity_passes_the_check_once_it_is_asked_for(tmp_path):
    with LocalCluster(tmp_path, 1) as cluster:
        cluster.start("s1")
        eventually(lambda: cluster.command("parity", "0").returncode == 0)
        eventually(lambda: cluster.command("status", "--check").returncode == 0)


def test_a_cluster_that_cannot_spare_a_server_after_a_drain_says_so(tmp_path):
    with LocalCluster(tmp_path, 3, ["--shards=3"]) as cluster:
        train_with_a_checkpoint(cluster.address)
        assert "would stop training" in cluster.command("drain", "s2").stderr
        assert "would stop training" in cluster.command("status", "--check").stdout
        assert cluster.command("parity", "1", "--wait").returncode == 0
        eventually(lambda: cluster.command("status", "--check").returncode == 0)


@pytest.mark.parametrize("founders", [1, 3])
def test_a_single_server_founds_a_cluster_on_its_store(tmp_path, founders):
    with embank.serve(tmp_path / "s0", shards=3) as server:
        train_with_a_checkpoint(server.address)
        server.kill()
    etcd = Etcd(tmp_path / "etcd")
    etcd.start()
    with LocalCluster(tmp_path, 0, etcd=[etcd]) as cluster:
        cluster.flags = ["--lease=2"]
        alone = ["serve", f"--data={tmp_path / 's0'}", *FREE_PORTS]
        assert "can only found a new cluster" in run(*alone, *cluster.flags_of("s0")).stderr
        with ThreadPoolExecutor() as pool:
            founding = pool.submit(cluster.start, "s0", flags=[f"--servers={founders}"])
            cluster.start("s1", "s2")
            founding.result()
        eventually(lambda: cluster.command("parity", "1", "--wait").returncode == 0)
        cluster.servers["s0"].kill()
        assert "no store" in run(*alone).stderr
        cluster.destroy("s0")
        assert_intact(cluster.address)


def test_a_single_servers_store_stays_its_own_if_the_cluster_exists(tmp_path):
    with embank.serve(tmp_path / "alone") as server, LocalCluster(tmp_path, 1) as cluster:
        train_with_a_checkpoint(server.address)
        server.stop()
        refused = run("serve", f"--data={tmp_path / 'alone'}", *FREE_PORTS, *cluster.flags_of("s1"))
        assert "has a cluster 'embank' already" in refused.stderr
        server.restart()
        assert_intact(server.address)
