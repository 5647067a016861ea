"""Random programs of common habits, on Keras's layers and on ours. It runs on every backend."""

import os
import random

import keras
import keras_rs
import numpy as np
import pytest
from keras import layers, ops

import embank
from embank.keras import Optimizer, offload
from keras_loops import BACKEND, clip_by_global_norm, dense, gradients

ROWS, DIM = 7, 3
TABLES = ["words", "bags", "masked"]
RULES = {
    "sgd": (embank.SGD(0.1), keras.optimizers.SGD),
    "adagrad": (
        embank.Adagrad(0.1, initial_accumulator_value=0.1 + 1e-7),
        keras.optimizers.Adagrad,
    ),
}
SETTINGS = [
    {},
    {"clipnorm": 0.2},
    {"global_clipnorm": 0.3},
    {"clipvalue": 0.05},
    {"loss_scale_factor": 64.0},
    {"gradient_accumulation_steps": 2},
    {"gradient_accumulation_steps": 2, "global_clipnorm": 0.3},
]


class Model(keras.Model):
    """One table is read twice, one is pooled with learned weights, and one is masked."""

    def __init__(self, combiner, **options):
        super().__init__()

        def seeded(seed):
            return {
                "embeddings_initializer": keras.initializers.RandomNormal(0, 1, seed),
                **options,
            }

        self.words = layers.Embedding(ROWS, DIM, name="words", **seeded(1))
        self.bags = keras_rs.layers.EmbedReduce(
            ROWS, DIM, combiner=combiner, name="bags", **seeded(2)
        )
        masked = layers.Embedding(ROWS, DIM, mask_zero=True, name="masked", **seeded(3))
        self.parent = keras.Sequential([masked, layers.GlobalAveragePooling1D()])
        self.gain = self.add_weight((3,), "ones")
        self.top = layers.Dense(1, kernel_initializer=keras.initializers.GlorotUniform(4))
        self.tables = {"words": self.words, "bags": self.bags, "masked": masked}

    def call(self, ids):
        pairs = self.words(ids[:, 0]) * self.words(ids[:, 1])
        bags = self.bags(ids, ops.ones_like(ids, "float32") * self.gain)
        return self.top(ops.tanh(pairs + bags + self.parent(ids)))


class Program:
    """Draws the same habits for the same seed, whichever layers the model has."""

    def __init__(self, seed, client):
        self.draw, self.data = random.Random(seed), np.random.default_rng(seed)
        self.is_ours = client is not None
        rule, self.kind = RULES[self.draw.choice(list(RULES))]
        combiner = self.draw.choice(["sum", "mean", "sqrtn"])
        # On TensorFlow, Keras clips and squares a repeated id's gradients before it sums them,
        # unless they are dense, which a penalty of zero makes them.
        penalty = {} if self.is_ours else {"embeddings_regularizer": lambda rows: 0 * ops.sum(rows)}
        self.model = Model(combiner, **penalty)
        if self.is_ours:
            offload(self.model, client, optimizer=rule)
        self.model(self.batch()[0])
        self.losses = []

    def batch(self, size=4):
        ids = self.data.integers(ROWS, size=(size, 3), dtype=np.int32)
        ids[:, 2] = np.maximum(ids[:, 2], 1)
        return ids, self.data.normal(size=(size, 1)).astype(np.float32)

    def optimizer(self, **settings):
        """A new one. A table keeps its accumulators, so Keras's own are carried over."""
        rate = keras.optimizers.schedules.ExponentialDecay(0.3, 1, 0.9)
        if not self.is_ours:
            return self.kind(rate, **settings)
        return Optimizer(self.kind(rate, **settings), table_learning_rate="dense", wait=self.waits)

    def run(self):
        for _ in range(3):
            self.freeze()
            self.waits = self.draw.random() < 0.5
            self.draw.choice([self.fit, self.fit, self.loop, self.two_optimizers])()
            self.reset_accumulators()
        self.losses.append(ops.convert_to_numpy(self.model(self.batch()[0])).sum())
        rows = [self.rows(self.model.tables[name]) for name in TABLES]
        return self.losses, rows, [self.model.gain.numpy(), *self.model.top.get_weights()]

    def rows(self, layer):
        return layer.table.retrieve()["parameters"] if self.is_ours else layer.get_weights()[0]

    def reset_accumulators(self):
        """Each habit has a new optimizer, which in Keras starts with new ones."""
        for layer in self.model.tables.values() if self.is_ours else []:
            layer.table.load(self.rows(layer))

    def freeze(self):
        model = self.model
        model.trainable = True
        habit = self.draw.choice(["none", "layer", "parent", "variables"])
        if habit == "layer":
            model.words.trainable = False
        elif habit == "parent":
            model.parent.trainable = False
        elif habit == "variables":
            for variable in model.bags.weights:
                variable.trainable = False

    def fit(self):
        scales = self.draw.random() < 0.25
        settings = self.draw.choice(SETTINGS)
        optimizer = self.optimizer(**settings)
        if scales:
            inner = keras.optimizers.LossScaleOptimizer(getattr(optimizer, "dense", optimizer))
            optimizer = Optimizer(inner, table_learning_rate="dense") if self.is_ours else inner
        options = self.draw.choice([{}, {}, {"run_eagerly": True}, {"steps_per_execution": 2}])
        self.model.compile(optimizer, "mse", **options)
        checked = self.batch() if self.draw.random() < 0.25 else None
        log = self.model.fit(*self.batch(16), 4, verbose=0, shuffle=False, validation_data=checked)
        self.losses += [value for values in log.history.values() for value in values]

    def loss_of(self, powers=(2,)):
        ids, labels = self.batch()

        def losses():
            errors = ops.subtract(self.model(ids), labels)
            return [ops.mean(errors**power) for power in powers]

        return losses

    def loop(self):
        variables, optimizer = self.model.trainable_weights, self.optimizer()
        for _ in range(3):
            [found] = gradients(self.loss_of(), variables)
            habit = self.draw.choice(["plain", "drop", "clip", "accumulate", "late", "some"])
            optimizer.built or optimizer.build(variables)
            if habit == "clip":
                found = clip_by_global_norm(found, 0.1)
            elif habit in ("accumulate", "late"):
                more = dense(gradients(self.loss_of(), variables)[0])
                if habit == "late":
                    optimizer.apply(more, variables)
                else:
                    found = [(a + 3 * b) / 2 for a, b in zip(dense(found), more, strict=True)]
            if habit == "some":
                optimizer.apply(dense(found[::2]), variables[::2])
            elif habit != "drop":
                optimizer.apply(dense(found), variables)
        optimizer.finalize_variable_values(variables)

    def two_optimizers(self):
        variables = self.model.trainable_weights
        groups, optimizers = [variables[::2], variables[1::2]], [self.optimizer(), self.optimizer()]
        for _ in range(2):
            if self.draw.random() < 0.5:
                lists = gradients(self.loss_of((2, 3)), *groups)
            else:
                lists = [gradients(self.loss_of(), group)[0] for group in groups]
            for index in self.draw.sample([0, 1], 2):
                optimizers[index].apply(dense(lists[index]), groups[index])


SEEDS = int(os.environ.get("EMBANK_SEEDS", 3))
# Each backend starts at other seeds.
FIRST = 1000 * ["tensorflow", "jax", "torch"].index(BACKEND)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + SEEDS))
def test_a_random_program_gives_the_rows_of_keras(client, seed):
    expected, actual = Program(seed, None).run(), Program(seed, client).run()
    for ours, theirs in zip(keras.tree.flatten(actual), keras.tree.flatten(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5)
    assert any(client.table(name).step for name in TABLES)
