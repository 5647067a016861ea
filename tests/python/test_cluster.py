"""What operators and clients see of a cluster. EMBANK_CLUSTER runs other tests on one."""

import collections
import contextlib
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from certificates import Authority
from embank.v1 import embank_pb2
from local_cluster import Etcd, LocalCluster
from support import (
    FREE_PORTS,
    assert_same_state,
    channel_to,
    contents_of,
    counter,
    eventually,
    http_get,
    increment,
    metric,
    run,
)

IDS = np.arange(2000)
QUICK = ["--lease=2", "--memory=128MiB"]


@contextlib.contextmanager
def trained(folder, servers, *flags, **options):
    """A cluster whose table has all of IDS at 2: half in snapshots, and half in journals."""
    with (
        LocalCluster(folder, servers, [*QUICK, *flags], **options) as cluster,
        embank.connect(cluster.address) as client,
    ):
        table = counter(client, dim=8)
        increment(table, IDS)
        client.checkpoint("first")
        increment(table, IDS)
        yield cluster, client, table


def assert_at(table, value):
    assert np.all(table.lookup(IDS) == value)
    assert table.size() == len(IDS)


def owners(cluster):
    return collections.Counter(shard["owner"] for shard in cluster.status()["shards"])


def states(cluster):
    return {server["name"]: server["state"] for server in cluster.status()["cluster"]["servers"]}


def etcdctl(etcd, *arguments):
    command = ["etcdctl", f"--endpoints={etcd.address}", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_two_and_then_two_more_servers_are_lost_with_their_disks(tmp_path):
    with trained(tmp_path, 6, "--rebuild-after=1") as (cluster, _, table):
        assert owners(cluster) == dict.fromkeys(cluster.servers, 4)
        assert "4+2, survives the loss of 2 more servers" in cluster.command("status").stdout
        with embank.connect(cluster.address_of("s0")) as client:
            table = client.table("t")
            cluster.destroy("s0", "s3")
            increment(table, IDS)
            cluster.await_protection()
            assert owners(cluster) == dict.fromkeys(["s1", "s2", "s4", "s5"], 6)
            assert "server s0 is down" in cluster.command("status", "--check").stderr
            cluster.destroy("s1", "s4")
            cluster.start("s0", "s3")
            assert_at(table, 3)
            client.restore("first")
            assert_at(table, 1)


def test_beyond_the_parity_calls_name_the_servers_and_nothing_is_lost(tmp_path):
    with trained(tmp_path, 6) as (cluster, _, table):
        with embank.connect(cluster.address, timeout=6) as hasty:
            same = hasty.table("t")
            for name in ("s1", "s2", "s4"):
                cluster.servers[name].kill()
            for call in (lambda: same.lookup(IDS), lambda: same.update(IDS, np.zeros((2000, 8)))):
                with pytest.raises(embank.Unavailable, match="servers s1, s2, s4 are down"):
                    call()
        assert cluster.status()["redundancy"]["losses_survived"] == 0
        cluster.start("s1", "s2", "s4")
        assert_at(table, 2)
        eventually(lambda: cluster.command("status", "--check").returncode == 0)


def test_beyond_the_parity_wiped_disks_never_pass_for_a_new_table(tmp_path):
    with trained(tmp_path, 3) as (cluster, _, _):
        cluster.destroy("s0", "s1")
        cluster.start("s0", "s1")
        with (
            embank.connect(cluster.address, timeout=3) as client,
            pytest.raises(embank.Unavailable, match="2 of them with their disks"),
        ):
            client.lookup({"t": IDS})


def test_a_quick_restart_rebuilds_nothing(tmp_path):
    with trained(tmp_path, 3) as (cluster, _, table):
        cluster.servers["s1"].kill()
        cluster.start("s1")
        increment(table, IDS)
        assert cluster.await_protection()["redundancy"]["rebuilt_pieces"] == "0"
        assert_at(table, 3)


def test_servers_join_drain_and_stop_under_load(tmp_path):
    with trained(tmp_path, 3) as (cluster, client, table), ThreadPoolExecutor(1) as pool:
        done = []

        def train():
            while not done:
                increment(table, IDS)
                yield

        steps = pool.submit(lambda: len(list(train())))
        try:
            cluster.start("s3")
            eventually(lambda: owners(cluster) == dict.fromkeys(cluster.servers, 3))
            assert cluster.command("drain", "s0").returncode == 0
            assert (states(cluster)["s0"], owners(cluster)["s0"]) == ("draining", 0)
            assert "still up" in cluster.command("drain", "s0", "--forget").stderr
            # Had it kept a piece that matters, these would be two losses.
            cluster.destroy("s0", "s1")
            cluster.start("s1")
            cluster.await_protection()
            cluster.start("s0")
            assert cluster.command("undrain", "s0").returncode == 0
            eventually(lambda: owners(cluster) == dict.fromkeys(cluster.servers, 3))
            cluster.await_protection()
            assert cluster.servers["s2"].stop() == 0
            assert cluster.servers["s2"].log.split("the shards over")[1].count("handed shard") == 3
        finally:
            done.append(True)
        assert_at(table, 2 + steps.result())
        client.verify_checkpoint("first")


def test_a_drain_that_would_leave_too_few_is_refused(tmp_path):
    with trained(tmp_path, 2) as (cluster, _, _):
        assert "add a server first" in cluster.command("drain", "s0").stderr
        assert "has no server 'nobody'" in cluster.command("drain", "nobody").stderr
        assert states(cluster) == {"s0": "up", "s1": "up"}


def test_pieces_go_to_distinct_zones(tmp_path):
    with LocalCluster(tmp_path, 3, QUICK) as cluster:
        for number in range(6):
            name = f"s{number}"
            if name in cluster.servers:
                cluster.servers[name].kill()
            cluster.start(name, flags=[f"--zone=z{number % 3}"])
        with embank.connect(cluster.address) as client:
            table = counter(client, dim=8)
            increment(table, IDS)
            client.checkpoint("c")
            increment(table, IDS)
            cluster.await_protection()
            zones = collections.defaultdict(list)
            for piece in tmp_path.glob("s?/drive/*/*/*/files/*.sst"):
                zones[piece.name].append(int(piece.relative_to(tmp_path).parts[0][1]) % 3)
            assert {tuple(sorted(found)) for found in zones.values()} == {(0, 1, 2)}
            cluster.destroy("s1", "s4")
            assert_at(table, 2)


def test_any_server_forwards_for_a_plain_client(tmp_path):
    with (
        trained(tmp_path, 3) as (cluster, _, table),
        channel_to(cluster.address_of("s2")) as channel,
    ):
        feature = {"table": {"table_name": "t"}, "ids": IDS.tobytes()}
        gradients = np.full((len(IDS), 8), -1, np.float32).tobytes()
        update = embank_pb2.UpdateRequest(features=[{**feature, "gradients": gradients}])
        channel.unary_unary("/embank.v1.Embank/Update")(update.SerializeToString())
        lookup = embank_pb2.LookupRequest(features=[feature]).SerializeToString()
        response = embank_pb2.LookupResponse.FromString(
            channel.unary_unary("/embank.v1.Embank/Lookup")(lookup)
        )
        assert response.forwarded
        assert np.all(np.frombuffer(response.rows[0], np.float32) == 3)

        def rows_looked_up():
            servers = cluster.servers.values()
            return np.array([metric(s, "embank_call_rows_total", method="Lookup") for s in servers])

        def goes_to_each_owner():
            before = rows_looked_up()
            assert_at(table, 3)
            return all(500 < rows < 800 for rows in rows_looked_up() - before)

        # Our client does, once the shards are spread and its map has caught up.
        eventually(goes_to_each_owner)


def test_training_resumes_by_itself_when_etcd_is_back(tmp_path):
    with trained(tmp_path, 3) as (cluster, _, table), ThreadPoolExecutor(1) as pool:
        epochs = [shard["epoch"] for shard in cluster.status()["shards"]]
        cluster.etcd[0].kill()
        eventually(lambda: all(http_get(s, "/readyz")[0] == 503 for s in cluster.servers.values()))
        assert "etcd at" in cluster.command("status", "--check").stdout
        waiting = pool.submit(increment, table, IDS)
        cluster.etcd[0].start()
        waiting.result()
        assert_at(table, 3)
        assert [shard["epoch"] for shard in cluster.await_protection()["shards"]] == epochs


def test_a_member_of_etcd_may_die_and_history_may_be_compacted(tmp_path):
    members = [Etcd(tmp_path / f"etcd{number}") for number in range(3)]
    for member in members:
        member.start(members)
    with trained(tmp_path, 3, etcd=members) as (cluster, client, table):
        members[0].kill()
        increment(table, IDS)
        counter(client, "later")
        revision = (
            etcdctl(members[1], "put", "other", "key", "-w", "fields")
            .split('"Revision" : ')[1]
            .split()[0]
        )
        etcdctl(members[1], "compact", "--physical", revision)
        cluster.destroy("s2")
        increment(counter(client, "last"), IDS)
        assert_at(table, 3)


def test_etcd_may_demand_tls(tmp_path):
    authority = Authority(tmp_path / "authority")
    certificate, key = authority.issue("both ends")
    demands = [
        f"--cert-file={certificate}",
        f"--key-file={key}",
        f"--trusted-ca-file={authority.ca}",
    ]
    etcd = Etcd(tmp_path / "etcd", [*demands, "--client-cert-auth"], "https")
    etcd.start()
    flags = [f"--etcd-ca={authority.ca}", f"--etcd-cert={certificate}", f"--etcd-key={key}"]
    with trained(tmp_path, 1, *flags, etcd=[etcd]) as (_, _, table):
        assert_at(table, 2)


@pytest.mark.parametrize("harm", ["gone", "rolled back"])
def test_the_drives_bring_back_what_etcd_has_lost(tmp_path, harm):
    with trained(tmp_path, 3) as (cluster, client, table):
        etcd = cluster.etcd[0]
        etcd.kill()
        shutil.copytree(etcd.folder, tmp_path / "backup")
        etcd.start()
        later = client.create_table("later", 4, optimizer=embank.Adagrad())
        later.update(IDS, np.ones((len(IDS), 4)), step=5)
        client.checkpoint("second")
        client.checkpoint("first", overwrite=True)
        increment(table, IDS)
        expected = later.retrieve()

        etcd.kill()
        shutil.rmtree(etcd.folder)
        if harm == "rolled back":
            (tmp_path / "backup").rename(etcd.folder)
        etcd.start()
        eventually(lambda: all("--recover-etcd" in s.log for s in cluster.servers.values()))
        with (
            embank.connect(cluster.address, timeout=3) as hasty,
            pytest.raises(embank.Unavailable, match="--recover-etcd"),
        ):
            hasty.tables()
        for server in cluster.servers.values():
            server.kill()
        before = contents_of(tmp_path / "s0")
        with pytest.raises(embank.FailedPrecondition, match="--recover-etcd"):
            cluster.start("s0")
        assert contents_of(tmp_path / "s0") == before

        cluster.destroy("s2")
        cluster.start("s0", "s1", "s2", flags=["--recover-etcd"])
        assert_at(table, 3)
        assert_same_state(later.retrieve(), expected)
        assert [checkpoint.name for checkpoint in client.checkpoints()] == ["second", "first"]
        increment(table, IDS)
        assert_at(table, 4)
        cluster.await_protection()
        client.restore("second")
        assert_at(table, 2)


def test_the_whole_cluster_stops_and_starts_again(tmp_path):
    with trained(tmp_path, 3) as (cluster, _, table), ThreadPoolExecutor(3) as pool:
        assert list(pool.map(embank.Server.stop, cluster.servers.values())) == [0, 0, 0]
        cluster.start(*cluster.servers)
        assert_at(table, 2)


def test_a_server_that_does_not_fit_is_refused(tmp_path):
    with embank.serve(tmp_path / "single"):
        pass
    with trained(tmp_path, 2) as (cluster, _, table):
        cluster.servers["s1"].kill()

        def refusal(folder, *flags):
            result = run(
                "serve",
                f"--data={tmp_path / folder}",
                *FREE_PORTS,
                f"--etcd={cluster.etcd[0].address}",
                *flags,
                "--lease=2",
            )
            assert result.returncode != 0
            return result.stderr

        assert "drive of server 's1'" in refusal("s1", "--name=other")
        assert "etcd has no record of it" in refusal(
            "s1", "--name=s1", "--cluster=other", "--servers=1"
        )
        assert "has parity 1" in refusal("s1", "--name=s1", "--parity=0")
        assert "can only found a new cluster" in refusal("single", "--name=s5")
        assert "is up at" in refusal("blank", "--name=s0")
        assert "cannot name a server" in refusal("blank", "--name=../x")
        assert "--create is never" in refusal("blank", "--name=a", "--cluster=b", "--create=never")
        assert "no store" in run("serve", f"--data={tmp_path / 's1'}", *FREE_PORTS).stderr
        cluster.start("s1")
        assert_at(table, 2)


def test_a_server_that_waits_for_etcd_can_be_stopped(tmp_path):
    absent = Etcd(tmp_path / "etcd")
    flags = [f"--data={tmp_path / 'data'}", *FREE_PORTS, f"--etcd={absent.address}", "--name=a"]
    assert run("serve", *flags, "--stop-on-eof").returncode == 0


def test_a_single_server_cannot_be_drained(tmp_path):
    with embank.serve(tmp_path) as server:
        assert "no part of a cluster" in run("drain", "a", f"--server={server.address}").stderr
