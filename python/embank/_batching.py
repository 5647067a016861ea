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
# An update of several messages is a transaction, whose repeated ids the client has to sum. So a
# call to a single server goes whole until it comes close to the server's limit of 8 MiB.
_WHOLE_BYTES = 15 * 2**19
_MOST_HEAD_BYTES = 512  # Of a feature, besides its arrays.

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
    """Whether these have any ids, and go whole to a single server, if none are in bags."""
    count = size = 0
    for table, ids in features:
        count += len(ids)
        size += len(ids) * table.row_bytes()
    return count > 0 and _go_whole(len(features), count, size)


def fit_whole(features: Sequence[Extent]) -> bool:
    """Whether these go to a single server as one message, which may exceed PAYLOAD_BYTES."""
    count = size = pooled = 0
    for rows, row_bytes, offsets in features:
        in_bags = 0 if offsets is None else int(offsets[-1])
        count += rows if offsets is None else in_bags
        size += rows * row_bytes + in_bags * (ID.itemsize + FLOAT.itemsize)
        pooled += in_bags * row_bytes
    return pooled <= _MAX_POOLED_BYTES and _go_whole(len(features), count, size)


def _go_whole(features: int, ids: int, size: int) -> bool:
    fits = size + features * _MOST_HEAD_BYTES <= _WHOLE_BYTES
    return fits and features <= MAX_FEATURES and ids <= MAX_IDS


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
