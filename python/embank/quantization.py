"""Rows in fewer bits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Quantized(NamedTuple):
    """Rows as int8, in which q stands for scale * (q - zero_point).

    Attributes:
        values: ids.shape + (dim,).
        scales: One for each id. A weight is off by half its row's scale at most.
        zero_points: One for each id. A weight of zero is exact.
    """

    values: NDArray[np.int8]
    scales: NDArray[np.float32]
    zero_points: NDArray[np.int8]

    def dequantize(self) -> NDArray[np.float32]:
        steps = np.subtract(self.values, self.zero_points[..., None], dtype=np.float32)
        rows: NDArray[np.float32] = self.scales[..., None] * steps
        return rows


@dataclass(frozen=True)
class SimulatedQuantization:
    """Has lookups round to `num_buckets` evenly spaced values from `lower` to `upper`.

    Stored rows, gradients and `retrieve` stay as they are.
    """

    num_buckets: int
    lower: float
    upper: float
