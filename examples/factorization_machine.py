"""A second-order factorization machine, as functions of the rows that a batch has looked up.

`linear` has shape (examples, weights, 1), and `embeddings` has (examples, fields, dim).
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]


def logits(linear: Floats, embeddings: Floats) -> Floats:
    """The sum of the linear weights and of the dot products of all pairs of embeddings."""
    pairs = (embeddings.sum(axis=1) ** 2 - (embeddings**2).sum(axis=1)).sum(axis=1) / 2
    return np.asarray(linear.sum(axis=(1, 2)) + pairs)


def gradients(
    linear: Floats, embeddings: Floats, labels: NDArray[np.bool_], l2: float
) -> tuple[Floats, Floats]:
    """Of the batch's summed log loss plus l2 / 2 times the embeddings' squares."""
    probabilities = (1 + np.tanh(logits(linear, embeddings) / 2)) / 2
    errors = (probabilities - labels)[:, None, None]
    others = embeddings.sum(axis=1, keepdims=True) - embeddings
    return np.broadcast_to(errors, linear.shape), errors * others + l2 * embeddings
