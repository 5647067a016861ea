"""The servers that a client knows, and which of them has each shard."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import grpc
import numpy as np
from numpy.typing import NDArray

from embank._credentials import Credentials
from embank._lane import Lane
from embank._values import Ids
from embank.v1 import cluster_pb2, embank_pb2

Places = slice | NDArray[np.intp]

SERVICE = "/embank.v1.Embank/"

_CHANNEL_OPTIONS = {
    "grpc.max_receive_message_length": 16 * 2**20,
    "grpc.http2.max_frame_size": 4 * 2**20,
    "grpc.http2.lookahead_bytes": 4 * 2**20,
    "grpc.experimental.tcp_read_chunk_size": 2**20,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.use_local_subchannel_pool": 1,
    # A restarted server is found within a fraction of a second, not gRPC's two minutes.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.dns_min_time_between_resolutions_ms": 1_000,  # It may have moved.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
}
# Where another server can take over, one that hangs is soon given up. The last is gRPC's name for
# the time that connecting may take.
_IMPATIENT_OPTIONS = {
    "grpc.keepalive_time_ms": 1_000,
    "grpc.keepalive_timeout_ms": 3_000,
    "grpc.http2.ping_timeout_ms": 3_000,
    "grpc.min_reconnect_backoff_ms": 2_000,
}
_SHUNNED_SECONDS = 2.0
_LEAST_MAP_AGE = 0.25


class Link:
    """The ways to one address."""

    def __init__(self, address: str, impatient: bool, credentials: Credentials) -> None:
        self.address = address
        self._credentials = credentials
        self.lane = Lane(address, credentials, silence=3 if impatient else 30)
        options = _CHANNEL_OPTIONS | (_IMPATIENT_OPTIONS if impatient else {})
        self.channel = credentials.open_channel(address, options)
        self.unary: dict[str, grpc.UnaryUnaryMultiCallable[bytes, bytes]] = {
            method.name: self.channel.unary_unary(SERVICE + method.name)
            for method in embank_pb2.DESCRIPTOR.services_by_name["Embank"].methods
        }

    def metadata(self, message_bytes: int) -> tuple[tuple[str, str], ...]:
        """For a call whose largest message has that size."""
        size = ("embank-bytes", str(message_bytes))
        token = self._credentials.token
        return (size, ("authorization", f"Bearer {token}")) if token else (size,)


class Route(NamedTuple):
    """Shards that one server has. With nothing set: all shards, and any server."""

    address: str | None = None
    only: cluster_pb2.ShardSet | None = None


class Routes(NamedTuple):
    """A route to every shard of a namespace."""

    routes: Sequence[Route] = (Route(),)
    route_of_shard: NDArray[np.intp] = np.zeros(1, np.intp)

    @staticmethod
    def of(shard_map: cluster_pb2.ShardMap) -> Routes:
        if not shard_map.owners:
            return Routes()
        owners, route_of_shard = np.unique(list(shard_map.owners), return_inverse=True)
        routes = [
            Route(
                shard_map.servers[owner] if owner >= 0 else None,
                cluster_pb2.ShardSet(
                    shards=len(route_of_shard),
                    indexes=np.flatnonzero(route_of_shard == index).tolist(),
                ),
            )
            for index, owner in enumerate(owners.tolist())
        ]
        return Routes(routes, route_of_shard)

    @property
    def is_direct(self) -> bool:
        """Whether calls go whole, and to any server."""
        return self.routes[0].only is None

    def share(self, ids: Ids, run: slice) -> Sequence[Places]:
        """For each route, its places in a run of ids."""
        if len(self.routes) == 1:
            return [run]
        return [run.start + places for places in self._deal(ids[run])]

    def _deal(self, ids: Ids) -> list[NDArray[np.intp]]:
        """For each route, the places of its ids, in their order."""
        x = ids.astype(np.uint64)
        x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        shards = (x ^ (x >> np.uint64(31))) % np.uint64(len(self.route_of_shard))
        route_of_id = self.route_of_shard[shards.astype(np.intp)]
        return [np.flatnonzero(route_of_id == index) for index in range(len(self.routes))]


def busy_routes(shares: Sequence[Sequence[Places]]) -> list[int]:
    """The routes that have something of these features, or else the first.

    A call does not depend on a server that it does not need.
    """
    return [
        number
        for number, places in enumerate(zip(*shares, strict=True))
        if any(isinstance(some, slice) or len(some) for some in places)
    ] or [0]


class Servers:
    """Any server takes any call, so what is known here only saves time. Thread-safe."""

    def __init__(self, seeds: Sequence[str], credentials: Credentials) -> None:
        self._credentials = credentials
        self._seeds = list(seeds)
        self._members: list[str] = []
        self._links: dict[tuple[str, bool], Link] = {}
        self._sole: Link | None = None  # While just one address is known.
        self._failed_at: dict[str, float] = {}
        self._lock = threading.Lock()
        self._mapped_at = 0.0
        self.is_doubted = False
        self.routes: Routes | None = None  # None until a map has come.

    def link(self, wanted: str | None = None) -> Link:
        """To that address unless it has just failed, or else to one that has not failed lately."""
        if self._sole is not None and not self._members:
            return self._sole
        with self._lock:
            known = self._seeds + self._members
            if wanted is None or time.monotonic() < self._failure(wanted) + _SHUNNED_SECONDS:
                wanted = min(known, key=self._failure)
            key = wanted, len(known) > 1
            if key not in self._links:
                self._links[key] = Link(*key, self._credentials)
            if len(known) == 1:
                self._sole = self._links[key]
            return self._links[key]

    def note_failure(self, link: Link) -> None:
        with self._lock:
            self._failed_at[link.address] = time.monotonic()
        self.doubt_map()

    def doubt_map(self) -> None:
        self.is_doubted = bool(self._members)

    def forget_map(self) -> None:
        """For a namespace that is new, and may have another number of shards."""
        self.routes = None

    def needs_map(self) -> bool:
        aged = time.monotonic() > self._mapped_at + _LEAST_MAP_AGE
        return self.routes is None or (self.is_doubted and aged)

    def take_map(self, shard_map: cluster_pb2.ShardMap) -> Routes:
        routes = Routes.of(shard_map)
        with self._lock:
            self._members = list(shard_map.servers)
            self._mapped_at = time.monotonic()
            self.is_doubted = bool(shard_map.servers) and not shard_map.owners
            self.routes = routes
        return routes

    def close(self) -> None:
        with self._lock:
            for link in self._links.values():
                link.lane.close()
                link.channel.close()

    def _failure(self, address: str) -> float:
        return self._failed_at.get(address, -np.inf)
