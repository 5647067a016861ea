"""Updates of many tables, in as few messages as they fit."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embank._batching import Piece, plan_messages
from embank._connection import Connection
from embank._values import ENCODINGS, FLOAT, Ids, Keys, Schema, checking
from embank.v1 import embank_pb2


class Feature(NamedTuple):
    """Gradients for one table, in the type in which they travel."""

    table: Schema
    ids: Ids
    gradients: NDArray[Any]
    learning_rate: float | None

    @staticmethod
    def of(table: Schema, ids: Keys, gradients: ArrayLike, rate: float | None) -> Feature:
        array = table.ids(ids)
        with checking(table.name, f"the learning_rate {rate!r}"):
            rate = None if rate is None else float(rate)
        values = table.floats("gradients", gradients, narrow=True)
        return Feature(table, array.reshape(-1), table.rows("gradients", values, array.shape), rate)


def run(
    connection: Connection,
    features: Sequence[Feature],
    step: int | None,
    rates_by_tag: ArrayLike | None = None,
) -> None:
    def send(features: Sequence[Feature], pieces: list[Piece], *, first: bool) -> None:
        request = _request(connection, features[0].table, step, rates_by_tag)
        for index, rows in pieces:
            table, ids, gradients, learning_rate = features[index]
            request.features.add(
                table=table.ref,
                ids=ids[rows].tobytes(),
                gradients=gradients[rows].tobytes(),
                encoding=ENCODINGS[gradients.dtype],
                learning_rate=learning_rate,
            )
        connection.update(request, first=first)

    messages = _plan(features)
    if len(messages) > 1:
        features = _join_by_table(connection, features)
        # An update without ids has every table, its rate and the step checked before a row changes.
        send(features, [(index, slice(0)) for index in range(len(features))], first=True)
        messages = _plan(features)
    for pieces in messages:
        send(features, pieces, first=pieces is messages[0])


def _plan(features: Sequence[Feature]) -> list[list[Piece]]:
    return plan_messages((len(feature.ids), feature.table.row_bytes()) for feature in features)


def _request(
    connection: Connection, blamed: Schema, step: int | None, rates_by_tag: ArrayLike | None
) -> embank_pb2.UpdateRequest:
    request = embank_pb2.UpdateRequest(**connection.scope)
    if step is not None:
        with checking(blamed.name, f"the step {step!r}"):
            request.step = operator.index(step)
    if rates_by_tag is not None:
        request.learning_rates.extend(
            blamed.floats("learning_rates", rates_by_tag).ravel().tolist()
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
        table, _, first, rate = group[0]
        alike = all(feature.gradients.dtype == first.dtype for feature in group)
        ids = np.concatenate([feature.ids for feature in group])
        gradients = np.concatenate([f.gradients for f in group], dtype=None if alike else FLOAT)
        request = embank_pb2.DescribeTableRequest(**connection.scope, table=table.ref)
        info = connection.call("DescribeTable", request, embank_pb2.TableInfo)
        if info.definition.optimizer.sum_duplicates:
            ids, gradients = _sum_duplicates(ids, gradients)
        joined.append(Feature(table, ids, gradients, rate))
    return joined


def _sum_duplicates(ids: Ids, gradients: NDArray[Any]) -> tuple[Ids, NDArray[Any]]:
    """Sums in float32 and in order, as the server does, so the bits are the same."""
    distinct, first, places = np.unique(ids, return_index=True, return_inverse=True)
    if len(distinct) == len(ids):
        return ids, gradients
    gradients = gradients.astype(FLOAT, copy=False)
    sums = gradients[first]
    repeats = np.ones(len(ids), bool)
    repeats[first] = False
    with np.errstate(over="ignore"):
        np.add.at(sums, places[repeats], gradients[repeats])
    largest = np.finfo(np.float32).max
    return distinct, np.clip(sums, -largest, largest, out=sums)
