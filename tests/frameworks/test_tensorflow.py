"""Tables go from real TensorFlow to Embank and back."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.tpu import _pywrap_sparse_core_layout, tpu_embedding_v3_utils

import embank
from support import contents_of
from table_files import VALUE, Command, random_rows

ROWS, DIM = 50, 6


def batch(step: int) -> tuple[np.ndarray, np.ndarray]:
    """Ids, some of them repeated, and the rows that they are pulled towards."""
    return np.random.default_rng(step).integers(ROWS, size=32), random_rows(32, DIM, step)


def train(table: embank.Table, steps: range) -> None:
    for ids, targets in map(batch, steps):
        table.update(ids, table.lookup(ids) - targets)


def optimizers(kind: str) -> tuple[object, object, dict[str, str]]:
    """The same rule in TensorFlow and here, and TensorFlow's names for our slots."""
    if kind == "adagrad":
        slots = {"accumulators": "accumulator"}
        return tf.compat.v1.train.AdagradOptimizer(0.2), embank.Adagrad(0.2), slots
    strengths = {"l1_regularization_strength": 0.05, "l2_regularization_strength": 0.1}
    slots = {"accumulators": "accum", "linears": "linear"}
    return tf.compat.v1.train.FtrlOptimizer(0.2, **strengths), embank.FTRL(0.2, **strengths), slots


class ObjectJob:
    """Trains one table eagerly, and saves it with `tf.train.Checkpoint`."""

    def __init__(self, kind: str) -> None:
        self.optimizer, _, self.slots = optimizers(kind)
        self.table = tf.Variable(random_rows(ROWS, DIM, 99))
        self.checkpoint = tf.train.Checkpoint(table=self.table, optimizer=self.optimizer)
        self.export_flags = ["--tensor", "table" + VALUE] + [
            f"--slot={ours}=table/.OPTIMIZER_SLOT/optimizer/{theirs}{VALUE}"
            for ours, theirs in self.slots.items()
        ]

    def train(self, steps: range) -> None:
        for ids, targets in map(batch, steps):
            with tf.GradientTape() as tape:
                loss = tf.nn.l2_loss(tf.gather(self.table, ids) - targets)
            self.optimizer.apply_gradients([(tape.gradient(loss, self.table), self.table)])

    def save(self, prefix: Path) -> None:
        self.checkpoint.save(str(prefix))

    def restore(self, prefix: Path) -> None:
        self.checkpoint.read(str(prefix)).assert_existing_objects_matched().expect_partial()

    def state(self) -> dict[str, np.ndarray]:
        return {"parameters": self.table.numpy()} | {
            ours: self.optimizer.get_slot(self.table, theirs).numpy()
            for ours, theirs in self.slots.items()
        }


class GraphJob:
    """Trains one table of three partitions in a session, and saves it with a TF1 `Saver`."""

    export_flags = ("--shards", "4")

    def __init__(self, kind: str) -> None:
        v1 = tf.compat.v1
        with tf.Graph().as_default():
            optimizer, _, slots = optimizers(kind)
            table = v1.get_variable(
                "table",
                (ROWS, DIM),
                initializer=v1.random_normal_initializer(seed=1),
                partitioner=v1.fixed_size_partitioner(3),
            )
            self.inputs = v1.placeholder(tf.int64, [None]), v1.placeholder(tf.float32, [None, DIM])
            rows = v1.nn.embedding_lookup(table, self.inputs[0], partition_strategy="div")
            self.step = optimizer.minimize(tf.nn.l2_loss(rows - self.inputs[1]))
            self.tensors = {"parameters": tf.concat(list(table), 0)} | {
                ours: tf.concat([optimizer.get_slot(part, theirs) for part in table], 0)
                for ours, theirs in slots.items()
            }
            self.saver, self.session = v1.train.Saver(), v1.Session()
            self.session.run(v1.global_variables_initializer())

    def train(self, steps: range) -> None:
        for step in steps:
            self.session.run(self.step, {self.inputs: batch(step)})

    def save(self, prefix: Path) -> None:
        with self.session.graph.as_default():
            self.saver.save(self.session, str(prefix), write_meta_graph=False)

    def restore(self, prefix: Path) -> None:
        with self.session.graph.as_default():
            self.saver.restore(self.session, str(prefix))

    def state(self) -> dict[str, np.ndarray]:
        return self.session.run(self.tensors)


def assert_close(table: embank.Table, expected: dict[str, np.ndarray], tolerance: float) -> None:
    state = table.retrieve()
    assert state.keys() == {"ids", *expected}
    for name, values in expected.items():
        np.testing.assert_allclose(
            state[name], values, rtol=tolerance, atol=tolerance, err_msg=name
        )


@pytest.mark.parametrize("kind", ["adagrad", "ftrl"])
@pytest.mark.parametrize("job_type", [ObjectJob, GraphJob])
def test_training_moves_to_embank_and_back(
    job_type: type, kind: str, command: Command, client: embank.Client, tmp_path: Path
) -> None:
    job = job_type(kind)
    job.train(range(10))
    job.save(tmp_path / "saved" / "ckpt")
    command("import", tmp_path / "saved", "--table", "table")
    table = client.table("table")
    table.set_optimizer(optimizers(kind)[1])
    assert_close(table, job.state(), 0)

    job.train(range(10, 30))
    train(table, range(10, 30))
    assert_close(table, job.state(), 1e-5)

    train(table, range(30, 35))
    command("export", tmp_path / "back", "--table", "table", *job.export_flags)
    resumed = job_type(kind)
    resumed.train(range(1))  # Makes the slots.
    resumed.restore(tmp_path / "back")
    assert_close(table, resumed.state(), 0)


def test_an_export_asks_before_it_replaces_a_models_checkpoint(
    command: Command, tmp_path: Path
) -> None:
    model = tf.train.Checkpoint(users=tf.Variable(tf.ones((5, 4))), bias=tf.Variable([1.0]))
    prefix, flags = (
        model.save(str(tmp_path / "ckpt")),
        ["--table", "t", "--tensor", "users" + VALUE],
    )
    command("import", prefix, *flags)
    before = contents_of(tmp_path)
    assert f"such as 'bias{VALUE}'" in command.fails("export", prefix, *flags, status=2)
    assert contents_of(tmp_path) == before
    command("export", prefix, *flags, "--yes")
    command("export", prefix, *flags)
    assert tf.train.latest_checkpoint(str(tmp_path)) == prefix
    assert "bias" + VALUE not in dict(tf.train.list_variables(prefix))


def test_tpu_embedding_restores_an_export(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    table = client.create_table("t", DIM, vocabulary_size=ROWS, optimizer=embank.FTRL(0.2))
    train(table, range(3))
    key = "embedding/geo.Scity..v2" + VALUE
    command("export", tmp_path / "ckpt", "--table", "t", "--tensor", key, "--shards", 3)
    api = tf.tpu.experimental.embedding
    config = api.TableConfig(ROWS, DIM, name="geo/city.v2")
    layer = api.TPUEmbedding(api.FeatureConfig(config), api.FTRL())
    layer.build()
    tf.train.Checkpoint(embedding=layer).read(str(tmp_path / "ckpt")).assert_consumed()
    variables = layer._variables[config.name]
    assert_close(table, {name: variable.numpy() for name, variable in variables.items()}, 0)


def test_tensorflow_reads_long_slice_keys_ids_and_narrow_types(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    ids, weights = np.arange(30_000) * 3 - 7, random_rows(30_000, 2)
    client.create_table("t", 2).load(ids=ids, parameters=weights)
    command("export", tmp_path / "ckpt", "--table", "t", "--shards", 3, "--dtype", "bfloat16")
    reader = tf.train.load_checkpoint(str(tmp_path / "ckpt"))
    assert np.array_equal(reader.get_tensor("t/ids"), ids)
    assert reader.get_tensor("t").tobytes() == tf.cast(weights, tf.bfloat16).numpy().tobytes()
    assert b"truncated_normal" in reader.get_tensor("embank.definition")


def test_a_saved_model_with_a_hash_table(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    ids, weights = np.array([-3, 8, 2**50]), random_rows(3, DIM)
    model = tf.Module()
    model.users = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, tf.zeros(DIM))
    model.users.insert(ids, weights)
    tf.saved_model.save(model, str(tmp_path))
    command("import", tmp_path, "--table", "t")
    assert client.table("t").size() == 3
    assert np.array_equal(client.table("t").lookup(ids), weights)


def test_sparse_core_stacks_are_unshuffled(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    """No TPU is at hand, so TensorFlow plans and undoes the layout, and random rows fill it."""
    stacker = _pywrap_sparse_core_layout.SparseCoreLayoutStacker(2, False, 4)
    for name, rows, dim in [("a", 10, 3), ("b/c", 150_001, 8), ("d", 64, 1), ("wide", 33, 17)]:
        stacker.AddTable(name, rows, dim, group="group", output_samples=16)
    layouts = stacker.GetLayouts()
    tensors = {}
    for layout in layouts.tables:
        shape = layout.total_rows_per_sparse_core_shard * 8, layout.unsharded_padded_shape[1]
        tensors[layout.stacked_table_name] = random_rows(*shape, seed=1)
        tensors[layout.stacked_table_name + "/accumulators"] = random_rows(*shape, seed=2) ** 2
    assert "a_b/c_d" in tensors

    def save(prefix: str) -> str:
        layer = tf.__internal__.tracking.AutoTrackable()
        for name, values in tensors.items():
            setattr(layer, name, tf.Variable(values))
        serialized = tf.constant(layouts.SerializeToString())
        layer._sparse_core_table_layouts = tpu_embedding_v3_utils.SparseCoreLayoutsTrackable(
            serialized
        )
        policy = tf.train.experimental.MaxShardSizePolicy(3_000_000)
        options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
        return tf.train.Checkpoint(embedding=layer).write(str(tmp_path / prefix), options)

    prefix = save("ckpt")
    for layout in layouts.tables:
        command("import", prefix, "--table", layout.table_name)
        rows, dim = layout.unsharded_shape
        expected = {
            role: tpu_embedding_v3_utils.unshuffle_from_sc_to_cpu(
                tf.constant(tensors[layout.stacked_table_name + suffix]),
                layout.num_sparse_cores,
                layout.sparse_core_shard_row_offset,
                layout.unsharded_padded_shape[0] // layout.num_sparse_cores,
                layout.sparse_core_shard_rotation,
            ).numpy()[:rows, :dim]
            for role, suffix in [("parameters", ""), ("accumulators", "/accumulators")]
        }
        assert_close(client.table(layout.table_name), expected, 0)

    stack = ["--table", "stack", "--tensor", "embedding/a_b.Sc_d"]
    assert "has no tensor" in command.fails("import", prefix, *stack)
    layouts.tables[0].total_rows_per_sparse_core_shard += 8
    assert "cannot be put in order" in command.fails("import", save("wrong"), *stack)
