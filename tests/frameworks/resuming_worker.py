"""One of two workers that resume, train to a step, and store their dense weights in a file.

As a program it loads a framework once, and forks a worker for each line of its input.
"""

import os
import sys

import numpy as np

import embank

STEPS_PER_SAVE = 2


def batch_of(step, rank):
    random = np.random.default_rng([step, rank])
    return random.integers(40, size=(8, 2)), random.normal(size=(8, 1)).astype(np.float32)


class Loader:
    def __init__(self, rank):
        self.rank, self.position = rank, 0

    def state_dict(self):
        return {"position": np.int64(self.position)}

    def load_state_dict(self, state):
        self.position = int(state["position"])

    def __next__(self):
        self.position += 1
        return batch_of(self.position, self.rank)


def train_torch(client, table, steps, ready):
    import torch

    import embank.torch

    torch.manual_seed(client.replica)
    layers = [torch.nn.Flatten(), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1)]
    model = torch.nn.Sequential(embank.torch.Embedding(table), *layers)
    optimizer = embank.torch.Optimizer(model, dense=torch.optim.Adam(model.parameters(), 0.01))
    parts = {"model": model, "optimizer": optimizer, "loader": Loader(client.replica)}
    ready()
    for step in range(embank.torch.resume(client, **parts) + 1, steps + 1):
        ids, labels = map(torch.from_numpy, next(parts["loader"]))
        (model(ids) - labels).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % STEPS_PER_SAVE == 0:
            embank.torch.save(client, keep=3, **parts)
    return model[-1].weight.detach().numpy()


def train_jax(client, table, steps, ready):
    import jax

    import embank.jax

    @jax.jit
    def train(state, rows, labels):
        def loss(weights, rows):
            kept = rows * jax.random.bernoulli(state["key"], 0.8, rows.shape)
            return ((kept.reshape(8, 8) @ weights - labels) ** 2).mean()

        dense, sparse = jax.grad(loss, (0, 1))(state["weights"], rows)
        key = jax.random.fold_in(state["key"], 1)
        return {"weights": state["weights"] - 0.1 * dense, "key": key}, sparse

    tables = embank.jax.Embeddings(table)
    state = {"weights": jax.numpy.ones((8, 1)), "key": jax.random.key(client.replica)}
    ids, labels = batch_of(0, 0)
    train(state, tables.lookup(ids), labels)
    ready()
    state, first = embank.jax.resume(client, state)
    for step in range(first + 1, steps + 1):
        ids, labels = batch_of(step, client.replica)
        state, gradients = train(state, tables.lookup(ids), labels)
        tables.update(ids, gradients, step=step)
        if step % STEPS_PER_SAVE == 0:
            embank.jax.save(client, state, step=step, keep=3)
    return np.asarray(state["weights"])


def train_keras(client, table, steps, ready):
    import keras

    import embank.keras

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return STEPS_PER_SAVE

        def __getitem__(self, index):
            return batch_of(index, client.replica)

    keras.utils.set_random_seed(client.replica)
    layers = [keras.layers.Flatten(), keras.layers.Dropout(0.2), keras.layers.Dense(1)]
    model = keras.Sequential(
        [keras.Input((2,), dtype="int32"), embank.keras.Embedding(table), *layers]
    )
    model.compile(embank.keras.Optimizer("adam"), "mse", run_eagerly=True)
    callbacks = [
        keras.callbacks.LambdaCallback(on_train_begin=lambda _: ready()),
        embank.keras.BackupAndRestore(client),
    ]
    epochs = steps // STEPS_PER_SAVE
    model.fit(Batches(), epochs=epochs, shuffle=False, verbose=0, callbacks=callbacks)
    return model.layers[-1].get_weights()[0]


def work(framework, address, namespace, rank, steps, file):
    seat = {"replica": int(rank), "replicas": 2, "reduction": "mean"}
    with embank.connect(address, namespace=namespace, **seat) as client:
        table = client.create_table("t", 4, optimizer=embank.Adam(0.05))

        def ready():
            print("ready", flush=True)

        np.save(file, globals()[f"train_{framework}"](client, table, int(steps), ready))


if __name__ == "__main__":
    __import__(f"embank.{sys.argv[1]}")
    if sys.argv[1] == "torch":
        __import__("torch._dynamo")
    for line in sys.stdin:
        if (worker := os.fork()) == 0:
            print(os.getpid(), flush=True)
            work(sys.argv[1], *line.split())
            os._exit(0)
        print("ended", os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]), flush=True)
