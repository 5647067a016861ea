"""Ids cut into bags, each of which the server pools into one vector."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embank._values import FLOAT, ID, Floats, Ids, Keys, Schema, checking
from embank.v1 import embank_pb2

Combiner = Literal["sum", "mean", "sqrtn"]

_COMBINERS = {
    "sum": embank_pb2.Bags.SUM,
    "mean": embank_pb2.Bags.MEAN,
    "sqrtn": embank_pb2.Bags.SQRTN,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Bags:
    """Takes the place of the ids in a lookup or an update, which then has one vector for each bag.

    That vector is the sum of weight * row, divided by Z. Where Z is zero, as in an empty bag, the
    vector and the gradients are zero.

    Attributes:
        ids: Those of all bags, one after another.
        offsets: One more than there are bags: bag b is ids[offsets[b] : offsets[b + 1]].
        combiner: Z is 1 for "sum", the sum of the weights for "mean", and the root of the sum of
            their squares for "sqrtn".
        weights: One for each id. By default all are 1.
        padding_id: An id that is passed over, in Z too. It may be outside the vocabulary.
    """

    ids: Keys
    offsets: ArrayLike
    _: dataclasses.KW_ONLY
    combiner: Combiner
    weights: ArrayLike | None = None
    padding_id: int | str | bytes | None = None


class CheckedBags(NamedTuple):
    """Bags as arrays, without their padding."""

    ids: Ids
    offsets: Ids
    combiner: Combiner
    weights: Floats | None

    @staticmethod
    def of(table: Schema, bags: Bags) -> CheckedBags:
        if bags.combiner not in tuple(_COMBINERS):
            raise table.invalid(f"combiner is {bags.combiner!r}; use 'sum', 'mean' or 'sqrtn'")
        ids = table.ids(bags.ids)
        if ids.ndim != 1:
            raise table.invalid(f"the ids of the bags have shape {ids.shape}; flatten them")
        offsets = _offsets(table, bags.offsets, len(ids))
        weights = None
        if bags.weights is not None:
            weights = table.floats("weights", bags.weights)
            if weights.shape != ids.shape:
                raise table.invalid(
                    f"the weights have shape {weights.shape}; give one for each of {len(ids)} ids"
                )
        if (padding := bags.padding_id) is not None:
            with checking(table.name, f"the padding_id {padding!r}"):
                padding = padding if isinstance(padding, str | bytes) else operator.index(padding)
            kept = ids != table.ids([padding])[0]
            offsets = np.concatenate([[0], np.cumsum(kept)]).astype(ID)[offsets]
            ids, weights = ids[kept], None if weights is None else weights[kept]
        return CheckedBags(ids, offsets, bags.combiner, weights)

    def part(self, bags: slice) -> tuple[Ids, embank_pb2.Bags]:
        """The ids of a run of the bags, and what else their feature's message has."""
        offsets = self.offsets[bags.start : bags.stop + 1]
        run = slice(offsets[0], offsets[-1])
        message = embank_pb2.Bags(
            offsets=(offsets - offsets[0]).tobytes(),
            combiner=_COMBINERS[self.combiner],
            weights=None if self.weights is None else self.weights[run].tobytes(),
        )
        return self.ids[run], message

    def spread(self, gradients: NDArray[Any]) -> Floats:
        """Each id's share of its bag's gradient, with the bits that the server would give it."""
        bag_of = np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
        shares = np.ones(len(self.ids)) if self.weights is None else self.weights.astype(float)
        if self.combiner == "mean":
            z: NDArray[Any] = np.bincount(bag_of, shares)[bag_of]
        elif self.combiner == "sqrtn":
            z = np.sqrt(np.bincount(bag_of, shares * shares))[bag_of]
        else:
            z = np.ones(len(shares))
        with np.errstate(over="ignore", invalid="ignore"):
            shares = np.divide(shares, z, out=np.zeros(len(shares)), where=z != 0)
            spread: Floats = shares.astype(FLOAT)[:, None] * gradients.astype(FLOAT)[bag_of]
        return spread


def _offsets(table: Schema, given: ArrayLike, ids: int) -> Ids:
    with checking(table.name, "the offsets"):
        array = np.asarray(given)
    if array.ndim != 1 or not len(array):
        fault = f"have shape {array.shape}"
    elif array.dtype.kind not in "iu":
        fault = f"are of type {array.dtype}"
    elif array[0] != 0:
        fault = f"start at {array[0]}"
    elif len(falls := np.flatnonzero(array[1:] < array[:-1])):
        fault = f"fall from {array[falls[0]]} to {array[falls[0] + 1]} in bag {falls[0]}"
    elif array[-1] != ids:
        fault = f"end at {array[-1]}"
    else:
        return array.astype(ID, copy=False)
    raise table.invalid(
        f"the offsets {fault}; give one integer more than there are bags, rising from 0 to the "
        f"{ids} ids"
    )
