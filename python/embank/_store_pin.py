"""Pins a client to the first store that it talks to.

Another one may appear at the same address, as when a server starts without its disk and creates an
empty store.
"""

from __future__ import annotations

import threading

import grpc

_KEY = "embank-store"


class StorePin:
    """Thread-safe.

    Attributes:
        metadata: Has the server refuse a call unless it has the pinned store. Empty until one is.
    """

    def __init__(self) -> None:
        self.metadata: tuple[tuple[str, str], ...] = ()
        self._lock = threading.Lock()

    def accepts(self, store: int) -> bool:
        """Whether the client may use the store with this id. The first one is pinned."""
        metadata = ((_KEY, f"{store:016x}"),)
        with self._lock:
            self.metadata = self.metadata or metadata
            return self.metadata == metadata

    def accepts_server_of(self, call: grpc.Call) -> bool:
        """The same for the store that the server has named in a finished call, if it has."""
        named = dict(call.initial_metadata() or ()).get(_KEY)
        return named is None or self.accepts(int(named, 16))
