"""Sends messages to a server or a cluster, with retries. _streams.py has the long calls."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from embank import _fan, _forks, _lane, _wire, errors
from embank._attempts import FIRST_PAUSE, Attempts, WriterExpired
from embank._credentials import Credentials
from embank._kept import Kept, KeptUpdates
from embank._pipeline import Pipeline
from embank._routes import Routes
from embank._servers import SERVICE, Link, Servers
from embank.v1 import cluster_pb2, embank_pb2

_Response = TypeVar("_Response", bound=Message)
_Routed = TypeVar("_Routed", embank_pb2.LookupResponse, embank_pb2.UpdateResponse)
_Result = TypeVar("_Result")

# Lets the server be the one that ends a round, since it knows who is missing.
_ROUND_GRACE = 5.0
_DISCOVERY_TIMEOUT = 2.0
_MOST_CALLS_IN_THREADS = 512

_AFTER_FIELDS = {
    "Lookup": embank_pb2.LookupRequest.AFTER_FIELD_NUMBER,
    "Update": embank_pb2.UpdateRequest.AFTER_FIELD_NUMBER,
}


def _call_once(
    attempts: Attempts, method: str, request: Message | _wire.Request, places: Sequence[memoryview]
) -> bytes:
    timeout = attempts.start()
    if isinstance(request, Message):
        payload = request.SerializeToString()
    else:
        if method in _lane.METHODS:
            answer = attempts.link.lane.call(method, request, places, timeout)
            if answer is not None:
                return answer
        payload, timeout = request.whole(), attempts.start()
    return _wire.take_rows(_call_unary(attempts.link, method, payload, timeout), places)


def _call_unary(link: Link, method: str, payload: bytes, timeout: float) -> bytes:
    if link.pin.metadata:
        return link.unary[method](payload, timeout, link.metadata(len(payload)))
    # Until a store is pinned, the slower form of the call is needed to see the server's metadata.
    answer, call = link.unary[method].with_call(payload, timeout, link.metadata(len(payload)))
    link.pin.accepts_server_of(call)
    return answer


class Connection:
    """Thread-safe."""

    def __init__(
        self,
        addresses: Sequence[str],
        namespace: str,
        timeout: float,
        replica: embank_pb2.Replica | None,
        credentials: Credentials,
    ) -> None:
        _forks.refuse_fork()
        self.address = ",".join(addresses)
        self.namespace = namespace
        self.timeout = timeout
        self.replica = replica
        self.generation = 0  # Of the namespace, from the first answer that had one.
        self.writes = 0  # Rises as each call begins that may change what a lookup returns.
        self.servers = Servers(addresses, credentials)
        self.pipeline = Pipeline()
        self.kept = KeptUpdates()
        self._threads = futures.ThreadPoolExecutor(_MOST_CALLS_IN_THREADS, "embank call")
        self.is_closing = self.is_closed = False
        self._background: set[threading.Thread] = set()
        # Each thread takes one for the length of a call; a list's pop and append are atomic.
        self._idle_writers: list[embank_pb2.Writer] = []

    @property
    def scope(self) -> dict[str, Any]:
        """The fields that every request about the namespace has."""
        return {"namespace": self.namespace, "generation": self.generation}

    @property
    def read_generation(self) -> int:
        """Until the client has begun to change rows, its reads go on through restores."""
        return self.generation if self.writes else 0

    @property
    def read_scope(self) -> dict[str, Any]:
        return {"namespace": self.namespace, "generation": self.read_generation}

    def take_generation(self, generation: int) -> None:
        """For a restore that this client has made, or means to go on from."""
        self.writes += 1
        self.generation = generation
        self.servers.forget_map()

    def close(self) -> None:
        if _forks.is_fork():
            return
        self.is_closing = True
        try:
            while running := self._background - {threading.current_thread()}:
                running.pop().join()
            self.pipeline.flush()
        finally:
            self.is_closed = True
            self.pipeline.close()
            self._threads.shutdown(wait=False)
            self.servers.close()

    def flush(self) -> None:
        """Waits for the lookups and updates that run in the background."""
        self.check_usable()
        self.pipeline.flush()

    def in_background(self, name: str, work: Callable[[], _Result]) -> futures.Future[_Result]:
        """For a checkpoint. `close` waits for it, and so does the end of the process."""
        future: futures.Future[_Result] = futures.Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            finally:
                self._background.discard(thread)

        thread = threading.Thread(target=run, name=f"embank {name}", daemon=False)
        self._background.add(thread)
        thread.start()
        return future

    def another(self, replica: embank_pb2.Replica | None) -> Connection:
        """A connection of its own to the same namespace, which knows no generation yet."""
        addresses, credentials = self.address.split(","), self.servers._credentials
        return Connection(addresses, self.namespace, self.timeout, replica, credentials)

    def routes(self) -> Routes:
        routes = self.servers.routes
        if routes is not None:
            return routes
        request = cluster_pb2.GetShardMapRequest(**self.read_scope)
        answer = self._call("GetShardMap", request, Attempts(self))
        return self.servers.take_map(cluster_pb2.ShardMap.FromString(answer))

    def check_usable(self) -> None:
        _forks.refuse_fork()
        if self.is_closed:
            raise errors.FailedPrecondition("the client is closed; connect again")

    def call(self, method: str, request: Message, response: type[_Response]) -> _Response:
        """Calls a unary method that is safe to repeat."""
        attempts = Attempts(self)
        answer = response.FromString(self._call(method, request, attempts))
        self.discover_servers(attempts.link)
        # An answer from before this client's own restore must not bring the old generation back.
        if getattr(request, "generation", None) == self.generation:
            self.generation = getattr(answer, "generation", self.generation)
        return answer

    def describe(self, table: embank_pb2.TableRef) -> embank_pb2.TableInfo:
        request = embank_pb2.DescribeTableRequest(**self.read_scope, table=table)
        return self.call("DescribeTable", request, embank_pb2.TableInfo)

    def describe_all(self, tables: Sequence[embank_pb2.TableRef]) -> list[embank_pb2.TableInfo]:
        """`describe` for tables that have uids, in one call unless one of them is gone."""
        infos: dict[int, embank_pb2.TableInfo] = {}
        if len(tables) > 1:
            request = embank_pb2.ListTablesRequest(**self.read_scope)
            listed = self.call("ListTables", request, embank_pb2.ListTablesResponse)
            infos = {info.uid: info for info in listed.tables}
        return [infos.get(table.uid) or self.describe(table) for table in tables]

    def lookup(
        self,
        method: str,
        request: _wire.Request,
        places: Sequence[memoryview],
        to: str | None,
        after: Kept | None,
    ) -> embank_pb2.LookupResponse:
        """Lookup or Prefetch. The rows of each feature go to its place, and not into the answer."""
        answer = self._call_after(after, method, request, Attempts(self, to=to), places)
        return self._parse(embank_pb2.LookupResponse, answer)

    def lookup_at_each(
        self,
        method: str,
        parts: Sequence[tuple[_wire.Request, Sequence[memoryview], str | None]],
        after: Kept | None,
    ) -> list[embank_pb2.LookupResponse]:
        """`lookup` at several servers at once. Returns or raises only when all calls have ended."""
        if len(parts) == 1:
            return [self.lookup(method, *parts[0], after)]
        if after is not None:
            after.ended.wait()  # Only one of the servers knows its receipt.
        calls = []
        for request, places, to in parts:
            attempts = Attempts(self, to=to)
            retrying = functools.partial(self._call, method, request, attempts, places)
            on_lane = request if method in _lane.METHODS else None
            calls.append(_fan.Call(attempts, on_lane, places, retrying))
        _fan.call_all(self._threads, method, calls)
        responses = [self._parse(embank_pb2.LookupResponse, call.answer) for call in calls]
        for call in calls:
            if call.error is not None:
                raise call.error
        return responses

    def call_drop(self, method: str, request: Message) -> None:
        """The same for a method that destroys something, which a retry may find gone."""
        self.writes += 1
        attempts = Attempts(self)
        try:
            self._call(method, request, attempts)
        except errors.NotFound:
            if not attempts.may_have_applied:
                raise

    def update(
        self,
        messages: Sequence[_wire.Request],
        to: str | None,
        writer: embank_pb2.Writer,
        *,
        is_resent: bool = False,
        after: Kept | None = None,
    ) -> embank_pb2.UpdateResponse:
        """Makes the only call of an update, which is applied once however often it is retried.

        Only a replica's part in a round may have several messages. An error is marked as in doubt
        if an attempt may have taken effect.
        """
        attempts = Attempts(self, to=to)
        attempts.may_have_applied = is_resent
        signed = [messages[0].signed_by(writer), *messages[1:]]
        try:
            if self.replica is None:
                answer = self._call_after(after, "Update", signed[0], attempts)
            else:
                answer = self._join_round(self.replica, signed, attempts)
        except errors.Error as error:
            raise attempts.error_of_update(error) from None
        return self._parse(embank_pb2.UpdateResponse, answer)

    def update_at_each(
        self, parts: Sequence[tuple[Sequence[_wire.Request], str | None]], *, is_commit: bool
    ) -> list[embank_pb2.UpdateResponse]:
        """One phase of a transaction, whose messages name their writer.

        Returns or raises only when all calls have ended.
        """
        calls = []
        for messages, to in parts:
            attempts = Attempts(self, to=to)
            attempts.may_have_applied = is_commit
            if self.replica is None or is_commit:
                retrying = functools.partial(self._call, "Update", messages[0], attempts)
                calls.append(_fan.Call(attempts, messages[0], (), retrying))
            else:
                retrying = functools.partial(self._join_round, self.replica, messages, attempts)
                calls.append(_fan.Call(attempts, None, (), retrying))
        _fan.call_all(self._threads, "Update", calls)
        responses = [self._parse(embank_pb2.UpdateResponse, call.answer) for call in calls]
        for call in calls:
            if call.error is not None:
                raise call.attempts.error_of_update(call.error) from None
        return responses

    def confirm(self, update: Kept) -> None:
        """Returns when the update is on the disk, with all earlier ones that have receipts."""
        request = _wire.Request(_wire.update_scope(self.namespace, self.generation), [])
        request = request.with_field(_AFTER_FIELDS["Update"], update.receipt)
        self._call("Update", request, Attempts(self, to=update.to))

    def with_writer(
        self,
        requests: int,
        use: Callable[[embank_pb2.Writer], _Result],
        idle: list[embank_pb2.Writer] | None = None,
    ) -> _Result:
        """Calls `use` with an idle writer, which may spend `requests` sequence numbers.

        If the server has forgotten the writer, calls it again with another. A writer is not used
        again after a failure, since the shards would take that to mean that its update is applied.
        `idle` takes the place of the writers that all calls share.
        """
        idle = self._idle_writers if idle is None else idle
        while True:
            try:
                writer, fresh = idle.pop(), False
            except IndexError:
                writer = self.call("OpenWriter", embank_pb2.OpenWriterRequest(), embank_pb2.Writer)
                writer.sequence, fresh = 1, True
            try:
                result = use(writer)
            except WriterExpired as error:
                if fresh:
                    raise errors.FailedPrecondition(*error.args) from None
            else:
                writer.sequence += requests
                idle.append(writer)
                return result

    def _parse(self, kind: type[_Routed], answer: bytes) -> _Routed:
        response = kind.FromString(answer)
        if response.forwarded:
            self.servers.mark_map_stale()
        return response

    def discover_servers(self, link: Link) -> None:
        """Learns of the cluster's other servers, if that is due, so that retries can go to them.

        A failure is ignored: a call such as ListNamespaces must work where GetShardMap does not.
        """
        if self.servers.needs_discovery:
            request = cluster_pb2.GetShardMapRequest(**self.read_scope).SerializeToString()
            with contextlib.suppress(grpc.RpcError):
                answer = _call_unary(link, "GetShardMap", request, _DISCOVERY_TIMEOUT)
                self.servers.take_map(cluster_pb2.ShardMap.FromString(answer))

    def _join_round(
        self,
        replica: embank_pb2.Replica,
        messages: Sequence[_wire.Request],
        attempts: Attempts,
    ) -> bytes:
        first = embank_pb2.RoundRequest(replica=replica, messages=len(messages))
        wholes = (message.whole() for message in messages)
        updates = [_wire.prefix(first.UPDATE_FIELD_NUMBER, len(whole)) + whole for whole in wholes]
        while True:
            first.replica.patience_seconds = patience = max(attempts.start(), FIRST_PAUSE)
            payloads = [first.SerializeToString() + updates[0], *updates[1:]]
            method: grpc.StreamUnaryMultiCallable[bytes, bytes]
            method = attempts.link.channel.stream_unary(SERVICE + "UpdateInRound")
            try:
                largest = max(map(len, payloads))
                return method(
                    iter(payloads), patience + _ROUND_GRACE, attempts.link.metadata(largest)
                )
            except grpc.RpcError as error:
                attempts.recover(error)

    def _call_after(
        self,
        update: Kept | None,
        method: str,
        request: _wire.Request,
        attempts: Attempts,
        places: Sequence[memoryview] = (),
    ) -> bytes:
        """Makes a call that must follow an update, which may not be on the disk yet."""
        if update is not None:
            if update.to == attempts.to and not update.ended.is_set():
                following = request.with_field(_AFTER_FIELDS[method], update.receipt)
                with contextlib.suppress(errors.StartAgain):
                    return self._call(method, following, attempts, places)
            # If the server has restarted, the thread that confirms the update sends it again.
            update.ended.wait()
            if update.error is None:
                attempts.note_progress()
            elif method == "Update":
                update.refuse_successor_if_failed()
        return self._call(method, request, attempts, places)

    def _call(
        self,
        method: str,
        request: Message | _wire.Request,
        attempts: Attempts,
        places: Sequence[memoryview] = (),
    ) -> bytes:
        while True:
            try:
                return _call_once(attempts, method, request, places)
            except grpc.RpcError as error:
                attempts.recover(error)
