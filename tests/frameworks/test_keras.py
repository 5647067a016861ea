"""Training with embank.keras.Optimizer on one worker, beside Keras's own layers."""

import re
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import embank
import wide_and_deep
from embank.keras import Embedding, Optimizer
from keras_model import BATCH, ONES, STEPS, batches, click_model, count, counting, fit, weighted_sum
from support import counter, stored


@pytest.fixture
def mixed_float16():
    keras.mixed_precision.set_global_policy("mixed_float16")
    yield
    keras.mixed_precision.set_global_policy("float32")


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


def test_the_wide_and_deep_example_learns(ratings, monkeypatch, capsys):
    flags = ["--data", str(ratings), "--max-rows", "30001", "--epochs", "1"]
    monkeypatch.setattr(sys, "argv", ["wide_and_deep.py", *flags])
    wide_and_deep.main()
    printed = capsys.readouterr().out
    assert float(re.search(r"Held out: .* AUC (\S+)", printed)[1]) > 0.68
    assert re.findall(r"Table '(\w+)': .* at step 94", printed) == ["wide", "deep"]
