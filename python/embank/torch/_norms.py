"""The gradients that a step will apply, for measuring their norm."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from embank.bags import Bags, CheckedBags
from embank.torch._gradients import Gradients


class Rows(NamedTuple):
    ids: torch.Tensor
    values: torch.Tensor


def summed(parts: Sequence[Rows]) -> Rows:
    """One row for each distinct id."""
    ids, places = torch.cat([part.ids for part in parts]).unique(return_inverse=True)
    values = torch.cat([part.values for part in parts])
    return Rows(ids, values.new_zeros(len(ids), values.shape[1]).index_add_(0, places, values))


def rows_of(layers: Iterable[Gradients]) -> dict[str, Rows]:
    """For each table that has gradients, what PyTorch's own layers would have in `weight.grad`."""
    parts: dict[str, list[Rows]] = {}
    for layer in layers:
        for keys, values in layer.features():
            if isinstance(keys, Bags):
                bags = CheckedBags.of(layer.table._schema, keys)
                keys, values = bags.ids, bags.spread(values)
            if len(keys):
                rows = Rows(torch.from_numpy(keys), torch.from_numpy(values))
                parts.setdefault(layer.table.name, []).append(rows)
    return {name: summed(rows) for name, rows in parts.items()}


def reduced(workers: Sequence[dict[str, Rows]], *, mean: bool) -> list[torch.Tensor]:
    """For each table, the gradient of a round."""
    names = sorted({name for tables in workers for name in tables})
    sums = [summed([tables[name] for tables in workers if name in tables]) for name in names]
    return [rows.values / len(workers) if mean else rows.values for rows in sums]
