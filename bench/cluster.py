"""Measures failover, moves, traffic and CPU per row on a cluster on loopback.

docs/performance.md has the method.
"""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import embank
from contenders import cpu_seconds, fill_at_random, metric
from local_cluster import LocalCluster

DIM = 64
LARGE, SMALL = 2**21, 2**14  # Rows. With Adagrad's slot, the first has 1 GiB of floats.
BATCH = 4096
SECONDS = 5


class Trainer:
    """Counts how often it has named each row."""

    def __init__(self, table: embank.Table, batch: int) -> None:
        assert table.vocabulary_size is not None
        self.table = table
        self.counts = np.zeros(table.vocabulary_size, np.uint32)
        self._gradients = np.full((batch, DIM), 0.01, np.float32)
        self._random = np.random.default_rng(2)

    def next_ids(self) -> np.typing.NDArray[np.int64]:
        return self._random.choice(len(self.counts), len(self._gradients), replace=False)

    def look_up(self) -> None:
        self.table.lookup(self.next_ids())

    def update(self) -> None:
        ids = self.next_ids()
        self.table.update(ids, self._gradients)
        self.counts[ids] += 1

    def step(self) -> None:
        self.look_up()
        self.update()

    def check(self) -> None:
        sample = np.arange(0, len(self.counts), 61)
        if not np.array_equal(
            self.table.retrieve(ids=sample, counts=True)["counts"], self.counts[sample]
        ):
            raise SystemExit("error: an update was lost or applied twice")


@contextlib.contextmanager
def repeating(call: Callable[[], object], pause: float = 0) -> Iterator[list[float]]:
    """On another thread. Yields the times at which the calls have ended, so far."""
    stop, times = threading.Event(), [time.monotonic()]

    def run() -> None:
        while not stop.wait(pause):
            call()
            times.append(time.monotonic())

    with ThreadPoolExecutor(1) as other_thread:
        calls = other_thread.submit(run)
        try:
            yield times
        finally:
            stop.set()
        calls.result()


def measure_cpu(cluster: LocalCluster, trainer: Trainer) -> None:
    for _ in range(20):
        trainer.update()
    figures, servers = [], list(cluster.servers.values())
    pids = [server.pid for server in servers]
    received = 'embank_peer_received_bytes_total{kind="journal"}'
    for call in (trainer.look_up, trainer.update):
        before = metric(servers, received), metric(servers, "embank_journal_written_bytes_total")
        cpu, start, rows = cpu_seconds(pids), time.monotonic(), 0
        while time.monotonic() < start + SECONDS:
            call()
            rows += BATCH
        figures.append(
            f"{(cpu_seconds(pids) - cpu) / rows * 1e6:.1f} µs of CPU a row at "
            f"{rows / (time.monotonic() - start) / 1e6:.2f} M rows/s"
        )
    written = metric(servers, "embank_journal_written_bytes_total") - before[1]
    print(f"  lookups: {figures[0]}\n  updates: {figures[1]}")
    print(
        f"  peers receive {(metric(servers, received) - before[0]) / written:.2f} times the journal"
    )


def measure_move(cluster: LocalCluster, trainer: Trainer) -> None:
    # These ids are in every shard, so their lookup waits whenever any shard is held.
    probe = functools.partial(trainer.table.lookup, np.arange(256))
    with repeating(trainer.step) as times, repeating(probe, 0.01) as probes:
        time.sleep(2)
        quiet = len(times)
        cluster.start("new")
        while True:
            servers = {row["name"]: row["shards"] for row in cluster.status()["cluster"]["servers"]}
            if max(servers.values()) <= servers["new"] + 1 and servers["new"] >= 3:
                break
            time.sleep(0.5)
    steps = 1000 * np.diff(times)
    print(
        f"  a server joins, and takes {servers['new']} shards: the longest hold is "
        f"{1000 * np.diff(probes).max():.0f} ms at most; the longest step took "
        f"{steps[quiet:].max():.0f} ms; the median before was {np.median(steps[:quiet]):.0f} ms"
    )


def measure_failover(cluster: LocalCluster, trainer: Trainer) -> None:
    with repeating(trainer.step) as times:
        time.sleep(2)
        killed = time.monotonic()
        cluster.destroy("s1")
        steps = len(times)
        while len(times) < steps + 2:
            time.sleep(0.1)
    resumed = times[int(np.diff(times).argmax()) + 1]
    print(f"  a server is killed and wiped: training resumes after {resumed - killed:.1f} s")
    cluster.start("s1")
    while cluster.command("status", "--check").returncode != 0:
        time.sleep(0.5)


def measure(servers: int, rows: int, faults: bool) -> None:
    print(f"{servers} server(s), {rows:,} rows", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="embank-bench-") as folder,
        LocalCluster(Path(folder), servers) as cluster,
        embank.connect(cluster.address) as client,
    ):
        trainer = Trainer(fill_at_random(client, rows, DIM), BATCH)
        client.checkpoint("filled")
        cluster.await_protection()
        os.sync()
        if rows == LARGE:
            measure_cpu(cluster, trainer)
        if faults:
            measure_failover(cluster, trainer)
            measure_move(cluster, trainer)
        trainer.check()


if __name__ == "__main__":
    measure(6, SMALL, faults=True)
    measure(6, LARGE, faults=True)
    measure(3, LARGE, faults=False)
    measure(1, LARGE, faults=False)
