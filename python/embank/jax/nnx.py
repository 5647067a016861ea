"""Flax NNX layers whose rows are in Embank. They work inside `nnx.jit` and `nnx.grad`.

model = embank.jax.nnx.offload(model, client, optimizer=embank.Adagrad(0.05))
tx = optax.chain(embank.jax.nnx.update_tables(model), optax.adam(0.001))
optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from embank import _offload, _versions
from embank._anchors.gatherer import ANCHOR_SHAPE, Gatherer
from embank._anchors.sender import Batch, Saved, Sender
from embank._anchors.sums import Piece
from embank._offload import Rules, Source
from embank._values import FLOAT, ID, Floats
from embank.client import Client, IfExists
from embank.errors import InvalidArgument
from embank.jax import _callbacks
from embank.table import Table

__all__ = ["Embed", "offload", "update_tables"]

_Model = TypeVar("_Model", bound=nnx.Module)
_Rate = float | Callable[[Any], Any]
_Path = tuple[Any, ...]


class Embed(nnx.Module):
    """nnx.Embed on a table. Its parameter `anchor` stands for the rows, and stays zero."""

    def __init__(self, table: Table, *, dtype: Any = jnp.float32) -> None:
        if not isinstance(table, Table):
            raise InvalidArgument(f"the table is {table!r}; pass one from client.create_table")
        if (table.vocabulary_size or math.inf) > 2**31 and not jax.config.read("jax_enable_x64"):  # type: ignore[no-untyped-call]
            raise InvalidArgument(
                f"table {table.name!r} has ids of more than 32 bits, which JAX would cut off; set "
                "jax_enable_x64, or give the table a vocabulary_size of at most 2**31"
            )
        _callbacks.check_client(table)
        self.table, self.dtype = table, dtype
        self.num_embeddings, self.features = table.vocabulary_size, table.dim
        self.anchor = nnx.Param(jnp.zeros(ANCHOR_SHAPE, jnp.float32))
        self._gatherer = Gatherer(table)

    def __call__(self, inputs: jax.Array) -> jax.Array:
        table, gatherer, anchor = self.table, self._gatherer, self.anchor[...]
        if not jnp.issubdtype(inputs.dtype, jnp.integer):
            raise InvalidArgument(
                f"table {table.name!r}: the ids are of type {inputs.dtype}; pass integers"
            )

        def fetch(anchor: Floats, ids: Any) -> list[Floats]:
            gatherer.check_anchor(anchor)
            return [table.lookup(ids)]

        def gather(rows: Floats, ids: Any) -> list[Floats]:
            piece = Piece(ids.astype(ID).ravel(), rows.reshape(-1, table.dim).copy())
            return [gatherer.add(piece)]

        def backward(*arrays: jax.Array) -> jax.Array:
            return _callbacks.on_host(gather, arrays, [(ANCHOR_SHAPE, "float32")])[0]

        ids = jnp.asarray(inputs)
        [rows] = _callbacks.on_host(fetch, [anchor, ids], [((*ids.shape, table.dim), "float32")])
        return _callbacks.tie(rows, anchor, backward, [ids]).astype(self.dtype)

    @property
    def embedding(self) -> NoReturn:
        raise InvalidArgument(
            f"table {self.table.name!r}: its rows are on the server, so its layer has no "
            "`embedding` and cannot `attend`; call the layer, or use the table's retrieve()"
        )

    def attend(self, query: jax.Array) -> Any:
        return self.embedding


def offload(
    model: _Model,
    client: Client,
    *,
    optimizer: Rules = None,
    prefix: str = "",
    exclude: Iterable[str] = (),
    if_exists: IfExists = "fail",
) -> _Model:
    """Turns the model's nnx.Embed layers into ours, with their weights, and returns it.

    Each table is named after its layer's path, with dots. Under jax.distributed all processes must
    call it, and the first one's weights are loaded. If it raises, the model is as it was.

    Args:
        model: It is changed in place.
        client: Creates or opens the tables.
        optimizer: One for all tables, or one for each by its name. By default that of a table that
            exists, and otherwise that of `create_table`.
        prefix: Goes before the tables' names, to keep two models in one namespace apart.
        exclude: The paths of layers that stay as they are.
        if_exists: What to do with a table that has rows: "open" uses them, "replace" drops the
            table, and "fail" raises.
    """
    layers = _layers_to_move(model, [exclude] if isinstance(exclude, str) else list(exclude))
    sources = [
        Source(
            prefix + (path or "embedding"),
            path,
            (layer.num_embeddings, layer.features),
            None,
            functools.partial(np.asarray, layer.embedding[...], FLOAT),
        )
        for path, layer in layers.items()
    ]
    tables = _offload.move(
        client,
        sources,
        optimizer,
        if_exists,
        is_first=not (client.replica or jax.process_index()),
        broadcast=_callbacks.broadcast if jax.process_count() > 1 else None,
    )
    for layer, moved in zip(layers.values(), tables, strict=True):
        ours = Embed(moved.table, dtype=layer.dtype or layer.embedding[...].dtype)
        # The same object, so that whatever refers to it needs no change.
        vars(layer).clear()
        vars(layer).update(vars(ours))
        object.__setattr__(layer, "__class__", Embed)
    return model


def _layers_to_move(model: nnx.Module, exclude: list[str]) -> dict[str, Any]:
    modules = {".".join(map(str, path)): one for path, one in nnx.iter_modules(model)}
    if unknown := [path for path in exclude if path not in modules]:
        raise InvalidArgument(f"exclude has {unknown}; give the paths of the model's layers")
    layers = {
        path: one
        for path, one in modules.items()
        if isinstance(one, nnx.Embed) and path not in exclude
    }
    if not layers:
        raise InvalidArgument(
            f"offload found no nnx.Embed to move in {type(model).__name__}; call it once, on a "
            "model that has one"
        )
    for path, layer in layers.items():
        owners = [
            p for p, m in modules.items() if any(v is layer.embedding for v in vars(m).values())
        ]
        if type(layer) is not nnx.Embed:
            fault = f"is a {type(layer).__name__}, whose own code would be lost; use a plain layer"
        elif len(owners) > 1:
            fault = f"has a weight that {owners} share; share the layer itself"
        elif not isinstance(layer.embedding.get_value(), jax.Array | np.ndarray):
            fault = "has no values; build the model with embank.jax.nnx.Embed(table)"
        else:
            continue
        raise InvalidArgument(f"layer {path!r} {fault}, or pass exclude=[{path!r}]")
    return layers


class TablesState(NamedTuple):
    """Where this optimizer has left the tables.

    Attributes:
        steps: How many it has taken.
        table_step: The step of the tables after the last.
        histories: A mark of each table's history then, or zero if that is not known.
    """

    steps: jax.Array
    table_step: jax.Array
    histories: jax.Array


def update_tables(
    model: nnx.Module,
    *,
    learning_rate: _Rate | Mapping[str, _Rate] | None = None,
    wait: bool = True,
    check_step: bool = True,
    warm_start: bool = False,
) -> optax.GradientTransformation:
    """The part of an optax chain that sends the tables' gradients, and passes zeros on for them.

    Each table follows its own rule. What comes before in the chain, such as clip_by_global_norm,
    holds for the tables too, and what comes after does not.

    Args:
        model: The one that the optimizer gets.
        learning_rate: A number or an optax schedule, or a dict of these by table. By default each
            table has its own.
        wait: If false, a step does not wait for its update, and the next lookup waits instead.
        check_step: Whether a restored state refuses to train tables that are at another step or,
            with `wait`, of another history. To know the history, each step makes one more call.
        warm_start: The tables are meant to have been trained before. Otherwise the first step of a
            fresh state warns of that.
    """
    gatherers = {
        (*path, "anchor"): one._gatherer
        for path, one in nnx.iter_modules(model)
        if isinstance(one, Embed)
    }
    if not gatherers:
        raise InvalidArgument(
            f"update_tables found no table in {type(model).__name__}; pass a model that has an "
            "embank.jax.nnx.Embed, as offload leaves it"
        )
    sender = Sender(list(gatherers.values()), 1, wait=wait, warm_start=warm_start)
    rates = sender.rates_by_table("learning_rate", learning_rate)
    tables = sender.sorted_tables

    def anchors_in(tree: Any) -> dict[int, Gatherer]:
        """By their places among the leaves. Those that the optimizer's filter froze are missing."""
        paths = (_keys(path) for path, _ in jax.tree_util.tree_leaves_with_path(tree))
        return {place: gatherers[path] for place, path in enumerate(paths) if path in gatherers}

    def init(params: Any) -> TablesState:
        return TablesState(*(jnp.zeros(shape, jnp.int32) for shape in ((), (), len(tables))))

    def update(updates: Any, state: TablesState, params: Any = None) -> tuple[Any, TablesState]:
        anchors, (leaves, structure) = anchors_in(updates), jax.tree.flatten(updates)

        def send(_: Any, step: Any, marks: Any, now: Floats, *tickets: Floats) -> list[Any]:
            if any((ticket[:, 1] < 0).any() for ticket in tickets):
                raise InvalidArgument(
                    f"the gradients of the tables {sorted(sender.tables)} have changed their sign; "
                    "put update_tables before the optimizer of the dense weights in the chain"
                )
            batch = Batch(dict(zip(anchors.values(), tickets, strict=True)))
            given = dict(zip(rates, now.tolist(), strict=True))
            step = int(step)
            if step != sender.position:
                sender.note_loaded(Saved([_versions.version(step, one) for one in marks.tolist()]))
            step, _ = sender.add_batches(step, [batch], given, check_step=check_step)
            return [step, _versions.marks_of(tables) if wait and check_step else 0 * marks, 0]

        now = [rate(state.steps) if callable(rate) else rate for rate in rates.values()]
        inputs = [
            # The update waits for the whole backward pass, which under `remat` reads rows again.
            sum(map(jnp.sum, leaves), jnp.zeros(())),
            state.table_step,
            state.histories,
            jnp.array(now, jnp.float32),
            *(leaves[place] for place in anchors),
        ]
        specs = [((), "int32"), ((len(tables),), "int32"), ((), "float32")]
        step, marks, zero = _callbacks.on_host(send, inputs, specs, is_needed=True)
        for place in anchors:  # The next lookups take the anchors, and so wait for this.
            leaves[place] = jnp.full(ANCHOR_SHAPE, zero)
        return jax.tree.unflatten(structure, leaves), TablesState(state.steps + 1, step, marks)

    return optax.GradientTransformation(init, update)


def _keys(path: Any) -> _Path:
    """A leaf's path as NNX gives it, without the step from a variable to its value."""
    keys = tuple(next(getattr(k, n) for n in ("key", "name", "idx") if hasattr(k, n)) for k in path)
    return keys[:-1] if keys[-2:] == ("anchor", "value") else keys
