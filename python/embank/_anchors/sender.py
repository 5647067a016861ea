"""What a training step does on the host: merges and clips the layers' gradients, and sends them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from embank import _versions
from embank._anchors import sums
from embank._anchors.gatherer import Gatherer
from embank._anchors.sums import Piece
from embank._anchors.unfinished import Held, Unfinished
from embank._values import FLOAT, ID, Floats
from embank.errors import FailedPrecondition, InvalidArgument
from embank.table import Table

_ByTable = dict[str, list[Piece]]


class Clipping(NamedTuple):
    """The settings of a Keras optimizer, which has at most one of them."""

    clipnorm: float | None = None
    global_clipnorm: float | None = None
    clipvalue: float | None = None


_NO_CLIPPING = Clipping()


class Batch(NamedTuple):
    """What one replica of this process has computed.

    Attributes:
        is_usable: False if loss scaling skips the step.
        dense_norm: That of the dense gradients, as the dense optimizer would clip them now.
    """

    tickets: Mapping[Gatherer, Floats]
    is_usable: bool = True
    dense_norm: float = 0


class Saved(NamedTuple):
    """What a model keeps of its tables, besides the position.

    Attributes:
        versions: Those of the tables, in the order of their names.
        unfinished: The gradients that wait for the end of a step. Empty between two steps.
    """

    versions: Sequence[int] = ()
    unfinished: bytes = b""


class Sender:
    """Sends one update for every `accumulation` batches.

    Its position is the number of batches that the tables have had, which is `accumulation` times
    their step. The caller keeps that in a variable, so that it is saved with the model.
    """

    def __init__(
        self,
        gatherers: Sequence[Gatherer],
        accumulation: int,
        *,
        wait: bool,
        warm_start: bool,
        gather: Callable[[Any], list[Any]] | None = None,
        rank: int = 0,
    ) -> None:
        """`gather` is for workers that average their gradients. It returns the values of all."""
        self._gather = gather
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
        self._warm_start = warm_start
        self._position: int | None = None
        self._worker = self.client.replica or rank
        self._loaded: Saved | None = None  # Until the next step.
        self._held: list[Held] = []

    def rates_by_table(self, argument: str, given: Any) -> dict[str, Any]:
        """The setting of each table that has one, from one for all or a dict of them."""
        rates = given if isinstance(given, Mapping) else dict.fromkeys(self.tables, given)
        for name in rates.keys() - self.tables.keys():
            raise InvalidArgument(
                f"{argument} names table {name!r}, which no trainable layer has; name only "
                f"{sorted(self.tables)}"
            )
        return {name: rate for name, rate in rates.items() if rate is not None}

    @property
    def position(self) -> int | None:
        """None before the first step, and from a load until the next."""
        return self._position

    @property
    def sorted_tables(self) -> list[Table]:
        return [self.tables[name] for name in sorted(self.tables)]

    def saved(self) -> Saved:
        loaded, position = self._loaded or Saved(), self._position or 0
        unfinished = loaded.unfinished
        if position % self._accumulation:
            unfinished = Unfinished(position, self._worker, self._held).pack(self.tables)
        versions = loaded.versions or list(map(_versions.version_of, self.sorted_tables))
        return Saved(versions, unfinished)

    def note_loaded(self, saved: Saved) -> None:
        """The next step checks the position again, and the versions if there are any."""
        self._position, self._loaded = None, saved

    def add_batches(
        self,
        position: int,
        batches: Sequence[Batch],
        rates: Mapping[str, float],
        *,
        loss_scale: float = 1,
        clipping: Clipping = _NO_CLIPPING,
        check_step: bool,
    ) -> tuple[int, list[float]]:
        """Returns the new position, and each replica's norm for `global_clipnorm`.

        That is the norm of all tables' gradients in the update, and zero if there was no update.
        """
        gathered = [self._take(batch) for batch in batches]
        for gatherer in self.gatherers:
            gatherer.count_step()
        if position != self._position:
            loaded = self._loaded or Saved()
            position = self._resume(position, loaded.versions, check_step)
            self._held = self._held_at(position, loaded.unfinished)
            self._position, self._loaded = position, None
        norms = [0.0] * len(batches)
        if all(batch.is_usable for batch in batches):
            divisor = FLOAT.type(loss_scale * self._accumulation)
            for replica, pieces in enumerate(gathered):
                for name, (keys, rows) in pieces:
                    self._held.append(Held(replica, name, Piece(keys, rows / divisor)))
        elif self.client.replicas is None:
            return position, norms  # Only a replica must send an update for a step that it skips.
        step, rest = divmod(position + 1, self._accumulation)
        if rest == 0:
            # A table without gradients is named too, so that its step keeps up.
            parts: dict[str, list[tuple[object, Floats]]] = {name: [] for name in self.tables}
            by_replica: list[_ByTable] = [{} for _ in batches]
            # A model may have been saved with more replicas than it has now.
            for replica, name, piece in self._held:
                by_replica[replica % len(batches)].setdefault(name, []).append(piece)
            self._held = []
            for replica, (batch, held) in enumerate(zip(batches, by_replica, strict=True)):
                norms[replica] = self._clip(held, clipping, batch.dense_norm)
                for name, some in held.items():
                    parts[name] += some
            for name, table in self.tables.items():
                parts[name] = parts[name] or [(np.empty(0, ID), np.empty((0, table.dim), FLOAT))]
            self._update(parts, learning_rate=rates, step=step)  # type: ignore[arg-type]
        self._position = position + 1
        return self._position, norms

    def _take(self, batch: Batch) -> list[tuple[str, Piece]]:
        may_be_averaged = (self.client.replicas or 1) > 1 or self._gather is not None
        return [
            (gatherer.table.name, piece)
            for gatherer, tickets in batch.tickets.items()
            for piece in gatherer.take(tickets, may_be_averaged=may_be_averaged)
        ]

    def _clip(self, held: _ByTable, clipping: Clipping, dense_norm: float) -> float:
        """Changes `held`. Returns its norm from before, if the global norm is clipped."""
        if not any(limit and limit > 0 for limit in clipping):
            return 0
        own = {name: sums.by_id(*sums.spread(self.tables[name], held[name])) for name in held}
        # Dense gradients are clipped after they are averaged over the workers, so these are too.
        workers = self._gather(own) if self._gather and self.client.replicas else [own]
        divisor = len(workers) if self.client.reduction == "mean" else 1
        totals = {
            name: sums.joined([one[name] for one in workers if name in one])
            for name in self.tables
            if any(name in one for one in workers)
        }
        norms = {name: sums.norm(total.rows) / divisor for name, total in totals.items()}
        together = math.hypot(*norms.values())
        for name in held:
            if limit := clipping.clipvalue:
                held[name] = own[name].share_of_clipped(totals[name], limit * divisor)
            elif limit := clipping.clipnorm or clipping.global_clipnorm:
                norm = norms[name] if clipping.clipnorm else math.hypot(together, dense_norm)
                held[name] = [piece.times(limit / max(norm, limit)) for piece in held[name]]
        return together if clipping.global_clipnorm else 0

    def _held_at(self, position: int, unfinished: bytes) -> list[Held]:
        if not (batches := position % self._accumulation):
            return []
        saved = Unfinished.unpack(unfinished) if unfinished else None
        if saved is not None and (saved.position, saved.worker) == (position, self._worker):
            return [one for one in saved.held if one.table in self.tables]
        warnings.warn(
            f"the model was saved after {batches} of a step's {self._accumulation} batches, "
            f"without this worker's gradients of them for the tables {sorted(self.tables)}; save "
            "between two steps, or with embank.keras.BackupAndRestore",
            stacklevel=1,
        )
        return []

    def _resume(self, position: int, versions: Sequence[int], check_step: bool) -> int:
        """Starts where the tables are, or checks that a loaded model is there."""
        name, step = max(((n, t.step or 0) for n, t in self.tables.items()), key=lambda x: x[1])
        saved = position // self._accumulation
        tables = self.sorted_tables
        if position == 0 and not self._warm_start:
            _versions.warn_if_trained(tables, "resume it")
        if position > 0 and saved == step:
            if check_step and len(versions) == len(tables):
                for table, version in zip(tables, versions, strict=True):
                    _versions.check_version(table, version)
            return position
        if position > 0 and check_step:
            raise FailedPrecondition(
                f"the model was saved at step {saved}, and table {name!r} is at step {step}; "
                "restore the checkpoint that was taken with it, or set the optimizer's "
                "check_step to False to go on from the table's step"
            )
        return step * self._accumulation
