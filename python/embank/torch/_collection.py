"""Bags of many features and tables, in one call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from embank.errors import InvalidArgument
from embank.table import Table
from embank.torch._fetch import Request, client_of
from embank.torch._inputs import by_feature, feature_bags, restore_duplicates
from embank.torch._layers import EmbeddingBag, Mode, pool


class EmbeddingBagCollection(torch.nn.Module):
    """Pools all features of a batch in one call to the server. Features may share a table."""

    def __init__(
        self,
        features: Mapping[str, Table | EmbeddingBag] | Iterable[Table | EmbeddingBag],
        *,
        mode: Mode = "sum",
        **options: Any,
    ) -> None:
        """
        Args:
            features: For each feature's name its table, or an EmbeddingBag with settings of its
                own. In a list, each feature is named after its table. All need the same client.
            mode: For the plain tables. The default is TorchRec's.
            options: For the plain tables: those of EmbeddingBag.
        """
        super().__init__()
        given = features.values() if isinstance(features, Mapping) else features
        bags = [
            one if isinstance(one, EmbeddingBag) else EmbeddingBag(one, mode=mode, **options)
            for one in given
        ]
        names = list(features) if isinstance(features, Mapping) else [b.table.name for b in bags]
        if not names or len(set(names)) < len(names):
            raise InvalidArgument(
                f"EmbeddingBagCollection got the features {names}; give at least one, and a dict "
                "with a name for each if they share a table"
            )
        client_of((bag.table for bag in bags), "EmbeddingBagCollection")
        self._bags = dict(zip(names, bags, strict=True))
        # A ModuleDict would refuse features with names such as "user.age" and "items".
        self.bags = torch.nn.ModuleList(bags)

    def requires_grad_(self, requires_grad: bool = True) -> EmbeddingBagCollection:
        for bag in self._bags.values():
            bag.requires_grad_(requires_grad)
        return self

    def extra_repr(self) -> str:
        return f"features={list(self._bags)}"

    def forward(self, batch: Any) -> dict[str, torch.Tensor]:
        """Returns a matrix of (bags, dim) for each feature, in the constructor's order.

        `batch` is shaped like a KeyedJaggedTensor, or it is a dict that has for each feature a 2-D
        tensor, a tuple of EmbeddingBag's arguments, or something shaped like a JaggedTensor.
        Features that the collection does not have are ignored.
        """
        names = list(self._bags)
        pooled = restore_duplicates(batch, names, pool(self._requests(batch)))
        return dict(zip(names, pooled, strict=True))

    def _requests(self, batch: Any) -> list[Request]:
        given = by_feature(batch)
        return [
            bag._request(f"feature {name!r}", feature_bags(given, name, bag.include_last_offset))
            for name, bag in self._bags.items()
        ]
