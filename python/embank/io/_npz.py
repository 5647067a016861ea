"""NumPy's .npz."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from embank.io._archives import open_member
from embank.io._errors import unusable
from embank.io._locations import Location
from embank.io._tensor_file import TensorFile, plain_tables
from embank.io._tensors import Tensor, sliced, streamed

_npy: Any = np.lib.format  # It has no annotations.

_NOT_IDS = ("counts", "evicted_ids")


def open_npz(location: Location) -> TensorFile:
    with location.open() as file, zipfile.ZipFile(file) as archive:
        tensors = {
            member.filename.removesuffix(".npy"): _tensor(location, archive, member)
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
    if "evicted_ids" in tensors:
        raise unusable(
            location,
            "it has only the changes since a step; apply it with table.load(**numpy.load(path))",
        )
    tables = plain_tables(tensors)
    for table in tables:
        table.possible_ids = [
            key
            for key, tensor in tensors.items()
            if tensor.shape == tensors[table.key].shape[:1]
            and tensor.dtype.kind in "iuSUO"
            and key not in _NOT_IDS
        ]
    return TensorFile(location, tensors, tables)


def _read_header(stream: IO[bytes]) -> Any:
    """The shape, whether the array is column-major, and its type."""
    if _npy.read_magic(stream) == (1, 0):
        return _npy.read_array_header_1_0(stream)
    return _npy.read_array_header_2_0(stream)


def _tensor(location: Location, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Tensor:
    with archive.open(member) as stream:
        shape, is_column_major, dtype = _read_header(stream)

    @contextlib.contextmanager
    def open_values() -> Iterator[IO[bytes]]:
        with open_member(location.open, member) as stream:
            _read_header(stream)
            yield stream

    def load() -> Any:
        with open_member(location.open, member) as stream:
            return _npy.read_array(stream, allow_pickle=False)

    if is_column_major:
        return sliced(shape, dtype, load)
    return streamed(shape, dtype, open_values, checked_at_end=True)
