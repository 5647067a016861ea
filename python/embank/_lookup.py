"""Lookups in many tables, in as few messages as they fit."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from embank._attempts import FIRST_PAUSE
from embank._batching import Extent, Piece, plan_messages, surely_fit
from embank._connection import Connection
from embank._kept import Kept
from embank._pipeline import Predecessor
from embank._routes import Routes, Shares
from embank._transaction import Sent
from embank._values import ENCODINGS, FLOAT, INT8, Keys, Schema, checking
from embank._wire import Array, Part, Request, lookup_scope, raw
from embank.bags import Bags, CheckedBags
from embank.errors import InvalidArgument, Unavailable
from embank.quantization import Quantized
from embank.v1 import embank_pb2

_Result = TypeVar("_Result")

Found = NDArray[np.bool_]

_MOST_ATTEMPTS = 64
_INCLUDING = embank_pb2.LookupRequest.INCLUDING_FIELD_NUMBER


class Feature:
    """Ids or bags of one table, and once `run` has returned, what they yield."""

    def __init__(
        self,
        table: Schema,
        ids: Keys | Bags,
        default: ArrayLike | None = None,
        dtype: DTypeLike = FLOAT,
        *,
        find: bool = False,
    ) -> None:
        self.table = table
        self._bags: CheckedBags | None = None
        self._shape: tuple[int, ...]
        if isinstance(ids, Bags):
            self._bags = CheckedBags.of(table, ids)
            self.ids, self._shape = self._bags.ids, (len(self._bags.offsets) - 1,)
        else:
            array = table.ids(ids)
            self.ids, self._shape = array if array.ndim == 1 else array.reshape(-1), array.shape
        count = math.prod(self._shape)
        dtype = FLOAT if dtype is FLOAT else self._check_dtype(dtype)
        self._options: dict[str, Any] = {"report_found": True} if find else {}
        if dtype is not FLOAT:
            self._options["encoding"] = ENCODINGS[dtype]
        if default is not None:
            values = table.floats("default values", default)
            if values.shape not in ((), (1,), (table.dim,)):
                raise table.invalid(
                    f"the default has shape {values.shape}; pass a number, or {table.dim} of them"
                )
            self._options["default_value"] = values.reshape(-1).tolist()
        self._rows: NDArray[Any] = np.empty((count, table.dim), dtype)
        self._extras: dict[str, NDArray[Any]] = {}
        if find:
            self._extras["found"] = np.empty(count, bool)
        if dtype == INT8:
            self._extras["scales"] = np.empty(count, FLOAT)
            self._extras["zero_points"] = np.empty(count, INT8)

    @property
    def rows(self) -> Any:
        """An array of the dtype, or for int8 a Quantized."""
        rows = self._rows
        if len(self._shape) != 1:
            rows = rows.reshape(*self._shape, self.table.dim)
        if "scales" not in self._extras:
            return rows
        return Quantized(rows, self._extra("scales"), self._extra("zero_points"))

    @property
    def is_plain(self) -> bool:
        return self._bags is None and not self._options

    @property
    def found(self) -> Found:
        return self._extra("found")

    @property
    def extent(self) -> Extent:
        offsets = None if self._bags is None else self._bags.offsets
        return Extent(len(self._rows), self.table.row_bytes(), offsets)

    def detach(self) -> None:
        """Stops sharing memory with the caller."""
        if self._bags is None:
            self.ids = self.ids.copy()
        else:
            self._bags = copy.deepcopy(self._bags)
            self.ids = self._bags.ids

    def share(self, run: slice, routes: Routes) -> Shares:
        """Every route gets all bags, and pools its own ids."""
        return routes.share(self.ids, run) if self._bags is None else Shares(run)

    def parts(self, shares: Shares, asked: Sequence[int]) -> list[Part]:
        """Its part of the request by each of those routes."""
        fields = self._options
        if self._bags is None:
            by_route = shares.gather(self.ids, asked)
        else:
            ids, bags = self._bags.part(shares.run)
            by_route, fields = [raw(ids)] * len(asked), {**fields, "bags": bags}
            if len(asked) > 1:
                fields["encoding"] = embank_pb2.FLOAT32  # Only the whole sum is rounded.
        rest = embank_pb2.LookupRequest.Feature(**fields).SerializeToString() if fields else b""
        head = self.table.plain_feature + rest
        return [(head, (some,)) for some in by_route]

    def room(self, shares: Shares, asked: Sequence[int]) -> tuple[Array | None, list[memoryview]]:
        """A buffer for the answers, unless the result itself will do, and each one's place."""
        rows = self._rows[shares.run]
        if shares.order is not None:
            buffer = np.empty_like(rows)
            return buffer, shares.cut(buffer, asked)
        if len(asked) == 1:
            return None, [raw(rows)]
        sums = np.empty((len(asked), *rows.shape), FLOAT)
        return sums, list(map(raw, sums))

    def take(
        self,
        index: int,
        shares: Shares,
        buffer: Array | None,
        responses: Sequence[embank_pb2.LookupResponse],
    ) -> None:
        """Moves what the servers have answered for a message's feature `index` to the result."""
        if buffer is not None:
            shares.scatter(buffer if self._bags is None else buffer.sum(axis=0), self._rows)
        for name, array in self._extras.items():
            joined = b"".join(getattr(response.extras[index], name) for response in responses)
            shares.scatter(np.frombuffer(joined, array.dtype), array)

    def _check_dtype(self, dtype: DTypeLike) -> np.dtype[Any]:
        with checking(self.table.name, f"the dtype {dtype!r}"):
            dtype = np.dtype(dtype)
        if dtype not in ENCODINGS:
            raise self.table.invalid(f"dtype is {dtype}; use float32, bfloat16, float16 or int8")
        if self._bags is not None and dtype == INT8:
            raise self.table.invalid("bags cannot be int8; use float32, bfloat16 or float16")
        return dtype

    def _extra(self, name: str) -> NDArray[Any]:
        return self._extras[name].reshape(self._shape)


def run(connection: Connection, features: Sequence[Feature]) -> None:
    connection.check_usable()
    _run(connection, features, "Lookup", connection.pipeline.await_readable())


def start(
    connection: Connection, features: Sequence[Feature], result: Callable[[], _Result]
) -> Future[_Result]:
    """`run` in the background."""
    _detach(connection, features)

    def work(after: Predecessor) -> _Result:
        _run(connection, features, "Lookup", after)
        return result()

    return connection.pipeline.read(work)


def prefetch(connection: Connection, features: Sequence[Feature]) -> Future[None]:
    _detach(connection, features)
    return connection.pipeline.prefetch(lambda: _run(connection, features, "Prefetch", None))


def _detach(connection: Connection, features: Sequence[Feature]) -> None:
    connection.check_usable()
    for feature in features:
        feature.detach()


def _run(
    connection: Connection, features: Sequence[Feature], method: str, after: Predecessor
) -> None:
    """Repeats the lookup until all its answers are from between the same two replacements."""
    is_plain = method == "Lookup" and not isinstance(after, Sent)
    if is_plain and _run_plainly(connection, features, cast("Kept | None", after)):
        return
    messages = plan_messages(feature.extent for feature in features)
    for attempt in range(_MOST_ATTEMPTS):
        shards = len(connection.routes().route_of_shard)
        seen: set[int] = set()
        try:
            if all(
                _run_message(connection, features, one, method, after, seen) for one in messages
            ):
                if len(seen) <= 1:
                    return
            elif isinstance(after, Sent):
                after.ended.wait()
                after = None
        except InvalidArgument:
            # A restore may have changed the number of shards.
            if len(connection.routes().route_of_shard) == shards:
                raise
        if attempt:
            time.sleep(attempt * FIRST_PAUSE)
    raise Unavailable("tables keep being replaced during the lookup; try again")


def _run_plainly(connection: Connection, features: Sequence[Feature], after: Kept | None) -> bool:
    """The fast path for the usual call: one message to one server, with no options."""
    plain = [(feature.table, feature.ids) for feature in features if feature.is_plain]
    if not (len(plain) == len(features) and surely_fit(plain) and connection.routes().is_direct):
        return False
    common = lookup_scope(connection.namespace, connection.read_generation)
    request = Request(common, [(f.table.plain_feature, [raw(f.ids)]) for f in features])
    connection.lookup("Lookup", request, [raw(feature.rows) for feature in features], None, after)
    return True


def _run_message(
    connection: Connection,
    features: Sequence[Feature],
    pieces: list[Piece],
    method: str,
    after: Predecessor,
    replacements: set[int],
) -> bool:
    """Returns False if the rows could not include a transaction that is on its way."""
    routes = connection.routes()
    shared = [(features[index], features[index].share(run, routes)) for index, run in pieces]
    asked = routes.busy([shares for _, shares in shared])
    sent, kept = (after, None) if isinstance(after, Sent) else (None, after)
    # Only all of its servers together can tell that none has refused it.
    if sent and not (sent.routes is routes and set(sent.asked) <= set(asked)):
        return False
    parts = [feature.parts(shares, asked) for feature, shares in shared]
    rooms = [feature.room(shares, asked) for feature, shares in shared if method == "Lookup"]
    calls = []
    for place, number in enumerate(asked):
        address, only = routes.routes[number]
        common = lookup_scope(connection.namespace, connection.read_generation, only)
        request = Request(common, [some[place] for some in parts])
        if sent and number in sent.asked:
            request = request.with_field(_INCLUDING, sent.writer)
        calls.append((request, [places[place] for _, places in rooms], address))
    responses = connection.lookup_at_each(method, calls, kept)
    if sent and sum(response.included for response in responses) < len(sent.asked):
        return False
    replacements.update(response.replacements for response in responses)
    for index, ((feature, shares), (buffer, _)) in enumerate(zip(shared, rooms, strict=False)):
        feature.take(index, shares, buffer, responses)
    return True
