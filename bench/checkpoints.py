"""Measures what erasure coding and checkpoints cost on a 1 GiB table.

docs/performance.md has the method.
"""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import embank
from contenders import fill_at_random, resident_bytes

ROWS, DIM = 2**21, 64  # With Adagrad's slot, 1 GiB of floats.
CHANGES = 12
ROUNDS = 3
MIB = 2**20
MEMORY = "256MiB"  # For a server that restores, to show that it stays within that.

Results = dict[str, str]


def files_in(folders: list[Path]) -> dict[Path, int]:
    return {
        path: path.stat().st_blocks * 512
        for folder in folders
        for path in folder.rglob("*")
        if path.is_file()
    }


def longest_update_during_checkpoint(client: embank.Client, table: embank.Table) -> float:
    """Another thread updates the same 256 rows, in every shard, call after call."""
    ids, gradients, stop = np.arange(256), np.ones((256, DIM), np.float32), threading.Event()

    def update() -> float:
        times = [time.monotonic()]
        while not stop.is_set():
            table.update(ids, gradients)
            times.append(time.monotonic())
        return float(np.diff(times).max())

    with ThreadPoolExecutor(1) as other_thread:
        longest = other_thread.submit(update)
        client.checkpoint("latest", overwrite=True)
        stop.set()
    return longest.result()


def measure_changes(client: embank.Client, drives: list[Path], full: int) -> Results:
    table, random = client.table("t"), np.random.default_rng(2)
    shares, holds = [], []
    for _ in range(CHANGES):
        before = files_in(drives)
        ids = random.choice(ROWS, ROWS // 100, replace=False)
        table.update(ids, random.random((len(ids), DIM), np.float32))
        holds.append(longest_update_during_checkpoint(client, table))
        new = [
            size
            for path, size in files_in(drives).items()
            if path not in before and path.parent.name == "files"
        ]
        shares.append(sum(new) / full)
        time.sleep(1)  # For any compaction that it has set off.
    return {
        "checkpoint after 1% of rows changed": f"{shares[0]:.1%}",
        f"  the mean of {CHANGES} in a row": f"{statistics.fmean(shares):.1%}",
        "  the largest of them": f"{max(shares):.1%}",
        "longest update during them": f"{1000 * max(holds):.0f} ms",
    }


def timed(source: list[Path], *command: str | Path) -> tuple[float, float]:
    """Seconds and peak MiB of a command, which starts with none of `source` in the page cache."""
    os.sync()
    for path in files_in(source):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.monotonic()
    done = subprocess.run(
        ["time", "--format=%M", *command], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    return time.monotonic() - start, int(done.stderr.split()[-1]) / 1024


def new_drives(folder: Path, count: int) -> list[Path]:
    return [folder / f"drive{number}" for number in range(count)]


def measure_copies(
    server: embank.Server, folder: Path, drives: list[Path], sample: bytes
) -> Results:
    seconds: dict[str, list[float]] = defaultdict(list)
    peaks: list[float] = []
    server_peaks = []
    copy, scratch = folder / "copy", folder / "scratch"

    def run(name: str, source: list[Path], address: str, *words: str | Path) -> None:
        took, peak = timed(source, server.binary, "checkpoint", *words, f"--server={address}")
        seconds[name].append(took)
        peaks.append(peak)

    for _ in range(ROUNDS):
        run("copy", drives, server.address, "copy", "full", "--to", copy)
        seconds["cp"].append(timed([copy], "sh", "-c", 'cp -r "$0" "$1" && sync', copy, scratch)[0])
        shutil.rmtree(scratch)
        with (
            embank.serve(
                scratch / "data", drives=new_drives(scratch, len(drives)), memory=MEMORY
            ) as new,
            embank.connect(new.address) as client,
        ):
            run("restore of the copy", [copy], new.address, "restore", "full", "--from", copy)
            if sample_of(client) != sample:
                sys.exit("error: the restored table differs")
            server_peaks.append(resident_bytes(new.pid) / 2**20)
        shutil.rmtree(scratch)
        shutil.rmtree(copy)
        run("restore in place", drives, server.address, "restore", "full", "--yes")
    plain = statistics.median(seconds.pop("cp"))
    return {
        "cp and sync": f"{plain:.2f} s",
        **{
            f"{name}, speed against that": f"{plain / statistics.median(times):.2f}x"
            for name, times in seconds.items()
        },
        "peak memory of the commands": f"{max(peaks):.0f} MiB",
        f"  of a server of {MEMORY} that restores": f"{max(server_peaks):.0f} MiB",
    }


def sample_of(client: embank.Client) -> bytes:
    return client.table("t").lookup(np.arange(0, ROWS, 1009)).tobytes()


def measure(count: int) -> tuple[int, Results]:
    with tempfile.TemporaryDirectory(prefix="embank-bench-") as name:
        folder = Path(name)
        drives = new_drives(folder, count)
        with (
            embank.serve(folder / "data", drives=drives) as server,
            embank.connect(server.address) as client,
        ):
            fill_at_random(client, ROWS, DIM)
            client.checkpoint("full")
            sample, full = sample_of(client), sum(files_in(drives).values())
            results = measure_changes(client, drives, full)
            return full, results | measure_copies(server, folder, drives, sample)


def main() -> None:
    (plain_bytes, plain), (coded_bytes, coded) = measure(1), measure(6)
    rows = [
        ("", "1+0", "4+2"),
        (
            "bytes on the drives",
            f"{plain_bytes / MIB:.0f} MiB",
            f"{coded_bytes / plain_bytes:.3f}x",
        ),
        *((name, plain[name], coded[name]) for name in plain),
    ]
    print(f"Width {DIM}, Adagrad, {ROWS} rows. Times are medians of {ROUNDS} rounds.\n")
    for name, first, second in rows:
        print(f"{name:<42}{first:>10}{second:>10}")


if __name__ == "__main__":
    main()
