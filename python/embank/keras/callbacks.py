"""Saves and resumes `fit` together with the tables."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, Literal

import keras
import numpy as np

from embank import _job
from embank.client import Client
from embank.errors import InvalidArgument
from embank.keras._lookups import backend

_WEIGHTS = "model.weights.h5"


class BackupAndRestore(keras.callbacks.Callback):  # type: ignore[misc]
    """Has `fit` go on from its last save, which holds the model, the optimizer and the tables.

    The saves are checkpoints "step-N" on the server, and stay when `fit` ends. Every worker needs
    the callback.

    Args:
        client: That of the tables.
        save_freq: "epoch", or a number of batches for saves within epochs too. `fit` cannot begin
            there, so after such a save it takes that epoch's first batches again.
        keep: How many checkpoints whose names start with "step-" stay. None keeps all.
        checkpoint: An earlier save to go back to.
        metadata: Notes for the checkpoints, such as the job's settings. One that has other values
            is refused.
        replicated: The first worker's state suits all, so their number may have changed.
    """

    def __init__(
        self,
        client: Client,
        *,
        save_freq: Literal["epoch"] | int = "epoch",
        keep: int | None = 3,
        checkpoint: str | None = None,
        metadata: Mapping[str, str] | None = None,
        replicated: bool = False,
    ) -> None:
        super().__init__()
        if save_freq != "epoch" and not (isinstance(save_freq, int) and save_freq > 0):
            raise InvalidArgument(f"save_freq is {save_freq!r}; give 'epoch', or 1 or more batches")
        if keep is not None and not (isinstance(keep, int) and keep > 0):
            raise InvalidArgument(f"keep is {keep!r}; give 1 or more, or None for all")
        self.save_freq = save_freq
        self.keep = keep
        self._client, self._job = client, _job.job_of(client)
        self._choices: dict[str, Any] = {
            "name": checkpoint,
            "metadata": metadata,
            "replicated": replicated,
        }
        self._epoch = 0  # The one to go on with.
        self._batches = 0  # Of the whole job.
        self._batches_before_epoch = 0
        self._saved_batches = 0

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        if not model.built:
            raise InvalidArgument(
                f"model {model.name!r} is not built, so it cannot be saved or restored; call it on "
                "a batch before fit"
            )
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        self._epoch = 0
        step = self._job.resume(self._client, _group(), self._saved(), self._read, **self._choices)
        self._batches = self._saved_batches = step
        model._initial_epoch = self._epoch  # As Keras's own callback does.

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.model._initial_epoch = None  # It would hold for every later `fit` too.
        self._epoch, self._batches_before_epoch = epoch, self._batches

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._batches = self._batches_before_epoch + batch + 1
        if self.save_freq != "epoch" and self._batches - self._saved_batches >= self.save_freq:
            self._save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1
        self._save()

    def on_train_end(self, logs: Any = None) -> None:
        self.model._initial_epoch = None
        self._job.await_save()

    def _save(self) -> None:
        self._saved_batches = self._batches
        self._job.save(self._client, _group(), self._saved(), self._batches, self.keep)

    def _seeds(self) -> list[Any]:
        """The state of dropout and its like, which a file of weights lacks."""
        weights = set(map(id, self.model.weights))
        return [one for one in self.model.variables if id(one) not in weights]

    def _saved(self) -> _job.Saved:
        weights = self.model.weights
        values = sum(int(np.prod(one.shape)) for one in weights)
        return _job.Saved(f"Keras: {len(weights)} weights with {values} values", self._write)

    def _write(self, file: BinaryIO) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.model.save_weights(Path(folder, _WEIGHTS))
            weights = np.fromfile(Path(folder, _WEIGHTS), np.uint8)
        seeds = [one.numpy().tolist() for one in self._seeds()]
        rest = {"epoch": self._epoch, "seeds": seeds, "random": _job.random_state()}
        np.savez(file, weights=weights, rest=np.frombuffer(json.dumps(rest).encode(), np.uint8))

    def _read(self, file: BinaryIO) -> None:
        with np.load(file) as saved, tempfile.TemporaryDirectory() as folder:
            saved["weights"].tofile(Path(folder, _WEIGHTS))
            self.model.load_weights(Path(folder, _WEIGHTS))
            rest = json.loads(saved["rest"].tobytes())
        for variable, value in zip(self._seeds(), rest["seeds"], strict=True):
            variable.assign(np.array(value, variable.dtype))
        _job.set_random_state(rest["random"])
        self._epoch = rest["epoch"]


def _group() -> _job.Group:
    if backend.process_count() == 1:
        return _job.Group()
    return _job.Group(
        backend.rank(), backend.process_count(), lambda: backend.broadcast(backend.gather(None))
    )
