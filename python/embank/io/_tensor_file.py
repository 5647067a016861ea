"""Files of named tensors: which of them make up a table, and how those are read together."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from embank._values import FLOAT, ID
from embank.errors import InvalidArgument
from embank.io import _source
from embank.io._errors import listed, unusable
from embank.io._locations import BLOCK_BYTES, Location
from embank.io._requests import SLOTS, Import, ListedTensor
from embank.io._source import Batch, Record, Source
from embank.io._tensors import Array, RowQueue, Tensor, pieces, rows_in
from embank.optimizers import Optimizer
from embank.tpu import SparseCoreLayout, SparseCoreStack
from embank.v1 import table_pb2


@dataclasses.dataclass
class SavedTable:
    """
    Attributes:
        roles: The keys of its "parameters", its slots and its "ids".
        names: What a user may call it, besides the parts of its key.
        unexplained: Tensors that look like its optimizer's state, and have no role.
        possible_ids: Tensors that may be its ids, if it has none for sure.
        place: Where it is in its tensors, if those are a stack.
        refusal: Why it cannot be read, if it is a stack of an unknown layout.
    """

    key: str
    roles: dict[str, str]
    names: Sequence[str] = ()
    unexplained: list[str] = dataclasses.field(default_factory=list)
    possible_ids: Sequence[str] = ()
    place: tuple[SparseCoreStack, SparseCoreLayout] | None = None
    refusal: str | None = None
    definition: table_pb2.TableDefinition | None = None
    optimizer: Optimizer | None = None
    step: int | None = None

    @staticmethod
    def plain(key: str) -> SavedTable:
        return SavedTable(key, {"parameters": key})

    @property
    def is_stacked(self) -> bool:
        return self.place is not None or self.refusal is not None

    def is_named(self, name: str) -> bool:
        if name in self.names or self.is_stacked:
            return name in self.names
        return bool(re.search(rf"(^|[./]){re.escape(name)}($|[./:])", self.key))

    def take_record(self, record: Record) -> None:
        self.definition, self.step = record.definition, record.step
        self.names = (*self.names, record.definition.name)


@dataclasses.dataclass
class TensorFile:
    location: Location
    tensors: dict[str, Tensor]
    tables: list[SavedTable]
    notes: list[str] = dataclasses.field(default_factory=list)

    def listing(self) -> list[ListedTensor]:
        parts: dict[str, tuple[str, str]] = {}
        stacked = []
        for table in self.tables:
            parts |= dict.fromkeys(table.unexplained, ("unknown slot", table.key))
            parts |= {key: (role, table.key) for role, key in table.roles.items()}
            if table.place is not None:
                dtype = self.tensors[table.roles["parameters"]].dtype.name
                shape = table.place[1].shape
                stacked.append(ListedTensor(table.key, dtype, shape, "parameters", table.key, True))
        for table in self.tables:
            if table.is_stacked:
                stack = table.roles["parameters"]
                parts |= {key: (role, stack) for role, key in table.roles.items()}
                parts[stack] = ("stack", stack)
        return stacked + [
            ListedTensor(key, tensor.dtype.name, tensor.shape, *parts.get(key, ("", "")), False)
            for key, tensor in self.tensors.items()
        ]

    def choose(self, name: str, tensor: str | None, *, must_be_named: bool = False) -> SavedTable:
        """The only table, or the one with that key, or else the one with that name."""
        found = self.tables if tensor is None else self._with_key(tensor)
        named = [table for table in found if table.is_named(name)]
        if not named and tensor is None and must_be_named:
            raise unusable(
                self.location,
                f"it has no table named {name!r}, only {self._shown(found)}; choose with "
                "--tensor KEY",
            )
        stacked = [table for table in found if table.is_stacked]
        found = [table for table in named if table.is_stacked] or named or stacked or found
        if not found:
            raise unusable(self.location, "it has no matrix of floats; see what it has with --list")
        if refusal := next(filter(None, (table.refusal for table in found)), None):
            raise unusable(self.location, refusal)
        if len(found) > 1:
            raise unusable(
                self.location, f"it has the tables {self._shown(found)}; choose with --tensor KEY"
            )
        return found[0]

    def roles_of(
        self, table: SavedTable, given: Mapping[str, str], weights_only: bool
    ) -> dict[str, str]:
        """The table's roles as the flags change them."""
        named = {role: key for role, key in given.items() if role != "parameters"}
        roles = {
            role: key
            for role, key in (table.roles | named).items()
            if not (weights_only and role in SLOTS)
        }
        for key in set(roles.values()) - self.tensors.keys():
            raise unusable(self.location, f"it has no tensor {key!r}; see what it has with --list")
        if table.unexplained and not weights_only and not named.keys() & set(SLOTS):
            raise unusable(
                self.location,
                f"the optimizer's state of {table.key!r} may be in {listed(table.unexplained)}; "
                "pass --slot NAME=KEY for each slot, or --weights-only",
            )
        return roles

    def source(self, request: Import) -> Source:
        if request.columns is not None:
            raise InvalidArgument(f"{self.location} has no columns; leave out --columns")
        table = self.choose(request.table, request.keys.get("parameters"))
        roles = self.roles_of(table, request.keys, request.weights_only)
        guessed = None
        if request.tokens == "none":
            roles.pop("ids", None)
        elif "ids" not in roles and table.possible_ids:
            if (guessed := _source.find_ids(self.location, table.possible_ids)) is None:
                raise _source.ambiguous_ids(self.location, table.possible_ids)
            roles["ids"] = guessed
        if "ids" not in roles and request.tokens in ("integer", "text"):
            raise InvalidArgument(f"{self.location} has no tokens; name them with --ids KEY")
        tensors = {role: self.tensors[key] for role, key in roles.items()}
        self._check_shapes(table, roles, tensors)
        weights = tensors["parameters"]
        rows, dim = (weights.rows, weights.width) if table.place is None else table.place[1].shape
        widths = {
            role: dim if tensor.width == weights.width else 1
            for role, tensor in tensors.items()
            if role in SLOTS
        }

        def batches() -> Iterator[Batch]:
            ranges = [range(rows)] if table.place is None else ranges_in_stack(*table.place)
            queues = {role: RowQueue(tensor.read(ranges)) for role, tensor in tensors.items()}
            ids = None if table.place is None else RowQueue(_ids_in_stack(*table.place))
            for piece in pieces([range(rows)], rows_in(BLOCK_BYTES, weights.width, FLOAT)):
                batch = {role: queue.take(len(piece))[:, :dim] for role, queue in queues.items()}
                if ids is not None:
                    batch["ids"] = ids.take(len(piece))
                elif "ids" in batch:
                    given = batch["ids"][:, 0]
                    batch["ids"] = _source.ids_of(
                        self.location, roles["ids"], given, request.tokens
                    )
                yield batch

        has_own_slots = {role: roles[role] for role in widths} == {
            role: key for role, key in table.roles.items() if role in SLOTS
        }
        return Source(
            dim,
            batches,
            roles,
            widths,
            is_numbered="ids" not in roles and table.place is None,
            vocabulary_size=None if "ids" in roles else rows,
            definition=table.definition,
            optimizer=table.optimizer if has_own_slots else None,
            step=table.step,
            guessed_ids=guessed,
            notes=list(self.notes),
        )

    def _shown(self, tables: Sequence[SavedTable]) -> str:
        return listed(table.key for table in tables) or "other tensors"

    def _with_key(self, key: str) -> list[SavedTable]:
        found = [t for t in self.tables if key in (t.key, t.roles["parameters"])]
        if found:
            return found
        if key not in self.tensors:
            if found := [table for table in self.tables if table.is_named(key)]:
                return found
            raise unusable(self.location, f"it has no tensor {key!r}; see what it has with --list")
        for table in self.tables:
            if table.is_stacked and key in (*table.roles.values(), *table.unexplained):
                raise unusable(
                    self.location, f"{key!r} is a slot of a stack; name its table instead"
                )
        return [SavedTable.plain(key)]

    def _check_shapes(
        self, table: SavedTable, roles: Mapping[str, str], tensors: Mapping[str, Tensor]
    ) -> None:
        weights = tensors["parameters"]
        for role, tensor in tensors.items():
            if role == "parameters":
                fits = tensor.is_matrix or (tensor.is_float and table.place is not None)
                wanted = "a matrix of floats"
            elif role == "ids":
                fits = tensor.dtype.kind in "iufSU" and tensor.width == 1 and table.place is None
                wanted = "a vector of integers or strings, with no Python objects in it"
            else:
                fits = tensor.is_float and tensor.width in (1, weights.width)
                wanted = "floats in the shape of the weights"
            if not fits or tensor.rows != weights.rows:
                raise unusable(
                    self.location,
                    f"{roles[role]!r} is {tensor.dtype.name} of shape {list(tensor.shape)}, and "
                    f"the weights have shape {list(weights.shape)}; the {role} must be {wanted}",
                )


def ranges_in_stack(stack: SparseCoreStack, layout: SparseCoreLayout) -> list[range]:
    """The table's rows on each core that has any, without the padding."""
    ranges = []
    for core in range(stack.num_sparse_cores):
        start = core * stack.rows_per_core + layout.row_offset
        ranges.append(range(start, start + len(_ids_on_core(stack, layout, core))))
    return list(filter(None, ranges))


def _ids_on_core(stack: SparseCoreStack, layout: SparseCoreLayout, core: int) -> range:
    cores = stack.num_sparse_cores
    return range((core - layout.rotation) % cores, layout.shape[0], cores)


def _ids_in_stack(stack: SparseCoreStack, layout: SparseCoreLayout) -> Iterator[Array]:
    for core in range(stack.num_sparse_cores):
        ids = _ids_on_core(stack, layout, core)
        for piece in pieces([range(len(ids))], BLOCK_BYTES // ID.itemsize):
            yield ids.start + ids.step * np.arange(piece.start, piece.stop, dtype=ID)


def plain_tables(tensors: Mapping[str, Tensor], records: Sequence[Record] = ()) -> list[SavedTable]:
    """Each matrix, but for those that a record or the keys of `retrieve` make a slot."""
    tables = {key: SavedTable.plain(key) for key, tensor in tensors.items() if tensor.is_matrix}
    if "parameters" in tables:
        tables["parameters"].roles |= {role: role for role in SLOTS if role in tensors}
    for key, table in tables.items():
        if "ids" in tensors and tensors["ids"].rows == tensors[key].rows:
            table.roles["ids"] = "ids"
    for record in records:
        if recorded := tables.get(record.keys["parameters"]):
            recorded.roles = dict(record.keys)
            recorded.take_record(record)
    slots = {key for t in tables.values() for role, key in t.roles.items() if role in SLOTS}
    return [table for key, table in tables.items() if key not in slots]
