"""Trains a wide-and-deep click model with Keras, from TFRecords, with its tables in Embank."""

from __future__ import annotations

import argparse
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

import command_line
import embank
import embank.keras
from click_histories import PADDING, Examples, with_histories
from command_line import positive_int

DIM = 16


def write_records(path: Path, examples: Examples) -> None:
    clicks = examples.clicks
    rows = zip(clicks.ids.tolist(), examples.histories.tolist(), clicks.labels, strict=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for ids, history, clicked in rows:
            example = tf.train.Example()
            features = example.features.feature
            features["ids"].int64_list.value.extend(ids)
            features["history"].int64_list.value.extend(i for i in history if i != PADDING)
            features["label"].float_list.value.append(float(clicked))
            writer.write(example.SerializeToString())


def read_records(path: Path, fields: int, batch_size: int) -> Any:
    layout = {
        "ids": tf.io.FixedLenFeature([fields], tf.int64),
        "history": tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64),
        "label": tf.io.FixedLenFeature([1], tf.float32),
    }

    def parse(records: Any) -> tuple[dict[str, Any], Any]:
        features = tf.io.parse_example(records, layout)
        # Crosses such as "17_X_230", of the item with each earlier one, need no vocabulary.
        crosses = tf.ragged.cross([features["ids"][:, 1:2], features["history"]])
        features["words"] = tf.concat([tf.strings.as_string(features["ids"]), crosses], axis=1)
        return features, features.pop("label")

    return tf.data.TFRecordDataset(str(path)).batch(batch_size).map(parse).prefetch(2)


def through_records(path: Path, examples: Examples, batch_size: int) -> Any:
    write_records(path, examples)
    batches = read_records(path, len(examples.clicks.fields), batch_size)
    count = math.ceil(len(examples.clicks) / batch_size)
    return batches.apply(tf.data.experimental.assert_cardinality(count))


def build_model(client: embank.Client, fields: int) -> Any:
    wide = client.create_table(
        "wide",
        dim=1,
        optimizer=embank.FTRL(3.0),
        initializer=embank.Zeros(),
        admit_after=3,  # Most crosses occur once or twice, and get no row.
    )
    deep = client.create_table(
        "deep", DIM, optimizer=embank.Adagrad(2.0), initializer=embank.TruncatedNormal(0.05)
    )
    inputs = {
        "words": keras.Input((None,), dtype="string", ragged=True, name="words"),
        "ids": keras.Input((fields,), dtype="int64", name="ids"),
        "history": keras.Input((None,), dtype="int64", ragged=True, name="history"),
    }
    vectors = embank.keras.EmbeddingCollection(
        {
            "words": embank.keras.Embedding(wide, combiner="sum"),
            "ids": embank.keras.Embedding(deep),
            "history": embank.keras.Embedding(deep, combiner="mean"),
        }
    )(inputs)
    hidden = keras.layers.concatenate([keras.layers.Flatten()(vectors["ids"]), vectors["history"]])
    for units in (64, 32):
        hidden = keras.layers.Dense(units, activation="relu")(hidden)
    logits = keras.layers.add([vectors["words"], keras.layers.Dense(1)(hidden)])
    model = keras.Model(inputs, keras.layers.Activation("sigmoid")(logits))
    model.compile(
        embank.keras.Optimizer(keras.optimizers.Adam(1e-3)),
        loss="binary_crossentropy",
        metrics=[keras.metrics.AUC(name="auc")],
    )
    return model


def parse_args() -> argparse.Namespace:
    parser = command_line.make_parser(__doc__)
    parser.add_argument("--epochs", type=positive_int, default=2, help="(default: 2)")
    parser.add_argument("--batch-size", type=positive_int, default=256, help="(default: 256)")
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    keras.utils.set_random_seed(0)
    splits = with_histories(*command_line.load(args))
    fields = len(splits[0].clicks.fields)
    with (
        tempfile.TemporaryDirectory(prefix="embank-") as folder,
        embank.serve(Path(folder, "store")) as server,
        embank.connect(server.address) as client,
    ):
        training, held_out = (
            through_records(Path(folder, f"{name}.tfrecord"), examples, args.batch_size)
            for name, examples in zip(("training", "held_out"), splits, strict=True)
        )
        model = build_model(client, fields)
        verbose = 1 if sys.stdout.isatty() else 2  # A progress bar, or a line for each epoch.
        model.fit(training, epochs=args.epochs, shuffle=False, verbose=verbose)
        scores = model.evaluate(held_out, verbose=0, return_dict=True)
        print(f"Held out: log loss {scores['loss']:.4f}, AUC {scores['auc']:.4f}")
        for table in client.tables():
            print(f"Table {table.name!r}: {table.size():,} rows at step {table.step}")


if __name__ == "__main__":
    command_line.run(main)
