"""What an import or an export is asked, under the names of the flags, and what it reports."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from embank import _messages
from embank.errors import InvalidArgument

SLOTS = ("accumulators", "linears", "momenta", "velocities")

Tokens = Literal["integer", "text", "none"]
# A str is a path or a URL, unless it is the proto's text.
GivenSpec = str | os.PathLike[str] | _messages.Serialized


def _refuse(action: str) -> None:
    raise InvalidArgument(f"this would {action}; pass --yes")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """
    Attributes:
        ask: Gets a description of what would be lost, and raises unless the user agrees.
        progress: Gets a line to show while the rows move.
    """

    format: str | None = None
    weights_only: bool = False
    spec: GivenSpec | None = None
    chips: int | None = None
    cores_per_chip: int | None = None
    yes: bool = False
    ask: Callable[[str], None] = _refuse
    progress: Callable[[str], None] = lambda _: None

    def __post_init__(self) -> None:
        if (self.chips is None) != (self.cores_per_chip is None):
            raise InvalidArgument("--chips and --cores-per-chip go together; give both")
        if self.chips is not None and self.spec is not None:
            raise InvalidArgument("--spec has the topology; leave out --chips and --cores-per-chip")

    @property
    def describes_stacks(self) -> bool:
        return self.spec is not None or self.chips is not None

    def _check_keys(self, keys: Mapping[str, str]) -> None:
        for slot in keys.keys() - {"parameters", "ids"}:
            if slot not in SLOTS:
                raise InvalidArgument(f"there is no slot {slot!r}; give one of {', '.join(SLOTS)}")
            if self.weights_only:
                raise InvalidArgument("--slot and --weights-only exclude each other; give one")

    def confirm(self, action: str) -> None:
        if not self.yes:
            self.ask(action)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Import(Request):
    """
    Attributes:
        keys: What --tensor, --slot and --ids name, by its role: "parameters", a slot or "ids".
        for_tensorflow: The flags that only the command knows, with their values.
    """

    table: str = ""
    keys: Mapping[str, str] = dataclasses.field(default_factory=dict)
    merge: bool = False
    replace: bool = False
    columns: Sequence[str] | None = None
    tokens: Tokens | None = None
    for_tensorflow: Mapping[str, object] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_keys(self.keys)
        if self.merge and self.replace:
            raise InvalidArgument("--merge and --replace exclude each other; give one of them")
        if self.tokens not in ("integer", "text", "none", None):
            raise InvalidArgument(f"tokens is {self.tokens!r}; use 'integer', 'text' or 'none'")
        if self.tokens == "none" and "ids" in self.keys:
            raise InvalidArgument("--ids and --no-tokens exclude each other; give one of them")
        if "parameters" in self.keys and self.columns is not None:
            raise InvalidArgument("--tensor and --columns exclude each other; give one of them")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Export(Request):
    """`tables` has the keys that were given for each table, by their roles."""

    tables: Mapping[str, Mapping[str, str]]
    into: bool = False
    dtype: str = "float32"
    shards: int | None = None
    tokens: str | None = None
    since_step: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tables:
            raise InvalidArgument("there is no table to export; name one")
        for keys in self.tables.values():
            self._check_keys(keys)


def keys_of(tensor: str | None, slots: Mapping[str, str] | None, ids: str | None) -> dict[str, str]:
    keys = {"parameters": tensor, **(slots or {}), "ids": ids}
    return {role: key for role, key in keys.items() if key is not None}


@dataclasses.dataclass
class Report:
    """`keys` has the key or the column for each role, such as "parameters".

    An export of several tables has `files`, `notes`, and a report for each table in `tables`.
    """

    summary: str = ""
    table: str = ""
    rows: int = 0
    files: list[str] = dataclasses.field(default_factory=list)
    keys: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    step: int | None = None
    evicted_ids: int | None = None
    tables: list[Report] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class ListedTensor:
    """A line of `embank import --list`.

    Attributes:
        role: "parameters", "ids", a slot's name, "unknown slot", or empty.
        table: The key of the table that it belongs to.
        sparse_core: It is a table within a SparseCore stack.
    """

    key: str
    dtype: str
    shape: tuple[int, ...]
    role: str = ""
    table: str = ""
    sparse_core: bool = False
