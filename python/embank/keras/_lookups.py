"""Lookups as differentiable operations of the backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from embank import _lookup
from embank._anchors.gatherer import ANCHOR_SHAPE, Gatherer
from embank._anchors.sums import Piece
from embank._values import ID, Floats, Ids
from embank.bags import Bags, Combiner
from embank.errors import InvalidArgument
from embank.keras import _backend
from embank.keras._backend import Flat, Tensor

backend = _backend.load()


class Anchoring(keras.constraints.Constraint):  # type: ignore[misc]
    """The constraint of a layer's anchor, through which an optimizer finds the gradients."""

    def __init__(self, gatherer: Gatherer) -> None:
        self.gatherer = gatherer

    def __call__(self, anchor: Any) -> Any:
        """Keras's own optimizers call this, and ours does not."""
        self.gatherer.discard()
        anchor.assign(np.zeros(ANCHOR_SHAPE, np.float32))
        raise InvalidArgument(
            f"table {self.gatherer.table.name!r}: a plain Keras optimizer cannot train it; wrap "
            "that, as in model.compile(embank.keras.Optimizer(optimizer)), or set the layer's "
            "trainable=False"
        )


class Feature(NamedTuple):
    """One input of one layer.

    Attributes:
        anchor: The layer's variable.
        adds_up: Whether the gradients of earlier tapes go with the next one that is applied.
        check: Raises if the table may not be read yet.
    """

    anchor: Any
    flat: Flat
    combiner: Combiner | None = None
    padding_id: int | None = None
    adds_up: bool = False
    check: Callable[[], None] = lambda: None

    @property
    def gatherer(self) -> Gatherer:
        return self.anchor.constraint.gatherer  # type: ignore[no-any-return]

    @property
    def tensors(self) -> list[Tensor]:
        return [part for part in self.flat[:3] if part is not None]

    def keys(self, ids: Ids, offsets: Ids | None = None, weights: Any = None) -> Ids | Bags:
        """What the client takes, from the values of `tensors`."""
        ids = ids.astype(ID, copy=False)
        if offsets is None:
            if self.padding_id is None:
                return ids
            offsets = np.arange(len(ids) + 1)  # A bag of nothing but padding is zeros.
        combiner = self.combiner or "sum"
        return Bags(ids, offsets, combiner=combiner, weights=weights, padding_id=self.padding_id)


def look_up(features: Sequence[Feature]) -> list[Tensor]:
    """Each feature's vectors in its shape, from one call. The tables must have one client."""
    first = features[0].gatherer.table
    backend.check_lookup(first)

    def fetch(*arrays: Any) -> list[Floats]:
        values, asked = iter(arrays), []
        for feature in features:
            feature.check()
            feature.gatherer.check_anchor(next(values))
            keys = feature.keys(*(next(values) for _ in feature.tensors))
            asked.append(_lookup.Feature(feature.gatherer.table._schema, keys))
        _lookup.run(first.client._connection, asked)
        return [one.rows for one in asked]

    # An optimizer's step assigns the anchors, so a compiler keeps later lookups behind it.
    anchors = [ops.convert_to_tensor(feature.anchor) for feature in features]
    inputs = [
        one for f, anchor in zip(features, anchors, strict=True) for one in (anchor, *f.tensors)
    ]
    specs = [((f.flat.count, f.gatherer.table.dim), "float32") for f in features]
    fetched = backend.on_host(fetch, inputs, specs)
    outputs = []
    for feature, anchor, vectors in zip(features, anchors, fetched, strict=True):
        output = _tied_to_anchor(feature, anchor, vectors) if feature.anchor.trainable else vectors
        if feature.flat.weights is not None:
            output = output + _tied_to_weights(feature, vectors)
        outputs.append(feature.flat.shape(output))
    return outputs


def _tied_to_anchor(feature: Feature, anchor: Tensor, vectors: Tensor) -> Tensor:
    def backward(gradients: Tensor, *tensors: Tensor) -> Tensor:
        adds_up = feature.adds_up and backend.is_tape_for(feature.anchor)

        def gather(rows: Floats, *arrays: Any) -> list[Floats]:
            piece = Piece(feature.keys(*map(np.copy, arrays)), rows.copy())
            return [feature.gatherer.add(piece, sums_repeats=backend.sums_repeats, adds_up=adds_up)]

        return backend.on_host(gather, [gradients, *tensors], [(ANCHOR_SHAPE, "float32")])[0]

    return backend.tie(vectors, anchor, backward, feature.tensors)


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
        return [_over(slopes * kept, z)]

    def backward(*tensors: Tensor) -> Tensor:
        return backend.on_host(derive, tensors, [(tuple(tensors[-1].shape), "float32")])[0]

    saved = [pooled, *feature.tensors]
    return backend.tie(ops.zeros_like(pooled), feature.flat.weights, backward, saved)


def _over(values: Any, z: Any) -> Floats:
    quotients: Floats = np.divide(values, z, out=np.zeros(len(z), np.float32), where=z != 0)
    return quotients
