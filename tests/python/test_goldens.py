"""TensorFlow's own outputs, through a real server."""

import json

import numpy as np
import pytest

import embank
from goldens import GOLDEN, golden

OPTIMIZER_FILES = sorted((GOLDEN / "optimizers").glob("*.json"))


def optimizer_of(recorded):
    options = {"sum_duplicates": recorded["gradient_accumulation"]}
    if clip := recorded["clip"]:
        low, high = clip["weight"]
        options |= {"clipvalue": clip["gradient"], "clip_weight_min": low, "clip_weight_max": high}
    hyper = recorded["hyper"]
    if recorded["optimizer"] == "sgd":
        return embank.SGD(**options)
    if recorded["optimizer"] == "adagrad":
        return embank.Adagrad(epsilon=hyper["epsilon"], **options)
    if recorded["optimizer"] == "momentum":
        return embank.Momentum(**hyper, **options)
    if recorded["optimizer"] == "adam":
        return embank.Adam(
            beta_1=hyper["beta1"],
            beta_2=hyper["beta2"],
            epsilon=hyper["epsilon"],
            sum_inside_sqrt=False,
            bias_correction=hyper["bias_correction"],
            **options,
        )
    return embank.FTRL(
        learning_rate_power=hyper["lr_power"],
        l1_regularization_strength=hyper["l1"],
        l2_regularization_strength=hyper["l2"],
        l2_shrinkage_regularization_strength=hyper["l2_shrinkage"],
        beta=hyper["beta"],
        multiply_linear_by_learning_rate=hyper["multiply_linear_by_lr"],
        **options,
    )


def test_all_optimizer_files_are_there():
    assert len(OPTIMIZER_FILES) == 29


@pytest.mark.parametrize("path", OPTIMIZER_FILES, ids=lambda path: path.stem)
def test_optimizer(client, path):
    recorded = json.loads(path.read_text())
    nans = 0
    for number, case in enumerate(recorded["cases"]):
        table = client.create_table(
            f"case{number}",
            case["dim"],
            vocabulary_size=case["rows"],
            optimizer=optimizer_of(recorded),
        )
        table.load(**case["initial"])
        for t, step in enumerate(case["steps"], 1):
            rate = step["learning_rate"]
            table.update(step["ids"], step["gradients"], learning_rate=rate, step=t)
            state = table.retrieve()
            for name, values in step["after"].items():
                expected = np.array(values, np.float32)
                known = np.isfinite(expected)
                nans += np.count_nonzero(~known)
                assert np.isfinite(state[name]).all()
                np.testing.assert_allclose(state[name][known], expected[known], 1e-5, 1e-5)
    assert (nans > 0) == path.stem.endswith("_nan")


@pytest.mark.parametrize("layout", ["div", "mod"])
def test_row_partitions(client, layout):
    cases = golden("row_partitions")["cases"]
    for number, case in enumerate(cases):
        table = client.create_table(f"case{number}", 2, vocabulary_size=case["vocabulary_size"])
        parts = [
            {"num_shards": case["num_shards"], "shard_id": shard, "layout": layout}
            for shard in range(case["num_shards"])
        ]
        for shard, size in enumerate(case["shard_sizes"]):
            table.load([[shard, row] for row in range(size)], **parts[shard])
        assert table.lookup(range(case["vocabulary_size"])).tolist() == case[layout]
        for shard, size in enumerate(case["shard_sizes"]):
            state = table.retrieve(**parts[shard])
            assert [case[layout][i] for i in state["ids"]] == [[shard, r] for r in range(size)]
            assert state["parameters"].tolist() == [[shard, r] for r in range(size)]


def test_a_seed_gives_tensorflows_stateless_values(client):
    case = golden("stateless_random")["cases"][0]
    assert case["seed"] == [0, 0]
    rows, dim = case["shape"]
    for name, initializer in [
        ("uniform", embank.Uniform(0, 1, seed=0)),
        ("normal", embank.Normal(1, seed=0)),
        ("truncated_normal", embank.TruncatedNormal(1, seed=0)),
    ]:
        table = client.create_table(name, dim, initializer=initializer)
        np.testing.assert_allclose(table.lookup(range(rows)), case[name], atol=1e-5)
