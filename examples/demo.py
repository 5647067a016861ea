"""Trains through a crash of the server, checks the result, and moves it to a second store."""

from __future__ import annotations

import statistics
import sys
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import command_line
import embank
from clicks import Clicks
from reference import ReferenceStore
from training import Result, Settings, baseline, create_tables, evaluate, train

SETTINGS = Settings()
TOLERANCE = 1e-4
FIRST_SHARDS, SECOND_SHARDS, TPU_HOSTS = 4, 3, 2
METRICS = (
    'embank_calls_total{method="Lookup"}',
    'embank_calls_total{method="Update"}',
    'embank_call_rows_total{method="Update"}',
    "embank_table_rows{",
    "embank_cache_hits_total{",
    "embank_cache_misses_total{",
    "process_resident_memory_bytes ",
)


def train_through_crash(server: embank.Server, client: embank.Client, data: Clicks) -> list[float]:
    """The loop has no error handling: the client's retries are all that carries it through."""
    steps = SETTINGS.steps_per_epoch(data)
    halfway = SETTINGS.epochs * steps // 2
    losses: list[float] = []
    killed = threading.Event()

    def crash(delay: float) -> None:
        time.sleep(delay)
        pid, step, start = server.pid, len(losses) + 1, time.monotonic()
        server.kill()
        killed.set()
        server.restart()
        print(
            f"  ! Killed the server (pid {pid}) with SIGKILL in step {step:,}; it was back "
            f"{time.monotonic() - start:.2f} s later (pid {server.pid})\n",
            end="",
        )

    times = [time.monotonic()]
    with ThreadPoolExecutor(1) as other_thread:
        for step, loss in enumerate(train(client, data, SETTINGS), 1):
            losses.append(loss)
            times.append(time.monotonic())
            if step % steps == 0:
                mean = statistics.fmean(losses[-steps:])
                print(f"  Epoch {step // steps}/{SETTINGS.epochs}: training log loss {mean:.4f}")
            if step == halfway:
                # Aims at the next update, where a crash could lose a step or apply it twice.
                restart = other_thread.submit(crash, 0.75 * float(np.median(np.diff(times))))
            elif step > halfway:
                killed.wait()  # A short run must not finish before the other thread strikes.
        restart.result()
    seconds = np.diff(times)
    print(
        f"  All {len(losses):,} steps finished. The median took {1000 * np.median(seconds):.1f} "
        f"ms; the slowest, step {seconds.argmax() + 1:,}, took {seconds.max():.2f} s"
    )
    return losses


def check_losses(losses: list[float], expected: list[float]) -> None:
    difference = np.abs(np.subtract(losses, expected)).max()
    print(f"  Largest difference in {len(losses):,} losses: {difference:.1e} (limit {TOLERANCE:g})")
    if not difference <= TOLERANCE:
        sys.exit("error: the losses differ from those of the NumPy reference")


def copy_as_tpu_shards(source: embank.Table, target: embank.Table) -> None:
    rows = []
    for host in range(TPU_HOSTS):
        shard = source.retrieve(num_shards=TPU_HOSTS, shard_id=host, layout="mod")
        rows.append(f"{len(shard.pop('ids')):,}")
        parameters = shard.pop("parameters")
        target.load(
            parameters, ids=None, num_shards=TPU_HOSTS, shard_id=host, layout="mod", **shard
        )
    tensors = ", ".join(["parameters", *source.slots])
    print(f"  {source.name}: {' + '.join(rows)} rows of {tensors}")


def check_copy(
    sources: list[embank.Table], targets: list[embank.Table], expected: Result, result: Result
) -> None:
    for source, target in zip(sources, targets, strict=True):
        copy = target.retrieve()
        for name, values in source.retrieve().items():
            if values.tobytes() != copy[name].tobytes():
                sys.exit(f"error: the {name} of table {source.name!r} differ in the second store")
    print("  Every weight and optimizer slot is identical, bit for bit")
    if result != expected:
        sys.exit(f"error: the second store gives {result!r}, and the first {expected!r}")
    print(f"  So is the held-out result: {result}")


def show_metrics(server: embank.Server) -> None:
    url = f"http://{server.metrics_address}/metrics"
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(url, timeout=30) as response:
        lines = response.read().decode().splitlines()
    print(f"  From {url}; counters began again at the restart")
    for line in lines:
        if line.startswith(METRICS):
            print(f"  {line}")


def main() -> None:
    training, held_out = command_line.load(command_line.make_parser(__doc__).parse_args())
    with (
        tempfile.TemporaryDirectory(prefix="embank-demo-") as folder,
        embank.serve(Path(folder, "first"), shards=FIRST_SHARDS) as server,
        embank.connect(server.address) as client,
    ):
        print(f"\n1. Start a server with {FIRST_SHARDS} shards, on {server.address}")
        tables = create_tables(client, training, SETTINGS)
        for table in tables:
            rule = type(table.optimizer).__name__
            print(f"  Table {table.name!r}: {table.vocabulary_size:,} x {table.dim}, with {rule}")
        reference = ReferenceStore(tables)

        print("\n2. Train a factorization machine, and kill the server halfway")
        losses = train_through_crash(server, client, training)
        result = evaluate(client, held_out)
        print(f"  Held-out result: {result}")
        print(f"  Always predicting the click rate: {baseline(training, held_out)}")

        print("\n3. Train again in NumPy alone, and compare each step's loss and the held-out loss")
        expected = list(train(reference, training, SETTINGS))
        expected.append(evaluate(reference, held_out).log_loss)
        check_losses([*losses, result.log_loss], expected)

        print(f"\n4. Move the tables, as TPU shards, to a second store with {SECOND_SHARDS} shards")
        with (
            embank.serve(Path(folder, "second"), shards=SECOND_SHARDS) as second_server,
            embank.connect(second_server.address) as second,
        ):
            copies = create_tables(second, training, SETTINGS)
            for source, target in zip(tables, copies, strict=True):
                copy_as_tpu_shards(source, target)
            check_copy(tables, copies, result, evaluate(second, held_out))

        print("\n5. Read some of the first server's Prometheus metrics")
        show_metrics(server)
    print("\nAll checks passed.")


if __name__ == "__main__":
    command_line.run(main)
