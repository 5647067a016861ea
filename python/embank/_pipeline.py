"""A client's work on other threads."""

from __future__ import annotations

import atexit
import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_LOOKUPS = 4
_MOST_THREADS = 512


class _UpdateFuture(futures.Future[None]):
    """Records whether anyone has asked for its outcome, so that no error goes unseen."""

    told = False

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self.told = True
        return error

    def raise_if_untold(self) -> None:
        if not self.told:
            self.result()


class Pipeline:
    """Thread-safe. Its threads start when they are first needed, and Python waits for them."""

    def __init__(self) -> None:
        self._reads = futures.ThreadPoolExecutor(_MOST_LOOKUPS, "embank lookup")
        # One writes at a time, but a future's callback may hold its thread while it waits.
        self._writes = futures.ThreadPoolExecutor(_MOST_THREADS, "embank update")
        self._fan = futures.ThreadPoolExecutor(_MOST_THREADS, "embank call")
        self._lock = threading.RLock()
        self._last: _UpdateFuture | None = None

    def read(self, work: Callable[[], _Result]) -> futures.Future[_Result]:
        return self._reads.submit(work)

    def write(self, work: Callable[[], None]) -> futures.Future[None]:
        """Waits for the previous write to end, starts `work` in the background, and returns."""
        future = _UpdateFuture()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                work()
            except Exception as error:
                atexit.register(future.raise_if_untold)
                future.set_exception(error)
            else:
                future.set_result(None)

        with self._lock:
            self.flush()
            self._writes.submit(run)
            self._last = future
        return future

    def flush(self) -> None:
        """Waits for the last write, and raises its error unless someone has seen that."""
        with self._lock:
            last = self._last
            if last is not None:
                last.raise_if_untold()

    def each(self, work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
        """Works on all items at once, and returns or raises only when all have ended."""
        if len(items) == 1:
            return [work(items[0])]
        started = []
        # Python takes no more tasks once it is exiting, though it waits for the last update.
        with contextlib.suppress(RuntimeError):
            for item in items:
                started.append(self._fan.submit(work, item))
        try:
            rest = [work(item) for item in items[len(started) :]]
        finally:
            futures.wait(started)
        return [future.result() for future in started] + rest

    def close(self) -> None:
        for executor in (self._reads, self._writes, self._fan):
            executor.shutdown(wait=False)
