"""Lookups before a jitted step, and one update after it. `embank.jax.nnx` has a layer for Flax.

tables = embank.jax.Embeddings({"user": users, "history": items, "item": items})
rows = tables.lookup(features)
params, row_gradients = jitted_step(params, rows)
tables.update(features, row_gradients, step=step)
"""

from embank.jax._embeddings import Embeddings, padded_bags
from embank.jax._saving import resume, save

__all__ = ["Embeddings", "padded_bags", "resume", "save"]
