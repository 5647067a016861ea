"""A client's work on other threads, and the order in which it takes effect."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable
from concurrent import futures
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar

from embank._kept import Kept

if TYPE_CHECKING:
    from embank._transaction import Sent

_Result = TypeVar("_Result")

# The update that a lookup has to show, unless that one is acknowledged.
Predecessor: TypeAlias = "Kept | Sent | None"


class Progress(Protocol):
    """How an update in the background lets later calls begin before it is acknowledged."""

    def note_sent(self, sent: Sent) -> None:
        """Lookups may follow."""

    def note_applied(self, kept: Kept) -> None:
        """Lookups and updates may follow."""


# Takes the update before it, if that is not acknowledged.
_Write = Callable[[Kept | None, Progress], None]

_MOST_LOOKUPS = 4
_MOST_THREADS = 512


class _UpdateFuture(futures.Future[None]):
    """Records whether anyone has asked for its outcome, so that no error goes unseen."""

    def __init__(self) -> None:
        super().__init__()
        self.told = False
        self._kept: Kept | None = None
        self._sent: Sent | None = None
        self._may_be_read = threading.Event()
        self._may_be_followed = threading.Event()
        self.set_running_or_notify_cancel()
        self.add_done_callback(_UpdateFuture._let_calls_follow)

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

    @property
    def has_failed(self) -> bool:
        return self.done() and super().exception() is not None

    def note_sent(self, sent: Sent) -> None:
        self._sent = sent
        self._may_be_read.set()

    def note_applied(self, kept: Kept) -> None:
        self._kept = kept
        self._let_calls_follow(self)

    def await_readable(self) -> Predecessor:
        """Like `await_applied`, but a transaction need only be sent."""
        if not self._may_be_read.is_set():
            self._may_be_read.wait()
        return None if self.done() else self._kept or self._sent

    def await_applied(self) -> Kept | None:
        """Waits until it is applied or has failed. Returns it unless this future is done."""
        if not self._may_be_followed.is_set():
            self._may_be_followed.wait()
        return None if self.done() else self._kept

    @staticmethod
    def _let_calls_follow(future: Any) -> None:
        future._may_be_read.set()
        future._may_be_followed.set()


class _Lookup(Generic[_Result]):
    """A lookup in the background. It runs once, on the first thread that needs it to be over.

    So a call that must follow it does not depend on the threads for lookups, which the callbacks of
    futures may all be holding.
    """

    def __init__(self, work: Callable[[Predecessor], _Result], after: _UpdateFuture | None) -> None:
        self._work: Callable[[Predecessor], _Result] | None = work  # None once it has run.
        self._after = after
        self._lock = threading.Lock()
        self._outcome: futures.Future[_Result] = futures.Future()

    def finish(self) -> None:
        with self._lock:
            if self._work is None:
                return
            after = None if self._after is None else self._after.await_readable()
            try:
                self._outcome.set_result(self._work(after))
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

    To follow an update is to wait until it is applied, or for a lookup behind a transaction, until
    that is sent. Its future is done when it is acknowledged, and never before the futures of
    earlier updates.

    Thread-safe. Its threads start when they are first needed, and Python waits for them.
    """

    def __init__(self) -> None:
        self._reads = futures.ThreadPoolExecutor(_MOST_LOOKUPS, "embank lookup")
        self._prefetches = futures.ThreadPoolExecutor(_MOST_LOOKUPS, "embank prefetch")
        # An update holds its thread until it is acknowledged, and then runs its future's callbacks.
        self._writes = futures.ThreadPoolExecutor(_MOST_THREADS, "embank update")
        self._lock = threading.RLock()
        self._last: _UpdateFuture | None = None
        self._unchecked: list[_UpdateFuture] = []  # Those that may have an error to raise.
        self._lookups: set[_Lookup[Any]] = set()  # Those whose futures are not done.

    def read(self, work: Callable[[Predecessor], _Result]) -> futures.Future[_Result]:
        lookup = _Lookup(work, self._last)
        future = self._reads.submit(lookup.result)
        self._lookups.add(lookup)
        future.add_done_callback(lambda _: self._lookups.discard(lookup))
        return future

    def prefetch(self, work: Callable[[], None]) -> futures.Future[None]:
        """For work that changes no result, and so has no place in the order."""
        return self._prefetches.submit(work)

    def write(self, work: _Write) -> futures.Future[None]:
        """Waits until the previous write is applied, and starts `work` in the background."""
        future = _UpdateFuture()

        def run(lookups: set[_Lookup[Any]], last: _UpdateFuture | None, kept: Kept | None) -> None:
            try:
                try:
                    _finish_all(lookups)
                    work(kept, future)
                finally:
                    _wait_for(last)
            except Exception as error:
                atexit.register(future.raise_if_untold)
                future.set_exception(error)
            else:
                future.set_result(None)

        with self._lock:
            kept = None if self._last is None else self._last.await_applied()
            # A failure reaches every later update that has a receipt, and so the last.
            if kept is None or kept.error is not None:
                self._flush_writes()
                kept = None
            self._writes.submit(run, self._lookups.copy(), self._last, kept)
            self._last = future
            running = [one for one in self._unchecked if not one.done() or one.has_failed]
            self._unchecked = [*running, future]
        return future

    def await_readable(self) -> Predecessor:
        """Waits until a lookup may follow the last write."""
        last = self._last
        return None if last is None else last.await_readable()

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
        self._flush_writes()

    def _flush_writes(self) -> None:
        """The updates after a failed one fail with it, so one error is raised for them all."""
        with self._lock:
            if not (checked := self._unchecked):
                return
            _wait_for(checked[-1])
            # A signal's handler may have started another meanwhile.
            self._unchecked = [one for one in self._unchecked if one not in checked]
            untold = [one for one in checked if one.has_failed and not one.told]
            for future in untold:
                future.told = True
            if untold:
                untold[0].result()

    def close(self) -> None:
        for executor in (self._reads, self._prefetches, self._writes):
            executor.shutdown(wait=False)
