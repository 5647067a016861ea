"""What becomes of ids over time: counts, admission, eviction, changes and sampling."""

import collections

import numpy as np
import pytest

import embank
from support import assert_same_state, counter, eventually, increment, metric, stored


def changes(table, since_step):
    state = table.retrieve(since_step=since_step)
    return state["ids"].tolist(), state["evicted_ids"].tolist()


def test_an_id_is_admitted_at_its_nth_occurrence(client):
    table = counter(client, admit_after=3)
    increment(table, [1, 2, 2, 3, 3, 3])
    assert (stored(table), table.describe().candidates) == ({3: 3}, 2)
    assert table.find([1, 2, 3])[1].tolist() == [False, False, True]
    increment(table, [1, 2])
    assert stored(table) == {2: 1, 3: 3}
    table.load([[7]], ids=[1])
    assert table.retrieve(counts=True)["counts"].tolist() == [2, 3, 3]
    assert (table.admit_after, table.describe().candidates) == (3, 0)


def test_an_evicted_id_starts_afresh(client):
    table = client.create_table("t", 2, optimizer=embank.Adagrad(), admit_after=2)
    initial = table.lookup([1])
    increment(table, [1, 1, 2], step=1)
    first = table.retrieve(ids=[1], counts=True)
    increment(table, [3, 3, 4], step=5)
    assert table.evict(before_step=5) == 1
    assert table.lookup([1]).tobytes() == initial.tobytes()
    assert (table.size(), table.describe().candidates) == (1, 1)
    increment(table, [1, 1, 2, 4], step=6)
    assert table.retrieve()["ids"].tolist() == [1, 3, 4]
    assert_same_state(table.retrieve(ids=[1], counts=True), first)


def test_rows_without_a_step_are_kept_and_always_count_as_changed(client):
    table = counter(client)
    increment(table, [1])
    with pytest.raises(embank.FailedPrecondition, match="no update with a step"):
        table.evict(before_step=1)
    increment(table, [2, 3], step=1)
    increment(table, [3])
    assert table.evict(before_step=100) == 1
    assert changes(table, 50) == ([1, 3], [])


def test_an_import_is_as_old_as_the_first_step_after_it(client):
    table = counter(client)
    table.load([[1], [2]], ids=[1, 2])
    increment(table, [2], step=1_000_000)
    assert table.evict(before_step=990_000) == 0
    table.load([[3]], ids=[3])
    assert changes(table, 1_000_001) == ([3], [])
    assert table.evict(before_step=1_000_001) == 2


def test_forgotten_evictions_are_not_passed_over(client):
    table = counter(client)
    increment(table, [1], step=1)
    increment(table, [2], step=2)
    table.evict(before_step=2)
    assert changes(table, 3) == ([], [1])
    increment(table, [2], step=20)
    table.evict(before_step=2, history_steps=10)
    with pytest.raises(embank.FailedPrecondition, match="before step 4 are forgotten"):
        table.retrieve(since_step=3)
    assert changes(table, table.describe().changes_from) == ([2], [])


@pytest.mark.parametrize("vocabulary_size", [None, 300])
def test_a_serving_copy_follows_training(client, vocabulary_size):
    options = {"vocabulary_size": vocabulary_size, "initializer": embank.Normal(1, seed=1)}
    training = client.create_table("training", 2, admit_after=2, **options)
    serving = client.create_table("serving", 2, **options)
    random = np.random.default_rng(1)
    followed = 0
    for step in range(60):
        training.update(random.integers(0, 300, 40), random.normal(size=(40, 2)), step=step)
        if step % 7 == 6:
            assert training.evict(before_step=step - 3) > 0
        if step % 5 == 4:
            delta = training.retrieve(since_step=followed)
            assert len(delta["ids"]) <= 200
            serving.load(**delta)
            followed = step + 1
            assert_same_state(serving.retrieve(), training.retrieve())


def test_it_all_survives_kills_restores_and_a_small_cache(tmp_path):
    """Against a model, with rows so wide that most are only on the disk."""
    random = np.random.default_rng(2)
    counts, steps, rows, evicted = collections.Counter(), {}, {}, {}
    with (
        embank.serve(tmp_path, memory="16MiB", shards=2) as server,
        embank.connect(server.address) as client,
    ):
        table = counter(client, dim=2048, admit_after=2)
        for step in range(60):
            ids = random.integers(-2000, 2000, 400).tolist()
            increment(table, ids, step)
            for key, times in collections.Counter(ids).items():
                counts[key] += times
                steps[key] = step
                if counts[key] >= 2:
                    rows[key] = rows.get(key, 0) + times
            if step % 9 == 8:
                old = [key for key in steps if steps[key] < step - 10]
                assert table.evict(before_step=max(step - 10, 0)) == len(rows.keys() & old)
                for key in old:
                    del counts[key], steps[key]
                    if rows.pop(key, None):
                        evicted[key] = step + 1
            if step % 13 == 12:
                server.kill()
                server.restart()
            if step % 20 == 19:
                client.checkpoint("c", overwrite=True)
                client.restore("c", shards=[3, 3, 1][step // 20])
            if step % 10 == 9:
                assert stored(table) == rows
                assert table.describe().candidates == len(counts) - len(rows)
                assert changes(table, step - 7) == (
                    sorted(key for key in rows if steps[key] >= step - 7),
                    sorted(key for key in evicted.keys() - rows if evicted[key] >= step - 7),
                )


def test_eviction_returns_disk_space(tmp_path):
    def size():
        return sum(path.stat().st_size for path in (tmp_path / "drive").rglob("*.sst"))

    with embank.serve(tmp_path, shards=2) as server, embank.connect(server.address) as client:
        table = counter(client, dim=64)
        increment(table, np.arange(100_000), step=1)
        increment(table, np.arange(1000), step=2)
        server.restart()
        full = size()
        assert table.evict(before_step=2) == 99_000
        eventually(lambda: metric(server, "embank_snapshot_bytes") < full / 5)
        server.restart()
        assert size() < full / 5
        assert table.size() == 1000


def test_prefetch_warms_the_cache_and_stores_nothing(tmp_path):
    with embank.serve(tmp_path, memory="16MiB") as server, embank.connect(server.address) as client:
        table = counter(client, dim=64)
        increment(table, np.arange(100_000))  # More than the cache holds.
        server.restart()
        assert table.prefetch(np.arange(99_500, 100_001)).result() is None
        misses = metric(server, "embank_cache_misses_total")
        assert np.all(table.lookup(np.arange(99_500, 100_000)) == 1)
        assert metric(server, "embank_cache_misses_total") == misses > 0
        assert table.size() == 100_000


@pytest.mark.parametrize("power", [0, 0.75, 1, 2])
def test_draws_follow_the_counts(client, power):
    table = counter(client)
    counts = np.arange(1, 21)
    increment(table, np.repeat(np.arange(20), counts))
    table.load([[0]], ids=[99])
    ids, probabilities = table.sample(100_000, seed=1, power=power)
    expected = counts**power / np.sum(counts**power)
    np.testing.assert_allclose(probabilities, expected[ids], rtol=1e-6)
    # The 99.99th percentile of chi-squared with 19 degrees of freedom is 50.8.
    for some in (ids, ids[1:][ids[:-1] == 19]):
        mean = expected * len(some)
        assert np.sum((np.bincount(some, minlength=20) - mean) ** 2 / mean) < 50.8


def test_draws_depend_on_the_seed_and_the_counts_alone(client):
    table = counter(client)
    table.load(np.zeros((150_000, 1)), ids=np.arange(150_000), counts=np.arange(150_000) % 7)
    ids, probabilities = table.sample(500, seed=5, power=0.75)
    assert np.all(ids % 7 > 0)
    assert table.sample(20, seed=5, power=0.75)[0].tolist() == ids[:20].tolist()
    assert table.sample(500, seed=6, power=0.75)[0].tolist() != ids.tolist()
    client.checkpoint("c")
    client.restore("c", shards=1)
    again = table.sample(500, seed=5, power=0.75)
    assert (again[0].tolist(), again[1].tolist()) == (ids.tolist(), probabilities.tolist())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: table.sample(-1, seed=1), "-1 draws"),
        (lambda table: table.sample(2**20, seed=1), "0 to 262144"),
        (lambda table: table.sample(1, seed=1, power=np.nan), "power is nan"),
        (lambda table: table.evict(), "either before_step or ids"),
        (lambda table: table.evict(before_step=-1), "before_step is -1"),
        (lambda table: table.evict(before_step=1.5), "before_step 1.5"),
        (lambda table: table.retrieve(since_step=-1), "since_step is -1"),
        (lambda table: table.retrieve(since_step=1, ids=[1]), "neither ids nor"),
        (lambda table: table.load([[1]], ids=[1], counts=[-1]), "zero or more"),
        (lambda table: table.client.create_table("t", 1, admit_after=0), "admit_after=0"),
    ],
)
def test_bad_calls_change_nothing(client, call, message):
    table = counter(client)
    increment(table, [1], step=0)
    with pytest.raises(embank.InvalidArgument, match=f"table 't'.*{message}"):
        call(table)
    assert stored(table) == {1: 1}


def test_there_is_nothing_to_draw_from_a_new_table(client):
    with pytest.raises(embank.FailedPrecondition, match="no row with a count"):
        counter(client).sample(1, seed=1)
