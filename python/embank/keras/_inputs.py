"""Turns dense, ragged and sparse tensors into flat ids, and flat vectors back into their shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from embank.errors import InvalidArgument
from embank.table import Table

Tensor = Any


class Flat(NamedTuple):
    """One input. `shape` takes a vector for each bag, or without offsets for each id."""

    ids: Tensor
    offsets: Tensor | None
    weights: Tensor | None
    shape: Callable[[Tensor], Tensor]


def check(table: Table, ids: Tensor, weights: Tensor | None, *, pooled: bool) -> None:
    """What can be told from types and ranks, so of symbolic tensors too."""
    dtype, size = tf.as_dtype(ids.dtype), table.vocabulary_size
    if dtype != tf.string and not dtype.is_integer:
        fault = f"the ids are of type {dtype.name}; use a keras.Input of dtype 'int64' or 'string'"
    elif dtype == tf.string and size is not None:
        fault = (
            f"strings have ids far beyond its vocabulary of {size}; put keras.layers.Hashing"
            f"({size}) before the layer, or use a table with no vocabulary_size"
        )
    elif pooled and len(ids.shape) < 2:
        fault = (
            f"a combiner pools the last axis, and ids of shape {tuple(ids.shape)} have only the "
            "batch's; add an axis, or leave the combiner out"
        )
    elif weights is not None and not pooled:
        fault = "the layer got weights and has no combiner; give it one"
    elif weights is not None and (kind(weights), len(weights.shape)) != (kind(ids), len(ids.shape)):
        fault = (
            f"the ids are {kind(ids)} with shape {tuple(ids.shape)}, and the weights "
            f"{kind(weights)} with shape {tuple(weights.shape)}; give one weight for each id"
        )
    else:
        return
    raise InvalidArgument(f"table {table.name!r}: {fault}")


def flatten(table: Table, ids: Tensor, weights: Tensor | None, *, pooled: bool) -> Flat:
    check(table, ids, weights, pooled=pooled)
    if weights is not None:
        for mine, theirs in zip(_layout(ids), _layout(weights), strict=True):
            message = f"table {table.name!r}: the weights are not laid out as the ids are"
            tf.debugging.assert_equal(tf.cast(mine, tf.int64), tf.cast(theirs, tf.int64), message)
    split = {"dense": _dense, "ragged": _ragged, "sparse": _sparse}[kind(ids)]
    flat = split(ids, weights, table.dim, pooled)
    return Flat(
        as_ids(flat.ids),
        None if flat.offsets is None else tf.cast(flat.offsets, tf.int64),
        None if flat.weights is None else tf.cast(flat.weights, tf.float32),
        flat.shape,
    )


def as_ids(keys: Tensor) -> Tensor:
    """int64 in the same shape. A string's id is that of embank.fingerprint."""
    if keys.dtype != tf.string:
        return tf.cast(keys, tf.int64)
    return tf.reshape(tf.bitcast(tf.fingerprint(tf.reshape(keys, [-1])), tf.int64), tf.shape(keys))


def kind(tensor: Tensor) -> str:
    if isinstance(tensor, tf.RaggedTensor) or getattr(tensor, "ragged", False):
        return "ragged"
    if isinstance(tensor, tf.SparseTensor) or getattr(tensor, "sparse", False):
        return "sparse"
    return "dense"


def _layout(tensor: Tensor) -> list[Tensor]:
    if isinstance(tensor, tf.RaggedTensor):
        return [*tensor.nested_row_splits, tf.shape(tensor.flat_values)]
    return [tensor.indices if isinstance(tensor, tf.SparseTensor) else tf.shape(tensor)]


def _reshape(vectors: Tensor, outer: Tensor, known: Any, dim: int) -> Tensor:
    shape = tf.concat([outer, tf.constant([dim], outer.dtype)], 0)
    return tf.ensure_shape(tf.reshape(vectors, shape), known.concatenate([dim]))


def _dense(ids: Tensor, weights: Tensor | None, dim: int, pooled: bool) -> Flat:
    outer, known, offsets = tf.shape(ids), ids.shape, None
    if pooled:
        offsets = tf.range(tf.reduce_prod(outer[:-1]) + 1) * outer[-1]
        outer, known = outer[:-1], known[:-1]
    return Flat(
        tf.reshape(ids, [-1]),
        offsets,
        None if weights is None else tf.reshape(weights, [-1]),
        lambda vectors: _reshape(vectors, outer, known, dim),
    )


def _ragged(ids: Tensor, weights: Tensor | None, dim: int, pooled: bool) -> Flat:
    values = None if weights is None else weights.values
    if pooled and len(ids.shape) == 2:
        return Flat(ids.values, ids.row_splits, values, lambda vectors: vectors)
    split = _ragged if isinstance(ids.values, tf.RaggedTensor) else _dense
    inner = split(ids.values, values, dim, pooled)
    return inner._replace(shape=lambda vectors: ids.with_values(inner.shape(vectors)))


def _sparse(ids: Tensor, weights: Tensor | None, dim: int, pooled: bool) -> Flat:
    if not pooled:

        def scatter(vectors: Tensor) -> Tensor:
            dense = tf.scatter_nd(ids.indices, vectors, tf.concat([ids.dense_shape, [dim]], 0))
            return tf.ensure_shape(dense, ids.shape.concatenate([dim]))

        return Flat(ids.values, None, None, scatter)
    outer = ids.dense_shape[:-1]
    strides = tf.math.cumprod(outer, exclusive=True, reverse=True)
    bags = tf.reduce_sum(ids.indices[:, :-1] * strides, axis=1)
    order = tf.argsort(bags, stable=True)  # The entries of a sparse tensor may be in any order.
    return Flat(
        tf.gather(ids.values, order),
        tf.searchsorted(tf.gather(bags, order), tf.range(tf.reduce_prod(outer) + 1)),
        None if weights is None else tf.gather(weights.values, order),
        lambda vectors: _reshape(vectors, outer, ids.shape[:-1], dim),
    )
