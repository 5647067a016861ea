"""The optimizer that takes the tables' step along with the dense weights'."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from embank._anchors.sender import Batch, Clipping, Saved, Sender
from embank.errors import InvalidArgument
from embank.keras._backend import Tensor
from embank.keras._lookups import Anchoring, backend

_Schedule = keras.optimizers.schedules.LearningRateSchedule

_VERSIONS, _UNFINISHED = "table_versions", "table_gradients"


class Optimizer(keras.optimizers.Optimizer):  # type: ignore[misc]
    """Wraps the optimizer of the dense weights. Each of its steps is also one update of the tables.

    Tables follow their own rules on the server. Of the wrapped optimizer's settings, loss scaling,
    gradient accumulation and clipping hold for them too; weight decay and averaging do not.

    Args:
        dense: A Keras optimizer, or its name. A LossScaleOptimizer goes here, not around this one.
        table_learning_rate: A number, a LearningRateSchedule, or "dense" for whatever rate the
            wrapped optimizer has at each step; or a dict of these by table. By default each table
            has its own.
        wait: If false, a step does not wait for its update, and the next lookup waits instead.
        check_step: Whether a loaded model refuses to train on tables that are at another step, or
            of another history.
        warm_start: The tables are meant to have been trained before. Otherwise the first step of a
            model that was not loaded warns of that.
    """

    def __init__(
        self,
        dense: Any,
        *,
        table_learning_rate: Any = None,
        wait: bool = True,
        check_step: bool = True,
        warm_start: bool = False,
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
        self.warm_start = warm_start
        self._sender: Sender | None = None
        self._position = self.add_variable(
            (), dtype="int", aggregation="only_first_replica", name="position"
        )
        # Stands for all tables before the wrapped optimizer, which thus sees a gradient that is not
        # finite, has their share of the global norm, and counts steps even without dense weights.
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
        gatherers = [one.constraint.gatherer for one in variables if _is_anchor(one)]
        if gatherers:
            gather = backend.gather if backend.process_count() > 1 else None
            self._sender = Sender(
                gatherers,
                self._accumulation,
                wait=self.wait,
                warm_start=self.warm_start,
                gather=gather,
                rank=backend.rank(),
            )
            self._sender.rates_by_table("table_learning_rate", self.table_learning_rate)
        self.dense.build(self._for_dense(variables))
        super().build(variables)

    def scale_loss(self, loss: Tensor) -> Tensor:
        return self.dense.scale_loss(loss)

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[Any] | None = None) -> None:
        """Updates the tables, and only if that succeeds the dense weights."""
        variables = list(trainable_variables or self._trainable_variables)
        self.build(variables)
        self._check_variables_are_known(variables)
        pairs = [pair for pair in zip(grads, variables, strict=True) if pair[0] is not None]
        tickets = [(grad, one) for grad, one in pairs if _is_anchor(one)]
        gradients = [g for g, one in zip(grads, variables, strict=True) if not _is_anchor(one)]
        # Zero, or NaN if a table's gradient is not finite.
        stand_in = sum((ops.sum(grad * 0) for grad, _ in tickets), ops.zeros((), "float32"))
        if self._sender is not None:
            usable = self.dense.check_finite([*gradients, stand_in]) if self._scales else True
            norm = self._dense_norm([pair for pair in pairs if not _is_anchor(pair[1])])
            tensors = [ops.convert_to_tensor(usable), norm, *(grad for grad, _ in tickets)]
            anchors = [one for _, one in tickets]
            stand_in += backend.for_all_replicas(lambda given: self._send(anchors, given), tensors)
        backend.apply(self.dense, [*gradients, stand_in], self._for_dense(variables), stand_in)

    def discard_gradients(self) -> None:
        """Drops what backward passes have gathered since the last step."""
        for gatherer in self._sender.gatherers if self._sender else []:
            gatherer.discard()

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

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        # A model may be saved after its client is closed. It then has only the step.
        if self._sender is not None and not self._sender.client._connection.is_closed:
            versions, unfinished = self._sender.saved()
            store[_VERSIONS] = np.array(versions, np.int64)
            if unfinished:
                store[_UNFINISHED] = np.frombuffer(unfinished, np.uint8)

    def load_own_variables(self, store: Any) -> None:
        stored = {key: store[key] for key in store.keys()}  # noqa: SIM118
        versions = np.asarray(stored.pop(_VERSIONS, ())).tolist()
        unfinished = np.asarray(stored.pop(_UNFINISHED, ())).tobytes()
        super().load_own_variables(stored)
        if self._sender is not None:
            self._sender.note_loaded(Saved(versions, unfinished))

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            "name": self.name,
            "dense": serialize(self.dense),
            "table_learning_rate": serialize(self.table_learning_rate),
            "wait": self.wait,
            "check_step": self.check_step,
            "warm_start": self.warm_start,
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

    def _rate_now(self, rate: Any) -> Tensor:
        if isinstance(rate, _Schedule):
            rate = rate(self.iterations)
        rate = self.learning_rate if isinstance(rate, str) else rate
        return ops.cast(ops.convert_to_tensor(rate), "float32")

    @property
    def _loss_scale(self) -> Tensor:
        return ops.cast(self.scale_loss(ops.ones((), "float32")), "float32")

    def _dense_norm(self, pairs: Sequence[tuple[Tensor, Any]]) -> Tensor:
        """The global norm that the wrapped optimizer will find, but for the tables' share.

        A compiled step needs it without clipping too. The update then waits for the whole backward
        pass, which may read the rows again.
        """
        rule, squares = self._rule, ops.zeros((), "float32")
        for grad, variable in pairs if rule.global_clipnorm or backend.supports_jit else []:
            grad = ops.cast(ops.convert_to_tensor(grad, sparse=False), "float32") / self._loss_scale
            if rule.global_clipnorm and self._accumulation > 1:
                earlier = rule._accumulated_gradients[rule._get_variable_index(variable)]
                grad = (grad + ops.cast(earlier, "float32")) / self._accumulation
            squares += ops.sum(ops.square(grad))
        return ops.sqrt(squares)

    def _send(self, anchors: Sequence[Any], replicas: list[list[Tensor]]) -> list[Tensor]:
        """Takes each replica's part of a `Batch`, and returns the gradient of its stand-in."""
        sender, rule = self._sender, self._rule
        assert sender is not None
        rates = sender.rates_by_table("table_learning_rate", self.table_learning_rate)
        clipping = Clipping(rule.clipnorm, rule.global_clipnorm, rule.clipvalue)

        def send(position: Any, scale: Any, *arrays: Any) -> list[Any]:
            values = iter(arrays)
            now = {name: float(next(values)) for name in rates}
            batches = []
            for _ in replicas:
                usable, norm = bool(next(values)), float(next(values))
                tickets = {anchor.constraint.gatherer: next(values) for anchor in anchors}
                batches.append(Batch(tickets, usable, norm))
            moved, norms = sender.add_batches(
                int(position),
                batches,
                now,
                loss_scale=float(scale),
                clipping=clipping,
                check_step=self.check_step,
            )
            return [moved, 0, *(norm * float(scale) * self._accumulation for norm in norms)]

        inputs = [
            ops.convert_to_tensor(self._position),
            self._loss_scale,
            *map(self._rate_now, rates.values()),
            *(tensor for tensors in replicas for tensor in tensors),
        ]
        specs = [((), self._position.dtype), *[((), "float32")] * (1 + len(replicas))]
        position, zero, *norms = backend.on_host(send, inputs, specs, is_needed=True)
        self._position.assign(position)
        for anchor in anchors if backend.supports_jit else []:
            anchor.assign(anchor + zero)  # The next lookups in a compiled graph wait for this.
        return norms


def _is_anchor(variable: Any) -> bool:
    return isinstance(variable.constraint, Anchoring)


keras.saving.register_keras_serializable("embank")(Optimizer)
