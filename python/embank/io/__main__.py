"""`python -m embank.io import|export`, to which the `embank` command hands the files of Python."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from embank.client import Client, connect
from embank.errors import Error, FailedPrecondition, InvalidArgument
from embank.io import _formats
from embank.io._buckets import locate
from embank.io._requests import SLOTS, Export, Import, ListedTensor, Report

_FAILED, _WRONG_USAGE, _INTERRUPTED = 1, 2, 130
_FOR_TENSORFLOW = ("partitions", "empty-key", "deleted-key")


class _InOrder(argparse.Action):
    """Collects --table, --tensor, --slot and --ids, which belong to the table before them."""

    def __call__(
        self, _: Any, flags: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        flags.naming = [*flags.naming, (flag, value)]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m embank.io", allow_abbrev=False)
    verbs = parser.add_subparsers(dest="verb", required=True)
    load = verbs.add_parser("import", help="Load a table from a file", allow_abbrev=False)
    save = verbs.add_parser("export", help="Write tables to a file", allow_abbrev=False)
    for name, verb in verbs.choices.items():
        verb.epilog = f"`embank {name} --help` explains the flags."
        verb.add_argument("file", metavar="FILE")
        verb.add_argument("--namespace", default=os.environ.get("EMBANK_NAMESPACE") or "default")
        verb.add_argument("--timeout", type=float, default=os.environ.get("EMBANK_TIMEOUT") or "10")
        for flag in ("server", "token-file", "tls-ca", "tls-cert", "tls-key", "format", "spec"):
            verb.add_argument(f"--{flag}")
        for flag, about in {
            "table": "NAME",
            "tensor": "KEY",
            "slot": "NAME=KEY",
            "ids": "KEY",
        }.items():
            verb.add_argument(
                f"--{flag}", action=_InOrder, dest="naming", default=[], metavar=about
            )
        for flag in ("chips", "cores-per-chip"):
            verb.add_argument(f"--{flag}", type=int, metavar="N")
        for flag in ("weights-only", "yes", "json"):
            verb.add_argument(f"--{flag}", action="store_true")
    for flag in ("list", "merge", "replace"):
        load.add_argument(f"--{flag}", action="store_true")
    for flag in _FOR_TENSORFLOW:
        load.add_argument(f"--{flag}", dest=flag)
    load.add_argument("--columns", type=lambda text: text.split(","), metavar="A,B,C")
    tokens = load.add_mutually_exclusive_group()
    for flag, kind in {"integer": "integer", "text": "text", "no": "none"}.items():
        tokens.add_argument(f"--{flag}-tokens", dest="tokens", action="store_const", const=kind)
    save.add_argument("--into", action="store_true")
    save.add_argument("--dtype", default="float32")
    save.add_argument("--shards", type=int, metavar="N")
    save.add_argument("--tokens", metavar="FILE")
    save.add_argument("--since-step", type=int, metavar="S")
    return parser


def _tables(naming: Sequence[tuple[str, str]]) -> dict[str, dict[str, str]]:
    """The keys by table and role. Those before the first table belong to it."""
    tables: dict[str, dict[str, str]] = {}
    keys: dict[str, str] = {}
    for flag, value in naming:
        if flag == "--table":
            if not value or value in tables:
                raise InvalidArgument(f"--table is {value!r}; name each table once")
            keys = tables[value] = {} if tables else keys
            continue
        role, key = "ids" if flag == "--ids" else "parameters", value
        if flag == "--slot":
            role, equals, key = value.partition("=")
            if not equals or role not in SLOTS:
                raise InvalidArgument(
                    f"--slot is {value!r}; give NAME=KEY for one of {', '.join(SLOTS)}"
                )
        if role in keys:
            raise InvalidArgument(f"the {role} have two keys; put each {flag} after its --table")
        keys[role] = key
    return tables


def _fields(kind: type[Import | Export], flags: argparse.Namespace) -> dict[str, Any]:
    """Those of the request's fields that are flags of the same name, and the terminal."""
    names = {field.name for field in dataclasses.fields(kind)} & vars(flags).keys()
    return {name: getattr(flags, name) for name in names} | {"ask": _ask, "progress": _draw}


def _connect(flags: argparse.Namespace) -> Client:
    names = ("namespace", "timeout", "token_file", "tls_ca", "tls_cert", "tls_key")
    return connect(flags.server, **{name: getattr(flags, name) for name in names})


def _run(flags: argparse.Namespace) -> None:
    location, tables = locate(flags.file), _tables(flags.naming)
    if flags.verb == "export":
        export = Export(**_fields(Export, flags), tables=tables)
        with _connect(flags) as client:
            _print_report(_formats.export_tables(client, location, export), flags.json)
        return
    if len(tables) != (0 if flags.list else 1):
        raise InvalidArgument("give one --table NAME, or --list to see what the file has")
    table, keys = next(iter(tables.items()), ("", {}))
    own = {flag: vars(flags)[flag] for flag in _FOR_TENSORFLOW if vars(flags)[flag] is not None}
    request = Import(**_fields(Import, flags), table=table, keys=keys, for_tensorflow=own)
    if flags.list:
        _print_tensors(_formats.list_tensors(location, request), flags.json)
        return
    with _connect(flags) as client:
        _print_report(_formats.import_table(client, location, request), flags.json)


def _draw(line: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)


def _say(line: str) -> None:
    _draw("")
    print(line, file=sys.stderr)


def _ask(action: str) -> None:
    if sys.stdin is None or not sys.stdin.isatty():
        raise InvalidArgument(
            f"this would {action}, and there is no terminal to ask on; pass --yes"
        )
    print(f"Really {action}? This cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise FailedPrecondition("nothing was changed")


def _shown(key: str) -> str:
    """A key is shown as it is, for pasting into --tensor, unless a terminal would act on it."""
    return key if key.isprintable() else repr(key)


def _print_report(report: Report, as_json: bool) -> None:
    _say(report.summary)
    for role, key in report.keys.items():
        _say(f"  {role}: {_shown(key)}")
    for note in report.notes:
        _say(f"note: {note}")
    if as_json:
        print(json.dumps(_as_json(report), indent=1))


def _as_json(report: Report) -> dict[str, Any]:
    if report.tables:
        return {"tables": list(map(_as_json, report.tables)), "files": report.files}
    names = ("table", "rows", "files", "keys", "notes", "evicted_ids", "step")
    return {name: value for name in names if (value := getattr(report, name)) is not None}


def _print_tensors(tensors: Sequence[ListedTensor], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"tensors": [vars(tensor) for tensor in tensors]}, indent=1))
        return
    rows = [["KEY", "DTYPE", "SHAPE", "ROLE"]]
    for tensor in tensors:
        role = {"": "", "parameters": "table", "stack": "SparseCore stack"}.get(
            tensor.role, f"{tensor.role} of {_shown(tensor.table)}"
        )
        role += " (from a SparseCore stack)" * tensor.sparse_core
        rows.append([_shown(tensor.key), tensor.dtype, str(list(tensor.shape)), role])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        _run(_parser().parse_args(arguments))
    except Error as error:
        _say(f"embank: {error}")
        return _WRONG_USAGE if isinstance(error, InvalidArgument) else _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
