"""Writes the folders of an Orbax checkpoint through a scratch folder that holds a few chunks.

An item is an OCDBT store. Its data files have unique names and its manifest says which are in use,
so an existing item stays whole until the new manifest takes the old one's place.
"""

from __future__ import annotations

import contextlib
import json
import math
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore

from embank.errors import Error
from embank.io._export import Background
from embank.io._locations import Local, Location, sync
from embank.io._orbax import COMMITTED, MANIFEST, matrix_of
from embank.io._tensors import Array, RowQueue, matrix_shape, pieces, rows_in

_CHUNK_BYTES = 16 * 2**20
_LEAST_CHUNK_BYTES = 64 * 2**10
_UNFINISHED_BYTES = 192 * 2**20
_VALUES, _INDEX = "d", "index"


class CheckpointWriter:
    """Nothing that a reader sees changes before `commit`."""

    def __init__(self, target: Location, scratch: Path, background: Background) -> None:
        self.background = background
        self._target = target
        self._scratch = scratch
        self._sent: list[Location] = []
        self._obsolete: list[str] = []

    def item(self, name: str, *, is_zarr3: bool) -> ItemWriter:
        return ItemWriter(self, self._scratch / name, is_zarr3)

    def put(self, relative: str, contents: str | dict[str, Any]) -> None:
        path = self._scratch / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(contents if isinstance(contents, str) else json.dumps(contents), "utf-8")

    def has(self, relative: str) -> bool:
        return (self._scratch / relative).exists()

    def copy(self, source: Location, relative: str) -> None:
        """Of a file that the target does not have yet."""
        self._sent.append(self._target / relative)
        with source.open() as given, self._sent[-1].create() as file:
            shutil.copyfileobj(given, file, _CHUNK_BYTES)

    def discard(self, relatives: Sequence[str]) -> None:
        """Has these files deleted at the end, unless they are written anew."""
        self._obsolete += relatives

    def send_folder(self, folder: Path) -> None:
        for path in sorted(folder.glob("*")):
            self._sent.append(self._target / path.relative_to(self._scratch).as_posix())
            self._sent[-1].take(path)

    def commit(self) -> None:
        self.background.wait()
        for manifest in sorted(self._scratch.rglob(MANIFEST)):
            self.send_folder(manifest.with_name(_VALUES))
            self.send_folder(manifest.with_name(_INDEX))
        self._sent.clear()
        rest = Local(self._scratch).walk()
        for relative in sorted(rest, key=lambda relative: relative == COMMITTED):
            (self._target / relative).take(self._scratch / relative)
        for relative in set(self._obsolete) - set(rest):
            (self._target / relative).delete()
            if isinstance(self._target, Local):
                _remove_empty_folders(self._target.path, relative)

    def withdraw(self) -> None:
        for file in self._sent:
            with contextlib.suppress(Error, OSError):
                file.delete()


def _remove_empty_folders(root: Path, relative: str) -> None:
    with contextlib.suppress(OSError):
        for folder in Path(relative).parents[:-1]:
            (root / folder).rmdir()


@contextlib.contextmanager
def write_checkpoint(target: Location) -> Iterator[CheckpointWriter]:
    """Commits at the end of the block. A new folder on this machine appears at once."""
    beside, draft = None, None
    if isinstance(target, Local):
        beside = target.path.parent
        beside.mkdir(parents=True, exist_ok=True)
        if not any(target.entries()):
            draft = beside / f"{target.name}.orbax-checkpoint-tmp-{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory(prefix=".embank.partial-", dir=beside) as scratch:
        background = Background()
        writer = CheckpointWriter(
            target if draft is None else Local(draft), Path(scratch), background
        )
        try:
            with background:
                yield writer
            writer.commit()
            if draft is not None:
                draft.rename(draft.with_name(target.name))
                sync(draft.parent)
        except BaseException:
            writer.withdraw()
            if draft is not None:
                shutil.rmtree(draft, ignore_errors=True)
            raise


class ItemWriter:
    def __init__(self, checkpoint: CheckpointWriter, folder: Path, is_zarr3: bool) -> None:
        self._checkpoint = checkpoint
        self._folder = folder
        self._is_zarr3 = is_zarr3
        self._chunks: list[tuple[Any, Array]] = []
        self._held = 0
        spec = {
            "driver": "ocdbt",
            "base": {"driver": "file", "path": f"{folder}/"},
            # The index is read again with each write. Values are not, so their files can leave.
            "value_data_prefix": f"{_VALUES}/",
            "btree_node_data_prefix": f"{_INDEX}/",
            "version_tree_node_data_prefix": f"{_INDEX}/",
            "config": {"max_inline_value_bytes": 1024, "max_decoded_node_bytes": 2**16},
        }
        context = tensorstore.Context({"file_io_sync": False})
        self._store = tensorstore.KvStore.open(spec, context=context).result()

    def copy(self, store: Any, keys: Sequence[str]) -> None:
        """Copies values from another key-value store, without decoding them."""
        self._checkpoint.background.wait()
        held = 0
        transaction = tensorstore.Transaction()
        for index, key in enumerate(keys, 1):
            value = store.read(key).result().value
            self._store.with_transaction(transaction).write(key, value).result()
            held += len(value)
            if held >= _CHUNK_BYTES or index == len(keys):
                transaction.commit_sync()
                self._checkpoint.send_folder(self._folder / _VALUES)
                transaction, held = tensorstore.Transaction(), 0

    def array(
        self, name: str, shape: Sequence[int], dtype: np.dtype[Any], unfinished_chunks: int = 1
    ) -> ArrayWriter:
        """Its chunks are not compressed, since floats hardly shrink.

        They are smaller the more of them the caller will fill at a time, in all its arrays.
        """
        self._checkpoint.background.wait()
        chunk = [max(size, 1) for size in shape]
        if len(shape) > 1:
            size = min(
                max(_UNFINISHED_BYTES // unfinished_chunks, _LEAST_CHUNK_BYTES), _CHUNK_BYTES
            )
            parts = math.ceil(chunk[-2] / rows_in(size, shape[-1], dtype))
            chunk = [*[1] * (len(shape) - 2), math.ceil(chunk[-2] / parts), chunk[-1]]
        spec = {
            "driver": "zarr3" if self._is_zarr3 else "zarr",
            "metadata": {} if self._is_zarr3 else {"compressor": None},
            "store_data_equal_to_fill_value": True,
        }
        stored = tensorstore.open(
            spec,
            kvstore=self._store / f"{name}/",
            create=True,
            shape=shape,
            dtype=tensorstore.dtype(dtype),
            chunk_layout=tensorstore.ChunkLayout(chunk_shape=chunk),
        ).result()
        return ArrayWriter(self, stored, dtype, matrix_shape(chunk)[0])

    def write_chunk(self, view: Any, values: Array, *, is_last: bool) -> None:
        """Small chunks are gathered, because each commit of the store rewrites its index."""
        self._chunks.append((view, values.reshape(view.shape)))
        self._held += values.nbytes
        if is_last or self._held >= _CHUNK_BYTES:
            self._checkpoint.background.run(self._write, self._chunks)
            self._chunks, self._held = [], 0

    def _write(self, chunks: Sequence[tuple[Any, Array]]) -> None:
        options = {"can_reference_source_data_indefinitely": True}
        for write in [view.write(values, **options) for view, values in chunks]:
            write.result()
        self._checkpoint.send_folder(self._folder / _VALUES)


class ArrayWriter:
    """Takes each row of an array once, in any order, and writes each chunk when it is full."""

    def __init__(
        self, item: ItemWriter, stored: Any, dtype: np.dtype[Any], chunk_rows: int
    ) -> None:
        self.dtype = dtype
        self._item = item
        self._stored = stored
        self._chunk_rows = chunk_rows
        self._missing, self._width = matrix_shape(stored.shape)
        self._height = stored.shape[-2] if stored.rank > 1 else chunk_rows
        # By their first rows, with the number of rows that they lack.
        self._unfinished: dict[int, tuple[Array, int]] = {}

    def put(self, start: int, rows: Array, padding: float = 0) -> None:
        """Rows that are too narrow are filled up."""
        while len(rows):
            matrix, row = divmod(start, self._height)
            top = row - row % self._chunk_rows
            first, length = start - row + top, min(self._chunk_rows, self._height - top)
            if first not in self._unfinished:
                self._unfinished[first] = np.empty((length, self._width), self.dtype), length
            chunk, lacking = self._unfinished.pop(first)
            place = chunk[row - top : row - top + len(rows)]
            count = len(place)
            place[:, : rows.shape[1]], place[:, rows.shape[1] :] = rows[:count], padding
            start, rows, self._missing = start + count, rows[count:], self._missing - count
            if count < lacking:
                self._unfinished[first] = chunk, lacking - count
                continue
            view = matrix_of(self._stored, matrix)
            view = view[top : top + length] if view.rank else view
            self._item.write_chunk(view, chunk, is_last=not self._missing)

    def put_all(self, ranges: Sequence[range], blocks: Iterable[Array]) -> None:
        queue = RowQueue(blocks)
        for piece in pieces(ranges, self._chunk_rows):
            self.put(piece.start, queue.take(len(piece)))

    def pad(self, rows: range, padding: float) -> None:
        self.put(rows.start, np.empty((len(rows), 0), self.dtype), padding)
