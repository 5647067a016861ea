"""Ids for strings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import farmhash
import numpy as np
from numpy.typing import NDArray

from embank.errors import InvalidArgument


@overload
def fingerprint(keys: str | bytes) -> int: ...


@overload
def fingerprint(keys: Sequence[Any] | NDArray[Any]) -> NDArray[np.uint64]: ...


def fingerprint(keys: Any) -> int | NDArray[np.uint64]:
    """TensorFlow's Fingerprint64 of one key, or of each of an array or nested list of them.

    A key is bytes, or a string, which counts as its UTF-8. The result is unsigned, so that
    `fingerprint(key) % n` is `tf.strings.to_hash_bucket_fast(key, n)`. The key's id has the same
    bits; see `ids_of`.
    """
    if isinstance(keys, str | bytes):
        return _hash(keys)
    # NumPy's own string types would drop a key's trailing NULs, and make strings of numbers.
    array = np.asarray(keys, dtype=object)
    return np.fromiter(map(_hash, array.flat), np.uint64, array.size).reshape(array.shape)


@overload
def ids_of(keys: str | bytes) -> int: ...


@overload
def ids_of(keys: Sequence[Any] | NDArray[Any]) -> NDArray[np.int64]: ...


def ids_of(keys: Any) -> int | NDArray[np.int64]:
    """The fingerprints as signed numbers, which is how `retrieve` and `changes` return them."""
    ids = np.asarray(fingerprint(keys), np.uint64).astype(np.int64)
    return int(ids) if isinstance(keys, str | bytes) else ids


def _hash(key: object) -> int:
    if not isinstance(key, str | bytes):
        raise InvalidArgument(f"the key {key!r} is no string; pass only strings and bytes")
    try:
        hashed: int = farmhash.fingerprint64(key)
    except UnicodeEncodeError:
        raise InvalidArgument(f"the key {key!r} has no UTF-8 form; pass it as bytes") from None
    return hashed
