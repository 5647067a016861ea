"""The bytes in which a model keeps the tables' gradients of a step that is still accumulating."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from embank._anchors.sums import Piece
from embank.bags import Bags, CheckedBags
from embank.table import Table


class Held(NamedTuple):
    """A gradient that waits for the end of its step.

    Attributes:
        replica: Which of this process's replicas has computed it.
    """

    replica: int
    table: str
    piece: Piece


class Unfinished(NamedTuple):
    """What one worker held when it had seen `position` batches."""

    position: int
    worker: int
    held: list[Held]

    def pack(self, tables: Mapping[str, Table]) -> bytes:
        arrays: dict[str, Any] = {}
        entries = []
        for index, (replica, name, (keys, rows)) in enumerate(self.held):
            fields: dict[str, Any] = {"ids": keys}
            if isinstance(keys, Bags):
                fields = CheckedBags.of(tables[name]._schema, keys)._asdict()
            entries.append((replica, name, fields.pop("combiner", None)))
            fields["rows"] = rows
            arrays |= {f"{key}{index}": one for key, one in fields.items() if one is not None}
        file = io.BytesIO()
        np.savez(file, contents=json.dumps([self.position, self.worker, entries]), **arrays)
        return file.getvalue()

    @staticmethod
    def unpack(data: bytes) -> Unfinished:
        with np.load(io.BytesIO(data)) as arrays:
            position, worker, entries = json.loads(arrays["contents"].item())
            held = []
            for index, (replica, name, combiner) in enumerate(entries):
                keys = arrays[f"ids{index}"]
                if combiner is not None:
                    weights = arrays.get(f"weights{index}")
                    keys = Bags(keys, arrays[f"offsets{index}"], combiner=combiner, weights=weights)
                held.append(Held(replica, name, Piece(keys, arrays[f"rows{index}"])))
        return Unfinished(position, worker, held)
