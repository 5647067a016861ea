"""Background updates that are answered before they are on the disk, against scripted servers."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest

import embank
from retry_cases import NOTE, UNAVAILABLE, table, writer
from scripted_server import Fail, Hold, Map, ScriptedServers
from support import eventually

RESTARTED = Fail("OUT_OF_RANGE")


def receipt(position, journal=1):
    return {"receipt": {"journal": journal, "position": position}}


class Scene:
    """A client with an open table, and the script that its servers follow."""

    def __init__(self, servers, client, shard_map):
        self.servers, self.client = servers, client
        servers.expect([("a DescribeTable", table()), ("a GetShardMap", shard_map)])
        self.table = client.table("t")
        self._map = "a GetShardMap", shard_map

    def expect(self, *script):
        self._script = [self._map, *script]
        self.servers.expect(self._script)

    def start(self, *ids):
        return self.table.update_async(ids, np.zeros((len(ids), 1)))

    def await_request(self, line):
        eventually(lambda: line in self.servers.requests)

    def assert_followed(self):
        assert sorted(self.servers.requests) == sorted(line for line, *_ in self._script)


@pytest.fixture(params=[False, True], ids=["grpc", "lane"])
def open_scene(request):
    with contextlib.ExitStack() as stack:

        def open_scene(shard_map, **options):
            servers = ScriptedServers(request.param)
            client = stack.enter_context(embank.connect(servers.addresses["a"], **options))
            stack.callback(servers.close)
            return Scene(servers, client, shard_map)

        yield open_scene


@pytest.fixture
def scene(open_scene):
    return open_scene(Map())


def first_update(disk, *steps):
    """It gets a receipt, and the call that confirms it is held."""
    return [
        writer(1),
        ("a Update writer=1.1 ids=1 early", receipt(1)),
        ("a Update after=1.1", disk, *(steps or [{}])),
    ]


def start_two(scene, disk):
    first = scene.start(1)
    disk.reached.wait()
    return [first, scene.start(2)]


SECOND_UPDATE = "a Update writer=1.2 ids=2 early after=1.1", receipt(2)


def test_calls_go_on_while_updates_wait_for_the_disk_and_one_call_confirms_many(scene):
    scene.expect(
        *first_update(disk := Hold()),
        SECOND_UPDATE,
        ("a Update writer=1.3 ids=3 early after=1.2", receipt(3)),
        ("a Lookup ids=7 after=1.3",),
        ("a Lookup ids=8 after=1.3",),
        ("a Prefetch ids=8",),
        ("a Update after=1.3",),
        ("a Lookup ids=9",),
    )
    updates = [*start_two(scene, disk), scene.start(3)]
    assert scene.table.lookup([7]).item() == 7
    assert scene.table.lookup_async([8]).result().item() == 8
    scene.table.prefetch([8]).result()
    assert not any(update.done() for update in updates)
    disk.released.set()
    scene.client.flush()
    assert all(update.done() for update in updates)
    scene.table.lookup([9])
    scene.assert_followed()


def test_the_ninth_update_waits_for_the_disk(scene):
    later = [
        (f"a Update writer=1.{n} ids={n} early after=1.{n - 1}", receipt(n)) for n in range(2, 10)
    ]
    scene.expect(
        *first_update(disk := Hold()),
        *later,
        ("a Prefetch ids=0",),
        ("a Update after=1.8", last := Hold(), {}),
        ("a Update after=1.9",),
    )
    start_two(scene, disk)
    for number in range(3, 10):
        scene.start(number)
    scene.table.prefetch([0]).result()
    assert later[-1][0] not in scene.servers.requests
    disk.released.set()
    scene.await_request(later[-1][0])
    last.released.set()
    scene.client.flush()
    assert "a Update after=1.9" in scene.servers.requests


def test_after_a_restart_the_kept_updates_are_sent_again_before_a_lookup(scene):
    resent = [("a Update writer=1.1 ids=1",), ("a Update writer=1.2 ids=2",), ("a Lookup ids=7",)]
    scene.expect(
        *first_update(disk := Hold(), RESTARTED),
        SECOND_UPDATE,
        ("a Lookup ids=7 after=1.2", RESTARTED),
        ("a Update after=1.2", RESTARTED),
        *resent,
    )
    updates = start_two(scene, disk)
    rows = scene.table.lookup_async([7])
    scene.await_request("a Lookup ids=7 after=1.2")
    disk.released.set()
    assert rows.result().item() == 7
    assert [update.result() for update in updates] == [None, None]
    scene.assert_followed()
    assert [line for line in scene.servers.requests if (line,) in resent] == [
        line for (line,) in resent
    ]


@pytest.mark.parametrize("fails", [False, True])
def test_an_update_that_meets_a_restart_keeps_its_sequence_number_and_its_doubt(scene, fails):
    line = SECOND_UPDATE[0]
    scene.expect(
        *first_update(disk := Hold(), RESTARTED),
        (line, UNAVAILABLE),
        (line, refusal := Hold(), RESTARTED),
        ("a Update writer=1.1 ids=1",),
        ("a Update writer=1.2 ids=2 early", Fail("NOT_FOUND") if fails else {}),
    )
    first, second = start_two(scene, disk)
    refusal.reached.wait()
    refusal.released.set()
    disk.released.set()
    assert str(second.exception()) == (f"scripted{NOTE}" if fails else "None")
    assert first.done()
    assert first.result() is None
    scene.assert_followed()


def test_a_failed_sync_fails_the_later_updates_and_is_raised_once(scene):
    scene.expect(
        *first_update(disk := Hold(), Fail("RESOURCE_EXHAUSTED")),
        SECOND_UPDATE,
        ("a Update writer=1.3 ids=3 early after=1.2", third := Hold(), receipt(3)),
        ("a Lookup ids=7",),
        writer(2),
        ("a Update writer=2.1 ids=4 early",),
    )
    updates = [*start_two(scene, disk), scene.start(3)]
    third.reached.wait()
    disk.released.set()
    eventually(updates[1].done)
    third.released.set()
    assert scene.table.lookup([7]).item() == 7
    with pytest.raises(embank.ResourceExhausted, match=f"scripted{NOTE}"):
        scene.start(4)
    scene.start(4).result()
    scene.client.flush()
    assert {str(update.exception()) for update in updates} == {f"scripted{NOTE}"}
    scene.assert_followed()


def test_an_update_that_is_not_sent_yet_is_given_up_after_a_failure(scene):
    scene.expect(
        *first_update(disk := Hold(), Fail("DATA_LOSS")),
        ("a Lookup ids=7 after=1.1", lookup := Hold(), {}),
    )
    first = scene.start(1)
    scene.table.lookup_async([7])
    second = scene.start(2)
    lookup.reached.wait()
    disk.released.set()
    assert isinstance(first.exception(), embank.DataLoss)
    lookup.released.set()
    with pytest.raises(embank.FailedPrecondition, match=r"an earlier one .* has the reason$"):
        second.result()
    scene.assert_followed()


def test_a_refused_update_leaves_the_one_before_it_alone(scene):
    scene.expect(
        *first_update(disk := Hold()),
        (SECOND_UPDATE[0], Fail("INVALID_ARGUMENT")),
        ("a GetShardMap", Map()),
        writer(2),
        ("a Update writer=2.1 ids=3 early",),
    )
    first, _ = start_two(scene, disk)
    scene.await_request(SECOND_UPDATE[0])
    disk.released.set()
    with pytest.raises(embank.InvalidArgument, match=r"^scripted$"):
        scene.start(3)
    assert first.result() is None
    scene.start(3).result()
    scene.assert_followed()


def test_a_blocking_update_waits_for_the_disk_and_has_another_writer(scene):
    script = [*first_update(disk := Hold()), writer(2), ("a Update writer=2.1 ids=2",)]
    scene.expect(*script)
    disk.released.set()
    scene.start(1)
    scene.table.update([2], [[0]])
    assert scene.servers.requests[1:] == [line for line, *_ in script]


def test_a_receipt_goes_only_to_the_server_that_gave_it(open_scene):
    scene = open_scene(Map("ab", "ab"))
    scene.expect(
        writer(1),
        ("b Update writer=1.1 ids=1 early shards=1", receipt(1)),
        ("b Lookup ids=1 after=1.1 shards=1",),
        ("b Update after=1.1", disk := Hold(), {}),
        ("a Lookup ids=0 shards=0",),
        writer(2),
        ("a Update writer=2.1 prepare=0 ids=0 shards=0",),
        ("b Update writer=2.1 prepare=0 ids=1 shards=1",),
        ("a Update writer=2.1 commit=0 shards=0",),
        ("b Update writer=2.1 commit=0 shards=1",),
    )
    scene.start(1)
    assert scene.table.lookup([1]).item() == 1
    elsewhere = scene.table.lookup_async([0])
    scene.start(0, 1)
    disk.reached.wait()
    assert not any("ids=0" in line for line in scene.servers.requests)
    disk.released.set()
    scene.client.flush()
    assert elsewhere.result().item() == 0
    scene.assert_followed()


def test_a_replica_asks_for_no_early_answer(open_scene):
    scene = open_scene(Map(), replica=0, replicas=2, reduction="sum")
    scene.expect(writer(1), ("a UpdateInRound writer=1.1 ids=1",))
    scene.table.update_async([1], [[0]], step=1).result()
    scene.assert_followed()


def test_a_process_that_ends_sends_its_kept_updates_again():
    program = "import embank, sys; embank.connect(sys.argv[1]).table('t').update_async([1], [[0]])"
    script = [
        ("a DescribeTable", table()),
        *[("a GetShardMap", Map())] * 2,
        *first_update(disk := Hold(), RESTARTED),
        ("a Update writer=1.1 ids=1",),
    ]
    with contextlib.closing(ScriptedServers(has_lane=True)) as servers:
        servers.expect(script)
        with subprocess.Popen([sys.executable, "-c", program, servers.addresses["a"]]) as job:
            disk.reached.wait()
            assert job.poll() is None
            disk.released.set()
        assert job.returncode == 0
        assert servers.requests == [line for line, *_ in script]
