"""What people would use instead, each set up as its users would. None of it is durable."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from contenders import PythonContender
from local_cluster import free_address
from workloads import INITIAL_ACCUMULATOR, LEARNING_RATE, Floats, Ids, Workload

os.environ.update(NO_GCE_CHECK="true", JAX_PLATFORMS="cpu", AWS_EC2_METADATA_DISABLED="true")
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", no_proxy="127.0.0.1")

# It listens on every interface, so `./dev bench` runs in a network namespace of its own.
_PARAMETER_SERVER = """
import sys, tensorflow as tf
task, worker, *servers = sys.argv[1:]
tf.distribute.Server({"ps": servers, "worker": [worker]}, job_name="ps", task_index=int(task))
print(flush=True)
sys.stdin.read()
"""


class TensorFlow(PythonContender):
    """Variables on tf.distribute.Servers in other processes, and a worker in this one.

    All tables go in one run of a graph. Several servers share each table's rows by `id % servers`.
    """

    def __init__(self, workload: Workload, folder: Path, servers: int = 1) -> None:
        import tensorflow as tf

        super().__init__(workload)
        self._servers = servers
        worker, *tasks = (free_address() for _ in range(servers + 1))
        for task in range(servers):
            command = [sys.executable, "-c", _PARAMETER_SERVER, str(task), worker, *tasks]
            started = self.start(command).stdout
            assert started is not None
            started.readline()
        server = tf.distribute.Server({"ps": tasks, "worker": [worker]}, job_name="worker")
        with tf.Graph().as_default():
            ids = [tf.compat.v1.placeholder(tf.int64, [None]) for _ in range(workload.tables)]
            gradients = [tf.compat.v1.placeholder(tf.float32, [None, workload.dim]) for _ in ids]
            rows, steps = zip(*map(self._table, [tf] * len(ids), ids, gradients), strict=True)
            session = self.enter_context(tf.compat.v1.Session(server.target))
            session.run(tf.compat.v1.global_variables_initializer())
            self._lookup = session.make_callable(rows, ids)
            self._update = session.make_callable(tf.group(steps), ids + gradients)

    def _table(self, tf: Any, ids: Any, gradients: Any) -> tuple[Any, Any]:
        if self._servers == 1:
            with tf.device("/job:ps/task:0"):
                return self._part(tf, 0, ids, gradients)
        with tf.device("/job:worker/task:0"):
            owners = tf.cast(ids % self._servers, tf.int32)
            places, local_ids, local_gradients = (
                tf.dynamic_partition(values, owners, self._servers)
                for values in (tf.range(tf.size(ids)), ids // self._servers, gradients)
            )
            parts = []
            for task in range(self._servers):
                with tf.device(f"/job:ps/task:{task}"):
                    parts.append(self._part(tf, task, local_ids[task], local_gradients[task]))
            rows, steps = zip(*parts, strict=True)
            return tf.dynamic_stitch(places, rows), tf.group(steps)

    def _part(self, tf: Any, task: int, ids: Any, gradients: Any) -> tuple[Any, Any]:
        """The lookup and the update of one server's rows."""
        workload = self.workload
        shape = len(range(task, workload.rows, self._servers)), workload.dim
        patterns = workload.initial_weights(np.arange(1024))
        own_ids = tf.range(task, workload.rows, self._servers)
        weights = tf.Variable(tf.gather(patterns, own_ids % 1024))
        common = {
            "var": weights.handle,
            "accum": tf.Variable(tf.fill(shape, INITIAL_ACCUMULATOR)).handle,
            "lr": LEARNING_RATE,
            "grad": gradients,
            "indices": ids,
        }
        if workload.ftrl:
            linear = tf.Variable(tf.zeros(shape)).handle
            step = tf.raw_ops.ResourceSparseApplyFtrl(
                linear=linear, l1=0.0, l2=0.0, lr_power=-0.5, **common
            )
        else:
            step = tf.raw_ops.ResourceSparseApplyAdagrad(**common)
        return weights.sparse_read(ids), step

    def lookup(self, ids: Sequence[Ids]) -> Sequence[Floats]:
        return list(self._lookup(*ids))

    def update(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        self._update(*ids, *gradients)


class Redis(PythonContender):
    """A row and its accumulators are one value. A step is MGET, Adagrad in NumPy, and MSET."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        import redis

        super().__init__(workload)
        host, port = free_address().split(":")
        settings = {"bind": host, "port": port, "save": "", "dir": folder, "logfile": "log"}
        self.start(["redis-server", *(x for k, v in settings.items() for x in (f"--{k}", str(v)))])
        self._redis: Any = self.enter_context(redis.Redis(host, int(port), protocol=2))
        while "Ready to accept" not in "".join(log.read_text() for log in folder.glob("log")):
            time.sleep(0.05)
        for ids in np.array_split(np.arange(workload.rows), workload.rows // 2**14 + 1):
            weights = workload.initial_weights(ids)
            self._put(ids, np.stack([weights, np.full_like(weights, INITIAL_ACCUMULATOR)], axis=1))

    def _get(self, ids: Ids) -> Floats:
        values = bytearray().join(self._redis.mget(ids.view("V8").tolist()))
        return np.frombuffer(values, np.float32).reshape(len(ids), 2, -1)

    def _put(self, ids: Ids, rows: Floats) -> None:
        values = rows.reshape(-1).view(f"V{rows[0].nbytes}").tolist()
        self._redis.mset(dict(zip(ids.view("V8").tolist(), values, strict=True)))

    def lookup(self, ids: Sequence[Ids]) -> Sequence[Floats]:
        return [self._get(ids[0])[:, 0]]

    def update(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        rows = self._get(ids[0])
        rows[:, 1] += gradients[0] ** 2
        rows[:, 0] -= LEARNING_RATE * gradients[0] / np.sqrt(rows[:, 1])
        self._put(ids[0], rows)

    def step(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        self.update(ids, gradients)  # Its one read serves the lookup too.


class PyTorch(PythonContender):
    """A sparse EmbeddingBag in this process. An update needs its forward pass."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        import torch

        super().__init__(workload)
        torch.sparse.check_sparse_tensor_invariants.disable()
        self._tensor = torch.from_numpy
        weights = torch.from_numpy(workload.initial_weights(np.arange(workload.rows)))
        self._bags = torch.nn.EmbeddingBag(
            workload.rows, workload.dim, mode="sum", sparse=True, _weight=weights
        )
        self._optimizer = torch.optim.Adagrad(
            self._bags.parameters(), LEARNING_RATE, initial_accumulator_value=INITIAL_ACCUMULATOR
        )

    def _forward(self, ids: Ids) -> Any:
        return self._bags(self._tensor(ids).view(-1, self.workload.bag))

    def lookup(self, ids: Sequence[Ids]) -> Sequence[Floats]:
        return [self._forward(ids[0]).detach().numpy()]

    def update(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        self._optimizer.zero_grad()
        self._forward(ids[0]).backward(self._tensor(gradients[0]))
        self._optimizer.step()

    def step(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        self.update(ids, gradients)


class Fbgemm(PythonContender):
    """FBGEMM's table for CPUs, in this process. Its backward pass applies Adagrad."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        import torch
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as tables

        super().__init__(workload)
        self._tensor = torch.from_numpy
        self._offsets = torch.arange(workload.batch + 1)
        place = tables.EmbeddingLocation.HOST, tables.ComputeDevice.CPU
        self._table = tables.SplitTableBatchedEmbeddingBagsCodegen(
            [(workload.rows, workload.dim, *place)],
            optimizer=tables.OptimType.EXACT_ADAGRAD,
            learning_rate=LEARNING_RATE,
            eps=0.0,
            device="cpu",
        )
        weights = torch.from_numpy(workload.initial_weights(np.arange(workload.rows)))
        self._table.split_embedding_weights()[0].copy_(weights)
        self._table.split_optimizer_states()[0][0].fill_(INITIAL_ACCUMULATOR)

    def _forward(self, ids: Ids) -> Any:
        return self._table(self._tensor(ids), self._offsets[: len(ids) + 1])

    def lookup(self, ids: Sequence[Ids]) -> Sequence[Floats]:
        return [self._forward(ids[0]).detach().numpy()]

    def update(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        self._forward(ids[0]).backward(self._tensor(gradients[0]))

    def step(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        self.update(ids, gradients)
