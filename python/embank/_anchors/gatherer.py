"""Holds the rows' gradients from a backward pass until an optimizer is given their tickets.

A framework only works out the gradients of variables, and a table is none. So each layer has a
small weight of zeros, its anchor, which counts as an input of its lookups. The backward pass of a
lookup leaves the rows' gradient with the layer's `Gatherer`, and gives the anchor a ticket as its
own gradient. A ticket has three columns:

- The first is a vector as long as the rows' gradient, at the same angles to the layer's other
  tickets. So any sum of tickets has the norm of the sum that it stands for.
- In one row, the others have a tiny constant and a multiple of it. They tell which ticket it is,
  and by how much the program has scaled it.

When a program adds up, scales, measures or drops lists of gradients, the same therefore happens to
the tables' gradients. Any other change to a ticket is an error.
"""

from __future__ import annotations

import dataclasses
import math
import threading

import numpy as np
from numpy.typing import NDArray

from embank._anchors import sums
from embank._anchors.sums import Piece, Sum
from embank._values import FLOAT, Floats
from embank.errors import FailedPrecondition, InvalidArgument
from embank.table import Table

ANCHOR_SHAPE = (128, 3)

_CONSTANT = 2.0**-40
_LARGEST_NORM = 2.0**100  # Leaves room to add tickets up.
_TOLERANCE = 1e-4
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # Its multiples have fractions that stay far apart.
# A gradient whose ticket never comes is dropped after so many steps, or to stay within these bytes.
_MOST_STEPS, _MOST_BYTES = 16, 2**30


@dataclasses.dataclass(eq=False)
class _Entry:
    """One lookup's gradient.

    Attributes:
        total: None unless it counts in the angles of later tickets.
        adds_up: It goes with the next later gradient that is applied, if its ticket does not.
        vector: Its ticket's first column.
    """

    serial: int
    piece: Piece
    total: Sum | None
    adds_up: bool
    vector: NDArray[np.float64]
    steps: int = 0

    @property
    def row(self) -> int:
        """Tickets take the rows in turn, so several may have the same one."""
        return self.serial % ANCHOR_SHAPE[0]

    @property
    def multiple(self) -> float:
        return 1 + (self.serial // ANCHOR_SHAPE[0] * _GOLDEN_RATIO % 1) ** 2


class Gatherer:
    """One layer's gradients. Thread-safe."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._lock = threading.Lock()
        self._entries: list[_Entry] = []  # Oldest first.
        self._serial = 0

    def check_anchor(self, values: Floats) -> None:
        if values.any():
            raise FailedPrecondition(
                f"table {self.table.name!r}: something has changed its layer's weight `anchor`, "
                "which does not change the rows; train them with embank.keras.Optimizer or "
                "embank.jax.nnx.update_tables, or set them with the table's load()"
            )

    def add(self, piece: Piece, *, sums_repeats: bool = True, adds_up: bool = False) -> Floats:
        """Returns its ticket, which is not finite if the piece is not.

        Unless it `sums_repeats`, the norm is that of a row for each occurrence of an id.
        """
        ids, rows = sums.spread(self.table, [piece])
        total = sums.by_id(ids, rows) if sums_repeats else None
        norm = sums.norm(rows if total is None else total.rows)
        is_finite = math.isfinite(norm) and bool(np.isfinite(piece.rows).all())
        if not is_finite or norm > _LARGEST_NORM:
            total, norm = None, _LARGEST_NORM if is_finite else math.nan
        ticket = np.zeros(ANCHOR_SHAPE, FLOAT)
        with self._lock:
            self._serial += 1
            entry = _Entry(self._serial, piece, total, adds_up and is_finite, self._along(total))
            entry.vector[entry.row] += np.sqrt(np.maximum(norm**2 - entry.vector @ entry.vector, 0))
            size = sum(earlier.piece.rows.nbytes for earlier in self._entries)
            self._entries.append(entry)
            while size > _MOST_BYTES and not self._entries[0].adds_up:
                size -= self._entries.pop(0).piece.rows.nbytes
        ticket[:, 0], ticket[entry.row, 1:] = entry.vector, (_CONSTANT, _CONSTANT * entry.multiple)
        return ticket

    def take(self, tickets: Floats, *, may_be_averaged: bool) -> list[Piece]:
        """The gradients that a sum of tickets stands for, in the order in which they came.

        Where tickets `may_be_averaged` over workers, their first column is not this worker's.
        """
        with self._lock:
            if not np.isfinite(tickets).all():
                taken, self._entries = self._entries, []
                return [entry.piece.times(math.nan) for entry in taken]
            factors: dict[_Entry, float] = {}
            for row in np.flatnonzero(tickets[:, 1]):
                factors |= self._match(int(row), *map(float, tickets[row, 1:]))
            terms = [factor * entry.vector for entry, factor in factors.items()]
            error = np.abs(tickets[:, 0] - sum(terms)).max()
            allowed = _TOLERANCE * sum(np.abs(term).max() for term in terms) + 1e-30
            if error > allowed and not may_be_averaged:
                raise self._changed()
            newest = max((entry.serial for entry in factors), default=0)
            factors = {e: 1.0 for e in self._entries if e.adds_up and e.serial < newest} | factors
            taken = [entry for entry in self._entries if entry in factors]
            self._entries = [entry for entry in self._entries if entry not in factors]
        return [entry.piece.times(factors[entry]) for entry in taken]

    def count_step(self) -> None:
        with self._lock:
            for entry in self._entries:
                entry.steps += 1
            self._entries = [entry for entry in self._entries if entry.steps <= _MOST_STEPS]

    def discard(self) -> None:
        with self._lock:
            self._entries = []

    def _along(self, total: Sum | None) -> NDArray[np.float64]:
        """The shortest vector whose products with the recent tickets are those of the gradients."""
        recent = [e for e in self._entries if e.serial > self._serial - ANCHOR_SHAPE[0]]
        totals = {entry: entry.total for entry in recent if entry.total is not None}
        if total is None or not totals:
            return np.zeros(ANCHOR_SHAPE[0])
        vectors = np.stack([entry.vector for entry in totals])
        return np.linalg.lstsq(vectors, list(map(total.dot, totals.values())), 1e-7)[0]

    def _match(self, row: int, constant: float, multiple: float) -> dict[_Entry, float]:
        """Finds a run of the row's tickets, all scaled alike. The latest are the likeliest."""
        entries = [entry for entry in self._entries if entry.row == row]
        for stop in range(len(entries), 0, -1):
            for start in range(stop):
                run = entries[start:stop]
                expected = constant * sum(entry.multiple for entry in run) / len(run)
                if math.isclose(multiple, expected, rel_tol=_TOLERANCE):
                    return dict.fromkeys(run, constant / _CONSTANT / len(run))
        raise self._changed()

    def _changed(self) -> InvalidArgument:
        return InvalidArgument(
            f"table {self.table.name!r}: the gradient of its layer's `anchor` is not one that "
            "recent backward passes gave; only add gradients up and scale them, apply each once, "
            "and clip by value with the optimizer's clipvalue"
        )
