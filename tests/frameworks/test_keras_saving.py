"""Keras models with layers of embank.keras, saved and loaded."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import embank
from embank.keras import Embedding, EmbeddingCollection, Optimizer, using
from keras_model import BATCH, batches, click_model, count, counting, fit
from support import assert_same_state, counter, stored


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


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_a_model_that_is_saved_within_a_step_keeps_its_gradients(client, clicks, tmp_path, name):
    table = client.create_table("t", 4, optimizer=embank.Adagrad(0.1))
    data = batches(clicks.ids, clicks.labels[:, None], size=BATCH)
    path = tmp_path / name

    def build():
        plain, pooled = Embedding(table), Embedding(table, combiner="sqrtn", padding_id=0)
        model = click_model(lambda ids: plain(ids) + pooled(keras.ops.stack([ids, ids // 2], 1)))
        dense = keras.optimizers.SGD(gradient_accumulation_steps=3, global_clipnorm=0.01)
        model.compile(Optimizer(dense), loss="mse")
        model.optimizer.build(model.trainable_variables)
        return model

    def save_and_load(model):
        if name == "model.keras":
            model.save(path)
            with using(client):
                return keras.models.load_model(path)
        model.save_weights(path)
        loaded = build()
        loaded.load_weights(path)
        return loaded

    model = build()
    fit(model, data.take(5))
    loaded = save_and_load(save_and_load(model))
    client.checkpoint("five")
    fit(model, data.skip(5).take(4))
    expected = table.retrieve()
    client.restore("five")
    fit(loaded, data.skip(5).take(4))
    assert_same_state(table.retrieve(), expected)
    assert table.step == 3


def test_a_step_that_lacks_its_first_gradients_is_reported(client):
    table = counter(client)
    first, second = (
        counting(table, keras.optimizers.SGD(gradient_accumulation_steps=2)) for _ in range(2)
    )
    count(first, [1, 2, 3])
    second.optimizer.build(second.trainable_variables)
    second.optimizer.set_weights([one.numpy() for one in first.optimizer.variables])
    with pytest.warns(UserWarning, match="after 1 of a step's 2 batches"):
        count(second, [4])
    assert stored(table) == {1: 0.5, 2: 0.5, 4: 0.5}


def test_a_saved_layer_needs_a_client_with_its_table(client):
    table = client.create_table("t", 3)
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


def test_a_saved_model_for_serving_is_refused(client, tmp_path):
    with pytest.raises(embank.FailedPrecondition, match="SavedModel cannot hold"):
        counting(counter(client)).export(tmp_path / "exported", verbose=False)
