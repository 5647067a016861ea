"""The learning rate that an update brings for one table."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from embank.errors import InvalidArgument
from embank.optimizers import Adam
from embank.torch._weight import Weight


class Rate:
    """A table's parameter group, and its own count of steps.

    Attributes:
        group: Its "table_lr" is the table's rate as it was read. While "lr" is still that, updates
            bring no rate, so that the server uses whatever the table has by then. It is None once
            the program has chosen a rate.
        updates: The steps in which the table had a gradient.
    """

    def __init__(self, weight: Weight, given: float | None) -> None:
        self.weight, self.table = weight, weight.table
        state = self.table.describe()
        self.rule = state.optimizer
        self.updates = state.step or 0
        self.was_trained = state.history != 0
        # A dynamic rate has no default. Schedulers can compute with NaN, and `at` refuses it.
        own = self.rule.learning_rate if self.rule.learning_rate_tag is None else math.nan
        self.group: dict[str, Any] = {
            "params": [weight],
            "table": self.table.name,
            "lr": own if given is None else given,
            "table_lr": own if given is None and not math.isnan(own) else None,
        }

    @property
    def counts_steps(self) -> bool:
        """Whether `at` corrects for idle steps. It cannot if the rate also scales weight decay."""
        rule = self.rule
        decays = rule.weight_decay_factor and rule.multiply_weight_decay_factor_by_learning_rate
        return isinstance(rule, Adam) and rule.bias_correction and not decays

    def at(self, step: int) -> float | None:
        """The rate for an update with this step; None for the table's own."""
        group = self.group
        rate = float(group["lr"])
        if math.isnan(rate):
            raise InvalidArgument(
                f"table {self.table.name!r}: its learning rate is dynamic or NaN, so the step "
                "needs one; pass Optimizer(model, lr=...), or set the 'lr' of the table's group"
            )
        if rate != group["table_lr"] or "initial_lr" in group:  # Which a scheduler adds.
            group["table_lr"] = None
        factor = 1.0
        if self.counts_steps:
            # The server corrects Adam's bias by the update's step, and PyTorch by the table's own.
            factor = self._correction(self.updates + 1) / self._correction(step)
        if group["table_lr"] is None:
            return rate * factor
        return None if np.float32(factor) == 1 else self.table.optimizer.learning_rate * factor

    def _correction(self, step: int) -> float:
        assert isinstance(self.rule, Adam)
        beta_1, beta_2 = float(np.float32(self.rule.beta_1)), float(np.float32(self.rule.beta_2))
        return math.sqrt(1 - beta_2**step) / (1 - beta_1**step)
