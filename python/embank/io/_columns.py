"""Files of columns, read by Arrow: which columns make up a table, and their values as rows."""

from __future__ import annotations

import abc
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embank._values import FLOAT, Ids
from embank.errors import FailedPrecondition
from embank.io import _source
from embank.io._errors import listed, unusable
from embank.io._locations import Location
from embank.io._requests import SLOTS, Import, ListedTensor, Tokens
from embank.io._source import Batch, Record, Source
from embank.io._tensors import Array

_NUMBER = r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?"
# A list, an array or a tuple as Python, NumPy or a database prints it, or fractions with spaces
# between them. A single number in parentheses is a spreadsheet's negative one.
VECTOR_AS_TEXT = re.compile(
    rf"\s*(\[|\{{|\((?=.*,))\s*{_NUMBER}[-+.,\deEnaif\s]*[\])}}]\s*"
    rf"|(?=.*\.)\s*{_NUMBER}(,?\s+{_NUMBER})+\s*"
)


class ColumnFile(abc.ABC):
    """
    Attributes:
        sample: Its first rows, with every column.
        index: The column that pandas has saved its index in.
    """

    def __init__(self, location: Location, sample: Any, rows: int | None) -> None:
        self.location = location
        self.sample = sample
        self.rows = rows
        self.index: str | None = None
        self.record: Record | None = None
        self.types = {field.name: _plain_type(field.type) for field in sample.schema}
        if len(self.types) != sample.num_columns:
            raise unusable(location, "two of its columns have the same name; rename one")

    @abc.abstractmethod
    def read(self, numbers: Sequence[str], others: Sequence[str], width: int) -> Iterator[Any]:
        """Record batches with these columns. The former hold single numbers."""

    def tokens_of(self, column: str) -> Tokens | None:
        """How to take a column of ids if no flag says so. None goes by its type."""
        return None

    def first_id(self) -> tuple[int, int] | None:
        """The first id and the step to the next, if the file has those in place of a column."""
        return None

    def listing(self) -> list[ListedTensor]:
        roles: dict[str, str] = {}
        try:
            columns = self._choose(Import())
            roles = {name: role for role, names in columns.items() for name in names}
            table = _shown(columns["parameters"])
        except FailedPrecondition:
            table = ""
        rows = self.rows
        if rows is None:
            rows = sum(batch.num_rows for batch in self.read([], list(self.types)[:1], 1))
        return [
            ListedTensor(
                name,
                str(kind),
                (rows, self._width([name])) if self._is_vector(name) else (rows,),
                roles.get(name, ""),
                table if name in roles else "",
            )
            for name, kind in self.types.items()
        ]

    def source(self, request: Import) -> Source:
        columns = self._choose(request)
        (ids,) = columns.pop("ids", [None])
        widths = {role: self._width(names) for role, names in columns.items()}
        tokens = request.tokens if request.tokens or ids is None else self.tokens_of(ids)
        first = self.first_id() if ids is None and request.tokens != "none" else None
        vectors = [names[0] for names in columns.values() if self._is_vector(names[0])]
        numbers = [name for names in columns.values() for name in names if name not in vectors]
        others = vectors if ids is None else [*vectors, ids]

        def batches() -> Iterator[Batch]:
            done = 0
            for read in self.read(numbers, others, sum(widths.values())):
                batch = {r: self._values(read, columns[r], widths[r], done) for r in columns}
                if ids is not None:
                    batch["ids"] = self._ids(read, ids, tokens, done)
                elif first is not None:
                    batch["ids"] = first[0] + first[1] * np.arange(done, done + read.num_rows)
                done += read.num_rows
                yield batch

        is_numbered = ids is None and first is None
        is_sure = ids is None or "ids" in request.keys or _source.names_ids_for_sure(ids)
        return Source(
            widths["parameters"],
            batches,
            ({} if ids is None else {"ids": ids}) | {r: _shown(n) for r, n in columns.items()},
            {role: width for role, width in widths.items() if role in SLOTS},
            is_numbered,
            vocabulary_size=self.rows if is_numbered else None,
            definition=None if self.record is None else self.record.definition,
            step=None if self.record is None else self.record.step,
            guessed_ids=None if is_sure else ids,
            notes=self._notes(ids, tokens, is_numbered),
        )

    def _notes(self, ids: str | None, tokens: Tokens | None, is_numbered: bool) -> list[str]:
        if is_numbered:
            return ["no column is taken for ids, so row i has id i"]
        if ids is not None and tokens is None and _is_text(self.types[ids]):
            return [f"{ids!r} is text, so a row's id is its fingerprint; see --integer-tokens"]
        return []

    def _choose(self, request: Import) -> dict[str, list[str]]:
        """The columns of each role."""
        given = {role: name for role, name in request.keys.items() if role != "parameters"}
        for name in {*given.values(), *(request.columns or ())} - self.types.keys():
            raise unusable(self.location, f"it has no column {name!r}, only {listed(self.types)}")
        usual = {role: role for role in SLOTS if role in self.types and self._is_vector(role)}
        recorded = {} if self.record is None else self.record.keys
        named = (
            usual
            | {r: name for r, name in recorded.items() if name in self.types}
            | dict(request.keys)
        )
        slots = {role: [name] for role, name in named.items() if role in SLOTS}
        free = [name for name in self.types if name not in (*named.values(), self.index)]
        weights = list(request.columns or self._weights(named.get("parameters"), free))
        columns = {"parameters": weights} | ({} if request.weights_only else slots)
        if request.tokens != "none":
            others = [name for name in self.types if name not in weights]
            if (ids := named.get("ids") or self._find_ids(others)) is not None:
                columns["ids"] = [ids]
        return columns

    def _weights(self, key: str | None, free: Sequence[str]) -> list[str]:
        series = _numbered_series(free)
        if key is not None:
            if key in self.types:
                return [key]
            for prefix, names in series.items():
                if key in (prefix, prefix.rstrip("_-. [")):
                    return self._without_gap(names)
            raise unusable(self.location, f"it has no column {key!r}, only {listed(self.types)}")
        vectors = [name for name in free if self._is_vector(name)]
        floats = [name for name in free if pa.types.is_floating(self.types[name])]
        with_floats = {p: names for p, names in series.items() if set(floats) & {*names.values()}}
        if len(choices := vectors or list(with_floats or series)) > 1:
            raise unusable(
                self.location,
                f"the rows' values may be in {listed(choices)}; choose with --tensor KEY",
            )
        if choices:
            return vectors or self._without_gap(series[choices[0]])
        letters = [name for name in free if len(name) == 1]
        if floats and floats == letters:
            return floats
        raise unusable(
            self.location,
            f"none of its columns {listed(self.types)} holds vectors, and none are numbered as v0 "
            "and v1 are; name those with a row's values, as in --columns A,B,C",
        )

    def _without_gap(self, series: Mapping[int, str]) -> list[str]:
        names = [series[number] for number in sorted(series)]
        if max(series) - min(series) + 1 != len(series):
            raise unusable(
                self.location,
                f"the numbers of the columns {listed(names)} have a gap; name those with a row's "
                "values, as in --columns A,B,C",
            )
        return names

    def _find_ids(self, names: Sequence[str]) -> str | None:
        singles = [name for name in names if not self._is_vector(name)]
        found = _source.find_ids(self.location, singles) or self.index
        if found is not None or self.first_id() is not None:
            return found
        possible = [
            n for n in singles if _is_text(self.types[n]) or pa.types.is_integer(self.types[n])
        ]
        if possible and possible != list(self.types)[:1]:
            raise _source.ambiguous_ids(self.location, possible)
        return next(iter(possible), None)

    def _is_vector(self, name: str) -> bool:
        kind = self.types[name]
        if _is_text(kind):
            first = self.sample[name].drop_null()[:1].to_pylist()
            return bool(first and isinstance(first[0], str) and VECTOR_AS_TEXT.fullmatch(first[0]))
        if pa.types.is_struct(kind):
            return _is_spark_vector(kind)
        return _is_list(kind) and pa.types.is_floating(kind.value_type)

    def _width(self, names: Sequence[str]) -> int:
        if not self._is_vector(names[0]):
            return len(names)
        if pa.types.is_fixed_size_list(self.types[names[0]]):
            return int(self.types[names[0]].list_size)
        if self.record is not None and not self.sample.num_rows:
            return self.record.definition.dim
        if not self.sample.num_rows:
            raise unusable(self.location, "it has no rows to import")
        return len(self._lists(self.sample[names[0]][:1].combine_chunks(), names[0], 0)[0])

    def _values(self, batch: Any, names: Sequence[str], width: int, done: int) -> Array:
        if len(names) > 1 or not self._is_vector(names[0]):
            return np.stack([self._numbers(batch[name], name, done, 1) for name in names], axis=1)
        lists = self._lists(batch[names[0]], names[0], done)
        lengths = pc.list_value_length(lists).to_numpy()
        if len(wrong := np.flatnonzero(lengths != width)):
            raise self._wrong_row(
                done + wrong[0], f"has {lengths[wrong[0]]} values in {names[0]!r}, and not {width}"
            )
        return self._numbers(lists.flatten(), names[0], done, width).reshape(len(lists), width)

    def _lists(self, column: Any, name: str, done: int) -> Any:
        self._refuse_missing(column, name, done, 1)
        if pa.types.is_struct(column.type):
            if (sparse := pc.index(column.field("type"), 0).as_py()) >= 0:
                raise self._wrong_row(done + sparse, f"has a sparse vector in {name!r}")
            return column.field("values")
        if _is_list(column.type):
            return column
        text = pc.utf8_trim(column.cast(pa.string()), "[](){} \t\r\n,")
        if (cut := pc.index(pc.match_substring(text, "..."), True).as_py()) >= 0:
            raise self._wrong_row(done + cut, f"has '...' in {name!r}, where NumPy left values out")
        return pc.utf8_split_whitespace(pc.replace_substring(text, ",", " "))

    def _numbers(self, column: Any, name: str, done: int, per_row: int) -> Array:
        self._refuse_missing(column, name, done, per_row)
        try:
            values: Array = column.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise unusable(
                self.location, f"{name!r} must hold numbers ({error}); correct it"
            ) from None
        return values.astype(FLOAT, copy=False)

    def _ids(self, batch: Any, name: str, tokens: Tokens | None, done: int) -> Ids:
        column = batch[name]
        self._refuse_missing(column, name, done, 1)
        column = column.cast(_plain_type(column.type))
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.int64())
        kind = column.type
        if not (_is_text(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            raise unusable(self.location, f"{name!r} is of type {kind}; ids are integers or text")
        return _source.ids_of(self.location, name, column.to_numpy(zero_copy_only=False), tokens)

    def _refuse_missing(self, column: Any, name: str, done: int, per_row: int) -> None:
        if column.null_count:
            place = pc.index(column.is_null(), True).as_py()
            raise self._wrong_row(done + place // per_row, f"lacks a value in {name!r}")

    def _wrong_row(self, index: int, problem: str) -> Exception:
        return unusable(self.location, f"row {index + 1} {problem}; correct or remove that row")


def _numbered_series(names: Sequence[str]) -> dict[str, dict[int, str]]:
    """Columns such as v0, v1 and v2: by what comes before the number, and then by the number."""
    series: dict[str, dict[int, str]] = {}
    for name in names:
        if found := re.fullmatch(r"(.*?)([0-9]{1,9})\]?", name):
            series.setdefault(found[1], {})[int(found[2])] = name
    return {prefix: numbered for prefix, numbered in series.items() if len(numbered) > 1}


def _shown(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) < 4 else f"{names[0]} to {names[-1]}"


def _plain_type(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_text(kind: Any) -> bool:
    return str(kind).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_spark_vector(kind: Any) -> bool:
    return {field.name for field in kind} == {"type", "size", "indices", "values"}
