"""A training job for the measurements that disturb one."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import embank


class Trainer:
    """Counts how often it has named each row."""

    def __init__(self, table: embank.Table, batch: int) -> None:
        assert table.vocabulary_size is not None
        self.table = table
        self.counts = np.zeros(table.vocabulary_size, np.uint32)
        self._gradients = np.full((batch, table.dim), 0.01, np.float32)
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
        sample = np.arange(0, len(self.counts), len(self.counts) // 30_011 + 1)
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
