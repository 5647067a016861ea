"""The servers that a client knows, and which of them has each shard."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

import grpc
import numpy as np

from embank._credentials import Credentials
from embank._lane import Lane
from embank._routes import Routes
from embank._store_pin import StorePin
from embank.v1 import cluster_pb2, embank_pb2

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
    "grpc.max_reconnect_backoff_ms": 250,
    "grpc.dns_min_time_between_resolutions_ms": 1_000,  # It may have moved.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
}
# Where another server can take over, one that hangs is soon given up. The last is gRPC's name for
# the time that connecting may take.
_FAIL_FAST_OPTIONS = {
    "grpc.keepalive_time_ms": 1_000,
    "grpc.keepalive_timeout_ms": 3_000,
    "grpc.http2.ping_timeout_ms": 3_000,
    "grpc.min_reconnect_backoff_ms": 2_000,
}
_AVOID_AFTER_FAILURE_SECONDS = 2.0
_LEAST_MAP_AGE = 0.25


class Link:
    """The gRPC channel and the direct lane to one address."""

    def __init__(
        self, address: str, fail_fast: bool, credentials: Credentials, pin: StorePin
    ) -> None:
        self.address = address
        self._credentials = credentials
        self.pin = pin
        self.lane = Lane(address, credentials, pin, silence=3 if fail_fast else 30)
        options = _CHANNEL_OPTIONS | (_FAIL_FAST_OPTIONS if fail_fast else {})
        self.channel = credentials.open_channel(address, options)
        self.unary: dict[str, grpc.UnaryUnaryMultiCallable[bytes, bytes]] = {
            method.name: self.channel.unary_unary(SERVICE + method.name)
            for method in embank_pb2.DESCRIPTOR.services_by_name["Embank"].methods
        }

    def metadata(self, message_bytes: int) -> tuple[tuple[str, str], ...]:
        """For a call whose largest message has that size."""
        metadata = (("embank-bytes", str(message_bytes)), *self.pin.metadata)
        token = self._credentials.token
        return (*metadata, ("authorization", f"Bearer {token}")) if token else metadata


class Servers:
    """Chooses the server for each attempt, and says when to fetch a new shard map.

    Any server takes any call and forwards what it does not own, so a map that is out of date costs
    only time. Thread-safe.
    """

    def __init__(self, seeds: Sequence[str], credentials: Credentials) -> None:
        self._credentials = credentials
        self._pin = StorePin()
        self._seeds = list(seeds)
        self._members: list[str] = []
        self._links: dict[tuple[str, bool], Link] = {}
        self._sole: Link | None = None  # While just one address is known.
        self._failed_at: dict[str, float] = {}
        self._lock = threading.Lock()
        self._table_uids: dict[str, int] = {}
        self._mapped_at = -np.inf
        self._map_is_stale = False
        self._routes: Routes | None = None

    def link(self, wanted: str | None = None) -> Link:
        """To that address unless it has just failed, or else to one that has not failed lately."""
        if self._sole is not None and not self._members:
            return self._sole
        with self._lock:
            known = self._seeds + self._members
            if (
                wanted is None
                or time.monotonic() < self._failure(wanted) + _AVOID_AFTER_FAILURE_SECONDS
            ):
                wanted = min(known, key=self._failure)
            key = wanted, len(known) > 1
            if key not in self._links:
                self._links[key] = Link(*key, self._credentials, self._pin)
            if len(known) == 1:
                self._sole = self._links[key]
            return self._links[key]

    def note_failure(self, link: Link) -> None:
        with self._lock:
            self._failed_at[link.address] = time.monotonic()
        self.mark_map_stale()

    def mark_map_stale(self) -> None:
        """Shards may have moved. The map stays in use until it is _LEAST_MAP_AGE old."""
        self._map_is_stale = bool(self._members)

    def forget_map(self) -> None:
        """The namespace may be a new one with another number of shards.

        Its servers would refuse calls that go by the old map.
        """
        self._routes = None

    def note_table(self, name: str, uid: int) -> None:
        """Forgets the map if the table is new to this client, since its namespace may be too."""
        if self._table_uids.get(name) != uid:
            self._table_uids[name] = uid
            self.forget_map()

    @property
    def routes(self) -> Routes | None:
        """None if a map must be fetched before the next lookup or update."""
        return None if self._is_refresh_due() else self._routes

    @property
    def needs_discovery(self) -> bool:
        """Whether the list of a cluster's servers, which comes with a map, is missing or stale."""
        return self._mapped_at == -np.inf or self._is_refresh_due()

    def take_map(self, shard_map: cluster_pb2.ShardMap) -> Routes:
        routes = Routes.of(shard_map)
        with self._lock:
            # A single server names no servers, and may itself be one of those learned earlier.
            self._members = list(shard_map.servers) or self._members
            self._mapped_at = time.monotonic()
            # A cluster names no owners until the namespace exists.
            self._map_is_stale = bool(shard_map.servers) and not shard_map.owners
            self._routes = routes
        return routes

    def close(self) -> None:
        with self._lock:
            for link in self._links.values():
                link.lane.close()
                link.channel.close()

    def _is_refresh_due(self) -> bool:
        return self._map_is_stale and time.monotonic() > self._mapped_at + _LEAST_MAP_AGE

    def _failure(self, address: str) -> float:
        return self._failed_at.get(address, -np.inf)
