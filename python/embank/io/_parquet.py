"""Parquet: one file, or a folder of parts as Spark writes them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from embank._values import FLOAT
from embank.io._columns import ColumnFile
from embank.io._errors import reading, unusable
from embank.io._locations import BLOCK_BYTES, Location
from embank.io._source import Record
from embank.io._tensors import rows_in

RECORD_KEY = b"embank.tables"


class ParquetFile(ColumnFile):
    def __init__(self, location: Location) -> None:
        self._parts = _parts(location)
        rows, sample = 0, None
        for part in self._parts:
            with _opened(part) as file:
                schema = file.schema_arrow
                if sample is not None and schema.names != sample.schema.names:
                    raise unusable(
                        part, f"its columns are not those of {self._parts[0]}; move it away"
                    )
                if not rows:
                    first = next(_batches(file, 16, None), None)
                    sample = pa.Table.from_batches([] if first is None else [first], schema)
                rows += file.metadata.num_rows
        super().__init__(location, sample, rows)
        self.record = next(iter(records_in(self._parts[0])), None)
        indexes = (self.sample.schema.pandas_metadata or {}).get("index_columns", [])
        self._range = next((index for index in indexes if isinstance(index, dict)), None)
        if len(indexes) == 1 and self._range is None and indexes[0] in self.types:
            self.index = indexes[0]

    def first_id(self) -> tuple[int, int] | None:
        """pandas saves evenly spaced ids as a range in its metadata."""
        if self._range is None or len(self._parts) > 1:
            return None
        ids = range(self._range["start"], self._range["stop"], self._range["step"])
        return None if ids == range(len(ids)) or len(ids) != self.rows else (ids.start, ids.step)

    def read(self, numbers: Sequence[str], others: Sequence[str], width: int) -> Iterator[Any]:
        rows = rows_in(BLOCK_BYTES, width + 2, FLOAT)
        names = list(dict.fromkeys([*numbers, *others]))
        for part in self._parts:
            with _opened(part, buffer_size=max(BLOCK_BYTES // len(names), 2**14)) as file:
                yield from _batches(file, rows, names)


def records_in(location: Location) -> list[Record]:
    with _opened(location) as file:
        return Record.read_all((file.schema_arrow.metadata or {}).get(RECORD_KEY), location)


def _batches(file: Any, rows: int, columns: list[str] | None) -> Iterator[Any]:
    if file.metadata.num_rows:  # Older releases of Arrow fail on a file with none.
        yield from file.iter_batches(rows, columns=columns, use_threads=False)


def _parts(location: Location) -> list[Location]:
    if location.size() is not None:
        return [location]
    if "_delta_log" in location.entries().folders:
        raise unusable(location, "a Delta table keeps parts with old rows; write it out as Parquet")
    # Writers keep their own files, and unfinished parts, under such names.
    paths = [p for p in location.walk() if not any(n.startswith((".", "_")) for n in p.split("/"))]
    paths = [path for path in paths if path.endswith((".parquet", ".pq"))] or paths
    if not paths:
        raise unusable(location, "there is no such file, nor a folder of parts; check the path")
    return [location / path for path in sorted(paths, key=_in_natural_order)]


def _in_natural_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", path)]


@contextlib.contextmanager
def _opened(part: Location, buffer_size: int = 2**16) -> Iterator[Any]:
    with reading(part), part.open() as file:
        yield pq.ParquetFile(
            file, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True
        )
