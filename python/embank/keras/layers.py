"""The layers, and how a saved one finds its table again."""

from __future__ import annotations

import contextlib
import contextvars
import operator
from collections.abc import Iterator, Mapping
from typing import Any, get_args

import keras
import tensorflow as tf

from embank._values import checking
from embank.bags import Combiner
from embank.client import Client
from embank.errors import FailedPrecondition, InvalidArgument
from embank.keras import _gradients, _inputs
from embank.keras._inputs import Tensor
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
        self.supports_jit = False
        self._gatherer = _gradients.Gatherer(table)
        self._anchor = self.add_weight(
            shape=(),
            initializer="zeros",
            dtype="float32",
            constraint=self._gatherer,
            autocast=False,
            name="anchor",
        )
        self.built = True

    def call(self, ids: Tensor, weights: Tensor | None = None) -> Tensor:
        [output] = _gradients.look_up([self._feature(ids, weights)])
        return tf.cast(output, self.compute_dtype)

    def compute_output_spec(self, ids: Tensor, weights: Tensor | None = None) -> Tensor:
        _inputs.check(self.table, ids, weights, pooled=self.combiner is not None)
        shape = self.compute_output_shape(ids.shape)
        ragged = getattr(ids, "ragged", False) and len(shape) > 2
        return keras.KerasTensor(shape, self.compute_dtype, ragged=ragged)

    def compute_output_shape(self, ids_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*(ids_shape[:-1] if self.combiner else ids_shape), self.table.dim)

    def compute_mask(self, ids: Tensor, mask: Tensor | None = None) -> Tensor | None:
        if self.combiner or self._padding is None or _inputs.kind(ids) != "dense":
            return None
        if keras.backend.is_keras_tensor(ids):
            return keras.KerasTensor(ids.shape, "bool")
        return _inputs.as_ids(ids) != self._padding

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
        name, dim = options.pop("table"), options.pop("dim")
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
        return cls(table, **options)

    def _feature(self, ids: Tensor, weights: Tensor | None) -> _gradients.Feature:
        flat = _inputs.flatten(self.table, ids, weights, pooled=self.combiner is not None)
        anchor = self._anchor if self.trainable else None
        return _gradients.Feature(self._gatherer, anchor, self.combiner, self._padding, flat)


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
        self.supports_jit = False
        self.built = True

    def call(
        self, ids: Mapping[str, Tensor], weights: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        paired = self._pair(ids, weights)
        outputs = _gradients.look_up([layer._feature(*given) for _, layer, given in paired])
        return {
            name: tf.cast(output, layer.compute_dtype)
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
