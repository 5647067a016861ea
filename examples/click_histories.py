"""What each example's user has clicked before. The first field is the user, the second the item."""

from __future__ import annotations

import collections
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clicks import Clicks, DataError

LENGTH = 10
PADDING = -1


class Examples(NamedTuple):
    """`histories` has a row of LENGTH items for each of the clicks, filled up with PADDING."""

    clicks: Clicks
    histories: NDArray[np.int64]


def with_histories(training: Clicks, held_out: Clicks) -> tuple[Examples, Examples]:
    """Shuffles the training examples. Histories hold earlier ones only, so they leak no label."""
    if len(training.fields) < 2:
        raise DataError(f"{training.source}: the only field is {training.fields[0]}; add an item")
    training = training[np.random.default_rng(0).permutation(len(training))]
    recent: dict[int, collections.deque[int]] = collections.defaultdict(
        lambda: collections.deque([PADDING] * LENGTH, LENGTH)
    )
    before = []
    for (user, item), clicked in zip(training.ids[:, :2].tolist(), training.labels, strict=True):
        before.append(list(recent[user]))
        if clicked:
            recent[user].appendleft(item)
    at_the_end = [list(recent[user]) for user in held_out.ids[:, 0].tolist()]
    return Examples(training, np.array(before)), Examples(held_out, np.array(at_the_end))
