"""The optimizers of TensorFlow's TPU API, jax-tpu-embedding and keras-rs, as Embank's rules.

Objects are recognised by their classes' names, so none of those libraries is imported here.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

from embank._values import shortest
from embank.compat.embedding_spec_pb2 import EmbeddingSpecProto
from embank.errors import InvalidArgument
from embank.optimizers import FTRL, SGD, Adagrad, AdagradMomentum, Adam, Optimizer

# jax-tpu-embedding's rules with its defaults, by their names in its proto.
JAX_DEFAULTS: dict[str, Optimizer] = {
    "SGD": SGD(0.001),
    "ADAGRAD": Adagrad(0.001),
    "ADAM": Adam(0.001, epsilon=1e-8, sum_inside_sqrt=False, bias_correction=True),
    "FTRL": FTRL(0.01),
    "ADAGRAD_MOMENTUM": AdagradMomentum(0.001, momentum=0.9, initial_accumulator_value=0.1),
}
_JAX_CLASSES = {
    "SGDOptimizerSpec": "SGD",
    "AdagradOptimizerSpec": "ADAGRAD",
    "AdamOptimizerSpec": "ADAM",
    "FTRLOptimizerSpec": "FTRL",
    "AdagradMomentumOptimizerSpec": "ADAGRAD_MOMENTUM",
}
_TENSORFLOW_CLASSES = {rule.__name__: rule for rule in (SGD, Adagrad, Adam, FTRL, AdagradMomentum)}

_FTRL_SETTINGS = (
    "learning_rate_power",
    "initial_accumulator_value",
    "l1_regularization_strength",
    "l2_regularization_strength",
    "beta",
)
# For each class, the settings that keras-rs passes on, and those that must have their default.
_KERAS_CLASSES: dict[str, tuple[tuple[str, ...], dict[str, object]]] = {
    "SGD": ((), {"momentum": 0, "nesterov": False}),
    "Adagrad": (("initial_accumulator_value",), {"epsilon": 1e-7}),
    "Adam": (("beta_1", "beta_2", "epsilon"), {"amsgrad": False}),
    "Ftrl": (_FTRL_SETTINGS, {"l2_shrinkage_regularization_strength": 0}),
}
_KERAS_DEFAULTS = {
    "clipnorm": None,
    "global_clipnorm": None,
    "use_ema": False,
    "loss_scale_factor": None,
}


class Converter:
    """Converts the optimizers of one job. Each function that gives a rate gets the next tag."""

    def __init__(self) -> None:
        self._dynamic_rates: list[object] = []

    def convert(self, given: Any) -> Optimizer:
        """Raises InvalidArgument for a rule or a setting that Embank lacks."""
        if isinstance(given, Optimizer):
            return given
        if isinstance(given, EmbeddingSpecProto.Optimizer):
            return self._from_jax_proto(given)
        if _has_base(given, "OptimizerSpec"):
            kind = _JAX_CLASSES[_class_among(given, _JAX_CLASSES)]
            return self._jax(kind, vars(given), self._rate(given.learning_rate))
        if _has_base(given, "_Optimizer"):
            return self._from_tensorflow(given)
        if _has_base(given, "BaseOptimizer") or (isinstance(given, str) and "keras" in sys.modules):
            return self._from_keras(given)
        raise InvalidArgument(
            f"the optimizer is {given!r}; give one of Embank, of tf.tpu.experimental.embedding, of "
            "jax-tpu-embedding or of Keras"
        )

    def _rate(self, rate: Any) -> dict[str, Any]:
        if not (callable(rate) or isinstance(rate, str)):
            return {"learning_rate": shortest(float(rate))}
        if rate not in self._dynamic_rates:
            self._dynamic_rates.append(rate)
        return {"learning_rate_tag": self._dynamic_rates.index(rate)}

    def _from_jax_proto(self, given: EmbeddingSpecProto.Optimizer) -> Optimizer:
        kind = given.Type.Name(given.type)
        if kind not in JAX_DEFAULTS:
            raise _lacks(f"optimizer {kind}", JAX_DEFAULTS)
        # A rate that was an array is not recorded.
        field = given.WhichOneof("learning_rate_spec")
        rate = {} if field is None else self._rate(getattr(given, field))
        numbers = {setting.key: setting.value for setting in given.float_params}
        switches = {setting.key: setting.value for setting in given.bool_params}
        return self._jax(kind, numbers | switches, rate)

    def _jax(self, kind: str, settings: Mapping[str, Any], rate: dict[str, Any]) -> Optimizer:
        for name in ("initial_momentum_value", "initial_linear_value"):
            if settings.get(name):
                raise InvalidArgument(f"Embank has no {name} but zero; remove it")
        defaults = JAX_DEFAULTS[kind]
        return dataclasses.replace(defaults, **_own_settings(defaults, settings), **rate)

    def _from_tensorflow(self, given: Any) -> Optimizer:
        defaults = _TENSORFLOW_CLASSES[_class_among(given, _TENSORFLOW_CLASSES)]()
        if not getattr(given, "lazy_adam", True):
            raise InvalidArgument("Embank has no lazy_adam=False; remove it")
        if given.low_dimensional_packing_status:
            raise InvalidArgument("Embank has no low_dimensional_packing_status; remove it")
        bounds = given.clip_gradient_min, given.clip_gradient_max
        return dataclasses.replace(
            defaults,
            **_own_settings(defaults, vars(given)),
            **self._rate(given.learning_rate),
            clipvalue=None if bounds == (None, None) else bounds,
            sum_duplicates=bool(given.use_gradient_accumulation),
        )

    def _from_keras(self, given: Any) -> Optimizer:
        """keras-rs runs jax-tpu-embedding's rules under JAX, and TensorFlow's under TensorFlow."""
        keras = sys.modules["keras"]
        under_tensorflow = keras.backend.backend() == "tensorflow"
        if isinstance(given, str):
            if given.lower() not in map(str.lower, _KERAS_CLASSES):
                raise _lacks(f"optimizer {given!r} for keras-rs", _KERAS_CLASSES)
            given = keras.optimizers.get(given)
        kind = _class_among(given, _KERAS_CLASSES)
        passed, fixed = _KERAS_CLASSES[kind]
        for name, default in (fixed | _KERAS_DEFAULTS).items():
            if getattr(given, name) != default:
                raise InvalidArgument(f"keras-rs and Embank have no {name} for {kind}; remove it")
        settings = {name: getattr(given, name) for name in passed}
        rate = given._learning_rate
        rate = self._rate(rate if callable(rate) else rate.numpy())
        if not under_tensorflow:
            return self._jax(kind.upper(), settings, rate)
        rule = _TENSORFLOW_CLASSES["FTRL" if kind == "Ftrl" else kind]
        return rule(
            **settings, **rate, clipvalue=given.clipvalue, weight_decay_factor=given.weight_decay
        )


def _own_settings(rule: Optimizer, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the rule has under the same name, but for the rate."""
    return {
        name: bool(settings[name]) if isinstance(default, bool) else shortest(float(settings[name]))
        for name, default in vars(rule).items()
        if name != "learning_rate" and settings.get(name) is not None
    }


def _has_base(given: object, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(given).__mro__)


def _class_among(given: object, known: Mapping[str, object]) -> str:
    """A subclass, such as AdamW, may have another rule, so only the class itself counts."""
    if (name := type(given).__name__) not in known:
        raise _lacks(f"optimizer {name}", known)
    return name


def _lacks(what: str, known: Mapping[str, object]) -> InvalidArgument:
    return InvalidArgument(f"Embank has no {what}; use one of {', '.join(known)}")
