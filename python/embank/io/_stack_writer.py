"""Fills the arrays of one stack. A table is retrieved once, in order, and dealt to all cores."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from embank.io import _export
from embank.io._errors import unusable
from embank.io._export import Exported
from embank.io._orbax_writer import ArrayWriter
from embank.io._requests import Export
from embank.io._source import Batch
from embank.io._tensor_file import ranges_in_stack
from embank.io._tensors import Tensor
from embank.tpu import SparseCoreLayout, SparseCoreStack

_LEAST_ROWS_PER_CORE = 32


@dataclasses.dataclass
class StackPlan:
    """
    Attributes:
        tables: Those that are exported, by their names in the stack.
        keys: Of the arrays that are written, by their roles.
    """

    stack: SparseCoreStack
    keys: dict[str, str]
    tables: dict[str, Exported] = dataclasses.field(default_factory=dict)

    def add(self, file: object, layout: SparseCoreLayout, one: Exported) -> None:
        table = one.table
        if (table.vocabulary_size, table.dim) != layout.shape:
            raise unusable(
                file,
                f"its table {layout.table_name!r} has shape {list(layout.shape)}, but table "
                f"{table.name!r} has the vocabulary {table.vocabulary_size} and dim {table.dim}; "
                "export a table of that shape",
            )
        if any(table._schema.is_rowwise(slot) for slot in self.keys):
            raise unusable(file, "JAX has no row-wise Adagrad; pass --weights-only")
        if layout.table_name in self.tables:
            raise unusable(file, f"two tables would go to its {layout.table_name!r}; export one")
        self.tables[layout.table_name] = one

    @property
    def keeps_tables(self) -> bool:
        return len(self.tables) < len(self.stack.tables)

    @property
    def unfinished_chunks(self) -> int:
        """On each core, one at either end of the rows that are still to come."""
        gaps = len(self.tables) if self.keeps_tables else 1
        return 2 * gaps * self.stack.num_sparse_cores * len(self.keys)

    def write(
        self, arrays: Mapping[str, ArrayWriter], old: Mapping[str, Tensor], request: Export
    ) -> None:
        """The rows of the other tables come from `old`, which is empty if there are none."""
        stack = self.stack
        layouts = [layout for layout in stack.tables if layout.table_name in self.tables]
        layouts.sort(key=lambda layout: layout.row_offset)
        starts = [core * stack.rows_per_core for core in range(stack.num_sparse_cores + 1)]
        if old:
            taken = sorted(
                (r.start, r.stop) for own in layouts for r in ranges_in_stack(stack, own)
            )
            edges = [0, *itertools.chain(*taken), starts[-1]]
            kept = list(map(range, edges[::2], edges[1::2]))
            for role, array in arrays.items():
                array.put_all(kept, old[role].read(kept))
        # SparseCore divides by the accumulators of the padding too.
        optimizer = self.tables[layouts[0].table_name].table.optimizer
        padding = dict.fromkeys(arrays, 0.0)
        padding["accumulators"] = getattr(optimizer, "initial_accumulator_value", 0.0)
        written = starts[:-1]

        def pad_up_to(ends: Sequence[int]) -> None:
            for role, array in () if old else arrays.items():
                for start, end in zip(written, ends, strict=True):
                    array.pad(range(start, end), padding[role])
            written[:] = ends

        for layout in layouts:
            pad_up_to([start + layout.row_offset for start in starts[:-1]])
            one, cores = self.tables[layout.table_name], stack.num_sparse_cores
            for block in _gathered(one.chunks(request), _LEAST_ROWS_PER_CORE * cores):
                rows = {r: _export.rounded(one.table, block[r], a.dtype) for r, a in arrays.items()}
                for index, first in enumerate(block["ids"][:cores].tolist()):
                    core = (first + layout.rotation) % cores
                    for role, array in arrays.items():
                        array.put(written[core], rows[role][index::cores], padding[role])
                    written[core] += len(block["ids"][index::cores])
        pad_up_to(starts[1:])


def _gathered(chunks: Iterator[Batch], least: int) -> Iterator[Batch]:
    for first in chunks:
        parts, rows = [first], len(first["ids"])
        while rows < least and (more := next(chunks, None)) is not None:
            parts.append(more)
            rows += len(more["ids"])
        yield (
            {n: np.concatenate([part[n] for part in parts]) for n in first} if parts[1:] else first
        )
