"""Cuts calls of any size into messages. The limits are those of src/table/limits.h."""

from __future__ import annotations

from collections.abc import Iterable

PAYLOAD_BYTES = 4 * 2**20 - 64 * 2**10
MAX_IDS = 2**18
MAX_FEATURES = 4096

# A feature's index, and a run of its rows.
Piece = tuple[int, slice]


def plan_messages(features: Iterable[tuple[int, int]]) -> list[list[Piece]]:
    """The pieces of each message, for features given as (rows, bytes per row).

    Every feature appears, even an empty one.
    """
    messages: list[list[Piece]] = []
    bytes_left = ids_left = 0
    for feature, (rows, row_bytes) in enumerate(features):
        done = 0
        while True:
            if bytes_left < row_bytes or ids_left == 0 or len(messages[-1]) == MAX_FEATURES:
                messages.append([])
                bytes_left, ids_left = PAYLOAD_BYTES, MAX_IDS
            count = min(rows - done, bytes_left // row_bytes, ids_left)
            messages[-1].append((feature, slice(done, done + count)))
            bytes_left -= count * row_bytes
            ids_left -= count
            done += count
            if done == rows:
                break
    return messages
