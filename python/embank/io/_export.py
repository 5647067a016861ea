"""What the exports of all formats share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any

import numpy as np

from embank.client import Client
from embank.errors import Error, FailedPrecondition, InvalidArgument
from embank.io._errors import listed, unusable
from embank.io._import import definition_of
from embank.io._locations import Location
from embank.io._requests import SLOTS, Export, Report
from embank.io._source import Batch, Record
from embank.io._tensors import Array
from embank.table import Table


@dataclasses.dataclass
class Exported:
    """A table, with the slots that the flags allow for and the keys that they give."""

    table: Table
    slots: tuple[str, ...]
    given: Mapping[str, str]
    report: Report

    def record(self, keys: Mapping[str, str]) -> Record:
        return Record(
            self.table.client.namespace, definition_of(self.table), self.report.step, dict(keys)
        )

    def chunks(self, request: Export) -> Iterator[Batch]:
        expected, self.report.rows = self.report.rows, 0
        for chunk in self.table.retrieve_chunks():
            yield chunk
            self.report.rows += len(chunk["ids"])
            request.progress(f"exporting: {self.report.rows:,} of {expected:,} rows")


def open_tables(client: Client, request: Export) -> list[Exported]:
    opened = []
    for name, given in request.tables.items():
        table = client.table(name)
        state = table.describe()
        if state.partial_loads:
            raise FailedPrecondition(
                f"table {name!r} has a load that has not finished ({state.partial_loads[0]}); wait "
                "for it, or repeat it"
            )
        report = Report(table=name, rows=table.vocabulary_size or state.size, step=state.step)
        slots = () if request.weights_only or request.dtype != "float32" else table.slots
        if table.slots and not slots and not request.weights_only:
            report.notes.append(
                f"the {' and '.join(table.slots)} are left out; only float32 keeps them"
            )
        for slot in given.keys() - {"parameters", "ids", *slots}:
            raise InvalidArgument(f"the export of table {name!r} has no {slot}; leave that out")
        opened.append(Exported(table, slots, given, report))
    return opened


def check_flags(location: Location, request: Export, dtypes: Sequence[str]) -> None:
    flags = {
        "--shards": request.shards,
        "--tokens": request.tokens,
        "--since-step": request.since_step,
    }
    for flag in (flag for flag, value in flags.items() if value is not None):
        raise InvalidArgument(f"{location} cannot be written with {flag}; leave that out")
    if request.dtype not in dtypes:
        raise InvalidArgument(f"{location} cannot hold {request.dtype}; use {' or '.join(dtypes)}")


def check_keys(keys: Sequence[str]) -> None:
    for key in keys:
        if not key or keys.count(key) > 1:
            raise InvalidArgument(
                f"the key {key!r} is empty or taken; give another with --tensor KEY"
            )


def confirm_replacing(
    location: Location, read_records: Callable[[], list[Record]], client: Client, request: Export
) -> None:
    """Asks, unless it has nothing but an earlier export of these tables."""
    try:
        records = read_records()
    except Error:
        records = []
    held = {(record.namespace, record.definition.name) for record in records}
    if not held or not held <= {(client.namespace, name) for name in request.tables}:
        contents = (
            f"holds the tables {listed(sorted(n for _, n in held))}" if held else "is no export"
        )
        request.confirm(f"replace {location}, which {contents}")


def check_slots_fit(file: object, one: Exported, roles: Mapping[str, str]) -> None:
    """For an export into tensors that exist."""
    for slot in SLOTS:
        if slot in roles and slot not in one.slots:
            raise unusable(
                file,
                f"{roles[slot]!r} holds {slot}, which the export of table {one.table.name!r} "
                "lacks; pass --weights-only to leave the file's slots as they are",
            )
        if slot in one.slots and slot not in roles:
            one.report.notes.append(
                f"the file has no place for the {slot} of table {one.table.name!r}"
            )


def rounded(table: Table, values: Array, dtype: np.dtype[Any]) -> Array:
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore"):
        result = values.astype(dtype)
    if not (finite := np.isfinite(result)).all():
        raise FailedPrecondition(
            f"table {table.name!r} has the value {values[~finite][0]:g}, which is out of range for "
            f"{dtype.name}; export it as float32"
        )
    return result


def highest_step(tables: Sequence[Exported]) -> int:
    return max(one.report.step or 0 for one in tables)


def summarize(tables: Sequence[Exported], request: Export, location: Location) -> Report:
    reports = [one.report for one in tables]
    for report in reports:
        report.files = [str(location)]
        place = f"{'into' if request.into else 'to'} {location}"
        report.summary = f"exported {report.rows} rows of table {report.table!r} {place}"
    if len(reports) == 1:
        return reports[0]
    notes = [note for report in reports for note in report.notes]
    summary = "\n".join(report.summary for report in reports)
    return Report(summary, files=[str(location)], notes=notes, tables=reports)


class Background:
    """Runs one task at a time in a thread, so that a block is written while the next one comes."""

    def __init__(self) -> None:
        self._thread = futures.ThreadPoolExecutor(1, "embank export")
        self._task: futures.Future[object] | None = None

    def __enter__(self) -> Background:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._thread.shutdown()
        if kind is None:
            self.wait()

    def run(self, task: Callable[..., object], *arguments: object) -> None:
        self.wait()
        self._task = self._thread.submit(task, *arguments)

    def wait(self) -> None:
        if self._task is not None:
            self._task.result()
