"""What calls raise."""


class Error(Exception):
    """The base of all of Embank's errors."""

    # The update may have reached some shards and not others, and the message says so.
    _partly_applied = False

    def _note_partly_applied(self) -> None:
        if not self._partly_applied:
            self._partly_applied = True
            self.args = (f"{self}; the update may have reached some shards",)


class InvalidArgument(Error, ValueError):
    """The input is wrong. Nothing has changed."""


class NotFound(Error):
    """There is no such table, namespace or checkpoint."""


class AlreadyExists(Error):
    """The name is taken: by a checkpoint, or by a table with another definition."""


class FailedPrecondition(Error):
    """The client or the store is in no state for the call, and a retry would not help."""


class Unavailable(Error):
    """The server did not take the call in time. An update may have reached some shards."""


class ResourceExhausted(Error):
    """The server's disk is full, or one of its limits is reached."""


class PermissionDenied(Error):
    """The caller or the server lacks a permission."""


class DataLoss(Error):
    """Stored data is damaged or missing."""
