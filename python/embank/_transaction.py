"""Sends the calls of one update so that it takes effect whole or not at all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from embank._connection import Connection
from embank._servers import Routes
from embank._wire import Request
from embank.errors import Unavailable
from embank.v1 import embank_pb2

_MOST_ATTEMPTS = 100


class Calls(NamedTuple):
    """So many calls, in turn, by each of the `asked` routes.

    If that is more than one in all, they go through both phases of a Transaction.
    """

    connection: Connection
    routes: Routes
    asked: Sequence[int]
    turns: int
    # The messages of a turn's call by a route, without scope, writer, shards and transaction.
    messages: Callable[[int, int], Sequence[Request]]

    def send(self) -> None:
        self.connection.with_writer(self.turns, self._send_under)

    @property
    def is_one_message(self) -> bool:
        return self.turns == len(self.asked) == 1 and self.connection.replica is None

    def sole_message(self) -> tuple[Request, str | None]:
        """If there is just one: the message without its writer, and the server that it goes to."""
        (number,) = self.asked
        return self._messages_by(number, None)[0], self.routes.routes[number].address

    def _send_under(self, writer: embank_pb2.Writer) -> None:
        if self.turns == len(self.asked) == 1:
            self._call_by(self.asked[0], writer, None)
            return
        transaction = embank_pb2.Transaction(messages=self.turns)
        if len(self.asked) < len(self.routes.routes):
            for number in self.asked:
                if (only := self.routes.routes[number].only) is not None:
                    transaction.shards.MergeFrom(only)
        for attempt in range(_MOST_ATTEMPTS):
            transaction.attempt = attempt
            if self._attempt(writer, transaction):
                return
        raise Unavailable(
            f"the shards have refused the update {_MOST_ATTEMPTS} times; see `embank status`"
        )

    def _attempt(self, writer: embank_pb2.Writer, transaction: embank_pb2.Transaction) -> bool:
        """Whether the update is applied."""
        transaction.commit = False
        for turn in range(self.turns):
            transaction.message = turn
            if not self._call_all(writer, transaction):
                return False
        transaction.message, transaction.commit = 0, True
        return self._call_all(writer, transaction)

    def _call_all(self, first: embank_pb2.Writer, transaction: embank_pb2.Transaction) -> bool:
        """Makes one call by each route, and returns whether the attempt can go on."""
        writer = embank_pb2.Writer(
            store=first.store, number=first.number, sequence=first.sequence + transaction.message
        )
        answers = self.connection.pipeline.each(
            lambda number: self._call_by(number, writer, transaction), self.asked
        )
        digests = {answer.digest for answer in answers} - {0}
        return len(digests) <= 1 and not any(answer.refused for answer in answers)

    def _call_by(
        self, number: int, writer: embank_pb2.Writer, transaction: embank_pb2.Transaction | None
    ) -> embank_pb2.UpdateResponse:
        is_commit = transaction is not None and transaction.commit
        messages, to = self._messages_by(number, transaction), self.routes.routes[number].address
        return self.connection.update(messages, to, writer, is_commit=is_commit)

    def _messages_by(
        self, number: int, transaction: embank_pb2.Transaction | None
    ) -> list[Request]:
        is_commit = transaction is not None and transaction.commit
        turn = 0 if transaction is None else transaction.message
        first, *others = [Request(b"", [])] if is_commit else self.messages(turn, number)
        header = embank_pb2.UpdateRequest(
            **self.connection.scope, only=self.routes.routes[number].only, transaction=transaction
        )
        return [Request(header.SerializeToString() + first.common, first.features), *others]
