"""embank.keras.offload, and keras-rs's models. It runs on every backend."""

import keras
import keras_rs
import numpy as np
import pytest
from keras import layers, ops

import embank
from embank.keras import Optimizer, offload, using
from keras_model import BATCH, STEPS, fit

DIM = 8
IDS, LABELS = np.array([[1, 2], [2, 0], [3, 3], [4, 1]]), np.ones((4, 1), np.float32)


class Ranker(keras.Model):
    """A DLRM with a cross layer, of keras-rs's parts."""

    def __init__(self, size):
        super().__init__()
        users, movies = (
            keras_rs.layers.TableConfig(
                name, size, DIM, keras.initializers.RandomNormal(0, 0.3), placement="default_device"
            )
            for name in ("users", "movies")
        )
        features = {"user": (users, ()), "movie": (movies, ()), "history": (movies, (3,))}
        self.embedding = keras_rs.layers.DistributedEmbedding(
            {
                name: keras_rs.layers.FeatureConfig(name, table, (BATCH, *shape), (BATCH, DIM))
                for name, (table, shape) in features.items()
            }
        )
        self.dot, self.cross = keras_rs.layers.DotInteraction(), keras_rs.layers.FeatureCross()
        self.top = keras.Sequential([layers.Dense(16, "tanh"), layers.Dense(1)])

    def call(self, features):
        vectors = keras.tree.flatten(self.embedding(features))
        return self.top(ops.concatenate([self.dot(vectors), self.cross(ops.hstack(vectors))], 1))


def test_a_keras_rs_model_has_the_losses_of_the_original(client, clicks):
    users, movies = clicks.ids[:, 0], clicks.ids[:, 1]
    by_user = np.argsort(users, kind="stable")
    history = np.empty((len(users), 3), np.int64)
    history[by_user] = np.stack([np.roll(movies[by_user], back) for back in (1, 2, 3)], axis=1)
    features = {"user": users, "movie": movies, "history": history}

    def run(moved):
        keras.utils.set_random_seed(0)
        model, optimizer = Ranker(clicks.vocabulary_size), keras.optimizers.SGD(0.5)
        if moved:
            model = offload(model, client, optimizer=embank.SGD(0.5))
            optimizer = Optimizer(optimizer)
        model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
        return fit(model, features, y=np.float32(clicks.labels[:, None]), batch_size=BATCH), model

    (actual, _), (expected, original) = run(True), run(False)
    print(f"largest difference: {np.abs(actual - expected).max():.1e}")
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
    assert expected[-20:].mean() < expected[:20].mean() - 0.01
    for name, rows in original.embedding.get_embedding_tables().items():
        table = client.table(name)
        assert table.step == len(actual) == STEPS
        np.testing.assert_allclose(
            table.retrieve()["parameters"], ops.convert_to_numpy(rows), atol=1e-5
        )


def small(seed=0, **options):
    keras.utils.set_random_seed(seed)
    ids = keras.Input((2,))  # Floats, which Keras's layer takes.
    words = layers.Embedding(5, 2, name="words", **options)(ids)
    bags = keras_rs.layers.EmbedReduce(5, 2, name="bags")(ids)
    return keras.Model(ids, layers.Dense(1)(layers.GlobalAveragePooling1D()(words) + bags))


def outputs(model):
    return ops.convert_to_numpy(model(IDS))


def trained(client, **options):
    model = offload(small(mask_zero=True), client, optimizer=embank.Adagrad(0.5), **options)
    model.compile(Optimizer("adam"), "mse")
    model.train_on_batch(IDS, LABELS)
    return model


def test_a_model_that_was_in_use_moves_with_its_weights(client):
    model = small()
    model.get_layer("bags").trainable = False
    model.compile("sgd", "mse")
    before = model.predict(IDS, verbose=0)
    assert offload(model, client, prefix="m/") is model
    np.testing.assert_allclose(model.predict(IDS, verbose=0), before, atol=1e-7)
    assert sorted(table.name for table in client.tables()) == ["m/bags", "m/words"]
    assert isinstance(model.get_layer("bags"), keras_rs.layers.EmbedReduce)
    assert [one.name for one in model.trainable_weights] == ["anchor", "kernel", "bias"]
    assert (5, 2) not in [tuple(one.shape) for one in getattr(model, "parameters", list)()]
    with pytest.raises(embank.InvalidArgument, match="no `embeddings`"):
        model.get_layer("words").embeddings  # noqa: B018


def test_the_originals_weights_are_loaded_into_the_tables(client, tmp_path):
    original, model = small(1), offload(small(), client)
    original.save_weights(tmp_path / "original.weights.h5")
    model.load_weights(tmp_path / "original.weights.h5")
    np.testing.assert_allclose(outputs(model), outputs(original), atol=1e-7)
    model.get_layer("words").set_weights([np.full((5, 2), 3)])
    assert client.table("words").lookup([4]).tolist() == [[3, 3]]


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_a_saved_model_resumes(client, tmp_path, name):
    model = trained(client)
    (model.save if name == "model.keras" else model.save_weights)(tmp_path / name)
    client.checkpoint("one")
    expected = [model.train_on_batch(IDS, LABELS), outputs(model)][1]
    client.restore("one")
    if name == "model.keras":
        with using(client):
            model = keras.models.load_model(tmp_path / name)
    else:
        model = offload(small(1, mask_zero=True), client)
        model.compile(Optimizer("adam"), "mse")
        model.optimizer.build(model.trainable_variables)
        model.load_weights(tmp_path / name)
    model.train_on_batch(IDS, LABELS)
    assert outputs(model).tobytes() == expected.tobytes()
    assert model.optimizer.step == 2


def test_rows_that_exist_are_used_only_if_the_program_says_so(client):
    expected = outputs(trained(client))
    with pytest.raises(embank.FailedPrecondition, match="if_exists='open' to use those rows"):
        outputs(offload(small(), client))
    rows = client.table("bags").lookup(IDS[:, 0])
    opened = offload(small(), client, if_exists="open").get_layer("bags")
    np.testing.assert_array_equal(ops.convert_to_numpy(opened(IDS[:, 0])), rows)
    assert outputs(trained(client, if_exists="replace")).tobytes() == expected.tobytes()


def test_a_layer_that_is_not_built_need_never_have_its_rows(client):
    huge = offload(layers.Embedding(2**31, 1, name="huge"), client, initializer=embank.Constant(2))
    model = keras.Sequential([keras.Input((), dtype="int32"), huge])
    model.compile(Optimizer("sgd"), "mse")
    model.train_on_batch(np.array([2**31 - 1]), LABELS[:1])
    assert client.table("huge").retrieve(since_step=0)["ids"].tolist() == [2**31 - 1]


def share(model):
    model.index = keras_rs.layers.BruteForceRetrieval(k=1)
    model.index.candidate_embeddings = model.get_layer("words").embeddings


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"embeddings_regularizer": "l2"}, id, "weight_decay_factor"),
        ({"embeddings_constraint": "non_neg"}, id, "has an embeddings_constraint"),
        ({"lora_rank": 1}, id, "uses LoRA"),
        ({}, share, "shares its weight"),
        ({}, lambda model: setattr(model, "more", layers.Embedding(1, 1, name="words")), "rename"),
    ],
)
def test_a_refused_layer_can_be_left_out(client, options, change, message):
    model = small(**options)
    model._tracker.unlock()
    change(model)
    with pytest.raises(embank.InvalidArgument, match=message):
        offload(model, client)
    assert client.tables() == []
    offload(model, client, exclude=["words"])
    assert [table.name for table in client.tables()] == ["bags"]
