"""Writes tables as a new Orbax checkpoint of stacks, or into a job's own."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from google.protobuf import text_format

from embank._values import FLOAT
from embank.client import Client
from embank.compat.embedding_spec_pb2 import EmbeddingSpecProto
from embank.errors import InvalidArgument
from embank.io import _export, _layouts, _orbax
from embank.io._errors import listed, reading, unusable
from embank.io._export import Exported
from embank.io._locations import Location
from embank.io._orbax import CHECKPOINT_METADATA, COMMITTED, TREE_METADATA
from embank.io._orbax_change import Change
from embank.io._orbax_tables import JAX_SLOTS
from embank.io._orbax_writer import write_checkpoint
from embank.io._requests import Export, Report
from embank.io._source import Record
from embank.io._stack_writer import StackPlan
from embank.tpu import (
    parse_sparse_core_stacks,
    sparse_core_stacks,
)

_HANDLERS = {
    "model": "pytree_checkpoint_handler.PyTreeCheckpointHandler",
    "embedding_spec": "proto_checkpoint_handler.ProtoCheckpointHandler",
}
_SLOT_NAMES = {role: name for name, role in JAX_SLOTS.items()}


def export_orbax(client: Client, location: Location, request: Export) -> Report:
    _export.check_flags(location, request, ["float32"])
    tables = _export.open_tables(client, request)
    for one in tables:
        if "ids" in one.given:
            raise InvalidArgument(f"{location} cannot hold ids; leave out --ids")
        if one.table.vocabulary_size is None:
            raise InvalidArgument(
                f"{location} cannot hold the ids of table {one.table.name!r}, which has no "
                "vocabulary_size; export it to a .parquet or .safetensors file"
            )
    if request.into:
        with reading(location), _orbax.open_checkpoint(location) as checkpoint:
            target = Change(checkpoint, client, tables, request).write(location)
    else:
        target = _write_new(client, location, tables, request, _export.highest_step(tables))
    return _export.summarize(tables, request, target)


def _write_new(
    client: Client, location: Location, tables: Sequence[Exported], request: Export, step: int
) -> Location:
    spec = _new_spec(tables, request)
    plans = _plan_all(location, spec, tables)
    target = _new_target(client, location, request, step)
    entries: dict[str, Any] = {}
    records = []
    with write_checkpoint(target) as writer:
        writer.discard(target.walk())
        item = writer.item("model", is_zarr3=False)
        for plan in plans:
            name, shape = plan.stack.name, plan.stack.shape
            paths: dict[str, tuple[str, ...]] = {
                role: (name, "slot", _SLOT_NAMES[role]) for role in list(plan.keys)[1:]
            }
            entries |= {} if paths else _tree_entry((name, "slot"), "None")
            paths["parameters"] = (name, "table")
            for path in paths.values():
                entries |= _tree_entry(path, "np.ndarray")
            arrays = {
                role: item.array(".".join(p), shape, FLOAT, plan.unfinished_chunks)
                for role, p in paths.items()
            }
            plan.write(arrays, {}, request)
            records += [
                one.record({"parameters": f"model/{name}.table:{table}"})
                for table, one in plan.tables.items()
            ]
        tree = {"use_ocdbt": True, "use_zarr3": False, "store_array_data_equal_to_fill_value": True}
        writer.put(f"model/{TREE_METADATA}", {"tree_metadata": entries, **tree})
        writer.put("embedding_spec/proto.pbtxt", text_format.MessageToString(spec))
        writer.put(CHECKPOINT_METADATA, _checkpoint_metadata(records))
        for folder in ("model/", "embedding_spec/", ""):
            writer.put(folder + COMMITTED, "Embank has finished this folder.\n")
    return target


def _new_spec(tables: Sequence[Exported], request: Export) -> EmbeddingSpecProto:
    if any(one.given for one in tables):
        raise InvalidArgument("stacks are named after their tables; leave out --tensor and --slot")
    if request.spec is not None:
        return _layouts.given_spec(request.spec)
    if request.chips is None or request.cores_per_chip is None:
        raise InvalidArgument(
            "the rows of a stack depend on the job that will restore it; give its --spec FILE, or "
            "its --chips N and --cores-per-chip N, or pass --into to change its own checkpoint"
        )
    stacks = sparse_core_stacks(
        [one.table for one in tables],
        num_partitions=request.chips,
        cores_per_partition=request.cores_per_chip,
        order="jax",
    )
    return _layouts.spec_of(stacks)


def _plan_all(
    file: Location, spec: EmbeddingSpecProto, tables: Sequence[Exported]
) -> list[StackPlan]:
    stacks = parse_sparse_core_stacks(spec).values()
    by_name = {one.table.name: one for one in tables}
    wanted = [layout.table_name for stack in stacks for layout in stack.tables]
    if set(wanted) != by_name.keys():
        raise InvalidArgument(f"the spec has the tables {listed(wanted)}; export just those")
    plans = []
    for stack in stacks:
        members = [by_name[layout.table_name] for layout in stack.tables]
        if len({one.slots for one in members}) > 1:
            raise InvalidArgument(
                f"the tables of stack {stack.name!r} have different slots; give them the same kind "
                "of optimizer, or pass --weights-only"
            )
        plans.append(StackPlan(stack, dict.fromkeys(("parameters", *members[0].slots), "")))
        for layout, one in zip(stack.tables, members, strict=True):
            plans[-1].add(file, layout, one)
    return plans


def _new_target(client: Client, location: Location, request: Export, step: int) -> Location:
    """The folder of the step, as a CheckpointManager of `location` looks for it."""
    if location.size() is not None:
        raise unusable(location, "it is a file; give a folder for an Orbax checkpoint")
    with reading(location):
        latest = _orbax.find_checkpoint(location)
    is_step = location.name.isdigit() or latest is location
    target = location if is_step else location / str(step)
    if latest is not None and str(latest) != str(target) and not _orbax.records_in(latest):
        request.confirm(
            f"add a step with nothing but tables to {location}, where --into would keep the job's "
            "other tensors"
        )
    files, folders = target.entries()
    if files or folders:
        # An export to a bucket that was killed leaves its items and no metadata.
        if _orbax.find_checkpoint(target) is not target and (
            files or set(folders) - _HANDLERS.keys()
        ):
            raise unusable(target, "it has other files than a checkpoint's; give another folder")
        _export.confirm_replacing(target, lambda: _orbax.records_in(target), client, request)
    if latest is not None and not is_step and (_orbax.step_of(latest) or 0) > step:
        request.confirm(
            f"add step {step} to {location}, where a job restores the later {latest.name}"
        )
    return target


def _tree_entry(path: tuple[str, ...], kind: str) -> dict[str, Any]:
    entry = {
        "key_metadata": [{"key": key, "key_type": 2} for key in path],
        "value_metadata": {"value_type": kind, "skip_deserialize": kind == "None"},
    }
    return {str(path): entry}


def _checkpoint_metadata(records: Sequence[Record]) -> dict[str, Any]:
    return {
        "item_handlers": {
            item: f"orbax.checkpoint._src.handlers.{kind}" for item, kind in _HANDLERS.items()
        },
        "init_timestamp_nsecs": time.time_ns(),
        "commit_timestamp_nsecs": time.time_ns(),
        "custom_metadata": {_orbax.RECORD_KEY: Record.write_all(records)},
    }
