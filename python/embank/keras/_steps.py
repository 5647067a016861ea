"""What a training step does on the host: merges the layers' gradients, and sends them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from embank.errors import FailedPrecondition, InvalidArgument
from embank.keras._gradients import Gatherer


class Sender:
    """Sends one update for every `accumulation` batches.

    Its position is the number of batches that the tables have had, which is `accumulation` times
    their step. The caller keeps that in a variable, so that it is saved with the model.
    """

    def __init__(self, gatherers: Sequence[Gatherer], accumulation: int, *, wait: bool) -> None:
        self.gatherers = list(gatherers)
        self.tables = {gatherer.table.name: gatherer.table for gatherer in gatherers}
        if (clients := len({gatherer.table.client for gatherer in gatherers})) != 1:
            raise InvalidArgument(
                f"the trainable layers have the tables {sorted(self.tables)}, of {clients} "
                "clients; open all with one client, so that a step is one update"
            )
        self.client = gatherers[0].table.client
        self._accumulation = accumulation
        self._update = self.client.update if wait else self.client.update_async
        self._position: int | None = None
        self._held: dict[str, list[Any]] = {}

    def forget_position(self) -> None:
        self._position = None

    def add_batch(
        self,
        position: int,
        usable: bool,
        loss_scale: float,
        rates: Mapping[str, float],
        *,
        check_step: bool,
    ) -> int:
        """Takes what the layers have gathered, and returns the new position."""
        gathered = [(one.table.name, pair) for one in self.gatherers for pair in one.take()]
        if position != self._position:
            position = self._position = self._resume(position, check_step)
        if usable:
            divisor = np.float32(loss_scale * self._accumulation)
            for name, (ids, gradients) in gathered:
                self._held.setdefault(name, []).append((ids, gradients / divisor))
        elif self.client.replicas is None:
            return position  # Only a replica must send an update for a step that it skips.
        step, rest = divmod(position + 1, self._accumulation)
        if rest == 0:
            held, self._held = self._held, {}
            # A table without gradients is named too, so that its step keeps up.
            parts = {
                name: held.get(name, [([], np.empty((0, table.dim), np.float32))])
                for name, table in self.tables.items()
            }
            self._update(parts, learning_rate=rates, step=step)
        self._position = position + 1
        return self._position

    def _resume(self, position: int, check_step: bool) -> int:
        """Starts where the tables are, or checks that a loaded model is there."""
        self._held = {}
        name, step = max(((n, t.step or 0) for n, t in self.tables.items()), key=lambda x: x[1])
        saved = position // self._accumulation
        if position > 0 and saved == step:
            return position
        if position > 0 and check_step:
            raise FailedPrecondition(
                f"the model was saved at step {saved}, and table {name!r} is at step {step}; "
                "restore the checkpoint that was taken with it, or set the optimizer's "
                "check_step to False to go on from the table's step"
            )
        return step * self._accumulation
