"""The examples' model and scores, and the two programs as a user runs them."""

import itertools
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import demo
import embank
import factorization_machine as fm
from clicks import generate
from scores import auc, log_loss
from training import Result, Settings, create_tables

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(program, *arguments, status=0, **environment):
    command = [sys.executable, EXAMPLES / program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture
def purchases(tmp_path):
    path = tmp_path / "purchases.csv"
    rows = (f"u{n % 5};i{n % 4};{'yes' if n % 4 == 0 else 'no'}\n" for n in range(60))
    path.write_text("user;item;bought\n" + "".join(rows))
    return path


@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_auc_counts_pairs_and_half_of_the_ties(levels):
    rng = np.random.default_rng(levels)
    logits, labels = rng.integers(levels, size=80).astype(float), rng.random(80) < 0.3
    pairs = itertools.product(logits[labels], logits[~labels])
    expected = np.mean([1 if click > other else 0.5 * (click == other) for click, other in pairs])
    assert auc(logits, labels) == pytest.approx(expected)


def test_log_loss():
    assert log_loss(np.array([math.log(3)]), np.array([True])) == pytest.approx(-math.log(0.75))
    assert log_loss(np.array([1000.0, -1000.0]), np.array([False, False])) == 500


def test_logits_sum_the_weights_and_all_pairs():
    rng = np.random.default_rng(0)
    linear, embeddings = rng.normal(size=(1, 5, 1)), rng.normal(size=(1, 4, 3))
    pairs = sum(a @ b for a, b in itertools.combinations(embeddings[0], 2))
    assert fm.logits(linear, embeddings) == pytest.approx([linear.sum() + pairs])


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    linear, embeddings = rng.normal(size=(5, 4, 1)), rng.normal(size=(5, 3, 2))
    labels, l2, nudge = rng.random(5) < 0.5, 0.1, 1e-6

    def objective():
        penalty = l2 / 2 * (embeddings**2).sum()
        return len(labels) * log_loss(fm.logits(linear, embeddings), labels) + penalty

    gradients = fm.gradients(linear, embeddings, labels, l2)
    for weights, gradient in zip((linear, embeddings), gradients, strict=True):
        for index in np.ndindex(weights.shape):
            weights[index] += nudge
            above = objective()
            weights[index] -= 2 * nudge
            below = objective()
            weights[index] += nudge
            assert gradient[index] == pytest.approx((above - below) / (2 * nudge), abs=1e-6)


def test_train_ctr_learns_generated_clicks():
    done = run("train_ctr.py", "--max-rows", 20_000, "--epochs", 3)
    assert "generated clicks" in done.stdout
    assert done.stderr == "", "the progress bar is for terminals"
    results = re.findall(r"held-out log loss (\S+), AUC (\S+)", done.stdout)
    (constant_loss, constant_auc), _, _, (loss, area) = np.array(results, float)
    assert constant_auc == 0.5
    assert loss < constant_loss - 0.02
    assert area > 0.63


def test_train_ctr_leaves_its_tables_on_a_given_server(purchases, tmp_path):
    with embank.serve(tmp_path / "store", shards=2) as server:
        arguments = ["--data", purchases, "--label", "bought", "--server", server.address]
        done = run("train_ctr.py", *arguments, "--epochs", 2, "--batch-size", 10, "--dim", 3)
        assert done.stdout.endswith("AUC 1.0000\n")
        assert "another --namespace" in run("train_ctr.py", *arguments, status=1).stderr
        with embank.connect(server.address, namespace="ctr") as client:
            tables = [(t.name, t.dim, type(t.optimizer), t.step) for t in client.tables()]
    assert tables == [("linear", 1, embank.FTRL, 10), ("embeddings", 3, embank.Adagrad, 10)]


@pytest.mark.parametrize("program", ["train_ctr.py", "demo.py"])
def test_bad_data_ends_with_a_message(program, purchases):
    done = run(program, "--data", purchases, "--label", "item", status=1)
    assert done.stderr.startswith(f"error: {purchases}: line 2, column 'item': 'i0' is not a label")


def test_demo_on_generated_clicks():
    # urllib refuses this proxy's scheme without connecting, so any use of it fails the run.
    output = run(
        "demo.py", "--max-rows", 5000, http_proxy="unusable://127.0.0.1", no_proxy=""
    ).stdout
    assert "generated clicks" in output
    before, after = re.findall(r"pid (\d+)", output)
    assert before != after
    assert float(re.search(r"Largest difference in \d+ losses: (\S+)", output)[1]) <= 1e-4
    assert 'embank_table_rows{namespace="default",table="embeddings"}' in output
    assert output.endswith("All checks passed.\n")


def test_demo_on_a_file_smaller_than_a_batch(purchases):
    output = run("demo.py", "--data", purchases, "--label", "bought").stdout
    assert "SIGKILL" in output
    assert output.endswith("All checks passed.\n")


@pytest.mark.parametrize("loss", [0.5002, math.nan])
def test_demo_fails_on_a_loss_that_differs(loss):
    with pytest.raises(SystemExit, match="differ from those of the NumPy reference"):
        demo.check_losses([0.6, loss], [0.6, 0.5])


def test_demo_fails_on_a_copy_that_differs(tmp_path):
    clicks, result = generate(100), Result(0.5, 0.5)
    with (
        embank.serve(tmp_path, shards=1) as server,
        embank.connect(server.address, namespace="first") as first,
        embank.connect(server.address, namespace="second") as second,
    ):
        sources, targets = (create_tables(client, clicks, Settings()) for client in (first, second))
        demo.check_copy(sources, targets, result, result)
        with pytest.raises(SystemExit, match="the second store gives"):
            demo.check_copy(sources, targets, result, Result(0.5, 0.6))
        targets[0].load([[0.0]], ids=[0], accumulators=[[7.0]])
        with pytest.raises(SystemExit, match="the accumulators of table 'linear' differ"):
            demo.check_copy(sources, targets, result, result)
