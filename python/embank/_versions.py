"""Ties a framework's saved state to the state of the tables that it was trained with."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence

from embank.errors import FailedPrecondition
from embank.table import Table

_STEP_BITS = 32


def _mark_of(history: int) -> int:
    return history >> (_STEP_BITS + 1)


def marks_of(tables: Sequence[Table]) -> list[int]:
    """31 bits of each table's history, from one call. The tables must have one client."""
    infos = tables[0].client._connection.describe_all([table._schema.ref for table in tables])
    return [_mark_of(info.history) for info in infos]


def version(step: int, mark: int) -> int:
    """One int64: the step, with the mark of a history mixed into the upper half."""
    return step ^ mark << _STEP_BITS


def version_of(table: Table) -> int:
    state = table.describe()
    return version(state.step or 0, _mark_of(state.history))


def check_version(table: Table, saved: int) -> None:
    """The step alone decides if either side has no history, as after an import."""
    state = table.describe()
    step = state.step or 0
    if (saved - step) % 2**_STEP_BITS:
        then = f"step {saved % 2**_STEP_BITS}" if step < 2**_STEP_BITS else "another step"
        fault = f"is at step {step}, but this state was saved when it was at {then}"
    elif state.history and saved not in (step, version(step, _mark_of(state.history))):
        fault = f"is at step {step} of another history than the one that this state was saved in"
    else:
        table._client._meant_histories[table._schema.ref.uid] = state.history
        return
    raise FailedPrecondition(
        f"table {table.name!r} {fault}; first client.restore() the checkpoint that was taken "
        "with it"
    )


def accept(tables: Iterable[Table]) -> None:
    """The program has shown that it means to go on from these tables as they are."""
    for table in tables:
        table._client._meant_histories[table._schema.ref.uid] = table.describe().history


def warn_if_trained(tables: Iterable[Table], remedy: str) -> None:
    """For an optimizer's first step, unless its state was loaded."""
    trained = [
        f"{table.name!r} (step {state.step})" if state.step else repr(table.name)
        for table in tables
        if (state := table.describe()).history
        not in (0, table._client._meant_histories.get(table._schema.ref.uid))
    ]
    if trained:
        warnings.warn(
            f"a fresh optimizer is about to train tables that have been trained already: "
            f"{', '.join(trained)}; to go on with an earlier run {remedy}, to start afresh create "
            "them with if_exists='replace', and to use their rows pass warm_start=True",
            stacklevel=2,
        )
