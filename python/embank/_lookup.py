"""Lookups in many tables, in as few messages as they fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from embank._batching import plan_messages
from embank._connection import Connection
from embank._values import ENCODINGS, FLOAT, INT8, Keys, Schema, checking
from embank.quantization import Quantized
from embank.v1 import embank_pb2

Found = NDArray[np.bool_]


class Feature:
    """Ids of one table, and once `run` has returned, what they yield."""

    def __init__(
        self, table: Schema, ids: Keys, default: ArrayLike | None, dtype: DTypeLike, *, find: bool
    ) -> None:
        self.table = table
        array = table.ids(ids)
        self.ids = array.reshape(-1)
        self._shape = array.shape
        with checking(table.name, f"the dtype {dtype!r}"):
            dtype = np.dtype(dtype)
        if dtype not in ENCODINGS:
            raise table.invalid(f"dtype is {dtype}; use float32, bfloat16, float16 or int8")
        self._options: dict[str, Any] = {"encoding": ENCODINGS[dtype], "report_found": find}
        if default is not None:
            values = table.floats("default values", default)
            if values.shape not in ((), (1,), (table.dim,)):
                raise table.invalid(
                    f"the default has shape {values.shape}; pass a number, or {table.dim} of them"
                )
            self._options["default_value"] = values.reshape(-1).tolist()
        self._rows: NDArray[Any] = np.empty((array.size, table.dim), dtype)
        self._extras: dict[str, NDArray[Any]] = {}
        if find:
            self._extras["found"] = np.empty(array.size, bool)
        if dtype == INT8:
            self._extras["scales"] = np.empty(array.size, FLOAT)
            self._extras["zero_points"] = np.empty(array.size, INT8)

    @property
    def rows(self) -> Any:
        """An array of the dtype, or for int8 a Quantized."""
        rows = self._rows.reshape(*self._shape, self.table.dim)
        if rows.dtype != INT8:
            return rows
        return Quantized(rows, self._extra("scales"), self._extra("zero_points"))

    @property
    def found(self) -> Found:
        return self._extra("found")

    def ask(self, request: embank_pb2.LookupRequest, run: slice) -> None:
        request.features.add(table=self.table.ref, ids=self.ids[run].tobytes(), **self._options)

    def take(self, response: embank_pb2.LookupResponse, index: int, run: slice) -> None:
        values = np.frombuffer(response.rows[index], self._rows.dtype)
        self._rows[run] = values.reshape(-1, self.table.dim)
        for name, array in self._extras.items():
            array[run] = np.frombuffer(getattr(response.extras[index], name), array.dtype)

    def _extra(self, name: str) -> NDArray[Any]:
        return self._extras[name].reshape(self._shape)


def run(connection: Connection, features: Sequence[Feature]) -> None:
    for pieces in plan_messages((len(f.ids), f.table.row_bytes()) for f in features):
        request = embank_pb2.LookupRequest(**connection.scope)
        for feature, rows in pieces:
            features[feature].ask(request, rows)
        response = connection.call("Lookup", request, embank_pb2.LookupResponse)
        for index, (feature, rows) in enumerate(pieces):
            features[feature].take(response, index, rows)
