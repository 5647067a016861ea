"""What torch.save has written. No code in it is run, and no class in it is imported."""

from __future__ import annotations

import collections
import contextlib
import json
import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

from embank.io import _archives, _torch_optimizers
from embank.io._errors import reading, require, unusable
from embank.io._locations import BLOCK_BYTES, Location
from embank.io._source import Record
from embank.io._tensor_file import TensorFile
from embank.io._tensors import Array, Opener, Tensor, dtype_named, skip, sliced, streamed

HUGGING_FACE_FILE = "pytorch_model.bin"
HUGGING_FACE_INDEX = "pytorch_model.bin.index.json"
# In the `_metadata` of a state dict, where load_state_dict ignores it.
RECORD_KEY = "embank.tables"


class _AnyObject:
    """Stands in for each foreign class and function. Its instances are plain dictionaries."""

    def __new__(cls, *_: object) -> Any:
        return collections.OrderedDict()


class _NumPyObject:
    """The same for NumPy's, whose state is no dictionary."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def open_torch(location: Location) -> TensorFile:
    require("torch", "torch", location)
    leaves: dict[str, Any] = {}
    records = []
    for part in _parts(location):
        with reading(part):
            saved = Saved(part, part.open)
        leaves |= saved.leaves
        records += saved.records
    return _torch_optimizers.tensor_file(location, leaves, records)


def _parts(location: Location) -> list[Location]:
    """One file, or those of a Hugging Face model."""
    if location.size() is None and (files := location.entries().files):
        location /= HUGGING_FACE_INDEX if HUGGING_FACE_INDEX in files else HUGGING_FACE_FILE
    if not location.name.endswith(".index.json"):
        return [location]
    names = set(json.loads(location.read())["weight_map"].values())
    return [location.parent / name for name in sorted(names)]


class Saved:
    """One call of torch.save.

    Attributes:
        leaves: Its Tensors and its other values, by their paths joined with dots.
    """

    def __init__(self, shown: object, open_file: Opener) -> None:
        import torch

        self._shown = shown
        self._open = open_file
        with open_file() as file:
            self._members = self._index(file)
            root = self._load(file, "cpu" if self._members is None else "meta")
        metadata = getattr(root, "_metadata", None) or {}
        self.records = Record.read_all(metadata.get(RECORD_KEY), shown)
        self.leaves = {
            key: self._tensor(key, leaf) if isinstance(leaf, torch.Tensor) else leaf
            for key, leaf in flatten(root)
        }

    def _index(self, file: IO[bytes]) -> dict[int, zipfile.ZipInfo] | None:
        """The storages by their offsets. None for a file whose tensors must be loaded at once."""
        if file.read(len(_archives.MAGIC)) != _archives.MAGIC:
            return None
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if any(member.filename.endswith("/constants.pkl") for member in members):
                raise unusable(
                    self._shown, "it is a TorchScript program; load it, and save its state_dict()"
                )
        storages = [m for m in members if re.search(r"/data/[^/]+$", m.filename)]
        is_stored = all(member.compress_type == zipfile.ZIP_STORED for member in storages)
        for member in set(members) - set(storages if is_stored else ()):
            with _archives.open_member(self._open, member) as stream:
                while stream.read(BLOCK_BYTES):
                    pass
        return {_archives.start_of(file, m): m for m in storages} if is_stored else None

    def _load(self, file: IO[bytes], device: str) -> Any:
        import torch

        foreign = []
        if self._members is not None:
            file.seek(0)
            foreign = torch.serialization.get_unsafe_globals_in_checkpoint(file)
        stand_ins: list[Any] = [
            (_NumPyObject if name.startswith("numpy") else _AnyObject, name) for name in foreign
        ]
        file.seek(0)
        with torch.serialization.safe_globals(stand_ins):
            return load_weights(self._shown, file, map_location=device)

    def _tensor(self, key: str, given: Any) -> Tensor:
        import torch

        shape, dtype = tuple(given.shape), dtype_named(str(given.dtype).removeprefix("torch."))
        member = None
        if given.layout != torch.strided or type(given) not in (torch.Tensor, torch.nn.Parameter):
            dtype = dtype_named("object")
        elif self._members is not None:
            member = self._members.get(given.untyped_storage()._checkpoint_offset)

        @contextlib.contextmanager
        def open_values() -> Iterator[IO[bytes]]:
            assert member is not None
            with _archives.open_member(self._open, member) as stream:
                skip(stream, given.storage_offset() * dtype.itemsize)
                yield stream

        def load() -> Array:
            whole = given
            if given.is_meta:
                with self._open() as file:
                    whole = dict(flatten(self._load(file, "cpu")))[key]
            if member is not None:
                with _archives.open_member(self._open, member) as stream:
                    skip(stream, member.file_size)
            return as_array(whole)

        if member is not None and given.is_contiguous():
            return streamed(shape, dtype, open_values, checked_at_end=True)
        return sliced(shape, dtype, load)


def load_weights(shown: object, file: Any, **options: Any) -> Any:
    import torch

    try:
        return torch.load(file, weights_only=True, **options)
    except pickle.UnpicklingError as error:
        needed = re.search(r"GLOBAL (\S+)", str(error))
        problem = (
            f"loading it would run {needed[1]}" if needed else "it is damaged, or needs its code"
        )
        raise unusable(
            shown, f"{problem}; if you trust it, load it yourself and save its tensors alone"
        ) from None


def as_array(tensor: Any) -> Array:
    """It shares the tensor's memory."""
    import torch

    dtype = dtype_named(str(tensor.dtype).removeprefix("torch."))
    plain = tensor.detach().view(torch.int16) if dtype.name == "bfloat16" else tensor.detach()
    array: Array = plain.numpy().view(dtype)
    return array


def flatten(node: Any, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """A whole module that was saved yields the keys of its state dict."""
    if isinstance(node, Mapping):
        children = list(node.items())
        for kind in ("_parameters", "_buffers", "_modules"):
            children += getattr(node, kind, {}).items()
    elif isinstance(node, list | tuple):
        children = list(enumerate(node))
    else:
        yield path or "tensor", node
        return
    if id(node) not in above:
        for name, child in children:
            yield from flatten(child, f"{path}.{name}" if path else str(name), (*above, id(node)))
