"""Lookups and updates of many tables, in as few messages as they fit."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from embank._batching import Piece, plan_messages
from embank._connection import Connection
from embank._values import FLOAT, Floats, Ids, Schema, checking
from embank.v1 import embank_pb2


def lookup(connection: Connection, features: Sequence[tuple[Schema, ArrayLike]]) -> list[Floats]:
    tables = [table for table, _ in features]
    ids = [table.ids(given) for table, given in features]
    flat = [array.reshape(-1) for array in ids]
    rows = [
        np.empty((len(a), table.dim), np.float32) for table, a in zip(tables, flat, strict=True)
    ]
    for pieces in plan_messages((len(a), t.row_bytes()) for t, a in zip(tables, flat, strict=True)):
        request = embank_pb2.LookupRequest(**connection.scope)
        for index, run in pieces:
            request.features.add(table=tables[index].ref, ids=flat[index][run].tobytes())
        response = connection.call("Lookup", request, embank_pb2.LookupResponse)
        for (index, run), values in zip(pieces, response.rows, strict=True):
            rows[index][run] = np.frombuffer(values, FLOAT).reshape(-1, tables[index].dim)
    return [r.reshape(*a.shape, r.shape[1]) for r, a in zip(rows, ids, strict=True)]


class Feature(NamedTuple):
    """Gradients for one table."""

    table: Schema
    ids: Ids
    gradients: Floats
    learning_rate: float | None

    @staticmethod
    def of(table: Schema, ids: ArrayLike, gradients: ArrayLike, rate: float | None) -> Feature:
        array = table.ids(ids)
        with checking(table.name, f"the learning_rate {rate!r}"):
            rate = None if rate is None else float(rate)
        return Feature(
            table, array.reshape(-1), table.rows("gradients", gradients, array.shape), rate
        )


def update(connection: Connection, features: Sequence[Feature], step: int | None) -> None:
    messages = _plan(features)
    if len(messages) > 1:
        features = _join_by_table(connection, features)
        messages = _plan(features)
    for pieces in messages:
        request = _request(connection, features, pieces, step)
        connection.update(request, first=pieces is messages[0])


def _plan(features: Sequence[Feature]) -> list[list[Piece]]:
    return plan_messages((len(feature.ids), feature.table.row_bytes()) for feature in features)


def _request(
    connection: Connection, features: Sequence[Feature], pieces: list[Piece], step: int | None
) -> embank_pb2.UpdateRequest:
    request = embank_pb2.UpdateRequest(**connection.scope)
    if step is not None:
        with checking(features[0].table.name, f"the step {step!r}"):
            request.step = operator.index(step)
    for index, run in pieces:
        table, ids, gradients, learning_rate = features[index]
        request.features.add(
            table=table.ref,
            ids=ids[run].tobytes(),
            gradients=gradients[run].tobytes(),
            learning_rate=learning_rate,
        )
    return request


def _join_by_table(connection: Connection, features: Sequence[Feature]) -> list[Feature]:
    """One checked feature for each table, which can be cut anywhere and still make one step."""
    groups: dict[str, list[Feature]] = {}
    for feature in features:
        feature.table.check_range(feature.ids)
        feature.table.check_values("gradients", feature.gradients, feature.ids)
        groups.setdefault(feature.table.name, []).append(feature)
    joined = []
    for group in groups.values():
        table, _, _, rate = group[0]
        # An update without ids or a step changes nothing, and has the table and the rate checked.
        connection.update(_request(connection, group, [(0, slice(0))], None), first=True)
        ids = np.concatenate([feature.ids for feature in group])
        gradients = np.concatenate([feature.gradients for feature in group])
        request = embank_pb2.DescribeTableRequest(**connection.scope, table=table.ref)
        info = connection.call("DescribeTable", request, embank_pb2.TableInfo)
        if info.definition.optimizer.sum_duplicates:
            ids, gradients = _sum_duplicates(ids, gradients)
        joined.append(Feature(table, ids, gradients, rate))
    return joined


def _sum_duplicates(ids: Ids, gradients: Floats) -> tuple[Ids, Floats]:
    """Sums in float32 and in order, as the server does, so the bits are the same."""
    distinct, first, places = np.unique(ids, return_index=True, return_inverse=True)
    if len(distinct) == len(ids):
        return ids, gradients
    sums = gradients[first]
    repeats = np.ones(len(ids), bool)
    repeats[first] = False
    with np.errstate(over="ignore"):
        np.add.at(sums, places[repeats], gradients[repeats])
    largest = np.finfo(np.float32).max
    return distinct, np.clip(sums, -largest, largest, out=sums)
