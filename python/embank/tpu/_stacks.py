"""SparseCore's layout: tables padded, stacked into one tensor, and spread round-robin on cores."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embank import _bulk, _messages, _tpu_spec
from embank._selection import Selection
from embank._values import FLOAT, Floats, Schema
from embank.client import Client
from embank.compat.embedding_spec_pb2 import EmbeddingSpecProto
from embank.compat.placement_pb2 import SparseCoreTableLayouts
from embank.errors import InvalidArgument
from embank.table import Table

_ALIGNMENT = 8  # Of the width, and of each core's rows of a table.
_LONGEST_JAX_NAME = 50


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
    tables: Iterable[Table],
    *,
    num_partitions: int,
    cores_per_partition: int,
    order: Literal["tensorflow", "jax"] | None = None,
) -> dict[str, SparseCoreStack]:
    """Stacks the tables of equal padded width and optimizer.

    The libraries also split stacks, by their memory limits or by combiner. To match such a split,
    pass each part alone.

    Args:
        tables: Each with a vocabulary_size.
        num_partitions: The number of chips.
        cores_per_partition: The SparseCores on each.
        order: "tensorflow" stacks by name. "jax" stacks in the order given, which must be that of
            the job's features. It may be left out only where both give the same stacks.
    """
    if order not in ("tensorflow", "jax", None):
        raise InvalidArgument(f"order is {order!r}; use 'tensorflow' or 'jax'")
    check_topology(num_partitions, cores_per_partition)
    listed = list(tables)
    if order == "tensorflow":
        listed.sort(key=lambda table: table.name)
    groups: dict[Any, dict[str, tuple[int, int]]] = {}
    for table in listed:
        key = _round_up(table.dim, _ALIGNMENT), table.optimizer
        groups.setdefault(key, {})[table.name] = shape_of(table)
    stacks = {}
    for shapes in groups.values():
        if order is None and list(shapes) != sorted(shapes):
            raise InvalidArgument(
                f"TensorFlow stacks the tables {list(shapes)} by name, and JAX in the order of "
                "its features, with the same shape and other rows; pass order='tensorflow' or "
                "order='jax', or use parse_sparse_core_stacks on the layouts that the job saved"
            )
        name = jax_stack_name(shapes) if order == "jax" else "_".join(shapes)
        stacks[name] = stack_of(name, shapes, num_partitions, cores_per_partition)
    return stacks


def check_topology(chips: int, cores_per_chip: int) -> None:
    if chips < 1 or cores_per_chip < 1:
        raise InvalidArgument(
            f"there are {chips} chips with {cores_per_chip} cores each; use 1 or more"
        )


def shape_of(table: Table) -> tuple[int, int]:
    if table.vocabulary_size is None:
        raise table._schema.invalid("it has no vocabulary_size, so leave it out of the stacks")
    return table.vocabulary_size, table.dim


def jax_stack_name(tables: Iterable[str]) -> str:
    name = "_".join(tables)
    if len(name) <= _LONGEST_JAX_NAME:
        return name
    return f"{name[:_LONGEST_JAX_NAME]}...{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def stack_of(
    name: str, shapes: Mapping[str, tuple[int, int]], chips: int, cores_per_chip: int
) -> SparseCoreStack:
    """Stacks tables in this order. Each starts on the chip after the one before it."""
    cores = chips * cores_per_chip
    width = _round_up(max(dim for _, dim in shapes.values()), _ALIGNMENT)
    layouts, offset = [], 0
    for index, (table, shape) in enumerate(shapes.items()):
        rows = _round_up(shape[0], _ALIGNMENT * cores)
        rotation = index * cores_per_chip % cores
        layouts.append(SparseCoreLayout(table, shape, (rows, width), offset, rotation))
        offset += rows // cores
    return SparseCoreStack(name, cores, offset, tuple(layouts))


def parse_sparse_core_stacks(layouts: _tpu_spec.Spec) -> dict[str, SparseCoreStack]:
    """The stacks, by name, that a job has recorded.

    `layouts` is TensorFlow's SparseCoreTableLayouts or jax-tpu-embedding's EmbeddingSpecProto, as
    a message or its bytes. The latter may also be text.
    """
    if isinstance(layouts, str) or _tpu_spec.is_spec(layouts):
        stacks = _tpu_spec.parse(layouts).stacked_table_specs
        return {stack.stack_name: _stack_of_spec(stack) for stack in stacks}
    message = _messages.parse(SparseCoreTableLayouts, layouts)
    _messages.refuse_unknown(message)
    groups: dict[str, list[SparseCoreTableLayouts.Table]] = {}
    for table in message.tables:
        groups.setdefault(table.stacked_table_name, []).append(table)
    return {name: _parsed_stack(name, group) for name, group in groups.items()}


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def _stack_of_spec(stack: EmbeddingSpecProto.Stack) -> SparseCoreStack:
    layouts = tuple(
        SparseCoreLayout(
            table.table_name,
            (table.vocab_size, table.embedding_dim),
            (table.padded_vocab_size, table.padded_embedding_dim),
            table.row_offset_in_shard,
            table.shard_rotation,
        )
        for table in stack.table_specs
    )
    cores = stack.num_sparsecores
    parsed = SparseCoreStack(
        stack.stack_name, cores, stack.stack_vocab_size // (cores or 1), layouts
    )
    if parsed.shape != (shape := (stack.stack_vocab_size, stack.stack_embedding_dim)):
        raise parsed._invalid(
            f"its {cores} cores and its tables do not make up the shape {shape}; use the layouts "
            "that were saved with the tensor"
        )
    return parsed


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
