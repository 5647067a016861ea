"""Measures a follower's lag and cost, and what it takes to fetch a few changes.

docs/performance.md has the method.
"""

from __future__ import annotations

import contextlib
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import embank
from contenders import fill_at_random
from trainer import Trainer, repeating

ROWS, DIM, BATCH = 10_000_000, 16, 4096
MEMORY = "4GiB"
SECONDS, ROUNDS = 10, 3
CHANGED = 1000
PROBE_SECONDS = 0.02


def seconds_to_fetch(table: embank.Table) -> float:
    assert table.vocabulary_size is not None
    [cursor] = [chunk["cursor"] for chunk in table.changes_chunks() if "cursor" in chunk]
    random, times = np.random.default_rng(3), []
    for _ in range(50):
        ids = random.choice(table.vocabulary_size, CHANGED, replace=False)
        table.update(ids, np.ones((CHANGED, DIM), np.float32))
        start = time.monotonic()
        changes = table.changes(since=cursor)
        times.append(time.monotonic() - start)
        if not np.array_equal(changes["ids"], np.sort(ids)):
            raise SystemExit("error: the changes are not the rows that were updated")
        cursor = changes["cursor"]
    return statistics.median(times)


def steps_a_second(trainer: Trainer, pause: float) -> float:
    with repeating(trainer.step, pause) as times:
        time.sleep(SECONDS)
    return (len(times) - 1) / (times[-1] - times[0])


class Probe:
    """Writes the time into a row of the trainer's table, and reads it from the copy."""

    def __init__(self, table: embank.Table, copy: embank.Table) -> None:
        self._table, self._copy = table, copy
        self._written: list[float] = []
        self.lags: list[float] = []

    def __call__(self) -> None:
        self._written.append(time.monotonic())
        self._table.load(np.full((1, DIM), len(self._written), np.float32), ids=[ROWS])
        self._read()

    def finish(self) -> None:
        while len(self.lags) < len(self._written):
            time.sleep(PROBE_SECONDS)
            self._read()

    def _read(self) -> None:
        seen = int(self._copy.lookup([ROWS])[0, 0])
        self.lags += [
            time.monotonic() - written for written in self._written[len(self.lags) : seen]
        ]


@contextlib.contextmanager
def stopped(process: subprocess.Popen[bytes]) -> Iterator[None]:
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def measure_follower(source: embank.Server, table: embank.Table, folder: Path) -> None:
    trainer = Trainer(table, BATCH)
    table.resize(ROWS + 1)  # For the probe's row, which the trainer leaves alone.
    table.load(np.zeros((1, DIM), np.float32), ids=[ROWS])
    full = steps_a_second(trainer, 0)
    pause = 4 / full
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(embank.serve(folder, memory=MEMORY))
        reader = stack.enter_context(embank.connect(target.address))
        words = [source.binary, "follow", "--from", source.address, "--server", target.address]
        start = time.monotonic()
        subprocess.run([*words, "--once"], check=True)
        print(f"The first copy takes {time.monotonic() - start:.0f} s.")
        follower = stack.enter_context(subprocess.Popen(words))
        stack.callback(follower.kill)
        copy = reader.table("t")

        def await_copy() -> None:
            sample = np.arange(0, ROWS, 997)
            while not np.array_equal(copy.lookup(sample), table.lookup(sample)):
                time.sleep(0.2)
            time.sleep(2)

        alone, followed = [], []
        probe = Probe(table, copy)
        for _ in range(ROUNDS):
            await_copy()
            followed.append(steps_a_second(trainer, pause))
            with repeating(probe, PROBE_SECONDS):
                steps_a_second(trainer, pause)
            probe.finish()
            with stopped(follower):
                alone.append(steps_a_second(trainer, pause))
        await_copy()
    paced, median, p99 = statistics.median(alone), *np.percentile(probe.lags, [50, 99])
    print(
        f"At full speed the trainer takes {full * BATCH / 1e6:.2f} M rows/s, and with pauses "
        f"{paced * BATCH / 1e6:.2f}.\nWith a follower it keeps "
        f"{statistics.median(followed) / paced:.1%} of that.\n"
        f"The lag is {median:.2f} s at the median and {p99:.2f} s at p99."
    )


def main() -> None:
    for rows in (ROWS // 10, ROWS):
        with (
            tempfile.TemporaryDirectory(prefix="embank-bench-") as folder,
            embank.serve(Path(folder, "trainer"), memory=MEMORY) as server,
            embank.connect(server.address) as client,
        ):
            table = fill_at_random(client, rows, DIM)
            took = 1000 * seconds_to_fetch(table)
            print(
                f"Fetching {CHANGED:,} changes from {rows:,} rows takes {took:.1f} ms.", flush=True
            )
            if rows == ROWS:
                measure_follower(server, table, Path(folder, "serving"))


if __name__ == "__main__":
    main()
