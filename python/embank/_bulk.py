"""Load and Retrieve."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embank._batching import plan_messages
from embank._connection import Connection
from embank._values import FLOAT, ID, Ids, Schema, checking
from embank.v1 import embank_pb2

State = dict[str, NDArray[Any]]

_LAYOUTS = {"div": embank_pb2.Partition.DIV, "mod": embank_pb2.Partition.MOD}


def partition_of(
    table: Schema, num_shards: int | None, shard_id: int | None, layout: str
) -> embank_pb2.Partition | None:
    """None if the caller names no partition."""
    if layout not in _LAYOUTS:
        raise table.invalid(f"layout is {layout!r}; use 'div' or 'mod'")
    if num_shards is None and shard_id is None:
        return None
    if num_shards is None or shard_id is None:
        raise table.invalid(
            f"num_shards is {num_shards} and shard_id is {shard_id}; give both or neither"
        )
    with checking(table.name, f"num_shards {num_shards!r} with shard_id {shard_id!r}"):
        return embank_pb2.Partition(
            num_shards=operator.index(num_shards),
            shard_id=operator.index(shard_id),
            layout=_LAYOUTS[layout],
        )


def retrieve(
    connection: Connection, table: Schema, ids: Ids | None, partition: embank_pb2.Partition | None
) -> Iterator[State]:
    """Yields read-only arrays, a message at a time."""
    if ids is not None and partition is not None:
        raise table.invalid("both ids and num_shards are given; give one of them")
    runs = [None] if ids is None else [ids[p[0][1]] for p in plan_messages([(ids.size, 8)])]
    for run in runs:
        request = embank_pb2.RetrieveRequest(
            **connection.scope,
            table=table.ref,
            partition=partition,
            ids=None if run is None else run.tobytes(),
        )
        for rows in connection.retrieve(request):
            tensors = {"parameters": rows.parameters} | {s: rows.slots[s] for s in table.slots}
            state: State = {"ids": np.frombuffer(rows.ids, ID)}
            for name, values in tensors.items():
                state[name] = np.frombuffer(values, FLOAT).reshape(-1, table.dim)
            yield state


def join(table: Schema, chunks: Iterator[State]) -> State:
    """Gathers chunks into writable arrays, without ever holding them twice."""
    joined = {name: bytearray() for name in ("ids", "parameters", *table.slots)}
    for chunk in chunks:
        for name, values in chunk.items():
            joined[name] += values.data
    state: State = {"ids": np.frombuffer(joined.pop("ids"), ID)}
    for name, buffer in joined.items():
        state[name] = np.frombuffer(buffer, FLOAT).reshape(-1, table.dim)
    return state


def load(
    connection: Connection,
    table: Schema,
    ids: Ids | None,
    partition: embank_pb2.Partition | None,
    tensors: Mapping[str, ArrayLike],
) -> None:
    """`tensors` has the parameters first, and then any slots."""
    shape = None if ids is None else ids.shape
    values = {}
    for name, given in tensors.items():
        if name != "parameters" and name not in table.slots:
            raise table.invalid(
                f"its optimizer has no slot {name!r}; leave that out "
                f"(its slots: {', '.join(table.slots) or 'none'})"
            )
        values[name] = table.rows(name, given, shape)
        shape = (len(values[name]),) if shape is None else shape
    count = len(values["parameters"])

    if ids is not None:
        ids = ids.reshape(-1)
        table.check_range(ids)
        if partition is not None:
            _check_ids_are_those_of(connection, table, ids, partition)
            ids = None
    elif partition is None:
        if table.vocabulary_size is None:
            raise table.invalid("it has no vocabulary_size, so rows need their ids; pass ids=")
        partition = embank_pb2.Partition(num_shards=1)
    # Sized by what the server makes of a row, which has every slot.
    runs = [p[0][1] for p in plan_messages([(count, table.row_bytes(1 + len(table.slots)))])]
    for name, rows in values.items():
        table.check_values(name, rows, ids)

    def message(index: int) -> embank_pb2.Rows:
        slots = {name: rows[runs[index]].tobytes() for name, rows in values.items()}
        return embank_pb2.Rows(
            ids=None if ids is None else ids[runs[index]].tobytes(),
            parameters=slots.pop("parameters"),
            slots=slots,
        )

    header = embank_pb2.LoadRequest.Header(
        **connection.scope, table=table.ref, partition=partition, rows=count
    )
    connection.load(header, len(runs), message)


def _check_ids_are_those_of(
    connection: Connection, table: Schema, ids: Ids, partition: embank_pb2.Partition
) -> None:
    """The server checks the number of rows, so the first id and the spacing settle the rest."""
    first = next(retrieve(connection, table, None, partition))["ids"][0]
    stride = partition.num_shards if partition.layout == embank_pb2.Partition.MOD else 1
    expected = first + stride * np.arange(len(ids))
    if len(wrong := np.flatnonzero(ids != expected)):
        raise table.invalid(
            f"row {wrong[0]} has id {ids[wrong[0]]}, but in shard {partition.shard_id} of "
            f"{partition.num_shards} it is id {expected[wrong[0]]}; check the layout, or give "
            "either the ids or num_shards and shard_id"
        )
