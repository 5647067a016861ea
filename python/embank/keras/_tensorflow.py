"""The TensorFlow backend, which also has strings, ragged and sparse tensors, and replicas."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model import save_context

from embank.errors import FailedPrecondition
from embank.keras._backend import Backend, Flat, Spec, Tensor
from embank.table import Table

# What a tape that is not persistent is being asked for.
_sources: contextvars.ContextVar[Sequence[Any]] = contextvars.ContextVar("sources", default=())


class TensorFlow(Backend):
    sums_repeats = False

    def __init__(self) -> None:
        """A tape runs every backward function, and does not tell it which gradients are wanted."""
        original = tf.GradientTape.gradient

        @functools.wraps(original)
        def gradient(tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
            token = _sources.set(() if tape._persistent else tf.nest.flatten(sources))
            try:
                return original(tape, target, sources, *args, **kwargs)
            finally:
                _sources.reset(token)

        tf.GradientTape.gradient = gradient

    def on_host(
        self,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence[Tensor],
        outputs: Sequence[Spec],
        *,
        is_needed: bool = False,
    ) -> list[Tensor]:
        dtypes = [dtype for _, dtype in outputs]

        def call(*arrays: Any) -> list[Any]:
            return list(map(np.asarray, function(*arrays), dtypes))

        inputs = [tf.stop_gradient(tf.convert_to_tensor(tensor)) for tensor in inputs]
        results = tf.nest.flatten(tf.numpy_function(call, inputs, list(map(tf.as_dtype, dtypes))))
        for result, (shape, _) in zip(results, outputs, strict=True):
            result.set_shape(shape)
        return list(results)

    def tie(
        self,
        value: Tensor,
        source: Tensor,
        backward: Callable[..., Tensor],
        saved: Sequence[Tensor],
    ) -> Tensor:
        def tied(_: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            return tf.identity(value), lambda gradient: backward(gradient, *saved)

        return tf.custom_gradient(tied)(source)

    def check_lookup(self, table: Table) -> None:
        if save_context.in_save_context():
            raise FailedPrecondition(
                f"table {table.name!r}: its lookups call Python, which a SavedModel cannot hold; "
                "use model.save, or serve the rows from `embank export`"
            )

    def is_tape_for(self, anchor: Any) -> bool:
        return any(one is anchor or one is anchor.value for one in _sources.get())

    def for_all_replicas(
        self, function: Callable[[list[list[Tensor]]], list[Tensor]], tensors: list[Tensor]
    ) -> Tensor:
        def merged(strategy: Any, tensors: list[Any]) -> Tensor:
            local = list(map(strategy.experimental_local_results, tensors))
            count = max(map(len, local))
            by_tensor = [[one[index % len(one)] for index in range(count)] for one in local]
            return tf.stack(function(list(map(list, zip(*by_tensor, strict=True)))))

        context = tf.distribute.get_replica_context()
        results = context.merge_call(merged, (tensors,))
        return results[context.replica_id_in_sync_group % results.shape[0]]

    def apply(
        self, optimizer: Any, gradients: list[Tensor], variables: list[Any], after: Tensor
    ) -> None:
        with tf.control_dependencies([after]):
            optimizer.apply(gradients, variables)

    def kind(self, tensor: Tensor) -> str:
        if isinstance(tensor, tf.RaggedTensor):
            return "ragged"
        return "sparse" if isinstance(tensor, tf.SparseTensor) else super().kind(tensor)

    def as_ids(self, keys: Tensor) -> Tensor:
        """A string's id is that of embank.fingerprint."""
        if keys.dtype != tf.string:
            return tf.cast(keys, tf.int64)
        flat = tf.bitcast(tf.fingerprint(tf.reshape(keys, [-1])), tf.int64)
        return tf.reshape(flat, tf.shape(keys))

    def flatten(self, table: Table, ids: Tensor, weights: Tensor | None, *, pooled: bool) -> Flat:
        if weights is not None:
            message = f"table {table.name!r}: the weights are not laid out as the ids are"
            for pair in zip(_layout(ids), _layout(weights), strict=True):
                tf.debugging.assert_equal(*(tf.cast(one, tf.int64) for one in pair), message)
        split = {"dense": _dense, "ragged": _ragged, "sparse": _sparse}[self.kind(ids)]
        flat = split(ids, weights, table.dim, pooled)
        return Flat(
            self.as_ids(flat.ids),
            None if flat.offsets is None else tf.cast(flat.offsets, tf.int64),
            None if flat.weights is None else tf.cast(flat.weights, tf.float32),
            flat.shape,
        )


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
