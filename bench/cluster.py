"""Measures the traffic, the CPU for each row and the cost of a table on a loopback cluster."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from pathlib import Path

import embank
from contenders import cpu_seconds, fill_at_random, metric
from local_cluster import LocalCluster
from trainer import Trainer

DIM = 64
ROWS = 2**21  # With Adagrad's slot, that is 1 GiB of floats.
BATCH = 4096
SECONDS = 5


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


def measure_creation(cluster: LocalCluster) -> None:
    with embank.connect(cluster.address, namespace="many") as client:
        times = []
        for number in range(1000):
            start = time.perf_counter()
            client.create_table(f"t{number}", 8)
            times.append(1000 * (time.perf_counter() - start))
    first, last = statistics.median(times[:100]), statistics.median(times[-100:])
    print(f"  creating 1,000 tables: {first:.1f} ms each at first, and {last:.1f} ms at the end")


def measure(servers: int) -> None:
    print(f"{servers} server(s)", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="embank-bench-") as folder,
        LocalCluster(Path(folder), servers) as cluster,
        embank.connect(cluster.address) as client,
    ):
        trainer = Trainer(fill_at_random(client, ROWS, DIM), BATCH)
        client.checkpoint("filled")
        cluster.await_protection()
        os.sync()
        measure_cpu(cluster, trainer)
        trainer.check()
        client.drop_namespace(client.namespace)
        cluster.await_protection()
        measure_creation(cluster)


if __name__ == "__main__":
    for count in (6, 3, 1):
        measure(count)
