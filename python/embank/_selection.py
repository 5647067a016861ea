"""The part of a table that a Load or Retrieve names."""

from __future__ import annotations

import operator
from typing import Literal, NamedTuple

import numpy as np

from embank._op_sharding import Sharding, Tile, tile_of
from embank._values import ID, Ids, Keys, Schema, checking
from embank.errors import InvalidArgument
from embank.v1 import embank_pb2

Layout = Literal["div", "mod"]

_LAYOUTS = {"div": embank_pb2.Partition.DIV, "mod": embank_pb2.Partition.MOD}


class Selection(NamedTuple):
    """With nothing set, the whole table. A load may have ids besides a partition or a tile."""

    ids: Ids | None = None
    partition: embank_pb2.Partition | None = None
    tile: Tile | None = None


def select(
    table: Schema,
    ids: Keys | None,
    num_shards: int | None,
    shard_id: int | None,
    layout: Layout | None,
    sharding: Sharding | None,
    device: int | None,
    pad: bool = False,
) -> Selection:
    listed = None if ids is None else table.ids(ids)
    partition = _partition_of(table, num_shards, shard_id, layout or table.layout)
    if sharding is None:
        if device is not None or pad:
            raise table.invalid("device and pad go with a sharding; give one, or leave them out")
        return Selection(listed, partition)
    if partition is not None:
        raise table.invalid("both a sharding and num_shards are given; give one of them")
    if table.vocabulary_size is None:
        raise table.invalid("it has no vocabulary_size, so it has no tiles; give ids instead")
    with checking(table.name, f"the device {device!r}"):
        device = None if device is None else operator.index(device)
    try:
        return Selection(listed, tile=tile_of(sharding, device, (table.vocabulary_size, table.dim)))
    except InvalidArgument as error:
        raise table.invalid(str(error)) from None


def ids_of(table: Schema, tile: Tile) -> Ids | None:
    """None if the tile has every row."""
    if len(tile.rows) == table.vocabulary_size:
        return None
    return np.arange(tile.rows.start, tile.rows.stop, dtype=ID)


def check_layout(name: str, layout: object) -> None:
    if layout not in tuple(_LAYOUTS):
        raise InvalidArgument(f"table {name!r}: layout is {layout!r}; use 'div' or 'mod'")


def _partition_of(
    table: Schema, num_shards: int | None, shard_id: int | None, layout: str
) -> embank_pb2.Partition | None:
    """None if the caller names no partition."""
    check_layout(table.name, layout)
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
