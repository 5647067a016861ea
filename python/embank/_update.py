"""Updates of many tables, in as few messages as they fit."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embank._batching import Extent, Piece, fit_whole, plan_messages, surely_fit
from embank._connection import Connection
from embank._early import send_early
from embank._kept import Kept
from embank._pipeline import Progress
from embank._routes import Routes, Shares
from embank._transaction import Calls
from embank._values import COUNT, ENCODINGS, FLOAT, ID, Ids, Keys, Schema, checking
from embank._wire import Part, Request, raw, update_scope
from embank.bags import Bags, CheckedBags
from embank.errors import InvalidArgument
from embank.v1 import embank_pb2


class Feature(NamedTuple):
    """Gradients for one table's ids or bags, in the type in which they travel."""

    table: Schema
    ids: Ids
    gradients: NDArray[Any]
    learning_rate: float | None
    bags: CheckedBags | None = None
    counts: NDArray[np.uint32] | None = None  # If repeated ids have been summed.

    @staticmethod
    def of(table: Schema, ids: Keys | Bags, gradients: ArrayLike, rate: float | None) -> Feature:
        bags = None
        shape: tuple[int, ...]
        if isinstance(ids, Bags):
            bags = CheckedBags.of(table, ids)
            array, shape = bags.ids, (len(bags.offsets) - 1,)
        else:
            array = table.ids(ids)
            shape = array.shape
        if rate is not None:
            with checking(table.name, f"the learning_rate {rate!r}"):
                rate = float(rate)
        values = table.rows("gradients", table.floats("gradients", gradients, narrow=True), shape)
        return Feature(table, array if array.ndim == 1 else array.reshape(-1), values, rate, bags)

    @property
    def extent(self) -> Extent:
        offsets = None if self.bags is None else self.bags.offsets
        return Extent(len(self.gradients), self.table.row_bytes(), offsets)

    def detached(self) -> Feature:
        """A copy that shares no memory with the caller."""
        bags = None if self.bags is None else copy.deepcopy(self.bags)
        ids = self.ids.copy() if bags is None else bags.ids
        return Feature(self.table, ids, self.gradients.copy(), self.learning_rate, bags)

    def check(self) -> None:
        """What the server checks, for a feature that is summed before it is sent."""
        self.table.check_range(self.ids)
        self.table.check_values("gradients", self.gradients, None if self.bags else self.ids)
        if self.bags is not None and self.bags.weights is not None:
            self.table.check_values("weights", self.bags.weights[:, None], self.ids)

    def share(self, run: slice, routes: Routes) -> Shares:
        """Every route gets all bags, and takes its own ids."""
        return routes.share(self.ids, run) if self.bags is None else Shares(run)

    def parts(self, shares: Shares, asked: Sequence[int]) -> list[Part]:
        """Its part of the request by each of those routes."""
        if self.bags is not None:
            ids, bags = self.bags.part(shares.run)
            arrays = raw(ids), raw(self.gradients[shares.run])
            return [(self.head(bags=bags), arrays)] * len(asked)
        if self.counts is None:
            heads = [self.head()] * len(asked)
        else:
            heads = [self.head(counts=bytes(some)) for some in shares.gather(self.counts, asked)]
        by_route = zip(
            shares.gather(self.ids, asked), shares.gather(self.gradients, asked), strict=True
        )
        return list(zip(heads, by_route, strict=True))

    def head(self, **fields: Any) -> bytes:
        """Its message with these fields, and without ids and gradients."""
        if self.gradients.dtype != FLOAT:
            fields["encoding"] = ENCODINGS[self.gradients.dtype]
        if self.learning_rate is not None:
            fields["learning_rate"] = self.learning_rate
        rest = embank_pb2.UpdateRequest.Feature(**fields).SerializeToString() if fields else b""
        return self.table.plain_feature + rest


def _serialized(**fields: Any) -> bytes:
    return embank_pb2.UpdateRequest(**fields).SerializeToString()


class Update:
    """One call of `update`, which may become several messages to several servers."""

    def __init__(
        self,
        connection: Connection,
        features: Sequence[Feature],
        step: int | None,
        rates_by_tag: ArrayLike | None = None,
    ) -> None:
        connection.writes += 1
        self._connection = connection
        self._features = features
        self._common = b""  # An UpdateRequest with what all of the call's messages say.
        if step is not None:
            with checking(features[0].table.name if features else "", f"the step {step!r}"):
                self._common = _serialized(step=operator.index(step))
        elif connection.replica is not None:
            raise InvalidArgument(
                f"replica {connection.replica.index} sent an update with no step; give every "
                "synchronous update its step"
            )
        if rates_by_tag is not None and features:
            rates = features[0].table.floats("learning_rates", rates_by_tag)
            self._common += _serialized(learning_rates=rates.ravel().tolist())

    def run(self) -> None:
        connection = self._connection
        connection.flush()
        if (request := self._plain_request()) is not None:
            connection.with_writer(1, lambda writer: connection.update([request], None, writer))
        elif (calls := self._plan()) is not None:
            calls.send()

    def start(self) -> Future[None]:
        self._connection.check_usable()
        self._features = [feature.detached() for feature in self._features]
        return self._connection.pipeline.write(self._run_in_background)

    def _run_in_background(self, previous: Kept | None, progress: Progress) -> None:
        request = self._plain_request() if self._connection.replica is None else None
        if request is not None:
            send_early(self._connection, request, None, previous, progress.note_applied)
        elif (calls := self._plan()) is None:
            return
        elif calls.is_one_message:
            send_early(self._connection, *calls.sole_message(), previous, progress.note_applied)
        else:
            if previous is not None:
                previous.ended.wait()
                previous.refuse_successor_if_failed()
            calls.send_followed(progress.note_sent)

    def _plain_request(self) -> Request | None:
        """The fast path for the usual call: one message to one server, with no bags."""
        connection, features = self._connection, self._features
        plain = [(feature.table, feature.ids) for feature in features if feature.bags is None]
        if not (
            len(plain) == len(features) and surely_fit(plain) and connection.routes().is_direct
        ):
            return None
        common = update_scope(connection.namespace, connection.generation)
        parts = [(f.head(), (raw(f.ids), raw(f.gradients))) for f in features]
        return Request(common + self._common, parts)

    def _plan(self) -> Calls | None:
        """None if there is nothing to send."""
        features = self._features
        extents = [feature.extent for feature in features]
        messages = plan_messages(extents)
        if self._connection.replica is not None:
            return self._calls(features, [messages or [[]]])
        if len(messages) > 1 and fit_whole(extents) and self._connection.routes().is_direct:
            messages = [[(index, slice(0, one.rows)) for index, one in enumerate(extents)]]
        if len(messages) <= 1:
            return self._calls(features, [messages]) if messages else None
        for feature in features:
            feature.check()
        joined = _join_by_table(self._connection, features)
        messages = plan_messages(feature.extent for feature in joined)
        # A first message without rows has the server check every feature's table and rate.
        unjoined = [(len(joined) + index, slice(0, 0)) for index in range(len(features))]
        return self._calls([*joined, *features], [[pieces] for pieces in [unjoined, *messages]])

    def _calls(self, features: Sequence[Feature], turns: list[list[list[Piece]]]) -> Calls:
        """Gives each server its share of these messages, with one call for each turn."""
        routes = self._connection.routes()
        shared = [
            [
                [(features[i], features[i].share(run, routes)) for i, run in pieces]
                for pieces in turn
            ]
            for turn in turns
        ]
        asked: Sequence[int] = range(len(routes.routes))
        # Rounds and updates of several turns go to every shard.
        if self._connection.replica is None and len(turns) == 1:
            asked = routes.busy([shares for _, shares in shared[0][0]])

        def requests(turn: int) -> list[list[Request]]:
            by_route: list[list[Request]] = [[] for _ in asked]
            for index, message in enumerate(shared[turn]):
                common = b"" if index else self._common
                parts = [feature.parts(shares, asked) for feature, shares in message]
                for place, messages in enumerate(by_route):
                    messages.append(Request(common, [some[place] for some in parts]))
            return by_route

        return Calls(self._connection, routes, asked, len(turns), requests)


def _join_by_table(connection: Connection, features: Sequence[Feature]) -> list[Feature]:
    """Each table's features joined, so that they can be cut anywhere and still make one step."""
    groups: dict[str, list[Feature]] = {}
    for feature in features:
        groups.setdefault(feature.table.name, []).append(feature)
    joined: list[Feature] = []
    # The optimizers' settings may have changed since the tables were opened.
    infos = connection.describe_all([group[0].table.ref for group in groups.values()])
    for group, info in zip(groups.values(), infos, strict=True):
        table, rate = group[0].table, group[0].learning_rate
        parts = [f.gradients if f.bags is None else f.bags.spread(f.gradients) for f in group]
        alike = all(part.dtype == parts[0].dtype for part in parts)
        ids = np.concatenate([feature.ids for feature in group])
        feature = Feature(table, ids, np.concatenate(parts, dtype=None if alike else FLOAT), rate)
        sums = info.definition.optimizer.sum_duplicates
        joined += _finite(_summed(feature) if sums else feature)
    return joined


def _summed(feature: Feature) -> Feature:
    """Sums in float32 and in order, as the server does, so the bits are the same."""
    ids = feature.ids
    distinct, first, places, counts = np.unique(
        ids, return_index=True, return_inverse=True, return_counts=True
    )
    if len(distinct) == len(ids):
        return feature
    gradients = feature.gradients.astype(FLOAT, copy=False)
    sums = gradients[first]
    repeats = np.ones(len(ids), bool)
    repeats[first] = False
    with np.errstate(over="ignore", invalid="ignore"):
        np.add.at(sums, places[repeats], gradients[repeats])
    return feature._replace(ids=distinct, gradients=sums, counts=counts.astype(COUNT))


def _finite(feature: Feature) -> Iterator[Feature]:
    """The same steps in the same order, with only finite gradients."""
    overflowed = ~np.isfinite(feature.gradients).all(axis=1)
    edges = np.flatnonzero(overflowed[1:] != overflowed[:-1]) + 1
    for start, stop in itertools.pairwise([0, *edges, len(overflowed)]):
        run = feature._replace(
            ids=feature.ids[start:stop],
            gradients=feature.gradients[start:stop],
            counts=None if feature.counts is None else feature.counts[start:stop],
        )
        yield _overflowing_bags(run) if overflowed[start:stop].any() else run


def _overflowing_bags(run: Feature) -> Feature:
    """For each id, a bag whose shares overflow, so that the server skips its step and counts it."""
    # The occurrences of a skipped id count only towards its admission.
    counts = np.ones(len(run.ids), COUNT) if run.counts is None else run.counts
    occurrences = np.minimum(counts, run.table.admit_after).astype(ID)
    ids = np.repeat(run.ids, occurrences)
    offsets = np.concatenate([[0], np.cumsum(occurrences)]).astype(ID)
    bags = CheckedBags(ids, offsets, "sum", np.full(len(ids), 2, FLOAT))
    gradients = np.full(run.gradients.shape, np.finfo(FLOAT).max, FLOAT)
    return Feature(run.table, ids, gradients, run.learning_rate, bags)
