"""/settledz, the probe that a rolling upgrade waits for."""

import shutil

import numpy as np
import pytest

import embank
from local_cluster import LocalCluster
from support import counter, eventually, http_get, increment, metric

IDS = np.arange(2000)

pytestmark = pytest.mark.timeout(180)


def settled(server):
    return http_get(server, "/settledz")[0] == 200


def await_unsettled(server):
    eventually(lambda: "losses survived is 0, and should be 1" in http_get(server, "/settledz")[1])
    assert [http_get(server, path)[0] for path in ("/readyz", "/settledz")] == [200, 503]


def test_a_server_settles_when_its_drives_are_whole_and_stays_so(tmp_path):
    drives = [tmp_path / f"drive{number}" for number in range(3)]
    with embank.serve(tmp_path / "data", drives=drives) as server:
        eventually(lambda: settled(server))
    shutil.rmtree(drives[0])
    with embank.serve(tmp_path / "data", drives=drives, create="never") as server:
        await_unsettled(server)
        drives[0].mkdir()
        eventually(lambda: settled(server))
        for drive in drives[1:]:
            drive.rename(drive.with_suffix(".gone"))
        eventually(lambda: metric(server, "embank_writable") == 0)
        assert settled(server)


def test_a_newcomer_settles_once_a_lost_server_is_rebuilt_around(tmp_path):
    with LocalCluster(tmp_path, 3, ["--shards=3", "--lease=2", "--rebuild-after=3600"]) as cluster:
        with embank.connect(cluster.address) as client:
            increment(counter(client), IDS)
            client.checkpoint("first")
        cluster.await_protection()
        first = cluster.servers["s0"]
        eventually(lambda: settled(first))
        cluster.servers.pop("s2").kill()
        eventually(lambda: metric(first, "embank_cluster_servers", state="down") == 1)
        cluster.start("s3")
        await_unsettled(cluster.servers["s3"])
        assert settled(first)

        while not settled(cluster.servers["s3"]):
            cluster.command("heal", "--wait")
        assert metric(first, "embank_cluster_servers", state="down") == 1

        cluster.etcd[0].kill()
        eventually(lambda: not settled(first))
        assert metric(first, "embank_ready") == 0
        assert metric(first, "embank_checkpoints") == 1
