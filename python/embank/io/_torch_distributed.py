"""The folders of torch.distributed.checkpoint. Each part of a tensor is one call of torch.save."""

from __future__ import annotations

import contextlib
import functools
import pickle
import types
from collections.abc import Iterable, Iterator
from typing import IO, Any

from embank.io import _torch_optimizers
from embank.io._errors import damaged, require, unusable
from embank.io._locations import Location, part_of
from embank.io._tensor_file import TensorFile
from embank.io._tensors import Tensor, Tile, dtype_named, matrix_shape, tiled
from embank.io._torch import Saved

METADATA = ".metadata"


class _Fields(types.SimpleNamespace):
    """Stands in for each class and function that the metadata names."""

    def __init__(self, *arguments: object, **_: object) -> None:
        self.arguments = arguments

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: object) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})


class _MetadataReader(pickle.Unpickler):
    """PyTorch's own reader would run whatever the file names. This one imports nothing."""

    def find_class(self, module: str, name: str) -> Any:
        if module != "torch":
            return _Fields
        return tuple if name == "Size" else name


def open_distributed(location: Location) -> TensorFile:
    require("torch", "torch", location)
    with (location / METADATA).open() as file:
        metadata = _MetadataReader(file).load()
    places = {
        (index.fqn, tuple(getattr(index, "offset", None) or ())): place
        for index, place in metadata.storage_data.items()
    }
    _check_lengths(location, places.values())
    leaves: dict[str, Any] = {}
    for key, entry in metadata.state_dict_metadata.items():
        if hasattr(entry, "chunks"):
            tiles = [_tile(location, key, chunk, places) for chunk in entry.chunks]
            properties = entry.properties
            dtype = properties.state[0] if hasattr(properties, "state") else properties.dtype
            leaves[key] = tiled(entry.size, dtype_named(dtype), tiles)
        elif "param_groups." in key or key.endswith(".step"):
            for path, leaf in _saved_at(location, places[key, ()]).leaves.items():
                leaves[key if path == "tensor" else f"{key}.{path}"] = leaf
    return _torch_optimizers.tensor_file(location, leaves, ())


def _check_lengths(location: Location, places: Iterable[Any]) -> None:
    ends: dict[str, int] = {}
    for place in places:
        ends[place.relative_path] = max(
            ends.get(place.relative_path, 0), place.offset + place.length
        )
    for name, end in ends.items():
        if ((location / name).size() or 0) < end:
            raise damaged(location / name, f"it is missing, or has fewer than its {end} bytes")


def _tile(location: Location, key: str, chunk: Any, places: dict[Any, Any]) -> Tile:
    height, width = matrix_shape(chunk.sizes)
    top, left = (*chunk.offsets, 0, 0)[:2]

    def open_tensor() -> Tensor:
        tensor: Tensor = _saved_at(location, places[key, tuple(chunk.offsets)]).leaves["tensor"]
        if tensor.shape != tuple(chunk.sizes):
            raise damaged(location, f"a part of {key!r} has another shape than its metadata")
        return tensor

    return Tile(range(top, top + height), range(left, left + width), open_tensor)


def _saved_at(location: Location, place: Any) -> Saved:
    if getattr(place, "transform_descriptors", None):
        raise unusable(
            location, f"it was saved with {place.transform_descriptors}; save it without extensions"
        )
    file = location / place.relative_path
    return Saved(file, functools.partial(_open_part, file, place.offset, place.length))


@contextlib.contextmanager
def _open_part(location: Location, start: int, size: int) -> Iterator[IO[bytes]]:
    with location.open() as file:
        yield part_of(file, start, size)
