"""Saves and resumes a PyTorch job together with its tables."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, BinaryIO

import numpy as np
import torch
import torch.distributed as dist

from embank import _job
from embank.client import Client
from embank.errors import InvalidArgument
from embank.torch._optimizer import Optimizer
from embank.torch._workers import world_size


def save(
    client: Client, *, keep: int | None = 3, step: int | None = None, **parts: Any
) -> Future[None]:
    """Stores the parts' state and the random generators with the tables, as checkpoint "step-N".

    Every worker calls it between the same two steps. It returns when the state is fixed, and the
    rest goes on in the background. The next save and `client.close` wait for that.

    Args:
        client: That of the tables.
        keep: How many checkpoints whose names start with "step-" stay. None keeps all.
        step: What `resume` is to return. By default the steps that the job has taken.
        **parts: The model, the optimizer, the loader, and anything else with a `state_dict`.
    """
    job, saved = _job.job_of(client), _saved(parts)
    if step is None:
        steps = [part.steps for part in parts.values() if isinstance(part, Optimizer)]
        steps = steps or [table.step or 0 for table in client.tables()]
        step = max(steps, default=0) - job.first_step
    return job.save(client, _group(), saved, step, keep)


def resume(
    client: Client,
    *,
    checkpoint: str | None = None,
    metadata: Mapping[str, str] | None = None,
    replicated: bool = False,
    **parts: Any,
) -> int:
    """Takes the tables and the parts back to the last save, and returns its step.

    At a first start it saves step 0 and returns 0. Every worker calls it before it trains.

    Args:
        client: That of the tables, which must exist.
        checkpoint: An earlier save to go back to.
        metadata: Notes for the job's checkpoints, such as its settings. One that has other values
            is refused.
        replicated: The first worker's state suits all, so their number may have changed.
        **parts: As for `save`, under the same names.
    """

    def read(file: BinaryIO) -> None:
        with _allowing_numpy():
            state = torch.load(file, map_location="cpu", weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(state["parts"][name])
        torch.set_rng_state(state["cpu"])
        if state["cuda"] is not None and torch.cuda.is_available():
            torch.cuda.set_rng_state(state["cuda"])
        _job.set_random_state(state["random"])

    return _job.job_of(client).resume(
        client,
        _group(),
        _saved(parts),
        read,
        name=checkpoint,
        metadata=metadata,
        replicated=replicated,
    )


def _group() -> _job.Group:
    size = world_size() or 1
    return _job.Group(dist.get_rank(), size, dist.barrier) if size > 1 else _job.Group()


def _saved(parts: Mapping[str, Any]) -> _job.Saved:
    for name, part in parts.items():
        if not (hasattr(part, "state_dict") and hasattr(part, "load_state_dict")):
            raise InvalidArgument(
                f"{name} is a {type(part).__name__}, which has no state_dict and load_state_dict; "
                "give it those, or leave it out and derive its state from the step"
            )

    def write(file: BinaryIO) -> None:
        state = {
            "parts": {name: part.state_dict() for name, part in parts.items()},
            "cpu": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
            "random": _job.random_state(),
        }
        torch.save(state, file)
        file.seek(0)
        with _allowing_numpy():
            unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(file)
        if unsafe:
            raise InvalidArgument(
                f"the state of {', '.join(parts)} has objects of {unsafe}, and resume runs no "
                "stored code; allow them with torch.serialization.add_safe_globals"
            )

    return _job.Saved(f"PyTorch: {', '.join(sorted(parts))}", write)


def _allowing_numpy() -> contextlib.AbstractContextManager[object]:
    makers = [np.zeros(0).__reduce__()[0], np.int64(0).__reduce__()[0], np.ndarray, np.dtype]
    wanted: list[Any] = [*makers, *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"}]
    # The context would take away those that the program has allowed itself.
    allowed = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([one for one in wanted if one not in allowed])
