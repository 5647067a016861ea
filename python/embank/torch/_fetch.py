"""Turns the layers' tensors into one call to the server, which may have been started ahead."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from embank._values import FLOAT, ID, Floats, Ids
from embank.bags import Bags, Combiner
from embank.client import Client
from embank.errors import InvalidArgument
from embank.table import Table
from embank.torch._inputs import Jagged, bag_bounds

if TYPE_CHECKING:
    from embank.torch._layers import Layer


class Request(NamedTuple):
    """One layer's share of a call.

    Attributes:
        owner: What errors call it.
        combiner: How the server pools the bags; None for each id's own row.
    """

    layer: Layer
    owner: str
    input: Jagged
    combiner: Combiner | None

    def row_count(self) -> int:
        return self.input.ids.numel() if self.combiner is None else self.input.bag_count()


class Feature(NamedTuple):
    """A request as arrays. They are copies, since the caller may fill its tensors again.

    Attributes:
        read: What is looked up.
        written: What the gradient is for. It leaves out a padding row that `read` has.
    """

    table: Table
    read: Ids | Bags
    written: Ids | Bags


def client_of(tables: Iterable[Table], owner: str) -> Client:
    first, *others = tables
    for table in others:
        if table.client is not first.client:
            raise InvalidArgument(
                f"tables {first.name!r} and {table.name!r} come from different clients; open them "
                f"with one client, or make an {owner} for each"
            )
    return first.client


def features_of(requests: Sequence[Request]) -> list[Feature]:
    """Features that share the tensors of one batch convert and check them once."""
    arrays: dict[tuple[int, ...], tuple[Ids, Ids | None, Floats | None]] = {}
    features = []
    for request in requests:
        given = request.input
        key = *map(id, given[:3]), given.has_last_offset, request.combiner is None
        if key not in arrays:
            arrays[key] = _arrays(request)
        features.append(_feature(request, *arrays[key]))
    return features


def _arrays(request: Request) -> tuple[Ids, Ids | None, Floats | None]:
    given, bounds, weights = request.input, None, None
    if request.combiner is not None or given.offsets is not None:
        bounds = bag_bounds(request.owner, given)
    if given.weights is not None:
        weights = given.weights.to(torch.float32).numpy(force=True).astype(FLOAT, order="C").ravel()
    return given.ids.numpy(force=True).astype(ID, order="C").reshape(-1), bounds, weights


def _feature(request: Request, ids: Ids, bounds: Ids | None, weights: Floats | None) -> Feature:
    layer, padding = request.layer, request.layer.padding_idx
    if request.combiner is None or bounds is None:
        written = ids if padding is None else _one_each(ids, padding)
        return Feature(layer.table, ids if layer.stored_padding else written, written)
    own = bounds[request.input.first :][: request.input.bag_count() + 1]
    run = slice(own[0], own[-1])
    ids, weights = ids[run], None if weights is None else weights[run]
    bags = Bags(ids, own - own[0], combiner=request.combiner, weights=weights, padding_id=padding)
    if weights is not None or padding is not None or (own[1:] - own[:-1] != 1).any():
        return Feature(layer.table, bags, bags)
    # Plain ids are the faster way to send bags of one id each. They give the same bits, except in
    # a round, which sums them in another order.
    return Feature(layer.table, ids, bags if layer.table.client.replicas else ids)


def _one_each(ids: Ids, padding: int | None = None) -> Bags:
    """Yields each id's own row, and zeros for the padding."""
    return Bags(ids, np.arange(len(ids) + 1), combiner="sum", padding_id=padding)


def fetch(features: Sequence[Feature]) -> list[Floats]:
    """The features must have one client."""
    started = next((one for one in _started if one.is_for(features)), None)
    if started is not None:
        started.abandon()
    if started is not None and started.is_current:
        found = started.future.result()
    else:
        found = features[0].table.client.lookup(_by_table(features))
    rows = [found[feature.table.name] for feature in features]
    return [one.pop(0) if isinstance(one, list) else one for one in rows]


def _by_table(features: Sequence[Feature]) -> dict[str, Any]:
    """As Client.lookup takes them. Only bags can share their table with another feature."""
    lists: dict[str, list[Ids | Bags]] = {}
    for feature in features:
        lists.setdefault(feature.table.name, []).append(feature.read)
    return {
        name: keys[0]
        if len(keys) == 1
        else [one if isinstance(one, Bags) else _one_each(one) for one in keys]
        for name, keys in lists.items()
    }


class Started:
    """A lookup in the background. The first `fetch` of the same features takes its result."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        self.client = features[0].table.client
        self.start()
        _started.add(self)

    def start(self) -> None:
        self._writes = self.client._connection.writes
        self.future = self.client.lookup_async(_by_table(self._features))

    @property
    def is_current(self) -> bool:
        """False once its client has changed a table, which the lookup may not show."""
        return self._writes == self.client._connection.writes

    def abandon(self) -> None:
        _started.discard(self)

    def is_for(self, features: Sequence[Feature]) -> bool:
        return len(features) == len(self._features) and all(
            ours.table is theirs.table and _are_equal(ours.read, theirs.read)
            for ours, theirs in zip(self._features, features, strict=True)
        )


_started: weakref.WeakSet[Started] = weakref.WeakSet()


def restart_lookups(client: Client) -> None:
    """For after a step, so that lookups which were started before it still run ahead."""
    for started in list(_started):
        if started.client is client:
            started.start()


def _are_equal(left: Any, right: Any) -> bool:
    if isinstance(left, Bags) and isinstance(right, Bags):
        return all(map(np.array_equal, vars(left).values(), vars(right).values()))
    return type(left) is type(right) and np.array_equal(left, right)
