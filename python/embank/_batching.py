"""Cuts calls of any size into messages. The limits are those of src/table/limits.h."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from embank._values import FLOAT, ID, Ids, Schema

PAYLOAD_BYTES = 4 * 2**20 - 64 * 2**10
MAX_IDS = 2**18
MAX_FEATURES = 4096
_MAX_POOLED_BYTES = 64 * 2**20

# A feature's index, and a run of its rows.
Piece = tuple[int, slice]


class Extent(NamedTuple):
    """The size of a feature. With offsets, each of its rows is a bag."""

    rows: int
    row_bytes: int
    offsets: Ids | None = None

    def take(self, first: int, bytes_left: int, ids_left: int) -> tuple[int, int, int]:
        """The rows from `first` on that fit, with their bytes and their ids."""
        count = min(self.rows - first, bytes_left // self.row_bytes)
        if self.offsets is None:
            count = min(count, ids_left)
            return count, count * self.row_bytes, count
        # An id travels with its weight, and its row counts towards the limit of pooled bytes.
        id_bytes = max(
            ID.itemsize + FLOAT.itemsize, self.row_bytes * PAYLOAD_BYTES // _MAX_POOLED_BYTES + 1
        )
        ids = self.offsets[first : first + count + 1] - self.offsets[first]
        sizes = ids * id_bytes + np.arange(count + 1) * self.row_bytes
        count = np.count_nonzero((sizes <= bytes_left) & (ids <= ids_left)) - 1
        return count, int(sizes[count]), int(ids[count])


def surely_fit(features: Sequence[tuple[Schema, Ids]]) -> bool:
    """Whether these have any ids, and one message takes them all, if none are in bags."""
    count = row_bytes = 0
    for table, ids in features:
        count += len(ids)
        row_bytes += len(ids) * table.row_bytes()
    return len(features) <= MAX_FEATURES and 0 < count <= MAX_IDS and row_bytes <= PAYLOAD_BYTES


def plan_messages(features: Iterable[Extent]) -> list[list[Piece]]:
    """The pieces of each message. Every feature appears, even an empty one."""
    messages: list[list[Piece]] = []
    bytes_left = ids_left = 0
    for index, feature in enumerate(features):
        done = 0
        while True:
            count, size, ids = feature.take(done, bytes_left, ids_left)
            stuck = count == 0 and done < feature.rows
            if stuck or not messages or len(messages[-1]) == MAX_FEATURES:
                messages.append([])
                bytes_left, ids_left = PAYLOAD_BYTES, MAX_IDS
                count, size, ids = feature.take(done, bytes_left, ids_left)
                if count == 0 and done < feature.rows:
                    # A bag cannot be cut. It goes alone, and the server says if it is too large.
                    count, size, ids = 1, bytes_left, ids_left
            messages[-1].append((index, slice(done, done + count)))
            bytes_left -= size
            ids_left -= ids
            done += count
            if done == feature.rows:
                break
    return messages
