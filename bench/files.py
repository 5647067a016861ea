"""Times embank.io on one large table, beside a bare Load and Retrieve. `./dev measure files`.

Each measurement runs in a process of its own, on a new store or on the one that the bare load left.
Its memory is the peak of the process's anonymous pages, less what it had with its libraries loaded.
"""

from __future__ import annotations

import argparse
import importlib
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import embank
import embank.io

DIM = 128
CHIPS, CORES_PER_CHIP = 2, 4
LIBRARIES = {"orbax": "tensorstore", "pt": "torch", "parquet": "pyarrow.parquet"}
STEPS = ("load", "export.orbax", "export.parquet", "import.orbax", "import.pt", "import.parquet")


def random_rows(rows: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((rows, DIM), np.float32)


def save(path: Path, rows: int) -> None:
    """Has the format's own library write the file, with its default settings."""
    weights = random_rows(rows)
    if path.suffix == ".pt":
        torch = importlib.import_module("torch")
        torch.save({"t.weight": torch.from_numpy(weights)}, path)
    elif path.suffix == ".parquet":
        arrow = importlib.import_module("pyarrow")
        offsets = np.arange(rows + 1, dtype=np.int32) * DIM
        vectors = arrow.ListArray.from_arrays(offsets, weights.reshape(-1))
        table = arrow.table({"id": np.arange(rows), "embedding": vectors})
        importlib.import_module("pyarrow.parquet").write_table(table, path)
    else:
        orbax = importlib.import_module("orbax.checkpoint")
        orbax.PyTreeCheckpointer().save(path, {"t": {"table": weights, "slot": ()}})
    os.sync()


def forget_pages(path: Path) -> None:
    """So that the import reads from the disk."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def anonymous_mib() -> int:
    found = re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[0]) // 1024


def timed(name: str, rows: int, work: Callable[[], object]) -> None:
    samples, done = [anonymous_mib()], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            samples.append(anonymous_mib())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    work()
    rate = rows * DIM * 4 / 2**20 / (time.perf_counter() - start)
    done.set()
    print(f"{name:16}{rate:6.0f} MiB/s{max(samples) - samples[0]:6} MiB", flush=True)


def run_step(step: str, folder: Path, rows: int) -> None:
    verb, _, suffix = step.partition(".")
    path = folder / f"t.{suffix}"
    if verb == "save":
        save(path, rows)
        return
    if suffix:
        importlib.import_module(LIBRARIES[suffix])
    chips, cores = (CHIPS, CORES_PER_CHIP) if suffix == "orbax" else (None, None)
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        embank.serve(scratch if verb == "import" else folder / "store") as server,
        embank.connect(server.address) as client,
    ):
        table = client.create_table("t", DIM, vocabulary_size=rows)
        if verb == "load":
            weights = random_rows(rows)
            timed(step, rows, lambda: table.load(weights))
        elif verb == "import":
            forget_pages(path)
            timed(
                step,
                rows,
                lambda: embank.io.import_table(
                    client, path, "t", chips=chips, cores_per_chip=cores
                ),
            )
        else:
            out = Path(scratch, path.name)
            sum(map(len, table.retrieve_chunks()))  # So that both find the same caches.
            timed("retrieve", rows, lambda: sum(map(len, table.retrieve_chunks())))
            timed(
                step,
                rows,
                lambda: embank.io.export_tables(client, out, chips=chips, cores_per_chip=cores),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=2048, help="the size of the table")
    parser.add_argument("--folder", type=Path, help="run the steps here, and keep their files")
    parser.add_argument("steps", nargs="*", help=f"of {', '.join(STEPS)}, and save.FORMAT")
    flags = parser.parse_args()
    if flags.folder is not None:
        for step in flags.steps:
            run_step(step, flags.folder, flags.mib * 2**20 // (DIM * 4))
        return
    with tempfile.TemporaryDirectory(prefix="embank-") as folder:
        for step in flags.steps or STEPS:
            for own in dict.fromkeys([step.replace("import", "save"), step]):
                command = [
                    sys.executable,
                    __file__,
                    f"--mib={flags.mib}",
                    f"--folder={folder}",
                    own,
                ]
                subprocess.run(command, check=True)


if __name__ == "__main__":
    os.environ.update(JAX_PLATFORMS="cpu", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")
    main()
