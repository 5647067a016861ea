"""Tells the formats apart, and passes each request to the code for its format."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from embank.client import Client
from embank.errors import InvalidArgument
from embank.io import _archives, _command, _import, _keras, _npz, _orbax, _torch, _torch_distributed
from embank.io._errors import reading, require, unusable, writing
from embank.io._locations import Local, Location
from embank.io._orbax_tables import OrbaxTables
from embank.io._requests import Export, Import, ListedTensor, Report
from embank.io._tensor_file import TensorFile
from embank.io._torch_export import export_torch

if TYPE_CHECKING:
    from embank.io._columns import ColumnFile

_SUFFIXES = {
    "torch": (".pt", ".pth", _torch.HUGGING_FACE_INDEX),
    "keras": (".keras", ".h5", ".hdf5"),
    "npz": (".npz",),
    "parquet": (".parquet", ".pq"),
    "csv": (".csv", ".csv.gz"),
    "orbax": (),
}
_WRITTEN = ("orbax", "torch", "parquet")
# Other formats use these too. Before its zip files, PyTorch wrote pickles.
_MAYBE_TORCH = (".bin", ".ckpt", ".tar")
_PICKLE_MAGIC = b"\x80\x02"


def import_table(client: Client, location: Location, request: Import) -> Report:
    if (kind := _format_to_read(location, request)) is None:
        return _command.import_table(client, location, request)
    with _open(kind, location, request, client) as file:
        source = file.source(request)
        return _import.import_source(client, file.location, source, request)


def list_tensors(location: Location, request: Import) -> list[ListedTensor]:
    if (kind := _format_to_read(location, request)) is None:
        return _command.list_tensors(location, request)
    with _open(kind, location, request, None) as file:
        return file.listing()


def export_tables(client: Client, location: Location, request: Export) -> Report:
    if (kind := _format_to_write(location, request)) is None:
        return _command.export_tables(client, location, request)
    with writing(location):
        if isinstance(location, Local):
            location.check_outside_stores()
        if kind == "orbax":
            require("tensorstore", "orbax", location)
            from embank.io._orbax_export import export_orbax

            return export_orbax(client, location, request)
        if location.size() is None and any(location.entries()):
            raise unusable(location, "it is a folder; give the name of a file")
        if kind == "torch":
            return export_torch(client, location, request)
        require("pyarrow", "parquet", location)
        from embank.io._parquet_export import export_parquet

        return export_parquet(client, location, request)


def _by_name(location: Location, given: str | None) -> str | None:
    if given is not None and given not in _SUFFIXES:
        raise InvalidArgument(f"--format is {given!r}; use one of {', '.join(_SUFFIXES)}")
    name = location.name.lower()
    return given or next((kind for kind, ends in _SUFFIXES.items() if name.endswith(ends)), None)


def _format_to_read(location: Location, request: Import) -> str | None:
    """None for the command's own formats."""
    named = _by_name(location, request.format)
    with reading(location):
        if request.format is not None:
            return named
        if location.size() is not None:
            if named is not None or not location.name.lower().endswith(_MAYBE_TORCH):
                return named
            with location.open() as file:
                return (
                    "torch" if file.read(4).startswith((_archives.MAGIC, _PICKLE_MAGIC)) else None
                )
        files = location.entries().files
        if _torch_distributed.METADATA in files or any(f.endswith(".distcp") for f in files):
            return "torch"
        if _orbax.find_checkpoint(location) is not None:
            return "orbax"
        if any(file.endswith((".safetensors", ".index")) for file in files):
            return None
        if {_torch.HUGGING_FACE_FILE, _torch.HUGGING_FACE_INDEX} & set(files):
            return "torch"
        has_parts = "_SUCCESS" in files or any(f.endswith(_SUFFIXES["parquet"]) for f in files)
        return "parquet" if has_parts else named


def _format_to_write(location: Location, request: Export) -> str | None:
    kind = _by_name(location, request.format)
    if kind is None and location.name.lower().endswith(".bin"):
        kind = "torch"
    with reading(location):
        if kind is None and (request.describes_stacks or _orbax.find_checkpoint(location)):
            kind = "orbax"
        if kind is None and request.into and location.size() is not None:
            kind = _format_to_read(location, Import())
    if kind is not None and kind not in _WRITTEN:
        raise InvalidArgument(
            f"{location}: Embank reads {kind} and does not write it; export to a .parquet, .pt or "
            ".safetensors file"
        )
    return kind


@contextlib.contextmanager
def _open(
    kind: str, location: Location, request: Import, client: Client | None
) -> Iterator[TensorFile | ColumnFile]:
    for flag in request.for_tensorflow:
        raise InvalidArgument(f"{location} is no TensorFlow checkpoint; leave out --{flag}")
    if kind != "orbax" and request.describes_stacks:
        raise InvalidArgument(f"{location} is no Orbax checkpoint; leave out --spec and --chips")
    with reading(location):
        if location.size() is None and not any(location.entries()):
            raise unusable(
                location, "there is no such file, or the folder is empty; check the path"
            )
        if kind == "orbax":
            with _orbax.open_checkpoint(location) as checkpoint:
                yield OrbaxTables(checkpoint, request, client).file
        elif kind == "keras":
            with _keras.open_keras(location) as file:
                yield file
        elif kind == "npz":
            yield _npz.open_npz(location)
        elif kind != "torch":
            require("pyarrow", "parquet", location)
            from embank.io._csv import CsvFile
            from embank.io._parquet import ParquetFile

            yield CsvFile(location, request.tokens) if kind == "csv" else ParquetFile(location)
        elif any(name.endswith((".distcp", ".metadata")) for name in location.entries().files):
            yield _torch_distributed.open_distributed(location)
        else:
            yield _torch.open_torch(location)
