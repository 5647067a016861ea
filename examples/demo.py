"""Trains through a crash and the loss of two drives, checks the result, and moves it elsewhere."""

from __future__ import annotations

import shutil
import statistics
import subprocess
import sys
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
DRIVES = 6
CHECKPOINT = "early"
METRICS = (
    'embank_calls_total{method="Lookup"}',
    'embank_calls_total{method="Update"}',
    'embank_call_rows_total{method="Update"}',
    "embank_table_rows{",
    "embank_losses_survived ",
    "process_resident_memory_bytes ",
)


def destroy(drives: list[Path], step: int) -> None:
    for drive in drives:
        shutil.rmtree(drive.rename(drive.with_suffix(".broken")))
    names = " and ".join(drive.name for drive in drives)
    print(f"  ! Destroyed {names} under the running server, after step {step:,}")


def heal(server: embank.Server) -> None:
    """Runs the operator's command, which puts empty folders in place of missing drives."""
    command = [server.binary, "heal", "--wait", f"--server={server.address}"]
    healing = subprocess.run(command, capture_output=True, text=True, check=False)
    if healing.returncode != 0:
        sys.exit(f"error: {healing.stderr}")
    print(f"  + `embank heal --wait`: {healing.stdout}", end="")


def train_through_faults(
    server: embank.Server, client: embank.Client, data: Clicks, drives: list[Path]
) -> list[float]:
    """The loop has no error handling: the client's retries are all that carries it through."""
    steps = SETTINGS.steps_per_epoch(data)
    checkpoint_at, destroy_at, heal_at, crash_at = (
        SETTINGS.epochs * steps * fifths // 5 for fifths in range(1, 5)
    )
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
            if step == checkpoint_at:
                client.checkpoint(CHECKPOINT, metadata={"step": str(step)})
                print(f"  + Took the checkpoint {CHECKPOINT!r} after step {step:,}")
            elif step == destroy_at:
                destroy(drives[:2], step)
            elif step == heal_at:
                healing = other_thread.submit(heal, server)
            elif step == crash_at:
                healing.result()
                # Aims at the next update, where a crash could lose a step or apply it twice.
                restart = other_thread.submit(crash, 0.75 * float(np.median(np.diff(times))))
            elif step > crash_at:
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


def check_resumption(
    server: embank.Server, client: embank.Client, data: Clicks, losses: list[float]
) -> None:
    step = int(client.restore(CHECKPOINT, into="resumed").metadata["step"])
    with embank.connect(server.address, namespace="resumed") as resumed:
        again = list(train(resumed, data, SETTINGS, after_step=step))
    if again != losses[step:]:
        sys.exit("error: the losses differ after resuming from the checkpoint")
    print(f"  Steps {step + 1:,} to {len(losses):,} give the same losses, bit for bit")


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


def show(folder: Path, training: Clicks, held_out: Clicks) -> None:
    drives = [folder / f"drive{number}" for number in range(DRIVES)]
    with (
        embank.serve(folder / "first", drives=drives, shards=FIRST_SHARDS) as server,
        embank.connect(server.address) as client,
    ):
        print(f"\n1. Start a server with {FIRST_SHARDS} shards on 4+2 drives, at {server.address}")
        tables = create_tables(client, training, SETTINGS)
        for table in tables:
            rule = type(table.optimizer).__name__
            print(f"  Table {table.name!r}: {table.vocabulary_size:,} x {table.dim}, with {rule}")
        reference = ReferenceStore(tables)

        print("\n2. Train a factorization machine, through lost drives and a crash")
        losses = train_through_faults(server, client, training, drives)
        result = evaluate(client, held_out)
        print(f"  Held-out result: {result}")
        print(f"  Always predicting the click rate: {baseline(training, held_out)}")

        print("\n3. Train again in NumPy alone, and compare each step's loss and the held-out loss")
        expected = list(train(reference, training, SETTINGS))
        expected.append(evaluate(reference, held_out).log_loss)
        check_losses([*losses, result.log_loss], expected)

        print("\n4. Restore the checkpoint beside the tables, and train on from there undisturbed")
        check_resumption(server, client, training, losses)

        print(f"\n5. Move the tables, as TPU shards, to a second store with {SECOND_SHARDS} shards")
        with (
            embank.serve(folder / "second", shards=SECOND_SHARDS) as second_server,
            embank.connect(second_server.address) as second,
        ):
            copies = create_tables(second, training, SETTINGS)
            for source, target in zip(tables, copies, strict=True):
                copy_as_tpu_shards(source, target)
            check_copy(tables, copies, result, evaluate(second, held_out))

        print("\n6. Read some of the first server's Prometheus metrics")
        show_metrics(server)


if __name__ == "__main__":
    command_line.run_demo(__doc__, show)
