"""Keras 3 layers whose rows are in Embank, for the TensorFlow, JAX and PyTorch backends.

model = embank.keras.offload(model, client, optimizer=embank.Adagrad(0.05))
model.compile(embank.keras.Optimizer("adam"), loss="mse")
model.fit(dataset)
"""

from embank.keras._offload import offload
from embank.keras.callbacks import BackupAndRestore
from embank.keras.layers import Embedding, EmbeddingCollection, using
from embank.keras.optimizer import Optimizer

__all__ = ["BackupAndRestore", "Embedding", "EmbeddingCollection", "Optimizer", "offload", "using"]
