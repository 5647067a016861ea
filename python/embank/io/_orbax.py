"""The folders of an Orbax checkpoint, and the arrays in them, which TensorStore reads."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from embank.io._errors import damaged, reading, require, unusable
from embank.io._gateway import key_value_store
from embank.io._locations import BLOCK_BYTES, Local, Location
from embank.io._source import Record
from embank.io._tensors import (
    Array,
    Tensor,
    Tile,
    dtype_named,
    matrix_shape,
    pieces,
    rows_in,
    streamed,
    tiled,
)

CHECKPOINT_METADATA = "_CHECKPOINT_METADATA"
TREE_METADATA = "_METADATA"
MANIFEST = "manifest.ocdbt"
COMMITTED = "commit_success.txt"
RECORD_KEY = "embank.tables"

# TensorStore decodes a chunk at once, and Orbax makes one of all that a device holds. So chunks
# that are larger than this are decompressed as a stream.
LARGEST_WHOLE_CHUNK = 64 * 2**20

_ARRAY_TYPES = ("jax.Array", "np.ndarray", "scalar")
_STEP_FOLDER = re.compile(r"(\w*_)?([0-9]+)")


def step_of(folder: Location) -> int | None:
    return int(found[2]) if (found := _STEP_FOLDER.fullmatch(folder.name)) else None


def find_checkpoint(location: Location) -> Location | None:
    """The folder itself, or the latest step in it."""
    if _is_checkpoint(location):
        return location
    steps = [location / name for name in location.entries().folders if _STEP_FOLDER.fullmatch(name)]
    for step in sorted(steps, key=lambda step: step_of(step) or 0, reverse=True):
        # Buckets cannot rename a folder, so there Orbax marks those that it has finished.
        if _is_checkpoint(step) and (isinstance(step, Local) or COMMITTED in step.entries().files):
            return step
    return None


def _is_checkpoint(folder: Location) -> bool:
    files, folders = folder.entries()
    if {CHECKPOINT_METADATA, TREE_METADATA, MANIFEST} & set(files):
        return True
    items = [name for name in folders if not _STEP_FOLDER.match(name) and "-tmp" not in name]
    return step_of(folder) is not None and any(
        (folder / name / TREE_METADATA).size() for name in items
    )


def read_json(file: Location) -> Any:
    with reading(file):
        return json.loads(file.read())


@dataclasses.dataclass
class Leaf:
    """An array. `path` has the keys that lead to it, and `stored` is TensorStore's view of it."""

    item: Item
    path: tuple[str, ...]
    stored: Any

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def key(self) -> str:
        return self.item.prefix + self.name

    @property
    def has_large_chunks(self) -> bool:
        chunk = self.stored.chunk_layout.read_chunk.shape or ()
        return bool(math.prod(chunk) * self.stored.dtype.numpy_dtype.itemsize > LARGEST_WHOLE_CHUNK)

    def tensor(self) -> Tensor:
        shape, dtype = tuple(self.stored.shape), dtype_named(self.stored.dtype.name)
        if self.has_large_chunks and (tiles := self._tiles(shape, dtype)) is not None:
            return tiled(shape, dtype, tiles)
        return Tensor(shape, dtype, functools.partial(self._read, dtype))

    def _read(self, dtype: np.dtype[Any], ranges: Sequence[range]) -> Iterator[Array]:
        """Reads whole chunks, and keeps the last ones for the next range."""
        shape = self.stored.shape
        width = matrix_shape(shape)[1]
        if len(shape) < 2:
            yield np.asarray(self.stored.read().result()).reshape(-1, 1)[np.r_[tuple(ranges)]]
            return
        chunk = self.stored.chunk_layout.read_chunk.shape[-2]
        length = max(rows_in(BLOCK_BYTES, width, dtype) // chunk, 1) * chunk
        held, block = None, np.zeros(0)
        for part in pieces(ranges, shape[-2]):
            matrix, first = divmod(part.start, shape[-2])
            view = matrix_of(self.stored, matrix)
            for piece in pieces([range(first, first + len(part))], length):
                top = piece.start - piece.start % length
                if held != (matrix, top):
                    held, block = (
                        (matrix, top),
                        view[top : min(top + length, shape[-2])].read().result(),
                    )
                yield block[piece.start - top : piece.stop - top]

    def _tiles(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Tile] | None:
        """One for each chunk. None unless a chunk is just its values, with or without zstd."""
        chunk = tuple(self.stored.chunk_layout.write_chunk.shape)
        coding = _chunk_coding(self.stored.spec().to_json()["metadata"], chunk)
        if coding is None or len(shape) not in (2, 3) or math.prod(chunk[:-2]) != 1:
            return None
        prefix, separator, is_compressed = coding
        tiles = []
        for place in itertools.product(
            *(range(-(-s // c)) for s, c in zip(shape, chunk, strict=True))
        ):
            key = f"{self.name}/{prefix}{separator.join(map(str, place))}"
            top, left = place[-2] * chunk[-2], place[-1] * chunk[-1]
            above = place[0] * shape[1] if len(shape) == 3 else 0
            opener = functools.partial(_open_chunk, self.item.store, key, is_compressed)
            tiles.append(
                Tile(
                    range(above + top, above + min(top + chunk[-2], shape[-2])),
                    range(left, min(left + chunk[-1], shape[-1])),
                    functools.partial(streamed, chunk, dtype, opener, checked_at_end=False),
                )
            )
        return tiles


def matrix_of(stored: Any, index: int) -> Any:
    """One of the matrices of an array with more dimensions, such as pmap's axis of chips."""
    return stored[np.unravel_index(index, stored.shape[:-2])] if stored.rank > 2 else stored


def _chunk_coding(metadata: dict[str, Any], chunk: tuple[int, ...]) -> tuple[str, str, bool] | None:
    """What a chunk's key starts with, what parts its numbers, and whether it is compressed."""
    if metadata["zarr_format"] == 2:
        compressor = (metadata["compressor"] or {}).get("id")
        is_plain = metadata["order"] == "C" and not metadata["dtype"].startswith(">")
        is_known = is_plain and compressor in (None, "zstd")
        return ("", metadata["dimension_separator"], bool(compressor)) if is_known else None
    codecs = metadata["codecs"]
    if codecs[0]["name"] == "sharding_indexed":
        shard = codecs[0]["configuration"]
        if tuple(shard["chunk_shape"]) != chunk or shard.get("index_location") == "start":
            return None
        codecs = shard["codecs"]
    is_plain = codecs[0] == {"name": "bytes", "configuration": {"endian": "little"}}
    rest = [codec["name"] for codec in codecs[1:]]
    is_known = (
        is_plain
        and rest in ([], ["zstd"])
        and metadata["chunk_key_encoding"] == {"name": "default"}
    )
    return ("c/", "/", bool(rest)) if is_known else None


class _ValueReader(io.RawIOBase):
    """One value of a key-value store, which does not tell its length."""

    def __init__(self, store: Any, key: str) -> None:
        self._store = store
        self._key = key
        self._position = 0

    def read(self, size: int = -1) -> bytes:
        start = self._position
        try:
            found = self._store.read(self._key, byte_range=slice(start, start + size)).result()
        except (IndexError, ValueError) as error:
            if not str(error).startswith("OUT_OF_RANGE"):
                raise
            found = self._store.read(self._key, byte_range=slice(start, None)).result()
        if found.state != "value":
            raise EOFError(f"its chunk {self._key} is missing")
        value: bytes = found.value
        self._position += len(value)
        return value


@contextlib.contextmanager
def _open_chunk(store: Any, key: str, is_compressed: bool) -> Iterator[IO[bytes]]:
    import zstandard

    raw: Any = _ValueReader(store, key)
    yield zstandard.ZstdDecompressor().stream_reader(raw, BLOCK_BYTES) if is_compressed else raw


class Item:
    """One tree of arrays.

    Attributes:
        paths: Of all its leaves, also those that are no arrays.
    """

    def __init__(self, name: str, folder: Location, base: dict[str, Any]) -> None:
        import tensorstore

        self.name = name
        self.prefix = f"{name}/" if name else ""
        self.folder = folder
        self.metadata = read_json(folder / TREE_METADATA)
        self.is_zarr3 = bool(self.metadata.get("use_zarr3"))
        self.is_ocdbt = self.metadata.get("use_ocdbt", (folder / MANIFEST).size() is not None)
        if self.is_ocdbt and (folder / MANIFEST).size() is None:
            raise damaged(folder, f"it has no {MANIFEST}")
        # The cache is for the store's index, which each read of a chunk goes through.
        context = tensorstore.Context({"cache_pool": {"total_bytes_limit": 2**24}})
        spec = {"driver": "ocdbt", "base": base} if self.is_ocdbt else base
        self.store = tensorstore.KvStore.open(spec, context=context).result()
        entries = self.metadata["tree_metadata"].values()
        self.paths = [path_of(entry) for entry in entries]
        options = {
            "driver": "zarr3" if self.is_zarr3 else "zarr",
            # Older releases left out the chunks that have only zeros.
            "fill_missing_data_reads": not self.metadata.get(
                "store_array_data_equal_to_fill_value"
            ),
        }
        opening = {
            path: tensorstore.open(options, kvstore=self.store / f"{'.'.join(path)}/", read=True)
            for path, entry in zip(self.paths, entries, strict=True)
            if entry["value_metadata"]["value_type"] in _ARRAY_TYPES
            and not entry["value_metadata"].get("skip_deserialize")
        }
        self.leaves = [Leaf(self, path, opened.result()) for path, opened in opening.items()]

    def is_of_arrays(self, relative: str) -> bool:
        """Whether one of its files holds arrays, and does not describe them."""
        if self.is_ocdbt:
            return relative.startswith(("d/", "index/", "ocdbt.process_", MANIFEST))
        return relative.startswith(tuple(f"{leaf.name}/" for leaf in self.leaves))


def path_of(entry: dict[str, Any]) -> tuple[str, ...]:
    return tuple(str(key["key"]) for key in entry["key_metadata"])


@dataclasses.dataclass
class Checkpoint:
    """
    Attributes:
        root: The folder that has the items, or is the only one.
        spec_file: Has the EmbeddingSpecProto.
    """

    root: Location
    items: list[Item]
    spec_file: Location | None
    records: list[Record]

    @functools.cached_property
    def leaves(self) -> dict[str, Leaf]:
        return {leaf.key: leaf for item in self.items for leaf in item.leaves}


@contextlib.contextmanager
def open_checkpoint(location: Location) -> Iterator[Checkpoint]:
    """`location` is one step, one of its items, or a folder of steps."""
    require("tensorstore", "orbax", location)
    require("zstandard", "orbax", location)
    if (root := find_checkpoint(location)) is None:
        raise unusable(location, "there is no finished Orbax checkpoint in it; check the path")
    files = root.entries().files
    if TREE_METADATA in files and CHECKPOINT_METADATA not in files and _is_checkpoint(root.parent):
        root = root.parent
    files, names = root.entries()
    folders = (
        {"": root} if TREE_METADATA in files or MANIFEST in files else {n: root / n for n in names}
    )
    with contextlib.ExitStack() as stack:
        items, spec_file = [], None
        for name, folder in folders.items():
            inside = folder.entries().files
            if TREE_METADATA in inside or MANIFEST in inside:
                items.append(Item(name, folder, stack.enter_context(key_value_store(folder))))
            for file in (folder / text for text in inside if text.endswith(".pbtxt")):
                if name == "embedding_spec" or b"stacked_table_specs" in file.read():
                    spec_file = file
        yield Checkpoint(root, items, spec_file, records_in(root))


def records_in(root: Location) -> list[Record]:
    if (file := root / CHECKPOINT_METADATA).size() is None:
        return []
    return Record.read_all((read_json(file).get("custom_metadata") or {}).get(RECORD_KEY), file)
