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


def test_a_job_restores_tables_that_were_written_into_its_checkpoint(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    def job() -> tf.train.Checkpoint:
        api = tf.tpu.experimental.embedding
        configs = [api.TableConfig(ROWS, DIM, name=name) for name in ("users", "items", "ads")]
        layer = api.TPUEmbedding(list(map(api.FeatureConfig, configs)), api.Adagrad())
        layer.build()
        rows = iter(tf.data.Dataset.range(9))
        return tf.train.Checkpoint(embedding=layer, rows=rows, words=tf.Variable(["a", "bc"]))

    first = job()
    next(first.rows)
    first.words.assign(["d", ""])
    prefix = tf.train.CheckpointManager(first, str(tmp_path), 1).save()
    keys = tf.train.list_variables(prefix)
    for name in ("users", "items"):
        command("import", tmp_path, "--table", name)
        train(client.table(name), range(3))
    client.create_table("ads", DIM, vocabulary_size=ROWS + 1)
    before = contents_of(tmp_path)
    assert "could not restore" in command.fails("export", tmp_path, "--into", "--table=ads")
    (data,) = tmp_path.glob("*.data-*")
    data.write_bytes(before[data][:-9])
    assert str(data) in command.fails("export", tmp_path, "--into", "--table=users")
    data.write_bytes(before[data])
    assert contents_of(tmp_path) == before

    for _ in range(2):
        command("export", tmp_path, "--into", "--table=users", "--table=items")
    assert tf.train.list_variables(prefix) == keys
    second = job()
    second.restore(tf.train.latest_checkpoint(str(tmp_path))).assert_consumed()
    assert (int(next(second.rows)), second.words.numpy().tolist()) == (1, [b"d", b""])
    variables = second.embedding._variables
    for name in ("users", "items"):
        assert_close(client.table(name), {k: v.numpy() for k, v in variables[name].items()}, 0)
    assert np.array_equal(
        variables["ads"]["parameters"], first.embedding._variables["ads"]["parameters"]
    )

    command("export", prefix, "--into", "--table=ads", "--tensor=more" + VALUE)
    second.more = tf.Variable(tf.zeros((ROWS + 1, DIM)))
    second.restore(prefix).assert_consumed()
    assert_close(client.table("ads"), {"parameters": second.more.numpy()}, 0)


def test_tensorflow_restores_several_tables_from_one_export(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    flags, variables = [], {}
    for name, dim in [("a", 2), ("b", 5)]:
        client.create_table(name, dim, vocabulary_size=ROWS)
        flags += ["--table", name, "--tensor", name + VALUE]
        variables[name] = tf.Variable(tf.zeros((ROWS, dim)))
    command("export", tmp_path / "ckpt", *flags, "--shards=2")
    tf.train.Checkpoint(**variables).read(str(tmp_path / "ckpt")).assert_consumed()
    for name, variable in variables.items():
        assert_close(client.table(name), {"parameters": variable.numpy()}, 0)


@pytest.mark.parametrize("resources", [True, False])
@pytest.mark.parametrize("order", ["div", "mod"])
def test_partitions_keep_the_order_of_the_jobs_lookups(
    order: str, resources: bool, command: Command, client: embank.Client, tmp_path: Path
) -> None:
    v1, prefix = tf.compat.v1, str(tmp_path / "ckpt")
    with tf.Graph().as_default(), v1.Session() as session:
        partitioner = v1.fixed_size_partitioner(4)
        parts = v1.get_variable("t", (ROWS, DIM), partitioner=partitioner, use_resource=resources)

        def look_up(variable: object) -> tf.Tensor:
            return v1.nn.embedding_lookup(variable, np.arange(ROWS), partition_strategy=order)

        optimizer = v1.train.AdagradOptimizer(0.2)
        step = optimizer.minimize(tf.nn.l2_loss(look_up(parts)))
        slots = [optimizer.get_slot(part, "accumulator") for part in parts]
        state = {"parameters": look_up(parts), "accumulators": look_up(slots)}
        saver = v1.train.Saver()
        session.run(v1.global_variables_initializer())
        session.run(step)
        saver.save(session, prefix)
        assert f"in {order} order, as the lookups" in command("import", prefix, "--table=t")
        table = client.table("t")
        assert_close(table, session.run(state), 0)

        fresh = [tmp_path / "fresh", "--shards=4", f"--partitions={order}"]
        for name, (path, *flags) in {"into": [prefix, "--into"], "fresh": fresh}.items():
            train(table, range(2))
            command("export", path, "--table=t", *flags)
            saver.restore(session, str(path))
            assert_close(table, session.run(state), 0)
            command("import", path, "--table", name)
            assert_close(client.table(name), session.run(state), 0)

        saver.save(session, prefix)
        Path(prefix + ".meta").write_bytes(Path(prefix + ".meta").read_bytes()[:-99])
        assert "ckpt.meta: it is damaged" in command.fails("import", prefix, "--table=bad")
        Path(prefix + ".meta").unlink()
        command("import", prefix, "--table=told", f"--partitions={order}")
        client.create_table(
            "laid", DIM, vocabulary_size=ROWS, layout=order, optimizer=table.optimizer
        )
        assert "pass --partitions" in command("import", prefix, "--table=laid")
        for name in ("told", "laid"):
            assert_close(client.table(name), session.run(state), 0)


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

    def assert_in_stack(layout: object) -> None:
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

    for layout in layouts.tables:
        command("import", prefix, "--table", layout.table_name)
        assert_in_stack(layout)

    for name in ("a", "b/c"):
        table = client.table(name)
        table.update([0, 9, table.vocabulary_size - 1], random_rows(3, table.dim))
    command("export", prefix, "--into", "--table=a", "--table=b/c")
    for name in tensors:
        tensors[name] = tf.train.load_variable(
            prefix, f"embedding/{name.replace('/', '.S')}{VALUE}"
        )
    for layout in layouts.tables:
        assert_in_stack(layout)

    stack = ["--table", "stack", "--tensor", "embedding/a_b.Sc_d"]
    assert "has no tensor" in command.fails("import", prefix, *stack)
    layouts.tables[0].total_rows_per_sparse_core_shard += 8
    assert "cannot be put in order" in command.fails("import", save("wrong"), *stack)
