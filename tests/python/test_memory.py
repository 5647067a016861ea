"""Peak memory stays under 1.1 times --memory plus 100 MiB. EMBANK_TEST_MEMORY_MIB sets the size."""

import contextlib
import os
import re
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import embank
from embank.v1 import embank_pb2
from lane import GREETING, UPDATE, frame, line_to, receive, send
from support import channel_to, counter, increment, metric

MIB = 2**20
BUDGET = int(os.environ.get("EMBANK_TEST_MEMORY_MIB", "64")) * MIB


def check_peak(server):
    status = Path(f"/proc/{server.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024
    limit = 1.1 * BUDGET + 100 * MIB
    print(f"peak {peak / MIB:.0f} MiB with --memory {BUDGET // MIB} MiB; limit {limit / MIB:.0f}")
    assert peak < limit


@pytest.mark.timeout(3600)
def test_a_table_of_ten_times_the_budget_trains_and_is_retrieved(tmp_path):
    dim = 64
    rows = 10 * BUDGET // (2 * dim * 4)
    random = np.random.default_rng(1)
    with embank.serve(tmp_path, memory=BUDGET) as server, embank.connect(server.address) as client:
        optimizer = embank.Adagrad(0.1, initial_accumulator_value=0)
        table = client.create_table("t", dim, optimizer=optimizer)
        # Every row once, and then a tenth of them again, from the disk.
        order = random.permutation(rows)
        again = random.permutation(rows)[: rows // 10]
        for ids in [*np.array_split(order, rows // 4096), *np.array_split(again, rows // 40960)]:
            table.lookup(ids)
            increment(table, ids)
        assert table.size() == rows
        check_peak(server)

        server.kill()
        server.restart()
        expected = np.ones(rows)
        expected[again] = 2
        seen = 0
        for chunk in table.retrieve_chunks():
            ids = chunk["ids"]
            assert np.array_equal(ids, np.arange(seen, seen + len(ids)))
            assert (chunk["accumulators"] == expected[ids, None]).all()
            seen += len(ids)
        assert seen == rows
        check_peak(server)


def test_many_callers_with_large_calls_stay_within_it_too(tmp_path):
    with embank.serve(tmp_path, memory=BUDGET) as server:

        def work(number):
            with embank.connect(server.address, timeout=300) as client:
                dim = [1, 16, 256][number % 3]
                table = counter(client, f"t{dim}", dim)
                ids = np.arange(4 * MIB // (8 + 4 * dim) - 6000 // dim)
                increment(table, ids)
                table.lookup(ids)

        with ThreadPoolExecutor(63) as pool:
            list(pool.map(work, range(63)))
        check_peak(server)
        with embank.connect(server.address) as client:
            assert [table.lookup(0)[0] for table in client.tables()] == [21, 21, 21]


def test_two_hundred_callers_by_grpc_stay_within_it(tmp_path):
    with embank.serve(tmp_path, memory=BUDGET, flags=["--lane=off"]) as server:
        barrier = threading.Barrier(200)

        def work(_):
            with embank.connect(server.address, timeout=300) as client:
                table = counter(client, dim=64)
                for _ in range(2):
                    increment(table, np.arange(12_000))
                    table.lookup(np.arange(12_000))
                barrier.wait()

        with ThreadPoolExecutor(200) as pool:
            list(pool.map(work, range(200)))
        check_peak(server)


def test_a_thousand_tiny_tables_stay_within_it(tmp_path):
    with embank.serve(tmp_path, memory=BUDGET) as server, embank.connect(server.address) as client:
        names = [counter(client, f"t{number}", 8).name for number in range(1000)]
        ids = np.arange(64)
        client.update(dict.fromkeys(names, (ids, -np.ones((64, 8)))))
        assert all(np.all(rows == 1) for rows in client.lookup(dict.fromkeys(names, ids)).values())
        assert metric(server, "embank_cache_misses_total") == 0
        check_peak(server)


def test_callers_that_understate_their_size_stay_within_it(tmp_path):
    request = embank_pb2.LookupRequest(features=[{"ids": bytes(7 * MIB)}]).SerializeToString()
    with embank.serve(tmp_path, memory=BUDGET) as server, channel_to(server.address) as channel:
        lookup = channel.unary_unary("/embank.v1.Embank/Lookup")
        calls = [lookup.future(request, metadata=[("embank-bytes", "100")]) for _ in range(60)]
        assert grpc.StatusCode.OK not in {call.code() for call in calls}
        check_peak(server)


def test_idle_stalled_malformed_and_oversized_callers_leave_it_answering(tmp_path):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    http2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes.fromhex("000000040000000000")
    most_of_an_update = GREETING + frame(UPDATE, b"", [bytes(7 * MIB)])[:MIB]
    openings = [
        *[b"", http2, GREETING] * 334,
        *[most_of_an_update] * 50,
        *[b"GET / HTTP/1.0\r\n\r\n", b"EMBLANE9", http2 + b"\xff" * 100] * 10,
    ]
    with embank.serve(tmp_path, memory=BUDGET) as server, contextlib.ExitStack() as stack:
        host, port = server.address.split(":")
        for opening in openings:
            line = stack.enter_context(socket.create_connection((host, int(port))))
            line.send(opening, socket.MSG_DONTWAIT)
        channel = stack.enter_context(channel_to(server.address))
        hold = threading.Event()
        stack.callback(hold.set)
        calls = []
        for method in embank_pb2.DESCRIPTOR.services_by_name["Embank"].methods:
            call = channel.stream_stream(f"/embank.v1.Embank/{method.name}")
            calls.append(call(iter(hold.wait, True)))
            calls += [call(iter([b"\xff" * size])) for size in (3, 7 * MIB, 9 * MIB)]

        with embank.connect(server.address, timeout=300) as client:
            table = counter(client)
            increment(table, np.arange(1000))
            assert np.all(table.lookup(np.arange(1000)) == 1)
        hold.set()
        assert grpc.StatusCode.OK not in {call.code() for call in calls}
        check_peak(server)


def test_messages_that_would_swell_when_parsed_are_refused(tmp_path):
    empty_features, unknown_fields = b"\x12\x00" * (4 * MIB - 8), b"\x7a\x00" * (4 * MIB - 8)
    with embank.serve(tmp_path, memory=BUDGET) as server, channel_to(server.address) as channel:
        for message in (empty_features, unknown_fields):
            with line_to(server) as line:
                send(line, frame(UPDATE, message, []))
                assert b"nested messages or" in receive(line)[1]
        for method in embank_pb2.DESCRIPTOR.services_by_name["Embank"].methods:
            call = channel.stream_stream(f"/embank.v1.Embank/{method.name}")
            for message in (empty_features, unknown_fields):
                with pytest.raises(grpc.RpcError, match="nested messages or"):
                    list(call(iter([message])))
        check_peak(server)


def test_a_message_far_larger_than_announced_is_refused(server):
    request = embank_pb2.LookupRequest(features=[{"ids": bytes(MIB)}]).SerializeToString()
    with channel_to(server.address) as channel, pytest.raises(grpc.RpcError, match="says 100;"):
        channel.unary_unary("/embank.v1.Embank/Lookup")(request, metadata=[("embank-bytes", "100")])
