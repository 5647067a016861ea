"""The calls that stream their requests or their answers, and go on after a broken stream."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator

import grpc
from google.protobuf.message import Message

from embank import _forks
from embank._attempts import LONGEST_ATTEMPT, Attempts
from embank._batching import PAYLOAD_BYTES
from embank._connection import Connection
from embank._servers import SERVICE
from embank.v1 import checkpoint_pb2, embank_pb2


def load(
    connection: Connection,
    header: embank_pb2.LoadRequest.Header,
    messages: int,
    rows: Callable[[int], embank_pb2.Rows],
) -> None:
    """Streams at least one message, whose rows come from their index."""
    connection.writes += 1

    def send(writer: embank_pb2.Writer) -> None:
        header.writer.CopyFrom(writer)
        attempts = Attempts(connection, "; the table may show a partial load until it is repeated")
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
            timeout = attempts.start((messages - 1) * min(connection.timeout, LONGEST_ATTEMPT))
            method: grpc.StreamUnaryMultiCallable[bytes, bytes]
            method = attempts.link.channel.stream_unary(SERVICE + "Load")
            try:
                method(requests(), timeout, attempts.link.metadata(PAYLOAD_BYTES))
                return
            except grpc.RpcError as error:
                attempts.recover(error)

    connection.with_writer(messages, send)


def retrieve(
    connection: Connection, request: embank_pb2.RetrieveRequest
) -> Iterator[embank_pb2.RetrieveResponse]:
    """Yields each message once. A broken or overdue stream is resumed."""
    attempts = Attempts(connection)
    for message in _resume(connection, "Retrieve", request, attempts, 0):
        response = embank_pb2.RetrieveResponse.FromString(message)
        request.line = response.line
        if request.HasField("ids"):
            request.ids = request.ids[len(response.rows.ids) :]
        elif response.HasField("reached_id"):
            request.after_id, request.resumed_cursor = response.reached_id, response.cursor
        yield response
        connection.check_usable()
        attempts.note_progress()


def evict(
    connection: Connection, method: str, request: embank_pb2.EvictRequest
) -> embank_pb2.EvictResponse:
    """Evict or Purge, with its messages added up. It has no deadline while the server lives."""
    connection.writes += 1
    attempts = Attempts(connection, "; some rows may be gone already")
    total = embank_pb2.EvictResponse()
    for message in _resume(connection, method, request, attempts, LONGEST_ATTEMPT):
        response = embank_pb2.EvictResponse.FromString(message)
        total.checkpoints[:] = response.checkpoints
        if response.rows:
            total.rows += response.rows
            attempts.note_progress()
    return total


def follow(
    connection: Connection, name: str, request: Message
) -> Generator[checkpoint_pb2.CheckpointProgress, None, None]:
    """Yields the messages of a long call, which has no deadline while the server lives.

    A retry sends the request as it is then.
    """
    attempts = Attempts(connection)
    furthest = -1
    for message in _resume(connection, name, request, attempts, LONGEST_ATTEMPT, discover=True):
        progress = checkpoint_pb2.CheckpointProgress.FromString(message)
        if progress.shards_done > furthest:
            furthest, attempts.has_advanced = progress.shards_done, True
        yield progress


def _resume(
    connection: Connection,
    name: str,
    request: Message,
    attempts: Attempts,
    extra_seconds: float,
    *,
    discover: bool = False,
) -> Iterator[bytes]:
    """Yields a stream's messages. A retry sends the request as it is then."""
    while True:
        timeout = attempts.start(extra_seconds)
        if discover:  # Beforehand, since this server may die during so long a call.
            connection.discover_servers(attempts.link)
        method: grpc.UnaryStreamMultiCallable[bytes, bytes]
        method = attempts.link.channel.unary_stream(SERVICE + name)
        payload = request.SerializeToString()
        stream = method(payload, timeout, attempts.link.metadata(len(payload)))
        try:
            yield from stream
            attempts.link.pin.accepts_server_of(stream)
            return
        except grpc.RpcError as error:
            attempts.recover(error)
        finally:
            if not _forks.is_fork():
                stream.cancel()
