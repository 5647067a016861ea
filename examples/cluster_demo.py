"""Trains on six servers, destroys two with their disks, and compares with an undisturbed run."""

from __future__ import annotations

import sys
import time
from pathlib import Path

import numpy as np

import command_line
import embank
from clicks import Clicks
from local_cluster import LocalCluster
from training import Result, Settings, create_tables, evaluate, train

SETTINGS = Settings(epochs=1, batch_size=1024)
SERVERS = 6
VICTIMS = ("s0", "s3")


def show_servers(cluster: LocalCluster) -> None:
    summary, servers, _ = cluster.command("status").stdout.split("\n\n")
    lines = [line for line in summary.splitlines() if line.startswith("redundancy")]
    print("".join(f"  {line}\n" for line in [*lines, *servers.splitlines()]), end="")


def train_through_the_loss(
    cluster: LocalCluster, client: embank.Client, data: Clicks
) -> list[float]:
    """The loop has no error handling: the client's retries are all that carries it through."""
    losses, times = [], [time.monotonic()]
    for step, loss in enumerate(train(client, data, SETTINGS), 1):
        losses.append(loss)
        times.append(time.monotonic())
        if step == (SETTINGS.steps_per_epoch(data) + 1) // 2:
            cluster.destroy(*VICTIMS)
            print(f"  ! Killed {' and '.join(VICTIMS)} and wiped their disks, after step {step}")
    seconds = np.diff(times)
    print(
        f"  All {len(losses)} steps finished. The median took {1000 * np.median(seconds):.0f} ms; "
        f"the slowest, step {seconds.argmax() + 1}, took {seconds.max():.1f} s"
    )
    return losses


def train_undisturbed(
    folder: Path, training: Clicks, held_out: Clicks
) -> tuple[list[float], Result]:
    with embank.serve(folder) as server, embank.connect(server.address) as client:
        create_tables(client, training, SETTINGS)
        return list(train(client, training, SETTINGS)), evaluate(client, held_out)


def show(folder: Path, training: Clicks, held_out: Clicks) -> None:
    print(f"\n1. Start etcd and {SERVERS} servers, and connect to {VICTIMS[0]} alone")
    with (
        LocalCluster(folder, SERVERS, ["--memory=256MiB", "--rebuild-after=2"]) as cluster,
        embank.connect(cluster.address_of(VICTIMS[0])) as client,
    ):
        create_tables(client, training, SETTINGS)
        cluster.await_protection()
        show_servers(cluster)

        print("\n2. Train a factorization machine, through the loss of two servers")
        losses = train_through_the_loss(cluster, client, training)
        result = evaluate(client, held_out)
        print(f"  Held-out result: {result}")

        print("\n3. Wait until the survivors have rebuilt the protection")
        cluster.await_protection()
        show_servers(cluster)

    print("\n4. Train again on a single server, undisturbed")
    if (losses, result) != train_undisturbed(folder / "single", training, held_out):
        sys.exit("error: the losses differ from those of the undisturbed run")
    print(f"  All {len(losses)} losses are the same, bit for bit, and so is the result: {result}")


if __name__ == "__main__":
    command_line.run_demo(__doc__, show)
