"""One call to the server, as one node of the autograd graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch

from embank._values import Ids
from embank.bags import Bags
from embank.client import Client
from embank.errors import InvalidArgument
from embank.table import Table
from embank.torch._gradients import Gradients

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Feature(NamedTuple):
    """One layer's share of a call.

    Attributes:
        keys: Flat ids, or bags. Only bags can share their table with another feature.
        gradients: Where the backward pass leaves them; None if nothing is to be recorded.
        finish: Makes the layer's output of the server's matrix.
    """

    table: Table
    keys: Ids | Bags
    gradients: Gradients | None
    finish: Callable[[torch.Tensor], torch.Tensor]


def uncompiled(function: _Function) -> _Function:
    """torch.compile ends its graph here, and does not trace into the client."""
    return cast(_Function, torch.compiler.disable(function))


def client_of(tables: Iterable[Table], owner: str) -> Client:
    first, *others = tables
    for table in others:
        if table.client is not first.client:
            raise InvalidArgument(
                f"tables {first.name!r} and {table.name!r} come from different clients; open them "
                f"with one client, or make an {owner} for each"
            )
    return first.client


def look_up(features: Sequence[Feature]) -> list[torch.Tensor]:
    """The features must have one client."""
    if any(feature.gradients is not None for feature in features):
        # Autograd visits a node only if one of its inputs needs a gradient.
        anchor = torch.empty(0, device="cpu", requires_grad=True)
        matrices = _Lookup.apply(anchor, features)  # type: ignore[no-untyped-call]
    else:
        matrices = _fetch(features)
    return [feature.finish(rows) for feature, rows in zip(features, matrices, strict=True)]


def _fetch(features: Sequence[Feature]) -> tuple[torch.Tensor, ...]:
    if len(features) == 1:
        return (torch.from_numpy(features[0].table.lookup(features[0].keys)),)
    by_table: dict[str, list[Any]] = {}
    for feature in features:
        by_table.setdefault(feature.table.name, []).append(feature.keys)
    found = features[0].table.client.lookup(by_table)
    return tuple(torch.from_numpy(found[feature.table.name].pop(0)) for feature in features)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _: torch.Tensor, features: Sequence[Feature]) -> tuple[torch.Tensor, ...]:
        matrices = _fetch(features)
        ctx.features = features
        # An output that the loss never used must not count as an update of its rows.
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(rows for rows, one in zip(matrices, features, strict=True) if one.gradients is None)
        )
        return matrices

    @staticmethod
    def backward(ctx: Any, *matrices: torch.Tensor | None) -> tuple[None, None]:
        for feature, rows in zip(ctx.features, matrices, strict=True):
            if feature.gradients is not None and rows is not None:
                feature.gradients.add(feature.keys, rows)
        return None, None
