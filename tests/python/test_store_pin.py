"""A client keeps to the first store that it has met."""

import contextlib
import shutil

import grpc
import numpy as np
import pytest

import embank
from embank.v1 import embank_pb2
from local_cluster import LocalCluster
from support import channel_to, counter, increment, metric, stored


def refused():
    return pytest.raises(embank.FailedPrecondition, match=r"has another store .* is not mounted")


@contextlib.contextmanager
def without_its_disk(server, folder):
    server.stop()
    aside = folder.rename(folder.with_name("unmounted"))
    server.restart()
    yield
    server.kill()
    shutil.rmtree(folder)
    aside.rename(folder)
    server.restart()


@pytest.mark.parametrize("lane", ["on", "off"])
def test_another_store_is_refused_untouched_until_the_first_is_back(tmp_path, lane):
    with (
        embank.serve(tmp_path / "store", shards=1, flags=[f"--lane={lane}"]) as server,
        embank.connect(server.address) as client,
        embank.connect(server.address, replica=0, replicas=1, reduction="sum") as replica,
    ):
        table, in_rounds = counter(client), replica.table("t")
        increment(table, [1])
        increment(in_rounds, [1], step=1)
        with without_its_disk(server, tmp_path / "store"), embank.connect(server.address) as new:
            increment(counter(new), [2])
            new.checkpoint("c")
            lane_calls = metric(server, "embank_lane_calls_total")
            for call in (
                lambda: counter(client, "more"),
                lambda: client.table("t"),
                lambda: table.lookup([1]),
                lambda: increment(table, [1]),
                lambda: increment(in_rounds, [1], step=2),
                lambda: table.load(ids=[1], parameters=np.ones((1, 1), np.float32)),
                lambda: table.retrieve(),
                lambda: table.evict(ids=[2]),
                lambda: table.drop(),
                lambda: client.checkpoint("more"),
                lambda: client.restore("c", into="more"),
                lambda: client.prune_checkpoints(0),
                lambda: client.drop_namespace("default"),
            ):
                with refused():
                    call()
            assert metric(server, "embank_lane_calls_total") == lane_calls
            assert new.namespaces() == ["default"]
            assert [stored(one) for one in new.tables()] == [{2: 1}]
            assert [one.name for one in new.checkpoints()] == ["c"]
        increment(table, [1])
        assert stored(table) == {1: 3}


def test_an_address_that_another_store_has_taken_is_avoided(tmp_path):
    with embank.serve(tmp_path / "a", shards=1) as first:
        with embank.connect(first.address) as client:
            counter(client)
        first.stop()
        shutil.copytree(tmp_path / "a", tmp_path / "b")
        first.restart()
        with (
            embank.serve(tmp_path / "b") as second,
            embank.connect([first.address, second.address]) as client,
        ):
            table = client.table("t")
            with without_its_disk(first, tmp_path / "a"):
                counter(client, "more")
                assert table.lookup([1]).tolist() == [[0]]
                assert metric(first, "embank_table_rows") is None


def test_a_cluster_is_the_same_store_after_a_recovery_and_another_when_founded_anew(tmp_path):
    def lose_etcd():
        cluster.close()
        shutil.rmtree(cluster.etcd[0].folder)
        cluster.etcd[0].start()

    with (
        LocalCluster(tmp_path, 1, ["--shards=1"]) as cluster,
        embank.connect(cluster.address) as client,
    ):
        table = counter(client)
        increment(table, [1])
        lose_etcd()
        cluster.start("s0", flags=["--recover-etcd"])
        increment(table, [1])
        assert stored(table) == {1: 2}
        lose_etcd()
        cluster.destroy("s0")
        cluster.start("s0")
        for call in (lambda: table.lookup([1]), lambda: counter(client)):
            with refused():
                call()
        with embank.connect(cluster.address) as new:
            assert new.namespaces() == []


def test_any_grpc_client_can_name_its_store(server):
    with channel_to(server.address) as channel:
        get_status = channel.unary_unary("/embank.v1.Embank/GetStatus")
        answer, call = get_status.with_call(b"")
        store = dict(call.initial_metadata())["embank-store"]
        assert store == f"{embank_pb2.GetStatusResponse.FromString(answer).store:016x}"
        get_status(b"", metadata=[("embank-store", store)])
        for other, code in [
            (f"{int(store, 16) ^ 1:016x}", grpc.StatusCode.FAILED_PRECONDITION),
            ("mine", grpc.StatusCode.INVALID_ARGUMENT),
        ]:
            with pytest.raises(grpc.RpcError) as raised:
                get_status(b"", metadata=[("embank-store", other)])
            assert raised.value.code() == code
