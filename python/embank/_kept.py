"""Updates that a server has applied and not acknowledged yet. See Receipt in embank.proto."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

from embank.errors import Error, FailedPrecondition, StartAgain
from embank.v1 import embank_pb2

# Each is one message of at most 8 MiB, so this bounds their bytes too.
_MOST_KEPT = 8


class Kept:
    """An update with a receipt. It has ended once it is acknowledged or has an `error`."""

    def __init__(self, to: str | None, receipt: embank_pb2.Receipt) -> None:
        self.to = to
        self.receipt = receipt.SerializeToString()
        self.error: Exception | None = None
        self.ended = threading.Event()

    def refuse_successor_if_failed(self) -> None:
        """An update that was started before this one's failure could be known fails with it."""
        if self.error is not None:
            raise FailedPrecondition(
                "the update was given up because an earlier one in the background has failed; "
                "that one's future has the reason"
            )


class KeptUpdates:
    """A client's, oldest first. One thread adds at a time, and any number wait."""

    def __init__(self) -> None:
        # They are not shared with other calls: after a restart, the server would take a higher
        # sequence number to mean that the kept updates are applied.
        self.idle_writers: list[embank_pb2.Writer] = []
        self._resends: dict[Kept, Callable[[], object]] = {}
        self._is_confirming = False
        self._changed = threading.Condition()

    def await_room(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._resends) < _MOST_KEPT)

    def add(self, update: Kept, previous: Kept | None, resend: Callable[[], object]) -> None:
        """`resend` sends the update again, and returns when it is acknowledged."""
        with self._changed:
            self._resends[update] = resend
            if previous is not None and previous.error is not None:
                self._fail_all(previous.error)

    def await_acknowledgement(self, update: Kept, confirm: Callable[[Kept], object]) -> None:
        """Raises the update's error. `confirm` returns when an update's receipt is acknowledged.

        Of the threads that wait, one at a time confirms the latest update, and so all before it.
        """
        with self._changed:
            self._changed.wait_for(lambda: update.ended.is_set() or not self._is_confirming)
            resends = {} if update.ended.is_set() else self._resends.copy()
            self._is_confirming |= bool(resends)
        if resends:
            self._confirm(resends, confirm)
        if update.error is not None:
            raise update.error

    def _confirm(
        self, resends: dict[Kept, Callable[[], object]], confirm: Callable[[Kept], object]
    ) -> None:
        updates = list(resends)
        try:
            try:
                confirm(updates[-1])
            except StartAgain:  # The server has restarted since it gave the receipt.
                for update, resend in resends.items():
                    resend()
                    self._end([update])
            else:
                self._end(updates)
        except Exception as error:
            self._fail_all(error)
        finally:
            with self._changed:
                self._is_confirming = False
                self._changed.notify_all()

    def _fail_all(self, error: Exception) -> None:
        if isinstance(error, Error):
            error._note_in_doubt()
        with self._changed:
            self.idle_writers = []  # A call in progress returns its writer to the former list.
            self._end(list(self._resends), error)

    def _end(self, updates: Sequence[Kept], error: Exception | None = None) -> None:
        with self._changed:
            for update in updates:
                del self._resends[update]
                update.error = error
                update.ended.set()
            self._changed.notify_all()
