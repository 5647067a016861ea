"""Single messages and streams to one server, with retries. It keeps gRPC to itself."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from embank import errors
from embank._batching import PAYLOAD_BYTES
from embank._values import ID
from embank.v1 import checkpoint_pb2, embank_pb2

_Response = TypeVar("_Response", bound=Message)

_SERVICE = "/embank.v1.Embank/"
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", 16 * 2**20),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    # A restarted server is found within a fraction of a second, not gRPC's two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.25
# gRPC overflows on deadlines that are much further off.
_LONGEST_ATTEMPT = 30 * 86_400.0

# A server that shuts down cancels the calls that it does not finish.
_PASSING = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
}


class _WriterExpired(errors.FailedPrecondition):
    """The server no longer knows the writer. This attempt has changed nothing."""


_ERRORS: dict[grpc.StatusCode, type[errors.Error]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidArgument,
    grpc.StatusCode.NOT_FOUND: errors.NotFound,
    grpc.StatusCode.ALREADY_EXISTS: errors.AlreadyExists,
    grpc.StatusCode.FAILED_PRECONDITION: errors.FailedPrecondition,
    grpc.StatusCode.ABORTED: _WriterExpired,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.ResourceExhausted,
    grpc.StatusCode.PERMISSION_DENIED: errors.PermissionDenied,
    grpc.StatusCode.UNAUTHENTICATED: errors.PermissionDenied,
    grpc.StatusCode.DATA_LOSS: errors.DataLoss,
}

# The process that first used gRPC. In a fork of it, gRPC's threads are gone and its locks may be
# held for good.
_grpc_process: int | None = None


def _refuse_fork() -> None:
    global _grpc_process
    _grpc_process = _grpc_process or os.getpid()
    if _grpc_process != os.getpid():
        raise errors.FailedPrecondition(
            "this process is a fork of one that had connected to Embank, and gRPC does not survive "
            "a fork; start workers with multiprocessing's 'spawn' or 'forkserver' method, or fork "
            "before the first embank.connect"
        )


def _announce(message_bytes: int) -> tuple[tuple[str, str], ...]:
    return (("embank-bytes", str(message_bytes)),)


class _Attempts:
    """The attempts of one call."""

    def __init__(self, connection: Connection, doubt: str = "", landed: bool = False) -> None:
        self._connection = connection
        self._doubt = doubt
        self._landed = landed  # An earlier message of the call has taken effect.
        self.in_doubt = False  # An earlier attempt may have taken effect.
        self.note_progress()

    def note_progress(self) -> None:
        self._deadline = time.monotonic() + self._connection.timeout
        self._pause = _FIRST_PAUSE

    def start(self, extra_seconds: float = 0) -> float:
        """The time that the next attempt has."""
        self._connection.check_usable()
        return min(self._deadline - time.monotonic() + extra_seconds, _LONGEST_ATTEMPT)

    def recover(self, error: grpc.RpcError) -> None:
        """Waits before the next attempt, or raises if there is to be none."""
        details = error.details() or error.code().name
        if error.code() not in _PASSING:
            doubt = self._doubt if self.in_doubt or self._landed else ""
            raise _ERRORS.get(error.code(), errors.Error)(details + doubt) from None
        self.in_doubt = True
        if time.monotonic() + self._pause >= self._deadline:
            raise errors.Unavailable(
                f"the server at {self._connection.address} did not take the call within "
                f"{self._connection.timeout:g} s ({details}); check that it is running, or raise "
                f"the timeout{self._doubt}"
            ) from None
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)


class Connection:
    """Thread-safe."""

    def __init__(self, address: str, namespace: str, timeout: float) -> None:
        _refuse_fork()
        self.address = address
        self.namespace = namespace
        self.timeout = timeout
        self.generation = 0  # Of the namespace, from the first answer that had one.
        self._closed = False
        self._channel = grpc.insecure_channel(address, options=_CHANNEL_OPTIONS)
        self._methods: dict[str, grpc.UnaryUnaryMultiCallable[bytes, bytes]] = {
            method.name: self._channel.unary_unary(_SERVICE + method.name)
            for method in embank_pb2.DESCRIPTOR.services_by_name["Embank"].methods
        }
        # Each thread takes one for the length of a call; a list's pop and append are atomic.
        self._idle_writers: list[embank_pb2.Writer] = []

    @property
    def scope(self) -> dict[str, Any]:
        """The fields that every request about the namespace has."""
        return {"namespace": self.namespace, "generation": self.generation}

    def close(self) -> None:
        self._closed = True
        if _grpc_process == os.getpid():
            self._channel.close()

    def check_usable(self) -> None:
        _refuse_fork()
        if self._closed:
            raise errors.FailedPrecondition("the client is closed; connect again")

    def call(self, method: str, request: Message, response: type[_Response]) -> _Response:
        """Calls a unary method that is safe to repeat."""
        answer = response.FromString(self._call(method, request, _Attempts(self)))
        # An answer from before this client's own restore must not take it back.
        if getattr(request, "generation", None) == self.generation:
            self.generation = getattr(answer, "generation", self.generation)
        return answer

    def call_drop(self, method: str, request: Message) -> None:
        """The same for a method that destroys something, which a retry may find gone."""
        attempts = _Attempts(self)
        try:
            self._call(method, request, attempts)
        except errors.NotFound:
            if not attempts.in_doubt:
                raise

    def update(self, request: embank_pb2.UpdateRequest, *, first: bool) -> None:
        """Sets the request's writer, and has it applied once. It may not be its call's `first`."""

        def send(writer: embank_pb2.Writer) -> None:
            request.writer.CopyFrom(writer)
            attempts = _Attempts(
                self, "; the update may have reached some shards", landed=not first
            )
            try:
                self._call("Update", request, attempts)
            except _WriterExpired as error:
                if not attempts.in_doubt:
                    raise
                raise errors.FailedPrecondition(
                    "the server cannot tell whether an earlier attempt at this update was applied "
                    f"({error})"
                ) from None

        self._with_writer(1, send)

    def load(
        self,
        header: embank_pb2.LoadRequest.Header,
        messages: int,
        rows: Callable[[int], embank_pb2.Rows],
    ) -> None:
        """Streams at least one message, whose rows come from their index."""

        def send(writer: embank_pb2.Writer) -> None:
            header.writer.CopyFrom(writer)
            attempts = _Attempts(self, "; the table may show a partial load until it is repeated")
            furthest = 0

            def requests() -> Iterator[bytes]:
                nonlocal furthest
                for index in range(messages):
                    if index > furthest:
                        furthest = index
                        attempts.note_progress()
                    first = header if index == 0 else None
                    yield embank_pb2.LoadRequest(header=first, rows=rows(index)).SerializeToString()

            while True:
                timeout = attempts.start((messages - 1) * min(self.timeout, _LONGEST_ATTEMPT))
                method: grpc.StreamUnaryMultiCallable[bytes, bytes]
                method = self._channel.stream_unary(_SERVICE + "Load")
                try:
                    method(requests(), timeout, _announce(PAYLOAD_BYTES))
                    return
                except grpc.RpcError as error:
                    attempts.recover(error)

        self._with_writer(messages, send)

    def retrieve(self, request: embank_pb2.RetrieveRequest) -> Iterator[embank_pb2.Rows]:
        """Yields each message that has rows once. A broken or overdue stream is resumed."""
        attempts = _Attempts(self)
        while True:
            timeout = attempts.start()
            method: grpc.UnaryStreamMultiCallable[bytes, bytes]
            method = self._channel.unary_stream(_SERVICE + "Retrieve")
            payload = request.SerializeToString()
            stream = method(payload, timeout, _announce(len(payload)))
            try:
                for message in stream:
                    rows = embank_pb2.RetrieveResponse.FromString(message).rows
                    if not (ids := rows.ids):
                        continue
                    if request.HasField("ids"):
                        request.ids = request.ids[len(ids) :]
                    else:
                        request.after_id = int.from_bytes(
                            ids[-ID.itemsize :], "little", signed=True
                        )
                    yield rows
                    self.check_usable()
                    attempts.note_progress()
                return
            except grpc.RpcError as error:
                attempts.recover(error)
            finally:
                if _grpc_process == os.getpid():
                    stream.cancel()

    def follow(self, name: str, request: Message) -> Iterator[checkpoint_pb2.CheckpointProgress]:
        """Yields the messages of a long call, which has no deadline while the server lives.

        A retry sends the request as it is then.
        """
        attempts = _Attempts(self)
        furthest = -1
        while True:
            before = furthest
            timeout = attempts.start(_LONGEST_ATTEMPT)
            method: grpc.UnaryStreamMultiCallable[bytes, bytes]
            method = self._channel.unary_stream(_SERVICE + name)
            try:
                for message in method(request.SerializeToString(), timeout):
                    progress = checkpoint_pb2.CheckpointProgress.FromString(message)
                    furthest = max(furthest, progress.shards_done)
                    yield progress
                return
            except grpc.RpcError as error:
                if furthest > before:
                    attempts.note_progress()
                attempts.recover(error)

    def _call(self, method: str, request: Message, attempts: _Attempts) -> bytes:
        payload = request.SerializeToString()
        while True:
            try:
                return self._methods[method](payload, attempts.start(), _announce(len(payload)))
            except grpc.RpcError as error:
                attempts.recover(error)

    def _with_writer(self, requests: int, use: Callable[[embank_pb2.Writer], None]) -> None:
        """Lends a writer with that many unused sequence numbers, or a new one if it has expired."""
        while True:
            try:
                writer, fresh = self._idle_writers.pop(), False
            except IndexError:
                writer = self.call("OpenWriter", embank_pb2.OpenWriterRequest(), embank_pb2.Writer)
                writer.sequence, fresh = 1, True
            expired = False
            try:
                return use(writer)
            except _WriterExpired:
                expired = True
                if fresh:
                    raise
            finally:
                if not expired:
                    writer.sequence += requests
                    self._idle_writers.append(writer)
