"""Measures Embank beside what people would use instead. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import report
from contenders import (
    Contender,
    DenseStepAlone,
    Embank,
    EmbankAhead,
    EmbankInBackground,
    Native,
    Operation,
    cpu_seconds,
    resident_bytes,
)
from peers import Fbgemm, PyTorch, Redis, TensorFlow
from report import Figures
from workloads import Workload

# Seconds. A long run of updates writes enough for snapshots and compactions.
SHORT, LONG = 2.0, 16.0
REFERENCE = Workload()
GRPC_ONLY = ["--lane=off"]
SNAPSHOTS = "embank_snapshots_total"


@dataclasses.dataclass
class Trial:
    name: str
    contender: Contender
    operation: Operation
    seconds: float = SHORT
    clients: int = 1
    during: Callable[[], object] | None = None  # It is run again and again meanwhile.


class Field(contextlib.ExitStack):
    """The contenders of one comparison, which are all up at once."""

    def __init__(self) -> None:
        super().__init__()
        self._folder = self.enter_context(tempfile.TemporaryDirectory(prefix="embank-bench-"))

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def add(
        self, make: Callable[..., Contender], workload: Workload, **options: object
    ) -> Contender:
        return self.enter_context(make(workload, self.folder(), **options))

    def cpp(self, workload: Workload, **options: object) -> Contender:
        """A server of its own, and the C++ client."""
        return self.add(Native, workload, kind=self.add(Embank, workload, **options))


def both(name: str, contender: Contender, seconds: float = SHORT) -> list[Trial]:
    return [Trial(name, contender, "lookup"), Trial(name, contender, "update", seconds)]


def all_three(name: str, contender: Contender, seconds: float = SHORT) -> list[Trial]:
    return [*both(name, contender, seconds), Trial(name, contender, "step", seconds)]


def reference(field: Field) -> Iterator[Trial]:
    yield from all_three("Embank", field.add(Embank, REFERENCE), LONG)
    yield from both("Embank, gRPC only", field.add(Embank, REFERENCE, flags=GRPC_ONLY), LONG / 2)
    yield from both("Embank, 4+2 drives", field.add(Embank, REFERENCE, drives=6), LONG)
    yield Trial("Embank, TLS", field.add(Embank, REFERENCE, tls=True), "step", LONG / 2)
    unsynced = field.add(Embank, REFERENCE, flags=["--sync=interval"])
    yield Trial("Embank, --sync interval", unsynced, "step", LONG / 2)
    yield from all_three("TensorFlow", field.add(TensorFlow, REFERENCE), LONG / 2)
    yield Trial("Redis", field.add(Redis, REFERENCE), "step")
    for name, make in (("PyTorch in process", PyTorch), ("FBGEMM in process", Fbgemm)):
        table = field.add(make, REFERENCE)
        yield from (Trial(name, table, operation) for operation in ("lookup", "step"))


def ahead(field: Field) -> Iterator[Trial]:
    yield Trial("Embank, a batch ahead", field.add(EmbankAhead, REFERENCE), "step", LONG / 2)
    yield Trial("The dense step alone", field.add(DenseStepAlone, REFERENCE), "step")


def slow_disk(field: Field) -> Iterator[Trial]:
    disks = (("", False), (", slow syncs", True))
    for suffix, slow in disks:
        ours = field.add(EmbankInBackground, REFERENCE, slow_syncs=slow)
        yield Trial("In the background" + suffix, ours, "step", LONG / 2)
    for suffix, slow in disks:
        ours = field.cpp(REFERENCE, slow_syncs=slow)
        yield Trial("8 at once" + suffix, ours, "step", LONG / 2, 8)


def limits(field: Field) -> Iterator[Trial]:
    yield from both("Embank, C++", field.cpp(REFERENCE), LONG)
    yield from both("RocksDB", field.add(Native, REFERENCE, kind="rocksdb"), LONG / 2)
    yield from both("Bare socket", field.add(Native, REFERENCE, kind="socket"))
    yield from both("Bare slab", field.add(Native, REFERENCE, kind="slab"))


def cluster(field: Field) -> Iterator[Trial]:
    large = dataclasses.replace(REFERENCE, memory=3 * 2**30)
    yield Trial("Embank, 6 servers", field.add(Embank, large, servers=6), "step", LONG / 2)
    yield Trial("TensorFlow, 6 servers", field.add(TensorFlow, REFERENCE, servers=6), "step")


def against_tensorflow(workload: Workload, seconds: float) -> Callable[[Field], Iterator[Trial]]:
    def trials(field: Field) -> Iterator[Trial]:
        yield Trial("Embank", field.add(Embank, workload), "step", seconds)
        yield Trial("TensorFlow", field.add(TensorFlow, workload), "step")

    return trials


def bags(field: Field) -> Iterator[Trial]:
    for flags, suffix in (([], ""), (GRPC_ONLY, ", gRPC only")):
        for bag, name in ((1, "Plain ids"), (20, "Bags of 20")):
            workload = Workload(batch=20 * 4096, bag=bag)
            yield from both(name + suffix, field.cpp(workload, flags=flags))


def clients(field: Field) -> Iterator[Trial]:
    ours = field.cpp(REFERENCE)
    for count in (1, 4, 64):
        yield Trial(f"Embank, {count} at once", ours, "lookup", clients=count)
        yield Trial(f"Embank, {count} at once", ours, "step", LONG / 2, count)


def cold(field: Field) -> Iterator[Trial]:
    workload = Workload(rows=10 * 2**27 // 512, zipf=1.05, memory=2**27)
    yield Trial("Embank, C++", field.cpp(workload), "step", LONG)
    yield Trial("RocksDB", field.add(Native, workload, kind="rocksdb"), "step", LONG)


def half(field: Field) -> Iterator[Trial]:
    for storage in ("float32", "bfloat16"):
        workload = Workload(storage=storage, rowwise=True)
        yield Trial(storage, field.add(Embank, workload), "step", LONG / 2)


def large(field: Field) -> Iterator[Trial]:
    for name, rows in (("2 M rows", 2_000_000), ("20 M rows", 20_000_000)):
        yield from both(name, field.cpp(Workload(rows=rows, memory=17 * 2**30)), LONG / 2)


def checkpoint(field: Field) -> Iterator[Trial]:
    server = field.add(Embank, REFERENCE)
    assert isinstance(server, Embank)
    ours = field.add(Native, REFERENCE, kind=server)
    yield Trial("Quiet", ours, "lookup")
    yield Trial("Changing the rows", ours, "update")
    yield Trial(
        "During it", ours, "lookup", during=lambda: server.client.checkpoint("c", overwrite=True)
    )


def dlrm(field: Field) -> Iterator[Trial]:
    from dlrm_step import WORKLOAD, Fused, Offloaded

    fused = field.add(Fused, WORKLOAD)
    blocking = field.add(Offloaded, WORKLOAD, like=fused, ahead=False)
    ours = field.add(Offloaded, WORKLOAD, like=blocking, ahead=True)
    for name, one in (("FBGEMM", fused), ("Embank, blocking", blocking), ("Embank", ours)):
        yield Trial(name, one, "step", LONG / 2)


COMPARISONS: dict[str, Callable[[Field], Iterator[Trial]]] = {
    "reference": reference,
    "ahead": ahead,
    "slow": slow_disk,
    "limits": limits,
    "cluster": cluster,
    "zipf": against_tensorflow(Workload(zipf=1.05), LONG / 2),
    "tables": against_tensorflow(Workload(rows=200_000, dim=16, batch=2048, tables=26), LONG),
    "ftrl": against_tensorflow(Workload(dim=1, ftrl=True), LONG / 2),
    "small": against_tensorflow(Workload(batch=64), SHORT),
    "bags": bags,
    "clients": clients,
    "dlrm": dlrm,
    "cold": cold,
    "half": half,
    "large": large,
    "checkpoint": checkpoint,
}


def run_calls(trial: Trial, first: int) -> list[float]:
    def run(seconds: float, done: int = 0) -> list[float]:
        return trial.contender.time(trial.operation, first + done, seconds, trial.clients)

    if trial.during is None:
        return run(trial.seconds)
    times: list[float] = []
    with ThreadPoolExecutor(1) as other_thread:
        disturbance = other_thread.submit(trial.during)
        while not disturbance.done():
            times += run(0.1, len(times))
        disturbance.result()
    return times


def measure(trial: Trial) -> Figures:
    contender, workload = trial.contender, trial.contender.workload
    # Nobody pays for the dirty pages and the compactions that another has left.
    os.sync()
    pids = [os.getpid(), *contender.pids]
    first = contender.updates[-1].stop if contender.updates else 0
    contender.time("lookup", first, 0.2, trial.clients)
    snapshots, cpu, start = contender.metric(SNAPSHOTS), cpu_seconds(pids), time.perf_counter()
    times = run_calls(trial, first)
    seconds, cpu = time.perf_counter() - start, cpu_seconds(pids) - cpu
    calls = range(first, first + len(times))
    rows = sum(len(ids) for call in calls for ids in workload.ids_of(call))
    snapshots = contender.metric(SNAPSHOTS) - snapshots
    if contender.updates is not None:
        contender.updates += [calls] * (trial.operation != "lookup")
        for table, vectors in enumerate(contender.read()):
            workload.check(vectors, table, contender.updates)
    await_rest(contender)
    return Figures(
        rows_per_second=rows / seconds,
        p50_ms=1000 * float(np.percentile(times, 50)),
        p99_ms=1000 * float(np.percentile(times, 99)),
        cpu_ns_per_row=1e9 * cpu / rows,
        peak_mib=max(map(resident_bytes, contender.pids or pids)) / 2**20,
        snapshots=snapshots,
        cache_mib=contender.metric('embank_memory_used_bytes{use="rows"') / 2**20,
    )


def await_rest(contender: Contender) -> None:
    """Until its background work has ended, or for ten seconds."""
    for _ in range(40):
        before = cpu_seconds(contender.pids)
        time.sleep(0.25)
        if cpu_seconds(contender.pids) - before < 0.05:
            return


def compare(name: str, rounds: int) -> Iterator[report.Result]:
    with Field() as field:
        trials = list(COMPARISONS[name](field))
        by_round = [[measure(trial) for trial in trials] for _ in range(rounds)]
    for trial, figures in zip(trials, zip(*by_round, strict=True), strict=True):
        medians = Figures(*map(statistics.median, zip(*figures, strict=True)))
        yield report.Result(name, trial.name, trial.operation, medians, figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(COMPARISONS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the results")
    options = parser.parse_args()
    if unknown := set(options.names) - COMPARISONS.keys():
        parser.error(f"there is no {unknown.pop()!r}; choose from {', '.join(COMPARISONS)}")
    results: list[report.Result] = []
    for name in options.names or COMPARISONS:
        new = list(compare(name, options.rounds))
        print(report.table_of(new), flush=True)
        results += new
        report.write(results, options.out)
    print(report.ratios_of(results), f"The results are in {options.out}.", sep="\n")


if __name__ == "__main__":
    main()
