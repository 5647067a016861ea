"""Copies whose locations fail or whose files are damaged. Each remedy is followed as written."""

import functools
import json
import os
import struct
import subprocess
import threading

import numpy as np
import pytest

import embank
from s3_simulator import ARCHIVED, DENIED, SLOW_DOWN, simulated_bucket
from support import BINARY, assert_same_state, contents_of, counter, eventually, increment, run

MIB = 1 << 20


class Source:
    """A server with the checkpoints "one" and "two", which share a file, and "large"."""

    def __init__(self, server, client):
        self.address = server.address
        self.states = {}
        table = counter(client, dim=64)
        random = np.random.default_rng(1)
        for name, ids in [("one", range(2000)), ("two", range(50)), ("large", range(50_000))]:
            table.update(ids, random.normal(size=(len(ids), 64)))
            client.checkpoint(name)
            self.states[name] = table.retrieve()


class Copies:
    """The `checkpoint` verbs, from a source to some locations and back into a new server."""

    def __init__(self, source, target, bucket):
        self.source, self.target, self.bucket = source, target, bucket
        self.places = [f"{bucket.url}/a"]

    def arguments(self, verb, *words):
        server = self.source if verb == "copy" else self.target
        yes = ["--yes"] if verb in ("restore", "delete", "prune") else []
        where = ["--to" if verb == "copy" else "--from", *self.places]
        return ["checkpoint", verb, *words, *yes, f"--server={server.address}", "--json", *where]

    def run(self, verb, *words):
        return run(*self.arguments(verb, *words), env=self.bucket.environment)

    def succeed(self, verb, *words):
        result = self.run(verb, *words)
        assert result.returncode == 0, result.stderr
        return result

    def fail(self, verdict, verb, *words):
        result = self.run(verb, *words)
        assert result.returncode == 1, result.stderr
        report = json.loads(result.stdout)
        assert report["verdict"] == verdict, result.stderr
        assert verdict in result.stderr
        if verdict != "damaged":
            assert "damaged" not in result.stderr
            assert "another copy" not in result.stderr
        return report

    def assert_restores(self, name):
        result = self.succeed("restore", name)
        with embank.connect(self.target.address) as client:
            assert_same_state(client.table("t").retrieve(), self.source.states[name])
        return result

    def assert_intact(self, name):
        assert json.loads(self.succeed("verify", name).stdout)["verdict"] == "intact"
        self.assert_restores(name)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    with embank.serve(tmp_path_factory.mktemp("source"), shards=1) as server:
        with embank.connect(server.address) as client:
            made = Source(server, client)
        yield made


@pytest.fixture
def bucket():
    with simulated_bucket() as simulated:
        yield simulated


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    folder = tmp_path_factory.mktemp("target")
    with embank.serve(folder) as server:
        server.staging = folder / "work" / "staging"
        yield server


@pytest.fixture
def copies(source, target, bucket):
    """Over one location, in the bucket."""
    yield Copies(source, target, bucket)
    with embank.connect(target.address) as client:
        for namespace in client.namespaces():
            client.drop_namespace(namespace)


@pytest.fixture
def folders(tmp_path, copies):
    """Makes `copies` use three folders."""
    copies.places = [tmp_path / "places" / name for name in "abc"]
    return copies.places


def largest(paths):
    return max(paths, key=lambda path: path.stat().st_size)


def change(path, pattern=b"\x01"):
    contents = bytearray(path.read_bytes())
    for at, byte in enumerate(pattern, len(contents) // 3):
        contents[at] ^= byte
    path.write_bytes(contents)


# Adding CRC-32C's polynomial changes no such checksum, so the file looks as if it had been damaged
# before Embank took its checksums. RocksDB's own are of another kind.
BEFORE_IT_WAS_STORED = (0x105EC76F1).to_bytes(5, "little")


def checksum_of(sealed):
    def step(crc, _):
        return crc >> 1 ^ 0x82F63B78 * (crc & 1)

    crc = 0xFFFFFFFF
    for byte in sealed[:-4]:
        crc = functools.reduce(step, range(8), crc ^ byte)
    return struct.pack("<I", crc ^ 0xFFFFFFFF)


@pytest.mark.parametrize(
    ("verdict", "error"), [("unreachable", SLOW_DOWN), ("refused", DENIED), ("archived", ARCHIVED)]
)
def test_a_service_that_fails_has_lost_nothing(copies, bucket, verdict, error):
    for name in ("one", "two"):
        copies.succeed("copy", name)
    objects = dict(bucket.objects)
    reading = [("verify", "two"), ("restore", "two")]
    deleting = [("delete", "one"), ("prune", "--keep=1")]
    for failing, commands in [
        ("", [*reading, *deleting, ("list",), ("copy", "two")]),
        ("two.checkpoint", [*reading, *deleting, ("copy", "two")]),
        ("two-00000", [*reading, *deleting]),
        (".k1-m0-p0", reading),
    ]:
        bucket.fail(error, within=failing)
        for command in commands:
            report = copies.fail(verdict, *command)
            assert f"HTTP {error[0]}, {error[1]}" in json.dumps(report)
            assert report.get("restorable") is None
            assert {problem["verdict"] for problem in report["problems"]} <= {verdict}
    bucket.fail(error, "PUT")
    assert error[1] in copies.fail(verdict, "copy", "large")["error"]
    assert bucket.objects == objects

    bucket.recover()
    copies.assert_intact("two")


def test_a_list_names_the_copy_that_it_cannot_read(copies, bucket):
    for name in ("one", "two"):
        copies.succeed("copy", name)
    bucket.fail(SLOW_DOWN, within="one.checkpoint")
    result = copies.succeed("list")
    listed = json.loads(result.stdout)
    assert [checkpoint["name"] for checkpoint in listed["checkpoints"]] == ["two"]
    assert [(problem["verdict"], problem["path"]) for problem in listed["problems"]] == [
        ("unreachable", "s3://bucket/a/one.checkpoint")
    ]
    assert "SlowDown" in result.stderr


def test_parity_stands_in_for_a_location_that_fails(tmp_path, copies, bucket):
    copies.places.append(tmp_path / "folder")
    copies.succeed("copy", "one")
    bucket.fail(ARCHIVED, within="-p0")
    assert copies.fail("archived", "verify", "one")["restorable"] is True
    assert "InvalidObjectState" in copies.assert_restores("one").stderr

    change(largest((tmp_path / "folder/files").iterdir()))
    report = json.loads(copies.run("verify", "one").stdout)
    assert (report["verdict"], report["restorable"]) == ("archived", None)
    assert {problem["verdict"] for problem in report["problems"]} == {"archived", "damaged"}


def test_a_restore_rides_out_an_outage_and_reads_nothing_twice(copies, bucket):
    copies.succeed("copy", "large")
    assert bucket.parts, "the pieces should be large enough to go up in parts"
    errors = [SLOW_DOWN] * 3
    bucket.fault = lambda _, __, first: errors.pop() if errors and first > 4 * MIB else None
    del bucket.environment["EMBANK_S3_RETRY_SECONDS"]
    bucket.bytes_read = 0
    copies.assert_restores("large")
    assert not errors
    assert bucket.bytes_read <= sum(map(len, bucket.objects.values()))


@pytest.mark.parametrize("killed", [False, True])
def test_a_restore_that_is_run_again_goes_on_where_it_stopped(copies, bucket, killed):
    copies.succeed("copy", "large")
    stopped, released = threading.Event(), threading.Event()

    def stop_late(_, __, first):
        if first < 8 * MIB:
            return None
        stopped.set()
        released.wait()
        return SLOW_DOWN

    bucket.fault = stop_late
    command = [BINARY, *copies.arguments("restore", "large")]
    with subprocess.Popen(command, env=bucket.environment) as first_run:
        eventually(lambda: stopped.is_set() or first_run.poll() is not None)
        if killed:
            first_run.kill()
        released.set()
    assert first_run.returncode != 0
    assert largest(copies.target.staging.glob("*/*/*")).stat().st_size >= 8 * MIB

    bucket.recover()
    bucket.bytes_read = 0
    copies.assert_restores("large")
    assert bucket.bytes_read < sum(map(len, bucket.objects.values())) - 7 * MIB
    assert list(copies.target.staging.glob("*")) == []

    with embank.connect(copies.target.address) as client:
        increment(client.table("t"), [1])
    copies.assert_restores("large")


def test_damage_to_what_was_sent_earlier_is_not_blamed_on_the_copy(copies, bucket):
    copies.succeed("copy", "large")
    bucket.fault = lambda _, __, first: SLOW_DOWN if first > 4 * MIB else None
    copies.fail("unreachable", "restore", "large")
    change(largest(copies.target.staging.glob("*/*/*")))
    bucket.recover()
    copies.assert_restores("large")


@pytest.mark.parametrize("within_a_file", [False, True])
def test_a_restore_goes_on_through_a_restart_of_the_server(copies, bucket, within_a_file):
    copies.succeed("copy", "large")
    restarts = [copies.target.restart]

    def restart_once(_, key, first):
        if restarts and (first > 4 * MIB if within_a_file else key.endswith("-p0")):
            restarts.pop()()

    bucket.fault = restart_once
    copies.assert_restores("large")
    assert not restarts


@pytest.mark.parametrize("mount_point_stays", [False, True])
def test_a_folder_that_is_not_mounted_is_not_damaged(tmp_path, copies, folders, mount_point_stays):
    for name in ("one", "two"):
        copies.succeed("copy", name)
    before = contents_of(tmp_path / "places")
    disks = [folder.rename(tmp_path / folder.name) for folder in folders[:2]]
    if mount_point_stays:
        for folder in folders[:2]:
            folder.mkdir()
    assert copies.fail("unreachable", "verify", "two")["restorable"] is None
    assert "mount its disk" in copies.fail("unreachable", "restore", "two")["error"]

    disks[0].rename(folders[0])
    assert copies.fail("unreachable", "verify", "two")["restorable"] is True
    copies.fail("unreachable", "delete", "one")
    copies.fail("unreachable", "prune", "--keep=1")
    copies.assert_restores("two")

    disks[1].rename(folders[1])
    assert contents_of(tmp_path / "places") == before
    copies.assert_intact("two")


def test_a_replaced_disk_is_filled_by_copying_again(tmp_path, copies, folders):
    copies.succeed("copy", "one")
    folders[0].rename(tmp_path / "failed")
    assert "copy the checkpoint again" in str(copies.fail("unreachable", "verify", "one"))
    assert "check that its disk is mounted" in copies.succeed("copy", "one").stderr
    copies.assert_intact("one")


def test_locations_that_were_not_given_are_not_damaged(copies, folders):
    copies.succeed("copy", "one")
    copies.places = folders[:1]
    assert "give the others" in copies.fail("unreachable", "restore", "one")["error"]
    copies.fail("unreachable", "verify", "one")
    copies.places = folders
    copies.assert_intact("one")


@pytest.mark.parametrize("closed", ["..", ".", "files"])
def test_a_folder_that_may_not_be_read_is_refused(copies, folders, closed):
    copies.places = folders[:1]
    copies.succeed("copy", "one")
    # Root is bound by a folder's mode only without these capabilities.
    rights = "-dac_override,-dac_read_search"
    bound = ["setpriv", f"--bounding-set={rights}", f"--inh-caps={rights}"] * (os.getuid() == 0)
    folder = (folders[0] / closed).resolve()
    folder.chmod(0)
    for verb in ("verify", "restore", "delete", "copy"):
        command = [*bound, BINARY, *copies.arguments(verb, "one")]
        result = subprocess.run(command, capture_output=True, text=True)
        assert json.loads(result.stdout)["verdict"] == "refused"
        assert "Permission denied" in result.stderr
    folder.chmod(0o700)
    copies.assert_intact("one")


@pytest.mark.parametrize("file", ["two.checkpoint", "two-00000-of-00001", "files/*"])
@pytest.mark.parametrize("locations", [1, 3])
def test_copying_again_repairs_even_what_is_shared(copies, folders, file, locations):
    for name in ("one", "two"):
        copies.succeed("copy", name)
    for folder in folders[-locations:]:
        change(largest(folder.glob(file)))
    report = copies.fail("damaged", "verify", "two")
    assert "copy the checkpoint again" in report["error"]
    assert report["restorable"] is (locations == 1)
    if locations == 3:
        copies.fail("damaged", "restore", "two")
    copies.succeed("copy", "two")
    copies.assert_intact("two")
    copies.assert_intact("one")


def test_copying_again_repairs_pieces_from_another_order_of_the_locations(copies, folders):
    copies.succeed("copy", "one")
    change(largest(folders[0].glob("files/*")))
    copies.places = folders[::-1]
    copies.succeed("copy", "one")
    copies.places = folders
    copies.assert_intact("one")


@pytest.mark.parametrize("file", ["{}.checkpoint", "{}-00000-of-00001"])
def test_damaged_copies_keep_their_pieces_until_they_are_deleted(copies, folders, file):
    copies.places = folders[:1]
    for name in ("one", "two", "large"):
        copies.succeed("copy", name)
    for name in ("two", "large"):
        change(folders[0] / file.format(name))
    before = contents_of(folders[0])
    copies.fail("damaged", "prune", "--keep=2")
    assert "checkpoint delete --from" in copies.fail("damaged", "delete", "one")["error"]
    assert contents_of(folders[0]) == before

    for name in ("two", "large"):
        copies.succeed("delete", name)
    copies.assert_intact("one")
    copies.succeed("delete", "one")
    assert contents_of(folders[0]) == {}


def test_another_programs_file_is_not_taken_for_a_damaged_index(copies, folders):
    folders[0].mkdir(parents=True)
    (folders[0] / "one.checkpoint").write_text("not ours")
    copies.places = folders[:1]
    for verb in ("copy", "delete"):
        copies.fail("refused", verb, "one")
    assert list(contents_of(folders[0]).values()) == [b"not ours"]


def test_a_row_file_that_was_damaged_before_it_was_copied_does_not_verify(copies, folders):
    copies.places = folders[:1]
    copies.succeed("copy", "one")
    change(largest(folders[0].glob("files/*")), BEFORE_IT_WAS_STORED)
    assert copies.run("verify", "one").returncode == 1
    report = copies.fail("damaged", "verify", "one")
    assert report["restorable"] is False
    assert "when the server stored it" in report["problems"][0]["error"]
    copies.fail("damaged", "restore", "one")
    copies.succeed("copy", "one")
    copies.assert_intact("one")


@pytest.mark.parametrize("damaged", [b"leveldb.BytewiseComparator", b"MANIFEST-0"])
def test_a_description_that_was_damaged_before_it_was_copied_does_not_verify(
    copies, folders, damaged
):
    copies.places = folders[:1]
    copies.succeed("copy", "one")
    manifest, index = folders[0] / "one-00000-of-00001", folders[0] / "one.checkpoint"
    before = manifest.read_bytes()
    after = before.replace(damaged, damaged[:-1] + b"9", 1)
    manifest.write_bytes(after[:-4] + checksum_of(after))
    sealed = index.read_bytes().replace(before[-4:], checksum_of(after))
    index.write_bytes(sealed[:-4] + checksum_of(sealed))
    assert copies.run("verify", "one").returncode == 1
    assert "before it was copied" in str(copies.fail("damaged", "verify", "one")["problems"])
    copies.succeed("copy", "one")
    copies.assert_intact("one")


@pytest.mark.parametrize("pattern", [b"\x01", BEFORE_IT_WAS_STORED], ids=["after", "before"])
def test_a_damaged_file_of_the_servers_is_not_copied(tmp_path, copies, folders, pattern):
    with embank.serve(tmp_path / "store", shards=1) as server:
        with embank.connect(server.address) as client:
            table = counter(client, dim=64)
            increment(table, range(10))
            client.checkpoint("whole")
            server.states = {"whole": table.retrieve()}
            increment(table, range(2000))
            client.checkpoint("rotten")
            client.restore("whole")
        change(largest(tmp_path.glob("store/drive/*/*/*/files/*.sst")), pattern)
        copies.source = server
        assert copies.run("copy", "rotten").returncode == 1
        error = copies.fail("damaged", "copy", "rotten")["error"]
        assert "copy another checkpoint" in error
        assert "the server says: checkpoint 'rotten' cannot be used" in error
        assert list(tmp_path.glob("places/*/rotten.checkpoint")) == []
        copies.succeed("copy", "whole")
        copies.assert_intact("whole")


def test_checking_leaves_no_files_and_does_without_a_temporary_folder(tmp_path, copies, bucket):
    for folder in (tmp_path / "absent", tmp_path / "places"):
        (tmp_path / "places").mkdir(exist_ok=True)
        bucket.environment["TMPDIR"] = str(folder)
        copies.succeed("copy", "one")
        copies.assert_intact("one")
        assert list(folder.glob("*")) == []


def test_verifying_reads_each_piece_once(copies, bucket):
    copies.places = [f"{bucket.url}/{name}" for name in "abc"]
    copies.succeed("copy", "large")
    bucket.bytes_read = 0
    copies.succeed("verify", "large")
    assert bucket.bytes_read == sum(map(len, bucket.objects.values()))


def as_of_the_first_release(index):
    """Takes `files_checked`, which is the last field, out of a sealed index."""
    assert index[-6:-4] == b"\x28\x01"
    earlier = index[:12] + struct.pack("<Q", len(index) - 26) + index[20:-6] + bytes(4)
    return earlier[:-4] + checksum_of(earlier)


def test_a_new_copy_checks_what_it_shares_with_a_copy_of_the_first_release(copies, folders):
    copies.places = folders[:1]
    copies.succeed("copy", "one")
    index = folders[0] / "one.checkpoint"
    index.write_bytes(as_of_the_first_release(index.read_bytes()))
    change(largest(folders[0].glob("files/*")), BEFORE_IT_WAS_STORED)
    copies.succeed("copy", "two")
    copies.assert_restores("two")


def test_a_new_copy_does_not_read_what_it_shares_with_a_checked_one(copies, bucket):
    copies.succeed("copy", "one")
    bucket.bytes_read = 0
    copies.succeed("copy", "two")
    assert bucket.bytes_read < max(map(len, bucket.objects.values())) / 2
