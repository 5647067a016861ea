"""Trains a two-tower retrieval model with JAX and sampled negatives, with its tables in Embank."""

from __future__ import annotations

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import NDArray

import command_line
import embank
import embank.jax
from click_histories import PADDING, Examples, with_histories
from command_line import positive_int

DIM = 32
BATCH_SIZE = 256
NEGATIVES = 256
STEPS_PER_DRAW = 32
TOP = 50
OPTIMIZER = optax.adam(3e-3)

Arrays = dict[str, jax.Array]
Ids = NDArray[np.int64]


def initial_params() -> Arrays:
    first, second = jax.random.split(jax.random.key(0))
    normal = jax.nn.initializers.lecun_normal()
    return {
        "hidden": normal(first, (2 * DIM, 2 * DIM)),
        "bias": jnp.zeros(2 * DIM),
        "output": normal(second, (2 * DIM, DIM)),
    }


def user_tower(params: Arrays, rows: Arrays) -> jax.Array:
    """The other tower is an item's row, as it is."""
    inputs = jnp.concatenate([rows["user"], rows["history"]], axis=1)
    return jax.nn.relu(inputs @ params["hidden"] + params["bias"]) @ params["output"]


def sampled_softmax(
    positive: jax.Array, negatives: jax.Array, chances: jax.Array, hits: jax.Array
) -> jax.Array:
    """Estimates the cross-entropy of a softmax over all items.

    A negative drawn with chance q stands for 1 / (draws * q) items, which is the log-Q correction.
    `hits` marks the draws that are the example's own item, which counts once, as the positive.
    """
    corrected = jnp.where(hits, -jnp.inf, negatives - jnp.log(len(chances) * chances))
    logits = jnp.concatenate([positive[:, None], corrected], axis=1)
    return jnp.mean(jax.nn.logsumexp(logits, axis=1) - positive)


@jax.jit
def train_step(
    params: Arrays, state: Any, rows: Arrays, chances: jax.Array, hits: jax.Array
) -> tuple[Arrays, Any, jax.Array, Arrays]:
    def loss_of(params: Arrays, rows: Arrays) -> jax.Array:
        users = user_tower(params, rows)
        positive = jnp.sum(users * rows["item"], axis=1)
        return sampled_softmax(positive, users @ rows["negatives"].T, chances, hits)

    loss, (gradients, row_gradients) = jax.value_and_grad(loss_of, argnums=(0, 1))(params, rows)
    updates, state = OPTIMIZER.update(gradients, state)
    return optax.apply_updates(params, updates), state, loss, row_gradients


def only_clicked(examples: Examples) -> Examples:
    clicked = examples.clicks.labels
    return Examples(examples.clicks[clicked], examples.histories[clicked])


def features_of(examples: Examples, rows: slice, negatives: Ids) -> dict[str, Any]:
    ids, history = examples.clicks.ids[rows], examples.histories[rows]
    return {
        "user": ids[:, 0],
        "history": embank.jax.padded_bags(history, combiner="mean", padding_id=PADDING),
        "item": ids[:, 1],
        "negatives": negatives,
    }


def batches(
    examples: Examples, popularity: embank.Table, seed: int
) -> Iterator[tuple[dict[str, Any], NDArray[np.float32]]]:
    """Each batch's features, and the chances of its negatives."""
    items, span = examples.clicks.ids[:, 1], STEPS_PER_DRAW * BATCH_SIZE
    for first in range(0, len(items), span):
        clicked = items[first : first + span]
        popularity.update(clicked, np.zeros((len(clicked), 1)))
        # A call reads the whole table, so it draws for many steps.
        ids, chances = popularity.sample(STEPS_PER_DRAW * NEGATIVES, seed=seed + first, power=0.75)
        for number, start in enumerate(range(first, first + len(clicked), BATCH_SIZE)):
            drawn = slice(number * NEGATIVES, (number + 1) * NEGATIVES)
            yield (
                features_of(examples, slice(start, start + BATCH_SIZE), ids[drawn]),
                chances[drawn],
            )


def recall(tables: embank.jax.Embeddings, params: Arrays, examples: Examples, items: Ids) -> float:
    """The share of the clicks whose item is among the user's TOP best of `items`."""
    found = 0
    for start in range(0, len(examples.clicks), 4096):
        features = features_of(examples, slice(start, start + 4096), items)
        rows = tables.lookup(features)
        scores = user_tower(params, rows) @ rows["negatives"].T
        _, best = jax.lax.top_k(scores, min(TOP, len(items)))
        found += np.sum(items[np.asarray(best)] == features["item"][:, None])
    return found / len(examples.clicks)


def fit(client: embank.Client, training: Examples, held_out: Examples, epochs: int) -> None:
    optimizer = embank.RowwiseAdagrad(0.05)
    initializer = embank.TruncatedNormal(0.05)
    users, items = (
        client.create_table(name, DIM, optimizer=optimizer, initializer=initializer)
        for name in ("users", "items")
    )
    # The items' own table would count each negative too, and so draw what it has drawn before.
    popularity = client.create_table("popularity", dim=1)
    tables = embank.jax.Embeddings(
        {"user": users, "history": items, "item": items, "negatives": items}
    )
    known, counts = np.unique(training.clicks.ids[:, 1], return_counts=True)
    by_count = np.isin(held_out.clicks.ids[:, 1], known[np.argsort(-counts, kind="stable")[:TOP]])
    print(f"Always offering the most clicked items: held-out recall@{TOP} {by_count.mean():.4f}")

    params = initial_params()
    state, step = OPTIMIZER.init(params), 0
    for epoch in range(1, epochs + 1):
        losses = []
        for features, chances in batches(training, popularity, seed=epoch << 32):
            step += 1
            hits = features["item"][:, None] == features["negatives"]
            rows = tables.lookup(features)
            params, state, loss, gradients = train_step(params, state, rows, chances, hits)
            tables.update(features, gradients, step=step)
            losses.append(float(loss))
        print(
            f"Epoch {epoch}/{epochs}: training loss {statistics.fmean(losses):.4f}; "
            f"held-out recall@{TOP} {recall(tables, params, held_out, known):.4f}"
        )


def parse_args() -> argparse.Namespace:
    parser = command_line.make_parser(__doc__)
    parser.add_argument("--epochs", type=positive_int, default=3, help="(default: 3)")
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    training, held_out = map(only_clicked, with_histories(*command_line.load(args)))
    with (
        tempfile.TemporaryDirectory(prefix="embank-") as folder,
        embank.serve(folder) as server,
        embank.connect(server.address) as client,
    ):
        fit(client, training, held_out, args.epochs)


if __name__ == "__main__":
    command_line.run(main)
