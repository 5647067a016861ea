"""Small Keras models, and ways to train them."""

import keras
import numpy as np

from embank.keras import Embedding, Optimizer

STEPS, BATCH = 200, 128
ONES = np.ones((4, 1), np.float32)


def fit(model, data, **options):
    """The loss of each step."""
    losses = []

    class Noting(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            losses.append(logs["loss"])
            self.model.reset_metrics()

    model.fit(data, verbose=0, shuffle=False, callbacks=[Noting()], **options)
    return np.array(losses)


def batches(*tensors, size):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices(tensors).batch(size)


@keras.saving.register_keras_serializable("tests")
def weighted_sum(labels, outputs):
    return -keras.ops.sum(labels * outputs)


def counting(table, dense="sgd", compiling=None, **options):
    """A model of which each step adds the learning rate to the rows of a `counter`."""
    ids = keras.Input((), dtype="int64")
    model = keras.Model(ids, Embedding(table)(ids))
    model.compile(Optimizer(dense, **options), loss=weighted_sum, **(compiling or {}))
    return model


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
