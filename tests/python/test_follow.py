"""`embank follow`, and files of changes."""

import numpy as np
import pytest

import embank
from support import ask, counter, eventually, following, increment, metric, run, stored


@pytest.fixture
def serving(tmp_path, client):
    """Another server, and a client of the same namespace there."""
    with (
        embank.serve(tmp_path / "serving", shards=2) as server,
        embank.connect(server.address, namespace=client.namespace) as reader,
    ):
        yield server, reader


def contents(client):
    return {
        table.name: {name: rows.tobytes() for name, rows in table.retrieve().items()}
        for table in client.tables()
    }


def once(client, target, *flags):
    return ask(
        target,
        "follow",
        "--once",
        "--from",
        client.address,
        "--namespace",
        client.namespace,
        *flags,
    )


def test_copies_follow_through_kills_rollbacks_and_evictions(tmp_path):
    random = np.random.default_rng(0)
    with (
        embank.serve(tmp_path / "trainer", shards=3) as source,
        embank.serve(tmp_path / "serving", shards=2) as target,
        embank.connect(source.address) as client,
        embank.connect(target.address) as reader,
    ):
        table = client.create_table("t", 8, optimizer=embank.Adam(0.1))

        def train():
            for step in range(1, 30):
                table.update(
                    random.integers(5000, size=200), random.normal(size=(200, 8)), step=step
                )
            table.evict(ids=random.integers(5000, size=100))

        train()
        client.checkpoint("good")
        assert once(client, target).returncode == 0
        handle = reader.table("t")
        for event in (source, target, None, "rollback"):
            with following(source, target) as follower:
                train()
                if event == "rollback":
                    client.restore("good")
                elif event is None:
                    continue
                else:
                    event.kill()
                    event.restart()
                train()
                eventually(lambda: contents(reader) == contents(client))
                eventually(lambda: metric(follower, "embank_follow_lag_seconds") < 5)
                if event == "rollback":
                    eventually(lambda: metric(follower, "embank_follow_full_copies_total") == 1)
                else:
                    assert metric(follower, "embank_follow_full_copies_total") == 0
        assert handle.lookup(np.arange(6000)).tobytes() == table.lookup(np.arange(6000)).tobytes()


def test_chosen_tables_are_followed_without_their_slots_as_they_grow(client, serving):
    target, reader = serving
    table = client.create_table("t", 2, vocabulary_size=4, optimizer=embank.Adagrad(0.1))
    counter(client, "other")
    increment(table, [1])
    assert once(client, target, "--table=t", "--weights-only").returncode == 0
    table.resize(9)
    increment(table, [8])
    assert once(client, target, "--table=t", "--weights-only").returncode == 0
    [copy] = reader.tables()
    assert (copy.slots, copy.vocabulary_size) == ((), 9)
    assert copy.lookup(np.arange(9)).tobytes() == table.lookup(np.arange(9)).tobytes()


def test_a_follower_that_is_pointed_wrongly_changes_nothing(server, client, serving):
    target, reader = serving
    for name in ("a", "t"):
        increment(counter(client, name), [1])
    increment(counter(reader), [2])
    before = contents(client), contents(reader)
    alias = server.address.replace("127.0.0.1", "localhost")
    for result, cause in [
        (once(client, server), "would follow itself"),
        (
            ask(server, "follow", "--from", alias, "--namespace", client.namespace),
            "would follow itself",
        ),
        (once(client, target), "is being trained"),
        (once(client, target, "--table=missing"), "has no table 'missing'"),
    ]:
        assert result.returncode != 0
        assert cause in result.stderr
    assert (contents(client), contents(reader)) == before


def test_files_of_changes_notice_a_gap_and_a_rollback(client, serving, tmp_path):
    _, reader = serving
    table = counter(client)

    def call(side, verb, name, *flags):
        file = tmp_path / f"{name}.safetensors"
        return run(
            verb, file, "--table=t", "--server", side.address, "--namespace", side.namespace, *flags
        )

    for step in (1, 2, 3):
        increment(table, [step], step=step)
        client.checkpoint(f"step-{step}")
        since = [f"--since-step={step}"] * (step > 1)
        assert call(client, "export", step, *since).returncode == 0
    assert call(reader, "import", 1).returncode == 0
    assert "merge the files in between" in call(reader, "import", 3, "--merge").stderr
    assert list(stored(reader.table("t"))) == [1]
    for step in (2, 3):
        assert call(reader, "import", step, "--merge").returncode == 0
    assert "is older" in call(reader, "import", 2, "--merge").stderr
    client.restore("step-1")
    increment(table, [9], step=9)
    assert call(client, "export", 9, "--since-step=8").returncode == 0
    assert "start again" in call(reader, "import", 9, "--merge").stderr
    assert list(stored(reader.table("t"))) == [1, 2, 3]
