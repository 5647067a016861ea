"""TorchRec's collections, with one call to the server for all of their tables.

Importing this imports TorchRec, so it is done only for a model that has one of them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torchrec import JaggedTensor, KeyedTensor
from torchrec.modules import embedding_modules as theirs
from torchrec.sparse.tensor_dict import maybe_td_to_kjt

from embank.errors import InvalidArgument
from embank.initializers import Uniform
from embank.torch._fetch import Request
from embank.torch._inputs import Jagged, by_feature, feature_bags, restore_duplicates
from embank.torch._layers import Layer, pool
from embank.torch._lookup import look_up


class EmbeddingBagCollection(theirs.EmbeddingBagCollection):  # type: ignore[misc]
    def forward(self, features: Any) -> Any:
        if _have_hooks(self.embedding_bags):
            return super().forward(features)
        features = maybe_td_to_kjt(features, None)
        names = [name for names in self._feature_names for name in names]
        pooled = restore_duplicates(features, names, pool(self._requests(features)))
        values = torch.cat(pooled, dim=1).float()
        return KeyedTensor(self._embedding_names, self._lengths_per_embedding, values)

    def _requests(self, features: Any) -> list[Request]:
        given, requests = by_feature(maybe_td_to_kjt(features, None)), []
        for layer, names in zip(self.embedding_bags.values(), self._feature_names, strict=True):
            for name in names:
                ids, offsets, weights, _, first, count = feature_bags(given, name, True)
                if self._is_weighted and weights is None:
                    raise InvalidArgument(
                        f"feature {name!r} has no weights, and its collection has "
                        "is_weighted=True; give the batch weights"
                    )
                weights = weights if self._is_weighted else None
                bags = Jagged(ids, offsets, weights, True, first, count)
                requests.append(layer._request(f"feature {name!r}", bags))
        return requests


class EmbeddingCollection(theirs.EmbeddingCollection):  # type: ignore[misc]
    def forward(self, features: Any) -> Any:
        if _have_hooks(self.embeddings):
            return super().forward(features)
        features = maybe_td_to_kjt(features, None)
        given, requests = features.to_dict(), self._requests(features)
        inputs = [given[name] for names in self._feature_names for name in names]
        outputs = [name for names in self._embedding_names_by_table for name in names]
        return {
            name: JaggedTensor(
                values=rows.to(request.layer._dtype).float(),
                lengths=one.lengths(),
                weights=one.values() if self._need_indices else None,
            )
            for name, one, request, rows in zip(
                outputs, inputs, requests, look_up(requests), strict=True
            )
        }

    def _requests(self, features: Any) -> list[Request]:
        given = maybe_td_to_kjt(features, None).to_dict()
        return [
            layer._requests(given[name].values())[0]
            for layer, names in zip(self.embeddings.values(), self._feature_names, strict=True)
            for name in names
        ]


_OURS: dict[type, type] = {
    theirs.EmbeddingBagCollection: EmbeddingBagCollection,
    theirs.EmbeddingCollection: EmbeddingCollection,
}


def _have_hooks(layers: torch.nn.ModuleDict) -> bool:
    """Hooks run only if each layer is called, as TorchRec's own `forward` does."""
    return any(
        one._forward_hooks or one._forward_pre_hooks or one._backward_hooks
        for one in layers.values()
    )


def tables_in(model: torch.nn.Module) -> Iterator[tuple[torch.nn.Module, Any]]:
    """Each layer of the model's collections, with its config."""
    for module in model.modules():
        if isinstance(module, theirs.EmbeddingBagCollection):
            yield from zip(
                module.embedding_bags.values(), module.embedding_bag_configs(), strict=True
            )
        elif isinstance(module, theirs.EmbeddingCollection):
            yield from zip(module.embeddings.values(), module.embedding_configs(), strict=True)


def initializer_of(config: Any) -> Uniform | None:
    """None if the config has an `init_fn` of the program's own."""
    function = config.init_fn
    if isinstance(function, functools.partial) and function.func is torch.nn.init.uniform_:
        return Uniform(function.keywords.get("a", 0.0), function.keywords.get("b", 1.0))
    return None


def adopt(model: torch.nn.Module) -> None:
    """A collection that has another layer or class keeps its `forward`, which calls each layer."""
    module: Any
    for module in model.modules():
        if (ours := _OURS.get(type(module))) is not None:
            is_bags = ours is EmbeddingBagCollection
            layers = (module.embedding_bags if is_bags else module.embeddings).children()
            if all(isinstance(layer, Layer) for layer in layers):
                module.__class__ = ours


def release(model: torch.nn.Module) -> None:
    for module in model.modules():
        if type(module) in _OURS.values():
            module.__class__ = type(module).__bases__[0]
