"""Sums gradients by id, which gives what PyTorch's own layers have in `weight.grad`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from embank._values import FLOAT, ID, Floats, Ids
from embank.bags import Bags, CheckedBags
from embank.table import Table
from embank.torch._workers import Workers


class Piece(NamedTuple):
    """The gradient of one lookup.

    Attributes:
        place: Its layer's position in the model. Pieces are applied in this order.
        rows: One for each id or bag, on the device of the input.
    """

    place: int
    keys: Ids | Bags
    rows: torch.Tensor


class Sum(NamedTuple):
    """A row for each distinct id.

    Attributes:
        ids: In ascending order.
        counts: How often this worker looked each up.
        shares: What this worker has to send of each row, for the server to arrive at the row.
    """

    ids: Ids
    rows: torch.Tensor
    counts: Ids
    shares: Floats

    def as_piece(self, *, with_repeats: bool) -> Piece:
        """Repeats get no weight. They are sent because the server counts how often ids occur."""
        counts = self.counts if with_repeats else (self.shares > 0).astype(ID)
        offsets = np.concatenate([[0], np.cumsum(counts)])
        weights = np.zeros(offsets[-1], FLOAT)
        weights[offsets[:-1][counts > 0]] = self.shares[counts > 0]
        bags = Bags(np.repeat(self.ids, counts), offsets, combiner="sum", weights=weights)
        return Piece(0, bags, self.rows)


def of_pieces(table: Table, pieces: Sequence[Piece], device: torch.device) -> Sum:
    nothing = np.zeros(0, ID), torch.zeros(0, table.dim, dtype=torch.float32, device=device)
    parts = [nothing, *(_by_id(table, piece) for piece in pieces)]
    ids, places, counts = np.unique(
        np.concatenate([ids for ids, _ in parts]), return_inverse=True, return_counts=True
    )
    rows = _add_up(len(ids), places, torch.cat([rows.to(device) for _, rows in parts]))
    return Sum(ids, rows, counts, np.ones(len(ids), FLOAT))


def of_replicas(own: Sequence[Sum], workers: Workers) -> list[Sum]:
    """For each table, the gradient of the round. All replicas get the same bits."""
    gathered = workers.gather([(one.ids, one.rows.cpu().numpy()) for one in own])
    divisor = len(gathered) if workers.client.reduction == "mean" else 1
    sums = []
    for mine, parts in zip(own, zip(*gathered, strict=True), strict=True):
        ids, first, places = np.unique(
            np.concatenate([ids for ids, _ in parts]), return_index=True, return_inverse=True
        )
        values = torch.from_numpy(np.concatenate([rows for _, rows in parts]))
        rows = (_add_up(len(ids), places, values) / divisor).to(mine.rows.device)
        counts = np.zeros(len(ids), ID)
        counts[np.searchsorted(ids, mine.ids)] = mine.counts
        # Of the replicas that have an id, the first sends all of its row.
        senders = np.repeat(np.arange(len(parts)), [len(ids) for ids, _ in parts])[first]
        sums.append(Sum(ids, rows, counts, ((senders == workers.rank()) * divisor).astype(FLOAT)))
    return sums


def _by_id(table: Table, piece: Piece) -> tuple[Ids, torch.Tensor]:
    if not isinstance(piece.keys, Bags):
        return piece.keys, piece.rows
    bags, device = CheckedBags.of(table._schema, piece.keys), piece.rows.device
    shares = torch.from_numpy(bags.spread(np.ones((len(piece.rows), 1), FLOAT)))
    bag_of = torch.from_numpy(np.repeat(np.arange(len(piece.rows)), np.diff(bags.offsets)))
    return bags.ids, piece.rows[bag_of.to(device)] * shares.to(device)


def _add_up(count: int, places: Ids, rows: torch.Tensor) -> torch.Tensor:
    index = torch.from_numpy(places).to(rows.device)
    if not (rows.is_cuda and count):
        return rows.new_zeros(count, rows.shape[1]).index_add_(0, index, rows)
    # On a GPU index_add_ adds in any order, so the bits differ from run to run. A bag is added up
    # in order. The rows of a frequent id go into several bags first, which run side by side.
    counts = np.bincount(places)
    is_first = np.zeros(len(places), bool)
    is_first[counts.cumsum() - counts] = True
    is_cut = is_first.copy()
    is_cut[::256] = True
    cuts = np.flatnonzero(is_cut)
    parts = _add_bags(rows, index.argsort(stable=True), cuts)
    order = torch.arange(len(cuts), device=rows.device)
    return _add_bags(parts, order, np.flatnonzero(is_first[cuts]))


def _add_bags(rows: torch.Tensor, order: torch.Tensor, starts: Ids) -> torch.Tensor:
    offsets = torch.from_numpy(starts).to(rows.device)
    return torch.nn.functional.embedding_bag(order, rows, offsets, mode="sum")
