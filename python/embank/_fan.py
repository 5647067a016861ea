"""Calls several servers at once.

The calling thread sends on each server's lane and then receives from each, since handing the calls
to other threads costs more than they do. A call goes to a thread of its own if it fails, or has no
open connection. All the others go to threads when one has to wait: their servers may hold memory
for answers that nobody reads, or may wait for their part of a transaction.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from concurrent import futures

import grpc

from embank._attempts import Attempts
from embank._socket import Socket
from embank._wire import Request


class Call:
    """To one server. It ends with an `answer` or an `error`."""

    def __init__(
        self,
        attempts: Attempts,
        request: Request | None,
        places: Sequence[memoryview],
        retrying: Callable[[], bytes],
    ) -> None:
        """`retrying` makes the call under these attempts. With no `request` it is the only way."""
        self.attempts = attempts
        self.answer = b""
        self.error: Exception | None = None
        self.line: Socket | None = None  # On which the answer is due.
        self._request = request
        self._places = places
        self._retrying = retrying
        self._failure: grpc.RpcError | None = None  # Of the first attempt.

    def send(self, method: str, on_wait: Callable[[], None]) -> bool:
        """Whether the request is sent."""
        if self._request is not None:
            timeout = self.attempts.start()
            try:
                self.line = self.attempts.link.lane.send(method, self._request, timeout, on_wait)
            except grpc.RpcError as failure:
                self._failure = failure
        return self.line is not None

    def receive(self, on_wait: Callable[[], None] | None) -> bool:
        """Whether the call has its answer."""
        line, self.line = self.line, None
        if line is None:
            return False
        try:
            self.answer = self.attempts.link.lane.receive(line, self._places, on_wait)
        except grpc.RpcError as failure:
            self._failure = failure
            return False
        return True

    def finish(self) -> None:
        """Goes on from wherever the call is."""
        try:
            if not self.receive(None):
                if self._failure is not None:
                    self.attempts.recover(self._failure)
                self.answer = self._retrying()
        except Exception as error:
            self.error = error


def call_all(threads: futures.Executor, method: str, calls: Sequence[Call]) -> None:
    """Returns when all have ended."""
    own = collections.deque(calls)
    started: list[futures.Future[None]] = []
    refused: list[Call] = []

    def hand_over(call: Call) -> None:
        try:
            started.append(threads.submit(call.finish))
        except RuntimeError:  # Python takes no more tasks once it is exiting.
            refused.append(call)

    def hand_over_rest() -> None:
        while own:
            hand_over(own.popleft())

    while own:
        call = own.popleft()
        if call.line is None and call.send(method, hand_over_rest):
            own.append(call)
        elif not call.receive(hand_over_rest):
            hand_over(call)
    for call in refused:
        call.finish()
    if started:
        futures.wait(started)
