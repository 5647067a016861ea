"""Real processes that are killed, stopped and starved of disk. EMBANK_KILLS sets the kills."""

import contextlib
import itertools
import multiprocessing
import os
import random
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from support import (
    BINARY,
    assert_same_state,
    counter,
    eventually,
    frozen,
    increment,
    metric,
    mounted,
    run,
)

KILLS = int(os.environ.get("EMBANK_KILLS", "6"))
ROWS = 60_000
DIM = 64


def batch(seed, step):
    random = np.random.default_rng([seed, step])
    return random.integers(0, ROWS, 300), random.normal(size=(300, DIM))


def own_table(client, seed):
    optimizer = embank.FTRL(0.1) if seed % 2 else embank.Adagrad(0.1)
    return client.create_table(f"own{seed}", DIM, optimizer=optimizer)


def write(address, seed, stop, acknowledged):
    """Counts in a table that all writers share, and trains one of its own, in the same calls."""
    with embank.connect(address, timeout=300) as client:
        while not stop.is_set():
            step = acknowledged[seed]
            ids, gradients = batch(seed, step)
            ones = np.ones((len(ids), DIM))
            client.update({"shared": (ids, -ones), f"own{seed}": (ids, gradients)}, step=step)
            acknowledged[seed] += 1


@pytest.mark.timeout(600 + 20 * KILLS)
@pytest.mark.parametrize("sync", ["interval", "always"])
def test_no_acknowledged_update_is_lost_or_doubled(disk_path, sync):
    chance = random.Random(sync)
    spawn = multiprocessing.get_context("spawn")
    stop, acknowledged = spawn.Event(), spawn.Array("q", 4, lock=False)
    store = disk_path / "store"
    # Far less memory than the tables take, so that kills also fall into write-backs.
    with (
        embank.serve(store, memory="32MiB", shards=4, sync=sync) as server,
        embank.connect(server.address) as client,
    ):
        shared = counter(client, "shared", DIM)
        own = [own_table(client, seed) for seed in range(4)]
        writers = [
            spawn.Process(target=write, args=(server.address, n, stop, acknowledged), daemon=True)
            for n in range(4)
        ]
        for writer in writers:
            writer.start()
        for _ in range(KILLS):
            before = list(acknowledged)
            while any(now == then for now, then in zip(acknowledged, before, strict=True)):
                assert all(writer.is_alive() for writer in writers)
                time.sleep(0.01)
            time.sleep(chance.uniform(0, 0.4))
            server.kill()
            if chance.random() < 0.2:
                shutil.rmtree(store / "work")
            if chance.random() < 0.3:
                flags = [f"--listen={server.address}", "--metrics=127.0.0.1:0", f"--sync={sync}"]
                command = [BINARY, "serve", f"--data={store}", "--memory=32MiB", *flags]
                with subprocess.Popen(command) as recovering:
                    time.sleep(chance.uniform(0, 0.5))
                    recovering.kill()
            server.restart()
        stop.set()
        for writer in writers:
            writer.join()
            assert writer.exitcode == 0
        print(f"{sum(acknowledged)} updates acknowledged through {KILLS} kills")

        expected = np.zeros(ROWS)
        with embank.serve(disk_path / "calm", shards=1) as calm, embank.connect(calm.address) as to:
            for seed, steps in enumerate(acknowledged):
                undisturbed = own_table(to, seed)
                for step in range(steps):
                    ids, gradients = batch(seed, step)
                    undisturbed.update(ids, gradients)
                    np.add.at(expected, ids, 1)
                assert_same_state(own[seed].retrieve(), undisturbed.retrieve())
        assert (shared.lookup(np.arange(ROWS)) == expected[:, None]).all()
        assert shared.size() == np.count_nonzero(expected)


def test_sigterm_finishes_calls_and_leaves_nothing_to_replay(disk_path):
    with embank.serve(disk_path) as server, embank.connect(server.address) as client:
        table = counter(client, dim=DIM)
        ids = np.arange(5000)
        with ThreadPoolExecutor(3) as pool:
            calls = [pool.submit(increment, table, ids) for _ in range(100)]
            calls[10].result()
            assert server.stop() == 0
            journal = [path.stat().st_size for path in disk_path.glob("drive/journals/*/*")]
            server.restart()
        assert max(journal) == 4096  # The header of a segment.
        assert [call.exception() for call in calls] == [None] * 100
        assert (table.lookup(ids) == 100).all()


def test_a_load_is_carried_through_a_kill(disk_path):
    with embank.serve(disk_path) as server, embank.connect(server.address) as client:
        table = counter(client, dim=DIM, vocabulary_size=400_000)
        rows = np.random.default_rng(1).random((400_000, DIM), np.float32)
        loader = threading.Thread(target=table.load, args=[rows])
        loader.start()
        eventually(table.size)
        server.kill()
        server.restart()
        loader.join()
        assert table.describe().partial_loads == ()
        assert np.array_equal(table.retrieve()["parameters"], rows)


def test_a_frozen_server_ends_a_call_at_its_timeout(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address, timeout=3) as client:
        table = counter(client)
        increment(table, [1])
        with frozen(server), pytest.raises(embank.Unavailable, match="may still take effect"):
            increment(table, [2])
        increment(table, [1])
        assert table.lookup(1) == 2


@pytest.fixture
def small_disk(tmp_path, request):
    """A real filesystem, of 96 MiB unless the test gives another size."""
    size = getattr(request, "param", "96m")
    with mounted(tmp_path, "-t", "tmpfs", "-o", f"size={size}", "embank-test"):
        yield tmp_path


@contextlib.contextmanager
def kept_full(path, server):
    """Takes the last byte of the disk, and also whatever the server frees by itself."""
    done = threading.Event()

    def fill():
        with pytest.raises(OSError, match="No space left"), open(path, "ab") as file:
            file.writelines(itertools.repeat(bytes(2**16)))

    def keep_filling():
        while not done.wait(0.001):
            fill()

    with frozen(server):
        fill()
    with ThreadPoolExecutor(1) as pool:
        filling = pool.submit(keep_filling)
        try:
            yield
        finally:
            done.set()
    filling.result()
    path.unlink()


# There is room for all snapshots of the test, even if none is compacted in time.
@pytest.mark.parametrize("small_disk", ["192m"], indirect=True)
def test_a_full_disk_refuses_updates_serves_lookups_and_recovers(small_disk):
    with (
        embank.serve(small_disk / "store", memory="16MiB") as server,
        embank.connect(server.address) as client,
    ):
        table = counter(client, dim=DIM)
        ids = np.arange(50_000)  # More than the cache holds.
        for done in (1, 2):
            increment(table, ids)
            with kept_full(small_disk / "filler", server):
                with pytest.raises(embank.ResourceExhausted, match=r"is full.*evict rows"):
                    increment(table, ids[:10])
                # A snapshot is due on a low disk, so its writes meet the error too.
                eventually(lambda: metric(server, "embank_snapshot_failures_total") > 0)
                assert (table.lookup(ids) == done).all()
                assert (table.retrieve()["parameters"] == done).all()
                assert run("status", "--check", "--server", server.address).returncode == 1
            eventually(lambda: run("status", "--check", "--server", server.address).returncode == 0)
        increment(table, ids)
        server.kill()
        server.restart()
        assert (table.lookup(ids) == 3).all()


def test_a_disk_smaller_than_the_journal_floor_is_not_filled_by_the_journal(small_disk):
    with embank.serve(small_disk / "store") as server, embank.connect(server.address) as client:
        table = counter(client, dim=DIM)
        done = 0
        while done < 600:  # 150 MiB of records.
            with contextlib.suppress(embank.ResourceExhausted):
                increment(table, np.arange(1000))
                done += 1
        assert (table.lookup(np.arange(1000)) == done).all()
