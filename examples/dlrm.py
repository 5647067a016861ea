"""Trains a DLRM to predict clicks, on synchronous workers. Run it again to resume.

torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 examples/dlrm.py --dir FOLDER
"""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import command_line
import dlrm_checkpoints
import embank
import embank.torch
from clicks import Clicks
from command_line import positive_int
from dlrm_model import DLRM, Features, create_tables
from scores import auc, log_loss
from training import Result, baseline

_EVALUATION_BATCH = 4096


def parse_args() -> argparse.Namespace:
    parser = command_line.make_parser(__doc__)
    parser.add_argument(
        "--dir",
        type=Path,
        required=True,
        help="a folder for checkpoints, which all workers can read",
    )
    parser.add_argument(
        "--server", metavar="HOST:PORT", help="a running server (default: start one in DIR/store)"
    )
    parser.add_argument("--namespace", default="dlrm", help="for the tables (default: dlrm)")
    for flag, default, meaning in (
        ("--epochs", 3, "passes over the training examples"),
        ("--batch-size", 512, "examples in a step, of all workers together"),
        ("--dim", 16, "floats in an embedding"),
        ("--save-every", 100, "steps between checkpoints"),
    ):
        parser.add_argument(
            flag, type=positive_int, default=default, help=f"{meaning} (default: {default})"
        )
    args = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start it with torchrun, as --help shows")
    return args


@torch.no_grad()
def evaluate(model: DLRM, features: Features, clicks: Clicks) -> Result:
    batches = map(features, clicks.batches(_EVALUATION_BATCH))
    logits = torch.cat([model(batch) for batch in batches]).numpy()
    return Result(log_loss(logits, clicks.labels), auc(logits, clicks.labels))


def fit(
    args: argparse.Namespace,
    client: embank.Client,
    training: Clicks,
    held_out: Clicks,
    job: str,
    saved: Path | None,
) -> None:
    rank, workers = dist.get_rank(), dist.get_world_size()
    features, steps = Features(training), math.ceil(len(training) / args.batch_size)
    torch.manual_seed(0)
    model = DLRM(create_tables(client, training.fields, args.dim))
    parallel = DistributedDataParallel(model)
    dense, sparse = torch.optim.Adam(model.parameters(), 0.003), embank.torch.Optimizer(model)
    parts: dlrm_checkpoints.Parts = {"model": model, "dense": dense, "sparse": sparse}

    def save() -> None:
        if rank == 0:
            dlrm_checkpoints.save(client, args.dir, parts, sparse.steps, job)
            print(f"Saved step {sparse.steps}", flush=True)

    print(f"Always predicting the click rate: held-out {baseline(training, held_out)}")
    if saved is None:
        save()
    else:
        dlrm_checkpoints.load(saved, parts)
        print(f"Resumed at step {sparse.steps} of {args.epochs * steps}")

    # The step alone decides the batch, so a job may resume on any number of workers.
    for epoch in range(sparse.steps // steps, args.epochs):
        order = np.random.default_rng(epoch).permutation(len(training))
        for rows in np.array_split(order, steps)[sparse.steps % steps :]:
            batch = features(training[rows[rank::workers]])
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                parallel(batch), batch.labels, reduction="sum"
            )
            # DDP and the server both average over the workers, whose shares may be uneven.
            (loss * workers / len(rows)).backward()
            dense.step()
            dense.zero_grad()
            sparse.step()
            if sparse.steps % args.save_every == 0 or sparse.steps == args.epochs * steps:
                save()
        if rank == 0:
            result = evaluate(model, features, held_out)
            print(f"Epoch {epoch + 1}/{args.epochs}: held-out {result}", flush=True)


def main() -> None:
    args = parse_args()
    with contextlib.ExitStack() as stack:
        dist.init_process_group("gloo")
        stack.callback(dist.destroy_process_group)
        rank, workers = dist.get_rank(), dist.get_world_size()
        stack.enter_context(contextlib.redirect_stdout(None if rank else sys.stdout))
        training, held_out = command_line.load(args)
        checksum = zlib.crc32(training.ids.tobytes() + training.labels.tobytes())
        job = f"data {checksum:08x}, --batch-size {args.batch_size} and --dim {args.dim}"

        # A restore shuts out the clients that came before it, so the workers connect afterwards.
        start: list[Any] = [None, None]
        if rank == 0:
            args.dir.mkdir(parents=True, exist_ok=True)
            address = args.server or stack.enter_context(embank.serve(args.dir / "store")).address
            with embank.connect(address, namespace=args.namespace) as client:
                start = [address, dlrm_checkpoints.rewind(client, args.dir, job)]
        dist.broadcast_object_list(start)
        address, saved = start
        with embank.connect(
            address, namespace=args.namespace, replica=rank, replicas=workers, reduction="mean"
        ) as client:
            fit(args, client, training, held_out, job, saved)
        dist.barrier()  # The server must outlast every worker's last call.


if __name__ == "__main__":
    command_line.run(main)
