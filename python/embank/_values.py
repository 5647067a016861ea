"""Turns callers' values into the flat arrays that are sent."""

from __future__ import annotations

import contextlib
import operator
import secrets
from collections.abc import Callable, Iterator
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from embank.errors import InvalidArgument
from embank.keys import fingerprint
from embank.v1 import embank_pb2

Keys = ArrayLike  # Integers, or strings and bytes.
Ids = NDArray[np.int64]
Floats = NDArray[np.float32]

ID = np.dtype("<i8")
FLOAT = np.dtype("<f4")
INT8 = np.dtype("i1")
COUNT = np.dtype("<u4")

# The types in which values can be sent.
ENCODINGS: dict[np.dtype[Any], embank_pb2.Encoding] = {
    FLOAT: embank_pb2.FLOAT32,
    np.dtype(ml_dtypes.bfloat16): embank_pb2.BFLOAT16,
    np.dtype("<f2"): embank_pb2.FLOAT16,
    INT8: embank_pb2.INT8,
}


def shortest(value: float) -> float:
    """The shortest decimal that is the same float32, so that 0.1 comes back as 0.1."""
    return float(str(np.float32(value)))


def random_token() -> int:
    """Lets the server recognize a repeated request. It is never zero, which means none."""
    return secrets.randbits(64) | 1


@contextlib.contextmanager
def checking(name: object, what: str, kind: str = "table") -> Iterator[None]:
    """Reports what NumPy or protobuf refuses as an InvalidArgument that names the object."""
    try:
        yield
    except InvalidArgument:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(f"{kind} {name!r}: cannot use {what}: {error}") from None


def _first(values: object) -> object:
    """The items of nested lists. np.asarray would make each string as wide as the longest."""
    while isinstance(values, list | tuple) and values:
        values = values[0]
    return values


class Schema:
    """A table's shape, and the checks that follow from it."""

    def __init__(
        self,
        info: embank_pb2.TableInfo,
        *,
        by_uid: bool = False,
        describe: Callable[[embank_pb2.TableRef], embank_pb2.TableInfo] | None = None,
    ) -> None:
        """With `by_uid` it goes on naming the table when that is renamed."""
        definition = info.definition
        self._by_uid = by_uid
        self._describe = describe
        self.take(info)
        self.dim = definition.dim
        self.layout: Literal["div", "mod"] = "mod" if definition.mod_sharding else "div"
        self.admit_after = max(definition.admit_after, 1)
        self.optimizer_kind = definition.optimizer.WhichOneof("kind")
        self.slots = tuple(info.slots)
        self.tensors = ("parameters", *self.slots)

    def take(self, info: embank_pb2.TableInfo) -> None:
        """Notes the name and the vocabulary, which can change."""
        self.name = info.definition.name
        fixed = info.definition.HasField("vocabulary_size")
        self.vocabulary_size = info.definition.vocabulary_size if fixed else None
        self.ref = embank_pb2.TableRef(table_name=self.name, uid=info.uid, by_uid=self._by_uid)
        # A lookup's feature with only its table set, serialized. An update's is the same.
        self.plain_feature = embank_pb2.LookupRequest.Feature(table=self.ref).SerializeToString()

    def invalid(self, message: str) -> InvalidArgument:
        return InvalidArgument(f"table {self.name!r}: {message}")

    def check_optimizer(self, kind: str) -> None:
        if kind != self.optimizer_kind:
            raise self.invalid(
                f"its optimizer is {self.optimizer_kind}, and this op is for {kind}; use the op "
                "for its own"
            )

    def row_bytes(self) -> int:
        """What the server needs for an id and its weights or gradients, however they travel."""
        return ID.itemsize + self.dim * FLOAT.itemsize

    def is_rowwise(self, tensor: str) -> bool:
        """Whether this is a slot with one float for the whole row."""
        return self.optimizer_kind == "rowwise_adagrad" and tensor in self.slots

    def width(self, tensor: str, columns: int | None = None) -> int:
        """The floats that a tensor has in each row, or in that many of a row's columns."""
        if self.is_rowwise(tensor):
            return 1
        return self.dim if columns is None else columns

    def ids(self, ids: Keys) -> Ids:
        """Any integers or strings, in their shape. Integers of 2**63 and more keep their bits."""
        if type(ids) is np.ndarray and ids.dtype == ID:
            return ids
        if isinstance(_first(ids), str | bytes):
            return self._fingerprints(ids)
        with checking(self.name, "the ids"):
            array = np.asarray(ids)
        if array.dtype.kind in "iu" or array.size == 0:
            return array.astype(ID, copy=False)
        if isinstance(array.flat[0], str | bytes):
            return self._fingerprints(ids)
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
            "pass integers or strings"
        )

    def _fingerprints(self, keys: Keys) -> Ids:
        if (size := self.vocabulary_size) is not None:
            raise self.invalid(
                f"strings have ids far beyond its vocabulary of {size}; pass "
                f"embank.fingerprint(keys) % {size}, or use a table with no vocabulary_size"
            )
        try:
            return fingerprint(np.asarray(keys, dtype=object)).astype(ID)
        except ValueError as error:
            raise self.invalid(str(error)) from None

    def floats(self, what: str, values: ArrayLike, *, narrow: bool = False) -> NDArray[Any]:
        """As float32. With `narrow`, float16 and bfloat16 stay as they are."""
        if type(values) is np.ndarray and values.dtype == FLOAT:
            return values
        with checking(self.name, f"the {what}"):
            array = np.asarray(values)
        if array.dtype == FLOAT or (narrow and array.dtype in ENCODINGS and array.dtype != INT8):
            return array
        if array.dtype.kind == "b" or not np.can_cast(array.dtype, FLOAT, "same_kind"):
            raise self.invalid(f"the {what} are of type {array.dtype}; pass floats")
        with np.errstate(over="ignore"):
            return array.astype(FLOAT)

    def rows(self, what: str, array: NDArray[Any], shape: tuple[int, ...] | None) -> NDArray[Any]:
        """One row for each id of that `shape`, or any number of rows, as a matrix."""
        shape = array.shape[:1] if shape is None else shape
        width = self.width(what)
        if array.ndim == 2 and array.shape == (*shape, width):
            return array
        fits = array.shape == (*shape, width) or (self.is_rowwise(what) and array.shape == shape)
        if not fits and not (array.size == 0 and 0 in shape):
            reason = "a row has one" if self.is_rowwise(what) else f"the table has dim {width}"
            raise self.invalid(
                f"the {what} have shape {array.shape}, but {reason}; pass shape {(*shape, width)}"
            )
        return array.reshape(-1, width)

    # The server makes the next two checks on each message. They are for calls of several messages,
    # whose first must not be applied if a later one would be refused.

    def check_range(self, ids: Ids) -> None:
        size = self.vocabulary_size
        if size is not None and self._describe is not None and ids.max(initial=0) >= size:
            self.take(self._describe(self.ref))  # The vocabulary may have grown.
            size = self.vocabulary_size
        if size is not None and len(outside := ids[(ids < 0) | (ids >= size)]):
            raise self.invalid(
                f"id {outside[0]} is out of range for a vocabulary of {size}; "
                f"use ids from 0 to {size - 1}, or a table with no vocabulary_size"
            )

    def check_values(self, what: str, rows: NDArray[Any], ids: Ids | None) -> None:
        wrong = ~np.isfinite(rows)
        remedy = "send only finite values, not NaN or infinity"
        if what in ("accumulators", "velocities") and not wrong.any():
            wrong, remedy = rows < 0, "they are sums of squares, so send zero or more"
        if wrong.any():
            row, column = divmod(int(wrong.argmax()), rows.shape[1])
            place = f"in row {row}" if ids is None else f"for id {ids[row]}"
            raise self.invalid(
                f"the {what} hold {float(rows[row, column]):g} {place}, column {column}; {remedy}"
            )
