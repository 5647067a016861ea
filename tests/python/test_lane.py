"""The direct lane, through the client and through frames made from docs/formats.md."""

import contextlib
import signal
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from embank.v1 import embank_pb2
from lane import HEAD, LOOKUP, LOOKUP_IN_RUNS, STILL_WORKING, UPDATE, frame, line_to, receive, send
from support import assert_same_state, counter, eventually, frozen, increment, metric

INVALID_ARGUMENT, NOT_FOUND, UNIMPLEMENTED = 3, 5, 12


def lookup_in(client, table="t", features=1):
    request = embank_pb2.LookupRequest(namespace=client.namespace)
    for _ in range(features):
        request.features.add().table.table_name = table
    return request.SerializeToString()


IDS = np.array([5, 6], np.int64).tobytes()


def train(server):
    draw = np.random.default_rng(1)
    with embank.connect(server.address) as client:
        table = client.create_table("t", 24, optimizer=embank.Adagrad(0.1))
        seen = []
        for size in (0, 1, 5000, 70_000):  # The last is too large for one frame.
            ids = draw.integers(0, 4000, size)
            table.update(ids, draw.normal(size=(size, 24)))
            bags = ids, np.linspace(0, size, 4, dtype=int)
            table.update_bags(*bags, draw.normal(size=(3, 24)), combiner="mean")
            seen += [table.lookup(ids), table.lookup_bags(*bags, combiner="sum")]
        return table.retrieve(counts=True) | dict(enumerate(seen))


def test_clients_fall_back_to_grpc_and_get_the_same_bits(tmp_path):
    with (
        embank.serve(tmp_path / "on") as on,
        embank.serve(tmp_path / "off", flags=["--lane=off"]) as off,
    ):
        assert_same_state(train(on), train(off))
        assert metric(on, "embank_lane_calls_total") >= 12
        assert metric(off, "embank_lane_calls_total") == 0
        for method in ("Lookup", "Update"):
            rows = [metric(one, "embank_call_rows_total", method=method) for one in (on, off)]
            assert rows[0] == rows[1]


def test_a_frame_made_from_the_manual_is_answered(server, client):
    increment(counter(client), [5])
    with line_to(server) as line:
        send(line, frame(LOOKUP, lookup_in(client), [IDS]))
        code, _, arrays = receive(line)
    assert (code, arrays) == (0, [np.array([1, 0], np.float32).tobytes()])


@pytest.mark.parametrize("pause", [0, 1.5], ids=["prompt", "slow"])
def test_large_features_come_in_runs_and_small_ones_in_the_answer(server, client, pause):
    table = client.create_table("t", 100)
    ids = np.arange(20_000)
    with line_to(server) as line:
        send(line, frame(LOOKUP_IN_RUNS, lookup_in(client, features=2), [IDS, ids.tobytes()]))
        time.sleep(pause)
        code, _, arrays = receive(line, runs := {})
    assert (code, arrays) == (0, [table.lookup([5, 6]).tobytes(), b""])
    rows = b""
    for place, run in sorted(runs.items()):
        assert place == (1, len(rows))
        rows += run
    assert len(runs) > 1
    assert rows == table.retrieve(ids=ids)["parameters"].tobytes()


def test_a_refused_call_leaves_the_connection_usable(server, client):
    counter(client)
    calls = [
        (frame(77, b"?", [IDS]), UNIMPLEMENTED, b"no method 77"),
        (frame(LOOKUP, lookup_in(client, "other"), [IDS]), NOT_FOUND, b"'other'"),
        (frame(LOOKUP, lookup_in(client), [IDS[:-1]]), INVALID_ARGUMENT, b"15 bytes"),
        (frame(LOOKUP, lookup_in(client), [IDS]), 0, b""),
    ]
    with line_to(server) as line:
        for request, code, text in calls:
            send(line, request)
            answer = receive(line)
            assert answer[0] == code
            assert text in answer[1]


@pytest.mark.parametrize(
    ("request_", "text"),
    [
        (HEAD.pack(UPDATE, 1000, 0, 0, 0, 2**31), b"the limit is 8388608"),
        (HEAD.pack(LOOKUP, 1000, 0, 2**32 - 1, 0, 0), b"the limit is 8388608"),
        (HEAD.pack(LOOKUP, 1000, 0, 1, 0, 8) + struct.pack("<I", 2**30), b"do not add up"),
        (HEAD.pack(LOOKUP, 1000, 513, 0, 0, 0), b"a token that is too long"),
        (frame(UPDATE, b"\xff\xff", []), b"does not parse"),
        (frame(LOOKUP, b"", [b""]), b"too many arrays"),
    ],
    ids=["bytes", "arrays", "sizes", "token", "message", "count"],
)
def test_a_malformed_frame_is_named_and_ends_only_its_connection(server, client, request_, text):
    table = counter(client)
    with line_to(server) as line:
        send(line, request_)
        code, message, _ = receive(line)
        assert code == INVALID_ARGUMENT
        assert text in message
        assert line.read(1) == b""
    assert table.lookup([1]).tolist() == [[0]]


def test_an_update_that_breaks_off_changes_nothing(server, client):
    table = counter(client)
    request = embank_pb2.UpdateRequest(namespace=client.namespace)
    request.features.add().table.table_name = "t"
    whole = frame(UPDATE, request.SerializeToString(), [IDS, np.float32([-1, -1]).tobytes()])
    failures = metric(server, "embank_call_errors_total", method="Update") or 0
    with line_to(server) as line:
        send(line, whole[:-1])
    eventually(
        lambda: (metric(server, "embank_call_errors_total", method="Update") or 0) > failures
    )
    assert table.size() == 0
    with line_to(server) as line:
        send(line, whole)
        assert receive(line)[0] == 0
    assert table.lookup([5, 6]).tolist() == [[1], [1]]


def test_a_long_call_is_told_that_the_server_lives(server, client):
    counter(client)
    request = frame(LOOKUP, lookup_in(client), [IDS])
    with line_to(server) as line:
        send(line, request[:-1])
        assert HEAD.unpack(line.read(HEAD.size)) == (STILL_WORKING, 0, 0, 0, 0, 0)
        send(line, request[-1:])
        assert receive(line)[0] == 0


def test_a_hung_server_fails_the_call_and_its_late_answer_is_not_taken_for_another(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address, timeout=2) as client:
        table = counter(client)
        increment(table, [1])
        with frozen(server), pytest.raises(embank.Unavailable, match="within 2 s"):
            table.lookup([1])
        assert table.lookup([2]).tolist() == [[0]]


@contextlib.contextmanager
def alarms(handle, interval):
    before = signal.signal(signal.SIGALRM, lambda *_: handle())
    timer = signal.setitimer(signal.ITIMER_REAL, interval, interval)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, before)


def test_signals_neither_get_lost_nor_put_the_deadline_off(tmp_path):
    def give_up():
        raise TimeoutError("the caller's own")

    with embank.serve(tmp_path) as server, embank.connect(server.address, timeout=2) as client:
        table = counter(client)
        table.lookup([1])
        with frozen(server), alarms(give_up, 0.5), pytest.raises(TimeoutError, match="own"):
            table.lookup([1])
        table.lookup([1])
        with frozen(server), alarms(lambda: None, 0.01), pytest.raises(embank.Unavailable):
            table.lookup([1])


def test_threads_have_a_connection_each_and_give_them_back(tmp_path):
    with embank.serve(tmp_path) as server:
        with embank.connect(server.address) as client, ThreadPoolExecutor(8) as pool:
            table = counter(client)
            list(pool.map(lambda _: increment(table, np.arange(3000)), range(200)))
            assert np.all(table.lookup(np.arange(3000)) == 200)
            assert 1 <= metric(server, "embank_lane_connections") <= 8
        eventually(lambda: metric(server, "embank_lane_connections") == 0)
