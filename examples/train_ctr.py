"""Trains a factorization machine to predict clicks, with its weights in Embank."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import math
import statistics
import tempfile

from tqdm import tqdm

import command_line
import embank
from clicks import Clicks
from command_line import positive_int
from training import Settings, baseline, create_tables, evaluate, train


def non_negative(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")


def parse_args() -> argparse.Namespace:
    parser = command_line.make_parser(__doc__)
    parser.add_argument(
        "--server", metavar="HOST:PORT", help="a running server (default: start a temporary one)"
    )
    for flag, kind, default, meaning in (
        ("--namespace", str, "ctr", "where to create the tables"),
        ("--epochs", positive_int, Settings.epochs, "passes over the training examples"),
        ("--batch-size", positive_int, Settings.batch_size, "examples in a step"),
        ("--dim", positive_int, Settings.dim, "floats in an embedding"),
        (
            "--learning-rate",
            non_negative,
            Settings.learning_rate,
            "Adagrad's, shared among the fields",
        ),
        ("--l2", non_negative, Settings.l2, "penalty on the embeddings"),
    ):
        parser.add_argument(
            flag, type=kind, default=default, help=f"{meaning} (default: {default})"
        )
    return parser.parse_args()


def fit(client: embank.Client, training: Clicks, held_out: Clicks, settings: Settings) -> None:
    if client.namespace in client.namespaces() and client.tables():
        # Ids are numbered for each file, so another run's rows may stand for other values.
        raise embank.AlreadyExists(
            f"namespace {client.namespace!r} has tables already; pass another --namespace, or "
            f"run `embank namespace drop {client.namespace} --server {client.address}`"
        )
    create_tables(client, training, settings)
    print(f"Always predicting the click rate: held-out {baseline(training, held_out)}")
    losses, steps = train(client, training, settings), settings.steps_per_epoch(training)
    for epoch in range(1, settings.epochs + 1):
        title = f"Epoch {epoch}/{settings.epochs}"
        # With disable=None, tqdm draws only on a terminal.
        bar = tqdm(itertools.islice(losses, steps), title, steps, leave=False, disable=None)
        loss = statistics.fmean(bar)
        print(f"{title}: training log loss {loss:.4f}; held-out {evaluate(client, held_out)}")


def main() -> None:
    args = parse_args()
    settings = Settings(args.epochs, args.batch_size, args.dim, args.learning_rate, args.l2)
    training, held_out = command_line.load(args)
    with contextlib.ExitStack() as stack:
        address = args.server
        if address is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="embank-"))
            address = stack.enter_context(embank.serve(folder)).address
            print("Server: a temporary one (pass --server HOST:PORT to keep the tables)")
        else:
            print(f"Server: {address}, namespace {args.namespace!r}", flush=True)
        client = stack.enter_context(embank.connect(address, namespace=args.namespace))
        fit(client, training, held_out, settings)


if __name__ == "__main__":
    command_line.run(main)
