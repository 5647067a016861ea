"""Which server has each shard, and how the ids of a call are divided among the servers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embank._values import Ids
from embank._wire import Array, raw
from embank.v1 import cluster_pb2

_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)
_FACTORS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


class Route(NamedTuple):
    """Shards that one server has. With nothing set: all shards, and any server."""

    address: str | None = None
    only: bytes = b""  # A serialized ShardSet.


class Shares(NamedTuple):
    """A run of a feature's rows, divided among the routes. With no `order` each gets them all."""

    run: slice
    # The places in the run, route after route. Those of one route keep their order.
    order: NDArray[np.intp] | None = None
    bounds: Sequence[int] = ()  # Route r has order[bounds[r] : bounds[r + 1]].

    def gather(self, array: Array, asked: Sequence[int]) -> list[memoryview]:
        """For each of those routes, the bytes of its rows of the feature's array."""
        if self.order is None:
            return [raw(array[self.run])] * len(asked)
        return self.cut(array[self.run].take(self.order, 0), asked)

    def cut(self, arranged: Array, asked: Sequence[int]) -> list[memoryview]:
        """The same for an array that has the run's rows in `order`."""
        data, bounds = raw(arranged), self.bounds
        width = len(data) // max(len(arranged), 1)
        return [data[bounds[route] * width : bounds[route + 1] * width] for route in asked]

    def scatter(self, arranged: Array, array: Array) -> None:
        """Puts rows that are in `order` at their places in the feature's array."""
        if self.order is None:
            array[self.run] = arranged
            return
        sources = np.empty_like(self.order)
        sources[self.order] = np.arange(len(sources))
        # It is faster than assigning by index. In its default mode, take would copy twice.
        arranged.take(sources, 0, array[self.run], "clip")


class Routes(NamedTuple):
    """A route to every shard of a namespace."""

    routes: Sequence[Route] = (Route(),)
    route_of_shard: Array = np.zeros(1, np.uint8)

    @staticmethod
    def of(shard_map: cluster_pb2.ShardMap) -> Routes:
        if not shard_map.owners:
            return Routes()
        # In the order of their first shards, which is also the order in which bags are summed.
        owners = {owner: index for index, owner in enumerate(dict.fromkeys(shard_map.owners))}
        # NumPy sorts such narrow integers in linear time.
        narrow = np.min_scalar_type(len(owners))
        route_of_shard = np.array([owners[owner] for owner in shard_map.owners], narrow)
        routes = [
            Route(
                shard_map.servers[owner] if 0 <= owner < len(shard_map.servers) else None,
                cluster_pb2.ShardSet(
                    shards=len(route_of_shard),
                    indexes=np.flatnonzero(route_of_shard == index).tolist(),
                ).SerializeToString(),
            )
            for owner, index in owners.items()
        ]
        return Routes(routes, route_of_shard)

    @property
    def is_direct(self) -> bool:
        """Whether calls go whole, and to any server."""
        return not self.routes[0].only

    def share(self, ids: Ids, run: slice) -> Shares:
        """Gives each route the ids of its shards."""
        if len(self.routes) == 1:
            return Shares(run)
        route_of_id = self.route_of_shard.take(_shards_of(ids[run], len(self.route_of_shard)))
        counts = np.bincount(route_of_id, minlength=len(self.routes)).tolist()
        return Shares(run, route_of_id.argsort(kind="stable"), [0, *itertools.accumulate(counts)])

    def busy(self, features: Sequence[Shares]) -> Sequence[int]:
        """The routes that have something of these features, or else the first.

        A call does not depend on a server that it does not need.
        """
        return [
            route
            for route in range(len(self.routes))
            if any(
                one.order is None or one.bounds[route] < one.bounds[route + 1] for one in features
            )
        ] or [0]


def _shards_of(ids: Ids, shards: int) -> Ids:
    """docs/formats.md has the formula."""
    bits, count = ids.view(np.uint64), np.uint64(shards)
    mixed = bits >> _SHIFTS[0]
    mixed ^= bits
    mixed *= _FACTORS[0]
    mixed ^= mixed >> _SHIFTS[1]
    mixed *= _FACTORS[1]
    mixed ^= mixed >> _SHIFTS[2]
    mixed -= mixed // count * count  # NumPy divides with vector instructions, but not for `%`.
    return mixed.view(np.int64)
