"""What makes a restart or a failover quick: bulk replay, a cache that fills, and standbys."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from local_cluster import LocalCluster
from support import assert_same_state, counter, eventually, increment, metric

MIB = 2**20


def test_a_restart_fills_the_cache_by_itself_if_the_tables_fit(tmp_path):
    ids = np.arange(50_000)
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        table = counter(client, dim=16)
        increment(table, ids)
        cached = metric(server, "embank_memory_used_bytes", use="rows")
        server.stop()
        server.restart()
        eventually(lambda: metric(server, "embank_memory_used_bytes", use="rows") == cached)
        assert np.all(table.lookup(ids) == 1)
        assert metric(server, "embank_cache_misses_total") == 0


def test_a_replay_in_many_batches_gives_the_same_bits(tmp_path):
    random = np.random.default_rng(3)
    with (
        embank.serve(tmp_path, memory=16 * MIB) as server,
        embank.connect(server.address) as client,
    ):
        table = client.create_table("t", 32, optimizer=embank.Adagrad(0.1), admit_after=2)
        table.load(np.ones((80_000, 32)), ids=np.arange(80_000))
        client.checkpoint("c")
        for step in range(30):
            ids = random.integers(0, 100_000, 2000)
            table.update(ids, random.normal(size=(2000, 32)), step=step)
            table.evict(ids=ids[:20])
        before = table.retrieve()
        server.kill()
        server.restart()
        assert_same_state(table.retrieve(), before)


def copies_of_shards(cluster):
    """For each shard, the servers that have its files."""
    copies = {}
    for name in cluster.servers:
        for file in (cluster.folder / name / "work").glob("*/*/*/*.sst"):
            copies.setdefault(file.parent.name, set()).add(name)
    return copies


def test_a_shard_fails_over_to_the_server_that_has_its_files(tmp_path):
    with LocalCluster(tmp_path, 4, ["--shards=8", "--lease=2"]) as cluster:
        client = embank.connect(cluster.address)
        increment(counter(client), np.arange(1000))
        client.checkpoint("c")
        eventually(lambda: [*map(len, copies_of_shards(cluster).values())] == [2] * 8)
        copies = copies_of_shards(cluster)
        increment(client.table("t"), np.arange(1000))
        cluster.destroy("s1")
        assert np.all(client.table("t").lookup(np.arange(1000)) == 2)
        for shard in cluster.status()["shards"]:
            assert shard["owner"] in copies[shard["name"]] - {"s1"}


def train_twins(table, twin, steps):
    for step in steps:
        random = np.random.default_rng(step)
        ids, gradients = random.integers(0, 2000, 500), random.normal(size=(500, 8))
        for one in (table, twin):
            one.update(ids, gradients, step=step)


def has_replayed_early(cluster):
    return any("were replayed early" in server.log for server in cluster.servers.values())


@pytest.mark.parametrize("sync", ["always", "interval"])
@pytest.mark.parametrize("event", ["failover", "move"])
def test_a_replay_that_begins_before_the_opening_gives_the_same_bits(tmp_path, event, sync):
    options = {"optimizer": embank.Adagrad(0.1), "initializer": embank.Normal(1, seed=1)}
    with (
        LocalCluster(tmp_path, 3, ["--shards=6", f"--sync={sync}"]) as cluster,
        embank.serve(tmp_path / "alone") as server,
        embank.connect(cluster.address) as client,
        embank.connect(server.address) as alone,
        ThreadPoolExecutor(1) as pool,
    ):
        table, twin = (one.create_table("t", 8, **options) for one in (client, alone))
        # On a busy machine an opening may come first, or find no entries. Then it is tried again.
        for attempt in range(10):
            steps = range(200 * attempt, 200 * attempt + 200)
            train_twins(table, twin, steps[:20])
            training = pool.submit(train_twins, table, twin, steps[20:])
            if event == "failover":
                cluster.servers["s1"].kill()
            else:
                cluster.servers["s1"].stop()
            training.result()
            assert_same_state(table.retrieve(counts=True), twin.retrieve(counts=True))
            if has_replayed_early(cluster):
                break
            cluster.start("s1")
            cluster.await_protection()
        assert has_replayed_early(cluster)


def test_without_standbys_each_shard_has_one_working_copy(tmp_path):
    with LocalCluster(tmp_path, 3, ["--shards=3", "--standby=off"]) as cluster:
        client = embank.connect(cluster.address)
        increment(counter(client), np.arange(1000))
        client.checkpoint("c")
        cluster.await_protection()
        eventually(lambda: [*map(len, copies_of_shards(cluster).values())] == [1] * 3)
