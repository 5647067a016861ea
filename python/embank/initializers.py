"""The weights of rows that were never written: a pure function of the seed and the id.

A seed that is left out comes from the table's name, so two tables do not start equal.
"""

from __future__ import annotations

import operator
from dataclasses import KW_ONLY, dataclass

from embank._values import shortest
from embank.v1 import table_pb2


@dataclass(frozen=True)
class Zeros:
    """Every weight is zero."""


@dataclass(frozen=True)
class Constant:
    """Every weight has this value."""

    value: float


@dataclass(frozen=True)
class Uniform:
    """Uniform between `low` and `high`."""

    low: float = -0.05
    high: float = 0.05
    _: KW_ONLY
    seed: int | None = None


@dataclass(frozen=True)
class Normal:
    """Normal around zero. `stddev` defaults to 1 / sqrt(dim)."""

    stddev: float | None = None
    _: KW_ONLY
    seed: int | None = None


@dataclass(frozen=True)
class TruncatedNormal:
    """Like Normal, with values beyond two deviations drawn again, as in TensorFlow."""

    stddev: float | None = None
    _: KW_ONLY
    seed: int | None = None


Initializer = Zeros | Constant | Uniform | Normal | TruncatedNormal


def to_proto(initializer: Initializer) -> table_pb2.Initializer:
    """Raises TypeError or ValueError for a setting that is no number."""
    match initializer:
        case Zeros():
            return table_pb2.Initializer(constant=0)
        case Constant(value):
            return table_pb2.Initializer(constant=float(value))
        case Uniform(low, high):
            message = table_pb2.Initializer(uniform=table_pb2.Uniform(low=low, high=high))
        case Normal(stddev):
            message = table_pb2.Initializer(normal=table_pb2.Normal(stddev=stddev))
        case TruncatedNormal(stddev):
            message = table_pb2.Initializer(truncated_normal=table_pb2.Normal(stddev=stddev))
        case _:
            raise TypeError(f"the initializer is {initializer!r}, not an instance such as Zeros()")
    if initializer.seed is not None:
        message.seed = operator.index(initializer.seed) % 2**64
    return message


def from_proto(message: table_pb2.Initializer) -> Initializer:
    match message.WhichOneof("kind"):
        case "constant":
            return Constant(shortest(message.constant)) if message.constant else Zeros()
        case "uniform":
            bounds = message.uniform
            return Uniform(shortest(bounds.low), shortest(bounds.high), seed=message.seed)
        case "normal":
            return Normal(shortest(message.normal.stddev), seed=message.seed)
        case _:
            return TruncatedNormal(shortest(message.truncated_normal.stddev), seed=message.seed)
