"""embank.keras, against Keras's own layers and optimizers."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import click_data
import embank
import wide_and_deep
from embank.keras import Embedding, EmbeddingCollection, Optimizer, using
from support import counter, eventually, stored

# Two workers in this process wait for each other inside ops, so each needs a thread.
os.environ["TF_NUM_INTEROP_THREADS"] = "4"

STEPS, BATCH = 200, 128
ONES = np.ones((4, 1), np.float32)
BAGS, WEIGHTS = [[1, 2, 2], [], [3], [4, 1]], [[1.0, 2.0, 0.5], [], [3.0], [-1.0, 4.0]]


@pytest.fixture(scope="module")
def clicks(ratings):
    read = click_data.read(ratings)
    return read[np.random.default_rng(0).permutation(len(read))[: STEPS * BATCH]]


@pytest.fixture
def table(client):
    return client.create_table(
        "t", 3, optimizer=embank.SGD(1), initializer=embank.Normal(1, seed=1)
    )


@pytest.fixture
def own_server(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        yield server, client


@pytest.fixture
def mixed_float16():
    keras.mixed_precision.set_global_policy("mixed_float16")
    yield
    keras.mixed_precision.set_global_policy("float32")


def fit(model, data, **options):
    """The loss of each step."""
    losses = []

    def note(_, logs):
        losses.append(logs["loss"])
        model.reset_metrics()

    noting = keras.callbacks.LambdaCallback(on_train_batch_end=note)
    model.fit(data, verbose=0, shuffle=False, callbacks=[noting], **options)
    return np.array(losses)


def batches(*tensors, size):
    return tf.data.Dataset.from_tensor_slices(tensors).batch(size)


def counting(table, dense="sgd", compiling=None, **options):
    """A model of which each step adds the learning rate to the rows of a `counter`."""
    ids = keras.Input((), dtype="int64")
    model = keras.Model(ids, Embedding(table)(ids))
    model.compile(Optimizer(dense, **options), loss=weighted_sum, **(compiling or {}))
    return model


@keras.saving.register_keras_serializable("tests")
def weighted_sum(labels, outputs):
    return -tf.reduce_sum(labels * outputs)


def count(model, ids, labels=None):
    labels = np.ones(len(ids)) if labels is None else labels
    return fit(model, batches(np.array(ids), np.float32(labels)[:, None], size=1))


def click_model(embed):
    """Two calls of one layer, under dense layers."""
    ids = keras.Input((2,), dtype="int64")
    user, movie = embed(ids[:, 0]), embed(ids[:, 1])
    hidden = keras.layers.concatenate([user, movie, user * movie])
    for seed, (units, activation) in enumerate([(16, "tanh"), (1, None)]):
        initializer = keras.initializers.GlorotUniform(seed)
        hidden = keras.layers.Dense(units, activation, kernel_initializer=initializer)(hidden)
    return keras.Model(ids, hidden)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (lambda: keras.optimizers.SGD(1.0), embank.SGD(1.0)),
        # Keras has its epsilon under the root, where it is so much more initial accumulator.
        (
            lambda: keras.optimizers.Adagrad(0.1, initial_accumulator_value=1e-3, epsilon=1e-4),
            embank.Adagrad(0.1, initial_accumulator_value=1e-3 + 1e-4),
        ),
    ],
    ids=["sgd", "adagrad"],
)
def test_the_losses_are_those_of_keras(client, clicks, theirs, ours):
    size = clicks.vocabulary_size
    table = client.create_table("t", 8, vocabulary_size=size, optimizer=ours)
    initial = table.lookup(np.arange(size))
    # Keras's Adagrad squares a repeated id's gradients before it sums them, unless they are dense,
    # which a penalty of zero makes them.
    own = keras.layers.Embedding(
        size, 8, weights=[initial], embeddings_regularizer=lambda rows: 0 * tf.reduce_sum(rows)
    )
    losses = []
    for embed, optimizer in [(own, theirs()), (Embedding(table), Optimizer(theirs()))]:
        model = click_model(embed)
        model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
        losses.append(fit(model, batches(clicks.ids, clicks.labels[:, None], size=BATCH)))
    print(f"largest difference: {np.abs(losses[0] - losses[1]).max():.1e}")
    assert len(losses[0]) == table.step == STEPS
    np.testing.assert_allclose(losses[1], losses[0], rtol=0, atol=1e-4)
    trained = table.lookup(np.arange(size))
    np.testing.assert_allclose(trained, own.get_weights()[0], rtol=0, atol=1e-4)
    assert np.abs(trained - initial).max() > 0.05


def test_two_synchronous_workers_match_one_also_through_a_kill(own_server, clicks):
    server, client = own_server

    def build(worker, name):
        options = {"optimizer": embank.Adagrad(0.5, initial_accumulator_value=1e-3)}
        table = worker.create_table(name, 8, initializer=embank.Normal(0.3, seed=1), **options)
        ids = keras.Input((2,), dtype="int64")
        rows = Embedding(table)(ids)
        model = keras.Model(ids, keras.layers.dot([rows[:, 0], rows[:, 1]], axes=1))
        model.compile(Optimizer("sgd"), keras.losses.BinaryCrossentropy(from_logits=True))
        return model

    def train(model, part, size):
        return fit(model, batches(clicks.ids[part], clicks.labels[part, None], size=size))

    def pair(name, kill=False):
        seat = {"namespace": client.namespace, "replicas": 2, "reduction": "mean"}
        with (
            embank.connect(client.address, replica=0, **seat) as first,
            embank.connect(client.address, replica=1, **seat) as second,
            ThreadPoolExecutor(2) as pool,
        ):
            models = [build(first, name), build(second, name)]
            parts = [slice(0, None, 2), slice(1, None, 2)]
            losses = pool.map(train, models, parts, [BATCH // 2] * 2)
            if kill:
                eventually(lambda: (client.table(name).step or 0) > STEPS // 4)
                server.kill()
                server.restart()
            return np.mean(list(losses), axis=0)

    alone, together = train(build(client, "alone"), slice(None), BATCH), pair("pair")
    print(f"largest difference: {np.abs(alone - together).max():.1e}")
    np.testing.assert_allclose(together, alone, rtol=0, atol=1e-5)
    assert pair("again", kill=True).tobytes() == together.tobytes()
    rows = {name: client.table(name).retrieve()["parameters"] for name in ("alone", "pair")}
    np.testing.assert_allclose(rows["pair"], rows["alone"], rtol=0, atol=1e-5)


def test_a_replica_that_skips_a_step_holds_up_no_other(client):
    counter(client)
    seat = {"namespace": client.namespace, "replicas": 2, "reduction": "sum", "timeout": 30}
    with (
        embank.connect(client.address, replica=0, **seat) as first,
        embank.connect(client.address, replica=1, **seat) as second,
        ThreadPoolExecutor(2) as pool,
    ):
        models = [
            counting(one.table("t"), keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()))
            for one in (first, second)
        ]
        list(pool.map(count, models, [[1, 2], [1, 2]], [[np.inf, 1], [1, 1]]))
    assert (stored(client.table("t")), client.table("t").step) == ({1: 1, 2: 2}, 2)


def test_the_replicas_of_a_mirrored_strategy_make_one_update(client):
    table = counter(client, optimizer=embank.Adagrad(1, initial_accumulator_value=0))
    program = f"""
import keras, numpy as np, tensorflow as tf, embank, embank.keras
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
table = embank.connect({client.address!r}, namespace={client.namespace!r}).table("t")
with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    ids = keras.Input((), dtype="int64")
    model = keras.Model(ids, embank.keras.Embedding(table)(ids))
    model.compile(embank.keras.Optimizer("sgd"), loss=lambda labels, outputs: labels * outputs)
model.fit(np.array([1, 1, 2, 3]), np.ones((4, 1)), batch_size=2, shuffle=False, verbose=0)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert table.retrieve()["accumulators"].tolist() == [[1], [0.25], [0.25]]
    assert table.step == 2


def forms(kind):
    """BAGS and WEIGHTS as such tensors, with -1 for padding."""
    ids, weights = tf.ragged.constant(BAGS, tf.int64), tf.ragged.constant(WEIGHTS)
    if kind == "dense":
        return ids.to_tensor(-1), weights.to_tensor(7.0)
    if kind == "sparse":
        return [
            tf.SparseTensor(one.indices[::-1], one.values[::-1], one.dense_shape)
            for one in (ids.to_sparse(), weights.to_sparse())
        ]
    return ids, weights


def values_of(tensor):
    return tensor if isinstance(tensor, tf.Tensor) else tensor.values


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("kind", ["dense", "ragged", "sparse"])
def test_bags_and_their_gradients_are_tensorflows(table, kind, combiner):
    matrix = tf.Variable(table.lookup(np.arange(5)))
    upstream = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    ids, weights = (one.to_sparse() for one in forms("ragged"))
    with tf.GradientTape() as tape:
        tape.watch(weights.values)
        expected = tf.nn.embedding_lookup_sparse(matrix, ids, weights, combiner=combiner)
    by_rows, by_weights = tape.gradient(expected, [matrix, weights.values], tf.constant(upstream))

    layer, optimizer = Embedding(table, combiner=combiner, padding_id=-1), Optimizer("sgd")
    ids, weights = forms(kind)
    with tf.GradientTape() as tape:
        tape.watch(values_of(weights))
        pooled = layer(ids, weights)
    sources = [values_of(weights), *layer.trainable_weights]
    got, *gradients = tape.gradient(pooled, sources, tf.constant(upstream))
    optimizer.apply(gradients, layer.trainable_weights)

    np.testing.assert_allclose(pooled, expected, atol=1e-5)
    trained = matrix - tf.convert_to_tensor(by_rows)
    np.testing.assert_allclose(table.lookup(np.arange(5)), trained, atol=1e-5)
    got = tf.convert_to_tensor(got)
    if kind == "dense":
        assert not np.any(got[ids == -1])
        got = got[ids != -1]
    np.testing.assert_allclose(got[:: -1 if kind == "sparse" else 1], by_weights, atol=1e-5)


@pytest.mark.parametrize("kind", ["dense", "ragged", "sparse"])
@pytest.mark.parametrize(
    "compiling",
    [{}, {"run_eagerly": True}, {"steps_per_execution": 2}],
    ids=["graph", "eager", "loop"],
)
def test_fit_takes_every_kind_of_tensor_and_only_fit_trains(client, kind, compiling):
    table = counter(client)
    form = {} if kind == "dense" else {kind: True}
    inputs = [keras.Input((None,), dtype=dtype, **form) for dtype in ("int64", "float32")]
    model = keras.Model(inputs, Embedding(table, combiner="sum", padding_id=-1)(*inputs))
    model.compile(Optimizer("adam"), loss=weighted_sum, **compiling)
    data = tf.data.Dataset.from_tensors((tuple(forms(kind)), ONES)).repeat(2)
    model.evaluate(data, verbose=0)
    model.fit(data, validation_data=data, verbose=0, shuffle=False)
    assert model.predict(data.take(1), verbose=0).tolist() == [[22.5], [0], [18], [42]]
    assert (stored(table), table.step) == ({1: 10, 2: 5, 3: 6, 4: -2}, 2)


@pytest.mark.parametrize("wrap", [lambda call: call, tf.function], ids=["eager", "graph"])
def test_outputs_have_the_shape_of_the_ids(table, wrap):
    rows = table.lookup(np.arange(8))
    plain, pooled = wrap(Embedding(table)), wrap(Embedding(table, combiner="sum"))
    cube = np.arange(8, dtype=np.int32).reshape(2, 2, 2)
    np.testing.assert_array_equal(plain(cube), rows[cube])
    np.testing.assert_allclose(pooled(cube), rows[cube].sum(axis=2), atol=1e-6)
    np.testing.assert_allclose(
        pooled(tf.sparse.from_dense(cube + 8)), table.lookup(cube + 8).sum(axis=2), atol=1e-6
    )
    nested = tf.ragged.constant([[[1, 2], []], [[3]]])
    assert plain(nested).to_list() == [[rows[1:3].tolist(), []], [rows[3:4].tolist()]]
    sums = [[(rows[1] + rows[2]).tolist(), [0, 0, 0]], [rows[3].tolist()]]
    assert pooled(nested).to_list() == sums
    assert plain(tf.sparse.from_dense([[0, 5]])).numpy().tolist() == [[[0] * 3, rows[5].tolist()]]
    assert plain(tf.zeros((0, 4), tf.string)).shape == (0, 4, 3)
    assert pooled(tf.zeros((2, 0), tf.int64)).numpy().tolist() == [[0] * 3] * 2


def test_strings_and_wide_ids_are_those_of_the_client(client):
    table = counter(client)
    words = keras.Input((2,), dtype="string")
    model = keras.Model(words, Embedding(table, combiner="sum", padding_id="")(words))
    model.compile(Optimizer("sgd"), loss=weighted_sum)
    fit(model, batches([["cat", "émeu"], ["cat", ""]], ONES[:2], size=2))
    assert (table.lookup(["cat", "émeu"]).tolist(), table.size()) == ([[2], [1]], 2)
    unsigned = embank.fingerprint(["cat", "émeu"])
    assert Embedding(table)(unsigned).numpy().tolist() == [[2], [1]]
    assert Embedding(table)(unsigned.astype(np.int64)).numpy().tolist() == [[2], [1]]


def test_padding_is_masked_and_never_trained(table):
    model = keras.Sequential(
        [
            keras.Input((3,), dtype="int64"),
            Embedding(table, padding_id=0),
            keras.layers.GlobalAveragePooling1D(),
        ]
    )
    ids = np.array([[4, 0, 0]])
    np.testing.assert_allclose(model.predict(ids, verbose=0), table.lookup([4]))
    model.compile(Optimizer("sgd"), loss="mse")
    model.train_on_batch(ids, np.zeros((1, 3)))
    assert list(stored(table)) == [4]


def test_layers_that_share_a_table_make_one_step_in_one_call(client, monkeypatch):
    shared = counter(client, optimizer=embank.Adagrad(1, initial_accumulator_value=0))
    other, frozen = counter(client, "other"), counter(client, "frozen")

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.alone = Embedding(shared)
            self.many = EmbeddingCollection(
                {
                    "plain": Embedding(shared),
                    "bag": Embedding(client.table("t"), combiner="sum"),
                    "other": Embedding(other),
                    "frozen": Embedding(frozen, trainable=False),
                }
            )

        def call(self, ids):
            features = {"plain": ids, "bag": ids[:, None], "other": ids, "frozen": ids}
            vectors = self.many(features, weights={"bag": tf.fill([1, 1], 2.0)})
            return self.alone(ids) + sum(vectors.values())

    model = Model()
    model.compile(Optimizer("sgd"), loss=weighted_sum)
    count(model, [7])
    assert shared.retrieve()["accumulators"].tolist() == [[16]]
    assert (stored(other), stored(frozen), frozen.step) == ({7: 1}, {}, None)

    calls, call = [], client._connection._call
    monkeypatch.setattr(client._connection, "_call", lambda *a: calls.append(a[0]) or call(*a))
    count(model, [7])
    assert calls == ["Lookup", "Lookup", "Update"]


def test_tables_follow_schedules_and_the_dense_rate(client):
    names = ["own", "fixed", "scheduled", "following"]
    ids = keras.Input((), dtype="int64")
    model = keras.Model(ids, sum(Embedding(counter(client, name))(ids) for name in names))
    halving = keras.optimizers.schedules.ExponentialDecay(8.0, 1, 0.5)
    rates = {"fixed": 3, "scheduled": halving, "following": "dense"}
    model.compile(Optimizer("sgd", table_learning_rate=rates), loss=weighted_sum)
    by_epoch = keras.callbacks.LearningRateScheduler(lambda epoch, _: 10.0**epoch)
    model.fit(np.array([1]), ONES[:1], epochs=3, verbose=0, callbacks=[by_epoch])
    assert [stored(client.table(name))[1] for name in names] == [3, 9, 14, 111]


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_scaled_loss_is_unscaled_and_an_overflow_skips_the_step(client, run_eagerly):
    scaling = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=1024.0)
    model = counting(counter(client), scaling, {"run_eagerly": run_eagerly})
    count(model, [1, 2, 3], labels=[1, 1e38, 2])
    table = client.table("t")
    assert (stored(table), table.step, float(scaling.dynamic_scale)) == ({1: 1, 3: 2}, 2, 512)
    count(counting(table, keras.optimizers.SGD(loss_scale_factor=64.0)), [4])
    assert (stored(table)[4], table.step) == (1, 3)


@pytest.mark.usefixtures("mixed_float16")
def test_mixed_precision_has_its_loss_scaling_inside(client):
    table = counter(client)
    with pytest.raises(embank.InvalidArgument, match="auto_scale_loss=False"):
        counting(table)
    scaling = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())
    model = counting(table, scaling, {"auto_scale_loss": False})
    count(model, [1, 2, 3], labels=[2, 1, 2**-30])
    assert model(np.array([1])).dtype == tf.float16
    assert stored(table) == {2: 1, 3: 2**-30}


def test_accumulated_batches_are_one_step(client):
    table = counter(client, optimizer=embank.Adagrad(1, initial_accumulator_value=0))
    model = counting(table, keras.optimizers.SGD(gradient_accumulation_steps=2))
    count(model, [1, 1, 2, 3, 4], labels=[2, 4, 2, 2, 2])
    assert table.retrieve()["accumulators"].tolist() == [[9], [1], [1]]
    assert table.step == model.optimizer.step == 2


def test_fit_ends_with_its_last_background_update(client):
    table = counter(client)
    count(counting(table, wait=False), [1] * 20)
    assert table.lookup([1]).item() == 20


def test_gradients_add_up_until_they_are_applied_or_discarded(client):
    layer, optimizer = Embedding(counter(client)), Optimizer("sgd")
    optimizer.build(layer.trainable_weights)

    def backward(key):
        with tf.GradientTape() as tape:
            loss = -layer(tf.constant([key]))
        return tape.gradient(loss, layer.trainable_weights)

    backward(1)
    optimizer.discard_gradients()
    backward(2)
    gradients = backward(3)
    assert layer.table.size() == 0
    optimizer.apply_gradients(zip(gradients, layer.trainable_weights, strict=True))
    assert stored(layer.table) == {2: 1, 3: 1}


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_a_saved_model_resumes_bit_for_bit_and_only_at_its_step(client, clicks, tmp_path, name):
    table = client.create_table("t", 4, optimizer=embank.Adam(bias_correction=True))
    data = batches(clicks.ids, clicks.labels[:, None], size=BATCH)
    path = tmp_path / name

    def build():
        shared = Embedding(table)
        both = EmbeddingCollection({"a": shared, "b": shared})
        model = click_model(lambda ids: sum(both({"a": ids, "b": ids}).values()) + shared(ids))
        decay = keras.optimizers.schedules.CosineDecay(0.1, 20)
        model.compile(Optimizer("adam", table_learning_rate={"t": decay}), loss="mse")
        return model

    def load():
        if name == "model.keras":
            with using(client):
                return keras.models.load_model(path)
        model = build()
        model.optimizer.build(model.trainable_variables)
        model.load_weights(path)
        return model

    model = build()
    fit(model, data.take(5))
    (model.save if name == "model.keras" else model.save_weights)(path)
    client.checkpoint("five")
    expected = fit(model, data.skip(5).take(5))

    loaded = load()
    before = loaded.get_weights()
    with pytest.raises(tf.errors.OpError, match="saved at step 5, and table 't' is at step 10"):
        fit(loaded, data.take(1))
    np.testing.assert_equal(loaded.get_weights(), before)
    client.restore("five")
    assert fit(loaded, data.skip(5).take(5)).tobytes() == expected.tobytes()
    assert table.step == loaded.optimizer.step == 10

    loaded = load()
    loaded.optimizer.check_step = False
    fit(loaded, data.take(1))
    assert table.step == 11


def test_a_saved_layer_needs_a_client_with_its_table(client, table):
    config = Embedding(table, combiner="mean", padding_id="").get_config()
    assert client.address not in str(config)
    with pytest.raises(embank.FailedPrecondition, match=r"using\(client\)"):
        Embedding.from_config(config)
    with using(client):
        assert Embedding.from_config(config).get_config() == config
        table.drop()
        counter(client)
        with pytest.raises(embank.FailedPrecondition, match=r"has dim 1, and .* with dim 3"):
            Embedding.from_config(config)


def test_xla_is_turned_off_with_a_warning(client):
    with pytest.warns(UserWarning, match="Proceeding with `jit_compile=False`"):
        model = counting(counter(client), compiling={"jit_compile": True})
    count(model, [1])
    assert stored(client.table("t")) == {1: 1}


def test_a_saved_model_for_serving_is_refused(client, tmp_path):
    with pytest.raises(embank.FailedPrecondition, match="SavedModel cannot hold"):
        counting(counter(client)).export(tmp_path / "exported", verbose=False)


def test_a_plain_optimizer_is_refused(client):
    model = counting(counter(client))
    model.compile("adam", loss=weighted_sum)
    with pytest.raises(ValueError, match=r"table 't'.*embank.keras.Optimizer\(optimizer\)"):
        count(model, [1])


def test_a_refused_update_changes_nothing(client):
    table = counter(client)
    model = counting(table, compiling={"run_eagerly": True})
    with pytest.raises(embank.InvalidArgument, match="only finite values"):
        count(model, [1], labels=[np.nan])
    assert (table.step, model.optimizer.step, int(model.optimizer.iterations)) == (None, 0, 0)
    count(model, [2])
    assert (stored(table), table.step) == ({2: 1}, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: Embedding("t"), "the table is 't'"),
        (lambda t: Embedding(t, combiner="max"), "combiner is 'max'"),
        (lambda t: Embedding(t, padding_id=0.5), "padding_id 0.5"),
        (lambda t: Embedding(t)(keras.Input((2,))), "of type float32"),
        (lambda t: Embedding(t)(tf.constant(["a"])), r"Hashing\(5\)"),
        (lambda t: Embedding(t)(np.array([5])), "id 5 is out of range"),
        (lambda t: Embedding(t, combiner="sum")(np.array([1])), "add an axis"),
        (lambda t: Embedding(t)(np.array([[1]]), np.ones((1, 1))), "no combiner"),
        (lambda t: Embedding(t, combiner="sum")(forms("ragged")[0], ONES), "weights dense"),
        (lambda t: EmbeddingCollection({}), "0 clients"),
        (lambda t: EmbeddingCollection({"a": t}), "feature 'a' has"),
        (lambda t: EmbeddingCollection({"a": Embedding(t)})({"b": np.array([1])}), r"of \['a'\]"),
        (lambda t: Optimizer("sgd", table_learning_rate="fast"), "has 'fast'"),
        (lambda t: count(counting(t, table_learning_rate={"u": 1}), [1]), "names table 'u'"),
    ],
)
def test_bad_input_is_named(client, call, message):
    table = counter(client, vocabulary_size=5)
    with pytest.raises(ValueError, match=message):
        call(table)
    assert table.size() == 0


def test_weights_must_lie_where_the_ids_do(table):
    ids, weights = tf.ragged.constant([[1, 2], [3]]), tf.ragged.constant([[1.0], [2.0, 3.0]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="not laid out as the ids"):
        Embedding(table, combiner="sum")(ids, weights)


def test_another_backend_is_refused():
    environment = {**os.environ, "KERAS_BACKEND": "jax"}
    command = [sys.executable, "-c", "import embank.keras"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "Keras has 'jax'; set KERAS_BACKEND=tensorflow" in result.stderr


def test_the_wide_and_deep_example_learns(ratings, monkeypatch, capsys):
    flags = ["--data", str(ratings), "--max-rows", "30001", "--epochs", "1"]
    monkeypatch.setattr(sys, "argv", ["wide_and_deep.py", *flags])
    wide_and_deep.main()
    printed = capsys.readouterr().out
    assert float(re.search(r"Held out: .* AUC (\S+)", printed)[1]) > 0.68
    assert re.findall(r"Table '(\w+)': .* at step 94", printed) == ["wide", "deep"]
