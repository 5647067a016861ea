"""One of two processes with a mesh over both, beside a plain array that optax trains."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import embank
from embank.jax import Embeddings, padded_bags
from embank.jax.nnx import offload, update_tables
from processes import join_jax

address, namespace, coordinator, rank = *sys.argv[1:4], int(sys.argv[4])
join_jax(coordinator, rank)
mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("across", "within"))
random = np.random.default_rng(0)
initial, batches = random.normal(size=(6, 4)).astype(np.float32), random.integers(6, size=(3, 8, 2))
half = slice(4 * rank, 4 * rank + 4)
rule, adagrad = embank.Adagrad(0.5), optax.adagrad(0.5, 0.1, eps=0)


def connect(**seat):
    return embank.connect(address, namespace=namespace, **seat)


def on_mesh(*axes):
    return NamedSharding(mesh, PartitionSpec(*axes))


def loss_of(rows):
    return jnp.mean(jnp.sin(rows["one"] * rows["bag"]))


expected, state = initial, adagrad.init(initial)
for ids in batches:
    found = jax.grad(lambda m, ids=ids: loss_of({"one": m[ids[:, 0]], "bag": m[ids].mean(1)}))(
        expected
    )
    updates, state = adagrad.update(found, state)
    expected = optax.apply_updates(expected, updates)

# The layout of the rows, the part of the batch that this process has, and that of the gradients.
LAYOUTS = [
    (on_mesh(("across", "within")), half, None, "sum"),
    (on_mesh("across", "within"), half, on_mesh(), "mean"),
    (on_mesh("within", "across"), slice(None), None, "sum"),
    (on_mesh(), slice(None), None, "mean"),
]
for number, (sharding, part, of_gradients, reduction) in enumerate(LAYOUTS):
    with connect(replica=rank, replicas=2, reduction=reduction) as client:
        table = client.create_table(f"t{number}", 4, vocabulary_size=6, optimizer=rule)
        table.load(initial)
        tables = Embeddings({"one": table, "bag": table}, sharding=sharding)
        gradients_of = jax.jit(jax.grad(loss_of), out_shardings=of_gradients)
        for step, ids in enumerate(batches, 1):
            features = {"one": ids[part, 0], "bag": padded_bags(ids[part], combiner="mean")}
            if step == 2:
                features["one"] = jax.device_put(ids[:, 0], on_mesh("across"))
            rows = tables.lookup_async(features).result() if step == 3 else tables.lookup(features)
            assert (rows["bag"].shape, rows["bag"].sharding) == ((8, 4), sharding)
            tables.update(features, gradients_of(rows), step=step)
        state = table.retrieve(counts=True)
        np.testing.assert_allclose(state["parameters"], expected, atol=1e-6)
        assert state["counts"].sum() == 3 * (8 + 16)

with connect() as client:
    tables = Embeddings(client.table("t0"), sharding=LAYOUTS[0][0])
    rows = tables.lookup([1, 2])
    with pytest.raises(embank.InvalidArgument, match="replicas=2 and reduction='sum'"):
        tables.update([1, 2], rows, step=4)
    with pytest.raises(embank.InvalidArgument, match="the sharding of the batch"):
        Embeddings(client.table("t0")).update([1, 2], rows, step=4)
    with pytest.raises(embank.InvalidArgument, match="has 3 examples"):
        tables.lookup([1, 2, 3])

    layer = nnx.Embed(6, 4, embedding_init=lambda *_: jnp.asarray(initial + rank), rngs=nnx.Rngs(0))
    offload(layer, client, optimizer=rule)
    optimizer = nnx.Optimizer(layer, update_tables(layer), wrt=nnx.Param)

    @nnx.jit
    def train(layer, optimizer, ids):
        def loss(layer):
            return loss_of({"one": layer(ids[:, 0]), "bag": layer(ids).mean(1)})

        optimizer.update(layer, nnx.grad(loss)(layer))

    for ids in batches:
        train(
            layer, optimizer, jax.make_array_from_process_local_data(on_mesh("across"), ids[half])
        )
    jax.block_until_ready(nnx.state(layer))
    np.testing.assert_allclose(layer.table.lookup(np.arange(6)), expected, atol=1e-6)
