"""The layers of embank.keras, beside TensorFlow's own lookups."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import embank
from embank.keras import Embedding, EmbeddingCollection, Optimizer
from keras_model import ONES, batches, count, counting, fit, weighted_sum
from support import counter, stored

BAGS, WEIGHTS = [[1, 2, 2], [], [3], [4, 1]], [[1.0, 2.0, 0.5], [], [3.0], [-1.0, 4.0]]


@pytest.fixture
def table(client):
    return client.create_table(
        "t", 3, optimizer=embank.SGD(1), initializer=embank.Normal(1, seed=1)
    )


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


def test_xla_is_turned_off_with_a_warning(client):
    with pytest.warns(UserWarning, match="Proceeding with `jit_compile=False`"):
        model = counting(counter(client), compiling={"jit_compile": True})
    count(model, [1])
    assert stored(client.table("t")) == {1: 1}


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


def test_a_backend_that_cannot_train_is_refused():
    environment = {**os.environ, "KERAS_BACKEND": "numpy"}
    command = [sys.executable, "-c", "import embank.keras"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "Keras has 'numpy'; set KERAS_BACKEND to" in result.stderr
