"""Reads clicks from MovieLens, Criteo's layout, or any table with a label column."""

from __future__ import annotations

import csv
import fileinput
import io
import itertools
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from click_layouts import (
    CRITEO_CATEGORIES,
    CRITEO_CATEGORY,
    CRITEO_COUNTS,
    Layout,
    key,
    recognize,
)
from clicks import Clicks, DataError, encode

_LEAST_CLICKED_RATING = 4
_QUANTILES = 32
_MISSING = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y"), "1"),
    **dict.fromkeys(("false", "f", "no", "n"), "0"),
}

_Examples = tuple[dict[str, "pd.Series[Any]"], NDArray[np.bool_]]


def read(path: Path, label: str | None = None, max_lines: int | None = None) -> Clicks:
    """Raises DataError, which names the file, for whatever it cannot read."""
    try:
        with fileinput.hook_compressed(path, "r", encoding="utf-8-sig") as file:
            lines = list(itertools.islice(file, max_lines))
        layout = recognize(path.name, lines, label)
        cells = _cells(lines, layout)
        readers = {"MovieLens": _movielens, "Criteo": _criteo, "table": _table}
        fields, labels = readers[layout.kind](cells.pop(layout.label), cells)
        return encode(f"{path} ({_describe(layout)})", fields, labels)
    except (DataError, csv.Error) as error:
        raise DataError(f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path}: byte {error.object[error.start]:#04x} is not UTF-8; save the file as CSV in "
            "UTF-8, and name it *.gz or *.bz2 if it is compressed"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{path}: {reason}; check the path, and that the file is whole") from None


def _describe(layout: Layout) -> str:
    return {
        "MovieLens": f"MovieLens, by GroupLens; a click is a rating of {_LEAST_CLICKED_RATING}+",
        "Criteo": "Criteo's layout",
        "table": f"label {layout.label!r}",
    }[layout.kind]


def _cells(lines: list[str], layout: Layout) -> pd.DataFrame:
    """The text of the named columns, indexed by line number, without blank rows."""
    width = len(layout.columns)
    rows = _rows(lines[layout.lines_above :], layout.lines_above + 1, layout.separator, width)
    cells = rows.fillna("").apply(lambda column: column.str.strip())
    filled, found = cells != "", rows.notna().sum(axis=1)
    if not (used := filled.any(axis=1)).any():
        raise DataError("the file has a header and no examples; add some")
    wrong = used & ((found < width) | filled.iloc[:, width:].any(axis=1))
    if wrong.any():
        line = wrong.idxmax()
        raise DataError(
            f"line {line}: expected {width} fields, found {found[line]}; correct or delete the "
            f"line, and put quotes around any value that contains {layout.separator!r}"
        )
    named = {name: cells[place][used] for place, name in enumerate(layout.columns) if name}
    return pd.DataFrame(named)


def _rows(lines: list[str], first_line: int, separator: str, width: int) -> pd.DataFrame:
    """At least `width` columns, with NaN where a row has ended, indexed by line number."""
    most_fields = max((line.count(separator) + 1 for line in lines), default=0)
    # After a blank line, pandas cannot take an overlong first row to begin with an index.
    text = io.StringIO("".join(["\n", *lines]))
    try:
        rows = pd.read_csv(
            text,
            engine="python",  # The others do not tell an absent field from an empty one.
            sep=separator,
            names=range(max(width, most_fields)),
            dtype=object,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).iloc[1:]
    except (csv.Error, pd.errors.ParserError) as error:
        parsed = text.getvalue()[: text.tell()]
        line = first_line - 1 + parsed.count("\n", 0, parsed.rfind('"'))
        raise DataError(
            f"line {line} or one above it: {error}; close each quoted field just before its "
            "separator, and double the quotes inside it"
        ) from None
    spans = pd.Series(1, rows.index)
    if len(rows) < len(lines):
        spans += rows.fillna("").apply(lambda column: column.str.count("\n")).sum(axis=1)
    return rows.set_axis(first_line + spans.cumsum() - spans)


def _movielens(rating: pd.Series[str], cells: pd.DataFrame) -> _Examples:
    stars = _numbers(rating)
    _require(rating, stars.between(0.5, 5), "a rating from 0.5 to 5")
    fields = {}
    for name in ("userId", "movieId"):
        _require(cells[name], ~_is_missing(cells[name]), "an id")
        fields[name] = _categories(cells[name])
    return fields, (stars >= _LEAST_CLICKED_RATING).to_numpy()


def _criteo(label: pd.Series[str], cells: pd.DataFrame) -> _Examples:
    labels = _labels(label)
    fields: dict[str, pd.Series[Any]] = {}
    for name in CRITEO_COUNTS:
        counts = _numbers(cells[name])
        _require(cells[name], _is_missing(cells[name]) | (counts % 1 == 0), "an integer")
        # Counts have long tails, so those above 2 are grouped by their squared logarithm.
        fields[name] = counts.mask(counts > 2, 2 + np.log(counts.clip(lower=1)) ** 2 // 1)
    for name in CRITEO_CATEGORIES:
        text = cells[name].mask(_is_missing(cells[name]), "")
        _require(text, (text == "") | text.str.fullmatch(CRITEO_CATEGORY), "8 hex digits")
        fields[name] = text.str.lower()
    return fields, labels


def _table(label: pd.Series[str], cells: pd.DataFrame) -> _Examples:
    labels = _labels(label)
    fields: dict[str, pd.Series[Any]] = {}
    for name in sorted(cells.columns, key=key):
        text, numbers = cells[name], _numbers(cells[name])
        if numbers[numbers % 1 > 0].nunique() > _QUANTILES:
            _require(text, _is_missing(text) | numbers.notna(), "a number, as other values are")
            fields[f"{name} (in quantiles)"] = (numbers.rank() - 1) * _QUANTILES // numbers.count()
        else:
            fields[name] = _categories(text)
    return fields, labels


def _labels(text: pd.Series[str]) -> NDArray[np.bool_]:
    numbers = _numbers(text.str.lower().replace(_TRUTH))
    # Beside zeros, -1 could as well mean "unknown".
    no = 0 if (numbers == 0).any() else -1
    _require(text, numbers.isin([1, no]), "a label (1 and 0, 1 and -1, true and false, yes and no)")
    return (numbers == 1).to_numpy()


def _categories(text: pd.Series[str]) -> pd.Series[str]:
    """Takes 19.0 for 19 as text, since a float cannot hold a 64-bit id."""
    return text.str.replace(r"^(-?\d+)[.,]0{1,2}$", r"\1", regex=True)


def _numbers(text: pd.Series[str]) -> pd.Series[float]:
    """NaN where there is none. The decimal mark is a point, unless some value shows a comma."""
    if text.str.contains(r"[^0-9.-]").any():
        text = text.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-").str.strip("$€£% ")
        comma = text.str.fullmatch(r"-?(?:0,\d+|[\d. ]+,(?:\d\d?|\d{4,}))").any()
        mark, group = (",", "[. ']") if comma else (".", "[, ']")
        grouped = text.str.fullmatch(rf"-?[1-9]\d?\d?(?:{group}\d\d\d)+(?:[{mark}]\d*)?")
        text = text.mask(grouped, text.str.replace(group, "", regex=True)).str.replace(mark, ".")
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    return numbers.where(np.isfinite(numbers))


def _is_missing(text: pd.Series[str]) -> pd.Series[bool]:
    return text.str.lower().isin(_MISSING)


def _require(text: pd.Series[str], valid: pd.Series[bool], expected: str) -> None:
    if len(wrong := text[~valid]):
        others = f" (and {len(wrong) - 1:,} more)" if len(wrong) > 1 else ""
        raise DataError(
            f"line {wrong.index[0]}, column {text.name!r}: {wrong.iloc[0][:60]!r} is not "
            f"{expected}; correct or delete this line{others}"
        )
