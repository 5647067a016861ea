"""Sends the calls of one update so that it takes effect whole or not at all."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from embank._connection import Connection
from embank._routes import Routes
from embank._wire import Request, update_scope
from embank.errors import Unavailable
from embank.v1 import embank_pb2

_MOST_ATTEMPTS = 100


class Sent(NamedTuple):
    """A transaction of one message that is on its way. See `including` in embank.proto."""

    routes: Routes
    asked: Sequence[int]
    writer: bytes
    ended: threading.Event


class Calls(NamedTuple):
    """So many calls, in turn, by each of the `asked` routes.

    If that is more than one in all, they go through both phases of a Transaction.
    """

    connection: Connection
    routes: Routes
    asked: Sequence[int]
    turns: int
    # For each asked route, the messages of a turn's call, without scope, writer and transaction.
    messages: Callable[[int], Sequence[Sequence[Request]]]

    def send(self) -> None:
        self.connection.with_writer(self.turns, self._send_under)

    def send_followed(self, note_sent: Callable[[Sent], None]) -> None:
        """`send`, which lets lookups follow at once if they can include this update."""
        if self.turns > 1 or self.connection.replica is not None:
            return self.send()
        ended = threading.Event()

        def send(writer: embank_pb2.Writer) -> None:
            note_sent(Sent(self.routes, self.asked, writer.SerializeToString(), ended))
            self._send_under(writer)

        try:
            self.connection.with_writer(1, send)
        finally:
            ended.set()

    @property
    def is_one_message(self) -> bool:
        return self.turns == len(self.asked) == 1 and self.connection.replica is None

    def sole_message(self) -> tuple[Request, str | None]:
        """If there is just one: the message without its writer, and the server that it goes to."""
        (((message,), to),) = self._addressed(self.messages(0), b"")
        return message, to

    def _send_under(self, writer: embank_pb2.Writer) -> None:
        if self.turns == len(self.asked) == 1:
            self.connection.update(*self._addressed(self.messages(0), b"")[0], writer)
            return
        header = embank_pb2.UpdateRequest(writer=writer)
        header.transaction.messages = self.turns
        if len(self.asked) < len(self.routes.routes):
            for number in self.asked:
                header.transaction.shards.MergeFromString(self.routes.routes[number].only)
        for attempt in range(_MOST_ATTEMPTS):
            header.transaction.attempt = attempt
            if self._attempt(header, writer.sequence):
                return
        raise Unavailable(
            f"the shards have refused the update {_MOST_ATTEMPTS} times; see `embank status`"
        )

    def _attempt(self, header: embank_pb2.UpdateRequest, first_sequence: int) -> bool:
        """Whether the update is applied."""
        transaction = header.transaction
        transaction.commit = False
        for turn in range(self.turns):
            transaction.message, header.writer.sequence = turn, first_sequence + turn
            if not self._call_all(header, self.messages(turn)):
                return False
        transaction.message, transaction.commit, header.writer.sequence = 0, True, first_sequence
        return self._call_all(header, [[Request(b"", [])]] * len(self.asked))

    def _call_all(
        self, header: embank_pb2.UpdateRequest, messages: Sequence[Sequence[Request]]
    ) -> bool:
        """Makes one call by each route, and returns whether the attempt can go on."""
        parts = self._addressed(messages, header.SerializeToString())
        answers = self.connection.update_at_each(parts, is_commit=header.transaction.commit)
        digests = {answer.digest for answer in answers} - {0}
        return len(digests) <= 1 and not any(answer.refused for answer in answers)

    def _addressed(
        self, messages: Sequence[Sequence[Request]], header: bytes
    ) -> list[tuple[list[Request], str | None]]:
        """Each route's messages, the first with its scope and the header, and its server."""
        namespace, generation = self.connection.namespace, self.connection.generation
        parts = []
        for number, (first, *others) in zip(self.asked, messages, strict=True):
            address, only = self.routes.routes[number]
            common = update_scope(namespace, generation, only) + header + first.common
            parts.append(([Request(common, first.features), *others], address))
        return parts
