"""Writes tables as a PyTorch state dict, or into one. The rows wait in files that are mapped."""

from __future__ import annotations

import collections
import contextlib
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import numpy as np

from embank._values import FLOAT, ID
from embank.client import Client
from embank.errors import InvalidArgument
from embank.io import _export, _torch
from embank.io._errors import reading, require, unusable
from embank.io._export import Exported
from embank.io._locations import Local, Location
from embank.io._requests import Export, Report
from embank.io._source import Record
from embank.io._tensor_file import TensorFile
from embank.io._tensors import dtype_named


def export_torch(client: Client, location: Location, request: Export) -> Report:
    torch = require("torch", "torch", location)
    _export.check_flags(location, request, ["float32", "bfloat16", "float16"])
    if request.describes_stacks:
        raise InvalidArgument(f"{location} holds no stacks; leave out --spec and --chips")
    tables = _export.open_tables(client, request)
    with _scratch(location) as scratch:
        if request.into:
            state = _changed_state(location, tables, request, scratch)
        else:
            if location.size():
                _export.confirm_replacing(location, lambda: _records_in(location), client, request)
            state = _new_state(tables, request, scratch)
        with location.create() as file:
            torch.save(state, file)
    return _export.summarize(tables, request, location)


@contextlib.contextmanager
def _scratch(location: Location) -> Iterator[Path]:
    beside = location.path.parent if isinstance(location, Local) else None
    if beside is not None:
        beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{location.name}.partial-", dir=beside) as folder:
        yield Path(folder)


def _records_in(location: Location) -> list[Record]:
    """None if the file has tensors besides those of the recorded tables."""
    with reading(location):
        saved = _torch.Saved(location, location.open)
    recorded = {key for record in saved.records for key in record.keys.values()}
    return saved.records if saved.leaves.keys() <= recorded else []


def _new_state(tables: list[Exported], request: Export, scratch: Path) -> Any:
    """load_state_dict refuses keys that the model lacks, so only the slots that are named go in."""
    keys = []
    for one in tables:
        name = one.table.name
        roles = {"parameters": f"{name}.weight", **one.given}
        if one.table.vocabulary_size is None:
            roles.setdefault("ids", f"{name}.ids")
        if left_out := [slot for slot in one.slots if slot not in roles]:
            one.report.notes.append(
                f"the {' and '.join(left_out)} of table {name!r} are left out; keep a slot with "
                "--slot NAME=KEY"
            )
        keys.append(roles)
    _export.check_keys([key for roles in keys for key in roles.values()])
    state: Any = collections.OrderedDict()
    for one, roles in zip(tables, keys, strict=True):
        dtypes = dict.fromkeys(roles, FLOAT) | {"parameters": dtype_named(request.dtype)}
        state |= _fetch(one, roles, dtypes, request, scratch)
    records = [one.record(roles) for one, roles in zip(tables, keys, strict=True)]
    state._metadata = {_torch.RECORD_KEY: Record.write_all(records)}
    return state


def _changed_state(
    location: Location, tables: list[Exported], request: Export, scratch: Path
) -> Any:
    if location.size() is None:
        raise unusable(location, "there is no such file; leave out --into")
    with reading(location):
        path = location.local_copy(scratch / "existing")
        saved = _torch.open_torch(Local(path))
        saved.location = location
        state = _torch.load_weights(location, path, map_location="cpu", mmap=_is_whole_zip(path))
    leaves = dict(_torch.flatten(state))
    plans = [_roles_in(saved, one, request) for one in tables]
    _export.check_keys([key for roles in plans for key in roles.values()])
    replacements = {}
    for one, roles in zip(tables, plans, strict=True):
        dtypes = {role: saved.tensors[key].dtype for role, key in roles.items()}
        for key, tensor in _fetch(one, roles, dtypes, request, scratch).items():
            replacements[_identity(leaves[key])] = (
                tensor.reshape(-1) if leaves[key].ndim == 1 else tensor
            )
        _bring_step(leaves, roles, one.report.step, replacements)
    if records := Record.read_all(getattr(state, "_metadata", {}).get(_torch.RECORD_KEY), location):
        newer = {r["parameters"]: one.record(r) for one, r in zip(tables, plans, strict=True)}
        records = [newer.get(record.keys["parameters"], record) for record in records]
        state._metadata[_torch.RECORD_KEY] = Record.write_all(records)
    return _replaced(state, replacements)


def _is_whole_zip(path: Path) -> bool:
    """False for the format before PyTorch 1.6. Saving again would hide damage, so that raises."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        has_checksums = all(member.CRC for member in archive.infolist() if member.file_size)
        if has_checksums and (name := archive.testzip()) is not None:
            raise zipfile.BadZipFile(f"the checksum of {name} is wrong")
    return True


def _roles_in(saved: TensorFile, one: Exported, request: Export) -> dict[str, str]:
    table = one.table
    place = saved.choose(table.name, one.given.get("parameters"), must_be_named=True)
    roles = saved.roles_of(place, one.given, request.weights_only)
    _export.check_slots_fit(saved.location, one, roles)
    for role, key in roles.items():
        tensor = saved.tensors[key]
        rows = tensor.rows if "ids" in roles else table.vocabulary_size
        width = 1 if role == "ids" else table._schema.width(role)
        if (tensor.rows, tensor.width) != (rows, width) or not (tensor.is_float or role == "ids"):
            raise unusable(
                saved.location,
                f"{key!r} is {tensor.dtype.name} of shape {list(tensor.shape)}, but table "
                f"{table.name!r} has the vocabulary {table.vocabulary_size} and dim {table.dim}; "
                "choose another with --tensor KEY",
            )
    return roles


def _bring_step(
    leaves: Mapping[str, Any],
    roles: Mapping[str, str],
    step: int | None,
    replacements: dict[object, Any],
) -> None:
    """An optimizer counts the steps of each parameter beside its slots."""
    import torch

    for role, key in roles.items():
        count = leaves.get(f"{key.rpartition('.')[0]}.step")
        if role not in ("parameters", "ids") and step is not None and torch.is_tensor(count):
            replacements[_identity(count)] = torch.full_like(count, step)


def _identity(tensor: Any) -> object:
    """The same for tied weights, which all get the table's rows."""
    return tensor.data_ptr() or id(tensor), tensor.shape, tensor.stride()


def _replaced(node: Any, replacements: Mapping[object, Any]) -> Any:
    import torch

    if isinstance(node, MutableMapping):
        node.update({key: _replaced(child, replacements) for key, child in node.items()})
    elif type(node) in (list, tuple):
        return type(node)(_replaced(child, replacements) for child in node)
    elif torch.is_tensor(node) and node.layout == torch.strided:
        return replacements.get(_identity(node), node)
    return node


def _fetch(
    one: Exported,
    roles: Mapping[str, str],
    dtypes: Mapping[str, np.dtype[Any]],
    request: Export,
    scratch: Path,
) -> dict[str, Any]:
    """The table's tensors, by their keys."""
    import torch

    folder = Path(tempfile.mkdtemp(dir=scratch))
    dtypes = {**dtypes, "ids": ID}
    with contextlib.ExitStack() as stack:
        files = {role: stack.enter_context((folder / role).open("wb")) for role in roles}
        for chunk in one.chunks(request):
            for role, file in files.items():
                file.write(_export.rounded(one.table, chunk[role], dtypes[role]).tobytes())
    rows, one.report.keys = one.report.rows, dict(roles)
    tensors = {}
    for role, key in roles.items():
        shape = (rows,) if role == "ids" else (rows, one.table._schema.width(role))
        dtype = getattr(torch, dtypes[role].name)
        mapped = torch.from_file(str(folder / role), False, int(np.prod(shape)), dtype=dtype)
        tensors[key] = mapped.reshape(shape)
    return tensors
