"""Moves the embedding layers of an existing model to the server.

A layer stays the same object and gets another class, so whatever refers to it needs no change.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

import keras
import numpy as np
from keras import ops

from embank import _offload, initializers
from embank._offload import Moved, Rules, Source
from embank._values import FLOAT, Floats
from embank.client import Client, IfExists
from embank.errors import InvalidArgument
from embank.keras._backend import Tensor
from embank.keras._lookups import Feature, backend, look_up
from embank.keras.layers import add_anchor, load_saved, open_saved
from embank.table import Table

_Model = TypeVar("_Model", bound=keras.layers.Layer)


def offload(
    model: _Model,
    client: Client,
    *,
    optimizer: Rules = None,
    initializer: initializers.Initializer | None = None,
    prefix: str = "",
    exclude: Iterable[str] = (),
    if_exists: IfExists | None = None,
) -> _Model:
    """Moves the weights of the model's keras.layers.Embedding layers to tables, and returns it.

    That includes subclasses such as keras-rs's EmbedReduce, and so the tables of its
    DistributedEmbedding. Each table is named after its layer. With several workers all must call
    it, and the first one's weights are loaded. If it raises, the model's layers are Keras's own.

    Args:
        model: It is changed in place. Compile it afterwards.
        client: Creates or opens the tables.
        optimizer: One for all tables, or one for each by its name. By default that of a table that
            exists, and otherwise that of `create_table`.
        initializer: With it, a layer that is not built yet never has its rows in this process.
        prefix: Goes before the tables' names, to keep two models in one namespace apart.
        exclude: The names of layers that stay as they are, or of layers that hold them.
        if_exists: What to do with a table that has rows: "open" uses them, "replace" drops the
            table, and "fail" raises. By default lookups raise until saved weights are loaded.
    """
    layers = _layers_to_move(model, [exclude] if isinstance(exclude, str) else list(exclude))
    sources = []
    for layer in layers:
        if initializer is None and not layer.built:
            layer.build(None)
        rows = functools.partial(_rows_of, layer) if layer.built else None
        shape = layer.input_dim, layer.output_dim
        sources.append(Source(prefix + layer.name, layer.name, shape, initializer, rows))
    tables = _offload.move(
        client,
        sources,
        optimizer,
        if_exists,
        is_first=not (client.replica if client.replicas else backend.rank()),
        broadcast=backend.broadcast if backend.process_count() > 1 else None,
    )
    for layer, moved in zip(layers, tables, strict=True):
        _convert(layer, moved)
    backend.list_weights(model)
    for layer in model._flatten_layers():
        if isinstance(layer, keras.Model):  # These were traced with the old weights.
            layer.train_function = layer.test_function = layer.predict_function = None
            if layer.compiled and not backend.supports_jit:
                layer.jit_compile = False
    return model


def _rows_of(layer: Any) -> Floats:
    return np.asarray(ops.convert_to_numpy(layer.embeddings), FLOAT)


def _layers_to_move(model: Any, exclude: list[str]) -> list[Any]:
    everything = model._flatten_layers()
    if unknown := sorted(set(exclude) - {layer.name for layer in everything}):
        raise InvalidArgument(f"exclude has {unknown}; give the names of the model's layers")
    excluded = [one for top in everything if top.name in exclude for one in top._flatten_layers()]
    layers = [
        layer
        for layer in everything
        if isinstance(layer, keras.layers.Embedding)
        and not isinstance(layer, _Lookup)
        and layer not in excluded
    ]
    if not layers:
        raise InvalidArgument(
            f"offload found no keras.layers.Embedding to move in {model.name!r}; call it once, on "
            "a model that has one. keras-rs's tables need placement='default_device'"
        )
    names = collections.Counter(layer.name for layer in layers)
    owners = collections.Counter(
        id(weight)
        for layer in everything
        for weight in (*layer._trainable_variables, *layer._non_trainable_variables)
    )
    for layer in layers:
        if names[layer.name] > 1:
            fault = "has the name of another; rename one"
        elif layer.embeddings_regularizer is not None:
            fault = "has an embeddings_regularizer; give the table's rule a weight_decay_factor"
        elif layer.embeddings_constraint is not None:
            fault = "has an embeddings_constraint; give the table's rule clip_weight_min and _max"
        elif layer.lora_rank or layer.quantization_mode or hasattr(layer, "tie_weights"):
            fault = "uses LoRA, is quantized or is reversible; use a plain layer"
        elif layer.built and owners[id(layer.embeddings)] > 1:
            fault = "shares its weight with a layer that needs all of its rows; untie them"
        else:
            continue
        raise InvalidArgument(f"layer {layer.name!r} {fault}, or pass exclude=[{layer.name!r}]")
    return layers


def _convert(layer: Any, moved: Moved) -> None:
    trainable = layer.trainable
    layer._tracker.unlock()
    if layer.built:
        trainable = layer.embeddings.trainable
        layer._untrack_variable(layer.embeddings)
        vars(layer).pop("_embeddings")
    layer.__class__ = _offloaded(layer.__class__)
    layer._moved = moved
    layer._anchor = add_anchor(layer, moved.table)
    layer._anchor.trainable = trainable
    layer.built = True
    layer._tracker.lock()
    backend.list_weights(layer)


class _Lookup(keras.layers.Embedding):  # type: ignore[misc]
    """Goes between Keras's Embedding and a subclass of it, whose own `call` thus still runs."""

    _moved: Moved

    @property
    def table(self) -> Table:
        return self._moved.table

    @property
    def embeddings(self) -> NoReturn:
        raise InvalidArgument(
            f"table {self.table.name!r}: its rows are on the server, so its layer has no "
            "`embeddings`; call the layer, or use its table's retrieve() and load()"
        )

    def enable_lora(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InvalidArgument(
            f"table {self.table.name!r}: its rows are on the server, so it cannot have LoRA; "
            "leave the layer out of offload"
        )

    def call(self, inputs: Tensor) -> Tensor:
        if backend.kind(inputs) == "sparse":  # Keras reads row 0 in the gaps.
            inputs = ops.convert_to_tensor(inputs, sparse=False)
        if keras.backend.standardize_dtype(inputs.dtype) not in ("int32", "int64"):
            inputs = ops.cast(inputs, "int32")
        flat = backend.flatten(self.table, inputs, None, pooled=False)
        feature = Feature(self._anchor, flat, check=self._moved.check)
        return ops.cast(look_up([feature])[0], self.compute_dtype)

    def save_own_variables(self, store: Any) -> None:
        keras.layers.Layer.save_own_variables(self, store)

    def load_own_variables(self, store: Any) -> None:
        """The weight of Keras's own layer is loaded into the table."""
        load_saved(self.table, store["0"])
        self._moved.is_in_doubt = False

    def set_weights(self, weights: Any) -> None:
        (rows,) = weights
        self.load_own_variables({"0": rows})


@keras.saving.register_keras_serializable("embank")
class OffloadedEmbedding:
    """Comes first among the bases of an offloaded layer, and saves it with its table's name."""

    _original: Any
    table: Table

    def get_config(self) -> dict[str, Any]:
        original = self._original
        layer = {
            "module": original.__module__,
            "class_name": original.__name__,
            "registered_name": keras.saving.get_registered_name(original),
            "config": original.get_config(self),
        }
        if original is keras.layers.Embedding:
            layer |= {"module": "keras.layers", "registered_name": None}
        return {"name": layer["config"]["name"], "layer": layer, "table": self.table.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        layer = keras.saving.deserialize_keras_object(config["layer"])
        _convert(layer, Moved(open_saved(config["table"], layer.output_dim)))
        return layer


@functools.cache
def _offloaded(original: type) -> type:
    """It keeps the original's name, by which files of weights know the layer."""
    own = () if original is keras.layers.Embedding else (original,)
    members = {"_original": original, "__module__": __name__}
    ours = type(original.__name__, (OffloadedEmbedding, *own, _Lookup), members)
    keras.saving.register_keras_serializable("embank", OffloadedEmbedding.__name__)(ours)
    return ours
