"""One table in a file of any format, as the import sees it."""

from __future__ import annotations

import contextlib
import dataclasses
import decimal
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf import json_format

from embank._values import ID, Ids
from embank.io._errors import listed, unusable
from embank.io._requests import Tokens
from embank.io._tensors import Array
from embank.keys import fingerprint
from embank.optimizers import Optimizer
from embank.v1 import table_pb2

# The "parameters", the slots and perhaps the "ids" of some rows.
Batch = dict[str, Array]

# Names of the rows' ids, from the surest to the least sure.
_ID_NAMES = (
    r"(?i)ids?",
    r"(?i:.*[ _.-]ids?)|.*[a-z](Id|ID)s?",
    r"(?i)(key|token|word|term|entity|entitie)s?|vocab|vocabulary|index2word|itos",
)


@dataclasses.dataclass
class Source:
    """
    Attributes:
        batches: Reads all rows, from the start.
        vocabulary_size: The number of rows, if the file has a row for each id below that.
        is_numbered: The rows have no ids, so row i has id i.
        definition: As an export has recorded it.
        optimizer: That of the file's library which has the file's slots.
        guessed_ids: The column or tensor that is taken for the ids, if its name does not say so.
    """

    dim: int
    batches: Callable[[], Iterator[Batch]]
    keys: dict[str, str]
    slot_widths: dict[str, int]
    is_numbered: bool
    vocabulary_size: int | None = None
    definition: table_pb2.TableDefinition | None = None
    optimizer: Optimizer | None = None
    step: int | None = None
    guessed_ids: str | None = None
    notes: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Record:
    """What an export says about a table, as JSON in the file's own metadata."""

    namespace: str
    definition: table_pb2.TableDefinition
    step: int | None
    keys: dict[str, str]

    @staticmethod
    def write_all(records: Sequence[Record]) -> str:
        def fields(record: Record) -> dict[str, Any]:
            definition = json_format.MessageToDict(
                record.definition, preserving_proto_field_name=True
            )
            return vars(record) | {"definition": definition}

        return json.dumps([fields(record) for record in records])

    @staticmethod
    def read_all(text: str | bytes | None, file: object) -> list[Record]:
        def parse(fields: dict[str, Any]) -> Record:
            definition = json_format.ParseDict(fields["definition"], table_pb2.TableDefinition())
            return Record(fields["namespace"], definition, fields["step"], fields["keys"])

        try:
            return [parse(fields) for fields in json.loads(text or "[]")]
        except (ValueError, TypeError, KeyError, json_format.ParseError):
            raise unusable(
                file, "its record of the tables is damaged, or from a later release; upgrade"
            ) from None


def find_ids(file: object, names: Sequence[str]) -> str | None:
    """The one among these columns or tensors of integers and text that is named like ids."""
    for pattern in _ID_NAMES:
        found = [name for name in names if re.fullmatch(pattern, name)]
        if len(found) > 1:
            raise ambiguous_ids(file, found)
        if found:
            return found[0]
    return None


def names_ids_for_sure(name: str) -> bool:
    return bool(re.fullmatch(_ID_NAMES[0], name))


def ambiguous_ids(file: object, names: Sequence[str]) -> Exception:
    return unusable(
        file,
        f"the rows' ids may be in {listed(names)}; choose with --ids KEY, or pass --no-tokens to "
        "number the rows from 0",
    )


def ids_of(file: object, key: str, values: Array, tokens: Tokens | None) -> Ids:
    """Integers are their own ids, and text has its fingerprint, unless `tokens` says otherwise."""
    if values.dtype.kind == "f":
        exact = (values == np.floor(values)) & (abs(values) <= 2 ** (np.finfo(values.dtype).nmant))
        if not exact.all():
            wrong = values[~exact][0]
            raise unusable(file, f"{key!r} has {wrong}, which is no exact id; save ids as integers")
        values = values.astype(ID)
    if values.dtype.kind in "iu":
        if tokens != "text":
            return values.astype(ID, copy=False)
        values = values.astype(str)
    if tokens != "integer":
        return fingerprint(values).astype(ID)
    return np.array([_integer(file, key, token) for token in values.tolist()], np.uint64).astype(ID)


def _integer(file: object, key: str, token: str | bytes) -> int:
    text = token.decode(errors="replace") if isinstance(token, bytes) else token
    with contextlib.suppress(ArithmeticError, ValueError):
        # pandas and NumPy write ids as 7.0 or 7.000e+00. A spreadsheet's 1.2E+11 has lost digits.
        number = decimal.Decimal(text)
        if int(number.as_tuple().exponent) <= 0 and -(2**63) <= number < 2**64 and number % 1 == 0:
            return int(number) % 2**64
    raise unusable(
        file,
        f"{key!r} has {text[:200]!r}, which is no integer of 64 bits; pass --text-tokens to take "
        "all of them as text",
    )
