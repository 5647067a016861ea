"""Finds the tables in an Orbax checkpoint: in stacks, or as plain arrays of Flax and Keras."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Mapping, Sequence

from embank._tpu_optimizers import JAX_DEFAULTS, Converter
from embank.client import Client
from embank.compat.embedding_spec_pb2 import EmbeddingSpecProto
from embank.errors import InvalidArgument
from embank.io import _keras, _layouts
from embank.io._errors import unusable
from embank.io._orbax import Checkpoint, Leaf, read_json, step_of
from embank.io._requests import SLOTS, Request
from embank.io._tensor_file import SavedTable, TensorFile
from embank.io._tensors import Tensor
from embank.optimizers import Adagrad, Momentum, Optimizer
from embank.tpu import SparseCoreStack, parse_sparse_core_stacks

# jax-tpu-embedding's names of the slots. Keras has the same.
JAX_SLOTS = {
    "accumulator": "accumulators",
    "linear": "linears",
    "momentum": "momenta",
    "velocity": "velocities",
}
_JAX_RULES = {
    frozenset[str](): "SGD",
    frozenset({"accumulators"}): "ADAGRAD",
    frozenset({"momenta", "velocities"}): "ADAM",
    frozenset({"accumulators", "linears"}): "FTRL",
    frozenset({"accumulators", "momenta"}): "ADAGRAD_MOMENTUM",
}
_OPTAX_SLOTS = {
    "mu": "momenta",
    "nu": "velocities",
    "sum_of_squares": "accumulators",
    "trace": "momenta",
}
_OPTAX_RULES: dict[frozenset[str], Optimizer] = {
    frozenset({"mu", "nu"}): JAX_DEFAULTS["ADAM"],
    frozenset({"sum_of_squares"}): Adagrad(),
    frozenset({"trace"}): Momentum(),
}
_OF_OPTIMIZER = re.compile(r"(^|[./])(opt_state|optimizer|optimizer_variables|opt)[./]")
_KERAS_STACK = re.compile(r"var:(.+?):table(?::slot:(.+))?")


@dataclasses.dataclass
class StackArrays:
    """The arrays of one stack, by their keys in the checkpoint. `owner` is the path above them."""

    name: str
    owner: tuple[str, ...]
    is_keras: bool
    roles: dict[str, str] = dataclasses.field(default_factory=dict)
    unexplained: list[str] = dataclasses.field(default_factory=list)


class OrbaxTables:
    """
    Attributes:
        spec: As the checkpoint has recorded it.
        step_keys: For a table's weights, the key of the scalar that counts its steps.
    """

    def __init__(self, checkpoint: Checkpoint, request: Request, client: Client | None) -> None:
        self._checkpoint = checkpoint
        self._request = request
        self._client = client
        self._tensors = {key: leaf.tensor() for key, leaf in checkpoint.leaves.items()}
        self.spec = None if checkpoint.spec_file is None else _layouts.spec_in(checkpoint.spec_file)
        self._spec = self.spec
        if self._spec is None and request.spec is not None:
            self._spec = _layouts.given_spec(request.spec)
        self._stacks = {} if self._spec is None else parse_sparse_core_stacks(self._spec)
        self.step_keys: dict[str, str] = {}
        self.stack_arrays = self._find_stacks()
        tables = [table for arrays in self.stack_arrays for table in self._tables_in(arrays)]
        taken = {key for a in self.stack_arrays for key in (*a.roles.values(), *a.unexplained)}
        tables += self._plain_tables([key for key in self._tensors if key not in taken])
        for table in tables:
            key = self.step_keys.get(table.roles["parameters"])
            table.step = step_of(checkpoint.root) if key is None else self._tensors[key].as_step()
            for record in checkpoint.records:
                if record.keys["parameters"] == table.key:
                    table.take_record(record)
        self.file = TensorFile(checkpoint.root, self._tensors, tables)

    def _find_stacks(self) -> list[StackArrays]:
        found: dict[tuple[str, ...], StackArrays] = {}
        for item in self._checkpoint.items:
            paths = [_plain(path) for path in item.paths]
            # jax-tpu-embedding keeps a stack as a pair of `table` and `slot`, even with no slots.
            owners = {p[: p.index("slot", 1)] for p in paths if "slot" in p[1:]}
            owners &= {path[:-1] for path in paths if path[-1] == "table"}
            for leaf in item.leaves:
                if len(leaf.stored.shape) < 2 or not (place := self._place_of(leaf, owners)):
                    continue
                name, above, slot = place
                is_keras = bool(_KERAS_STACK.fullmatch(leaf.path[-1]))
                arrays = StackArrays(name, (item.name, *above), is_keras)
                arrays = found.setdefault((*arrays.owner, name), arrays)
                if role := "parameters" if slot is None else JAX_SLOTS.get(slot):
                    arrays.roles[role] = leaf.key
                else:
                    arrays.unexplained.append(leaf.key)
        return [arrays for arrays in found.values() if "parameters" in arrays.roles]

    def _place_of(
        self, leaf: Leaf, owners: set[tuple[str, ...]]
    ) -> tuple[str, tuple[str, ...], str | None] | None:
        """The stack's name, the path above it, and the slot's name unless these are the weights."""
        path = _plain(leaf.path)
        if keras := _KERAS_STACK.fullmatch(path[-1]):
            return keras[1], path[:-1], keras[2]
        for end in range(len(path), max(len(path) - 3, 0), -1):
            name, rest = path[end - 1], path[end:]
            is_recorded = name in self._stacks and rest[:1] in (
                (),
                ("table",),
                ("slot",),
                ("0",),
                ("1",),
            )
            # The last key is the stack's own only if no earlier one is.
            if (path[:end] in owners or is_recorded) and (rest or path[:-1] not in owners):
                return name, path[: end - 1], None if rest in ((), ("table",), ("0",)) else rest[-1]
        return None

    def _tables_in(self, arrays: StackArrays) -> list[SavedTable]:
        key = arrays.roles["parameters"]
        weights = self._tensors[key]
        self._note_step(key, arrays.owner if arrays.is_keras else None)
        stack = self._stacks.get(arrays.name) or self._stack_by_name(arrays)
        refusal = None
        if stack is None:
            refusal = (
                f"{key!r} is a SparseCore stack, and the checkpoint does not record where its "
                "tables are in it; give the job's EmbeddingSpecProto with --spec FILE, or create "
                f"the tables of {arrays.name!r} first and give the job's --chips N and "
                "--cores-per-chip N"
            )
        elif stack.shape != (weights.rows, weights.width):
            refusal = (
                f"the stack {key!r} has shape {list(weights.shape)}, but on "
                f"{stack.num_sparse_cores} cores its tables make {list(stack.shape)}; give the "
                "tables and the topology of the job that saved it"
            )
        if stack is None or refusal is not None:
            return [
                SavedTable(key, arrays.roles, [arrays.name], arrays.unexplained, refusal=refusal)
            ]
        return [
            SavedTable(
                f"{key}:{layout.table_name}",
                dict(arrays.roles),
                [layout.table_name],
                arrays.unexplained,
                place=(stack, layout),
                optimizer=self._optimizer(arrays, layout.table_name),
            )
            for layout in stack.tables
        ]

    def _stack_by_name(self, arrays: StackArrays) -> SparseCoreStack | None:
        chips, cores = self._request.chips, self._request.cores_per_chip
        if chips is None or cores is None or self._client is None:
            return None
        saved = _devices_of(self._checkpoint.leaves[arrays.roles["parameters"]])
        if saved not in (1, chips):
            raise unusable(
                self._checkpoint.root, f"it was saved from {saved} chips; pass that as --chips N"
            )
        return _layouts.stack_by_name(arrays.name, self._client.tables(), chips, cores)

    def _optimizer(self, arrays: StackArrays, table: str) -> Optimizer | None:
        for stack in (self._spec or EmbeddingSpecProto()).stacked_table_specs:
            for own in stack.table_specs:
                if own.table_name == table and own.HasField("optimizer"):
                    # The slots of a rule that Embank lacks are refused by their names.
                    with contextlib.suppress(InvalidArgument):
                        return Converter().convert(own.optimizer)
        kind = _JAX_RULES.get(frozenset(arrays.roles.keys() & set(SLOTS)))
        if kind is None or not arrays.is_keras:
            return JAX_DEFAULTS.get(kind or "")
        return _keras.RULES.get(kind.lower(), ((), None))[1]

    def _note_step(self, weights: str, layer: tuple[str, ...] | None) -> None:
        """keras-rs counts in its layer, Keras in its optimizer, and Flax in a `step`."""
        found = []
        for key, leaf in self._checkpoint.leaves.items():
            path = (leaf.item.name, *_plain(leaf.path))
            is_keras = path[-1] == "iteration" and path[1] == "optimizer_variables"
            is_step = path == (*layer, "iteration") if layer else path[-1] == "step" or is_keras
            if is_step and self._tensors[key].as_step() is not None:
                found.append((len(path), key))
        if found:
            self.step_keys[weights] = min(found)[1]

    def _plain_tables(self, keys: Sequence[str]) -> list[SavedTable]:
        matrices = {key: self._tensors[key] for key in keys if self._tensors[key].is_matrix}
        leaves = self._checkpoint.leaves
        state = {
            key: tensor
            for key, tensor in matrices.items()
            if _OF_OPTIMIZER.search(key) or _OPTAX_SLOTS.keys() & set(leaves[key].path[:-1])
        }
        tables = [SavedTable.plain(key) for key in matrices if key not in state]
        claimed = {key for table in tables for key in self._find_slots(table, state)}
        for table in tables:
            shape = matrices[table.key].shape
            for stack in self._stacks.values():
                if stack.shape == shape and all(a.name != stack.name for a in self.stack_arrays):
                    table.refusal = (
                        f"{table.key!r} has the shape of the SparseCore stack {stack.name!r} and "
                        "another name; save it under the stack's name"
                    )
            table.unexplained += [
                k for k, t in state.items() if k not in claimed and t.shape == shape
            ]
        if tables:
            self._note_step(tables[0].key, None)
            step = self.step_keys.get(tables[0].key)
            self.step_keys |= {table.key: step for table in tables if step is not None}
        return tables

    def _find_slots(self, table: SavedTable, state: Mapping[str, Tensor]) -> list[str]:
        """Optax mirrors the tree of the weights, and Keras joins their paths. Returns the keys."""
        path = _plain(self._checkpoint.leaves[table.key].path)
        found = []
        rule = None
        for key, tensor in state.items():
            own = _plain(self._checkpoint.leaves[key].path)
            if tensor.shape != self._tensors[table.key].shape:
                continue
            if own[0] == "optimizer_variables":
                variable, _, slot = own[-1].rpartition("_")
                if variable == "_".join(path[1:]):
                    rule = _keras.RULES.get(re.sub(r"_\d+$", "", own[1]), ((), None))[1]
                    found.append((slot, JAX_SLOTS.get(slot) if rule else None, key))
            for index, slot in enumerate(own[:-1]):
                if slot in _OPTAX_SLOTS and own[index + 1 :] == path[index + 1 - len(own) :]:
                    found.append((slot, _OPTAX_SLOTS[slot], key))
        rule = rule or _OPTAX_RULES.get(frozenset(slot for slot, _, _ in found))
        roles = {role: key for _, role, key in found if role is not None}
        if rule is not None and len(roles) == len(found):
            table.roles |= roles
            table.optimizer = rule
        else:
            table.unexplained += [key for _, _, key in found]
        return [key for _, _, key in found]


def _plain(path: tuple[str, ...]) -> tuple[str, ...]:
    """Flax wraps each variable in a `value`."""
    return path[:-1] if len(path) > 1 and path[-1] == "value" else path


def sharding_key(leaf: Leaf) -> str:
    return base64.urlsafe_b64encode(leaf.name.encode()).decode()


def _devices_of(leaf: Leaf) -> int:
    """Over how many devices the array's rows were spread. 1 if that is unknown."""
    if (file := leaf.item.folder / "_sharding").size() is None:
        return 1
    sharding = json.loads(read_json(file).get(sharding_key(leaf), "{}"))
    sizes = dict(zip(sharding.get("axis_names", ()), sharding.get("shape", ()), strict=True))
    # The only axis of keras-rs has all chips, even where the array is not spread over it.
    axes = next(iter(sharding.get("partition_spec") or ()), None) or "sparsecore"
    return math.prod(
        int(sizes.get(axis, 1)) for axis in ([axes] if isinstance(axes, str) else axes)
    )
