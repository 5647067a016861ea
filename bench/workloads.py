"""What the contenders are asked to do, and what their rows must be afterwards."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
from numpy.typing import NDArray

from embank.table import Storage

Ids = NDArray[np.int64]
Floats = NDArray[np.float32]

LEARNING_RATE = 0.05
INITIAL_ACCUMULATOR = 0.1


@dataclasses.dataclass(frozen=True)
class Workload:
    """By default, the reference.

    Every update gives each of its rows the same gradient. A row's state then follows from how
    often it was named, in whatever order the calls of many clients have landed.
    """

    rows: int = 2_000_000  # In each table.
    dim: int = 64
    batch: int = 4096  # Ids drawn for each table and call. Repeats are sent once.
    tables: int = 1
    zipf: float | None = None
    ftrl: bool = False  # Or else Adagrad.
    storage: Storage = "float32"
    rowwise: bool = False  # Row-wise Adagrad.
    bag: int = 1  # Ids that are summed into each vector.
    memory: int = 2 * 2**30

    @functools.cached_property
    def batches(self) -> list[Ids]:
        """Calls take these in turn; each further table is one batch ahead."""
        random = np.random.default_rng(1)
        if self.zipf is None:
            passes = [random.permutation(self.rows) for _ in range(8_000_000 // self.rows + 1)]
            whole = self.rows // self.batch * self.batch
            return [ids for one in passes for ids in one[:whole].reshape(-1, self.batch)]
        shares = np.cumsum(np.arange(1, self.rows + 1) ** -self.zipf)
        ranks = np.searchsorted(shares, shares[-1] * random.random((4096, self.batch)))
        return [np.unique(ids) for ids in random.permutation(self.rows)[ranks]]

    @functools.cached_property
    def gradients(self) -> Floats:
        """Enough for any batch."""
        gradient = (np.arange(self.dim, dtype=np.float32) % 7 + 1) / 64
        return np.tile(gradient, (self.batch // self.bag, 1))

    def ids_of(self, call: int) -> list[Ids]:
        """For each table."""
        return [self.batches[(call + table) % len(self.batches)] for table in range(self.tables)]

    def initial_weights(self, ids: Ids) -> Floats:
        """bench/native/contender.h has the same."""
        patterns = (np.arange(1024)[:, None] * 31 + np.arange(self.dim) * 17) % 1024
        weights: Floats = (patterns / 1024 - 0.5).astype(np.float32)[ids % 1024]
        return weights

    def check(self, vectors: Floats, table: int, updates: list[range]) -> None:
        """Takes what a lookup of the first batch yields, once those calls have updated a table."""
        ids, order = self.batches[0], np.argsort(self.batches[0])
        calls = np.concatenate([np.arange(0), *(np.arange(r.start, r.stop) for r in updates)])
        uses = np.bincount((calls + table) % len(self.batches), minlength=len(self.batches))
        counts = np.zeros(len(ids), np.int64)
        counts[order] = self._overlaps @ uses
        expected = self._trained(self.initial_weights(ids), counts)
        expected = expected.reshape(-1, self.bag, self.dim).sum(axis=1)
        if self.storage != "float32":
            # Stochastic rounding errs either way, so the mean still tells a step more or less.
            vectors, expected = vectors.mean(keepdims=True), expected.mean(keepdims=True)
        # One step more or less moves a weight by far more, but for the hottest rows of a Zipf.
        if not np.allclose(
            vectors, expected, rtol=1e-4, atol=1e-4 if self.storage == "float32" else 5e-4
        ):
            wrong = np.abs(vectors - expected).max()
            raise SystemExit(f"error: a weight is off by {wrong:g} after {len(calls)} updates")

    @functools.cached_property
    def _overlaps(self) -> NDArray[np.int8]:
        """For each of the first batch's ids in order, whether each batch has it."""
        place = np.full(self.rows, -1, np.int32)
        place[np.sort(self.batches[0])] = np.arange(len(self.batches[0]))
        overlaps = np.zeros((len(self.batches[0]) + 1, len(self.batches)), np.int8)
        for number, ids in enumerate(self.batches):
            overlaps[place[ids], number] = 1
        return overlaps[:-1]

    def _trained(self, initial: Floats, counts: Ids) -> NDArray[np.float64]:
        gradient = self.gradients[0].astype(float)
        steps = np.arange(counts.max() + 1)[:, None]
        squares = np.full_like(gradient, np.mean(gradient**2)) if self.rowwise else gradient**2
        roots = np.sqrt(INITIAL_ACCUMULATOR + steps * squares)
        moves = np.cumsum(LEARNING_RATE * gradient / roots * (steps > 0), axis=0)
        # Without regularization, FTRL scales a weight at its first step and then moves as Adagrad.
        scale = np.where(steps > 0, 1 - roots[0] / roots[min(1, len(roots) - 1)], 1)
        trained: NDArray[np.float64] = initial * (scale[counts] if self.ftrl else 1) - moves[counts]
        return trained
