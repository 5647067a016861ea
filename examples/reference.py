"""Tables in this process's memory, in float64, to check the server's arithmetic against.

The rules are those of TensorFlow's XlaSparseCoreAdagrad and XlaSparseCoreFtrl, without clipping,
decay or the other options that the examples leave off.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

import embank
from factorization_machine import Floats
from training import Ids


class AdagradTable:
    def __init__(self, weights: Floats, rule: embank.Adagrad) -> None:
        self.rule = rule
        self.weights = weights.astype(np.float64)
        self.accumulators = np.full(weights.shape, rule.initial_accumulator_value)

    def step(self, ids: Ids, gradients: Floats) -> None:
        self.accumulators[ids] += gradients**2
        self.weights[ids] -= self.rule.learning_rate * gradients / np.sqrt(self.accumulators[ids])


class FtrlTable:
    def __init__(self, weights: Floats, rule: embank.FTRL) -> None:
        self.rule = rule
        self.weights = weights.astype(np.float64)
        self.accumulators = np.full(weights.shape, rule.initial_accumulator_value)
        self.linears = np.zeros(weights.shape)

    def step(self, ids: Ids, gradients: Floats) -> None:
        rate, power, beta = self.rule.learning_rate, -self.rule.learning_rate_power, self.rule.beta
        l1, l2 = self.rule.l1_regularization_strength, self.rule.l2_regularization_strength
        before = self.accumulators[ids] ** power
        self.accumulators[ids] += gradients**2
        after = self.accumulators[ids] ** power
        self.linears[ids] += gradients - (after - before) * self.weights[ids] / rate
        linears = self.linears[ids]
        self.weights[ids] = (linears.clip(-l1, l1) - linears) / ((after + beta) / rate + 2 * l2)


class ReferenceStore:
    """Takes the settings and initial weights of untrained tables, and then needs no server."""

    def __init__(self, tables: Iterable[embank.Table]) -> None:
        self._tables = {table.name: _copy(table) for table in tables}

    def lookup(self, ids: Mapping[str, Ids]) -> dict[str, Floats]:
        return {name: self._tables[name].weights[given] for name, given in ids.items()}

    def update(self, gradients: Mapping[str, tuple[Ids, Floats]], *, step: int) -> None:
        for name, (ids, values) in gradients.items():
            distinct, places = np.unique(ids.ravel(), return_inverse=True)
            sums = np.zeros((len(distinct), values.shape[-1]))
            np.add.at(sums, places, values.reshape(ids.size, -1))
            self._tables[name].step(distinct, sums)


def _copy(table: embank.Table) -> AdagradTable | FtrlTable:
    match table.vocabulary_size, table.optimizer:
        case int(size), embank.Adagrad() as adagrad:
            return AdagradTable(table.lookup(np.arange(size)), adagrad)
        case int(size), embank.FTRL() as ftrl:
            return FtrlTable(table.lookup(np.arange(size)), ftrl)
    raise ValueError(f"table {table.name!r} needs a fixed vocabulary, and Adagrad or FTRL")
