"""The flags, the account of the data and the error handling that the programs share."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path

import click_data
import embank
from clicks import Clicks, DataError, generate

_GENERATED_EXAMPLES = 100_000


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="FILE",
        help="MovieLens ratings, Criteo's layout, or a CSV or TSV (default: generated clicks)",
    )
    parser.add_argument(
        "--label", metavar="NAME", help="the label's column (default: label, click or clicked)"
    )
    parser.add_argument(
        "--max-rows",
        type=positive_int,
        metavar="N",
        help="read only the file's first N lines, or generate N examples",
    )
    return parser


def load(args: argparse.Namespace) -> tuple[Clicks, Clicks]:
    """Returns the training and the held-out examples, and says what they are."""
    if args.data is not None:
        clicks = click_data.read(args.data, args.label, args.max_rows)
    elif args.label is not None:
        raise DataError("--label names a column of a file; give the file with --data")
    else:
        clicks = generate(args.max_rows or _GENERATED_EXAMPLES)
    training, held_out = clicks.split()
    print(f"Data: {clicks.source}{'' if args.data else ' (pass --data FILE to use your own)'}")
    print(
        f"  {len(clicks):,} examples, {clicks.labels.mean():.1%} of them clicks: "
        f"{len(training):,} to train on, {len(held_out):,} held out"
    )
    fields = f"{clicks.vocabulary_size:,} ids in the fields {', '.join(clicks.fields)}"
    print(textwrap.fill(fields, 100, initial_indent="  ", subsequent_indent="  "))
    return training, held_out


def run(main: Callable[[], None]) -> None:
    try:
        main()
        sys.stdout.flush()
    except (DataError, embank.Error) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)


def run_demo(description: str | None, show: Callable[[Path, Clicks, Clicks], None]) -> None:
    """`show` gets a temporary folder and the training and held-out data, and exits on a failure."""

    def main() -> None:
        training, held_out = load(make_parser(description).parse_args())
        with tempfile.TemporaryDirectory(prefix="embank-demo-") as folder:
            show(Path(folder), training, held_out)
        print("\nAll checks passed.")

    run(main)
