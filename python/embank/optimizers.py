"""Update rules, with the argument names and defaults of TensorFlow's TPU embedding API."""

from __future__ import annotations

import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from embank._values import shortest
from embank.errors import FailedPrecondition
from embank.v1 import table_pb2


@dataclass(frozen=True)
class Optimizer:
    """The settings that all rules share.

    A step sums the gradients of each id, clips the sum, decays the weights, applies the rule and
    clips the weights, in that order.

    Attributes:
        learning_rate: Used by updates that bring no rate of their own.
        clipvalue: Bounds each summed gradient: c for [-c, c], or a pair, in which None is no bound.
        clip_weight_min: The least weight after a step.
        clip_weight_max: The greatest weight after a step.
        weight_decay_factor: f in w -= f * w, for the rows that an update names.
        multiply_weight_decay_factor_by_learning_rate: Scales f by the step's rate.
        sum_duplicates: If false, each occurrence of an id takes its own step, in order.
        learning_rate_tag: Makes the rate dynamic: every update must bring one, as `learning_rate`
            or as this entry of `learning_rates`.
    """

    _kind: ClassVar[str]

    learning_rate: float = 0.001
    _: KW_ONLY
    clipvalue: float | tuple[float | None, float | None] | None = None
    clip_weight_min: float | None = None
    clip_weight_max: float | None = None
    weight_decay_factor: float | None = None
    multiply_weight_decay_factor_by_learning_rate: bool = False
    sum_duplicates: bool = True
    learning_rate_tag: int | None = None


@dataclass(frozen=True)
class SGD(Optimizer):
    """w -= lr * g. No slots."""

    _kind = "sgd"

    learning_rate: float = 0.01


@dataclass(frozen=True, kw_only=True)
class Adagrad(Optimizer):
    """a += g * g; w -= lr * g / (sqrt(a) + epsilon). Its slot is `accumulators`."""

    _kind = "adagrad"

    initial_accumulator_value: float = 0.1
    epsilon: float = 0.0


@dataclass(frozen=True, kw_only=True)
class FTRL(Optimizer):
    """Follow-the-regularized-leader. Its slots are `accumulators` and `linears`.

    The rule rebuilds a weight from its slots at each step, so start such tables at `Zeros()`.
    """

    _kind = "ftrl"

    learning_rate_power: float = -0.5
    l1_regularization_strength: float = 0.0
    l2_regularization_strength: float = 0.0
    beta: float = 0.0
    initial_accumulator_value: float = 0.1
    multiply_linear_by_learning_rate: bool = False
    l2_shrinkage_regularization_strength: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Lazy Adam: only the rows that an update names move. Its slots are `momenta` and `velocities`.

    Attributes:
        sum_inside_sqrt: Divides by sqrt(v + epsilon**2), not by sqrt(v) + epsilon.
        bias_correction: Scales the rate by sqrt(1 - beta_2**t) / (1 - beta_1**t), which a TPU does
            not. Every update must then bring t as its `step`, counted from 1.
    """

    _kind = "adam"

    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7
    sum_inside_sqrt: bool = True
    bias_correction: bool = False


@dataclass(frozen=True, kw_only=True)
class Momentum(Optimizer):
    """m = momentum * m + g; w -= lr * m. Its slot is `momenta`."""

    _kind = "momentum"

    momentum: float = 0.9
    use_nesterov: bool = False


@dataclass(frozen=True, kw_only=True)
class AdagradMomentum(Optimizer):
    """Momentum on g / (a + epsilon)**(1 / exponent). Its slots are `accumulators` and `momenta`.

    Attributes:
        beta2: At 1, a is the sum of g * g. Below, it is a moving average that keeps this share.
    """

    _kind = "adagrad_momentum"

    momentum: float = 0.0
    use_nesterov: bool = False
    exponent: float = 2.0
    beta2: float = 1.0
    epsilon: float = 1e-10
    initial_accumulator_value: float = 0.0


@dataclass(frozen=True, kw_only=True)
class RowwiseAdagrad(Optimizer):
    """Adagrad on the mean of g * g over a row, as in FBGEMM. Its `accumulators` are [rows, 1]."""

    _kind = "rowwise_adagrad"

    initial_accumulator_value: float = 0.0
    epsilon: float = 1e-8


_RULES = (SGD, Adagrad, FTRL, Adam, Momentum, AdagradMomentum, RowwiseAdagrad)
_SHARED = {field.name for field in dataclasses.fields(Optimizer)}


def to_proto(optimizer: Optimizer) -> table_pb2.Optimizer:
    """Raises TypeError or ValueError for a setting that is no number."""
    if not isinstance(optimizer, _RULES):
        raise TypeError(f"the optimizer is {optimizer!r}, not an instance such as Adagrad(0.05)")
    settings = dataclasses.asdict(optimizer)
    own = {name: settings.pop(name) for name in list(settings) if name not in _SHARED}
    bounds = settings.pop("clipvalue")
    if bounds is not None:
        low, high = bounds if np.ndim(bounds) else (-bounds, bounds)
        settings.update(clip_gradient_min=low, clip_gradient_max=high)
    settings[optimizer._kind] = own
    return table_pb2.Optimizer(**settings)


def from_proto(message: table_pb2.Optimizer) -> Optimizer:
    kind = message.WhichOneof("kind")
    rule = next((rule for rule in _RULES if rule._kind == kind), None)
    if rule is None:
        raise FailedPrecondition("the table's optimizer is newer than this client; upgrade embank")
    settings: dict[str, Any] = {
        field.name: shortest(value) if isinstance(value, float) else value
        for part in (message, getattr(message, rule._kind))
        for field, value in part.ListFields()
        if field.message_type is None
    }
    bounds = settings.pop("clip_gradient_min", None), settings.pop("clip_gradient_max", None)
    return rule(clipvalue=None if bounds == (None, None) else bounds, **settings)
