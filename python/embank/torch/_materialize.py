"""Copies a model, with its tables in PyTorch's own layers."""

from __future__ import annotations

import copy
import sys
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from embank.client import Client
from embank.errors import InvalidArgument
from embank.table import Table
from embank.torch._collection import EmbeddingBagCollection
from embank.torch._inputs import by_feature, feature_bags, restore_duplicates
from embank.torch._layers import EmbeddingBag, Layer
from embank.torch._offload import hooks_of

_Model = TypeVar("_Model", bound=nn.Module)


def materialize(model: _Model) -> _Model:
    """A copy that needs no server, so it can be exported or pickled. The tables must fit in memory.

    Layers of one table share their weight, unless they differ in being frozen or in their padding.
    """
    layers = [module for module in model.modules() if isinstance(module, Layer)]
    for layer in layers:
        _check(layer)
    copies: dict[int, Any] = {}  # By the id of the original, as deepcopy takes them.
    weights: dict[tuple[object, ...], nn.Parameter] = {}
    for layer in layers:
        key = layer.table.client, layer.table.name, layer.freeze, _zeroed_id(layer), layer._dtype
        if key not in weights:
            weights[key] = _weight(layer)
        copies[id(layer.weight)] = weights[key]
        copies[id(layer)] = _plain(layer, weights[key])
    for module in model.modules():
        copies |= {id(one): one for one in vars(module).values() if isinstance(one, Client | Table)}
        if isinstance(module, EmbeddingBagCollection):
            bags = {name: copies[id(bag)] for name, bag in module._bags.items()}
            copies[id(module)] = PlainCollection(bags).train(module.training)
    plain = copy.deepcopy(model, copies)
    for module in model.modules():
        if isinstance(module, Layer | EmbeddingBagCollection):
            vars(copies[id(module)]).update(copy.deepcopy(hooks_of(module), copies))
    if "torchrec" in sys.modules:
        from embank.torch import _torchrec

        _torchrec.release(plain)
    return plain


class PlainCollection(nn.Module):
    """An EmbeddingBagCollection of PyTorch's own layers."""

    def __init__(self, bags: dict[str, nn.EmbeddingBag]) -> None:
        super().__init__()
        self.names = list(bags)
        self.bags = nn.ModuleList(bags.values())

    def forward(self, batch: Any) -> dict[str, torch.Tensor]:
        given, pooled = by_feature(batch), []
        for name, bag in zip(self.names, self.bags, strict=True):
            has_last_offset = bool(bag.include_last_offset)
            ids, offsets, weights, *_ = feature_bags(given, name, has_last_offset).alone()
            assert offsets is not None
            pooled.append(bag(ids, offsets if has_last_offset else offsets[:-1], weights))
        return dict(zip(self.names, restore_duplicates(batch, self.names, pooled), strict=True))


def _check(layer: Layer) -> None:
    layer._moved.check()
    if layer.table.vocabulary_size is None:
        fault = "it has no vocabulary_size, and PyTorch's layers need one"
    elif isinstance(layer, EmbeddingBag) and layer.mode == "sqrtn":
        fault = "PyTorch has no mode 'sqrtn'"
    else:
        return
    raise InvalidArgument(
        f"table {layer.table.name!r} cannot be materialized: {fault}; use its retrieve() instead"
    )


def _zeroed_id(layer: Layer) -> int | None:
    """The row that has to be zero for PyTorch's layer to read what this one does."""
    return None if layer.stored_padding or isinstance(layer, EmbeddingBag) else layer.padding_idx


def _weight(layer: Layer) -> nn.Parameter:
    # A lookup, unlike retrieve, has the table's simulated quantization.
    rows = layer.table.lookup(np.arange(layer.num_embeddings or 0))
    if (padding := _zeroed_id(layer)) is not None:
        rows[padding] = 0
    weight = torch.from_numpy(rows).to(layer.weight.device, layer._dtype)
    return nn.Parameter(weight, requires_grad=not layer.freeze)


def _plain(layer: Layer, weight: nn.Parameter) -> nn.Module:
    options: dict[str, Any] = {"padding_idx": layer.padding_idx, "sparse": layer.sparse}
    plain: nn.Module
    if isinstance(layer, EmbeddingBag):
        options |= {"mode": layer.mode, "include_last_offset": layer.include_last_offset}
        options["sparse"] &= layer.mode != "max"  # PyTorch refuses the two together.
        plain = nn.EmbeddingBag(weight.shape[0], weight.shape[1], _weight=weight, **options)
    else:
        plain = nn.Embedding(weight.shape[0], weight.shape[1], _weight=weight, **options)
    plain.weight = weight
    return plain.train(layer.training)
