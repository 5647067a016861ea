"""SparseCore's layout: tables padded, stacked into one tensor, and spread round-robin on cores."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embank import _bulk, _messages
from embank._selection import Selection
from embank._values import FLOAT, Floats, Schema
from embank.client import Client
from embank.compat.placement_pb2 import SparseCoreTableLayouts
from embank.errors import InvalidArgument
from embank.table import Table

_ALIGNMENT = 8  # Of the width, and of each core's rows of a table.


@dataclasses.dataclass(frozen=True)
class SparseCoreLayout:
    """One table's place in a stack.

    Attributes:
        row_offset: Where the table starts among each core's rows.
        rotation: The core that has id 0.
    """

    table_name: str
    shape: tuple[int, int]
    padded_shape: tuple[int, int]
    row_offset: int
    rotation: int


@dataclasses.dataclass(frozen=True)
class SparseCoreStack:
    """The tables that share one tensor. From `sparse_core_stacks` or `parse_sparse_core_stacks`."""

    name: str
    num_sparse_cores: int
    rows_per_core: int
    tables: tuple[SparseCoreLayout, ...]

    def __post_init__(self) -> None:
        cores, end = self.num_sparse_cores, 0
        if cores < 1 or not self.tables:
            raise self._invalid(f"it has {cores} cores and {len(self.tables)} tables; give it some")
        for table in sorted(self.tables, key=lambda table: table.row_offset):
            (rows, dim), (padded_rows, width) = table.shape, table.padded_shape
            start, earliest = table.row_offset, end
            end = start - (-padded_rows // cores)
            fits = 0 < rows <= padded_rows and 0 < dim <= width == self.shape[1]
            if not (fits and earliest <= start and end <= self.rows_per_core):
                raise self._invalid(
                    f"{table} overlaps another table or leaves the shape {self.shape}; use the "
                    "layouts that were saved with the tensor"
                )

    @property
    def shape(self) -> tuple[int, int]:
        return self.num_sparse_cores * self.rows_per_core, self.tables[0].padded_shape[1]

    def rows_of(self, table: SparseCoreLayout, ids: ArrayLike) -> NDArray[np.int64]:
        """The rows of the stacked tensor that hold these ids of one of its tables."""
        turn, place = np.divmod(np.asarray(ids, np.int64), self.num_sparse_cores)
        core = (place + table.rotation % self.num_sparse_cores) % self.num_sparse_cores
        rows: NDArray[np.int64] = core * self.rows_per_core + table.row_offset + turn
        return rows

    def load(self, client: Client, parameters: ArrayLike, **slots: ArrayLike | None) -> None:
        """Loads each table from the stacked tensors, whose padding is not read.

        All input is checked before any table changes. Slots are as in `Table.load`.
        """
        schemas = [table._schema for table in self._open(client)]
        given = {name: values for name, values in slots.items() if values is not None}
        tensors = {}
        for name, values in {"parameters": parameters, **given}.items():
            tensors[name] = schemas[0].floats(name, values)
            if tensors[name].shape != (shape := self._shape_of(schemas[0], name)):
                raise self._invalid(
                    f"the {name} have shape {tensors[name].shape}; pass the whole stacked tensor, "
                    f"of shape {shape}"
                )
        loads = []
        for layout, schema in zip(self.tables, schemas, strict=True):
            rows = self.rows_of(layout, np.arange(layout.shape[0]))
            own = {name: tensor[rows, : schema.width(name)] for name, tensor in tensors.items()}
            loads.append(_bulk.Load(client._connection, schema, Selection(), own))
        for load in loads:
            load.send()

    def retrieve(self, client: Client) -> dict[str, Floats]:
        """The stacked "parameters" and slots.

        The padding is zero, or for accumulators their initial value, which SparseCore divides by.
        """
        tables = self._open(client)
        first = tables[0]._schema
        stacked = {name: np.zeros(self._shape_of(first, name), FLOAT) for name in first.tensors}
        if "accumulators" in stacked:
            stacked["accumulators"].fill(vars(tables[0].optimizer)["initial_accumulator_value"])
        for layout, table in zip(self.tables, tables, strict=True):
            for chunk in table.retrieve_chunks():
                rows = self.rows_of(layout, chunk["ids"])
                for name, tensor in stacked.items():
                    tensor[rows, : chunk[name].shape[1]] = chunk[name]
        return stacked

    def _open(self, client: Client) -> list[Table]:
        tables = [client.table(layout.table_name) for layout in self.tables]
        for layout, table in zip(self.tables, tables, strict=True):
            if (shape := (table.vocabulary_size, table.dim)) != layout.shape:
                raise self._invalid(
                    f"table {table.name!r} has shape {shape}; create it with the vocabulary_size "
                    f"and dim {layout.shape}"
                )
            if table._schema.optimizer_kind != tables[0]._schema.optimizer_kind:
                raise self._invalid(
                    f"the tables {tables[0].name!r} and {table.name!r} have different kinds of "
                    "optimizer; give them the same"
                )
        return tables

    def _shape_of(self, table: Schema, tensor: str) -> tuple[int, int]:
        return self.shape[0], table.width(tensor, self.shape[1])

    def _invalid(self, message: str) -> InvalidArgument:
        return InvalidArgument(f"stack {self.name!r}: {message}")


def sparse_core_stacks(
    tables: Iterable[Table], *, num_partitions: int, cores_per_partition: int
) -> dict[str, SparseCoreStack]:
    """Stacks the tables of equal padded width and optimizer as TensorFlow does, by their names.

    TensorFlow also splits stacks by its memory limits. To match such a split, pass each part alone.

    Args:
        tables: Each with a vocabulary_size.
        num_partitions: The number of chips.
        cores_per_partition: The SparseCores on each.
    """
    if num_partitions < 1 or cores_per_partition < 1:
        raise InvalidArgument(
            f"num_partitions is {num_partitions} and cores_per_partition is {cores_per_partition}; "
            "use 1 or more"
        )
    groups: dict[Any, list[Table]] = {}
    for table in sorted(tables, key=lambda table: table.name):
        groups.setdefault((_round_up(table.dim, _ALIGNMENT), table.optimizer), []).append(table)
    cores = num_partitions * cores_per_partition
    stacks = [_stack(group, cores, cores_per_partition) for group in groups.values()]
    return {stack.name: stack for stack in stacks}


def parse_sparse_core_stacks(layouts: _messages.Serialized) -> dict[str, SparseCoreStack]:
    """The stacks, by name, of a SparseCoreTableLayouts, which SparseCore's checkpoints hold."""
    message = _messages.parse(SparseCoreTableLayouts, layouts)
    _messages.refuse_unknown(message)
    groups: dict[str, list[SparseCoreTableLayouts.Table]] = {}
    for table in message.tables:
        groups.setdefault(table.stacked_table_name, []).append(table)
    return {name: _parsed_stack(name, group) for name, group in groups.items()}


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def _stack(tables: Sequence[Table], cores: int, rotation_step: int) -> SparseCoreStack:
    layouts, offset = [], 0
    for index, table in enumerate(tables):
        if (rows := table.vocabulary_size) is None:
            raise table._schema.invalid("it has no vocabulary_size, so leave it out of the stacks")
        padded = _round_up(rows, _ALIGNMENT * cores), _round_up(table.dim, _ALIGNMENT)
        rotation = index * rotation_step % cores
        layouts.append(SparseCoreLayout(table.name, (rows, table.dim), padded, offset, rotation))
        offset += padded[0] // cores
    return SparseCoreStack("_".join(t.name for t in tables), cores, offset, tuple(layouts))


def _parsed_stack(name: str, tables: Sequence[SparseCoreTableLayouts.Table]) -> SparseCoreStack:
    sizes = {(table.num_sparse_cores, table.total_rows_per_sparse_core_shard) for table in tables}
    ranks = {
        len(s) for table in tables for s in (table.unsharded_shape, table.unsharded_padded_shape)
    }
    if len(sizes) != 1 or ranks != {2}:
        raise InvalidArgument(
            f"stack {name!r}: its tables have the cores and rows {sorted(sizes)}, and shapes of "
            f"rank {sorted(ranks)}; use the layouts that were saved with the tensor"
        )
    layouts = tuple(
        SparseCoreLayout(
            table.table_name,
            (table.unsharded_shape[0], table.unsharded_shape[1]),
            (table.unsharded_padded_shape[0], table.unsharded_padded_shape[1]),
            table.sparse_core_shard_row_offset,
            table.sparse_core_shard_rotation,
        )
        for table in tables
    )
    return SparseCoreStack(name, *sizes.pop(), layouts)
