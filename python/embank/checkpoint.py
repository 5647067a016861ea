"""Named states of a namespace. Client has the calls."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import itertools
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future

from embank import _job_files, _streams
from embank._connection import Connection
from embank._values import checking, random_token
from embank.errors import FailedPrecondition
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
        size: Bytes of its files. It may share row files with other checkpoints and the live tables.
        files: The sizes of the job's own files, by name.
        abandoned: The live tables do not descend from it, because another has been restored.
        sequence: Of two checkpoints, the one that descends from the other has the higher number.
    """

    name: str
    metadata: dict[str, str]
    time: datetime.datetime
    shards: int
    tables: tuple[str, ...]
    rows: int
    size: int
    files: dict[str, int] = dataclasses.field(default_factory=dict)
    abandoned: bool = dataclasses.field(default=False, compare=False)
    sequence: int = dataclasses.field(default=0, compare=False, repr=False)


def _of(info: checkpoint_pb2.CheckpointInfo) -> Checkpoint:
    time = datetime.datetime.fromtimestamp(info.time_micros / 1e6, datetime.timezone.utc)
    return Checkpoint(
        name=info.name,
        metadata=dict(info.metadata),
        time=time,
        shards=info.shards,
        tables=tuple(info.tables),
        rows=info.rows,
        size=info.bytes,
        files=dict(sorted(info.files.items())),
        abandoned=info.abandoned,
        sequence=info.sequence,
    )


def _last(stream: Iterator[checkpoint_pb2.CheckpointProgress]) -> checkpoint_pb2.CheckpointProgress:
    return list(stream)[-1]


class Creation:
    """One checkpoint on its way. Nothing is sent until `run` or `start`."""

    def __init__(
        self,
        connection: Connection,
        name: str,
        metadata: Mapping[str, str] | None,
        overwrite: bool,
        files: Mapping[str, _job_files.Content] | None,
    ) -> None:
        files = files or {}
        with checking(name, "a name or metadata that is not text", "checkpoint"):
            self.request = checkpoint_pb2.CreateCheckpointRequest(
                **connection.scope,
                name=name,
                metadata=dict(metadata or {}),
                overwrite=overwrite,
                uid=random_token(),
                files=list(files),
                upload=random_token() if files else 0,
            )
        self._connection = connection
        with contextlib.ExitStack() as stack:
            self._files = _job_files.open_all(files, stack)
            self._stamps = {name: _job_files.stamp_of(file) for name, file in self._files.items()}
            self._held = stack.pop_all()

    def run(self) -> Checkpoint:
        return self._finish(self._stream())

    def start(self) -> Future[Checkpoint]:
        return self._connection.in_background(f"checkpoint {self.request.name}", self.cut())

    def cut(self) -> Callable[[], Checkpoint]:
        """Returns when the state is fixed, with the call that stores the rest."""
        stream = self._stream()
        try:
            first = next(stream)
        except BaseException:
            self._held.close()
            raise
        # Training goes on from here, so a retry must not take a later state under this name.
        self.request.only_await = True
        return lambda: self._finish(itertools.chain([first], stream))

    def _stream(self) -> Iterator[checkpoint_pb2.CheckpointProgress]:
        stream = _streams.follow(self._connection, "CreateCheckpoint", self.request)
        self._held.callback(stream.close)
        return stream

    def _finish(self, stream: Iterator[checkpoint_pb2.CheckpointProgress]) -> Checkpoint:
        with self._held:
            for progress in stream:
                if progress.wants_files:
                    # If the server has given this attempt up, its stream says why.
                    with contextlib.suppress(FailedPrecondition):
                        self._send_files()
        return _of(progress.checkpoint)

    def _send_files(self) -> None:
        for name, file in self._files.items():
            _job_files.send(self._connection, self.request.upload, name, file, self._stamps[name])


def _listing(connection: Connection, any_generation: bool = False) -> checkpoint_pb2.CheckpointList:
    request = checkpoint_pb2.ListCheckpointsRequest(
        namespace=connection.namespace,
        generation=0 if any_generation else connection.read_generation,
    )
    return connection.call("ListCheckpoints", request, checkpoint_pb2.CheckpointList)


def list_all(connection: Connection, *, any_generation: bool = False) -> list[Checkpoint]:
    return [_of(info) for info in _listing(connection, any_generation).checkpoints]


def current(connection: Connection) -> Checkpoint | None:
    listing = _listing(connection)
    return next((_of(info) for info in listing.checkpoints if info.name == listing.current), None)


def _naming(connection: Connection, name: str) -> checkpoint_pb2.CheckpointRequest:
    with checking(name, "that as a name", "checkpoint"):
        return checkpoint_pb2.CheckpointRequest(**connection.scope, name=name)


def verify(connection: Connection, name: str) -> Checkpoint:
    stream = _streams.follow(connection, "VerifyCheckpoint", _naming(connection, name))
    return _of(_last(stream).checkpoint)


def _pinning(connection: Connection, name: str) -> checkpoint_pb2.CheckpointRequest:
    """Names the checkpoint that has the name now, and none that overwrites it."""
    request = _naming(connection, name)
    infos = _listing(connection).checkpoints
    request.uid = next((info.uid for info in infos if info.name == name), 0)
    return request


def read_file(connection: Connection, name: str, file: str) -> Iterator[bytes]:
    request = _pinning(connection, name)
    request.generation = connection.read_generation
    with checking(name, f"{file!r} as a file's name", "checkpoint"):
        yield from _job_files.read(connection, request, file)


def delete(connection: Connection, name: str) -> None:
    connection.call_drop("DeleteCheckpoint", _pinning(connection, name))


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
            **connection.scope, name=name, into=into, shards=shards, token=random_token()
        )
    last = _last(_streams.follow(connection, "RestoreCheckpoint", request))
    if not into or into == connection.namespace:
        connection.take_generation(last.generation)
    return _of(last.checkpoint)
