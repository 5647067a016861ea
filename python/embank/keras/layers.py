"""The layers, and how a saved one finds its table again."""

from __future__ import annotations

import contextlib
import contextvars
import operator
from collections.abc import Iterator, Mapping
from typing import Any, get_args

import keras
import numpy as np
from keras import ops

from embank._anchors.gatherer import ANCHOR_SHAPE, Gatherer
from embank._values import checking
from embank.bags import Combiner
from embank.client import Client
from embank.errors import FailedPrecondition, InvalidArgument
from embank.keras._backend import Tensor
from embank.keras._lookups import Anchoring, Feature, backend, look_up
from embank.table import Table

_client: contextvars.ContextVar[Client | None] = contextvars.ContextVar("client", default=None)


@contextlib.contextmanager
def using(client: Client) -> Iterator[None]:
    """Layers that are loaded or cloned in this block open their tables, by name, in `client`."""
    token = _client.set(client)
    try:
        yield
    finally:
        _client.reset(token)


def open_saved(name: str, dim: int) -> Table:
    if (client := _client.get()) is None:
        raise FailedPrecondition(
            f"table {name!r}: a saved layer does not say where its server is; load or clone "
            "the model inside `with embank.keras.using(client):`"
        )
    table = client.table(name)
    if table.dim != dim:
        raise FailedPrecondition(
            f"table {name!r} of namespace {client.namespace!r} has dim {table.dim}, and the "
            f"layer was saved with dim {dim}; connect to the namespace that it was trained in"
        )
    return table


def load_saved(table: Table, weight: Any) -> None:
    """Loads the weight of Keras's own layer into the table. An anchor has nothing to load."""
    values = np.asarray(weight)
    if values.shape not in (ANCHOR_SHAPE, ()) or values.any():
        table.load(values)


def add_anchor(layer: Any, table: Table) -> Any:
    """Makes it a layer of that table, and returns the weight that stands for the rows."""
    backend.prepare(table)
    layer.supports_jit = backend.supports_jit
    return layer.add_weight(
        shape=ANCHOR_SHAPE,
        initializer="zeros",
        dtype="float32",
        constraint=Anchoring(Gatherer(table)),
        autocast=False,
        name="anchor",
    )


def _check(table: Table, ids: Tensor, weights: Tensor | None, *, pooled: bool) -> None:
    """What can be told from types and ranks, so of symbolic tensors too."""
    dtype, size, kind = (
        keras.backend.standardize_dtype(ids.dtype),
        table.vocabulary_size,
        backend.kind,
    )
    if dtype != "string" and not keras.backend.is_int_dtype(dtype):
        fault = f"the ids are of type {dtype}; use a keras.Input of dtype 'int64' or 'string'"
    elif dtype == "string" and size is not None:
        fault = (
            f"strings have ids far beyond its vocabulary of {size}; put keras.layers.Hashing"
            f"({size}) before the layer, or use a table with no vocabulary_size"
        )
    elif pooled and len(ids.shape) < 2:
        fault = (
            f"a combiner pools the last axis, and ids of shape {tuple(ids.shape)} have only the "
            "batch's; add an axis, or leave the combiner out"
        )
    elif weights is not None and not pooled:
        fault = "the layer got weights and has no combiner; give it one"
    elif weights is not None and (kind(weights), len(weights.shape)) != (kind(ids), len(ids.shape)):
        fault = (
            f"the ids are {kind(ids)} with shape {tuple(ids.shape)}, and the weights "
            f"{kind(weights)} with shape {tuple(weights.shape)}; give one weight for each id"
        )
    else:
        return
    raise InvalidArgument(f"table {table.name!r}: {fault}")


class Embedding(keras.layers.Layer):  # type: ignore[misc]
    """Looks up integers or strings in a dense, ragged or sparse tensor.

    Without a combiner the output has the shape of the ids and then `dim`; ragged ids give a ragged
    output, and the gaps of sparse ids give zeros. `embank.keras.Optimizer` trains the rows.

    Args:
        table: Any number of layers may share one.
        combiner: Has the server pool the last axis, with the call's `weights` if there are any.
        padding_id: An id or a string that is never trained. A combiner passes over it; otherwise
            it gives zeros, and is masked if the ids are dense.
    """

    def __init__(
        self,
        table: Table,
        *,
        combiner: Combiner | None = None,
        padding_id: int | str | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(table, Table):
            raise InvalidArgument(f"the table is {table!r}; pass one from client.create_table")
        if combiner not in (None, *get_args(Combiner)):
            raise InvalidArgument(
                f"table {table.name!r}: combiner is {combiner!r}; use 'sum', 'mean' or 'sqrtn'"
            )
        # Weights stay in float32 under mixed precision, since the server pools in that.
        super().__init__(**{"autocast": False, **options})
        self.table = table
        self.combiner = combiner
        self._padding = None
        if padding_id is not None:
            with checking(table.name, f"the padding_id {padding_id!r}"):
                if not isinstance(padding_id, str):
                    padding_id = operator.index(padding_id)
            self._padding = int(table._schema.ids(padding_id))
        self.padding_id = padding_id
        self._anchor = add_anchor(self, table)
        self.built = True

    def call(self, ids: Tensor, weights: Tensor | None = None) -> Tensor:
        [output] = look_up([self._feature(ids, weights)])
        return ops.cast(output, self.compute_dtype)

    def compute_output_spec(self, ids: Tensor, weights: Tensor | None = None) -> Tensor:
        _check(self.table, ids, weights, pooled=self.combiner is not None)
        shape = self.compute_output_shape(ids.shape)
        ragged = getattr(ids, "ragged", False) and len(shape) > 2
        return keras.KerasTensor(shape, self.compute_dtype, ragged=ragged)

    def compute_output_shape(self, ids_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*(ids_shape[:-1] if self.combiner else ids_shape), self.table.dim)

    def compute_mask(self, ids: Tensor, mask: Tensor | None = None) -> Tensor | None:
        if self.combiner or self._padding is None or backend.kind(ids) != "dense":
            return None
        if keras.backend.is_keras_tensor(ids):
            if ids.dtype == "string":
                return keras.KerasTensor(ids.shape, "bool")
            return ops.not_equal(ids, self._padding)
        return backend.as_ids(ops.convert_to_tensor(ids)) != self._padding

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "table": self.table.name,
            "dim": self.table.dim,
            "combiner": self.combiner,
            "padding_id": self.padding_id,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Embedding:
        options = dict(config)
        table = open_saved(options.pop("table"), options.pop("dim"))
        return cls(table, **options)

    def load_own_variables(self, store: Any) -> None:
        load_saved(self.table, store["0"])

    def _feature(self, ids: Tensor, weights: Tensor | None) -> Feature:
        pooled, anchor = self.combiner is not None, self._anchor
        _check(self.table, ids, weights, pooled=pooled)
        flat = backend.flatten(self.table, ids, weights, pooled=pooled)
        return Feature(anchor, flat, self.combiner, self._padding, adds_up=True)


class EmbeddingCollection(keras.layers.Layer):  # type: ignore[misc]
    """Runs an `Embedding` on each entry of a dict, with one call to the server for all of them.

    The call's `weights` are a dict too, for the features that have some. No masks come out.
    """

    def __init__(self, embeddings: Mapping[str, Embedding], **options: Any) -> None:
        for name, layer in embeddings.items():
            if not isinstance(layer, Embedding):
                raise InvalidArgument(f"feature {name!r} has {layer!r}; give it an Embedding")
        if (clients := len({layer.table.client for layer in embeddings.values()})) != 1:
            raise InvalidArgument(
                f"the features {list(embeddings)} have tables of {clients} clients; give at least "
                "one feature, and open all tables with one client"
            )
        super().__init__(**{"autocast": False, **options})
        self.embeddings = dict(embeddings)
        self.supports_jit = backend.supports_jit
        self.built = True

    def call(
        self, ids: Mapping[str, Tensor], weights: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        paired = self._pair(ids, weights)
        outputs = look_up([layer._feature(*given) for _, layer, given in paired])
        return {
            name: ops.cast(output, layer.compute_dtype)
            for (name, layer, _), output in zip(paired, outputs, strict=True)
        }

    def compute_output_spec(
        self, ids: Mapping[str, Tensor], weights: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        paired = self._pair(ids, weights)
        return {name: layer.compute_output_spec(*given) for name, layer, given in paired}

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        layers = {name: serialize(layer) for name, layer in self.embeddings.items()}
        return {**super().get_config(), "embeddings": layers}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> EmbeddingCollection:
        options = dict(config)
        deserialize = keras.saving.deserialize_keras_object
        layers = {name: deserialize(layer) for name, layer in options.pop("embeddings").items()}
        return cls(layers, **options)

    def _pair(
        self, ids: Mapping[str, Tensor], weights: Mapping[str, Tensor] | None
    ) -> list[tuple[str, Embedding, tuple[Tensor, Tensor | None]]]:
        weights = weights or {}
        if set(self.embeddings) - set(ids) or set(weights) - set(self.embeddings):
            raise InvalidArgument(
                f"layer {self.name!r} got ids for {sorted(ids)} and weights for {sorted(weights)}; "
                f"give ids for each of {sorted(self.embeddings)}, and weights for no others"
            )
        return [
            (name, layer, (ids[name], weights.get(name))) for name, layer in self.embeddings.items()
        ]


for _layer in (Embedding, EmbeddingCollection):
    keras.saving.register_keras_serializable("embank")(_layer)
