"""Cursors of changes, and steps that repeat, go back or are absent."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from support import assert_same_state, counter, increment, stored


def test_a_cursor_yields_exactly_what_came_after_it(client):
    table = counter(client)
    increment(table, [1, 2, 3], step=7)
    first = table.changes()
    assert list(first) == ["cursor", "ids", "parameters", "evicted_ids"]
    assert first["ids"].tolist() == [1, 2, 3]
    increment(table, [4], step=7)
    increment(table, [5], step=1)
    increment(table, [6])
    table.load([[9]], ids=[1])
    table.evict(ids=[2])
    second = table.changes(since=first["cursor"])
    assert (second["ids"].tolist(), second["evicted_ids"].tolist()) == ([1, 4, 5, 6], [2])
    third = table.changes(since=second["cursor"])
    assert (third["parameters"].shape, third["evicted_ids"].size) == ((0, 1), 0)
    assert table.changes(since=first["cursor"])["ids"].tolist() == [1, 4, 5, 6]


@pytest.mark.parametrize("seed", range(3))
def test_a_copy_made_of_changes_equals_the_table_after_anything(client, seed):
    random = np.random.default_rng(seed)
    table = client.create_table("t", 3, optimizer=embank.Adagrad(0.1))
    copy, cursor, fresh_starts = None, None, 0
    client.checkpoint("c")
    for _ in range(120):
        ids, choice = random.integers(40, size=5), random.random()
        if choice < 0.5:
            step = None if choice < 0.1 else int(random.integers(20))
            table.update(ids, random.normal(size=(5, 3)), step=step)
        elif choice < 0.6:
            table.evict(ids=ids, history_steps=[None, 0][int(choice < 0.52)])
        elif choice < 0.63:
            table.evict(before_step=int(random.integers(20)))
        elif choice < 0.7:
            table.load(random.normal(size=(5, 3)), ids=ids)
        elif choice < 0.73:
            client.checkpoint("c", overwrite=True)
        elif choice < 0.76:
            client.restore("c", shards=int(random.integers(1, 4)))
        else:
            try:
                changes = table.changes(since=cursor)
            except embank.StartAgain:
                changes, cursor, fresh_starts = table.changes(), None, fresh_starts + 1
            if cursor is None:
                copy = client.create_table(
                    "copy", 3, optimizer=table.optimizer, if_exists="replace"
                )
            copy.load(**changes)
            cursor = changes["cursor"]
            assert_same_state(copy.retrieve(), table.retrieve())
    assert fresh_starts < 10


def test_no_change_of_asynchronous_workers_is_missed(client):
    table, copy, cursor = counter(client), counter(client, "copy"), None

    def train(seed):
        random = np.random.default_rng(seed)
        for step in range(150):
            increment(table, random.integers(3000, size=20), step=step)

    with ThreadPoolExecutor(3) as pool:
        workers = [pool.submit(train, seed) for seed in range(3)]
        is_last = False
        while not is_last:
            is_last = all(worker.done() for worker in workers)
            changes = table.changes(since=cursor)
            copy.load(**changes)
            cursor = changes["cursor"]
    assert sum(stored(copy).values()) == 3 * 150 * 20
    assert stored(copy) == stored(table)


def test_a_cursor_outlasts_a_kill_and_many_messages(tmp_path):
    ids = np.arange(30_000)
    with embank.serve(tmp_path, shards=2) as server, embank.connect(server.address) as client:
        table = counter(client, dim=32)
        increment(table, ids)
        cursor = table.changes()["cursor"]
        increment(table, ids[::2])
        server.kill()
        server.restart()
        increment(table, [1])
        chunks = table.changes_chunks(since=cursor)
        first = next(chunks)
        server.restart()
        *rest, last = chunks
        got = np.concatenate([chunk["ids"] for chunk in (first, *rest, last)])
        assert got.tolist() == sorted([1, *ids[::2]])
        assert table.changes(since=last["cursor"])["ids"].size == 0


def test_a_rollback_is_never_hidden(client):
    table = counter(client)
    increment(table, [1], step=1)
    client.checkpoint("good")
    increment(table, [1, 2], step=2)
    cursor = table.changes()["cursor"]
    client.restore("good")
    for step in (2, 3, 4):
        increment(table, [9], step=step)
    with pytest.raises(embank.StartAgain, match="start again"):
        table.changes(since=cursor)
    with pytest.raises(embank.FailedPrecondition):
        table.retrieve(since_step=2)


def test_a_bad_cursor_is_named(client):
    table, other = counter(client), counter(client, "other")
    cursor = table.changes()["cursor"]
    with pytest.raises(embank.InvalidArgument, match="another table"):
        other.changes(since=cursor)
    for bad in ("", 5, "nonsense", cursor[:-4], cursor.encode()):
        with pytest.raises(embank.InvalidArgument, match="cursor"):
            table.changes(since=bad)


def test_a_row_trained_with_an_old_step_is_neither_hidden_nor_evicted(client):
    table = counter(client)
    for step in range(1, 11):
        increment(table, [step], step=step)
    increment(table, [50], step=1)
    assert table.retrieve(since_step=11)["ids"].tolist() == [50]
    table.evict(before_step=10)
    assert list(stored(table)) == [10, 50]


def test_since_step_misses_no_update_that_is_under_way(client):
    table, steps, since, seen = counter(client, dim=4), itertools.count(1), 0, []

    def train(first, size, count):
        for ids in first + np.arange(size * count).reshape(count, size):
            increment(table, ids, step=next(steps))

    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(train, 0, 30_000, 10), pool.submit(train, 300_000, 1, 300)]
        is_last = False
        while not is_last:
            is_last, reached = all(worker.done() for worker in workers), table.step or 0
            seen.append(table.retrieve(since_step=since)["ids"])
            since = reached + 1
    assert np.unique(np.concatenate(seen)).size == 300_300


def test_the_history_tells_two_runs_to_one_step_apart(client):
    table = counter(client)
    assert table.describe().history == 0
    increment(table, np.arange(20), step=1)
    client.checkpoint("one")
    at_one = table.describe().history
    increment(table, [1], step=2)
    at_two = table.describe().history
    client.restore("one", shards=2)
    assert table.describe().history == at_one
    increment(table, [1], step=2)
    assert table.describe().history not in (0, at_one, at_two)
