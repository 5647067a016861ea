"""Lookups behind an update in the background that spans servers."""

import numpy as np
import pytest

import embank
from embank import _lookup
from local_cluster import LocalCluster
from support import assert_same_state, counter


@pytest.fixture(scope="module")
def spread(tmp_path_factory):
    with (
        LocalCluster(tmp_path_factory.mktemp("spread"), 3, ["--shards=6"]) as cluster,
        embank.connect(cluster.address) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": embank.Adagrad(0.1), "admit_after": 3},
        {"optimizer": embank.Adam(0.1)},
        {"optimizer": embank.FTRL(0.1, sum_duplicates=False)},
    ],
    ids=["admission", "adam", "ftrl"],
)
def test_they_give_the_bits_of_blocking_calls(spread, request, monkeypatch, options):
    def train(update_method):
        name = f"{request.node.callspec.id}-{update_method}"
        table = spread.create_table(name, 8, initializer=embank.TruncatedNormal(seed=1), **options)
        seen = {}
        for step, ids in enumerate(np.random.default_rng(1).integers(0, 900, (30, 400)), 1):
            # The sum of two rows does not depend on which servers have them.
            bags = embank.Bags(ids, np.arange(0, len(ids) + 1, 2), combiner="sum")
            keys = bags if step % 3 == 0 else ids
            rows = seen[step] = table.lookup(keys)
            gradients = np.sin(100 * rows).astype(np.float16 if step % 5 == 0 else np.float32)
            getattr(table, update_method)(keys, gradients, step=step)
            seen[-step] = table.lookup(ids[::2], default=7)
        return seen | table.retrieve(counts=True)

    def run_message(*arguments, original=_lookup._run_message):
        outcome = original(*arguments)
        included.append(outcome and isinstance(arguments[-2], _lookup.Sent))
        return outcome

    included = []
    expected = train("update")
    monkeypatch.setattr(_lookup, "_run_message", run_message)
    assert_same_state(train("update_async"), expected)
    assert any(included)


def test_they_show_no_part_of_one_that_a_server_refuses(spread):
    table, ids = counter(spread), np.arange(300)
    gradients = np.full((len(ids), 1), -1, np.float32)
    gradients[0] = np.nan
    for looked_up in (ids, ids[1:2], ids[2:3]):
        updating = table.update_async(ids, gradients)
        assert not table.lookup(looked_up).any()
        with pytest.raises(embank.InvalidArgument, match="finite"):
            updating.result()
