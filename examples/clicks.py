"""Labelled examples as the model takes them, and a generator of such examples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


class DataError(Exception):
    """The data cannot be used. The message says why, and what to do."""


@dataclass(frozen=True)
class Clicks:
    """One id for each example and field. No two fields share an id."""

    source: str
    fields: tuple[str, ...]
    vocabulary_size: int
    ids: NDArray[np.int64]
    labels: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Clicks:
        return replace(self, ids=self.ids[rows], labels=self.labels[rows])

    def batches(self, size: int) -> Iterator[Clicks]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def split(self) -> tuple[Clicks, Clicks]:
        """Holds out a fifth of the clicks and a fifth of the rest, the same ones on every run."""
        clicked = int(self.labels.sum())
        if min(clicked, len(self) - clicked) < 2:
            raise DataError(
                f"{self.source}: {clicked} of {len(self)} examples are clicks; check the label "
                "column, and give at least two examples with a click and two without"
            )
        order = np.random.default_rng(0).permutation(len(self))
        held_out = np.zeros(len(self), bool)
        for label in (False, True):
            held_out[order[self.labels[order] == label][::5]] = True
        return self[~held_out], self[held_out]


def encode(source: str, fields: Mapping[str, pd.Series[Any]], labels: NDArray[np.bool_]) -> Clicks:
    """Numbers each field's values in order of appearance.

    Values that occur once share an id, since a row of their own could only memorize one label.
    A field that is left with a single id, such as a row number, is dropped.
    """
    columns, size = {}, 0
    for name, values in fields.items():
        codes, _ = pd.factorize(values, use_na_sentinel=False)
        codes, distinct = pd.factorize(np.where(np.bincount(codes)[codes] > 1, codes, -1))
        if len(distinct) > 1:
            columns[name] = size + codes.astype(np.int64)
            size += len(distinct)
    if not columns:
        raise DataError("every feature is constant or never repeats a value; give more examples")
    return Clicks(source, tuple(columns), size, np.column_stack(list(columns.values())), labels)


def generate(examples: int) -> Clicks:
    """Clicks that depend on each field alone, and on how well an ad suits a user's hidden taste."""
    rng = np.random.default_rng(0)
    sizes = {"user": 1000, "ad": 300, "site": 50, "hour": 24}
    values = {}
    logits = np.full(examples, -1.5)
    for name, size in sizes.items():
        popularity = 1 / np.arange(10, 10 + size)
        values[name] = rng.choice(size, examples, p=popularity / popularity.sum())
        logits += rng.normal(0, 0.5, size)[values[name]]
    taste, appeal = (rng.normal(size=(sizes[name], 3))[values[name]] for name in ("user", "ad"))
    logits += (taste * appeal).sum(axis=1)
    fields = {name: pd.Series(column) for name, column in values.items()}
    return encode("generated clicks", fields, rng.logistic(size=examples) < logits)
