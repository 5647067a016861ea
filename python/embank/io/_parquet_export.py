"""Writes a table as Parquet: a column of ids, and a column of vectors for each tensor."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from embank.client import Client
from embank.errors import InvalidArgument
from embank.io import _export, _parquet
from embank.io._locations import Location
from embank.io._requests import Export, Report
from embank.io._source import Record
from embank.io._tensors import dtype_named

_ROW_GROUP_BYTES = 32 * 2**20


def export_parquet(client: Client, location: Location, request: Export) -> Report:
    _export.check_flags(location, request, ["float32", "float16"])
    if len(request.tables) > 1 or request.into or request.describes_stacks:
        raise InvalidArgument(
            f"{location} holds one plain table and nothing else; give one --table, and leave out "
            "--into, --spec and --chips"
        )
    (one,) = _export.open_tables(client, request)
    table, report, dtype = one.table, one.report, dtype_named(request.dtype)
    usual = {"ids": "id", "parameters": "embedding", **{slot: slot for slot in one.slots}}
    report.keys = usual | dict(one.given)
    _export.check_keys(list(report.keys.values()))
    if location.size():
        _export.confirm_replacing(location, lambda: _parquet.records_in(location), client, request)
    widths = {role: table._schema.width(role) for role in ("parameters", *one.slots)}
    value = pa.field("element", pa.from_numpy_dtype(dtype), nullable=False)
    types = [pa.int64(), *(pa.list_(value, width) for width in widths.values())]
    schema = pa.schema(
        [pa.field(key, kind, False) for key, kind in zip(report.keys.values(), types, strict=True)],
        {_parquet.RECORD_KEY: Record.write_all([one.record(report.keys)])},
    )
    # Floats hardly compress or repeat, and the attempt would take most of the time.
    options = {"compression": "none", "use_dictionary": False, "write_batch_size": 2**14}
    with (
        location.create() as file,
        pq.ParquetWriter(
            file, schema, write_statistics=schema.names[:1], write_page_checksum=True, **options
        ) as writer,
        _export.Background() as background,
    ):
        group: list[Any] = []
        held = 0
        for chunk in one.chunks(request):
            columns = [pa.array(chunk["ids"])]
            for role, kind in zip(widths, types[1:], strict=True):
                values = _export.rounded(table, chunk[role], dtype).reshape(-1)
                columns.append(pa.FixedSizeListArray.from_arrays(pa.array(values), type=kind))
            group.append(pa.record_batch(columns, schema=schema))
            held += group[-1].nbytes
            if held >= _ROW_GROUP_BYTES:
                background.run(writer.write_table, pa.Table.from_batches(group))
                group, held = [], 0
        if group:
            background.run(writer.write_table, pa.Table.from_batches(group))
    return _export.summarize([one], request, location)
