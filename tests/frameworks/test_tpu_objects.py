"""Tables from the configuration objects of TensorFlow, keras-rs and jax-tpu-embedding."""

import keras
import keras_rs
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import embank
from embank import tpu
from sparse_core import SHAPES, Job, embedding_spec

tf_tpu = tf.tpu.experimental.embedding


def schedule():
    return 0.5


def test_tensorflows_objects_give_the_tables_of_its_own_proto(client):
    from tensorflow.core.protobuf.tpu.tpu_embedding_configuration_pb2 import (
        TPUEmbeddingConfiguration,
    )

    rules = [
        tf_tpu.SGD(0.3, clipvalue=2, clip_weight_max=4, weight_decay_factor=0.25),
        tf_tpu.Adagrad(schedule, use_gradient_accumulation=False),
        tf_tpu.Adam(beta_1=0.5, sum_inside_sqrt=False),
        tf_tpu.Adam(),
        tf_tpu.FTRL(l1_regularization_strength=0.5, multiply_linear_by_learning_rate=True),
        tf_tpu.AdagradMomentum(momentum=0.5, use_nesterov=True),
    ]
    grid = tf_tpu.QuantizationConfig(16, -1, 2)
    configs = [
        tf_tpu.TableConfig(9, 4, optimizer=rule, name=f"t{index}", quantization_config=grid)
        for index, rule in enumerate(rules)
    ]
    proto = TPUEmbeddingConfiguration(pipeline_execution_with_tensor_core=True)
    for config in configs:
        config._set_table_descriptor(proto.table_descriptor.add(), 1, {schedule: 0})

    def definitions(config):
        tables = client.create_tables_from_tpu_config(config)
        found = [
            (t.name, t.dim, t.optimizer, t.simulated_quantization, t.initializer) for t in tables
        ]
        for table in tables:
            table.drop()
        return found

    assert definitions(configs) == definitions(proto)


def test_features_share_tables_and_take_the_layers_optimizer(client):
    shared = tf_tpu.TableConfig(9, 4, initializer=tf.keras.initializers.RandomUniform(1, 2))
    own = tf_tpu.TableConfig(5, 2, optimizer=tf_tpu.Adagrad(0.5, 0.25), name="own")
    feature = tf_tpu.FeatureConfig
    features = {"z": feature(own), "a": (feature(shared), feature(shared))}
    with pytest.raises(embank.InvalidArgument, match="'table_0': it has no optimizer"):
        client.create_tables_from_tpu_config(features)
    client.create_table("earlier", 1)
    tables = client.create_tables_from_tpu_config(features, optimizer=tf_tpu.SGD(2))
    assert [(table.name, table.optimizer) for table in tables] == [
        ("table_0", embank.SGD(2)),
        ("own", embank.Adagrad(0.5, initial_accumulator_value=0.25)),
    ]
    assert (tables[0].initializer.low, tables[0].initializer.high) == (1, 2)


@pytest.mark.parametrize(
    "optimizer",
    [
        "adam",
        "ftrl",
        keras.optimizers.SGD(0.5, clipvalue=2.0, weight_decay=0.25),
        keras.optimizers.Adagrad(0.5, initial_accumulator_value=0.25),
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, 9), beta_2=0.5),
    ],
)
def test_keras_rs_under_tensorflow_has_the_rule_that_it_converts_to(client, optimizer):
    from keras_rs.src.layers.embedding.tensorflow import config_conversion

    config = keras_rs.layers.TableConfig("t", 5000, 16, optimizer=optimizer)
    (table,) = client.create_tables_from_tpu_config(
        keras_rs.layers.FeatureConfig("f", config, (8,), (8, 16))
    )
    converted = config_conversion.keras_to_tf_tpu_table_config(config)
    converted.name = "converted"
    assert table.optimizer == client.create_tables_from_tpu_config(converted)[0].optimizer
    drawn = np.array(config.initializer((5000, 16)))
    assert table.retrieve()["parameters"].std() == pytest.approx(drawn.std(), rel=0.03)


@pytest.mark.parametrize(
    ("optimizer", "words"),
    [
        (keras.optimizers.AdamW(), "no optimizer AdamW"),
        (keras.optimizers.SGD(momentum=0.9), "no momentum for SGD"),
        (keras.optimizers.Adam(clipnorm=1), "no clipnorm"),
        ("rmsprop", "no optimizer 'rmsprop'"),
        (tf_tpu.Adam(lazy_adam=False), "no lazy_adam=False"),
        (embedding_spec.LaPropOptimizerSpec(), "no optimizer LaPropOptimizerSpec"),
        (embedding_spec.FTRLOptimizerSpec(initial_linear_value=1), "no initial_linear_value"),
        (embedding_spec.AdamOptimizerSpec(beta_1=2), "beta_1"),
    ],
)
def test_what_we_lack_is_refused_by_name_and_creates_nothing(client, optimizer, words):
    configs = [keras_rs.layers.TableConfig(name, 9, 4) for name in ("fine", "t")]
    configs[1].optimizer = optimizer
    with pytest.raises(embank.InvalidArgument, match=f"table 't': .*{words}"):
        client.create_tables_from_tpu_config(configs)
    assert client.tables() == []


def test_jaxs_adam_takes_the_steps_of_its_own_hyperparameters(client):
    job = Job(["items"], 1, 2, embedding_spec.AdamOptimizerSpec(0.1, beta_2=0.99))
    (table,) = client.create_tables_from_tpu_config(job.features)
    weights, m, v = table.lookup(0), 0, 0
    for step, gradient in enumerate(np.random.default_rng(0).normal(size=(5, 8))):
        rate, beta_1, beta_2, epsilon = map(float, job.optimizer.get_hyperparameters(step))
        m, v = m + (1 - beta_1) * (gradient - m), v + (1 - beta_2) * (gradient**2 - v)
        weights = weights - rate * m / (np.sqrt(v) + epsilon)
        table.update(0, gradient, step=step + 1)
        np.testing.assert_allclose(table.lookup(0), weights, atol=1e-5)


@pytest.mark.parametrize("order", [["users", "wide", "ads", "items"], ["items", "users"]])
def test_the_spec_in_each_form_gives_the_tables_and_the_stacks(client, order):
    job = Job(order, 2, 4)
    for form in (job.spec, job.spec.SerializeToString(), text_format.MessageToString(job.spec)):
        tables = client.create_tables_from_tpu_config(form, optimizer=job.optimizer)
        assert {t.name: (t.vocabulary_size, t.dim) for t in tables} == {n: SHAPES[n] for n in order}
        stacks = tpu.parse_sparse_core_stacks(form)
        hardware = {"num_partitions": 2, "cores_per_partition": 4}
        assert stacks == tpu.sparse_core_stacks(map(client.table, order), **hardware, order="jax")
    for name, arrays in job.variables().items():
        stacks[name].load(client, arrays.table)
    for table in tables:
        np.testing.assert_equal(table.retrieve()["parameters"], job.state[table.name]["parameters"])


def test_a_long_name_of_a_stack_is_shortened_as_in_jax(client):
    from sparse_core import table_stacking

    names = ["z" * 30, "a" * 30]
    tables = [client.create_table(name, 4, vocabulary_size=9) for name in names]
    stacks = tpu.sparse_core_stacks(tables, num_partitions=1, cores_per_partition=2, order="jax")
    assert list(stacks) == [table_stacking._get_stack_name(names)]
