"""Writes tables into an Orbax checkpoint, and keeps all else that it has."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from google.protobuf import text_format

from embank.client import Client
from embank.compat.embedding_spec_pb2 import EmbeddingSpecProto
from embank.io import _export, _layouts, _orbax
from embank.io._errors import listed, unusable
from embank.io._export import Exported
from embank.io._locations import Location
from embank.io._orbax import CHECKPOINT_METADATA, COMMITTED, TREE_METADATA, Checkpoint, Item
from embank.io._orbax_tables import OrbaxTables, sharding_key
from embank.io._orbax_writer import CheckpointWriter, ItemWriter, write_checkpoint
from embank.io._requests import Export
from embank.io._source import Record
from embank.io._stack_writer import StackPlan
from embank.io._tensor_file import SavedTable
from embank.tpu import SparseCoreLayout, SparseCoreStack, parse_sparse_core_stacks


class Change:
    """Checks everything when it is made, and changes nothing until `write`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        client: Client,
        tables: Sequence[Exported],
        request: Export,
    ) -> None:
        self._checkpoint = checkpoint
        self._request = request
        self._step = _export.highest_step(tables)
        self._saved = OrbaxTables(checkpoint, request, client)
        self._spec = self._other_spec()
        self._plans: dict[str, StackPlan] = {}
        self._records = {record.keys["parameters"]: record for record in checkpoint.records}
        for one in tables:
            self._plan(one)
        if self._spec is not None:
            self._check_all_are_stacked_anew()
        self._counters = (
            {self._saved.step_keys.get(key) for key in self._plans} if self._step else set()
        )

    def write(self, given: Location) -> Location:
        """In a folder of steps, tables that are ahead of the latest step make a new one."""
        root = target = self._checkpoint.root
        latest = _orbax.step_of(root)
        if str(given) == str(root.parent) and latest is not None and self._step > latest:
            stem = root.name.rstrip("0123456789")
            target = given / f"{stem}{self._step:0{len(root.name) - len(stem)}}"
        changed = {
            key for plan in self._plans.values() for key in plan.keys.values()
        } | self._counters
        items = [i for i in self._checkpoint.items if changed & {leaf.key for leaf in i.leaves}]
        files = root.walk()
        replaced = [
            i.prefix + file for i in items for file in i.folder.walk() if i.is_of_arrays(file)
        ]
        with write_checkpoint(target) as writer:
            stores = {item: writer.item(item.name, is_zarr3=item.is_zarr3) for item in items}
            for plan in self._plans.values():
                self._write_stack(plan, stores)
            for item, store in stores.items():
                self._write_others(item, store, changed)
                self._describe(item, writer)
            self._describe_checkpoint(writer)
            if target is root:
                writer.discard(replaced)
            else:
                writer.put(COMMITTED, "Embank has finished this folder.\n")
                for relative in set(files) - set(replaced):
                    if not writer.has(relative):
                        writer.copy(root / relative, relative)
        return target

    def _other_spec(self) -> EmbeddingSpecProto | None:
        """That of the job which will restore the checkpoint, if it has other stacks."""
        saved, request = self._saved.spec, self._request
        if saved is not None and request.chips is not None and request.cores_per_chip is not None:
            spec = _layouts.restacked(saved, request.chips, request.cores_per_chip)
        elif saved is not None and request.spec is not None:
            spec = _layouts.given_spec(request.spec)
        else:
            return None
        old, new = parse_sparse_core_stacks(saved), parse_sparse_core_stacks(spec)
        if _members(old) != _members(new):
            raise unusable(
                self._checkpoint.root,
                f"it has the stacks {listed(old)}, and the spec has {listed(new)} or other tables "
                "in them; export into a checkpoint of the job that has this spec",
            )
        return None if old == new else spec

    def _plan(self, one: Exported) -> None:
        file, name = self._saved.file, one.table.name
        saved = file.choose(name, one.given.get("parameters"), must_be_named=True)
        roles = file.roles_of(saved, one.given, self._request.weights_only)
        _export.check_slots_fit(file.location, one, roles)
        for key in roles.values():
            tensor = file.tensors[key]
            if not tensor.is_float or tensor.shape != file.tensors[roles["parameters"]].shape:
                raise unusable(
                    file.location,
                    f"{key!r} is no matrix of floats like the table's; choose another",
                )
        stack, layout = self._place_of(saved)
        self._plans.setdefault(roles["parameters"], StackPlan(stack, roles)).add(
            file.location, layout, one
        )
        if saved.key in self._records:
            self._records[saved.key] = one.record({"parameters": saved.key})
        one.report.keys = roles

    def _place_of(self, saved: SavedTable) -> tuple[SparseCoreStack, SparseCoreLayout]:
        if saved.place is None:  # A plain array is like a stack of one table on one core.
            tensor = self._saved.file.tensors[saved.key]
            shape = tensor.rows, tensor.width
            layout = SparseCoreLayout(saved.key, shape, shape, 0, 0)
            return SparseCoreStack(saved.key, 1, tensor.rows, (layout,)), layout
        stack, layout = saved.place
        if self._spec is None:
            return stack, layout
        stack = parse_sparse_core_stacks(self._spec)[stack.name]
        return stack, next(own for own in stack.tables if own.table_name == layout.table_name)

    def _check_all_are_stacked_anew(self) -> None:
        for arrays in self._saved.stack_arrays:
            plan = self._plans.get(arrays.roles["parameters"])
            is_flat = len(self._saved.file.tensors[arrays.roles["parameters"]].shape) == 2
            if plan is None or plan.keeps_tables or plan.keys != arrays.roles or arrays.unexplained:
                problem = f"export all tables of {arrays.name!r} too, with their slots"
            elif not is_flat:
                problem = (
                    "its arrays have an axis of chips, so export into the new job's checkpoint"
                )
            else:
                continue
            raise unusable(self._checkpoint.root, f"another topology moves every row; {problem}")

    def _write_stack(self, plan: StackPlan, stores: dict[Item, ItemWriter]) -> None:
        arrays, old = {}, {}
        for role, key in plan.keys.items():
            leaf, tensor = self._checkpoint.leaves[key], self._saved.file.tensors[key]
            shape = tensor.shape if self._spec is None else plan.stack.shape
            arrays[role] = stores[leaf.item].array(
                leaf.name, shape, tensor.dtype, plan.unfinished_chunks
            )
            if plan.keeps_tables:
                old[role] = tensor
        plan.write(arrays, old, self._request)

    def _write_others(self, item: Item, store: ItemWriter, changed: set[str | None]) -> None:
        rewritten = []
        for leaf in item.leaves:
            tensor = self._saved.file.tensors[leaf.key]
            if leaf.key in self._counters:
                array = store.array(leaf.name, tensor.shape, tensor.dtype)
                array.put(0, np.full((1, 1), self._step, tensor.dtype))
            elif leaf.key not in changed and leaf.has_large_chunks and len(tensor.shape) > 1:
                array = store.array(leaf.name, tensor.shape, tensor.dtype)
                array.put_all([range(tensor.rows)], tensor.read([range(tensor.rows)]))
            elif leaf.key not in changed:
                continue
            rewritten.append(f"{leaf.name}/")
        if item.is_ocdbt:
            keys = [key.decode() for key in item.store.list().result()]
        else:
            keys = list(filter(item.is_of_arrays, item.folder.walk()))
        store.copy(item.store, [key for key in keys if not key.startswith(tuple(rewritten))])

    def _describe(self, item: Item, writer: CheckpointWriter) -> None:
        """Arrays of a new shape lose the record of the devices that they were on."""
        stacked = {key for plan in self._plans.values() for key in plan.keys.values()}
        reshaped = [leaf for leaf in item.leaves if leaf.key in stacked and self._spec is not None]
        for entry in item.metadata["tree_metadata"].values():
            if _orbax.path_of(entry) in [leaf.path for leaf in reshaped]:
                entry["value_metadata"] = {"value_type": "np.ndarray", "skip_deserialize": False}
        prefix = item.prefix
        writer.put(prefix + TREE_METADATA, item.metadata | {"use_ocdbt": True})
        for relative in item.folder.walk() if reshaped else ():
            if relative == "_sharding":
                gone = {sharding_key(leaf) for leaf in reshaped}
                saved = _orbax.read_json(item.folder / relative)
                writer.put(prefix + relative, {k: v for k, v in saved.items() if k not in gone})
            elif relative.startswith("array_metadatas/"):
                gone = {leaf.name for leaf in reshaped}
                saved = _orbax.read_json(item.folder / relative)["array_metadatas"]
                kept = [one for one in saved if one["array_metadata"]["param_name"] not in gone]
                writer.put(prefix + relative, {"array_metadatas": kept})

    def _describe_checkpoint(self, writer: CheckpointWriter) -> None:
        root, spec_file = self._checkpoint.root, self._checkpoint.spec_file
        if self._spec is not None and spec_file is not None:
            relative = str(spec_file).removeprefix(f"{root}/")
            writer.put(relative, text_format.MessageToString(self._spec))
        if self._records:
            metadata = _orbax.read_json(root / CHECKPOINT_METADATA)
            records = Record.write_all(list(self._records.values()))
            metadata["custom_metadata"][_orbax.RECORD_KEY] = records
            writer.put(CHECKPOINT_METADATA, metadata)


def _members(stacks: dict[str, SparseCoreStack]) -> dict[str, set[str]]:
    return {name: {layout.table_name for layout in s.tables} for name, s in stacks.items()}
