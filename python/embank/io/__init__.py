"""Tables from and to files, on this machine or under s3:// and gs://.

users = embank.io.import_table(client, "gs://bucket/job/checkpoints", table="users")
embank.io.export_tables(client, "users.parquet", tables=["users"])

docs/python-formats.md describes the formats, and the extras that install their libraries.
"""

from __future__ import annotations

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from embank.client import Client
from embank.errors import Error, InvalidArgument
from embank.io import _formats
from embank.io._buckets import locate
from embank.io._requests import Export, GivenSpec, Import, ListedTensor, Report, Tokens, keys_of
from embank.table import Table

__all__ = ["ListedTensor", "export_tables", "import_table", "list_tensors"]

_log = logging.getLogger(__name__)

# Messages name the command's flags. These are the arguments that stand for them.
_ARGUMENTS = {
    "--slot NAME=KEY": "slots={NAME: KEY}",
    "--slot": "slots=",
    "--columns A,B,C": "columns=[A, B, C]",
    "embank import --list": "embank.io.list_tensors",
    "--list": "embank.io.list_tensors",
    "--yes": "overwrite=True",
    **{f"--{kind}-tokens": f"tokens={kind!r}" for kind in ("integer", "text")},
    "--no-tokens": "tokens='none'",
    **{
        f"--{n}": f"{n.replace('-', '_')}=True"
        for n in ("merge", "replace", "into", "weights-only")
    },
}
_VALUED = (
    "tensor|ids|columns|spec|chips|cores-per-chip|partitions|empty-key|deleted-key|format|shards|"
    "tokens|since-step"
)
_FLAG = re.compile(
    rf"(?:^|(?<=[ `]))(?:({'|'.join(_ARGUMENTS)})|--({_VALUED})(?: (KEY|FILE|N))?)(?![\w-])"
)


def import_table(
    client: Client,
    path: str | os.PathLike[str],
    table: str,
    *,
    tensor: str | None = None,
    slots: Mapping[str, str] | None = None,
    ids: str | None = None,
    columns: Sequence[str] | None = None,
    tokens: Tokens | None = None,
    weights_only: bool = False,
    merge: bool = False,
    replace: bool = False,
    format: str | None = None,
    partitions: str | None = None,
    empty_key: int | str | None = None,
    deleted_key: int | str | None = None,
    spec: GivenSpec | None = None,
    chips: int | None = None,
    cores_per_chip: int | None = None,
) -> Table:
    """Loads a table from a file in any format that `embank import` takes, and returns it.

    The table is created if it is missing. The file is checked first, so a bad one changes nothing.

    Args:
        tensor: The key or the column of the weights, if the table's name does not tell.
        slots: The key or the column of each slot, such as "accumulators".
        ids: The key or the column of the rows' ids.
        columns: Parquet and CSV: the columns with a row's values, in order.
        tokens: Takes the ids as "integer" or as "text" to fingerprint. With "none", row i has id i.
        weights_only: Leaves the slots out.
        merge: Keeps those of the table's rows that the file lacks.
        replace: Discards the table's rows.
        format: "orbax", "torch", "keras", "npz", "parquet" or "csv", if the name does not tell.
        partitions: For TensorFlow. It, `empty_key` and `deleted_key` are the command's flags.
        spec: For stacks that were saved without one: the job's EmbeddingSpecProto, or its file.
        chips: Or else, with `cores_per_chip`, the job's topology. Its tables must exist.
    """
    with _naming_arguments():
        if not isinstance(table, str) or not table:
            raise InvalidArgument(f"table is {table!r}; give its name")
        own = {"partitions": partitions, "empty-key": empty_key, "deleted-key": deleted_key}
        request = Import(
            table=table,
            keys=keys_of(tensor, slots, ids),
            columns=None if columns is None else _names("columns", columns),
            tokens=tokens,
            weights_only=weights_only,
            merge=merge,
            replace=replace,
            yes=True,
            format=format,
            for_tensorflow={flag: value for flag, value in own.items() if value is not None},
            spec=spec,
            chips=chips,
            cores_per_chip=cores_per_chip,
        )
        _tell(_formats.import_table(client, locate(path), request))
    return client.table(table)


def export_tables(
    client: Client,
    path: str | os.PathLike[str],
    tables: Sequence[str | Table] | None = None,
    *,
    tensors: Mapping[str, str] | None = None,
    slots: Mapping[str, str] | None = None,
    ids: str | None = None,
    weights_only: bool = False,
    into: bool = False,
    overwrite: bool = False,
    format: str | None = None,
    dtype: str = "float32",
    shards: int | None = None,
    tokens: str | os.PathLike[str] | None = None,
    since_step: int | None = None,
    spec: GivenSpec | None = None,
    chips: int | None = None,
    cores_per_chip: int | None = None,
) -> list[str]:
    """Writes tables in any format that `embank export` writes. Returns the paths of what it wrote.

    Training may go on: each row is whole, but rows may be from different steps.

    Args:
        tables: By default all of the namespace.
        tensors: The key of the weights, by the table's name.
        slots: For one table, the key of each slot.
        ids: For one table, the key of its ids.
        weights_only: Leaves the slots out.
        into: Changes the tables in the checkpoint at `path`, and keeps its other tensors.
        overwrite: Replaces a file even if it is no earlier export of these tables.
        format: "orbax", "torch" or "parquet", if the name does not tell.
        dtype: Rounds the weights. It, `shards`, `tokens` and `since_step` are the command's flags.
        spec: Orbax: the EmbeddingSpecProto of the job that will restore the stacks, or its file.
        chips: Or else, with `cores_per_chip`, that job's topology.
    """
    with _naming_arguments():
        names = _names("tables", client.tables() if tables is None else tables)
        for name in (tensors or {}).keys() - set(names):
            raise InvalidArgument(f"table {name!r} has a tensor's key, but is not exported; add it")
        if len(names) > 1 and (slots or ids is not None):
            raise InvalidArgument(
                "`slots` and `ids` are for one table; export the others with into=True"
            )
        request = Export(
            tables={name: keys_of((tensors or {}).get(name), slots, ids) for name in names},
            weights_only=weights_only,
            into=into,
            yes=overwrite,
            format=format,
            dtype=dtype,
            shards=shards,
            tokens=None if tokens is None else os.fspath(tokens),
            since_step=since_step,
            spec=spec,
            chips=chips,
            cores_per_chip=cores_per_chip,
        )
        return _tell(_formats.export_tables(client, locate(path), request)).files


def list_tensors(path: str | os.PathLike[str], *, format: str | None = None) -> list[ListedTensor]:
    """What `embank import --list` shows. It needs no server."""
    with _naming_arguments():
        return _formats.list_tensors(locate(path), Import(format=format))


def _names(argument: str, given: Sequence[str | Table]) -> list[str]:
    if isinstance(given, str | Table):
        raise InvalidArgument(f"`{argument}` is a list; put a single one in brackets")
    return [item.name if isinstance(item, Table) else item for item in given]


def _with_arguments(message: str) -> str:
    def argument(flag: re.Match[str]) -> str:
        return _ARGUMENTS[flag[1]] if flag[1] else f"{flag[2].replace('-', '_')}={flag[3] or ''}"

    return _FLAG.sub(argument, message)


@contextlib.contextmanager
def _naming_arguments() -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.args = (_with_arguments(str(error)),)
        raise


def _tell(report: Report) -> Report:
    _log.info("%s", report.summary)
    for note in report.notes:
        _log.warning("%s", _with_arguments(note))
    return report
