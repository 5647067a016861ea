"""Layers that are made from tables, on every backend. test_keras_backends.py runs the others."""

import keras
import numpy as np
import pytest
from keras import ops

import embank
from embank.keras import Embedding, EmbeddingCollection, Optimizer
from keras_loops import BACKEND, clip_by_global_norm, gradients
from keras_model import ONES, counting, fit, weighted_sum
from support import counter, stored


def count(model, ids, labels=None):
    labels = np.ones(len(ids)) if labels is None else labels
    return fit(model, np.array(ids), y=np.float32(labels)[:, None], batch_size=1)


def loss_of(layer, *calls):
    return lambda: [-sum(ops.sum(layer(np.array(ids))) for ids in calls)]


def test_wide_ids_keep_all_of_their_bits(client):
    table = counter(client)
    count(counting(table), [7, 2**40 + 7, -(2**63)])
    assert stored(table) == {-(2**63): 1, 7: 1, 2**40 + 7: 1}


@pytest.mark.parametrize("options", [{}, {"run_eagerly": True}, {"steps_per_execution": 3}])
@pytest.mark.parametrize("wait", [True, False])
def test_each_lookup_follows_the_step_before_it(client, options, wait):
    table = counter(client, vocabulary_size=2)
    losses = count(counting(table, compiling=options, wait=wait), [1] * 6)
    assert -losses.mean() == 2.5
    assert (table.lookup([1]).item(), table.step) == (6, 6)


def test_a_collection_pools_with_padding_and_learned_weights(client):
    table = counter(client, vocabulary_size=9)
    table.load(np.arange(9)[:, None])
    pooled = Embedding(table, combiner="mean", padding_id=-1)
    both = EmbeddingCollection({"bag": pooled, "one": Embedding(table, padding_id=0)})
    ids = {"bag": np.array([[2, 8, -1]]), "one": np.array([0, 3])}
    weights = keras.Variable([[1.0, 3.0, 5.0]])

    def loss():
        vectors = both(ids, {"bag": ops.convert_to_tensor(weights)})
        return [-ops.sum(vectors["bag"]) - ops.sum(vectors["one"])]

    assert float(ops.convert_to_numpy(loss()[0])) == -9.5
    variables = [weights, *both.trainable_weights]
    Optimizer(keras.optimizers.SGD(1.0)).apply(gradients(loss, variables)[0], variables)
    assert table.lookup([0, 2, 3, 8]).ravel().tolist() == [0, 2.25, 4, 8.75]
    assert weights.numpy().tolist() == [[1 - 4.5 / 4, 3 + 1.5 / 4, 5]]


def test_padding_is_masked(client):
    table = counter(client, vocabulary_size=5, initializer=embank.Constant(2))
    parts = [Embedding(table, padding_id=0), keras.layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input((3,), dtype="int32"), *parts])
    assert model.predict(np.array([[4, 0, 0]]), verbose=0).item() == 2


def test_an_overflow_skips_the_step(client):
    scaling = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=1024.0)
    table = counter(client, vocabulary_size=5)
    count(counting(table, scaling), [1, 2, 3], labels=[1, 1e38, 2])
    assert (stored(table)[2], stored(table)[3], table.step) == (0, 2, 2)
    assert scaling.dynamic_scale.numpy() == 512


def test_two_optimizers_on_one_tape_each_get_their_own_gradient(client):
    wide, deep = (Embedding(counter(client, name)) for name in ("wide", "deep"))

    def losses():
        total = ops.sum(wide(np.array([1])) + deep(np.array([1])))
        return [-total, -10 * total]

    groups = [wide.trainable_weights, deep.trainable_weights]
    for found, group in zip(gradients(losses, *groups), groups, strict=True):
        Optimizer("sgd").apply(found, group)
    assert (stored(wide.table), stored(deep.table)) == ({1: 1}, {1: 10})


def test_a_backward_pass_for_other_weights_leaves_a_table_alone(client):
    layer, gain = Embedding(counter(client)), keras.Variable(1.0)
    gradients(lambda: [ops.sum(layer(np.array([1]))) * gain], [gain])
    variables = layer.trainable_weights
    Optimizer("sgd").apply(gradients(loss_of(layer, [2]), variables)[0], variables)
    assert stored(layer.table) == {2: 1}


def test_the_norm_of_a_list_is_that_of_keras(client):
    ours = Embedding(counter(client, dim=2, vocabulary_size=4))
    theirs = keras.layers.Embedding(4, 2, embeddings_initializer="zeros")
    theirs.build()
    for layer, wrap in [(ours, Optimizer), (theirs, lambda same: same)]:
        variables = layer.trainable_weights
        [found] = gradients(loss_of(layer, [1, 1, 2], [2, 3], [1, 1, 2]), variables)
        wrap(keras.optimizers.SGD(1.0)).apply(clip_by_global_norm(found, 1.0), variables)
    np.testing.assert_allclose(ours.table.lookup(np.arange(4)), theirs.get_weights()[0], 1e-6)


def test_a_layer_may_be_called_more_often_than_its_anchor_has_rows(client):
    layer, optimizer = Embedding(counter(client)), Optimizer("sgd")
    variables = layer.trainable_weights
    for _ in range(2):
        optimizer.apply(gradients(loss_of(layer, *[[1]] * 150), variables)[0], variables)
    assert stored(layer.table) == {1: 300}


@pytest.mark.parametrize(
    "change", [lambda one: ops.clip(one, -0.5, 0.5), lambda one: one + 1e-3, ops.sign]
)
def test_a_change_that_cannot_reach_the_rows_is_refused(client, change):
    layer = Embedding(counter(client))
    [[found]] = gradients(loss_of(layer, [1]), layer.trainable_weights)
    with pytest.raises(embank.InvalidArgument, match="only add gradients up and scale them"):
        Optimizer("sgd").apply([change(found)], layer.trainable_weights)
    assert layer.table.size() == 0


def test_a_gradient_is_applied_only_once(client):
    layer, optimizer = Embedding(counter(client)), Optimizer("sgd")
    [found] = gradients(loss_of(layer, [1]), layer.trainable_weights)
    optimizer.apply(found, layer.trainable_weights)
    with pytest.raises(embank.InvalidArgument, match="apply each once"):
        optimizer.apply(found, layer.trainable_weights)


def test_other_optimizers_are_refused(client):
    model = counting(counter(client, vocabulary_size=5))
    model.compile("adam", loss=weighted_sum)
    with pytest.raises(ValueError, match=r"embank.keras.Optimizer\(optimizer\)"):
        count(model, [1])
    layer = Embedding(client.table("t"))
    [[found]] = gradients(loss_of(layer, [1]), layer.trainable_weights)
    layer.weights[0].assign_sub(found)  # As optax and torch.optim would.
    with pytest.raises(embank.FailedPrecondition, match="has changed its layer's weight"):
        layer(np.array([1]))


def test_a_table_that_demands_a_rate_gets_no_invented_one(client):
    table = counter(client, vocabulary_size=5, optimizer=embank.SGD(learning_rate_tag=0))
    with pytest.raises(Exception, match="pass a learning_rate"):
        count(counting(table), [1])
    counting(table, keras.optimizers.SGD(3.0), table_learning_rate="dense").train_on_batch(
        np.array([1]), ONES[:1]
    )
    assert (table.lookup([1]).item(), table.step) == (3, 1)


def test_an_error_in_a_later_step_is_named(client):
    with pytest.raises(Exception, match="id 5 is out of range"):
        count(counting(counter(client, vocabulary_size=5)), [1, 2, 5, 3])
    assert client.table("t").step == 2


if BACKEND == "torch":

    def test_pytorchs_own_habits_reach_the_table(client):
        import torch

        layer = Embedding(counter(client))
        loss_of(layer, [1])()[0].backward()
        layer.zero_grad()
        for _ in range(2):
            loss_of(layer, [2, 2])()[0].backward()
        assert torch.nn.utils.clip_grad_norm_(layer.parameters(), 2).item() == pytest.approx(4)
        Optimizer("sgd").apply([layer.weights[0].value.grad], layer.weights)
        assert stored(layer.table) == {2: pytest.approx(2)}
