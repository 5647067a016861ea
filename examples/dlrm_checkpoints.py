"""Saves dense weights in a file and tables on the server, so that both resume at one step."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import torch

import embank

_PREFIX = "step-"
_KEPT = 2

Parts = Mapping[str, torch.nn.Module | torch.optim.Optimizer]


def save(client: embank.Client, folder: Path, parts: Parts, step: int, job: str) -> None:
    """For one worker to call. The others cannot take a step without it, so the tables hold still.

    The server's checkpoint comes last. If it exists, its file is whole.
    """
    name = f"{_PREFIX}{step}"
    with (folder / f"{name}.pt").open("wb") as file:
        torch.save({key: part.state_dict() for key, part in parts.items()}, file)
        file.flush()
        os.fsync(file.fileno())
    directory = os.open(folder, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)
    client.checkpoint(name, metadata={"job": job})
    for old in client.prune_checkpoints(_KEPT, prefix=_PREFIX):
        (folder / f"{old.name}.pt").unlink(missing_ok=True)


def rewind(client: embank.Client, folder: Path, job: str) -> Path | None:
    """Takes the tables back to the last checkpoint, if any, and returns its file."""
    known = client.namespace in client.namespaces()
    saved = [one for one in client.checkpoints() if one.name.startswith(_PREFIX)] if known else []
    remedy = "or start afresh with another --dir and --namespace"
    if not saved:
        if known and any(table.size() for table in client.tables()):
            raise embank.AlreadyExists(
                f"namespace {client.namespace!r} has another job's tables; drop it, {remedy}"
            )
        return None
    last, path = saved[-1], folder / f"{saved[-1].name}.pt"
    if last.metadata.get("job") != job:
        raise embank.FailedPrecondition(
            f"checkpoint {last.name!r} is of a job with {last.metadata.get('job')}, and this one "
            f"has {job}; pass the same data and flags, {remedy}"
        )
    if not path.exists():
        raise embank.NotFound(f"checkpoint {last.name!r} needs {path}; pass its --dir, {remedy}")
    client.restore(last.name)
    return path


def load(path: Path, parts: Parts) -> None:
    states = torch.load(path)
    for key, part in parts.items():
        part.load_state_dict(states[key])
