"""Calls in the background."""

import os
import shutil
import signal
import threading

import numpy as np
import pytest

import embank
from support import assert_same_state, counter, frozen, increment


def test_background_calls_return_at_once_and_copy_their_arguments(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        table = counter(client)
        increment(table, [1])
        ids, gradients = np.array([1]), np.array([[-1]], np.float32)
        with frozen(server):
            updating = table.update_async(ids + 1, gradients)
            looking = client.lookup_async({"t": ids})
            ids[:], gradients[:] = 9, 100
            assert not updating.done()
            assert not looking.done()
        assert looking.result()["t"].tolist() == [[1]]
        assert table.retrieve()["parameters"].tolist() == [[1], [1]]
        assert updating.done()


def test_a_lookup_sees_the_update_in_the_background(client):
    table = counter(client)
    for step in range(1, 50):
        table.update_async([1], [[-1]])
        assert table.lookup([1]).item() == step


@pytest.mark.parametrize("update", ["update", "update_async"])
def test_a_lookup_one_batch_ahead_lacks_exactly_one_update(client, update):
    table, ids = counter(client), np.arange(3000)
    ahead = table.lookup_async(ids)
    for step in range(1, 50):
        rows, ahead = ahead.result(), table.lookup_async(ids)
        assert set(rows.flat) == {max(step - 2, 0)}
        getattr(table, update)(ids, -np.ones((len(ids), 1)))


def test_the_order_holds_through_crashes(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        table, ids, seen = counter(client), np.arange(3000), []
        for step in range(12):
            seen.append(table.lookup_async(ids))
            table.update_async(ids, -np.ones((len(ids), 1)))
            seen.append(table.lookup_async(ids))
            if step % 4 == 1:
                server.kill()
                server.restart()
    assert [set(rows.result().flat) for rows in seen] == [{(n + 1) // 2} for n in range(24)]


def train(table, update, after_step=lambda _: None):
    """One batch ahead, with gradients that depend on the rows, so that any other order shows."""
    batches = np.random.default_rng(1).integers(0, 2000, (41, 1000))
    seen, ahead = {}, table.lookup_async(batches[0])
    for step in range(40):
        seen[step], ahead = ahead.result(), table.lookup_async(batches[step + 1])
        update(batches[step], np.sin(100 * seen[step]), step=step)
        after_step(step)
    return seen | table.retrieve(counts=True)


def test_training_through_kills_gives_the_bits_of_blocking_calls(tmp_path):
    def crash(step):
        if step % 7 == 5:
            server.kill()
            server.restart()

    options = {"optimizer": embank.Adagrad(0.1), "initializer": embank.TruncatedNormal(seed=1)}
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        calm, disturbed = (client.create_table(name, 16, **options) for name in "ab")
        assert_same_state(train(disturbed, disturbed.update_async, crash), train(calm, calm.update))


@pytest.mark.parametrize("are_lost", [False, True], ids=["survive", "lost"])
def test_updates_that_are_not_acknowledged_take_effect_once_after_a_crash(
    tmp_path, monkeypatch, are_lost
):
    store, synced = tmp_path / "store", tmp_path / "synced"
    with embank.serve(store, sync="always") as server, embank.connect(server.address) as client:
        table, ids = counter(client), np.arange(3000)
        table.update_async(ids, -np.ones((len(ids), 1))).result()
        server.stop()
        shutil.copytree(store, synced)
        server.restart()

        restarted, confirm = threading.Event(), client._connection.confirm
        monkeypatch.setattr(
            client._connection, "confirm", lambda update: restarted.wait() and confirm(update)
        )
        try:
            updates = [table.update_async(ids, -np.ones((len(ids), 1))) for _ in range(5)]
            assert set(table.lookup(ids).flat) == {6}
            assert not any(update.done() for update in updates)
            server.kill()
            if are_lost:  # As after a loss of power.
                shutil.rmtree(store)
                synced.rename(store)
            server.restart()
            before = table.lookup_async(ids)
            updates.append(table.update_async(ids, -np.ones((len(ids), 1))))
        finally:
            restarted.set()
        assert set(before.result().flat) == {6}
        assert set(table.lookup(ids).flat) == {7}
        assert [update.result() for update in updates] == [None] * 6


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.load([[7]], ids=[1]),
        lambda table: table.evict(ids=[1]),
        lambda table: table.drop(),
        lambda table: table.client.restore("empty"),
        lambda table: table.client.drop_namespace(table.client.namespace),
    ],
    ids=["load", "evict", "drop", "restore", "drop_namespace"],
)
def test_no_change_overtakes_a_lookup(client, change):
    table = counter(client)
    client.checkpoint("empty")
    increment(table, [1])
    lookups = [table.lookup_async([1]) for _ in range(50)]
    change(table)
    assert {rows.result().item() for rows in lookups} == {1}


def test_the_callbacks_of_many_lookups_may_update(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        table, updated = counter(client), threading.Semaphore(0)

        def update(_):
            increment(table, [1])
            updated.release()

        with frozen(server):
            for _ in range(20):
                table.lookup_async([1]).add_done_callback(update)
            table.update_async([1], [[-1]])
        for _ in range(20):
            updated.acquire()
        assert table.lookup([1]).item() == 21


def test_the_handler_of_a_signal_may_flush_while_a_call_waits_for_lookups(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        table = counter(client)
        table.lookup([1])

        def handle(*_):
            os.kill(server.pid, signal.SIGCONT)
            client.flush()

        before = signal.signal(signal.SIGUSR1, handle)
        try:
            with frozen(server):
                lookups = [table.lookup_async([1]) for _ in range(40)]
                main = threading.get_ident()
                threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGUSR1]).start()
                increment(table, [1])
        finally:
            signal.signal(signal.SIGUSR1, before)
        assert {rows.result().item() for rows in lookups} == {0}


def test_a_background_error_is_raised_once(client):
    table = counter(client, vocabulary_size=1)
    table.update_async([5], [[1]])
    assert table.lookup([0]).item() == 0
    with pytest.raises(embank.InvalidArgument, match="id 5"):
        increment(table, [0])
    with pytest.raises(embank.InvalidArgument, match="id 6"):
        table.update_async([6], [[1]]).result()
    increment(table, [0])
    assert table.lookup([0]).item() == 1
