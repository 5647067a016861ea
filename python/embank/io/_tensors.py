"""Tensors in files, read a few mebibytes at a time."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from embank.io._locations import BLOCK_BYTES

Array = NDArray[Any]
Opener = Callable[[], contextlib.AbstractContextManager[IO[bytes]]]

_FLOATS = ("float16", "bfloat16", "float32", "float64")


def dtype_named(name: str) -> np.dtype[Any]:
    """A type that NumPy lacks is `object`, which nothing reads."""
    with contextlib.suppress(TypeError):
        return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    return np.dtype(object)


@dataclasses.dataclass(frozen=True)
class Tensor:
    """It is read as a matrix: all dimensions but the last count rows, and a vector is a column.

    Attributes:
        read: Yields the rows of some ascending ranges, in blocks of any size.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Sequence[range]], Iterator[Array]]

    @property
    def rows(self) -> int:
        return matrix_shape(self.shape)[0]

    @property
    def width(self) -> int:
        return matrix_shape(self.shape)[1]

    @property
    def is_float(self) -> bool:
        return self.dtype.name in _FLOATS

    @property
    def is_matrix(self) -> bool:
        return self.is_float and len(self.shape) == 2

    def as_step(self) -> int | None:
        """The value of a scalar, if that is a whole number."""
        if math.prod(self.shape) != 1 or not (self.is_float or self.dtype.kind in "iu"):
            return None
        (block,) = self.read([range(1)])
        return int(value) if (value := block.item()) >= 0 and value % 1 == 0 else None


def matrix_shape(shape: Sequence[int]) -> tuple[int, int]:
    return (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (math.prod(shape), 1)


def rows_in(size: int, width: int, dtype: np.dtype[Any]) -> int:
    """How many rows make about that many bytes."""
    return max(size // max(width * dtype.itemsize, 1), 1)


def pieces(ranges: Iterable[range], length: int) -> Iterator[range]:
    """Cuts the ranges at each multiple of the length."""
    for whole in filter(None, ranges):
        cuts = range(whole.start - whole.start % length + length, whole.stop, length)
        yield from itertools.starmap(range, itertools.pairwise([whole.start, *cuts, whole.stop]))


def sliced(shape: Sequence[int], dtype: np.dtype[Any], load: Callable[[], Any]) -> Tensor:
    """`load` gives an object that can be sliced like an array of one or two dimensions."""
    width = matrix_shape(shape)[1]

    def read(ranges: Sequence[range]) -> Iterator[Array]:
        array = load()
        for piece in pieces(ranges, rows_in(BLOCK_BYTES, width, dtype)):
            block = array[piece.start : piece.stop] if shape else array[()]
            yield np.asarray(block).view(dtype).reshape(len(piece), width)

    return Tensor(tuple(shape), dtype, read)


def streamed(
    shape: Sequence[int], dtype: np.dtype[Any], open_stream: Opener, *, checked_at_end: bool
) -> Tensor:
    """The stream has the values in row-major order. If it has a checksum, all of it is read."""
    width = matrix_shape(shape)[1]
    row_bytes = width * dtype.itemsize

    def read(ranges: Sequence[range]) -> Iterator[Array]:
        with open_stream() as stream:
            position = 0
            for piece in pieces(ranges, rows_in(BLOCK_BYTES, width, dtype)):
                skip(stream, (piece.start - position) * row_bytes)
                block = _read_exactly(stream, len(piece) * row_bytes)
                position = piece.stop
                # Before the last block, since nobody may ask for more than that.
                while checked_at_end and position == ranges[-1].stop and stream.read(BLOCK_BYTES):
                    pass
                yield np.frombuffer(block, dtype).reshape(len(piece), width)

    return Tensor(tuple(shape), dtype, read)


def skip(stream: IO[bytes], count: int) -> None:
    for done in range(0, count, BLOCK_BYTES):
        _read_exactly(stream, min(BLOCK_BYTES, count - done))


def _read_exactly(stream: IO[bytes], count: int) -> bytes:
    block = stream.read(count)
    if len(block) != count:
        raise EOFError("a tensor ends before its last row")
    return block


@dataclasses.dataclass(frozen=True)
class Tile:
    """A part of a matrix. Its tensor, which is opened when it is needed, may be larger."""

    rows: range
    columns: range
    open: Callable[[], Tensor]


def tiled(shape: Sequence[int], dtype: np.dtype[Any], tiles: Sequence[Tile]) -> Tensor:
    rows, width = matrix_shape(shape)

    def read(ranges: Sequence[range]) -> Iterator[Array]:
        used = [tile for tile in tiles if tile.rows and tile.columns]
        edges = sorted({0, rows, *(edge for t in used for edge in (t.rows.start, t.rows.stop))})
        for top, bottom in itertools.pairwise(edges):
            within = [range(max(r.start, top), min(r.stop, bottom)) for r in ranges]
            if within := list(filter(None, within)):
                band = [tile for tile in used if top in tile.rows]
                yield from _read_band(sorted(band, key=lambda t: t.columns.start), within, width)

    return Tensor(tuple(shape), dtype, read)


def _read_band(tiles: Sequence[Tile], ranges: Sequence[range], width: int) -> Iterator[Array]:
    if [0, *(t.columns.stop for t in tiles)] != [*(t.columns.start for t in tiles), width]:
        raise ValueError(f"the parts of a tensor do not make up its row {ranges[0].start}")
    queues = []
    for tile in tiles:
        own = [range(r.start - tile.rows.start, r.stop - tile.rows.start) for r in ranges]
        queues.append(RowQueue(tile.open().read(own)))
    for piece in pieces([range(sum(map(len, ranges)))], max(BLOCK_BYTES // 4 // width, 1)):
        blocks = [
            q.take(len(piece))[:, : len(t.columns)] for q, t in zip(queues, tiles, strict=True)
        ]
        yield blocks[0] if len(blocks) == 1 else np.hstack(blocks)


class RowQueue:
    """Hands out the rows of blocks in other numbers."""

    def __init__(self, blocks: Iterable[Array]) -> None:
        self._blocks = iter(blocks)
        self._rest: Array = np.zeros(0)

    def take(self, count: int) -> Array:
        """`count` is 1 or more."""
        parts = []
        while count:
            if not len(self._rest):
                if (block := next(self._blocks, None)) is None:
                    raise EOFError("a tensor ends before its last row")
                self._rest = block
            parts.append(self._rest[:count])
            self._rest = self._rest[count:]
            count -= len(parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
