"""What calls raise."""


class Error(Exception):
    """The base of all of Embank's errors."""

    # The update may still take effect, and the message says so.
    _in_doubt = False

    def _note_in_doubt(self) -> None:
        if not self._in_doubt:
            self._in_doubt = True
            self.args = (f"{self}; the update may still take effect",)


class InvalidArgument(Error, ValueError):
    """The input is wrong. Nothing has changed."""


class NotFound(Error):
    """There is no such table, namespace or checkpoint."""


class AlreadyExists(Error):
    """The name is taken: by a checkpoint, or by a table with another definition."""


class FailedPrecondition(Error):
    """The client or the store is in no state for the call, and a retry would not help."""


class StartAgain(FailedPrecondition):
    """The changes since a cursor are not known, or a table was replaced or restored in mid-call."""


class Unavailable(Error):
    """The server did not take the call in time. An update may still take effect."""


class ResourceExhausted(Error):
    """The server's disk is full, or one of its limits is reached."""


class PermissionDenied(Error):
    """The caller or the server lacks a permission."""


class DataLoss(Error):
    """Stored data is damaged or missing."""
