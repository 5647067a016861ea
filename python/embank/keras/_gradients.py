"""Lookups as differentiable TensorFlow ops, whose backward pass gathers the rows' gradients.

A tape only works out the gradients that lead to a variable. So each layer has an anchor: a scalar
weight that counts as an input of its lookups. The anchor's own gradient is zero, or NaN if the
rows' is not finite, which is all that loss scaling needs to know. Through its constraint, a
`Gatherer`, the optimizer finds what was gathered.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model import save_context

from embank import _lookup
from embank._values import Floats, Ids
from embank.bags import Bags, Combiner
from embank.errors import FailedPrecondition, InvalidArgument
from embank.keras._inputs import Flat, Tensor
from embank.table import Table

Gathered = tuple[Ids | Bags, Floats]


class Gatherer(keras.constraints.Constraint):  # type: ignore[misc]
    """Holds one layer's gradients from the backward pass until the optimizer takes them."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._gathered: list[Gathered] = []

    def __call__(self, anchor: Tensor) -> Tensor:
        """Keras's own optimizers call this, and ours does not."""
        self.take()
        raise InvalidArgument(
            f"table {self.table.name!r}: a plain Keras optimizer cannot train it; wrap that, as in "
            "model.compile(embank.keras.Optimizer(optimizer)), or set the layer's trainable=False"
        )

    def add(self, ids: Ids | Bags, gradients: Floats) -> None:
        self._gathered.append((ids, gradients))

    def take(self) -> list[Gathered]:
        taken, self._gathered = self._gathered, []
        return taken


class Feature(NamedTuple):
    """One input of one layer. A frozen layer has no anchor."""

    gatherer: Gatherer
    anchor: Tensor | None
    combiner: Combiner | None
    padding_id: int | None
    flat: Flat

    @property
    def tensors(self) -> list[Tensor]:
        return [part for part in self.flat[:3] if part is not None]

    def keys(self, ids: Ids, offsets: Ids | None = None, weights: Any = None) -> Ids | Bags:
        """What the client takes, from the values of `tensors`."""
        if offsets is None:
            if self.padding_id is None:
                return ids
            offsets = np.arange(len(ids) + 1)  # A bag of nothing but padding is zeros.
        combiner = self.combiner or "sum"
        return Bags(ids, offsets, combiner=combiner, weights=weights, padding_id=self.padding_id)


def look_up(features: Sequence[Feature]) -> list[Tensor]:
    """Each feature's vectors in its shape, from one call. The tables must have one client."""
    if save_context.in_save_context():
        raise FailedPrecondition(
            f"table {features[0].gatherer.table.name!r}: its lookups call Python, which a "
            "SavedModel cannot hold; use model.save, or serve the rows from `embank export`"
        )

    def fetch(*arrays: Any) -> list[Floats]:
        values = iter(arrays)
        asked = [
            _lookup.Feature(f.gatherer.table._schema, f.keys(*(next(values) for _ in f.tensors)))
            for f in features
        ]
        _lookup.run(features[0].gatherer.table.client._connection, asked)
        return [one.rows for one in asked]

    inputs = [tf.stop_gradient(tensor) for feature in features for tensor in feature.tensors]
    fetched = tf.numpy_function(fetch, inputs, [tf.float32] * len(features), name="embank_lookup")
    outputs = []
    for feature, vectors in zip(features, tf.nest.flatten(fetched), strict=True):
        vectors.set_shape([None, feature.gatherer.table.dim])
        output = vectors if feature.anchor is None else _tied_to_anchor(feature, vectors)
        if feature.flat.weights is not None:
            output += _tied_to_weights(feature, vectors)
        outputs.append(feature.flat.shape(output))
    return outputs


def _tied_to_anchor(feature: Feature, vectors: Tensor) -> Tensor:
    def gather(gradients: Floats, *arrays: Any) -> np.float32:
        # TensorFlow reuses the memory of these arrays.
        feature.gatherer.add(feature.keys(*map(np.copy, arrays)), gradients.copy())
        return np.float32(0 if np.isfinite(gradients).all() else np.nan)

    def backward(gradients: Tensor) -> Tensor:
        inputs = [tf.convert_to_tensor(gradients), *feature.tensors]
        return tf.reshape(tf.numpy_function(gather, inputs, tf.float32, name="embank_gather"), [])

    anchor = tf.convert_to_tensor(feature.anchor)
    return tf.custom_gradient(lambda _: (tf.identity(vectors), backward))(anchor)


def _tied_to_weights(feature: Feature, pooled: Tensor) -> Tensor:
    """Zeros. They are an op apart, so that only weights that are learned cost a second lookup."""

    def derive(gradients: Floats, vectors: Floats, ids: Ids, offsets: Ids, weights: Floats) -> Any:
        bag = np.repeat(np.arange(len(vectors)), np.diff(offsets))
        kept = np.ones(len(ids), bool) if feature.padding_id is None else ids != feature.padding_id
        rows = feature.gatherer.table.lookup(feature.keys(ids))
        z: Any = np.ones(len(ids))
        z_by_weight: Any = np.zeros(len(ids))
        if feature.combiner == "mean":
            z, z_by_weight = np.bincount(bag, weights * kept)[bag], np.ones(len(ids))
        elif feature.combiner == "sqrtn":
            z = np.sqrt(np.bincount(bag, weights**2 * kept))[bag]
            z_by_weight = _over(weights, z)
        slopes = np.sum(gradients[bag] * (rows - vectors[bag] * z_by_weight[:, None]), axis=1)
        return _over(slopes * kept, z)

    def backward(gradients: Tensor) -> Tensor:
        inputs = [tf.convert_to_tensor(gradients), pooled, *feature.tensors]
        return tf.reshape(tf.numpy_function(derive, inputs, tf.float32), [-1])

    return tf.custom_gradient(lambda _: (tf.zeros_like(pooled), backward))(feature.flat.weights)


def _over(values: Any, z: Any) -> Floats:
    quotients: Floats = np.divide(values, z, out=np.zeros(len(z), np.float32), where=z != 0)
    return quotients
