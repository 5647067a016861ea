"""The optimizer that takes the tables' step along with the dense weights'."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from embank.errors import InvalidArgument
from embank.keras._gradients import Gatherer
from embank.keras._inputs import Tensor
from embank.keras._steps import Sender

_Schedule = keras.optimizers.schedules.LearningRateSchedule


class Optimizer(keras.optimizers.Optimizer):  # type: ignore[misc]
    """Wraps the optimizer of the dense weights. Each of its steps is also one update of the tables.

    Tables follow their own rules on the server. Of the wrapped optimizer's settings, loss scaling
    and gradient accumulation hold for them too; clipping, weight decay and averaging do not.

    Args:
        dense: A Keras optimizer, or its name. A LossScaleOptimizer goes here, not around this one.
        table_learning_rate: A number, a LearningRateSchedule, or "dense" for whatever rate the
            wrapped optimizer has at each step; or a dict of these by table. By default each table
            has its own.
        wait: If false, a step does not wait for its update, and the next lookup waits instead.
        check_step: Whether a loaded model refuses to train on tables that are at another step.
    """

    def __init__(
        self,
        dense: Any,
        *,
        table_learning_rate: Any = None,
        wait: bool = True,
        check_step: bool = True,
        name: str | None = None,
    ) -> None:
        by_table = isinstance(table_learning_rate, Mapping)
        for rate in table_learning_rate.values() if by_table else [table_learning_rate]:
            if not isinstance(rate, numbers.Real | _Schedule | None) and rate != "dense":
                raise InvalidArgument(
                    f"table_learning_rate has {rate!r}; give a number, a LearningRateSchedule or "
                    "'dense', or a dict of these by table"
                )
        super().__init__(learning_rate=0.0, name=name)
        self.dense = keras.optimizers.get(dense)
        self.table_learning_rate = table_learning_rate
        self.wait = wait
        self.check_step = check_step
        self._sender: Sender | None = None
        self._position = self.add_variable(
            (), dtype="int64", aggregation="only_first_replica", name="position"
        )
        # Stands for all anchors before the wrapped optimizer, which thus sees a gradient that is
        # not finite, and counts its steps in a model that has no dense weights.
        self._stand_in = self.add_variable((), dtype="float32", name="stand_in")

    @property
    def step(self) -> int:
        """The step of the last update, or 0 before the first."""
        return int(self._position.numpy()) // self._accumulation

    @property
    def learning_rate(self) -> Any:
        return self.dense.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        self.dense.learning_rate = rate

    @property
    def iterations(self) -> Any:
        return self.dense.iterations

    @property
    def variables(self) -> list[Any]:
        return [*self._variables, *self.dense.variables]

    def __setattr__(self, name: str, value: Any) -> None:
        # A LossScaleOptimizer sets this on what it wraps. It would hide its scale and its skipped
        # steps from the tables.
        if name == "loss_scale_factor" and hasattr(self, "dense"):
            raise InvalidArgument(
                f"optimizer {self.name!r} cannot have its loss scaled from outside, as compile "
                "does under mixed_float16; use embank.keras.Optimizer(keras.optimizers."
                "LossScaleOptimizer(...)), and compile with auto_scale_loss=False"
            )
        super().__setattr__(name, value)

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        gatherers = [one.constraint for one in variables if _is_anchor(one)]
        if gatherers:
            self._sender = Sender(gatherers, self._accumulation, wait=self.wait)
            self._rates()
        self.dense.build(self._for_dense(variables))
        super().build(variables)

    def scale_loss(self, loss: Tensor) -> Tensor:
        return self.dense.scale_loss(loss)

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[Any] | None = None) -> None:
        """Updates the tables, and only if that succeeds the dense weights."""
        variables = list(trainable_variables or self._trainable_variables)
        self.build(variables)
        self._check_variables_are_known(variables)
        pairs = list(zip(grads, variables, strict=True))
        anchors = [grad for grad, one in pairs if _is_anchor(one) and grad is not None]
        dense = [*(grad for grad, one in pairs if not _is_anchor(one)), sum(anchors, tf.zeros(()))]
        sent = []
        if self._sender is not None:
            usable = self.dense.check_finite(dense) if self._scales else tf.constant(True)
            # Once for all the replicas that a tf.distribute strategy has in this process.
            sent = [tf.distribute.get_replica_context().merge_call(self._send, (usable,))]
        with tf.control_dependencies(sent):
            self.dense.apply(dense, self._for_dense(variables))

    def discard_gradients(self) -> None:
        """Drops what backward passes have gathered since the last step."""
        for gatherer in self._sender.gatherers if self._sender else []:
            gatherer.take()

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        self._rule.exclude_from_weight_decay(var_list, var_names)

    def finalize_variable_values(self, var_list: Sequence[Any]) -> None:
        """`fit` ends with this."""
        self.dense.finalize_variable_values(self._for_dense(var_list))
        if self._sender is not None:
            self._sender.client.flush()

    def set_weights(self, weights: Sequence[Any]) -> None:
        super().set_weights(weights)
        self.dense.set_weights(weights[len(self._variables) :])

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        if self._sender is not None:
            self._sender.forget_position()

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            "name": self.name,
            "dense": serialize(self.dense),
            "table_learning_rate": serialize(self.table_learning_rate),
            "wait": self.wait,
            "check_step": self.check_step,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Optimizer:
        options = dict(config)
        for key in ("dense", "table_learning_rate"):
            options[key] = keras.saving.deserialize_keras_object(options[key], custom_objects)
        return cls(**options)

    @property
    def _scales(self) -> bool:
        return isinstance(self.dense, keras.optimizers.LossScaleOptimizer)

    @property
    def _rule(self) -> Any:
        return self.dense.inner_optimizer if self._scales else self.dense

    @property
    def _accumulation(self) -> int:
        return self._rule.gradient_accumulation_steps or 1

    def _for_dense(self, variables: Sequence[Any]) -> list[Any]:
        return [*(one for one in variables if not _is_anchor(one)), self._stand_in]

    def _rates(self) -> dict[str, Any]:
        """The settings of the tables that have one."""
        tables = self._sender.tables if self._sender else {}
        given = self.table_learning_rate
        rates = given if isinstance(given, Mapping) else dict.fromkeys(tables, given)
        for name in rates.keys() - tables.keys():
            raise InvalidArgument(
                f"table_learning_rate names table {name!r}, which no trainable layer has; name "
                f"only {sorted(tables)}"
            )
        return {name: rate for name, rate in rates.items() if rate is not None}

    def _rate_now(self, rate: Any) -> Tensor:
        if isinstance(rate, _Schedule):
            rate = rate(self.iterations)
        return tf.cast(self.learning_rate if isinstance(rate, str) else rate, tf.float32)

    def _send(self, strategy: Any, usable: Any) -> Tensor:
        sender, rates = self._sender, self._rates()
        assert sender is not None

        def send(position: Any, usable: Any, scale: Any, *values: Any) -> np.int64:
            now = dict(zip(rates, map(float, values), strict=True))
            moved = sender.add_batch(int(position), usable, scale, now, check_step=self.check_step)
            return np.int64(moved)

        inputs = [
            tf.convert_to_tensor(self._position),
            tf.reduce_all(strategy.experimental_local_results(usable)),
            self.scale_loss(tf.ones(())),
            *map(self._rate_now, rates.values()),
        ]
        position = tf.reshape(tf.numpy_function(send, inputs, tf.int64, name="embank_update"), [])
        self._position.assign(position)
        return position


def _is_anchor(variable: Any) -> bool:
    return isinstance(variable.constraint, Gatherer)


keras.saving.register_keras_serializable("embank")(Optimizer)
