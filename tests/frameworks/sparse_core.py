"""A job of the real jax-tpu-embedding and Orbax, on a CPU.

As a program, this saves checkpoints from four devices, also of keras-rs on JAX, and restores them.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax_tpu_embedding.sparsecore.lib.nn import embedding, embedding_spec, table_stacking
from jax_tpu_embedding.sparsecore.lib.proto.embedding_spec_pb2 import EmbeddingSpecProto
from jax_tpu_embedding.sparsecore.utils import utils

SHAPES = {"users": (301, 6), "items": (130, 8), "ads": (3, 5), "wide": (70, 12)}
ROLES = {
    "accumulator": "accumulators",
    "linear": "linears",
    "momentum": "momenta",
    "velocity": "velocities",
}


class Job:
    """Its `state` is as `Table.retrieve` has it, for each table."""

    def __init__(self, order, chips, cores, optimizer=None):
        self.optimizer = optimizer or embedding_spec.AdamOptimizerSpec()
        self.cores = chips * cores
        self.tables = {name: self._table(name) for name in order}
        self.features = [
            embedding_spec.FeatureSpec(
                name=name, table_spec=table, input_shape=(64, 1), output_shape=(64, SHAPES[name][1])
            )
            for name, table in self.tables.items()
        ]
        embedding.auto_stack_tables(self.features, chips, cores)
        embedding.prepare_feature_specs_for_training(self.features, chips, cores)
        self.spec = embedding.create_proto_from_feature_specs(self.features, chips, cores)
        self._slots = self.optimizer.slot_variables_initializers()
        self.roles = ["parameters", *(ROLES.get(slot, slot) for slot in self._slots._fields)]
        random = np.random.default_rng(0)
        self.state = {
            name: {role: random.random(SHAPES[name], np.float32) for role in self.roles}
            for name in order
        }

    def variables(self):
        """Stacked by the library, which fills the padding with NaN."""
        rows = {name: tuple(state.values()) for name, state in self.state.items()}
        stacks = table_stacking.stack_and_shard_tables(self.tables, rows, self.cores)
        flat = jax.tree.map(lambda array: array.reshape(-1, array.shape[-1]), stacks)
        return {
            name: embedding.EmbeddingVariables(arrays[0], type(self._slots)(*arrays[1:]))
            for name, arrays in flat.items()
        }

    def model(self):
        return {"dense": np.ones((4, 3), "f"), "layer": {"value": self.variables()}, "name": "job"}

    def save(self, folder, step=1000, model=None, **handler):
        model = self.model() if model is None else model
        items = ocp.args.Composite(
            model=ocp.args.PyTreeSave(model),
            optimizer=ocp.args.PyTreeSave({"step": {"value": np.uint32(step)}, "mu": np.ones(3)}),
            embedding_spec=ocp.args.ProtoSave(self.spec),
        )
        handlers = {
            "model": ocp.PyTreeCheckpointHandler(**handler),
            "optimizer": ocp.PyTreeCheckpointHandler(),
            "embedding_spec": ocp.ProtoCheckpointHandler(),
        }
        with manager(folder, item_handlers=handlers) as saving:
            saving.save(step, args=items)

    def restore(self, folder, model=None, **others):
        """As the job does at its start: into its own tree, from the latest step."""
        model = self.model() if model is None else model
        wanted = ocp.checkpoint_utils.construct_restore_args(model)
        items = ocp.args.Composite(
            model=ocp.args.PyTreeRestore(model, restore_args=wanted),
            embedding_spec=ocp.args.ProtoRestore(EmbeddingSpecProto),
            **others,
        )
        with manager(folder) as restoring:
            return restoring.restore(restoring.latest_step(), args=items)

    def unstack(self, variables, spec):
        state = {name: {} for name in self.tables}
        for index, role in enumerate(self.roles):
            arrays = {name: jax.tree.leaves(own)[index] for name, own in variables.items()}
            arrays = {name: jax.numpy.asarray(np.asarray(array)) for name, array in arrays.items()}
            for name, rows in table_stacking.unstack_and_unshard_stacked_tables(
                arrays, spec
            ).items():
                state[name][role] = np.asarray(rows)
        return state

    def _table(self, name):
        rows, dim = SHAPES[name]
        return embedding_spec.TableSpec(
            name=name,
            vocabulary_size=rows,
            embedding_dim=dim,
            initializer=jax.nn.initializers.zeros,
            optimizer=self.optimizer,
            combiner="sum",
        )


def manager(folder, **handlers):
    options = ocp.CheckpointManagerOptions(enable_async_checkpointing=False)
    return ocp.CheckpointManager(folder, options=options, **handlers)


def state_of(client, names):
    states = {name: client.table(name).retrieve() for name in names}
    return {name: {k: v for k, v in state.items() if k != "ids"} for name, state in states.items()}


def train(tables, step):
    for table in tables:
        ids = np.arange(0, table.vocabulary_size, 2)
        table.update(ids, np.full((len(ids), table.dim), 0.5), step=step)


def _sharded_job(client, folder):
    from embank import io

    def sharded(job, chips):
        mesh = jax.sharding.Mesh(jax.devices()[:chips], ["x"])
        return jax.device_put(job.variables(), jax.NamedSharding(mesh, jax.P("x", None)))

    order = ["users", "ads", "items"]
    job, smaller = Job(order, 4, 4), Job(order, 2, 2)
    job.save(folder, model=sharded(job, 4))
    tables = [io.import_table(client, folder, name) for name in order]
    np.testing.assert_equal(state_of(client, order), job.state)
    train(tables, 1001)
    for restoring, chips, topology in (job, 4, {}), (smaller, 2, {"spec": smaller.spec}):
        io.export_tables(client, folder, order, into=True, **topology)
        restored = restoring.restore(folder, sharded(restoring, chips))
        assert len(restored.model["users_ads_items"].table.devices()) == chips
        unstacked = restoring.unstack(restored.model, restored.embedding_spec)
        np.testing.assert_equal(unstacked, state_of(client, order))


def _keras_job(client, folder):
    import keras
    import keras_rs
    import pytest
    from keras_rs.src.layers.embedding.jax import checkpoint_utils, distributed_embedding

    import embank
    from embank import io

    utils.NUM_SC_PER_DEVICE_MAP["cpu"] = 4
    distributed_embedding.DistributedEmbedding._has_sparsecore = lambda _: True
    optimizer = keras.optimizers.Adam(0.25)
    features = {
        key: keras_rs.layers.FeatureConfig(
            key,
            keras_rs.layers.TableConfig(name, *SHAPES[name], optimizer=optimizer),
            (64, 1),
            (64, SHAPES[name][1]),
        )
        for key, name in {"b": "items", "a": "users"}.items()
    }
    model = keras.Model()
    model.embedding = layer = keras_rs.layers.DistributedEmbedding(features)
    layer.build(dict.fromkeys(features, (64, 1)))
    layer._iterations.assign(40)
    model.built = True
    model.compile("sgd")
    saving = checkpoint_utils.JaxKeras3CheckpointManager(model, folder / "steps", 2)
    saving.save_state(3)
    model.save_weights(folder / "model.weights.h5")

    tables = client.create_tables_from_tpu_config(features)
    assert [table.name for table in tables] == ["users", "items"]
    assert tables[0].optimizer == embank.Adam(0.25, sum_inside_sqrt=False, bias_correction=True)
    for path, topology, words in [
        ("model.weights.h5", {}, "is a SparseCore stack of keras-rs"),
        ("steps", {}, "does not record where its tables are"),
        ("steps", {"chips": 8, "cores_per_chip": 2}, "saved from 4 chips"),
    ]:
        with pytest.raises(embank.FailedPrecondition, match=words):
            io.import_table(client, folder / path, "users", **topology)
    for name, rows in layer.get_embedding_tables().items():
        table = io.import_table(client, folder / "steps", name, chips=4, cores_per_chip=4)
        np.testing.assert_equal((table.retrieve()["parameters"], table.step), (np.array(rows), 40))
    train(tables, 41)
    io.export_tables(client, folder / "steps", tables, into=True, chips=4, cores_per_chip=4)
    checkpoint_utils.JaxKeras3CheckpointManager(model, folder / "steps", 2).restore_state()
    assert layer._iterations.numpy() == 41
    for name, rows in layer.get_embedding_tables().items():
        np.testing.assert_equal(np.array(rows), client.table(name).retrieve()["parameters"])


if __name__ == "__main__":
    import embank

    address, namespace, scratch = sys.argv[1:]
    with embank.connect(address, namespace=namespace) as connected:
        _sharded_job(connected, Path(scratch, "jax"))
        for created in connected.tables():
            created.drop()
        _keras_job(connected, Path(scratch, "keras"))
