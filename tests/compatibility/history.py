"""What happened to the stores of the fixtures, and how their state is read.

A later release may add to `TABLES`, `disturb` and the two `up_to` functions. The rest also meets
the fixtures of earlier releases, so what it does with those must not change.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import embank

CHECKPOINT = "early"
UNWRITTEN_IDS = [10**12, -(10**12)]
JOB_FILES = {"dense.bin": bytes(range(256)), "empty": b""}  # Release 0.1.0 has none.
DIM = 6
VOCABULARY = 24

TABLES = {
    "sgd": {"optimizer": embank.SGD(0.5, weight_decay_factor=0.01), "initializer": embank.Zeros()},
    "adagrad": {"optimizer": embank.Adagrad(0.1, clipvalue=0.75), "admit_after": 3},
    "rowwise": {"optimizer": embank.RowwiseAdagrad(0.1), "initializer": embank.Constant(0.25)},
    "ftrl": {
        "optimizer": embank.FTRL(0.1, learning_rate_power=-0.4, l1_regularization_strength=0.05),
        "initializer": embank.Zeros(),
    },
    "adam": {
        "optimizer": embank.Adam(0.05, bias_correction=True),
        "initializer": embank.Normal(0.1, seed=1),
    },
    "momentum": {
        "optimizer": embank.Momentum(0.1, use_nesterov=True, clip_weight_max=0.5),
        "initializer": embank.Uniform(-0.5, 0.5, seed=2),
    },
    "adagrad_momentum": {
        "optimizer": embank.AdagradMomentum(0.1, momentum=0.9, exponent=3, beta2=0.99),
        "simulated_quantization": embank.SimulatedQuantization(256, -1, 1),
    },
    "fixed": {"optimizer": embank.Adagrad(0.1), "vocabulary_size": VOCABULARY, "layout": "mod"},
    "bfloat16": {"optimizer": embank.RowwiseAdagrad(0.1), "storage": "bfloat16"},
    "float16": {"optimizer": embank.Adam(0.05), "storage": "float16", "vocabulary_size": 16},
}


def floats(random, *shape):
    return random.uniform(-1, 1, shape).astype(np.float32)


def train(client, steps):
    """Plain and bagged gradients for every table. NumPy never changes RandomState's draws."""
    tables = client.tables()
    for step in steps:
        random, features = np.random.RandomState(step), {}
        for table in tables:
            ids = random.randint(table.vocabulary_size or 60, size=14).astype(np.int64)
            if table.vocabulary_size is None:
                ids = (ids - 30) * 2**57
            combiner = ("sum", "mean", "sqrtn")[step % 3]
            weights = floats(random, 6) + 2
            bags = embank.Bags(ids[8:], [0, 4, 4, 6], combiner=combiner, weights=weights)
            features[table.name] = [
                (ids[:8], floats(random, 8, table.dim)),
                (bags, floats(random, 3, table.dim)),
            ]
        client.update(features, step=step)


def disturb(client, step):
    """Makes each kind of journal record that `train` does not."""
    random = np.random.RandomState(step)
    client.table("ftrl").load(floats(random, 2, DIM), ids=[step, -step], counts=[7, 9])
    tile = floats(random, VOCABULARY, DIM // 2)
    client.table("fixed").load(tile, sharding="{devices=[1,2]0,1}", device=1)
    client.table("adam").set_optimizer(beta_1=1 - 1 / step)
    client.table("sgd").update(["cat", "emu"], floats(random, 2, DIM), learning_rate=0.125)
    client.table("rowwise").update([1], np.full((1, DIM), 3e38), step=step)  # Overflows: skipped.

    def send(replica, gradients):
        with embank.connect(client.address, replica=replica, replicas=2, reduction="mean") as own:
            own.table("momentum").update([0, 1 + replica], gradients, step=step)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(send, range(2), floats(random, 2, 2, DIM)))
    assert client.table("sgd").evict(ids=["emu"]) == 1
    assert client.table("adagrad").evict(before_step=step - 2, history_steps=6) > 0


def up_to_the_snapshot(client):
    """Leaves a checkpoint and a later snapshot. Returns the checkpoint's state."""
    client.create_table("dropped", 2)
    for name, options in TABLES.items():
        client.create_table(name, DIM, **options)
    client.create_table("misnamed", 2, optimizer=embank.SGD(0.5)).rename("renamed")
    train(client, range(1, 9))
    disturb(client, 9)
    client.checkpoint(CHECKPOINT, metadata={"step": "9"}, files=JOB_FILES)
    at_checkpoint = state_of(client)

    client.drop_table("dropped")
    train(client, range(10, 13))
    client.checkpoint("deleted")
    client.delete_checkpoint("deleted")
    return at_checkpoint


def up_to_the_kill(client):
    """What only the journal will have."""
    client.create_table("late", 1, optimizer=embank.Adagrad(0.1))
    client.create_table("renamed", 2, optimizer=embank.Adagrad(0.1), if_exists="replace")
    client.table("float16").resize(VOCABULARY)
    train(client, range(13, 17))
    disturb(client, 17)
    train(client, [18])


def train_on(client):
    """Also brings out what `retrieve` does not show: the candidates' counts and the rows' steps."""
    train(client, range(100, 103))
    client.table("momentum").evict(before_step=8)
    client.table("adagrad").evict(before_step=18)


def state_of(client):
    """Arrays by TABLE/NAME."""
    state = {}
    for table in client.tables():
        about = table.describe()
        arrays = table.retrieve(counts=True)
        arrays["facts"] = np.array([about.size, about.step, about.candidates, about.skipped_steps])
        if table.vocabulary_size is None:
            arrays["lookup"] = table.lookup([*arrays["ids"], *UNWRITTEN_IDS])
        state |= {f"{table.name}/{name}": array for name, array in arrays.items()}
    return state


def changes_of(client):
    """What a follower is told. A restore forgets this, so it is no part of `state_of`."""
    state = {}
    for table in client.tables():
        since = max(table.describe().changes_from, 14)
        changes = table.retrieve(since_step=since)
        state[f"{table.name}/since"] = np.array([since])
        state |= {f"{table.name}/{name}": changes[name] for name in ("ids", "evicted_ids")}
    return state
