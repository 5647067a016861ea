"""CSV, with or without a header, and perhaps gzipped."""

from __future__ import annotations

import contextlib
import csv
import decimal
import functools
import gzip
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from embank.io._columns import VECTOR_AS_TEXT, ColumnFile
from embank.io._errors import unusable
from embank.io._locations import BLOCK_BYTES, Location
from embank.io._requests import Tokens

_SAMPLE_BYTES = 2**20
_SAMPLE_ROWS = 1000
_DELIMITERS = ";\t|,"
_INTEGER = re.compile(r"[+-]?[0-9]+")
_NUMBER = re.compile(r"(?i)[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?|nan|inf)")
# The name of a first column that has none. pandas writes its index so.
_FIRST = "first column"


class CsvFile(ColumnFile):
    """The first rows decide the delimiter, the header and the type of each column."""

    def __init__(self, location: Location, tokens: Tokens | None) -> None:
        self.location = location
        self._delimiter, rows = self._first_rows()
        self._has_header = _is_header(rows)
        names = self._header(rows.pop(0)) if self._has_header else self._made_up(rows, tokens)
        if not rows:
            raise unusable(location, "it has no rows to import")
        if _has_no_values(rows[0]) and not all(map(_has_no_values, rows)):
            raise self._not_a_table("its second row has no numbers")
        cells = [[row[index] for row in rows if row[index]] for index in range(len(names))]
        self._cells = dict(zip(names, cells, strict=True))
        numbers = [cell for column in cells for cell in column if _NUMBER.fullmatch(cell)]
        has_commas = self._delimiter != "," and any("," in cell for cell in numbers)
        self._decimal_point = "," if has_commas else "."
        super().__init__(location, pa.table([_sample(c) for c in cells], names=names), None)
        self.index = _FIRST if names[0] == _FIRST else None

    def tokens_of(self, column: str) -> Tokens:
        cells = self._cells[column]
        whole = [cell for cell in cells if _is_whole(cell)]
        if 2 * len(whole) <= len(cells) and not all(map(_NUMBER.fullmatch, cells)):
            return "text"
        for cell in cells:
            if not _is_whole(cell) or re.match(r"\+|0[0-9]", cell):
                raise unusable(
                    self.location,
                    f"{column!r} has {cell!r}, so it is unclear whether its ids are integers or "
                    "text; pass --integer-tokens or --text-tokens, or name others with --ids KEY",
                )
        return "integer"

    def read(self, numbers: Sequence[str], others: Sequence[str], width: int) -> Iterator[Any]:
        types = dict.fromkeys(numbers, pa.float32()) | dict.fromkeys(others, pa.string())
        options = {
            "read_options": pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=BLOCK_BYTES,
                column_names=list(self.types),
                skip_rows_after_names=int(self._has_header),
            ),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            "convert_options": pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                strings_can_be_null=True,
                decimal_point=self._decimal_point,
            ),
        }
        with self._open() as file:
            try:
                for batch in pyarrow.csv.open_csv(file, **options):
                    if batch.column(0).null_count:  # Spreadsheets save rows of empty cells.
                        batch = batch.filter(
                            functools.reduce(pc.or_, map(pc.is_valid, batch.columns))
                        )
                    yield batch
            except pa.ArrowInvalid as error:
                raise self._not_a_table(str(error)[:300]) from None

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        with self.location.open() as file:
            is_gzip = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield gzip.GzipFile(fileobj=file, mode="rb") if is_gzip else file

    def _first_rows(self) -> tuple[str, list[list[str]]]:
        with self._open() as file:
            start = file.read(_SAMPLE_BYTES)
        if b"\0" in start:
            raise unusable(self.location, "it is not UTF-8 text; save it as CSV in UTF-8")
        text = start.decode("utf-8-sig", errors="replace")
        parsed = {}
        for delimiter in _DELIMITERS:
            rows = _split(text, delimiter)
            parsed[delimiter] = rows = rows[:-1] if len(start) == _SAMPLE_BYTES else rows
            if len({len(row) for row in rows}) == 1 and len(rows[0]) > 1:
                return delimiter, rows
        rows = max(parsed.values(), key=lambda rows: sum(map(len, rows)))
        for number, row in enumerate(rows, 1):
            if len(row) != len(rows[0]):
                raise self._not_a_table(
                    f"row {number} has {len(row)} cells, and the first row has {len(rows[0])}"
                )
        if not rows:
            raise unusable(self.location, "it has no rows to import")
        return ",", rows

    def _header(self, cells: list[str]) -> list[str]:
        cells[0] = cells[0].lstrip("# ")  # As numpy.savetxt writes a header.
        if cells[0] in ("", "Unnamed: 0"):
            cells[0] = _FIRST
        return [cell or "unnamed" + "'" * index for index, cell in enumerate(cells)]

    def _made_up(self, rows: Sequence[Sequence[str]], tokens: Tokens | None) -> list[str]:
        """Names for a file with no header, whose first column may have ids or values."""
        first = [row[0] for row in rows]
        has_ids = tokens in ("integer", "text") or not all(map(_NUMBER.fullmatch, first))
        if tokens is None and not has_ids and all(map(_is_whole, first)):
            others = [cell for row in rows for cell in row[1:]]
            has_ids = all(map(_INTEGER.fullmatch, first)) and not all(map(_is_whole, others))
            if not has_ids:
                raise unusable(
                    self.location,
                    "it has no header, and its first column may hold ids or values; pass "
                    "--integer-tokens or --no-tokens",
                )
        names = [f"column {number}" for number in range(1, len(rows[0]) + 1)]
        return [_FIRST, *names[1:]] if has_ids else names

    def _not_a_table(self, problem: str) -> Exception:
        return unusable(
            self.location,
            f"{problem}; it must be whole and in UTF-8, with at most a header above its rows",
        )


def _split(text: str, delimiter: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    stripped = ([cell.strip() for cell in row] for row in rows)
    try:
        return list(itertools.islice(filter(any, stripped), _SAMPLE_ROWS))
    except csv.Error:
        return []


def _is_header(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row names columns of numbers, or numbers them as pandas does."""
    first = rows[0]
    numbers = [cell for cell in first if _NUMBER.fullmatch(cell)]
    if len(numbers) > 1 and numbers[0] in ("0", "1"):
        counted = [str(int(numbers[0]) + index) for index in range(len(numbers))]
        if numbers == counted:
            return True
    return _has_no_values(first)


def _has_no_values(row: Sequence[str]) -> bool:
    return not any(_NUMBER.fullmatch(cell) or VECTOR_AS_TEXT.fullmatch(cell) for cell in row)


def _is_whole(cell: str) -> bool:
    """Whether it is an integer with all its digits, which a spreadsheet's 1.2E+11 is not."""
    if not _NUMBER.fullmatch(cell):
        return False
    number = decimal.Decimal(cell.replace(",", "."))
    exponent = number.as_tuple().exponent
    return isinstance(exponent, int) and exponent <= 0 and number == number.to_integral_value()


def _sample(cells: Sequence[str]) -> Any:
    """One value, of the column's type."""
    if not cells or not all(map(_NUMBER.fullmatch, cells)):
        return pa.array([next(iter(cells), None)], pa.string())
    return pa.array([0], pa.int64() if all(map(_INTEGER.fullmatch, cells)) else pa.float32())
