"""Creates and loads the tables for the layers that a framework's `offload` moves."""

from __future__ import annotations

import contextlib
import dataclasses
import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import get_args

import numpy as np

from embank import _versions, initializers, optimizers
from embank._values import FLOAT, Floats
from embank.client import Client, IfExists
from embank.errors import (
    AlreadyExists,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    Unavailable,
)
from embank.table import Table

Rules = optimizers.Optimizer | Mapping[str, optimizers.Optimizer] | None
# Gives every worker the value of the first, once that has it.
Broadcast = Callable[[object], object]

_POLL_SECONDS = 0.05


@dataclasses.dataclass
class Source:
    """The weight that becomes a table.

    Attributes:
        path: Of its layer, for errors.
        rows: None if the layer has no values, so that the initializer makes them.
        zeros: Ids that then start as zeros.
    """

    name: str
    path: str
    shape: tuple[int, int]
    initializer: initializers.Initializer | None
    rows: Callable[[], Floats] | None
    zeros: Sequence[int] = ()


@dataclasses.dataclass
class Moved:
    """A source's table.

    Attributes:
        is_in_doubt: It had other rows already, and the program has yet to show that it wants them.
    """

    table: Table
    is_in_doubt: bool = False

    def check(self) -> None:
        if self.is_in_doubt:
            raise FailedPrecondition(
                f"table {self.table.name!r} had rows of its own before offload, so the model's "
                "weights were not loaded; to resume, load the model's saved state first, or else "
                "give offload if_exists='open' to use those rows, or if_exists='replace' to start "
                "from the model's"
            )


_doubtful: weakref.WeakValueDictionary[Table, Moved] = weakref.WeakValueDictionary()


def move(
    client: Client,
    sources: Sequence[Source],
    optimizer: Rules,
    if_exists: IfExists | None,
    *,
    is_first: bool,
    broadcast: Broadcast | None = None,
) -> list[Moved]:
    """Returns when the tables have their rows. If it raises, those that it created are gone.

    Every worker calls it, and the first one loads. Without a `broadcast` the others poll.
    """
    names = [source.name for source in sources]
    if isinstance(optimizer, Mapping) and set(optimizer) != set(names):
        raise InvalidArgument(f"optimizer names the tables {list(optimizer)}; name {names}")
    if if_exists not in (None, *get_args(IfExists)):
        raise InvalidArgument(f"if_exists is {if_exists!r}; use 'open', 'replace' or 'fail'")
    if if_exists == "replace" and (client.replicas or 1) > 1 and broadcast is None:
        raise InvalidArgument(
            f"if_exists is 'replace', but the other {client.replicas} replicas could not tell the "
            "old tables from the new; drop the tables before the workers start"
        )
    rules = optimizer if isinstance(optimizer, Mapping) else dict.fromkeys(names, optimizer)
    moved = _move(client, sources, rules, if_exists, is_first, broadcast)
    if if_exists == "open":
        _versions.accept(one.table for one in moved)
    _doubtful.update((one.table, one) for one in moved if one.is_in_doubt)
    return moved


def settle_doubts(client: Client) -> None:
    """For a job's first start. Untrained rows are what a start that has died leaves behind."""
    for table, moved in list(_doubtful.items()):
        if table.client is client and moved.is_in_doubt:
            state = table.describe()
            if state.history or state.step is not None:
                moved.check()
            warnings.warn(
                f"table {table.name!r} keeps the untrained rows that it had before offload; to "
                "start from the model's, give offload if_exists='replace'",
                stacklevel=2,
            )
            moved.is_in_doubt = False


def _move(
    client: Client,
    sources: Sequence[Source],
    rules: Mapping[str, optimizers.Optimizer | None],
    if_exists: IfExists | None,
    is_first: bool,
    broadcast: Broadcast | None,
) -> list[Moved]:
    if is_first:
        try:
            moved = _create(client, sources, rules, if_exists)
        except Error as error:
            if broadcast is not None:
                broadcast(error)
            raise
        if broadcast is not None:
            broadcast([one.is_in_doubt for one in moved])
        return moved
    if broadcast is None:
        tables = [_await_rows(client, source, rules[source.name]) for source in sources]
        return [Moved(table, if_exists is None and table.step is not None) for table in tables]
    outcome = broadcast(None)
    if isinstance(outcome, Error):
        raise outcome
    assert isinstance(outcome, list)
    return list(map(Moved, (client.table(source.name) for source in sources), outcome))


def _create(
    client: Client,
    sources: Sequence[Source],
    rules: Mapping[str, optimizers.Optimizer | None],
    if_exists: IfExists | None,
) -> list[Moved]:
    old = {table.name: table for table in client.tables()}
    for table in (old[source.name] for source in sources if source.name in old):
        if if_exists == "fail" and _has_rows(table):
            raise AlreadyExists(
                f"table {table.name!r} exists and has rows; pass a prefix, if_exists='open' to use "
                "those rows, or if_exists='replace' to start from the model's"
            )
    if if_exists == "replace":
        for table in (old.pop(source.name) for source in sources if source.name in old):
            table.drop()
    moved: list[Moved] = []
    try:
        for source in sources:
            moved.append(Moved(_open(client, source, rules[source.name])))
        for source, one in zip(sources, moved, strict=True):
            if not _has_rows(one.table):
                _load(source, one.table)
            elif if_exists is None:
                one.is_in_doubt = not _starts_alike(source, one.table)
    except Error:
        for one in moved:
            if one.table.name not in old:
                with contextlib.suppress(Error):
                    one.table.drop()
        raise
    return moved


def _open(client: Client, source: Source, rule: optimizers.Optimizer | None) -> Table:
    initializer = source.initializer
    with contextlib.suppress(NotFound):
        table = client.table(source.name)
        if (shape := (table.vocabulary_size, table.dim)) != source.shape:
            raise InvalidArgument(
                f"table {source.name!r} exists with shape {shape}, and layer {source.path!r} has "
                f"{source.shape}; pass if_exists='replace', or a prefix"
            )
        if rule is None:
            return table
        initializer = table.initializer
    rows, dim = source.shape
    return client.create_table(
        source.name, dim, vocabulary_size=rows, optimizer=rule, initializer=initializer
    )


def _has_rows(table: Table) -> bool:
    state = table.describe()
    return state.size > 0 and not state.partial_loads


def _starts_alike(source: Source, table: Table) -> bool:
    """Whether the table is untrained, and the model has no other rows for it."""
    if table.step is not None or source.rows is None:
        return table.step is None
    rows = source.rows()
    chunks = table.retrieve_chunks()
    return all(np.array_equal(chunk["parameters"], rows[chunk["ids"]]) for chunk in chunks)


def _load(source: Source, table: Table) -> None:
    if source.rows is not None:
        table.load(source.rows())
    elif source.zeros:
        table.load(np.zeros((len(source.zeros), table.dim), FLOAT), ids=source.zeros)


def _await_rows(client: Client, source: Source, rule: optimizers.Optimizer | None) -> Table:
    """Waits for as long as the first worker's load makes progress."""
    table = _open(client, source, rule)
    timeout, size, deadline = client._connection.timeout, -1, 0.0
    while (source.rows is not None or source.zeros) and not _has_rows(table):
        if (now := table.size()) != size:
            size, deadline = now, time.monotonic() + timeout
        elif time.monotonic() > deadline:
            raise Unavailable(
                f"table {table.name!r} got no rows from worker 0 for {timeout:g} s; have every "
                "worker call offload, or connect with a longer timeout"
            )
        time.sleep(_POLL_SECONDS)
    return table
