"""No kind of caller starves another, and a disk that rows have filled can be freed."""

import contextlib
import resource
import socket
import threading
import time

import grpc
import numpy as np
import pytest

import embank
from embank.v1 import embank_pb2
from lane import GREETING, UPDATE, frame
from support import BINARY, ask, channel_to, counter, eventually, increment, metric, mounted

MIB = 2**20


def test_idle_connections_leave_descriptors_to_the_store_and_to_new_clients(tmp_path):
    wrapper = tmp_path / "embank"
    wrapper.write_text(f'#!/bin/sh\nexec prlimit --nofile=256:256 "{BINARY}" "$@"\n')
    wrapper.chmod(0o755)
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with (
        embank.serve(tmp_path / "data", binary=wrapper) as server,
        embank.connect(server.address) as client,
        contextlib.ExitStack() as stack,
    ):
        table = counter(client)
        increment(table, np.arange(100))
        host, port = server.address.split(":")
        for _ in range(300):
            with contextlib.suppress(ConnectionError):
                stack.enter_context(socket.create_connection((host, int(port)))).send(GREETING)
        eventually(lambda: metric(server, "embank_refused_connections_total") > 100)
        for number in range(3):
            increment(table, np.arange(100))
            client.checkpoint(f"c{number}")
        with embank.connect(server.address) as newcomer:
            assert np.all(newcomer.table("t").lookup(np.arange(100)) == 4)
        assert "Too many open files" not in server.log


def test_paused_streams_and_senders_give_way_to_calls_that_wait(tmp_path):
    with (
        embank.serve(tmp_path, memory=64 * MIB) as server,
        # Less than a paused stream may wait when it holds nobody up.
        embank.connect(server.address, timeout=45) as client,
        channel_to(server.address) as channel,
        contextlib.ExitStack() as stack,
    ):
        table = counter(client, dim=64)
        ids = np.arange(100_000)
        increment(table, ids)
        hold = threading.Event()
        stack.callback(hold.set)
        request = embank_pb2.RetrieveRequest(table={"table_name": "t"}).SerializeToString()
        retrieves = [channel.unary_stream("/embank.v1.Embank/Retrieve")(request) for _ in range(3)]
        load = channel.stream_unary("/embank.v1.Embank/Load").future(iter(hold.wait, True))
        host, port = server.address.split(":")
        line = stack.enter_context(socket.create_connection((host, int(port))))
        line.send(GREETING + frame(UPDATE, b"", [bytes(7 * MIB)])[:1000])
        time.sleep(0.5)

        increment(table, ids)
        table.load(table.retrieve()["parameters"] + 1, ids=ids)
        assert np.all(table.lookup(ids) == 3)
        assert load.code() == grpc.StatusCode.CANCELLED
        for retrieve in retrieves:
            retrieve.cancel()


@pytest.mark.parametrize("remedy", ["drop", "evict"])
def test_a_disk_that_rows_have_filled_is_freed(tmp_path, remedy):
    with (
        mounted(tmp_path / "disk", "-t", "tmpfs", "-o", "size=100m", "embank-test"),
        embank.serve(tmp_path / "disk" / "data", memory=16 * MIB) as server,
        embank.connect(server.address) as client,
    ):
        tables = [counter(client, name, 64) for name in "ab"]
        steps = 0

        def train(table):
            nonlocal steps
            try:
                increment(table, np.arange(2000 * steps, 2000 * (steps + 1)), step=steps)
            except embank.ResourceExhausted:
                return False
            steps += 1
            return True

        def is_full():
            """Snapshots trim the journal, so a first refusal is not the last."""
            while train(tables[steps % 2]):
                pass
            time.sleep(2)
            return not train(tables[steps % 2])

        eventually(is_full)
        filled = steps
        assert filled * 2000 * 256 > 55 * MIB
        if remedy == "drop":
            tables[1].drop()
        else:
            assert tables[1].evict(before_step=steps) == filled // 2 * 2000
        eventually(lambda: train(tables[0]) and steps > filled + filled // 4)
        assert np.all(tables[0].lookup(np.arange(2000)) == 1)


def test_the_status_says_that_a_full_disk_refuses_writes(tmp_path):
    with (
        mounted(tmp_path / "disk", "-t", "tmpfs", "-o", "size=40m", "embank-test"),
        embank.serve(tmp_path / "disk" / "data") as server,
        embank.connect(server.address) as client,
    ):
        table = counter(client, dim=64)
        (tmp_path / "disk" / "ballast").write_bytes(bytes(29 * MIB))
        with pytest.raises(embank.ResourceExhausted, match="evict rows, drop a table"):
            increment(table, np.arange(12_000))
        assert "the disk is full" in ask(server, "status", "--check").stderr
