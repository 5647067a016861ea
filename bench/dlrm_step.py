"""Whole training steps of TorchRec's DLRM, with FBGEMM's fused tables and with Embank's."""

from __future__ import annotations

import abc
import functools
import itertools
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

import embank
import embank.torch
from contenders import Contender, Operation, metric
from workloads import INITIAL_ACCUMULATOR, LEARNING_RATE, Floats, Ids, Workload

# The sizes for Criteo's data in TorchRec's own program.
DENSE_FEATURES, BOTTOM, TOP = 13, [512, 256], [512, 512, 256, 1]
CLOSE_STEPS = 20  # Rounding differs between the kinds of table, and grows from step to step.

Batch = tuple[torch.Tensor, Any, torch.Tensor]


class Clicks(Workload):
    """One id for each example and table, so a batch has repeats."""

    @functools.cached_property
    def batches(self) -> list[Ids]:
        assert self.zipf is not None
        random = np.random.default_rng(1)
        shares = np.cumsum(np.arange(1, self.rows + 1) ** -self.zipf)
        ranks = np.searchsorted(shares, shares[-1] * random.random((4096, self.batch)))
        return list(random.permutation(self.rows)[ranks])

    def ids_of(self, call: int) -> list[Ids]:
        return [self.batches[(call + 157 * t) % len(self.batches)] for t in range(self.tables)]


WORKLOAD = Clicks(rows=100_000, dim=64, batch=1024, tables=26, zipf=1.05)


class Trainer(Contender):
    """All start with the same weights and take the same batches.

    Attributes:
        losses: Of every step so far.
    """

    model: Any
    optimizer: torch.optim.Optimizer

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.updates = None
        self.losses: list[float] = []
        self.names = [f"t{number}" for number in range(workload.tables)]
        self.configs = [
            EmbeddingBagConfig(workload.rows, workload.dim, name, feature_names=[name])
            for name in self.names
        ]
        self.weights = torch.from_numpy(workload.initial_weights(np.arange(workload.rows))) / 8

    def build(self, tables: Any) -> torch.optim.Optimizer:
        """Makes the model, and returns the optimizer of its dense weights."""
        torch.manual_seed(0)
        self.model = DLRM(tables, DENSE_FEATURES, [*BOTTOM, self.workload.dim], TOP)
        dense = [*self.model.dense_arch.parameters(), *self.model.over_arch.parameters()]
        return torch.optim.SGD(dense, LEARNING_RATE)

    def loader(self) -> Iterable[Batch]:
        return map(self._batch, itertools.count(len(self.losses)))

    @abc.abstractmethod
    def finish(self) -> None:
        """Waits for what the last step has left running, and checks the losses."""

    def time(self, operation: Operation, first: int, seconds: float, clients: int) -> list[float]:
        """Whatever the operation, each call is a step."""
        times = [time.perf_counter()]
        for dense, sparse, labels in self.loader():
            logits = self.model(dense, sparse).squeeze(1)
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.losses.append(loss.item())
            times.append(time.perf_counter())
            if times[-1] >= times[0] + seconds:
                break
        self.finish()
        times[-1] = time.perf_counter()
        return list(np.diff(times))

    def read(self) -> Sequence[Floats]:
        return []

    def _batch(self, step: int) -> Batch:
        ids = self.workload.ids_of(step)
        values = torch.from_numpy(np.concatenate(ids))
        sparse = KeyedJaggedTensor(self.names, values, lengths=torch.ones_like(values))
        dense = np.random.default_rng(step).random((len(ids[0]), DENSE_FEATURES), np.float32)
        return torch.from_numpy(dense), sparse, torch.from_numpy(ids[0] % 2).float()


class Fused(Trainer):
    """FBGEMM's tables for CPUs, in this process. Their backward pass applies Adagrad."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        super().__init__(workload)
        rule = {"lr": LEARNING_RATE, "eps": 0.0}
        tables = FusedEmbeddingBagCollection(self.configs, torch.optim.Adagrad, rule)
        (fused,) = (one._emb_module for one in tables._emb_modules)
        for rows in fused.split_embedding_weights():
            rows.copy_(self.weights)
        for (accumulators,) in fused.split_optimizer_states():
            accumulators.fill_(INITIAL_ACCUMULATOR)
        self.optimizer = self.build(tables)

    def finish(self) -> None:
        pass


class Offloaded(Trainer):
    """On a server with default flags. With `ahead`, it uses `overlap=True` and `Lookahead`.

    Its losses must be close to those of `like`, and have their bits if that is offloaded too.
    """

    def __init__(self, workload: Workload, folder: Path, like: Trainer, ahead: bool) -> None:
        super().__init__(workload)
        self._like, self._ahead = like, ahead
        self._server = embank.serve(folder / "data")
        self.callback(self._server.kill)
        self.pids.append(self._server.pid)
        self.client = self.enter_context(embank.connect(self._server.address, timeout=300))
        self._tables = EmbeddingBagCollection(self.configs, device=torch.device("meta"))
        rule = embank.Adagrad(LEARNING_RATE, initial_accumulator_value=INITIAL_ACCUMULATOR)
        embank.torch.offload(self._tables, self.client, optimizer=rule)
        for table in self.client.tables():
            table.load(self.weights.numpy())
        self.client.checkpoint("filled")
        self.client.delete_checkpoint("filled")
        dense = self.build(self._tables)
        self.optimizer = embank.torch.Optimizer(self.model, dense=dense, overlap=ahead)

    def loader(self) -> Iterable[Batch]:
        batches = super().loader()
        if self._ahead:
            return embank.torch.Lookahead(batches, {self._tables: lambda batch: batch[1]})
        return batches

    def finish(self) -> None:
        self.client.flush()
        is_exact = isinstance(self._like, Offloaded)
        pairs = list(zip(self.losses, self._like.losses, strict=False))
        for step, (ours, theirs) in enumerate(pairs if is_exact else pairs[:CLOSE_STEPS], 1):
            if not abs(ours - theirs) <= (0 if is_exact else 1e-5):
                raise SystemExit(f"error: the loss of step {step} is {ours}, and not {theirs}")

    def metric(self, series: str) -> float:
        return metric([self._server], series)
