"""The life of a checkpoint, through a real server."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from support import assert_same_state, counter, eventually, increment, metric, run

OPTIMIZERS = [
    embank.SGD(0.1),
    embank.Adagrad(0.1),
    embank.FTRL(0.1, beta=1),
    embank.Adam(0.1),
    embank.Momentum(0.1),
    embank.AdagradMomentum(0.1, momentum=0.9),
    embank.RowwiseAdagrad(0.1),
]


def create_tables(client):
    return [
        client.create_table(type(optimizer).__name__, 5, optimizer=optimizer)
        for optimizer in OPTIMIZERS
    ]


def train(client, steps):
    for step in steps:
        random = np.random.default_rng(step)
        ids = random.integers(-500, 500, 64)
        rows = client.lookup({type(optimizer).__name__: ids for optimizer in OPTIMIZERS})
        noise = random.normal(size=(64, 5))
        client.update({name: (ids, weights + noise) for name, weights in rows.items()}, step=step)


def names(client):
    return [checkpoint.name for checkpoint in client.checkpoints()]


def stored_bytes(store):
    return sum(path.stat().st_size for path in store.glob("drive/*/*/*/files/*"))


@pytest.mark.parametrize("shards", [1, 3, 7])
def test_training_resumes_bit_for_bit_on_any_number_of_shards(tmp_path, client, shards):
    straight = create_tables(client)
    train(client, range(200))

    drives = [tmp_path / f"drive{n}" for n in range(3)]
    with (
        embank.serve(tmp_path / "old", drives=drives, shards=3) as old,
        embank.connect(old.address) as first,
    ):
        create_tables(first)
        train(first, range(100))
        first.checkpoint("step-100")
        train(first, range(500, 510))
        copy = run(
            "checkpoint",
            "copy",
            "step-100",
            f"--server={old.address}",
            "--to",
            "copy",
            cwd=tmp_path,
        )
        assert copy.returncode == 0
        first.restore("step-100", into="beside", shards=shards)
        assert_resumes(old, "beside", shards, straight)

    with embank.serve(tmp_path / "new") as new:
        flags = [f"--server={new.address}", f"--shards={shards}", "--from", "copy"]
        assert run("checkpoint", "restore", "step-100", *flags, cwd=tmp_path).returncode == 0
        assert_resumes(new, "default", shards, straight)


def assert_resumes(server, namespace, shards, straight):
    with embank.connect(server.address, namespace=namespace) as resumed:
        assert [table.step for table in resumed.tables()] == [99] * len(OPTIMIZERS)
        train(resumed, range(100, 200))
        for table, expected in zip(resumed.tables(), straight, strict=True):
            assert_same_state(table.retrieve(), expected.retrieve())
            assert table.describe() == expected.describe()
    assert f"{namespace}-00000-of-{shards:05d}" in run("status", "--server", server.address).stdout


def test_a_restore_rewinds_every_table_and_fences_other_clients(server, client):
    kept, dropped = counter(client, "kept"), counter(client, "dropped")
    increment(dropped, [1])
    client.checkpoint("before")
    increment(kept, [1])
    kept.set_optimizer(learning_rate=5)
    dropped.drop()
    counter(client, "later")
    with embank.connect(server.address, namespace=client.namespace) as other:
        theirs = other.table("kept")
        assert client.restore("before").tables == ("kept", "dropped")
        for call in (
            lambda: increment(theirs, [1]),
            lambda: theirs.lookup([1]),
            lambda: counter(other, "later"),
            lambda: other.checkpoint("stale"),
            other.tables,
        ):
            with pytest.raises(embank.FailedPrecondition, match=r"restored.*connect again"):
                call()

    assert [table.name for table in client.tables()] == ["kept", "dropped"]
    increment(kept, [2])
    assert (kept.lookup([1, 2]).tolist(), dropped.lookup(1)) == ([[0], [1]], 1)
    assert counter(client, "later").size() == 0
    assert names(client) == ["before"]


def test_a_job_does_not_train_on_in_a_namespace_that_was_dropped_and_restored(server, client):
    counter(client)
    client.checkpoint("start")
    client.restore("start", into="trial")
    with embank.connect(server.address, namespace="trial") as job:
        table = job.table("t")
        client.drop_namespace("trial")
        client.restore("start", into="trial")
        with pytest.raises(embank.NotFound, match="was dropped"):
            increment(table, [1])
    client.drop_namespace("trial")


def test_without_waiting_it_has_exactly_the_updates_before_the_call(client):
    table = counter(client, dim=64)
    ids = np.arange(20_000)
    futures = []
    for step in range(1, 4):
        increment(table, ids)
        futures.append(client.checkpoint(f"step-{step}", wait=False))
    increment(table, ids)
    assert [future.result().rows for future in futures] == [len(ids)] * 3
    for step in (2, 1, 3):
        client.restore(f"step-{step}")
        assert (table.lookup(ids) == step).all()


def test_during_training_each_shard_is_a_prefix_of_its_history(client):
    table = counter(client, dim=16)
    ids = np.arange(3000)
    done = threading.Event()

    def keep_training():
        while not done.is_set():
            increment(table, ids)

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(keep_training)
        eventually(lambda: table.size() == len(ids))
        floor = table.lookup(ids).min()
        client.checkpoint("busy")
        done.set()
        training.result()
    client.restore("busy", shards=2)
    counts = np.unique(table.lookup(ids))
    assert len(counts) <= 3  # One for each of the server's shards.
    assert counts.min() >= floor


def test_listing_overwriting_and_pruning(server, client):
    increment(counter(client), [1, 2])
    for name in ("step-9", "best", "step-10", "step-11"):
        client.checkpoint(name, metadata={"name": name})
    with pytest.raises(embank.AlreadyExists, match="overwrite"):
        client.checkpoint("step-9")
    latest = client.checkpoint("step-9", overwrite=True)
    assert client.checkpoints()[-1] == latest
    assert (latest.metadata, latest.rows, latest.shards) == ({}, 2, 3)
    assert client.checkpoints()[0].metadata == {"name": "best"}
    assert metric(server, "embank_checkpoints", namespace=client.namespace) == 4

    doomed = client.prune_checkpoints(1, prefix="step-", dry_run=True)
    assert [checkpoint.name for checkpoint in doomed] == ["step-10", "step-11"]
    assert len(names(client)) == 4
    assert client.prune_checkpoints(1, prefix="step-") == doomed
    client.delete_checkpoint("best")
    assert names(client) == ["step-9"]
    assert client.verify_checkpoint("step-9") == latest


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda c: c.checkpoint("../x"), embank.InvalidArgument, "cannot name a checkpoint"),
        (lambda c: c.checkpoint("x", metadata={"a": 1}), embank.InvalidArgument, "not text"),
        (lambda c: c.checkpoint("x", metadata={"a": "b" * 2**14}), embank.InvalidArgument, "16384"),
        (lambda c: c.restore("x"), embank.NotFound, "no checkpoint 'x'"),
        (lambda c: c.restore("good", shards=0), embank.InvalidArgument, "from 1 to 256"),
        (lambda c: c.restore("good", into="a/b"), embank.InvalidArgument, "name a namespace"),
        (lambda c: c.delete_checkpoint("x"), embank.NotFound, "no checkpoint 'x'"),
        (lambda c: c.prune_checkpoints(-1), embank.InvalidArgument, "keep is -1"),
        (lambda c: c.prune_checkpoints(None), embank.InvalidArgument, "not given"),
    ],
)
def test_bad_input_changes_nothing(client, call, error, words):
    table = counter(client)
    client.checkpoint("good")
    increment(table, [1])
    with pytest.raises(error, match=words):
        call(client)
    assert (names(client), table.lookup(1)) == (["good"], 1)


def test_checkpoints_share_files_and_deleting_frees_only_its_own(tmp_path):
    with embank.serve(tmp_path, shards=2) as server, embank.connect(server.address) as client:
        table = counter(client, dim=64)
        ids = np.arange(40_000)
        increment(table, ids)
        client.checkpoint("first")
        full = stored_bytes(tmp_path)
        increment(table, ids[:400])
        client.checkpoint("second")
        assert stored_bytes(tmp_path) < 1.05 * full

        client.restore("second", shards=3)
        server.kill()
        server.restart()
        client.delete_checkpoint("first")
        client.verify_checkpoint("second")
        assert stored_bytes(tmp_path) > 1.9 * full
        client.delete_checkpoint("second")
        assert stored_bytes(tmp_path) < 1.05 * full
        assert table.lookup(ids).sum() == 64 * 40_400


@pytest.mark.parametrize("shards", [None, 1])
def test_a_damaged_checkpoint_is_named_and_never_restored(tmp_path, shards):
    with embank.serve(tmp_path, shards=2) as server, embank.connect(server.address) as client:
        table = counter(client, dim=64)
        increment(table, range(5000))
        client.checkpoint("old")
        # Another shard count shares no file with the checkpoint.
        client.restore("old", shards=3)
        increment(table, range(5000))
        victim = max(tmp_path.glob("drive/*/000001/*-00001-of-*/files/*.sst"))
        with open(victim, "r+b") as file:
            file.seek(victim.stat().st_size // 2)
            file.write(b"rot")

        with pytest.raises(embank.DataLoss, match=f"'old'.*{victim.name} is damaged"):
            client.verify_checkpoint("old")
        for into in (None, "new"):
            with pytest.raises(embank.DataLoss, match=victim.name):
                client.restore("old", into=into, shards=shards)
        assert (table.lookup(range(5000)) == 2).all()
        assert client.namespaces() == ["default"]
        generations = [path.name for path in tmp_path.glob("drive/*/??????")]
        assert sorted(generations) == ["000001", "000002"]


def test_calls_are_carried_through_kills_and_take_effect_once(tmp_path):
    chance = random.Random(1)
    with embank.serve(tmp_path, shards=3) as server, embank.connect(server.address) as client:
        table = counter(client, dim=64)
        ids = np.arange(30_000)

        def killed_during(call):
            with ThreadPoolExecutor(1) as pool:
                result = pool.submit(call)
                time.sleep(chance.uniform(0, 0.08))
                server.kill()
                server.restart()
                return result.result()

        for step in range(1, 5):
            increment(table, ids)
            killed_during(lambda step=step: client.checkpoint(f"step-{step}"))
            increment(table, ids)
            killed_during(lambda step=step: client.restore(f"step-{step}", shards=1 + step % 2))
            killed_during(lambda: client.prune_checkpoints(1))
            assert names(client) == [f"step-{step}"]
            assert (table.lookup(ids) == step).all()


def test_the_command(server, client):
    def ask(*words):
        return run(
            "checkpoint", *words, "--server", server.address, "--namespace", client.namespace
        )

    table = counter(client)
    for name in ("a", "b", "c"):
        increment(table, [1])
        assert ask("create", "--metadata", f"note={name}=1", name).returncode == 0
    assert ask("list").stdout.splitlines()[2].split()[::7] == ["b", "note=b=1"]
    assert json.loads(ask("verify", "b", "--json").stdout)["metadata"] == {"note": "b=1"}
    for refused in (["delete", "a"], ["prune", "--keep", "0"], ["restore", "a"]):
        assert "--yes" in ask(*refused).stderr
    assert "would delete 2" in ask("prune", "--keep", "1", "--dry-run").stderr
    assert ask("prune", "--keep", "2", "--yes").returncode == 0
    assert ask("delete", "c", "--yes").returncode == 0
    assert names(client) == ["b"]
    assert ask("restore", "b", "--shards", "2", "--yes").returncode == 0
    with embank.connect(server.address, namespace=client.namespace) as again:
        assert again.table("t").lookup(1) == 2
