"""Sums a table's gradients by id, as Keras's own layer has them, to measure or to clip them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embank._values import FLOAT, Floats, Ids
from embank.bags import Bags, CheckedBags
from embank.table import Table


class Piece(NamedTuple):
    """The gradient of one lookup, with a row for each id or bag."""

    keys: Ids | Bags
    rows: Floats

    def times(self, factor: float) -> Piece:
        with np.errstate(over="ignore", invalid="ignore"):
            return self if factor == 1 else Piece(self.keys, self.rows * FLOAT.type(factor))


class Sum(NamedTuple):
    """A row for each distinct id.

    Attributes:
        ids: In ascending order.
        repeats: The ids again, for each occurrence after the first.
    """

    ids: Ids
    rows: Floats
    repeats: Ids

    def dot(self, other: Sum) -> float:
        _, mine, theirs = np.intersect1d(self.ids, other.ids, True, return_indices=True)
        return float(np.einsum("ij,ij", self.rows[mine], other.rows[theirs], dtype=float))

    def share_of_clipped(self, total: Sum, limit: float) -> list[Piece]:
        """What one worker sends, for all of them to arrive at what `joined` gave, clipped.

        Repeats get zeros. They are sent because the server counts how often ids occur.
        """
        holders = 1 + np.bincount(np.searchsorted(total.ids, total.repeats), None, len(total.ids))
        places = np.searchsorted(total.ids, self.ids)
        rows = total.rows[places].clip(-limit, limit) / holders[places, None].astype(FLOAT)
        zeros = np.zeros((len(self.repeats), rows.shape[1]), FLOAT)
        return [Piece(self.ids, rows), Piece(self.repeats, zeros)]


def spread(table: Table, pieces: Sequence[Piece]) -> tuple[Ids, Floats]:
    """A row for each occurrence of an id. There must be a piece."""
    ids, rows = [], []
    for keys, gradients in pieces:
        bags = CheckedBags.of(table._schema, keys) if isinstance(keys, Bags) else None
        ids.append(np.asarray(keys) if bags is None else bags.ids)
        rows.append(gradients if bags is None else bags.spread(gradients))
    return np.concatenate(ids), np.concatenate(rows)


def by_id(ids: Ids, rows: Floats) -> Sum:
    distinct, first, places = np.unique(ids, return_index=True, return_inverse=True)
    sums, repeats = rows[first], first[places] != np.arange(len(ids))
    with np.errstate(over="ignore", invalid="ignore"):
        np.add.at(sums, places[repeats], rows[repeats])
    return Sum(distinct, sums, ids[repeats])


def joined(sums: Sequence[Sum]) -> Sum:
    """Of several workers. An id repeats for each further worker that has it."""
    return by_id(np.concatenate([s.ids for s in sums]), np.concatenate([s.rows for s in sums]))


def norm(rows: NDArray[Any]) -> float:
    return math.sqrt(np.einsum("ij,ij", rows, rows, dtype=float))
