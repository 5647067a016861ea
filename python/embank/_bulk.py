"""Load and Retrieve."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embank import _streams
from embank._batching import Extent, plan_messages
from embank._connection import Connection
from embank._op_sharding import Tile
from embank._selection import Selection, ids_of
from embank._values import COUNT, FLOAT, ID, Floats, Ids, Schema, checking
from embank.errors import FailedPrecondition, StartAgain
from embank.v1 import embank_pb2

# The values are arrays. A closer type would keep `load(**state)` from passing a type checker.
State = dict[str, Any]

_MOST_RESTARTS = 3


def retrieve(
    connection: Connection,
    table: Schema,
    selection: Selection,
    since_step: int | None = None,
    counts: bool = False,
    since_cursor: str | None = None,
) -> Iterator[State]:
    """Yields read-only arrays, a message at a time. With `since_cursor`, the last has "cursor"."""
    connection.flush()
    ids, partition, tile = selection
    if ids is not None and (partition is not None or tile is not None):
        other = "num_shards" if tile is None else "a sharding"
        raise table.invalid(f"both ids and {other} are given; give one of them")
    if tile is not None:
        if since_step is not None:
            raise table.invalid("both since_step and a sharding are given; give one of them")
        ids = ids_of(table, tile)
    runs: list[Ids | None] = [None]
    if ids is not None:
        runs = [ids.reshape(-1)[p[0][1]] for p in plan_messages([Extent(ids.size, ID.itemsize)])]
    since = f"since_step {since_step!r}" if since_cursor is None else f"the cursor {since_cursor!r}"
    line, cursor = 0, ""
    for run in runs:
        with checking(table.name, since):
            request = embank_pb2.RetrieveRequest(
                **connection.read_scope,
                table=table.ref,
                line=line,
                since_cursor=since_cursor,
                partition=partition,
                ids=None if run is None else run.tobytes(),
                since_step=None if since_step is None else operator.index(since_step),
                with_counts=counts,
            )
        for response in _streams.retrieve(connection, request):
            line, cursor = response.line, response.cursor
            if response.rows.ids or response.evicted_ids:
                yield _chunk(table, tile, request, response)
    if since_cursor is not None:
        if not cursor:
            raise FailedPrecondition("the server has no cursors of changes; upgrade it")
        yield {**_chunk(table, None, request, embank_pb2.RetrieveResponse()), "cursor": cursor}


def _chunk(
    table: Schema,
    tile: Tile | None,
    request: embank_pb2.RetrieveRequest,
    response: embank_pb2.RetrieveResponse,
) -> State:
    rows = response.rows
    state: State = {"ids": np.frombuffer(rows.ids, ID)}
    for name in table.tensors:
        values = rows.parameters if name == "parameters" else rows.slots[name]
        state[name] = np.frombuffer(values, FLOAT).reshape(-1, table.width(name))
        if tile is not None and not table.is_rowwise(name):
            state[name] = state[name][:, tile.columns.start : tile.columns.stop]
    if request.with_counts:
        state["counts"] = np.frombuffer(rows.counts, COUNT)
    if request.HasField("since_step") or request.HasField("since_cursor"):
        state["evicted_ids"] = np.frombuffer(response.evicted_ids, ID)
    return state


def gather(
    table: Schema, chunks: Callable[[], Iterator[State]], tile: Tile | None, extras: list[str]
) -> State:
    """All chunks as one. It starts again if the table is replaced or restored meanwhile."""
    for _ in range(_MOST_RESTARTS):
        stream = chunks()
        first = list(itertools.islice(stream, 1))  # What is refused at once stays refused.
        with contextlib.suppress(StartAgain):
            return _join(table, itertools.chain(first, stream), tile, extras)
    return _join(table, chunks(), tile, extras)


def _join(table: Schema, chunks: Iterator[State], tile: Tile | None, extras: list[str]) -> State:
    """Gathers chunks into writable arrays, without ever holding them twice."""
    joined = {name: bytearray() for name in ("ids", *table.tensors, *extras)}
    state: State = {}
    for chunk in chunks:
        for name, buffer in joined.items():
            buffer.extend(np.ascontiguousarray(chunk[name]).reshape(-1).data)
        if "cursor" in chunk:
            state["cursor"] = chunk["cursor"]
    for name, buffer in joined.items():
        if name in table.tensors:
            width = table.width(name, None if tile is None else len(tile.columns))
            state[name] = np.frombuffer(buffer, FLOAT).reshape(len(state["ids"]), width)
        else:
            state[name] = np.frombuffer(buffer, COUNT if name == "counts" else ID)
    return state


def pad(table: Schema, state: State, tile: Tile) -> None:
    """Fills a tile's tensors up with zeros. The ids stay those of the real rows."""
    for name in table.tensors:
        _, padded = _shapes(table, name, tile)
        missing = np.subtract(padded, state[name].shape)
        state[name] = np.pad(state[name], [(0, count) for count in missing])


class Load:
    """Checks all of its input when it is made, and changes nothing until `send`."""

    def __init__(
        self,
        connection: Connection,
        table: Schema,
        selection: Selection,
        tensors: Mapping[str, ArrayLike],
        *,
        padded: bool = False,
        counts: ArrayLike | None = None,
    ) -> None:
        """`tensors` has the parameters first, and then any slots."""
        self._connection = connection
        self._table = table
        self._ids, self._partition, tile = selection
        self._columns = range(table.dim) if tile is None else tile.columns
        for name in tensors.keys() - table.tensors:
            raise table.invalid(
                f"its optimizer has no slot {name!r}; leave that out "
                f"(its slots: {', '.join(table.slots) or 'none'})"
            )
        if tile is None:
            self._values = self._whole_rows(tensors)
        else:
            self._values = {n: self._trim(n, given, tile, padded) for n, given in tensors.items()}
            if self._ids is not None:
                expected = np.arange(tile.rows.start, tile.rows.stop)
                _check_ids(table, self._ids.reshape(-1), expected, "the tile")
            self._ids = ids_of(table, tile)
        self._choose_ids_or_partition()
        for name, rows in self._values.items():
            table.check_values(name, rows, self._ids)
        self._counts = None if counts is None else self._checked_counts(counts)

    def send(self) -> None:
        ids, count = self._ids, len(self._values["parameters"])
        if not self._columns:
            return
        self._connection.flush()
        # Sized by what the server makes of a row, which has every slot.
        row_bytes = ID.itemsize + FLOAT.itemsize * sum(map(self._table.width, self._table.tensors))
        row_bytes += 0 if self._counts is None else COUNT.itemsize
        runs = [pieces[0][1] for pieces in plan_messages([Extent(count, row_bytes)])]

        def message(index: int) -> embank_pb2.Rows:
            slots = {name: rows[runs[index]].tobytes() for name, rows in self._values.items()}
            return embank_pb2.Rows(
                ids=None if ids is None else ids[runs[index]].tobytes(),
                parameters=slots.pop("parameters"),
                slots=slots,
                counts=None if self._counts is None else self._counts[runs[index]].tobytes(),
            )

        header = embank_pb2.LoadRequest.Header(
            **self._connection.scope, table=self._table.ref, partition=self._partition, rows=count
        )
        if len(self._columns) < self._table.dim:
            header.columns.start, header.columns.end = self._columns.start, self._columns.stop
        _streams.load(self._connection, header, len(runs), message)

    def _checked_counts(self, given: ArrayLike) -> NDArray[np.uint32]:
        rows = len(self._values["parameters"])
        with checking(self._table.name, "the counts"):
            counts = np.asarray(given).reshape(-1)
        if len(counts) != rows or (rows and (counts.dtype.kind not in "iu" or counts.min() < 0)):
            raise self._table.invalid(
                f"there are {len(counts)} counts of type {counts.dtype} for {rows} rows; give "
                "each an integer of zero or more"
            )
        return np.minimum(counts.astype(np.uint64), np.iinfo(COUNT).max).astype(COUNT)

    def _whole_rows(self, tensors: Mapping[str, ArrayLike]) -> dict[str, Floats]:
        shape = None if self._ids is None else self._ids.shape
        values = {}
        for name, given in tensors.items():
            values[name] = self._table.rows(name, self._table.floats(name, given), shape)
            shape = (len(values[name]),) if shape is None else shape
        return values

    def _trim(self, name: str, given: ArrayLike, tile: Tile, must_be_padded: bool) -> Floats:
        values = self._table.floats(name, given)
        trimmed, padded = _shapes(self._table, name, tile)
        if values.shape == padded:
            return values[: trimmed[0], : trimmed[1]]
        if not must_be_padded and (values.shape == trimmed or (values.size == 0 and 0 in trimmed)):
            return values.reshape(trimmed)
        raise self._table.invalid(
            f"the {name} have shape {values.shape}, but the device's tile has shape {trimmed}, or "
            f"{padded} with its padding; check the sharding and the device"
        )

    def _choose_ids_or_partition(self) -> None:
        """Leaves either the ids or a partition."""
        if self._ids is not None:
            self._ids = self._ids.reshape(-1)
            self._table.check_range(self._ids)
            if (partition := self._partition) is not None:
                # The server checks the number of rows, so the first id and the spacing will do.
                chunks = retrieve(self._connection, self._table, Selection(partition=partition))
                stride = partition.num_shards if partition.layout == partition.MOD else 1
                expected = next(chunks)["ids"][0] + stride * np.arange(len(self._ids))
                part = f"shard {partition.shard_id} of {partition.num_shards}"
                _check_ids(self._table, self._ids, expected, part)
                self._ids = None
        elif self._partition is None:
            if self._table.vocabulary_size is None:
                raise self._table.invalid(
                    "it has no vocabulary_size, so rows need their ids; pass ids="
                )
            self._partition = embank_pb2.Partition(num_shards=1)


def _check_ids(table: Schema, ids: Ids, expected: NDArray[Any], part: str) -> None:
    remedy = "check the layout, or leave the ids out"
    if len(ids) != len(expected):
        raise table.invalid(
            f"there are {len(ids)} ids, but {part} has {len(expected)} rows; {remedy}"
        )
    if len(wrong := np.flatnonzero(ids != expected)):
        raise table.invalid(
            f"row {wrong[0]} has id {ids[wrong[0]]}, but in {part} it is id "
            f"{expected[wrong[0]]}; {remedy}"
        )


def _shapes(table: Schema, name: str, tile: Tile) -> tuple[tuple[int, int], tuple[int, int]]:
    """Of one of a tile's tensors: trimmed, and padded."""
    height, width = tile.padded_shape
    trimmed = len(tile.rows), table.width(name, len(tile.columns))
    return trimmed, (height, table.width(name, width))
