"""Finite gradients whose sum overflows: that id's step is skipped, and counted."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from embank.v1 import embank_pb2
from support import assert_same_state, channel_to, counter, stored

HUGE = 3e38
WIDE = 1024  # A message takes about a thousand rows of this width.
RULES = [
    embank.SGD,
    embank.Adagrad,
    embank.RowwiseAdagrad,
    embank.FTRL,
    embank.Adam,
    embank.Momentum,
    embank.AdagradMomentum,
]


def rows_of(table, values):
    """Ones, but for these values in the last column."""
    rows = np.ones((len(values), table.dim), np.float32)
    rows[:, -1] = values
    return rows


def bag_for_each(ids, weights):
    return embank.Bags(ids, range(len(ids) + 1), combiner="sum", weights=weights)


# In each, the gradient of id 1 overflows, and that of id 2 is 2.
SUMS = {
    "repeats": [([1, 2, 1], [HUGE, 2, HUGE])],
    "negative": [([1, 2, 1], [-HUGE, 2, -HUGE])],
    "on the way to zero": [([1, 1, 1, 1, 2], [HUGE, HUGE, -HUGE, -HUGE, 2])],
    "features": [([1, 2], [HUGE, 2]), ([1], [HUGE])],
    "one bag": [(embank.Bags([1, 1, 2], [0, 2, 3], combiner="sum"), [HUGE, 2])],
    "a weight": [(bag_for_each([1, 2], [4, 1]), [HUGE, 2])],
    "weights of both signs": [(bag_for_each([1, 1, 2], [4, -4, 1]), [HUGE, HUGE, 2])],
    "a bag and an id": [(bag_for_each([1, 2], None), [HUGE, 2]), ([1], [HUGE])],
}


def update(client, table, features, *, large=False):
    """`large` makes it a call of several messages, whose sums the client forms."""
    parts = [(ids, rows_of(table, values)) for ids, values in features]
    if large:
        parts.append((np.arange(100, 2200), rows_of(table, np.ones(2100))))
    client.update({table.name: parts})


@pytest.mark.parametrize("clipping", [{}, {"clipvalue": 3}, {"clip_weight_max": 1}], ids=str)
@pytest.mark.parametrize("rule", RULES)
def test_every_rule_skips_the_id_and_steps_the_others(client, rule, clipping):
    options = {"optimizer": rule(0.01, **clipping), "initializer": embank.Normal(0.1, seed=1)}
    table, calm = (client.create_table(name, 19, **options) for name in ("t", "calm"))
    for one in (table, calm):
        update(client, one, [([1, 2], [1, 1])])
    for features in SUMS.values():
        update(client, table, features)
        update(client, calm, [([2], [2])])
    assert_same_state(table.retrieve(counts=True), calm.retrieve(counts=True))
    assert table.describe().skipped_steps == len(SUMS)


@pytest.mark.parametrize("features", SUMS.values(), ids=SUMS)
def test_a_call_of_several_messages_does_the_same(client, features):
    table = counter(client, dim=WIDE)
    update(client, table, features, large=True)
    assert table.lookup([1, 2, 100, 1199])[:, -1].tolist() == [0, -2, -1, -1]
    assert (table.size(), table.describe().skipped_steps) == (2101, 1)


@pytest.mark.parametrize("large", [False, True])
def test_without_sums_only_the_share_that_overflows_is_skipped(client, large):
    table = counter(client, dim=WIDE, optimizer=embank.SGD(1, sum_duplicates=False))
    bags = bag_for_each([1, 1, 1, 1], [1, 4, 4, 1])
    update(client, table, [(bags, [1, HUGE, -HUGE, 2])], large=large)
    assert (table.lookup([1])[0, -1], table.describe().skipped_steps) == (-3, 2)


@pytest.mark.parametrize("large", [False, True])
def test_occurrences_that_overflow_count_towards_admission(client, large):
    table = counter(client, dim=WIDE, admit_after=4)
    update(client, table, [([1] * 3 + [2] * 5, [HUGE] * 8)], large=large)
    assert (table.size(), table.describe().skipped_steps) == (0, 1)
    update(client, table, [([1, 2], [1, 1])])
    assert stored(table) == {1: -1}


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("ids", [[1, 2], bag_for_each([1, 2], None)], ids=["ids", "bags"])
def test_a_round_skips_what_overflows_across_its_replicas(client, reduction, ids):
    table = counter(client)
    options = {"namespace": client.namespace, "replicas": 2, "reduction": reduction}

    def take_part(index):
        with embank.connect(client.address, replica=index, **options) as replica:
            replica.update({"t": (ids, rows_of(table, [HUGE, 1]))}, step=1)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(take_part, range(2)))
    assert stored(table) == {2: -2 if reduction == "sum" else -1}
    assert table.describe().skipped_steps == 1


def test_any_server_skips_for_any_shard(server, client):
    """In a cluster, a plain gRPC call is forwarded to the owners of most of its ids."""
    table = counter(client)
    request = embank_pb2.UpdateRequest(namespace=client.namespace)
    request.features.add(
        table={"table_name": "t"},
        ids=np.tile(np.arange(30), 2).tobytes(),
        gradients=rows_of(table, [HUGE] * 60).tobytes(),
    )
    with channel_to(server.address) as channel:
        channel.unary_unary("/embank.v1.Embank/Update")(request.SerializeToString())
    assert (table.size(), table.describe().skipped_steps) == (0, 30)


def test_a_replay_skips_the_same_steps(tmp_path):
    with embank.serve(tmp_path, shards=2) as server, embank.connect(server.address) as client:
        table = counter(client)
        for features in SUMS.values():
            update(client, table, features)
        server.kill()
        server.restart()
        assert stored(table) == {2: -2 * len(SUMS)}
        assert table.describe().skipped_steps == len(SUMS)
