"""A real 4+2 server, whose drives are wiped, rot, go stale, fill up and hang."""

import contextlib
import os
import random
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from support import (
    ask,
    contents_of,
    counter,
    eventually,
    flip,
    frozen,
    increment,
    metric,
    mounted,
    redundancy,
)

ROUNDS = int(os.environ.get("EMBANK_DRIVE_ROUNDS", "1"))
IDS = np.arange(40_000)
DIM = 64


@pytest.fixture
def drives(tmp_path):
    return [tmp_path / f"drive{n}" for n in range(6)]


@contextlib.contextmanager
def serving(tmp_path, drives, **options):
    """A server with a counter that has one update in a checkpoint, and one in its journal."""
    with (
        embank.serve(tmp_path / "data", drives=drives, shards=2, **options) as server,
        embank.connect(server.address, timeout=300) as client,
    ):
        table = counter(client, dim=DIM)
        increment(table, IDS)
        client.checkpoint("first")
        increment(table, IDS)
        yield server, client, table


@contextlib.contextmanager
def under_load(table):
    """Two threads update all the while. Yields a wait for some more of their updates."""
    stop, counts = threading.Event(), [np.zeros(len(IDS)), np.zeros(len(IDS))]
    before = table.lookup(IDS)

    def write(seed):
        chance = np.random.default_rng(seed)
        while not stop.is_set():
            ids = chance.choice(IDS, 500, replace=False)
            increment(table, ids)
            counts[seed][ids] += 1

    def await_updates(updates=20):
        goal = np.sum(counts) + 500 * updates
        eventually(lambda: np.sum(counts) >= goal or any(writer.done() for writer in writers))

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, seed) for seed in range(2)]
        try:
            await_updates()
            yield await_updates
            await_updates()
        finally:
            stop.set()
    assert [writer.exception() for writer in writers] == [None, None]
    assert (table.lookup(IDS) == before + sum(counts)[:, None]).all()


def states(server):
    return [drive["state"] for drive in redundancy(server)["drives"]]


def await_full_redundancy(server):
    eventually(lambda: ask(server, "status", "--check").returncode == 0)
    assert metric(server, "embank_losses_survived") == 2


def assert_survives_without(lost, tmp_path, server, client):
    """The tables and the checkpoint are whole on the other drives alone."""
    expected = client.table("t").lookup(IDS)
    server.kill()
    for folder in (tmp_path / "data", *lost):
        shutil.rmtree(folder)
    server.restart()
    assert (client.table("t").lookup(IDS) == expected).all()
    client.restore("first")
    assert (client.table("t").lookup(IDS) == 1).all()


@pytest.mark.timeout(600 * ROUNDS)
@pytest.mark.parametrize("sync", ["interval", "always"])
def test_no_acknowledged_update_is_lost_with_the_data_folder_and_two_drives(tmp_path, drives, sync):
    chance = random.Random(sync)
    old = tmp_path / "old"

    def rot(drive):
        for path in drive.rglob("*"):
            if path.is_file() and (size := path.stat().st_size):
                flip(path, *{chance.randrange(size) for _ in range(20)}, size - 1)

    def bring_back(drive):
        shutil.rmtree(drive)
        shutil.copytree(old / drive.name, drive)

    harms = [shutil.rmtree, rot, bring_back]
    rounds = [(harm, harm) for harm in harms] + [chance.sample(harms, 2)]
    with serving(tmp_path, drives, memory="32MiB", sync=sync) as (server, client, table):
        with under_load(table) as await_updates:
            for pair in rounds * ROUNDS:
                # The stale copies are from the same run of the server, and a few updates old.
                with frozen(server):
                    shutil.rmtree(old, ignore_errors=True)
                    for drive in drives:
                        shutil.copytree(drive, old / drive.name)
                await_updates(chance.randrange(1, 60))
                server.kill()
                shutil.rmtree(tmp_path / "data")
                for harm, drive in zip(pair, chance.sample(drives, 2), strict=True):
                    harm(drive)
                server.restart()
                assert ask(server, "heal", "--wait").returncode == 0
        print(f"{int(table.lookup(IDS)[:, 0].sum() - 2 * len(IDS)) // 500} updates acknowledged")
        assert_survives_without(drives[:2], tmp_path, server, client)


def test_with_three_gone_it_names_them_and_changes_nothing(tmp_path, drives):
    with serving(tmp_path, drives) as (server, _, table):
        server.kill()
        shutil.rmtree(tmp_path / "data")
        drives[1].rename(tmp_path / "aside")
        shutil.rmtree(drives[2])
        shutil.rmtree(drives[5])
        drives[5].mkdir()
        before = contents_of(tmp_path), sorted(tmp_path.rglob("*"))
        with pytest.raises(embank.FailedPrecondition) as refusal:
            server.restart()
        for words in ("needs 4 of its 6", "drive1 is missing", "drive2 is missing", "5 is empty"):
            assert words in str(refusal.value)
        assert (contents_of(tmp_path), sorted(tmp_path.rglob("*"))) == before
        (tmp_path / "aside").rename(drives[1])
        server.restart()
        assert (table.lookup(IDS) == 2).all()


def test_drives_are_known_in_any_order_and_at_any_path(tmp_path, drives):
    with serving(tmp_path, drives):
        pass
    moved = [drive.rename(tmp_path / f"it's ü {n}") for n, drive in enumerate(reversed(drives))]
    with embank.serve(tmp_path / "data", drives=moved) as server:
        assert states(server) == ["ok"] * 6
        assert ask(server, "status", "--check").returncode == 0
        assert metric(server, "embank_heal_pieces_total") == 0
        assert metric(server, "embank_drive_state", drive=str(moved[0]), state="ok") == 1
    with (
        embank.serve(tmp_path / "data", drives=moved[1:]) as server,
        embank.connect(server.address) as client,
    ):
        assert (client.table("t").lookup(IDS) == 2).all()
        assert states(server) == ["ok"] * 5 + ["missing"]
        status = ask(server, "status", "--check")
        assert status.returncode == 1
        assert "4+2, survives the loss of 1 more drive" in status.stdout
        assert str(moved[0]) in status.stderr


def test_foreign_drives_are_named_and_left_alone(tmp_path, drives):
    with serving(tmp_path, drives) as (server, _, table):
        server.stop()
        for drive in drives[:2]:
            shutil.rmtree(drive)
        with embank.serve(tmp_path / "other", drives=[drives[0]]):
            pass
        drives[1].mkdir()
        (drives[1] / "photos.zip").write_text("not ours")
        before = [contents_of(drive) for drive in drives[:2]]
        server.restart()
        increment(table, IDS)
        healing = ask(server, "heal", "--wait")
        assert healing.returncode == 1
        assert "drive0 is a drive of another store" in healing.stderr
        assert "drive1 holds 'photos.zip'" in healing.stderr
        assert states(server)[:3] == ["foreign", "foreign", "ok"]
        assert [contents_of(drive) for drive in drives[:2]] == before


def test_flags_that_do_not_fit_change_nothing(tmp_path, drives):
    data = tmp_path / "data"
    for options, words in [
        ({"drives": drives, "parity": 6}, "more drives than parity"),
        ({"parity": 1}, "more drives than parity"),
        ({"drives": [drives[0], drives[0] / "."]}, "the same folder"),
        ({"drives": [data / "inside"]}, "or inside it"),
        ({"drives": str(drives[0])}, "brackets"),
    ]:
        with pytest.raises(embank.InvalidArgument, match=words):
            embank.serve(data, **options)
    assert list(tmp_path.iterdir()) == []

    with (
        embank.serve(data, drives=drives),
        pytest.raises(embank.FailedPrecondition, match="in use by another server"),
    ):
        embank.serve(tmp_path / "second", drives=drives)
    before = contents_of(tmp_path), sorted(tmp_path.rglob("*"))
    for options, words in [
        ({"drives": drives, "parity": 1}, "has parity 2, and --parity is 1"),
        ({"drives": [*drives, tmp_path / "seventh"], "parity": 1}, "has parity 2"),
        ({"drives": [tmp_path / "unmounted"]}, "give --drive for each"),
        ({}, "give --drive for each"),
    ]:
        with pytest.raises(embank.FailedPrecondition, match=words):
            embank.serve(data, **options)
    assert (contents_of(tmp_path), sorted(tmp_path.rglob("*"))) == before


def test_replaced_drives_heal_by_themselves_while_training_goes_on(tmp_path, drives):
    with serving(tmp_path, drives) as (server, client, table):
        with under_load(table) as await_updates:
            for drive in drives[:2]:
                drive.rename(tmp_path / f"broken-{drive.name}")
            eventually(lambda: states(server)[:2] == ["missing", "missing"])
            await_updates()
            assert ask(server, "status", "--check").returncode == 1
            assert metric(server, "embank_losses_survived") == 0
            assert metric(server, "embank_drive_failures_total") == 2
            for drive in drives[:2]:
                drive.mkdir()
            await_full_redundancy(server)
        assert metric(server, "embank_heal_pieces_total") > 0
        assert_survives_without(drives[2:4], tmp_path, server, client)


def test_healing_gives_up_on_a_drive_that_fails_each_time_it_is_taken_back(tmp_path, drives):
    with serving(tmp_path, drives) as (server, _, _):
        with frozen(server):
            (folder,) = drives[3].glob("?" * 16)
            shutil.rmtree(folder)
            folder.touch()
        healing = ask(server, "heal", "--wait")
        assert healing.returncode == 1
        assert "drive3 is left out" in healing.stderr


def test_a_lost_checkpoint_is_reported_until_it_is_deleted(tmp_path, drives):
    with serving(tmp_path, drives) as (server, client, _):
        names = [path.relative_to(drives[0]) for path in drives[0].rglob("*.snapshot")]
        client.checkpoint("second")
        for drive in drives[:3]:
            (drive / names[0]).unlink()
        assert "damage affects checkpoint 'first' in" in ask(server, "heal", "--wait").stderr
        assert metric(server, "embank_lost_files") == 1
        client.delete_checkpoint("first")
        await_full_redundancy(server)


def test_a_restore_shares_the_checkpoints_pieces(tmp_path, drives):
    with serving(tmp_path, drives) as (server, client, _):
        pieces = {path.stat().st_ino for path in drives[0].rglob("*.sst")}
        client.restore("first")
        assert {path.stat().st_ino for path in drives[0].rglob("*.sst")} == pieces
        client.checkpoint("first", overwrite=True)
        assert_survives_without(drives[:2], tmp_path, server, client)


@pytest.mark.parametrize("finder", ["scrub", "read"])
def test_rot_is_found_and_healed(tmp_path, drives, finder):
    flags = ["--scrub-interval=0.2", "--scrub-rate=1GiB"] if finder == "scrub" else []
    with serving(tmp_path, drives, flags=flags) as (server, _, _):
        name = next(drives[0].rglob("*.sst")).relative_to(drives[0])
        pieces = {drive / name: (drive / name).read_bytes() for drive in drives}
        # Byte 26 is the piece's number. A read meets piece 0, and only a scrub the last.
        (victim,) = [path for path in pieces if pieces[path][26] == (finder == "scrub") * 5]
        flip(victim, 100_000)
        if finder == "read":
            assert ask(server, "checkpoint", "verify", "first").returncode == 0
        eventually(lambda: metric(server, "embank_heal_pieces_total") == 1)
        await_full_redundancy(server)
        assert {path: path.read_bytes() for path in pieces} == pieces
        if finder == "scrub":
            eventually(lambda: metric(server, "embank_scrub_timestamp_seconds") > 0)


def test_a_drive_that_fills_is_left_out_and_taken_back(tmp_path, drives):
    with mounted(drives[0], "-t", "tmpfs", "-o", "size=256m", "embank-test"):
        drives[0] /= "embank"
        with serving(tmp_path, drives) as (server, client, table):
            with under_load(table) as await_updates:
                filler = drives[0].parent / "filler"
                while states(server)[0] != "full":
                    subprocess.run(["cp", "/dev/zero", filler], capture_output=True)
                await_updates()
                filler.unlink()
                await_full_redundancy(server)
            assert_survives_without(drives[1:3], tmp_path, server, client)


def test_a_drive_that_hangs_is_left_out_and_taken_back(tmp_path, drives):
    image = tmp_path / "image"
    subprocess.run(["/sbin/mkfs.ext4", "-q", image, "512M"], check=True, capture_output=True)
    with (
        mounted(drives[0], "-o", "loop", image),
        serving(tmp_path, drives, flags=["--drive-timeout=2"]) as (server, client, table),
    ):
        with under_load(table) as await_updates:
            subprocess.run(["fsfreeze", "--freeze", drives[0]], check=True)
            try:
                eventually(lambda: states(server)[0] == "hung")
                await_updates()
                client.checkpoint("while-hung")
            finally:
                subprocess.run(["fsfreeze", "--unfreeze", drives[0]], check=True)
            await_full_redundancy(server)
        assert_survives_without(drives[1:3], tmp_path, server, client)
