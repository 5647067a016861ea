"""What the layers and the optimizer need of a backend, beyond keras.ops."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from embank.errors import InvalidArgument
from embank.table import Table

Tensor = Any
Spec = tuple[tuple[int | None, ...], str]  # A shape and a dtype.


class Flat(NamedTuple):
    """One input. `shape` takes a vector for each bag, or without offsets for each id."""

    ids: Tensor
    offsets: Tensor | None
    weights: Tensor | None
    shape: Callable[[Tensor], Tensor]

    @property
    def count(self) -> int | None:  # type: ignore[override]
        """Of its vectors; None if a graph does not know it yet."""
        size: int | None = (self.ids if self.offsets is None else self.offsets).shape[0]
        return size if self.offsets is None or size is None else size - 1


class Backend(abc.ABC):
    """The defaults are for a backend with only dense tensors of known shapes, and one replica.

    Attributes:
        supports_jit: Whether a compiled step can call Python.
        sums_repeats: Whether the gradient of Keras's own layer has one row for each distinct id.
    """

    supports_jit = False
    sums_repeats = True

    @abc.abstractmethod
    def on_host(
        self,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence[Tensor],
        outputs: Sequence[Spec],
        *,
        is_needed: bool = False,
    ) -> list[Tensor]:
        """Calls a function of NumPy arrays, which must copy those that it keeps.

        It has no gradient. Unless it `is_needed`, a compiler may drop it if its outputs are unused.
        """

    @abc.abstractmethod
    def tie(
        self,
        value: Tensor,
        source: Tensor,
        backward: Callable[..., Tensor],
        saved: Sequence[Tensor],
    ) -> Tensor:
        """`value`, whose gradient g gives `source` the gradient backward(g, *saved)."""

    def prepare(self, table: Table) -> None:
        """Called for each new layer."""
        if table.vocabulary_size is None or table.vocabulary_size > 2**31:
            self.keep_wide_ids()

    def keep_wide_ids(self) -> None:
        """Keras may otherwise drop the upper half of every id before a layer sees it."""
        if hasattr(keras.config, "set_x64_mode"):
            keras.config.set_x64_mode("explicit_x64")

    def check_lookup(self, table: Table) -> None:  # noqa: B027
        """Raises if the lookup is being traced for something that cannot run it."""

    def list_weights(self, layer: Any) -> None:  # noqa: B027
        """Called when the weights of the layer, or of one inside it, have been replaced."""

    def is_tape_for(self, anchor: Any) -> bool:
        """Whether a tape that serves one backward pass is now asked for this gradient."""
        return False

    def process_count(self) -> int:
        """Of the job that the backend itself knows of."""
        return 1

    def rank(self) -> int:
        return 0

    def broadcast(self, value: object) -> object:
        """Gives every process the value of the first."""
        return value

    def gather(self, value: Any) -> list[Any]:
        """The values of all processes that call the server."""
        return [value]

    def for_all_replicas(
        self, function: Callable[[list[list[Tensor]]], list[Tensor]], tensors: list[Tensor]
    ) -> Tensor:
        """Calls it once with the tensors of this process's replicas; each gets one result."""
        return function([tensors])[0]

    def apply(
        self, optimizer: Any, gradients: list[Tensor], variables: list[Any], after: Tensor
    ) -> None:
        """The optimizer's step, which must not be taken if computing `after` fails."""
        optimizer.apply(gradients, variables)

    def kind(self, tensor: Tensor) -> str:
        """One of "dense", "ragged" and "sparse"."""
        return next((kind for kind in ("ragged", "sparse") if getattr(tensor, kind, 0)), "dense")

    def as_ids(self, keys: Tensor) -> Tensor:
        """Integers in the same shape."""
        return keys

    def flatten(self, table: Table, ids: Tensor, weights: Tensor | None, *, pooled: bool) -> Flat:
        if self.kind(ids) != "dense":
            raise InvalidArgument(
                f"table {table.name!r}: the ids are {self.kind(ids)}, which needs the TensorFlow "
                "backend; pad them to a dense tensor, and give the layer the padding_id"
            )
        shape = tuple(ids.shape)
        if weights is not None and tuple(weights.shape) != shape:
            raise InvalidArgument(
                f"table {table.name!r}: the ids have shape {shape}, and the weights "
                f"{tuple(weights.shape)}; give one weight for each id"
            )
        outer = shape[:-1] if pooled else shape
        return Flat(
            ops.reshape(ids, [math.prod(shape)]),
            ops.arange(math.prod(outer) + 1, dtype="int32") * shape[-1] if pooled else None,
            None if weights is None else ops.cast(weights, "float32").reshape(math.prod(shape)),
            lambda vectors: ops.reshape(vectors, [*outer, table.dim]),
        )


def load() -> Backend:
    """Keras's current one. The other frameworks need not be installed."""
    match keras.backend.backend():
        case "tensorflow":
            from embank.keras._tensorflow import TensorFlow

            return TensorFlow()
        case "jax":
            from embank.keras._jax import Jax

            return Jax()
        case "torch":
            from embank.keras._torch import Torch

            return Torch()
        case other:
            raise ImportError(
                f"embank.keras needs a backend that trains, and Keras has {other!r}; set "
                "KERAS_BACKEND to tensorflow, jax or torch"
            )
