"""Sends a background update so that later calls can follow it before it is on the disk."""

from __future__ import annotations

import copy
from collections.abc import Callable

from embank._connection import Connection
from embank._kept import Kept
from embank._wire import Request
from embank.v1 import embank_pb2

_ANSWER_EARLY = embank_pb2.UpdateRequest(answer_early=True).SerializeToString()


def send_early(
    connection: Connection,
    request: Request,
    to: str | None,
    previous: Kept | None,
    note_applied: Callable[[Kept], None],
) -> None:
    """Returns when the update is acknowledged. If it gets a receipt, `note_applied` comes first."""
    kept = connection.kept
    early = Request(request.common + _ANSWER_EARLY, request.features)

    def send(writer: embank_pb2.Writer) -> Kept | None:
        response = connection.update([early], to, writer, after=previous)
        if not response.HasField("receipt"):
            return None
        update, same_writer = Kept(to, response.receipt), copy.copy(writer)
        kept.add(
            update, previous, lambda: connection.update([request], to, same_writer, is_resent=True)
        )
        return update

    kept.await_room()
    if previous is not None:
        previous.refuse_successor_if_failed()
    if (update := connection.with_writer(1, send, kept.idle_writers)) is not None:
        note_applied(update)
        kept.await_acknowledgement(update, connection.confirm)
