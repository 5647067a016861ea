"""Saves and resumes a job: the tables and one file of each worker, in one checkpoint.

The first worker takes and restores the checkpoints. The others send their files to the checkpoint
that it has begun, under an upload number that each works out for itself.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import operator
import random
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from embank import _job_files, _offload, _update, _versions, checkpoint, optimizers
from embank._values import checking
from embank.checkpoint import Checkpoint
from embank.client import Client
from embank.errors import Error, FailedPrecondition, InvalidArgument, NotFound
from embank.v1 import embank_pb2

_PREFIX = "step-"
_POLL_SECONDS = 0.02
_LONGEST_UNAWAITED_SECONDS = 1800
# Replicas wait for each other in an empty round, with a step that no training reaches.
_MEETING_STEP = 2**61

# The keys of a checkpoint's metadata.
_STEP, _FIRST_STEP, _WORKERS, _CONTENTS = "step", "first_step", "workers", "contents"


class Group(NamedTuple):
    """The processes that the framework knows of."""

    rank: int = 0
    size: int = 1
    barrier: Callable[[], object] = lambda: None


class Saved(NamedTuple):
    """What a framework saves.

    Attributes:
        contents: Says what the file holds. A checkpoint with other contents is not restored.
        write: Writes this worker's file.
    """

    contents: str
    write: Callable[[BinaryIO], None]


def random_state() -> dict[str, Any]:
    """That of Python's and NumPy's global generators, in types that JSON has."""
    kind, keys, *rest = np.random.get_state()
    return {"python": random.getstate(), "numpy": [kind, np.asarray(keys).tolist(), *rest]}


def set_random_state(state: Mapping[str, Any]) -> None:
    version, words, spare = state["python"]
    random.setstate((version, tuple(words), spare))
    np.random.set_state(tuple(state["numpy"]))


class Job:
    """What one client remembers between its saves. Get it from `job_of`.

    Attributes:
        first_step: The tables' step when the job began.
    """

    def __init__(self) -> None:
        self.first_step = 0
        self._notes: dict[str, str] = {}
        self._last: futures.Future[None] | None = None
        self._last_step: int | None = None
        self._repeats = 0  # Of the last step.
        self._is_outrun = threading.Event()  # Training has gone past the last save.
        self._is_awaited = False
        self._failures = 0  # In a row.

    def save(
        self, client: Client, group: Group, saved: Saved, step: int, keep: int | None
    ) -> futures.Future[None]:
        """Returns when the state is fixed. The future has this worker's share of the rest."""
        with checking(client.namespace, f"step={step!r} with keep={keep!r}", "namespace"):
            step = operator.index(step)
            if step < 0 or (keep is not None and operator.index(keep) < 1):
                raise ValueError("give a step of 0 or more, and keep 1 or more, or None for all")
        connection, workers = client._connection, _workers(client, group)
        self._await_last(step)
        client.flush()
        workers.barrier()
        file = io.BytesIO()
        saved.write(file)
        self._repeats = self._repeats + 1 if step == self._last_step else 0
        self._last_step, self._is_outrun, self._is_awaited = step, threading.Event(), False
        if not connection.generation:
            client.tables()
        job = connection.replica.job if connection.replica else ""
        upload = _hash(connection.generation, job, step, self._repeats)
        if workers.rank == 0:
            finish = self._cut(client, workers, saved, file, step, keep, upload)
        else:
            finish = self._sender(client, workers, file, upload)
        workers.barrier()

        def run() -> None:
            try:
                finish()
            except Error as error:
                self._failures += 1
                warnings.warn(f"the save of step {step} has failed: {error}", stacklevel=1)
                raise
            self._failures = 0

        self._last = connection.in_background(f"save of step {step}", run)
        return self._last

    def resume(
        self,
        client: Client,
        group: Group,
        saved: Saved,
        read: Callable[[BinaryIO], None],
        *,
        name: str | None = None,
        metadata: Mapping[str, str] | None = None,
        replicated: bool = False,
    ) -> int:
        """Restores the tables, passes `read` this worker's file, and returns the step.

        At a first start it saves step 0 instead.
        """
        connection, workers = client._connection, _workers(client, group)
        self._notes = dict(metadata or {})
        for key in self._notes.keys() & {_STEP, _FIRST_STEP, _WORKERS, _CONTENTS}:
            raise InvalidArgument(f"metadata has the key {key!r}, which save sets; choose another")
        self.await_save()
        self._last, self._last_step = None, None
        client.flush()
        before = _generation(client)
        _meet(client, workers, before)
        chosen = _choose(client, name)
        if chosen is None:
            connection.take_generation(before)
            _offload.settle_doubts(client)
            client._declared.clear()
            self.first_step = max((table.step or 0 for table in client.tables()), default=0)
            first = self.save(client, group, saved, 0, None)
            self.await_save()
            first.result()
            workers.barrier()
            return 0
        self._check(client, chosen, workers, saved, replicated)
        if workers.rank == 0:
            connection.take_generation(before)
            client.restore(chosen.name)
        else:
            connection.take_generation(_await_restore(client, before))
            client._schemas.clear()
            chosen = _choose(client, name) or chosen
        _reapply_definitions(client)
        file = io.BytesIO()
        same_workers = chosen.metadata[_WORKERS] == str(workers.size)
        client.checkpoint_file(chosen.name, _file_of(workers.rank if same_workers else 0), to=file)
        file.seek(0)
        read(file)
        _versions.accept(client.tables())
        self.first_step = int(chosen.metadata[_FIRST_STEP])
        workers.barrier()
        return int(chosen.metadata[_STEP])

    def await_save(self) -> None:
        if self._last is not None:
            self._is_awaited = True
            futures.wait([self._last])

    def _await_last(self, step: int) -> None:
        """A restart of the server can cost one save. The second failure in a row is raised."""
        if self._last is None:
            return
        if step != self._last_step:
            self._is_outrun.set()
        self.await_save()
        last, self._last = self._last, None
        error = last.exception()
        if error is not None and (self._failures > 1 or not isinstance(error, Error)):
            raise error

    def _cut(
        self,
        client: Client,
        workers: Group,
        saved: Saved,
        file: io.BytesIO,
        step: int,
        keep: int | None,
        upload: int,
    ) -> Callable[[], None]:
        own = {_STEP: step, _FIRST_STEP: self.first_step, _WORKERS: workers.size}
        metadata = {**self._notes, _CONTENTS: saved.contents} | {k: str(own[k]) for k in own}
        creation = checkpoint.Creation(
            client._connection, f"{_PREFIX}{step}", metadata, True, {_file_of(0): file.getvalue()}
        )
        creation.request.files.extend(map(_file_of, range(1, workers.size)))
        creation.request.upload = upload
        creation.request.patience_seconds = client._connection.timeout
        store = creation.cut()

        def finish() -> None:
            store()
            if keep is not None:
                client.prune_checkpoints(keep, prefix=_PREFIX)

        return finish

    def _sender(
        self, client: Client, workers: Group, file: io.BytesIO, upload: int
    ) -> Callable[[], None]:
        connection, is_outrun = client._connection, self._is_outrun

        def send() -> None:
            # The timeout counts from when something waits for this.
            longest = deadline = time.monotonic() + _LONGEST_UNAWAITED_SECONDS
            while True:
                is_ending = connection.is_closing or not threading.main_thread().is_alive()
                if deadline == longest and (self._is_awaited or is_ending):
                    deadline = time.monotonic() + connection.timeout
                is_last_chance = is_outrun.is_set() or time.monotonic() > deadline
                try:
                    return _job_files.send(connection, upload, _file_of(workers.rank), file)
                except FailedPrecondition:  # The first worker may not have got this far yet.
                    if is_last_chance:
                        raise
                time.sleep(_POLL_SECONDS)

        return send

    def _check(
        self, client: Client, chosen: Checkpoint, workers: Group, saved: Saved, replicated: bool
    ) -> None:
        for name in client._declared.keys() - set(chosen.tables):
            raise FailedPrecondition(
                f"checkpoint {chosen.name!r} has no table {name!r}, so restoring it would drop "
                "that; create a table that is new to the job after resume"
            )
        notes = chosen.metadata
        for key, own in {_CONTENTS: saved.contents, **self._notes}.items():
            if notes.get(key) != own:
                raise FailedPrecondition(
                    f"checkpoint {chosen.name!r} has the {key} {notes.get(key)!r}, and this job "
                    f"has {own!r}; resume the job that saved it, or use another namespace"
                )
        if notes[_WORKERS] != str(workers.size) and not replicated:
            raise FailedPrecondition(
                f"checkpoint {chosen.name!r} is of {notes[_WORKERS]} workers, and this job has "
                f"{workers.size}; start as many, or pass replicated=True if the first worker's "
                "state suits them all"
            )


_jobs: weakref.WeakKeyDictionary[Client, Job] = weakref.WeakKeyDictionary()


def job_of(client: Client) -> Job:
    if not isinstance(client, Client):
        raise InvalidArgument(f"client is a {type(client).__name__}; pass embank.connect()'s")
    return _jobs.setdefault(client, Job())


def _workers(client: Client, group: Group) -> Group:
    """Replicas need no barrier around a save, since the tables cannot move without all of them."""
    replica = client._connection.replica
    if replica is None:
        return group
    own = Group(replica.index, replica.count)
    # With one, a worker that comes late to a save has the framework's patience.
    return group if group[:2] == own[:2] else own


def _file_of(rank: int) -> str:
    return f"worker-{rank}"


def _hash(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "little") | 1


def _generation(client: Client) -> int:
    request = embank_pb2.ListTablesRequest(namespace=client.namespace)
    return client._connection.call("ListTables", request, embank_pb2.ListTablesResponse).generation


def _meet(client: Client, workers: Group, generation: int) -> None:
    """Waits until all workers have set their tables up, since a restore would shut them out."""
    workers.barrier()
    if (client.replicas or 1) == 1:
        return
    with contextlib.closing(client._connection.another(client._connection.replica)) as own:
        own.take_generation(generation)
        try:
            _update.Update(own, [], _MEETING_STEP).run()
        except Error as error:
            # The first worker may have finished the round and restored before this one heard of it.
            if workers.rank == 0 or _generation(client) == generation:
                reason = str(error).replace(f"send step {_MEETING_STEP}", "call resume")
                raise type(error)(reason) from None


def _choose(client: Client, name: str | None) -> Checkpoint | None:
    listed = checkpoint.list_all(client._connection, any_generation=True)
    own = [one for one in listed if _CONTENTS in one.metadata and _file_of(0) in one.files]
    if name is None:
        live = [one for one in own if not one.abandoned]
        if own and not live:
            raise FailedPrecondition(
                f"the tables of namespace {client.namespace!r} were restored from a checkpoint "
                f"that save did not make, and none of {[one.name for one in own]} goes with "
                "them; restore one of those, or delete them to start anew on these tables"
            )
        return max(live, key=lambda one: one.sequence, default=None)
    for one in own:
        if one.name == name:
            return one
    raise NotFound(
        f"namespace {client.namespace!r} has no checkpoint {name!r} that save has made; choose one "
        f"of {[one.name for one in own]}"
    )


def _reapply_definitions(client: Client) -> None:
    """A script that has been given another rate or vocabulary means them to outlast the restore."""
    declared, client._declared = client._declared, {}
    for name, wanted in declared.items():
        table = client.table(name)
        if wanted.vocabulary_size > (table.vocabulary_size or wanted.vocabulary_size):
            table.resize(wanted.vocabulary_size)
        if wanted.HasField("optimizer"):
            optimizer = optimizers.from_proto(wanted.optimizer)
            if optimizer != table.optimizer and type(optimizer) is type(table.optimizer):
                table.set_optimizer(optimizer)


def _await_restore(client: Client, before: int) -> int:
    timeout = client._connection.timeout
    deadline = time.monotonic() + timeout
    while (generation := _generation(client)) == before:
        if time.monotonic() > deadline:
            raise FailedPrecondition(
                f"worker 0 has not restored namespace {client.namespace!r} within {timeout:g} s; "
                "see its error, or connect with a longer timeout"
            )
        time.sleep(_POLL_SECONDS)
    return generation
