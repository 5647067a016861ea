"""embank.keras on synchronous replicas, and under tf.distribute."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest

import embank
from embank.keras import Embedding, Optimizer
from keras_model import BATCH, STEPS, batches, count, counting, fit
from local_cluster import free_address
from processes import run_together
from support import counter, eventually, stored


@pytest.fixture
def own_server(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        yield server, client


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


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_two_processes_of_another_backend_match_keras(client, backend, tmp_path):
    meeting = free_address() if backend == "jax" else (tmp_path / "group").as_uri()
    program = Path(__file__).with_name("keras_worker.py")
    run_together(
        [sys.executable, program, client.address, client.namespace, meeting],
        os.environ | {"KERAS_BACKEND": backend},
    )
    assert client.table("words").step == 4
