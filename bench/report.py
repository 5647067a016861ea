"""The figures of a comparison as tables, JSON and a plot."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure


class Figures(NamedTuple):
    rows_per_second: float
    p50_ms: float
    p99_ms: float
    cpu_ns_per_row: float  # Of clients and servers.
    peak_mib: float  # Of the largest process.
    snapshots: float
    cache_mib: float  # The pages of Embank's rows and their index.


class Result(NamedTuple):
    comparison: str
    contender: str
    operation: str
    median: Figures
    rounds: Sequence[Figures]


class Ratio(NamedTuple):
    comparison: str
    operation: str
    ours: str
    theirs: str
    target: float
    figure: str = "rows_per_second"  # For any other, the target is an upper limit.


RATIOS = [
    Ratio("reference", "lookup", "Embank", "TensorFlow", 4),
    Ratio("reference", "update", "Embank", "TensorFlow", 3),
    Ratio("reference", "step", "Embank", "TensorFlow", 2.5),
    Ratio("reference", "step", "Embank", "FBGEMM in process", 1.5),
    Ratio("reference", "step", "Embank, TLS", "TensorFlow", 1.5),
    Ratio("ahead", "step", "Embank, a batch ahead", "The dense step alone", 0.9),
    Ratio("slow", "step", "In the background, slow syncs", "In the background", 0.8),
    Ratio("slow", "step", "8 at once, slow syncs", "8 at once", 0.8),
    Ratio("cluster", "step", "Embank, 6 servers", "TensorFlow, 6 servers", 1.5),
    Ratio("small", "step", "Embank", "TensorFlow", 4),
    Ratio("reference", "lookup", "Embank, gRPC only", "TensorFlow", 1.3),
    Ratio("reference", "update", "Embank, gRPC only", "TensorFlow", 1.5),
    Ratio("tables", "step", "Embank", "TensorFlow", 2.5),
    Ratio("reference", "step", "Embank", "Redis", 8),
    Ratio("limits", "lookup", "Embank, C++", "Bare socket", 0.45),
    Ratio("limits", "lookup", "Embank, C++", "RocksDB", 5),
    Ratio("limits", "update", "Embank, C++", "RocksDB", 5),
    Ratio("dlrm", "step", "Embank", "FBGEMM", 1),
    Ratio("cold", "step", "Embank, C++", "RocksDB", 7),
    Ratio("half", "step", "bfloat16", "float32", 1),
    Ratio("half", "step", "bfloat16", "float32", 1 / 1.6, "cache_mib"),
    Ratio("reference", "update", "Embank, 4+2 drives", "Embank", 0.6),
    Ratio("clients", "lookup", "Embank, 64 at once", "Embank, 4 at once", 0.85),
    Ratio("clients", "step", "Embank, 64 at once", "Embank, 4 at once", 0.85),
    Ratio("bags", "lookup", "Bags of 20", "Plain ids", 3),
    Ratio("bags", "lookup", "Bags of 20, gRPC only", "Plain ids, gRPC only", 3),
    Ratio("large", "lookup", "20 M rows", "2 M rows", 1.4, "cpu_ns_per_row"),
    Ratio("large", "update", "20 M rows", "2 M rows", 1.4, "cpu_ns_per_row"),
    Ratio("checkpoint", "lookup", "During it", "Quiet", 3, "p99_ms"),
]


def _markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def table_of(results: Sequence[Result]) -> str:
    head = ["Comparison", "Contender", "Call", "M rows/s", "p50 ms", "p99 ms", "CPU ns/row"]
    rows = []
    for *names, (rate, p50, p99, cpu, peak, snapshots, _), _ in results:
        figures = f"{rate / 1e6:.3f} {p50:.2f} {p99:.2f} {cpu:.0f} {peak:.0f} {snapshots:.0f}"
        rows.append([*map(str, names), *figures.split()])
    return _markdown([*head, "Peak MiB", "Snapshots"], rows)


def ratios_of(results: Sequence[Result]) -> str:
    medians = {(r.comparison, r.operation, r.contender): r.median for r in results}
    rows = []
    for comparison, operation, ours, theirs, target, figure in RATIOS:
        if (comparison, operation, ours) not in medians:
            continue
        above, below = (getattr(medians[comparison, operation, n], figure) for n in (ours, theirs))
        ratio, least = above / below, figure == "rows_per_second"
        met = ratio >= target if least else ratio <= target
        aim = f"{'at least' if least else 'at most'} {target:g}{'' if met else ': missed'}"
        rows.append([comparison, operation, f"{ours} / {theirs}", figure, f"{ratio:.2f}", aim])
    for figure in ("cache_mib", "peak_mib") * (("large", "update", "2 M rows") in medians):
        more, fewer = (getattr(medians["large", "update", f"{n} M rows"], figure) for n in (20, 2))
        beyond = (more - fewer) * 2**20 / 18e6 - 2 * 64 * 4
        aim = f"at most 40{'' if beyond <= 40 else ': missed'}"
        rows.append(["large", "", "bytes a row beyond floats", figure, f"{beyond:.1f}", aim])
    return _markdown(["Comparison", "Call", "Contenders", "Figure", "Ratio", "Target"], rows)


def _plot(results: Sequence[Result], path: Path) -> None:
    figure = Figure((10, 1 + len(results) / 4), layout="constrained")
    axes = figure.subplots()
    rates = [result.median.rows_per_second / 1e6 for result in results]
    colours = {"lookup": "tab:blue", "update": "tab:orange", "step": "tab:green"}
    bars = axes.barh(
        [f"{r.comparison}: {r.contender}, {r.operation}" for r in results],
        rates,
        color=[colours[result.operation] for result in results],
    )
    axes.bar_label(bars, fmt="%.2f", padding=2)
    axes.set(xscale="log", xlabel="Million rows a second", ylim=(len(results), -1))
    figure.savefig(path)


def write(results: Sequence[Result], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    records = [
        r._asdict() | {"median": r.median._asdict(), "rounds": [f._asdict() for f in r.rounds]}
        for r in results
    ]
    (folder / "results.json").write_text(json.dumps(records, indent=1))
    (folder / "results.md").write_text(f"{ratios_of(results)}\n{table_of(results)}")
    _plot(results, folder / "results.png")
