"""Keras 3 layers whose rows are in Embank, for the TensorFlow backend.

ids = keras.Input((), dtype="int64")
model = keras.Model(ids, keras.layers.Dense(1)(embank.keras.Embedding(table)(ids)))
model.compile(embank.keras.Optimizer("adam"), loss="mse")
model.fit(dataset)
"""

import keras

from embank.keras.layers import Embedding, EmbeddingCollection, using
from embank.keras.optimizer import Optimizer

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"embank.keras needs the TensorFlow backend, and Keras has {keras.backend.backend()!r}; "
        "set KERAS_BACKEND=tensorflow, or use embank.torch or embank.jax"
    )

__all__ = ["Embedding", "EmbeddingCollection", "Optimizer", "using"]
