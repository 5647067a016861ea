"""One of two processes that fit a Keras model, first as it is and then offloaded."""

import faulthandler
import os
import sys

import numpy as np

import embank
from processes import join_jax

faulthandler.dump_traceback_later(480)  # Shows where it hangs.
address, namespace, meeting, rank = *sys.argv[1:4], int(sys.argv[4])
on_jax, seat = os.environ["KERAS_BACKEND"] == "jax", {}
if on_jax:
    join_jax(meeting, rank)
else:
    import torch.distributed as dist

    dist.init_process_group("gloo", meeting, rank=rank, world_size=2)
    seat = {"replica": rank, "replicas": 2, "reduction": "mean"}

import keras  # noqa: E402

import embank.keras  # noqa: E402

if on_jax:
    keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
random = np.random.default_rng(rank)
ids, labels = random.integers(6, size=(16, 2)), random.normal(size=(16, 1)).astype(np.float32)


def train(clipping, client=None):
    keras.utils.set_random_seed(0)
    words = keras.layers.Embedding(6, 3, keras.initializers.RandomNormal(0, 1), name="words")
    parts = [keras.Input((2,), dtype="int32"), words, keras.layers.Flatten(), keras.layers.Dense(1)]
    model, optimizer = keras.Sequential(parts), keras.optimizers.SGD(0.1, **clipping)
    if client is not None:
        embank.keras.offload(model, client, optimizer=embank.SGD(0.1), if_exists="replace")
        optimizer = embank.keras.Optimizer(optimizer)
    model.compile(optimizer, "mse")
    model.fit(ids, labels, batch_size=4, shuffle=False, verbose=0)
    rows = words.get_weights()[0] if client is None else words.table.lookup(np.arange(6))
    return [rows, *model.layers[-1].get_weights()]


with embank.connect(address, namespace=namespace, **seat) as connected:
    for clipping in [{"global_clipnorm": 0.5}, {"clipvalue": 0.05}][: 1 if on_jax else 2]:
        for theirs, ours in zip(train(clipping), train(clipping, connected), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-6)

if not on_jax:  # Gloo's threads may not outlast the interpreter.
    dist.barrier()
    dist.destroy_process_group()
