"""Trains and evaluates the factorization machine, whose weights live in two Embank tables."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

import embank
import factorization_machine as fm
from clicks import Clicks
from factorization_machine import Floats
from scores import auc, log_loss

Ids = NDArray[np.int64]

_EVALUATION_BATCH = 4096


@dataclass(frozen=True)
class Settings:
    epochs: int = 5
    batch_size: int = 256
    dim: int = 8
    learning_rate: float = 0.2
    l2: float = 0.03

    def steps_per_epoch(self, clicks: Clicks) -> int:
        return math.ceil(len(clicks) / self.batch_size)


class Store(Protocol):
    """The part of embank.Client that training needs."""

    def lookup(self, ids: Mapping[str, Ids]) -> Mapping[str, Floats]: ...

    def update(self, gradients: Mapping[str, tuple[Ids, Floats]], *, step: int) -> None: ...


class Result(NamedTuple):
    log_loss: float
    auc: float

    def __str__(self) -> str:
        return f"log loss {self.log_loss:.4f}, AUC {self.auc:.4f}"


def create_tables(client: embank.Client, clicks: Clicks, settings: Settings) -> list[embank.Table]:
    # A step moves a row of every field, so the more fields there are, the less each should move.
    fields = len(clicks.fields)
    linear = client.create_table(
        "linear",
        dim=1,
        vocabulary_size=clicks.vocabulary_size + 1,
        optimizer=embank.FTRL(
            0.4 / fields, l1_regularization_strength=0.1, l2_regularization_strength=0.5, beta=0.5
        ),
        initializer=embank.Zeros(),
    )
    embeddings = client.create_table(
        "embeddings",
        dim=settings.dim,
        vocabulary_size=clicks.vocabulary_size,
        optimizer=embank.Adagrad(settings.learning_rate / fields),
        initializer=embank.TruncatedNormal(0.1 / fields),
    )
    return [linear, embeddings]


def train(store: Store, clicks: Clicks, settings: Settings, after_step: int = 0) -> Iterator[float]:
    """Takes the remaining steps of all epochs, and yields the log loss that each one began with."""
    rng = np.random.default_rng(0)
    epochs = (clicks[rng.permutation(len(clicks))] for _ in range(settings.epochs))
    batches = (batch for epoch in epochs for batch in epoch.batches(settings.batch_size))
    for step, batch in itertools.islice(enumerate(batches, 1), after_step, None):
        ids = _ids(batch)
        rows = store.lookup(ids)
        linear, embeddings = fm.gradients(
            rows["linear"], rows["embeddings"], batch.labels, settings.l2
        )
        store.update(
            {"linear": (ids["linear"], linear), "embeddings": (ids["embeddings"], embeddings)},
            step=step,
        )
        yield log_loss(fm.logits(**rows), batch.labels)


def evaluate(store: Store, clicks: Clicks) -> Result:
    batches = clicks.batches(_EVALUATION_BATCH)
    logits = np.concatenate([fm.logits(**store.lookup(_ids(batch))) for batch in batches])
    return Result(log_loss(logits, clicks.labels), auc(logits, clicks.labels))


def baseline(training: Clicks, held_out: Clicks) -> Result:
    """The result of always predicting the training examples' click rate."""
    rate = training.labels.mean()
    logits = np.full(len(held_out), np.log(rate / (1 - rate)))
    return Result(log_loss(logits, held_out.labels), auc(logits, held_out.labels))


def _ids(batch: Clicks) -> dict[str, Ids]:
    """The last row of the linear table is the bias, which every example has."""
    bias = np.full(len(batch), batch.vocabulary_size)
    return {"linear": np.column_stack([batch.ids, bias]), "embeddings": batch.ids}
