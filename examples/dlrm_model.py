"""A DLRM (Naumov et al., 2019) with its tables in Embank, and the features that it takes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

import embank
import embank.torch
from clicks import Clicks, DataError
from embank.table import Storage

_HISTORY = 20
_HIDDEN = 64


class Batch(NamedTuple):
    dense: torch.Tensor
    sparse: dict[str, Any]
    labels: torch.Tensor


class Features:
    """What the training examples tell of each id, apart from their labels.

    The dense features say how common each of an example's ids is. The sparse ones are those ids,
    and a history: a bag of the second field's ids that occur with the example's first id. In
    MovieLens, these are some movies that the user has rated.
    """

    def __init__(self, training: Clicks) -> None:
        if len(training.fields) < 2:
            raise DataError(f"{training.source}: a DLRM needs two fields to cross; add a column")
        counts = np.bincount(training.ids.ravel(), minlength=training.vocabulary_size)
        self._commonness = (np.log1p(counts) / np.log1p(counts.max())).astype(np.float32)
        self._histories = np.full((training.vocabulary_size, _HISTORY), -1)
        pairs = np.random.default_rng(0).permutation(training.ids[:, :2])
        owners, items = pairs[pairs[:, 0].argsort(kind="stable")].T
        places = np.arange(len(owners)) - np.searchsorted(owners, owners)
        kept = places < _HISTORY
        self._histories[owners[kept], places[kept]] = items[kept]

    def __call__(self, clicks: Clicks) -> Batch:
        ids = torch.from_numpy(clicks.ids)
        sparse = {f"id of {name}": ids[:, [index]] for index, name in enumerate(clicks.fields)}
        sparse["history"] = torch.from_numpy(self._histories[clicks.ids[:, 0]])
        dense = torch.from_numpy(self._commonness[clicks.ids])
        return Batch(dense, sparse, torch.from_numpy(clicks.labels).float())


def create_tables(
    client: embank.Client, fields: tuple[str, ...], dim: int, storage: Storage = "float32"
) -> list[embank.Table]:
    optimizer, initializer = embank.RowwiseAdagrad(0.02), embank.TruncatedNormal(0.05)
    return [
        client.create_table(
            name, dim, optimizer=optimizer, initializer=initializer, storage=storage
        )
        for name in fields
    ]


class DLRM(nn.Module):
    """Makes a vector of every feature, and a logit of those and their dot products."""

    def __init__(self, tables: list[embank.Table]) -> None:
        super().__init__()
        bags = {f"id of {table.name}": embank.torch.EmbeddingBag(table) for table in tables}
        bags["history"] = embank.torch.EmbeddingBag(tables[1], mode="mean", padding_idx=-1)
        self.sparse = embank.torch.EmbeddingBagCollection(bags)
        dim, vectors = tables[0].dim, len(tables) + 2
        self.bottom = _perceptron(len(tables), dim)
        self.top = _perceptron(dim + vectors * (vectors - 1) // 2, 1)

    def forward(self, batch: Batch) -> torch.Tensor:
        dense = self.bottom(batch.dense)
        vectors = torch.stack([dense, *self.sparse(batch.sparse).values()], dim=1)
        left, right = torch.triu_indices(vectors.shape[1], vectors.shape[1], offset=1)
        products = (vectors @ vectors.mT)[:, left, right]
        logits: torch.Tensor = self.top(torch.cat([dense, products], dim=1))
        return logits.squeeze(1)


def _perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs))
