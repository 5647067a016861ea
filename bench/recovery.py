"""Measures how long training stands still in a restart, a failover and a move.

docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import embank
from contenders import fill_at_random
from local_cluster import LocalCluster
from trainer import Trainer, repeating

BATCH = 4096
# Long enough for the journals to reach the size at which snapshots trim them.
TRAINING_SECONDS = 25
# Speed is taken over windows of this many seconds, and is full at this share of the earlier one.
WINDOW, FULL = 3, 0.8
LONGEST_WAIT = 90


def disturb(trainer: Trainer, fault: Callable[[], object], label: str) -> None:
    with repeating(trainer.step) as times:
        time.sleep(TRAINING_SECONDS)
        began = time.monotonic()
        steps = len(times)
        usual = steps / (began - times[0])
        fault()
        while len(times) < steps + 2:
            time.sleep(0.05)
        # The step that was under way may have ended by itself.
        resumed = times[steps + int(np.diff(times[steps - 1 : steps + 2]).argmax())]
        full = f"not within {LONGEST_WAIT}"
        for start in np.arange(resumed, began + LONGEST_WAIT, 0.5):
            time.sleep(max(start + WINDOW - time.monotonic(), 0))
            if sum(start < end <= start + WINDOW for end in times) >= FULL * usual * WINDOW:
                full = f"after {start - began:.1f}"
                break
    print(
        f"  {label}: the next step ends after {resumed - began:.1f} s, and the speed of "
        f"{usual * BATCH / 1e6:.2f} M rows/s is back {full} s",
        flush=True,
    )


def measure_restart(folder: Path) -> None:
    print("one server, 50,000,000 rows of width 8", flush=True)
    with embank.serve(folder) as server, embank.connect(server.address, timeout=300) as client:
        trainer = Trainer(fill_at_random(client, 50_000_000, 8), BATCH)

        def restart() -> None:
            server.kill()
            server.restart()

        for _ in range(3):
            disturb(trainer, restart, "killed and started")
        trainer.check()


def measure_move(cluster: LocalCluster, trainer: Trainer, name: str) -> None:
    # These ids are in every shard, so their lookup waits whenever any shard is held.
    probe = functools.partial(trainer.table.lookup, np.arange(256))
    with repeating(trainer.step), repeating(probe, 0.01) as probes:
        time.sleep(2)
        quiet = len(probes)
        cluster.start(name)
        shards = 0
        while shards < 3:
            time.sleep(0.5)
            servers = cluster.status()["cluster"]["servers"]
            shards = next(row["shards"] for row in servers if row["name"] == name)
        time.sleep(1)
    waits = 1000 * np.diff(probes)
    print(
        f"  a new server takes {shards} shards: the longest wait of a lookup is "
        f"{waits[quiet:].max():.0f} ms, and was {waits[:quiet].max():.0f} ms before",
        flush=True,
    )


def measure_cluster(folder: Path, gibibytes: float) -> None:
    print(f"six servers, {gibibytes} GiB of floats", flush=True)
    with LocalCluster(folder, 6) as cluster, embank.connect(cluster.address, timeout=300) as client:
        trainer = Trainer(fill_at_random(client, int(gibibytes * 2**21), 64), BATCH)
        cluster.await_protection()
        # Nothing reads the disk of a dead server, so it need not be wiped.
        disturb(trainer, cluster.servers["s1"].kill, "a server is killed")
        cluster.start("s1")
        cluster.await_protection()
        measure_move(cluster, trainer, "s6")
        trainer.check()


MEASUREMENTS: dict[str, Callable[[Path], None]] = {
    "restart": measure_restart,
    "small": functools.partial(measure_cluster, gibibytes=0.5),
    "large": functools.partial(measure_cluster, gibibytes=5),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASUREMENTS))
    for name in parser.parse_args().names or MEASUREMENTS:
        with tempfile.TemporaryDirectory(prefix="embank-bench-") as scratch:
            MEASUREMENTS[name](Path(scratch))
