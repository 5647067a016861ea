"""Embank, and the contenders that run in C++. Each starts with a workload's initial weights."""

from __future__ import annotations

import abc
import contextlib
import json
import os
import re
import subprocess
import time
import urllib.request
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import numpy as np

import embank
from local_cluster import LocalCluster
from workloads import INITIAL_ACCUMULATOR, LEARNING_RATE, Floats, Ids, Workload

Operation = Literal["lookup", "update", "step"]

DENSE_SECONDS = 0.01


class Contender(contextlib.ExitStack, abc.ABC):
    """Closing it ends its processes.

    Attributes:
        pids: Of its servers, and of its clients other than this process.
        updates: The calls that have updated its rows. None: it has no rows.
    """

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.workload = workload
        self.pids: list[int] = []
        self.updates: list[range] | None = []

    @abc.abstractmethod
    def time(self, operation: Operation, first: int, seconds: float, clients: int) -> list[float]:
        """Makes calls from the `first` on, and returns how long each took."""

    @abc.abstractmethod
    def read(self) -> Sequence[Floats]:
        """For each table, the lookup of the first batch."""

    def metric(self, series: str) -> float:
        """One of Embank's, summed over its servers. Zero for other contenders."""
        return 0

    def start(self, command: Sequence[str | Path]) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        process = self.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        self.callback(process.kill)
        self.pids.append(process.pid)
        return process


class PythonContender(Contender):
    """One that has a single client, in this process."""

    @abc.abstractmethod
    def lookup(self, ids: Sequence[Ids]) -> Sequence[Floats]: ...

    @abc.abstractmethod
    def update(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None: ...

    def step(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        self.lookup(ids)
        self.update(ids, gradients)

    def time(self, operation: Operation, first: int, seconds: float, clients: int) -> list[float]:
        assert clients == 1
        workload, times = self.workload, [time.perf_counter()]
        while times[-1] < times[0] + seconds:
            ids = workload.ids_of(first + len(times) - 1)
            if operation == "lookup":
                self.lookup(ids)
            else:
                gradients = [workload.gradients[: len(some) // workload.bag] for some in ids]
                (self.update if operation == "update" else self.step)(ids, gradients)
            times.append(time.perf_counter())
        return list(np.diff(times))

    def read(self) -> Sequence[Floats]:
        return self.lookup([self.workload.batches[0]] * self.workload.tables)


class Embank(PythonContender):
    """With default flags but for the memory and `flags`: on one drive, several, or a cluster."""

    def __init__(
        self,
        workload: Workload,
        folder: Path,
        flags: Sequence[str] = (),
        drives: int = 0,
        servers: int = 0,
        tls: bool = False,
        slow_syncs: bool = False,
    ) -> None:
        super().__init__(workload)
        flags = [f"--memory={workload.memory // max(servers, 1)}", *flags]
        cert = None
        if tls:
            cert, key = _self_signed_certificate(folder)
            flags += [f"--tls-cert={cert}", f"--tls-key={key}"]
        if servers:
            cluster = self.enter_context(LocalCluster(folder, servers, flags))
            self.servers, self.address = list(cluster.servers.values()), cluster.address
        else:
            folders = [folder / f"drive{number}" for number in range(drives)]
            library = Path(os.environ["EMBANK_BINARY"]).with_name("libembank_slow_sync.so")
            with mock.patch.dict(os.environ, {"LD_PRELOAD": str(library)} if slow_syncs else {}):
                server = embank.serve(folder / "data", drives=folders, flags=flags)
            assert slow_syncs == (library.name in Path(f"/proc/{server.pid}/maps").read_text())
            self.callback(server.kill)
            self.servers, self.address = [server], server.address
        self.pids += [server.pid for server in self.servers]
        self.client = self.enter_context(embank.connect(self.address, timeout=300, tls_ca=cert))
        self._names = [f"t{number}" for number in range(workload.tables)]
        adagrad = embank.RowwiseAdagrad if workload.rowwise else embank.Adagrad
        rule = embank.FTRL if workload.ftrl else adagrad
        optimizer = rule(LEARNING_RATE, initial_accumulator_value=INITIAL_ACCUMULATOR)
        for name in self._names:
            table = self.client.create_table(
                name,
                workload.dim,
                vocabulary_size=workload.rows,
                optimizer=optimizer,
                storage=workload.storage,
            )
            for ids in np.array_split(np.arange(workload.rows), workload.rows // 2**17 + 1):
                weights = workload.initial_weights(ids)
                slots: Any = {"linears": np.zeros_like(weights)} if workload.ftrl else {}
                table.load(weights, ids=ids, **slots)
        self.client.checkpoint("filled")
        self.client.delete_checkpoint("filled")

    def lookup(self, ids: Sequence[Ids]) -> Sequence[Floats]:
        return list(self.client.lookup(dict(zip(self._names, ids, strict=True))).values())

    def update(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        self.client.update(dict(zip(self._names, zip(ids, gradients, strict=True), strict=True)))

    def metric(self, series: str) -> float:
        return metric(self.servers, series)


def _self_signed_certificate(folder: Path) -> tuple[Path, Path]:
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = [
        "openssl",
        "req",
        "-x509",
        "-nodes",
        "-subj",
        "/CN=bench",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


class EmbankInBackground(Embank):
    """Its updates run in the background, and each lookup sees all earlier ones."""

    def update(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        pairs = zip(ids, gradients, strict=True)
        self.client.update_async(dict(zip(self._names, pairs, strict=True)))

    def time(self, operation: Operation, first: int, seconds: float, clients: int) -> list[float]:
        times = super().time(operation, first, seconds, clients)
        self.client.flush()
        return times


class EmbankAhead(Embank):
    """Looks up one batch ahead and updates in the background, around a dense step that sleeps."""

    _ahead: tuple[Future[Any], dict[str, tuple[Ids, Floats]]] | None = None

    def step(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        current = self._ahead
        if current is not None:
            current[0].result()
        lookup = self.client.lookup_async(dict(zip(self._names, ids, strict=True)))
        self._ahead = lookup, dict(zip(self._names, zip(ids, gradients, strict=True), strict=True))
        time.sleep(DENSE_SECONDS)
        if current is not None:
            self.client.update_async(current[1])

    def time(self, operation: Operation, first: int, seconds: float, clients: int) -> list[float]:
        times = super().time(operation, first, seconds, clients)
        if self._ahead is not None:
            self.client.update(self._ahead[1])
            self._ahead = None
        return times


class DenseStepAlone(PythonContender):
    """What EmbankAhead would reach if it never waited for Embank."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        super().__init__(workload)
        self.updates = None

    def lookup(self, ids: Sequence[Ids]) -> Sequence[Floats]:
        return []

    def update(self, ids: Sequence[Ids], gradients: Sequence[Floats]) -> None:
        time.sleep(DENSE_SECONDS)


class Native(Contender):
    """Runs in embank_bench, which lies beside the server's program."""

    def __init__(self, workload: Workload, folder: Path, kind: str | Embank) -> None:
        """`kind` is "rocksdb", "slab", "socket", or a server to call with the C++ client."""
        super().__init__(workload)
        self._server = kind if isinstance(kind, Embank) else None
        np.concatenate(workload.batches).tofile(folder / "ids")
        self._process = self.start([Path(os.environ["EMBANK_BINARY"]).with_name("embank_bench")])
        if self._server is not None:
            self.pids += self._server.pids
        elif kind == "socket":
            self.updates = None
        self._ask(
            kind="embank" if self._server else kind,
            place=self._server.address if self._server else str(folder / "rocksdb"),
            table="t0",
            learning_rate=LEARNING_RATE,
            ids=str(folder / "ids"),
            sizes=list(map(len, workload.batches)),
            **{name: getattr(workload, name) for name in ("rows", "dim", "bag", "memory")},
        )

    def time(self, operation: Operation, first: int, seconds: float, clients: int) -> list[float]:
        return self._ask(
            operation=operation, first=first, milliseconds=int(1000 * seconds), clients=clients
        )

    def read(self) -> Sequence[Floats]:
        return [np.array(self._ask(read=0), np.float32).reshape(-1, self.workload.dim)]

    def metric(self, series: str) -> float:
        return self._server.metric(series) if self._server else 0

    def _ask(self, **order: object) -> list[float]:
        assert self._process.stdout is not None
        print(json.dumps(order), file=self._process.stdin, flush=True)
        answer: list[float] = json.loads(self._process.stdout.readline())
        return answer


def fill_at_random(client: embank.Client, rows: int, dim: int) -> embank.Table:
    """Makes the table "t", under Adagrad."""
    table = client.create_table("t", dim, vocabulary_size=rows, optimizer=embank.Adagrad(0.1))
    random = np.random.default_rng(1)
    for ids in np.array_split(np.arange(rows), rows // 2**17 + 1):
        weights, slots = random.random((2, len(ids), dim), np.float32)
        table.load(weights, ids=ids, accumulators=slots)
    return table


def metric(servers: Sequence[embank.Server], series: str) -> float:
    """Summed over all labels that follow, and over the servers."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    total = 0.0
    for server in servers:
        with opener.open(f"http://{server.metrics_address}/metrics") as response:
            text = response.read().decode()
        total += sum(map(float, re.findall(rf"^{re.escape(series)}\S* (\S+)$", text, re.MULTILINE)))
    return total


def cpu_seconds(pids: Sequence[int]) -> float:
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2] for pid in pids]
    ticks = sum(int(field) for stat in stats for field in stat.split()[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid: int, kind: str = "VmHWM") -> int:
    """By default, the peak."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split(f"{kind}:")[1].split()[0])
