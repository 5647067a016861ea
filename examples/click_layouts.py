"""Tells from a file's first lines how the rest of it is laid out."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from clicks import DataError

CRITEO_COUNTS = tuple(f"I{n}" for n in range(1, 14))
CRITEO_CATEGORIES = tuple(f"C{n}" for n in range(1, 27))
CRITEO_CATEGORY = re.compile(r"[0-9a-fA-F]{8}")
MOVIELENS = ("userId", "movieId", "rating")

_CRITEO = ("label", *CRITEO_COUNTS, *CRITEO_CATEGORIES)
_HEADERLESS_MOVIELENS = {"ratings.dat": "::", "u.data": "\t"}
_LABELS = ("label", "click", "clicked")
_SEPARATORS = "\t,;|"
_HEAD_LINES = 30

_Rows = list[list[str]]


@dataclass(frozen=True)
class Layout:
    """`columns` has a name for each field of a row, which is empty if the field is not used."""

    kind: Literal["MovieLens", "Criteo", "table"]
    separator: str
    lines_above: int
    columns: tuple[str, ...]
    label: str


def recognize(file_name: str, lines: Sequence[str], label: str | None) -> Layout:
    if not any(line.strip() for line in lines):
        raise DataError("the file is empty; give one with examples")
    if file_name in _HEADERLESS_MOVIELENS and _allows(label, "rating"):
        return Layout("MovieLens", _HEADERLESS_MOVIELENS[file_name], 0, (*MOVIELENS, ""), "rating")
    heads = {s: [_fields(line, s) for line in lines[:_HEAD_LINES]] for s in _SEPARATORS}
    for find in (_criteo, _headed):
        for separator, rows in heads.items():
            if layout := find(separator, rows, label):
                return layout
    number, first = next((n, line.strip()) for n, line in enumerate(lines, 1) if line.strip())
    wanted = [label] if label else _LABELS
    raise DataError(
        f"no header names a column {' or '.join(map(repr, wanted))}; line {number} is "
        f"{first[:200]!r}. Start the file with a header, separate its columns with commas, tabs, "
        f"semicolons or bars, and name the label with --label. MovieLens has the columns "
        f"{', '.join(MOVIELENS)}; Criteo has a label, 13 integers and 26 categories"
    )


def _fields(line: str, separator: str) -> list[str]:
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [field.strip() for field in row]


def key(name: str) -> str:
    """What stays the same from userId to "User ID" and user_id."""
    return re.sub(r"[\s_-]", "", name).casefold()


def _allows(label: str | None, name: str) -> bool:
    return label is None or key(label) == key(name)


def _headed(separator: str, rows: _Rows, label: str | None) -> Layout | None:
    movielens = {key(name): name for name in MOVIELENS}
    wanted = {key(name) for name in ([label] if label else _LABELS)}
    for number, row in enumerate(rows, 1):
        while row and not row[-1]:
            row = row[:-1]
        if movielens.keys() <= set(map(key, row)) and _allows(label, "rating"):
            columns = tuple(movielens.get(key(name), "") for name in row)
            return Layout("MovieLens", separator, number, _distinct(columns, number), "rating")
        labels = [name for name in row if key(name) in wanted]
        if labels and sum(map(bool, row)) > 1:
            columns = _distinct(row, number)
            if len(labels) > 1:
                raise DataError(f"line {number}: any of {labels} may be the label; pass --label")
            return Layout("table", separator, number, columns, labels[0])
    return None


def _distinct(columns: Sequence[str], line: int) -> tuple[str, ...]:
    keys = [key(name) for name in columns]
    for name in filter(None, columns):
        if keys.count(key(name)) > 1:
            raise DataError(f"line {line}: two columns are named {name!r}; rename one")
    return tuple(columns)


def _criteo(separator: str, rows: _Rows, label: str | None) -> Layout | None:
    """Goes by the values, since the headers that copies were given have nothing in common."""
    # A 41st field is a leading id or follows a trailing separator; one row alone may fit both.
    fits = {ids: sum(_is_criteo(row[ids:]) for row in rows) for ids in (1, 0)}
    ids = max(fits, key=fits.__getitem__)
    if not fits[ids]:
        return None
    start = next(n for n, row in enumerate(rows) if not _is_title(row[ids:]))
    names = rows[start][ids : ids + len(_CRITEO)]
    header = all(names) and not any(map(CRITEO_CATEGORY.fullmatch, rows[start]))
    named_elsewhere = header and label is None and any(key(name) in _LABELS for name in names[1:])
    if named_elsewhere or not _allows(label, names[0] if header else "label"):
        return None
    return Layout("Criteo", separator, start + header, ("",) * ids + _CRITEO, "label")


def _is_title(row: list[str]) -> bool:
    """Not a header, and not an example either, however sparse or damaged."""
    wide = len(row) >= len(_CRITEO) and (row[0].isdecimal() or all(row[: len(_CRITEO)]))
    return not wide and not any(map(CRITEO_CATEGORY.fullmatch, row))


def _is_criteo(row: list[str]) -> bool:
    if len(row) < len(_CRITEO) or any(row[len(_CRITEO) :]):
        return False
    hashed = [bool(CRITEO_CATEGORY.fullmatch(field)) for field in row]
    first_category = 1 + len(CRITEO_COUNTS)
    return not any(hashed[:first_category]) and sum(hashed) > len(CRITEO_CATEGORIES) / 2
