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
    parser.add_argument("--dir", type=Path, help="start a server with its store in DIR/store")
    parser.add_argument("--server", metavar="HOST:PORT", help="use a running server instead")
    parser.add_argument("--namespace", default="dlrm", help="for the tables (default: dlrm)")
    parser.add_argument(
        "--storage",
        choices=("float32", "bfloat16", "float16"),
        default="float32",
        help="the type in which the server keeps the weights (default: float32)",
    )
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
    if not (args.dir or args.server):
        parser.error("give --dir or --server")
    return args


@torch.no_grad()
def evaluate(model: DLRM, features: Features, clicks: Clicks) -> Result:
    batches = map(features, clicks.batches(_EVALUATION_BATCH))
    logits = torch.cat([model(batch) for batch in batches]).numpy()
    return Result(log_loss(logits, clicks.labels), auc(logits, clicks.labels))


def fit(
    args: argparse.Namespace, client: embank.Client, training: Clicks, held_out: Clicks
) -> None:
    rank, workers = dist.get_rank(), dist.get_world_size()
    features, steps = Features(training), math.ceil(len(training) / args.batch_size)
    torch.manual_seed(0)
    model = DLRM(create_tables(client, training.fields, args.dim, args.storage))
    parallel = DistributedDataParallel(model)
    dense, sparse = torch.optim.Adam(model.parameters(), 0.003), embank.torch.Optimizer(model)
    parts: dict[str, Any] = {"model": model, "dense": dense, "sparse": sparse}

    print(f"Always predicting the click rate: held-out {baseline(training, held_out)}")
    checksum = zlib.crc32(training.ids.tobytes() + training.labels.tobytes())
    settings = {"data": f"{checksum:08x}", "batch size": str(args.batch_size)}
    if embank.torch.resume(client, metadata=settings, replicated=True, **parts):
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
                embank.torch.save(client, keep=2, **parts)
                print(f"Saving step {sparse.steps}", flush=True)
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
        address = [args.server]
        if rank == 0 and args.server is None:
            args.dir.mkdir(parents=True, exist_ok=True)
            address = [stack.enter_context(embank.serve(args.dir / "store")).address]
        dist.broadcast_object_list(address)
        with embank.connect(
            address[0], namespace=args.namespace, replica=rank, replicas=workers, reduction="mean"
        ) as client:
            fit(args, client, training, held_out)
        dist.barrier()  # The server must outlast every worker's last call.


if __name__ == "__main__":
    command_line.run(main)
