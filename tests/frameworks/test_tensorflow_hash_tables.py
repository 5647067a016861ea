"""The hash tables of real TensorFlow, in each layout in which it saves them."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import embank
from support import flip
from table_files import Command, random_rows

Mutable, Dense = tf.lookup.experimental.MutableHashTable, tf.lookup.experimental.DenseHashTable
VALUES = "/.ATTRIBUTES/table-values"


def new_table(kind, key_type, dim=3, buckets=4, **options):
    default = tf.zeros(dim) if dim else 0.0
    if kind is Dense:
        empty, deleted = ("", "$gone") if key_type == tf.string else (0, -7)
        options |= {"empty_key": empty, "deleted_key": deleted, "initial_num_buckets": buckets}
    return kind(key_type, tf.float32, default, **options)


def keys_of(numbers, key_type):
    if key_type != tf.string:
        return tf.constant(numbers, key_type)
    return tf.constant([b"\xe9" * (n % 19) + b"%d" % n for n in numbers.tolist()], tf.string)


def assert_same_rows(table, keys, role, expected):
    ids = embank.fingerprint(keys.numpy()).view(np.int64) if keys.dtype == tf.string else keys
    state = table.retrieve()
    order = np.argsort(ids)
    assert np.array_equal(state["ids"], np.asarray(ids)[order])
    assert np.array_equal(state[role], np.reshape(expected, (len(ids), table.dim))[order])


@pytest.mark.parametrize("dim", [3, None])
@pytest.mark.parametrize("key_type", [tf.int64, tf.string], ids=["int64", "string"])
@pytest.mark.parametrize("kind", [Mutable, Dense])
def test_tables_and_their_slots_are_paired_by_key(
    kind, key_type, dim, command: Command, client: embank.Client, tmp_path: Path
):
    rng = np.random.default_rng(0)
    numbers = rng.permutation(np.unique(rng.integers(1, 2**40, 600)))
    users, sums = new_table(kind, key_type, dim), new_table(kind, key_type, dim, buckets=4096)
    for table, inserted in [(users, numbers[:500]), (sums, numbers[:100:-1])]:
        rows = random_rows(len(inserted), dim or 1) ** 2
        rows[::9] = 0
        table.insert(keys_of(inserted, key_type), rows if dim else rows[:, 0])
        table.remove(keys_of(numbers[200:210], key_type))
    prefix = tf.train.Checkpoint(users=users, sums=sums).save(str(tmp_path / "ckpt"))
    told = command("import", prefix, "--table=users", "--slot=accumulators=sums")
    assert "101 ids have no accumulators" in told
    assert "100 ids have accumulators but no weights" in told
    keys = keys_of(np.delete(numbers[:500], range(200, 210)), key_type)
    assert_same_rows(client.table("users"), keys, "parameters", users.lookup(keys))
    expected = sums.lookup(keys).numpy()
    expected[:101] = 0.1
    assert_same_rows(client.table("users"), keys, "accumulators", expected)

    (data,) = tmp_path.glob("*.data-*")
    for offset in np.linspace(0, data.stat().st_size - 2000, 4, dtype=int).tolist():
        flip(data, offset)
        flags = ["--table=bad", "--tensor=users", "--slot=accumulators=sums"]
        assert str(data) in command.fails("import", prefix, *flags)
        flip(data, offset)
    assert command.table_names() == ["users"]


@pytest.mark.parametrize("key_type", [tf.int64, tf.string], ids=["int64", "string"])
def test_a_dense_table_has_what_its_lookups_find_after_any_history(
    key_type, command: Command, client: embank.Client, tmp_path: Path
):
    """An insert after a removal can leave a key in two buckets, of which lookups find one."""
    rng, table = np.random.default_rng(1), new_table(Dense, key_type)
    everything = keys_of(np.arange(1, 400), key_type)
    for step in range(12):
        numbers = rng.permutation(np.arange(1, 400))[: 3 + 9 * step]
        table.insert(keys_of(numbers, key_type), random_rows(len(numbers), 3, step))
        table.remove(keys_of(rng.integers(1, 400, 30 * step), key_type))
        prefix = tf.train.Checkpoint(t=table).write(str(tmp_path / "ckpt"))
        command("import", prefix, "--table=t", "--replace", "--yes")
        keys = everything[table.lookup(everything)[:, 0] != 0]
        assert_same_rows(client.table("t"), keys, "parameters", table.lookup(keys))


def test_what_the_keys_leave_open_is_refused(
    command: Command, client: embank.Client, tmp_path: Path
):
    zeros, keys = new_table(Dense, tf.int64), tf.constant([1, 2, 3], tf.int64)
    zeros.insert(keys, tf.zeros((3, 3)))
    pairs = Dense(tf.int64, tf.float32, [0.0], [0, 0], [-1, -1], initial_num_buckets=4)
    hidden = Dense(tf.int64, tf.float32, [0.0], -1, -2, initial_num_buckets=8)
    hidden.insert(np.int64([1, 6]), [[1.0], [2.0]])
    hidden.remove(np.int64([6]))  # Its bucket is the one in which -2 would be.
    saved = tf.train.Checkpoint(
        hidden=hidden, zeros=zeros, pairs=pairs, plain=tf.Variable(tf.ones((4, 3)))
    )
    prefix = saved.write(str(tmp_path / "ckpt"))
    assert "a row has one id" in command.fails("import", prefix, "--table=pairs")
    assert "--deleted-key" in command.fails("import", prefix, "--table=hidden")
    command("import", prefix, "--table=hidden", "--deleted-key=-2")
    assert client.table("hidden").retrieve()["ids"].tolist() == [1]
    flags = ["import", prefix, "--table=zeros"]
    assert "has no keys" in command.fails(*flags, "--slot=accumulators=plain")
    assert "--empty-key" in command.fails(*flags)
    command(*flags, "--empty-key=0", "--deleted-key=-7")
    assert_same_rows(client.table("zeros"), keys, "parameters", np.zeros((3, 3)))
    assert "could not restore" in command.fails("export", *flags[1:], "--into")


def test_the_tables_of_a_saved_model_and_of_a_saver(
    command: Command, client: embank.Client, tmp_path: Path
):
    ids, weights = np.array([-3, 8, 2**50]), random_rows(3, 3)
    model = tf.Module()
    model.users = new_table(Mutable, tf.int64)
    model.users.insert(ids, weights)
    tf.saved_model.save(model, str(tmp_path / "model"))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        session.run(new_table(Dense, tf.int64, name="users").insert(ids, weights))
        tf.compat.v1.train.Saver().save(session, str(tmp_path / "saver" / "ckpt"))
    for name in ("model", "saver"):
        command("import", tmp_path / name, "--table", name)
        assert_same_rows(client.table(name), tf.constant(ids), "parameters", weights)


@pytest.mark.parametrize("flags", [["--into"], ["--yes"]])
def test_a_job_restores_its_hash_tables_with_new_ids(
    flags, command: Command, client: embank.Client, tmp_path: Path
):
    job = tf.train.Checkpoint(users=new_table(Mutable, tf.int64), sums=new_table(Mutable, tf.int64))
    prefix = job.write(str(tmp_path / "ckpt"))
    table, keys = client.create_table("t", 3, optimizer=embank.Adagrad(0.1)), np.array([-5, 2**60])
    table.update(keys, random_rows(2, 3))
    names = [f"--tensor=users{VALUES}", f"--slot=accumulators=sums{VALUES}"]
    command("export", prefix, "--table=t", *names, *flags)
    job.read(prefix).assert_consumed()
    assert_same_rows(table, tf.constant(keys), "parameters", job.users.lookup(keys))
    assert_same_rows(table, tf.constant(keys), "accumulators", job.sums.lookup(keys))
