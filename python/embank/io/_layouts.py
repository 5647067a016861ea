"""Where the tables are in a JAX job's stacks: by its EmbeddingSpecProto, or by its topology."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from embank import _tpu_spec
from embank.compat.embedding_spec_pb2 import EmbeddingSpecProto
from embank.errors import InvalidArgument
from embank.io._buckets import locate
from embank.io._errors import reading, unusable
from embank.io._locations import Location
from embank.io._requests import GivenSpec
from embank.table import Table
from embank.tpu import SparseCoreStack, parse_sparse_core_stacks
from embank.tpu._stacks import check_topology, jax_stack_name, shape_of, stack_of


def given_spec(given: GivenSpec) -> EmbeddingSpecProto:
    if isinstance(given, os.PathLike) or (isinstance(given, str) and not _tpu_spec.is_spec(given)):
        return spec_in(locate(given))
    return _tpu_spec.parse(given)


def spec_in(file: Location) -> EmbeddingSpecProto:
    with reading(file):
        contents = file.read()
    try:
        spec = _tpu_spec.parse(contents if _tpu_spec.is_spec(contents) else contents.decode())
        parse_sparse_core_stacks(spec)
    except (InvalidArgument, UnicodeDecodeError) as error:
        raise unusable(file, str(error)) from None
    return spec


def stack_by_name(
    name: str, tables: Sequence[Table], chips: int, cores_per_chip: int
) -> SparseCoreStack | None:
    """The stack of those tables whose names make up its own. None unless there is just one."""
    check_topology(chips, cores_per_chip)
    fixed = [table for table in tables if table.vocabulary_size is not None]
    shapes = {table.name: shape_of(table) for table in fixed}
    orders = set(_splits(name, shapes))
    # A long name is cut short and ends in a hash, which can only confirm a list of tables.
    alike: dict[object, list[str]] = {}
    for table in fixed:
        alike.setdefault((-(-table.dim // 8), table.optimizer), []).append(table.name)
    orders |= {tuple(names) for names in alike.values() if jax_stack_name(names) == name}
    if len(orders) != 1:
        return None
    return stack_of(name, {table: shapes[table] for table in orders.pop()}, chips, cores_per_chip)


def _splits(name: str, tables: Mapping[str, object]) -> Iterator[tuple[str, ...]]:
    for table in tables:
        if name == table:
            yield (table,)
        elif name.startswith(f"{table}_"):
            others = {other: None for other in tables if other != table}
            yield from ((table, *rest) for rest in _splits(name[len(table) + 1 :], others))


def restacked(spec: EmbeddingSpecProto, chips: int, cores_per_chip: int) -> EmbeddingSpecProto:
    """The same stacks, each with its tables in the same order, on another topology."""
    check_topology(chips, cores_per_chip)
    result = EmbeddingSpecProto()
    result.CopyFrom(spec)
    for stack in result.stacked_table_specs:
        tables = sorted(stack.table_specs, key=lambda table: table.row_offset_in_shard)
        shapes = {table.table_name: (table.vocab_size, table.embedding_dim) for table in tables}
        _describe(stack_of(stack.stack_name, shapes, chips, cores_per_chip), stack)
    return result


def spec_of(stacks: Mapping[str, SparseCoreStack]) -> EmbeddingSpecProto:
    spec = EmbeddingSpecProto()
    for name, stack in stacks.items():
        message = spec.stacked_table_specs.add(stack_name=name)
        for layout in stack.tables:
            rows, dim = layout.shape
            message.table_specs.add(
                table_name=layout.table_name, vocab_size=rows, embedding_dim=dim
            )
        _describe(stack, message)
    return spec


def _describe(stack: SparseCoreStack, message: EmbeddingSpecProto.Stack) -> None:
    message.stack_vocab_size, message.stack_embedding_dim = stack.shape
    message.num_sparsecores = stack.num_sparse_cores
    layouts = {layout.table_name: layout for layout in stack.tables}
    for table in message.table_specs:
        layout = layouts[table.table_name]
        table.padded_vocab_size, table.padded_embedding_dim = layout.padded_shape
        table.row_offset_in_shard, table.shard_rotation = layout.row_offset, layout.rotation
        for feature in table.feature_specs:
            feature.col_offset = layout.row_offset * stack.num_sparse_cores
            feature.col_shift = layout.rotation
