"""Lookups and updates outside `jit`, for pytrees of features."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from embank import _lookup
from embank._values import FLOAT, Keys, checking
from embank.bags import Bags, Combiner
from embank.client import Client
from embank.errors import InvalidArgument
from embank.jax import _mesh
from embank.table import Table

PyTree = Any
_Rate = float | Mapping[str, float] | None


def padded_bags(
    ids: Keys,
    *,
    combiner: Combiner,
    weights: ArrayLike | None = None,
    padding_id: int | str | bytes | None = None,
) -> Bags:
    """A bag for each row of a matrix of ids. `weights` have the same shape."""
    with checking("ids", "them as a matrix", "the bags'"):
        matrix = np.asarray(ids)
        # Of a list, NumPy would make numbers strings or floats, and drop a key's trailing NULs.
        if isinstance(ids, list | tuple) and matrix.dtype.kind not in "iu":
            matrix = np.asarray(ids, dtype=object)
    if matrix.ndim != 2:
        raise InvalidArgument(f"the ids have shape {matrix.shape}; give one row for each bag")
    if weights is not None and np.shape(weights) != matrix.shape:
        raise InvalidArgument(
            f"the weights have shape {np.shape(weights)}; give the ids' shape, {matrix.shape}"
        )
    return Bags(
        matrix.reshape(-1),
        np.arange(len(matrix) + 1) * matrix.shape[1],
        combiner=combiner,
        weights=None if weights is None else np.reshape(weights, -1),
        padding_id=padding_id,
    )


class Embeddings:
    """A pytree of tables, which takes and returns pytrees of the same structure. Thread-safe.

    Features have ids, strings or `Bags` in each table's place. Keep ids in NumPy: a JAX array
    holds only 32 bits of each unless jax_enable_x64 is set. Every method is one call to the
    server, made outside `jit`.

    Args:
        tables: All of one client. A table may be in several places.
        sharding: Where the rows go, as for jax.device_put. By default, JAX's default device.
            With a mesh over several processes, each passes its own part of the batch, and the rows
            and their gradients are global arrays.
        dtype: In which the rows travel and arrive: float32, bfloat16 or float16.
    """

    def __init__(self, tables: PyTree, *, sharding: Any = None, dtype: DTypeLike = FLOAT) -> None:
        self._structure: Any
        placed, self._structure = jax.tree_util.tree_flatten_with_path(tables)
        self._places = [jax.tree_util.keystr(path) for path, _ in placed]
        self._tables: list[Table] = [table for _, table in placed]
        for place, table in zip(self._places, self._tables, strict=True):
            if not isinstance(table, Table):
                raise InvalidArgument(
                    f"tables{place} is {table!r}; pass a table from client.create_table"
                )
        if (clients := len({table.client for table in self._tables})) != 1:
            raise InvalidArgument(
                f"the tables are of {clients} clients; give at least one table, and open all with "
                "one client, so that a step is one update"
            )
        with checking(self._tables[0].name, f"the dtype {dtype!r}"):
            if not jnp.issubdtype(np.dtype(dtype), np.floating):
                raise ValueError("use float32, bfloat16 or float16")
        with checking(self._tables[0].name, f"the sharding {sharding!r}"):
            # As for jax.device_put, one sharding may stand for a whole subtree.
            by_table = jax.tree.map(
                lambda one, subtree: jax.tree.map(lambda _: one, subtree),
                sharding,
                tables,
                is_leaf=lambda one: one is None,
            )
        self._shardings: list[Any] = self._structure.flatten_up_to(by_table)
        self._dtype = dtype

    @property
    def client(self) -> Client:
        return self._tables[0].client

    @property
    def step(self) -> int:
        """The highest step that an update has brought any of the tables, or 0. Asks the server."""
        return max(table.step or 0 for table in set(self._tables))

    def lookup(self, features: PyTree) -> PyTree:
        """JAX arrays of shape ids.shape + (dim,), or for `Bags` (bags, dim)."""
        asked, result = self._plan_lookup(features)
        _lookup.run(self.client._connection, asked)
        return result()

    def lookup_async(self, features: PyTree) -> Future[PyTree]:
        """`lookup` in the background. It sees this client's earlier updates and no later one."""
        return _lookup.start(self.client._connection, *self._plan_lookup(features))

    def prefetch(self, features: PyTree) -> Future[None]:
        """Has the server bring the rows into memory, in the background. It changes no result."""
        asked, _ = self._plan_lookup(features)
        return _lookup.prefetch(self.client._connection, asked)

    def update(
        self, features: PyTree, gradients: PyTree, *, step: int, learning_rate: _Rate = None
    ) -> None:
        """Takes one optimizer step in each table, however many features it has.

        Args:
            features: Those of the lookup.
            gradients: Of the loss by what the lookup returned. None leaves a feature untrained.
            step: The training step, counted from 1.
            learning_rate: For this call only: one rate for all, or rates by the tables' names.
        """
        parts = self._plan_update(features, gradients)
        self.client.update(parts, learning_rate=learning_rate, step=step)

    def update_async(
        self, features: PyTree, gradients: PyTree, *, step: int, learning_rate: _Rate = None
    ) -> Future[None]:
        """`update` in the background. Client.update_async has the rules."""
        parts = self._plan_update(features, gradients)
        return self.client.update_async(parts, learning_rate=learning_rate, step=step)

    def skip(self, *, step: int) -> None:
        """An update without gradients, which keeps other replicas from waiting for this one."""
        self.client.update(self._empty_parts(), step=step)

    def _leaves(self, what: str, tree: PyTree) -> list[Any]:
        """What a tree has in each table's place."""
        try:
            leaves: list[Any] = self._structure.flatten_up_to(tree)
        except (TypeError, ValueError) as error:
            raise InvalidArgument(
                f"the {what} do not fit the tables ({str(error)[:200]}); give them the structure "
                f"{self._structure}"
            ) from None
        for place, leaf in zip(self._places, leaves, strict=True):
            arrays = (leaf.ids, leaf.offsets, leaf.weights) if isinstance(leaf, Bags) else (leaf,)
            if any(isinstance(array, jax.core.Tracer) for array in arrays):
                raise InvalidArgument(
                    f"{what}{place} is being traced; look up before the jitted function, pass it "
                    "the rows, and update with the gradients that it returns"
                )
        return leaves

    def _own_ids(self, features: PyTree) -> list[Any]:
        return [
            _mesh.own_part(ids, sharding, once=False)
            if _mesh.is_global(sharding) and _mesh.is_global(getattr(ids, "sharding", None))
            else ids
            for ids, sharding in zip(
                self._leaves("features", features), self._shardings, strict=True
            )
        ]

    def _own_gradient(self, index: int, gradient: Any) -> Any:
        """What this process sends, for the round to apply a global gradient as it is."""
        place, sharding, client = self._places[index], self._shardings[index], self.client
        if not _mesh.is_global(getattr(gradient, "sharding", None)):
            return gradient
        if not _mesh.is_global(sharding):
            if gradient.is_fully_replicated:
                return gradient
            raise InvalidArgument(
                f"gradients{place} is spread over several processes; give Embeddings the "
                "sharding of the batch, so that it can tell which part is this process's"
            )
        if client.replicas != (count := len({one.process_index for one in sharding.device_set})):
            raise InvalidArgument(
                f"gradients{place} is spread over {count} processes, and the client has "
                f"replicas={client.replicas}; connect with replica=jax.process_index(), "
                f"replicas={count} and reduction='sum', so that their parts make one step"
            )
        part = _mesh.own_part(gradient, sharding, once=True)
        return part if part is None or client.reduction == "sum" else part.astype(FLOAT) * count

    def _plan_lookup(self, features: PyTree) -> tuple[list[_lookup.Feature], Callable[[], PyTree]]:
        asked = [
            _lookup.Feature(table._schema, ids, dtype=self._dtype)
            for table, ids in zip(self._tables, self._own_ids(features), strict=True)
        ]

        def result() -> PyTree:
            return self._structure.unflatten(
                _mesh.spread(place, feature.rows, sharding)
                if _mesh.is_global(sharding)
                else jax.device_put(feature.rows, sharding)
                for place, feature, sharding in zip(
                    self._places, asked, self._shardings, strict=True
                )
            )

        return asked, result

    def _empty_parts(self) -> dict[str, Any]:
        """A table without gradients is named too, so that its step keeps up."""
        return {table.name: ([], np.empty((0, table.dim), FLOAT)) for table in self._tables}

    def _plan_update(self, features: PyTree, gradients: PyTree) -> dict[str, Any]:
        ids = self._own_ids(features)
        own = map(self._own_gradient, range(len(ids)), self._leaves("gradients", gradients))
        # One device_get starts all copies before it waits for any.
        values = jax.device_get(list(own))
        parts: dict[str, list[Any]] = {}
        for table, pair in zip(self._tables, zip(ids, values, strict=True), strict=True):
            if pair[1] is not None:
                parts.setdefault(table.name, []).append(pair)
        return self._empty_parts() | parts
