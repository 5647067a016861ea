"""How well logits predict labels."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from factorization_machine import Floats


def log_loss(logits: Floats, labels: NDArray[np.bool_]) -> float:
    return float(np.logaddexp(0, np.where(labels, -logits, logits), dtype=np.float64).mean())


def auc(logits: Floats, labels: NDArray[np.bool_]) -> float:
    """The chance that a click scores above a non-click, with a tie counting half."""
    clicks, others = logits[labels], np.sort(logits[~labels])
    below = np.searchsorted(others, clicks, side="left")
    not_above = np.searchsorted(others, clicks, side="right")
    return float((below + not_above).mean() / (2 * len(others)))
