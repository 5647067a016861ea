"""Turns callers' values into the flat arrays that travel."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embank.errors import InvalidArgument
from embank.v1 import embank_pb2

Ids = NDArray[np.int64]
Floats = NDArray[np.float32]

ID = np.dtype("<i8")
FLOAT = np.dtype("<f4")


def shortest(value: float) -> float:
    """The shortest decimal that is the same float32, so that 0.1 comes back as 0.1."""
    return float(str(np.float32(value)))


@contextlib.contextmanager
def checking(name: object, what: str, kind: str = "table") -> Iterator[None]:
    """Reports what NumPy or protobuf refuses as an InvalidArgument that names the object."""
    try:
        yield
    except InvalidArgument:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(f"{kind} {name!r}: cannot use {what}: {error}") from None


class Schema:
    """The parts of a table that never change, and the checks that follow from them."""

    def __init__(self, info: embank_pb2.TableInfo) -> None:
        definition = info.definition
        self.name = definition.name
        self.dim = definition.dim
        fixed = definition.HasField("vocabulary_size")
        self.vocabulary_size = definition.vocabulary_size if fixed else None
        self.slots = tuple(info.slots)
        self.ref = embank_pb2.TableRef(table_name=self.name, uid=info.uid)

    def invalid(self, message: str) -> InvalidArgument:
        return InvalidArgument(f"table {self.name!r}: {message}")

    def row_bytes(self, tensors: int = 1) -> int:
        return ID.itemsize + tensors * self.dim * FLOAT.itemsize

    def ids(self, ids: ArrayLike) -> Ids:
        """Any integers, in their shape. Those of 2**63 and more keep their bits."""
        with checking(self.name, "the ids"):
            array = np.asarray(ids)
        if array.dtype.kind in "iu" or array.size == 0:
            return array.astype(ID, copy=False)
        # NumPy makes floats or objects of a list that has both int64 and uint64 values.
        if array.dtype.kind == "O" or (array.dtype.kind == "f" and isinstance(ids, list | tuple)):
            with contextlib.suppress(TypeError):
                exact = [operator.index(value) for value in np.array(ids, dtype=object).flat]
                for value in exact:
                    if not -(2**63) <= value < 2**64:
                        raise self.invalid(f"id {value} does not fit in 64 bits; hash it first")
                bits = np.array([value % 2**64 for value in exact], np.uint64)
                return bits.astype(ID).reshape(array.shape)
        raise self.invalid(
            f"the ids are of type {array.dtype}, such as {array.ravel()[:1].tolist()[0]!r}; "
            "pass integers"
        )

    def rows(self, what: str, values: ArrayLike, shape: tuple[int, ...] | None) -> Floats:
        """One row for each id of that `shape`, or any number of rows, as float32 [rows, dim]."""
        with checking(self.name, f"the {what}"):
            array = np.asarray(values)
        if array.dtype != FLOAT:
            if array.dtype.kind == "b" or not np.can_cast(array.dtype, FLOAT, "same_kind"):
                raise self.invalid(f"the {what} are of type {array.dtype}; pass floats")
            with np.errstate(over="ignore"):
                array = array.astype(FLOAT)
        shape = array.shape[:1] if shape is None else shape
        if array.shape != (*shape, self.dim) and not (array.size == 0 and 0 in shape):
            raise self.invalid(
                f"the {what} have shape {array.shape}, but the table has dim {self.dim}; "
                f"pass shape {(*shape, self.dim)}"
            )
        return array.reshape(-1, self.dim)

    # The server makes the next two checks on each message. They are for calls of several messages,
    # whose first must not land if a later one would be refused.

    def check_range(self, ids: Ids) -> None:
        size = self.vocabulary_size
        if size is not None and len(outside := ids[(ids < 0) | (ids >= size)]):
            raise self.invalid(
                f"id {outside[0]} is out of range for a vocabulary of {size}; "
                f"use ids from 0 to {size - 1}, or a table with no vocabulary_size"
            )

    def check_values(self, what: str, rows: Floats, ids: Ids | None) -> None:
        wrong = ~np.isfinite(rows)
        remedy = "send only finite values, not NaN or infinity"
        if what == "accumulators" and not wrong.any():
            wrong, remedy = rows < 0, "they are sums of squares, so send zero or more"
        if wrong.any():
            row, column = divmod(int(wrong.argmax()), self.dim)
            place = f"in row {row}" if ids is None else f"for id {ids[row]}"
            raise self.invalid(
                f"the {what} hold {rows[row, column]:g} {place}, column {column}; {remedy}"
            )
