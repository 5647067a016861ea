"""Decides whether a call is retried, when, and at which server.

src/client/connection.cc follows the same rules, and tests/python/test_client_retries.py holds both
clients to them.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import grpc

from embank import _lane, errors
from embank._servers import Link

if TYPE_CHECKING:
    from embank._connection import Connection

FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.25
# gRPC overflows on deadlines that are much further off.
LONGEST_ATTEMPT = 30 * 86_400.0

# A server that shuts down cancels the calls that it does not finish.
_TRANSIENT = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
}


class WriterExpired(errors.FailedPrecondition):
    """The server no longer knows the writer. This attempt has changed nothing."""


_ERRORS: dict[grpc.StatusCode, type[errors.Error]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidArgument,
    grpc.StatusCode.NOT_FOUND: errors.NotFound,
    grpc.StatusCode.ALREADY_EXISTS: errors.AlreadyExists,
    grpc.StatusCode.FAILED_PRECONDITION: errors.FailedPrecondition,
    grpc.StatusCode.ABORTED: WriterExpired,
    grpc.StatusCode.OUT_OF_RANGE: errors.StartAgain,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.ResourceExhausted,
    grpc.StatusCode.PERMISSION_DENIED: errors.PermissionDenied,
    grpc.StatusCode.UNAUTHENTICATED: errors.PermissionDenied,
    grpc.StatusCode.DATA_LOSS: errors.DataLoss,
}


def _is_in_doubt(error: grpc.RpcError) -> bool:
    """Whether the server has marked the error as that of an update that may take effect."""
    if isinstance(error, _lane.Failure):
        return error.in_doubt
    # The stubs give the pairs a type of their own, which cannot be unpacked.
    trailers: Any = error.trailing_metadata() or ()
    return any(key == "embank-in-doubt" for key, _ in trailers)


class Attempts:
    """The state of one call across its retries."""

    def __init__(
        self, connection: Connection, side_effect: str = "", to: str | None = None
    ) -> None:
        """`side_effect` is added to the call's error if an attempt may have taken effect."""
        self._connection = connection
        self._side_effect = side_effect
        self.to = to
        self._last_errors: dict[str, str] = {}  # By address.
        self._with_other_store: set[str] = set()  # Addresses that have answered with another store.
        self.may_have_applied = False  # An attempt has failed in a way that hides its effect.
        self.has_advanced = False  # If this attempt fails, the timeout starts anew from then.
        self.note_progress()

    def note_progress(self) -> None:
        """The timeout limits the time without progress, and not the length of a stream."""
        self._deadline = time.monotonic() + self._connection.timeout
        self._pause = FIRST_PAUSE

    def start(self, extra_seconds: float = 0) -> float:
        """Chooses the `link` for the next attempt, and returns the time that this has."""
        self._connection.check_usable()
        self.link: Link = self._connection.servers.link(self.to)
        return min(self._deadline - time.monotonic() + extra_seconds, LONGEST_ATTEMPT)

    def recover(self, error: grpc.RpcError) -> None:
        """Waits before the next attempt, or raises if there is to be none."""
        details = error.details() or error.code().name
        if self._has_met_other_store(error):
            if self.link.address not in self._with_other_store:
                # Other addresses, if there are any, may still lead to the right store.
                self._with_other_store.add(self.link.address)
                self._connection.servers.note_failure(self.link)
                return
            details = f"{self.link.address}: {details}"
        if error.code() not in _TRANSIENT:
            note = self._side_effect if self.may_have_applied else ""
            failure = _ERRORS.get(error.code(), errors.Error)(details + note)
            failure._in_doubt = _is_in_doubt(error)
            if isinstance(failure, errors.InvalidArgument | errors.NotFound):
                # The namespace may have been created again with another number of shards.
                self._connection.servers.forget_map()
            raise failure from None
        self.may_have_applied = True
        if self.has_advanced:
            self.has_advanced = False
            self.note_progress()
        self._connection.servers.note_failure(self.link)
        # Running out of time says less than what the server said before.
        if (
            error.code() != grpc.StatusCode.DEADLINE_EXCEEDED
            or self.link.address not in self._last_errors
        ):
            self._last_errors[self.link.address] = details
        if time.monotonic() + self._pause >= self._deadline:
            details = "; ".join(dict.fromkeys(self._last_errors.values()))
            raise errors.Unavailable(
                f"the server at {', '.join(self._last_errors)} did not take the call within "
                f"{self._connection.timeout:g} s ({details}); check that it is running, or raise "
                f"the timeout{self._side_effect}"
            ) from None
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def error_of_update(self, error: Exception) -> Exception:
        """The error, marked as in doubt if an attempt may have taken effect."""
        if not (self.may_have_applied and isinstance(error, errors.Error)):
            return error
        if isinstance(error, WriterExpired):
            # Sending the update again under a new writer could apply it twice.
            error = errors.FailedPrecondition(
                "the server cannot tell whether an earlier attempt at this update was "
                f"applied ({error})"
            )
        error._note_in_doubt()
        return error

    def _has_met_other_store(self, error: grpc.RpcError) -> bool:
        return (
            error.code() == grpc.StatusCode.FAILED_PRECONDITION
            and isinstance(error, grpc.Call)
            and not self.link.pin.accepts_server_of(error)
        )
