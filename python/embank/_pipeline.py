"""A client's work on other threads, and the order in which it takes effect."""

from __future__ import annotations

import atexit
import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any, Generic, TypeVar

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


class _Lookup(Generic[_Result]):
    """A lookup in the background. It runs once, on the first thread that needs it to be over.

    So a call that must follow it does not depend on the threads for lookups, which the callbacks of
    futures may all be holding.
    """

    def __init__(self, work: Callable[[], _Result], after: _UpdateFuture | None) -> None:
        self._work: Callable[[], _Result] | None = work  # None once it has run.
        self._after = after
        self._lock = threading.Lock()
        self._outcome: futures.Future[_Result] = futures.Future()

    def finish(self) -> None:
        with self._lock:
            if self._work is None:
                return
            _wait_for(self._after)
            try:
                self._outcome.set_result(self._work())
            except Exception as error:
                self._outcome.set_exception(error)
            self._work = None

    def result(self) -> _Result:
        self.finish()
        return self._outcome.result()


def _finish_all(lookups: set[_Lookup[Any]]) -> None:
    for lookup in lookups:
        lookup.finish()


def _wait_for(update: _UpdateFuture | None) -> None:
    """Leaves its error for the next flush to raise."""
    if update is not None and not update.done():
        futures.wait([update])


class Pipeline:
    """Each lookup follows the updates that were started before it, and each update all calls.

    Thread-safe. Its threads start when they are first needed, and Python waits for them.
    """

    def __init__(self) -> None:
        self._reads = futures.ThreadPoolExecutor(_MOST_LOOKUPS, "embank lookup")
        self._prefetches = futures.ThreadPoolExecutor(_MOST_LOOKUPS, "embank prefetch")
        # One writes at a time, but a future's callback may hold its thread while it waits.
        self._writes = futures.ThreadPoolExecutor(_MOST_THREADS, "embank update")
        self._fan = futures.ThreadPoolExecutor(_MOST_THREADS, "embank call")
        self._lock = threading.RLock()
        self._last: _UpdateFuture | None = None
        self._lookups: set[_Lookup[Any]] = set()  # Those whose futures are not done.

    def read(self, work: Callable[[], _Result]) -> futures.Future[_Result]:
        lookup = _Lookup(work, self._last)
        future = self._reads.submit(lookup.result)
        self._lookups.add(lookup)
        future.add_done_callback(lambda _: self._lookups.discard(lookup))
        return future

    def prefetch(self, work: Callable[[], None]) -> futures.Future[None]:
        """For work that changes no result, and so has no place in the order."""
        return self._prefetches.submit(work)

    def write(self, work: Callable[[], None]) -> futures.Future[None]:
        """Waits for the previous write to end, starts `work` in the background, and returns."""
        future = _UpdateFuture()
        future.set_running_or_notify_cancel()

        def run(lookups: set[_Lookup[Any]]) -> None:
            try:
                _finish_all(lookups)
                work()
            except Exception as error:
                atexit.register(future.raise_if_untold)
                future.set_exception(error)
            else:
                future.set_result(None)

        with self._lock:
            self._flush_write()
            self._writes.submit(run, self._lookups.copy())
            self._last = future
        return future

    def await_write(self) -> None:
        """Waits for the last write, whatever its outcome."""
        _wait_for(self._last)

    def flush(self) -> None:
        """Waits for all reads and writes, and raises a write's error unless someone has seen it."""
        if lookups := self._lookups.copy():
            # Not on this thread, where a signal's handler could raise inside a lookup, or call the
            # client and wait for that lookup for ever.
            try:
                finishing = self._writes.submit(_finish_all, lookups)
            except RuntimeError:  # Python takes no more tasks once it is exiting.
                _finish_all(lookups)
            else:
                finishing.result()
        self._flush_write()

    def _flush_write(self) -> None:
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
        for executor in (self._reads, self._prefetches, self._writes, self._fan):
            executor.shutdown(wait=False)
