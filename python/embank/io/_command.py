"""Runs the `embank` command for its own formats. Files in buckets pass through TMPDIR."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from embank import server
from embank.client import Client
from embank.errors import (
    AlreadyExists,
    Error,
    FailedPrecondition,
    InvalidArgument,
)
from embank.io._errors import reading, unusable, writing
from embank.io._locations import Local, Location
from embank.io._requests import Export, Import, ListedTensor, Report, Request

_WRONG_USAGE = 2
_SHARD = r"-[0-9]{5,}-of-[0-9]{5,}"
_TOKEN_FLAGS = {"integer": "--integer-tokens", "text": "--text-tokens", "none": "--no-tokens"}


def import_table(client: Client, location: Location, request: Import) -> Report:
    flags = [f"--table={request.table}", *_import_flags(location, request)]
    flags += ["--merge"] * request.merge + ["--replace"] * request.replace
    existing = next((table for table in client.tables() if table.name == request.table), None)
    if existing is not None and (rows := existing.size()):
        if not (request.merge or request.replace):
            raise AlreadyExists(
                f"table {request.table!r} has {rows} rows already; pass --replace to discard them, "
                "or --merge to write over those that the file has too"
            )
        if request.replace:
            request.confirm(f"replace the {rows} rows of table {request.table!r}")
    with tempfile.TemporaryDirectory(prefix="embank-") as scratch:
        path = _fetch(location, Path(scratch))
        return _report(*_run(client, "import", [*flags, "--yes"], path, location))


def list_tensors(location: Location, request: Import) -> list[ListedTensor]:
    with tempfile.TemporaryDirectory(prefix="embank-") as scratch:
        flags = ["--list", *_import_flags(location, request)]
        fields, _ = _run(None, "import", flags, _fetch(location, Path(scratch)), location)
    return [
        ListedTensor(
            t["key"], t["dtype"], tuple(t["shape"]), t["role"], t["table"], t["sparse_core"]
        )
        for t in fields["tensors"]
    ]


def export_tables(client: Client, location: Location, request: Export) -> Report:
    flags = _shared_flags(location, request)
    for name, keys in request.tables.items():
        client.table(name)
        flags += [f"--table={name}", *_key_flags(keys)]
    named = {"shards": request.shards, "tokens": request.tokens, "since-step": request.since_step}
    flags += [f"--{name}={value}" for name, value in named.items() if value is not None]
    flags += [f"--dtype={request.dtype}", *["--into"] * request.into, *["--yes"] * request.yes]
    if isinstance(location, Local):
        return _report(*_run(client, "export", flags, location.path, location))
    older = [name for name in _files_named_like(location) if not name.endswith(".meta")]
    if older and not request.into:
        request.confirm(f"replace {location.parent / older[0]}")
    with tempfile.TemporaryDirectory(prefix="embank-") as scratch, writing(location):
        folder = Path(scratch)
        for name in older if request.into else ():
            (location.parent / name).local_copy(folder / name)
        report = _report(*_run(client, "export", flags, folder / location.name, location))
        written = [name for name in Local(folder).entries().files if not name.startswith(".")]
        # A checkpoint's index goes last, since readers start with it.
        for name in sorted(written, key=lambda name: name.endswith(".index")):
            (location.parent / name).take(folder / name)
    for name in set(older) - set(written):
        (location.parent / name).delete()
    return report


def _shared_flags(location: Location, request: Request) -> list[str]:
    if request.describes_stacks:
        raise InvalidArgument(f"{location} is no Orbax checkpoint; leave out --spec and --chips")
    return ["--weights-only"] * request.weights_only


def _key_flags(keys: Mapping[str, str]) -> list[str]:
    flags = {"parameters": "--tensor", "ids": "--ids"}
    return [f"{flags.get(role, f'--slot={role}')}={key}" for role, key in keys.items()]


def _import_flags(location: Location, request: Import) -> list[str]:
    if request.columns is not None:
        raise InvalidArgument(f"{location} has no columns; leave out --columns")
    flags = [f"--{name}={value}" for name, value in request.for_tensorflow.items()]
    flags += _key_flags(request.keys)
    flags += [] if request.tokens is None else [_TOKEN_FLAGS[request.tokens]]
    return flags + _shared_flags(location, request)


def _files_named_like(location: Location) -> list[str]:
    """The file itself, its shards, or the files of the TensorFlow checkpoint with this prefix."""
    name = location.name.removesuffix(".index")
    stem, suffix = map(re.escape, os.path.splitext(name))
    pattern = rf"{stem}({_SHARD})?{suffix}|{re.escape(name)}\.(index|meta|data{_SHARD})"
    return [file for file in location.parent.entries().files if re.fullmatch(pattern, file)]


def _fetch(location: Location, scratch: Path) -> Path:
    """The path to give to the command."""
    if isinstance(location, Local):
        return location.path
    with reading(location):
        files, folders = location.entries()
        if "checkpoint" in files:
            state = (location / "checkpoint").read().decode()
            if latest := re.search(r'(?m)^model_checkpoint_path: *"(?:.*/)?(.+)"', state):
                return _fetch(location / latest[1], scratch)
        if "variables" in folders:
            _fetch(location / "variables/variables", scratch / location.name / "variables")
            for name in {"saved_model.pb"} & set(files):
                (location / name).local_copy(scratch / location.name / name)
            return scratch / location.name
        path = scratch / (location.name or "bucket")
        wanted = rf".*\.(safetensors|safetensors\.index\.json|index|meta|data{_SHARD})"
        if inside := [file for file in files if re.fullmatch(wanted, file)]:
            folder, names, scratch = location, inside, path
        else:
            folder, names = location.parent, _files_named_like(location)
            names += _files_in_index(location)
        if not names:
            raise unusable(
                location, "there is no such file or checkpoint; check the bucket and the name"
            )
        for name in names:
            (folder / name).local_copy(scratch / name)
    return path


def _files_in_index(location: Location) -> list[str]:
    """The shards of a Hugging Face model, with their index."""
    index = location.name.removesuffix(".index.json") + ".index.json"
    if not index.endswith(".safetensors.index.json") or index not in (
        files := location.parent.entries().files
    ):
        return []
    shards = set(json.loads((location.parent / index).read())["weight_map"].values())
    return [index, *(file for file in files if file in shards)]


def _run(
    client: Client | None, verb: str, flags: Sequence[str], path: Path, location: Location
) -> tuple[dict[str, Any], str]:
    """The JSON that it prints, and what it says. Both name the location, and not its local copy."""
    environment = os.environ | {"EMBANK_HANDED_OVER": "1"}
    command = [server._find(None), verb, *flags, "--json"]
    with tempfile.NamedTemporaryFile("w") as token_file:
        if client is not None:
            connection = client._connection
            connection.flush()
            credentials = connection.servers._credentials
            print(credentials.token, file=token_file, flush=True)
            files = [token_file.name if credentials.token else None, *credentials._tls]
            for name, file in zip(
                ("TOKEN_FILE", "TLS_CA", "TLS_CERT", "TLS_KEY"), files, strict=True
            ):
                environment.pop(f"EMBANK_{name}", None)
                command += [f"--{name.lower().replace('_', '-')}={file}"] if file else []
            command += [f"--server={client.address}", f"--namespace={client.namespace}"]
            command += [f"--timeout={connection.timeout}"]
        done = subprocess.run(
            [*command, path],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
    output, said = done.stdout, done.stderr
    if not isinstance(location, Local):
        copy, real = f"{path.parent}/", f"{location.parent}".rstrip("/") + "/"
        output, said = output.replace(copy, json.dumps(real)[1:-1]), said.replace(copy, real)
    if done.returncode != 0:
        raise _error(done.returncode, said.strip().removeprefix("embank: "))
    return json.loads(output), said


def _error(status: int, said: str) -> Error:
    """The command's status tells only wrong usage from failure."""
    if status == _WRONG_USAGE:
        return InvalidArgument(said)
    return FailedPrecondition(said or f"the command ended with status {status}; try again")


def _report(fields: dict[str, Any], said: str) -> Report:
    """With several tables, the command reports on each."""
    report = Report(said.partition("\n")[0], files=fields["files"])
    if "tables" in fields:
        report.summary = "\n".join(
            line for line in said.splitlines() if line.startswith("exported")
        )
        report.tables = [_report(one | {"files": report.files}, "") for one in fields["tables"]]
        report.notes = [note for one in report.tables for note in one.notes]
    else:
        vars(report).update({name: fields[name] for name in fields.keys() & vars(report).keys()})
    return report
