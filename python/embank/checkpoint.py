"""Named states of a namespace. Client has the calls."""

from __future__ import annotations

import dataclasses
import datetime
import secrets
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future

from embank._connection import Connection
from embank._values import checking
from embank.v1 import checkpoint_pb2


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A committed checkpoint.

    Attributes:
        name: Its name.
        metadata: The notes that it was created with.
        time: When its state was taken, in UTC.
        shards: The number of shards that it is stored in.
        tables: The names of its tables.
        rows: Stored rows of all tables.
        size: Bytes of row files, which it may share with other checkpoints and the live tables.
    """

    name: str
    metadata: dict[str, str]
    time: datetime.datetime
    shards: int
    tables: tuple[str, ...]
    rows: int
    size: int


def _of(info: checkpoint_pb2.CheckpointInfo) -> Checkpoint:
    time = datetime.datetime.fromtimestamp(info.time_micros / 1e6, datetime.timezone.utc)
    return Checkpoint(
        info.name, dict(info.metadata), time, info.shards, tuple(info.tables), info.rows, info.bytes
    )


def _token() -> int:
    return secrets.randbits(64) | 1


def _last(stream: Iterator[checkpoint_pb2.CheckpointProgress]) -> checkpoint_pb2.CheckpointProgress:
    return list(stream)[-1]


def _creation(
    connection: Connection, name: str, metadata: Mapping[str, str] | None, overwrite: bool
) -> checkpoint_pb2.CreateCheckpointRequest:
    with checking(name, "a name or metadata that is not text", "checkpoint"):
        return checkpoint_pb2.CreateCheckpointRequest(
            **connection.scope,
            name=name,
            metadata=dict(metadata or {}),
            overwrite=overwrite,
            uid=_token(),
        )


def create(
    connection: Connection, name: str, metadata: Mapping[str, str] | None, overwrite: bool
) -> Checkpoint:
    request = _creation(connection, name, metadata, overwrite)
    return _of(_last(connection.follow("CreateCheckpoint", request)).checkpoint)


def create_in_background(
    connection: Connection, name: str, metadata: Mapping[str, str] | None, overwrite: bool
) -> Future[Checkpoint]:
    request = _creation(connection, name, metadata, overwrite)
    stream = connection.follow("CreateCheckpoint", request)
    first = next(stream)
    # Training goes on from here, so a retry must not take a later state under this name.
    request.only_await = True
    future: Future[Checkpoint] = Future()
    future.set_running_or_notify_cancel()

    def finish() -> None:
        try:
            future.set_result(_of([first, *stream][-1].checkpoint))
        except Exception as error:
            future.set_exception(error)

    # No daemon: a job that ends just after its last checkpoint waits for it.
    threading.Thread(target=finish, name=f"embank checkpoint {name}").start()
    return future


def _infos(connection: Connection) -> list[checkpoint_pb2.CheckpointInfo]:
    request = checkpoint_pb2.ListCheckpointsRequest(**connection.scope)
    return list(
        connection.call("ListCheckpoints", request, checkpoint_pb2.CheckpointList).checkpoints
    )


def list_all(connection: Connection) -> list[Checkpoint]:
    return [_of(info) for info in _infos(connection)]


def _naming(connection: Connection, name: str) -> checkpoint_pb2.CheckpointRequest:
    with checking(name, "that as a name", "checkpoint"):
        return checkpoint_pb2.CheckpointRequest(**connection.scope, name=name)


def verify(connection: Connection, name: str) -> Checkpoint:
    return _of(_last(connection.follow("VerifyCheckpoint", _naming(connection, name))).checkpoint)


def delete(connection: Connection, name: str) -> None:
    request = _naming(connection, name)
    request.uid = next((info.uid for info in _infos(connection) if info.name == name), 0)
    connection.call_drop("DeleteCheckpoint", request)


def prune(connection: Connection, keep: int, prefix: str, dry_run: bool) -> list[Checkpoint]:
    with checking(prefix, f"keep={keep!r}", "checkpoints that start with"):
        request = checkpoint_pb2.PruneCheckpointsRequest(
            **connection.scope, keep=keep, prefix=prefix, dry_run=dry_run
        )
    deleted = connection.call("PruneCheckpoints", request, checkpoint_pb2.CheckpointList)
    return [_of(info) for info in deleted.checkpoints]


def restore(connection: Connection, name: str, into: str | None, shards: int | None) -> Checkpoint:
    with checking(name, f"into={into!r} with shards={shards!r}", "checkpoint"):
        request = checkpoint_pb2.RestoreCheckpointRequest(
            **connection.scope, name=name, into=into, shards=shards, token=_token()
        )
    last = _last(connection.follow("RestoreCheckpoint", request))
    if not into or into == connection.namespace:
        connection.generation = last.generation
        connection.servers.forget_map()
    return _of(last.checkpoint)
