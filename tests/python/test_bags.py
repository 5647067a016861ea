"""Bags, pooled by the server."""

import numpy as np
import pytest

import embank
from goldens import golden
from support import assert_same_state, counter, metric

CASES = golden("combiners")["cases"]


def flat(bags):
    return [item for bag in bags for item in bag], np.cumsum([0, *map(len, bags)])


def random_bags(random, bags, longest, ids):
    offsets = np.cumsum([0, *random.integers(0, longest + 1, bags)])
    return random.integers(0, ids, offsets[-1]), offsets


@pytest.mark.parametrize("case", CASES)
def test_tensorflows_combiners(client, case):
    before = np.array(case["table"], np.float32)
    table = counter(client, dim=before.shape[1], vocabulary_size=len(before))
    table.load(before)
    ids, offsets = flat(case["bags"])
    weights = None if case["weights"] is None else flat(case["weights"])[0]
    options = {"combiner": case["combiner"], "weights": weights}
    pooled = table.lookup_bags(ids, offsets, **options)
    np.testing.assert_allclose(pooled, case["result"]["activations"], rtol=1e-6, atol=1e-6)
    table.load(np.zeros_like(before))
    table.update_bags(ids, offsets, case["activation_gradients"], **options)
    gradient = -table.retrieve()["parameters"]
    np.testing.assert_allclose(gradient, case["result"]["table_gradient"], rtol=1e-6, atol=1e-6)


def test_padding_counts_nowhere_and_may_be_outside_the_vocabulary(client):
    table = counter(client, vocabulary_size=3)
    table.load([[1], [2], [4]])
    bags = embank.Bags([0, -1, 2, -1, -1], [0, 3, 5], combiner="mean", padding_id=-1)
    assert table.lookup(bags).tolist() == [[2.5], [0]]
    table.update(bags, [[-2], [-100]])
    assert table.lookup([0, 1, 2]).tolist() == [[2], [2], [5]]


def test_negative_ids_and_weights_are_like_any_other(client):
    table = counter(client)
    table.load([[1], [3]], ids=[-5, 7])
    ids, offsets, weights = [-5, 7, -5, 7], [0, 2, 4], [3, -1, 1, -1]
    pooled = table.lookup_bags(ids, offsets, combiner="mean", weights=weights)
    assert pooled.tolist() == [[0], [0]]
    assert table.lookup_bags(ids, offsets, combiner="sum", weights=weights).tolist() == [[0], [-2]]
    table.update_bags(ids, offsets, [[-2], [-100]], combiner="mean", weights=weights)
    assert table.lookup([-5, 7]).tolist() == [[4], [2]]


@pytest.mark.parametrize("offsets", [[0], [0, 0, 0]])
def test_empty_bags_and_batches(client, offsets):
    table = client.create_table("t", 2)
    pooled = table.lookup_bags([], offsets, combiner="sqrtn")
    assert pooled.tolist() == [[0, 0]] * (len(offsets) - 1)
    table.update_bags([], offsets, pooled + 1, combiner="sqrtn", step=4)
    assert (table.size(), table.step) == (0, 4)


def test_features_that_share_a_table_make_one_step(client):
    tables = [
        client.create_table(name, 2, optimizer=embank.Adagrad(1), initializer=embank.Zeros())
        for name in "ab"
    ]
    first = embank.Bags([1, 2, 1], [0, 2, 3], combiner="sum")
    second = embank.Bags([2, 2], [0, 2], combiner="mean")
    client.update(
        {
            "a": [(first, [[1, 2], [4, 8]]), ([1], [[16, 32]]), (second, [[64, 128]])],
            "b": ([1, 2], [[21, 42], [65, 130]]),
        }
    )
    assert_same_state(tables[0].retrieve(), tables[1].retrieve())
    assert tables[0].retrieve(counts=True)["counts"].tolist() == [3, 3]
    found = client.lookup({"a": [first, second], "b": [2]})
    assert [part.shape for part in found["a"]] == [(2, 2), (1, 2)]
    assert found["a"][1].tolist() == found["b"].tolist()


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_a_call_too_large_for_a_message_stores_the_same_bits(client, monkeypatch, combiner):
    random = np.random.default_rng(1)
    ids, offsets = random_bags(random, 300, 9, 50)
    bags = embank.Bags(ids, offsets, combiner=combiner, weights=random.normal(size=len(ids)))
    gradients = random.normal(size=(300, 4))
    options = {"optimizer": embank.Adagrad(0.1), "initializer": embank.Normal(1, seed=1)}
    whole, split = (client.create_table(name, 4, **options) for name in "ab")
    whole.update(bags, gradients)
    pooled = whole.lookup(bags)
    monkeypatch.setattr("embank._batching.MAX_IDS", 32)
    split.update(bags, gradients)
    assert_same_state(split.retrieve(counts=True), whole.retrieve(counts=True))
    assert split.lookup(bags).tobytes() == pooled.tobytes()


def test_wide_bags_are_cut_to_the_servers_limits(client):
    table = counter(client, dim=2048)
    bags = embank.Bags(np.arange(9000) % 10, np.arange(0, 9001, 900), combiner="sum")
    table.update(bags, np.full((10, 2048), -1.0))
    assert np.all(table.lookup(bags) == 900 * 900)


def test_the_journal_takes_a_vector_for_each_bag_and_replays_it(tmp_path):
    with embank.serve(tmp_path, shards=1) as server, embank.connect(server.address) as client:
        table = client.create_table("t", 64, optimizer=embank.Adagrad())
        gradients = np.random.default_rng(2).normal(size=(50, 64))
        table.update_bags(np.arange(1000), np.arange(0, 1001, 20), gradients, combiner="mean")
        assert metric(server, "embank_journal_bytes") < 50 * 256 + 1000 * 24
        before = table.retrieve()
        server.kill()
        server.restart()
        assert_same_state(table.retrieve(), before)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"offsets": [0, 2]}, "end at 2"),
        ({"offsets": [1, 2, 3]}, "start at 1"),
        ({"offsets": [0, 4, 3]}, "fall from 4 to 3 in bag 1"),
        ({"offsets": [0.0, 1.0, 3.0]}, "of type float64"),
        ({"offsets": []}, "have shape"),
        ({"combiner": "max"}, "combiner is 'max'"),
        ({"weights": [1, 2]}, "one for each of 3 ids"),
        ({"weights": [1, np.nan, 1]}, "weights hold nan for id 1"),
        ({"ids": [0, 1, 5]}, "id 5 is out of range"),
        ({"ids": [[0, 1, 2]]}, "flatten them"),
        ({"padding_id": 0.5}, "padding_id"),
        ({"gradients": [[1], [1], [1]]}, r"pass shape \(2, 1\)"),
        ({"gradients": [[1], [np.inf]]}, "hold inf"),
    ],
)
def test_bad_bags_change_nothing(client, wrong, message):
    table = counter(client, vocabulary_size=5)
    call = {"ids": [0, 1, 2], "offsets": [0, 1, 3], "gradients": [[1], [1]], "combiner": "sum"}
    with pytest.raises(embank.InvalidArgument, match=f"table 't'.*{message}"):
        table.update_bags(**call | wrong)
    assert table.size() == 0
