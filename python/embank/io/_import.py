"""The import. It reads the file twice: once to check it, and once to send it as one load."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from embank import _streams, _update, optimizers
from embank._batching import MAX_IDS, PAYLOAD_BYTES
from embank._values import FLOAT, ID, Schema
from embank.client import Client
from embank.errors import AlreadyExists, Error, FailedPrecondition, InvalidArgument, NotFound
from embank.io._errors import reading, unusable
from embank.io._locations import Location
from embank.io._requests import Import, Report
from embank.io._source import Batch, Source
from embank.table import Table, TableState
from embank.v1 import embank_pb2, table_pb2

_MOST_DIM = 4096
_LARGEST_WEIGHT = {
    table_pb2.TableDefinition.FLOAT16: 65504.0,
    table_pb2.TableDefinition.BFLOAT16: float.fromhex("0x1.fep127"),
}
# A guess at the ids is checked on this many rows.
_MOST_COMPARED_IDS = 2**22


@dataclasses.dataclass
class _Summary:
    """What the first pass has found."""

    rows: int = 0
    in_order: bool = True  # Row i has id i.


def import_source(client: Client, file: Location, source: Source, request: Import) -> Report:
    report = Report(table=request.table, files=[str(file)], keys=source.keys, notes=source.notes)
    existing = _find_existing(client, request)
    state = None if existing is None else existing.describe()
    definition = (
        _new_definition(file, source, request, report)
        if existing is None
        else definition_of(existing)
    )
    schema = _schema_of(definition)
    _check_fit(file, source, schema, request, report)
    discards = request.replace and state is not None and bool(state.size or state.partial_loads)
    if discards and state is not None and state.size:
        request.confirm(f"replace the {state.size} rows of table {request.table!r}")

    summary = _check_rows(file, source, schema, _LARGEST_WEIGHT.get(definition.storage), request)
    if source.is_numbered:
        _check_row_count(file, summary.rows, schema, request)
        if existing is None:
            definition.vocabulary_size = summary.rows
    size = _schema_of(definition).vocabulary_size
    is_whole = summary.in_order and summary.rows == size

    def fill(table: Table) -> None:
        _bring_step(table, source.step, report)
        _send(file, source, table, summary.rows, is_whole, request)

    if discards:
        table = _replace(client, definition, fill)
    else:
        table = existing or client._create(definition)
        try:
            fill(table)
        except Error as error:
            raise _after_failure(error, table, existing is None, request) from None
    _describe_result(report, table, summary.rows, state)
    return report


def definition_of(table: Table) -> table_pb2.TableDefinition:
    return table._info().definition


def _replace(
    client: Client, definition: table_pb2.TableDefinition, fill: Callable[[Table], None]
) -> Table:
    """Fills a draft, which then takes the table's place in one step."""
    info = client._define(definition, "DRAFT")
    if not info.line:
        raise FailedPrecondition("the server cannot replace a table in one step; upgrade it")
    draft = Table(client, info)
    try:
        fill(draft)
    except Error as error:
        with contextlib.suppress(Error):
            draft.drop()
        raise type(error)(
            f"{error}; table {definition.name!r} is as it was, so repeat the import"
        ) from None
    request = embank_pb2.ReplaceTableRequest(**client._connection.scope, line=info.line)
    return client._handle(client._connection.call("ReplaceTable", request, embank_pb2.TableInfo))


def _find_existing(client: Client, request: Import) -> Table | None:
    try:
        table = client.table(request.table)
    except NotFound:
        return None
    state = table.describe()
    if state.size and not (request.replace or request.merge):
        unfinished = ", and a load that did not finish" if state.partial_loads else ""
        raise AlreadyExists(
            f"table {table.name!r} has {state.size} rows already{unfinished}; pass --replace to "
            "discard them, or --merge to write over those that the file has too"
        )
    return table


def _new_definition(
    file: Location, source: Source, request: Import, report: Report
) -> table_pb2.TableDefinition:
    if not 1 <= source.dim <= _MOST_DIM:
        raise unusable(file, f"its rows have {source.dim} values; a table has 1 to {_MOST_DIM}")
    definition = table_pb2.TableDefinition(dim=source.dim, vocabulary_size=source.vocabulary_size)
    if source.definition is not None:
        definition.CopyFrom(source.definition)
    else:
        optimizer = source.optimizer or _optimizer_with(source)
        definition.optimizer.CopyFrom(optimizers.to_proto(optimizer))
        defaults = vars(type(optimizer)())
        settings = ", ".join(
            f"{name}={value!r}"
            for name, value in vars(optimizer).items()
            if name == "learning_rate" or value != defaults[name]
        )
        report.notes.append(
            f"the new table has {type(optimizer).__name__}({settings}); if the job's optimizer "
            "differs, call set_optimizer, or create the table before importing"
        )
    definition.name = request.table
    return definition


def _optimizer_with(source: Source) -> optimizers.Optimizer:
    slots = source.slot_widths
    if "linears" in slots:
        return optimizers.FTRL()
    if "velocities" in slots:
        return optimizers.Adam()
    if "momenta" in slots:
        return optimizers.AdagradMomentum() if "accumulators" in slots else optimizers.Momentum()
    if "accumulators" not in slots:
        return optimizers.SGD()
    return (
        optimizers.Adagrad() if slots["accumulators"] == source.dim else optimizers.RowwiseAdagrad()
    )


def _schema_of(definition: table_pb2.TableDefinition) -> Schema:
    """The table need not exist yet."""
    slots = {
        "adagrad": ["accumulators"],
        "rowwise_adagrad": ["accumulators"],
        "ftrl": ["accumulators", "linears"],
        "adam": ["momenta", "velocities"],
        "momentum": ["momenta"],
        "adagrad_momentum": ["accumulators", "momenta"],
    }.get(definition.optimizer.WhichOneof("kind") or "sgd")
    return Schema(embank_pb2.TableInfo(definition=definition, slots=slots))


def _check_fit(
    file: Location, source: Source, table: Schema, request: Import, report: Report
) -> None:
    if source.dim != table.dim:
        raise unusable(
            file,
            f"its rows have {source.dim} values, but table {table.name!r} has dim {table.dim}; "
            "import into a new table, or drop this one first",
        )
    if source.vocabulary_size is not None:
        _check_row_count(file, source.vocabulary_size, table, request)
    for slot, width in source.slot_widths.items():
        if slot not in table.slots or width != table.width(slot):
            raise unusable(
                file,
                f"it has {slot} of width {width}, which the optimizer of table {table.name!r} "
                f"lacks (its slots: {', '.join(table.slots) or 'none'}); pass --weights-only, or "
                "import into a table with the file's optimizer",
            )
    for slot in table.slots:
        if slot not in source.slot_widths and not request.weights_only:
            report.notes.append(f"the file has no {slot}, so they start afresh")


def _check_row_count(file: Location, rows: int, table: Schema, request: Import) -> None:
    if rows == 0:
        raise unusable(file, "it has no rows to import")
    if (size := table.vocabulary_size) is not None and (
        rows > size or (rows < size and not request.merge)
    ):
        remedy = "pass --merge to load the first ids" if rows < size else "import into a new table"
        raise unusable(
            file,
            f"it has {rows} rows, but table {table.name!r} has a vocabulary of {size}; {remedy}",
        )


def _batches(file: Location, source: Source) -> Iterator[Batch]:
    """With ids, and with float32 values."""
    done = 0
    with reading(file):
        for batch in source.batches():
            count = len(batch["parameters"])
            with np.errstate(over="ignore"):
                own = {
                    n: v if n == "ids" else v.astype(FLOAT, copy=False) for n, v in batch.items()
                }
            if source.is_numbered:
                own["ids"] = np.arange(done, done + count, dtype=ID)
            done += count
            if count:
                yield own


def _check_rows(
    file: Location, source: Source, table: Schema, largest: float | None, request: Import
) -> _Summary:
    """Puts every row through the checks that the server will make."""
    summary = _Summary()
    first_ids = []
    for batch in _batches(file, source):
        ids = batch.pop("ids")
        try:
            if not source.is_numbered:
                table.check_range(ids)
            for name, values in batch.items():
                table.check_values(name, values, ids)
            if largest is not None and (found := abs(batch["parameters"]).max()) > largest:
                raise table.invalid(
                    f"its storage ends at {largest:g}, and a weight is {found:g}; use float32"
                )
        except InvalidArgument as error:
            raise unusable(file, str(error)) from None
        if source.guessed_ids is not None and summary.rows < _MOST_COMPARED_IDS:
            first_ids.append(ids.copy())
        summary.in_order &= np.array_equal(ids, np.arange(summary.rows, summary.rows + len(ids)))
        summary.rows += len(ids)
        request.progress(f"checking: {summary.rows:,} rows")
    if first_ids and not np.diff(np.sort(np.concatenate(first_ids))).all():
        raise unusable(
            file,
            f"{source.guessed_ids!r} looks like the rows' ids, but its values repeat; name the ids "
            "with --ids KEY, or pass --no-tokens to number the rows from 0",
        )
    return summary


def _bring_step(table: Table, step: int | None, report: Report) -> None:
    """An update with no rows sets the step. It goes first, so the rows count as of that step."""
    if not step:
        return
    if (own := table.step or 0) > step:
        report.notes.append(f"the file is of step {step}, but the table keeps its step {own}")
        return
    # A replica's update would wait for the other replicas.
    with contextlib.closing(table._connection.another(replica=None)) as alone:
        nothing = np.zeros(0, ID), np.zeros((0, table.dim), FLOAT)
        _update.Update(alone, [_update.Feature.of(table._schema, *nothing, rate=1)], step).run()
    report.step = step


def _send(
    file: Location, source: Source, table: Table, rows: int, is_whole: bool, request: Import
) -> None:
    schema = table._schema
    row_bytes = ID.itemsize + FLOAT.itemsize * sum(map(schema.width, schema.tensors))
    length = min(PAYLOAD_BYTES // row_bytes, MAX_IDS)
    messages: Iterator[embank_pb2.Rows] = iter(())
    failures: list[BaseException] = []

    def message(index: int) -> embank_pb2.Rows:
        """gRPC calls this in a thread of its own, and from 0 again for a retry."""
        nonlocal messages
        if index == 0:
            messages = _messages(file, source, rows, length, is_whole)
        try:
            request.progress(f"importing: {index * length:,} of {rows:,} rows")
            return next(messages)
        except Exception as error:
            failures.append(error)
            raise

    if rows:
        partition = embank_pb2.Partition(num_shards=1) if is_whole else None
        header = embank_pb2.LoadRequest.Header(**table._address(), partition=partition, rows=rows)
        try:
            _streams.load(table._connection, header, -(-rows // length), message)
        except Error as error:
            raise (failures[-1] if failures else error) from None


def _messages(
    file: Location, source: Source, rows: int, length: int, is_whole: bool
) -> Iterator[embank_pb2.Rows]:
    """Each but the last has `length` rows, however the file is cut."""
    parts: list[Batch] = []
    held = 0
    for batch in _batches(file, source):
        start, count = 0, len(batch["ids"])
        while start < count and rows:
            taken = min(count - start, min(length, rows) - held)
            parts.append({name: values[start : start + taken] for name, values in batch.items()})
            start, held = start + taken, held + taken
            if held == min(length, rows):
                joined = {
                    name: b"".join(np.ascontiguousarray(part[name]).data for part in parts)
                    for name in batch
                }
                ids, weights = joined.pop("ids"), joined.pop("parameters")
                rows, held, parts = rows - held, 0, []
                yield embank_pb2.Rows(
                    ids=None if is_whole else ids, parameters=weights, slots=joined
                )
    raise unusable(file, "it has changed since it was checked")


def _after_failure(error: Error, table: Table, is_new: bool, request: Import) -> Error:
    """Drops a new table that got no rows, or else says what is left behind."""
    with contextlib.suppress(Error):
        state = table.describe()
        if not state.partial_loads:
            if is_new and not state.size:
                table.drop()
            return error
    return type(error)(
        f"{error}; table {table.name!r} is listed as partial if any rows reached it, so repeat the "
        f"import with {'--merge' if request.merge else '--replace'}"
    )


def _describe_result(report: Report, table: Table, rows: int, before: TableState | None) -> None:
    after = table.describe()
    if after.size < rows:
        report.notes.append(
            f"{rows - after.size} rows repeat an earlier token or id; the last row of each was kept"
        )
    report.rows = rows
    report.summary = (
        f"imported {rows} rows of dim {table.dim} into {'' if before else 'the new '}table "
        f"{table.name!r}{f', at step {report.step}' if report.step else ''}"
    )
