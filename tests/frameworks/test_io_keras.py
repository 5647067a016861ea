"""Models that Keras has saved."""

import keras
import numpy as np
import pytest

from damaged_files import check_damage_is_refused, refusal
from embank import io

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def trained(optimizer, items=20, dtype=None):
    ids = keras.Input((), dtype="int32")
    tables = {"users": 30, "items": items}
    rows = [keras.layers.Embedding(n, 4, name=name, dtype=dtype)(ids) for name, n in tables.items()]
    model = keras.Model(ids, keras.layers.Dense(1)(rows[0] * rows[1]))
    model.compile(optimizer, "mse")
    model.optimizer.build(model.trainable_variables)
    step(model)
    return model


def step(model):
    weights = model.trainable_variables
    model.optimizer.apply([keras.ops.sin(own) + 2 for own in weights], weights)


def weights_of(model, name):
    return model.get_layer(name).get_weights()[0].astype(np.float32)


@pytest.mark.parametrize("optimizer", ["adam", "adagrad", "ftrl"])
@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_a_layer_trains_on_as_in_keras(client, tmp_path, name, optimizer):
    model = trained(optimizer)
    (model.save if name.endswith(".keras") else model.save_weights)(tmp_path / name)
    table = io.import_table(client, tmp_path / name, "items")
    np.testing.assert_equal(table.retrieve()["parameters"], weights_of(model, "items"))
    table.update(np.arange(20), np.sin(weights_of(model, "items")) + 2, step=table.step + 1)
    step(model)
    np.testing.assert_allclose(
        table.retrieve()["parameters"], weights_of(model, "items"), atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "optimizer", "options"),
    [
        ("same shapes.keras", "adam", {"items": 30}),
        ("another momentum.keras", keras.optimizers.SGD(momentum=0.9), {}),
        ("bfloat16.keras", "rmsprop", {"dtype": "bfloat16"}),
        ("legacy.h5", "adam", {}),
    ],
)
def test_slots_that_cannot_be_told_stop_the_import(client, tmp_path, name, optimizer, options):
    model = trained(optimizer, **options)
    model.save(tmp_path / name)
    assert "weights_only=True" in refusal(client, tmp_path / name, "items")
    table = io.import_table(client, tmp_path / name, "items", weights_only=True)
    np.testing.assert_equal(table.retrieve()["parameters"], weights_of(model, "items"))


def test_a_damaged_model_changes_nothing(client, tmp_path):
    model = trained("adam")
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    values = weights_of(model, "users")
    check_damage_is_refused(client, tmp_path / "model.keras", values=values, tensor="users")
    check_damage_is_refused(client, tmp_path / "model.weights.h5", tensor="users")
