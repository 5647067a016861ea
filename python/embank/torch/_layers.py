"""The layers that read one table."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar

import numpy as np
import torch

from embank._values import Ids, checking
from embank.bags import Bags
from embank.errors import FailedPrecondition, InvalidArgument
from embank.table import Table
from embank.torch._gradients import Gradients
from embank.torch._inputs import bag_bounds, integers
from embank.torch._lookup import Feature, look_up, uncompiled

Mode = Literal["sum", "mean", "max", "sqrtn"]

_Self = TypeVar("_Self", bound="Layer")


def step_of(table: Table) -> int:
    return table.step or 0


def check_step(table: Table, saved: int) -> None:
    if (current := step_of(table)) != saved:
        raise FailedPrecondition(
            f"table {table.name!r} is at step {current}, but this state_dict was saved when it was "
            f"at step {saved}; first client.restore() the checkpoint that was taken with it"
        )


class Layer(torch.nn.Module):
    """What Embedding and EmbeddingBag share.

    A layer has no parameters, so a dense optimizer and DistributedDataParallel pass it by. Its
    state_dict holds the table's step, and loads only while the table is at that step.
    """

    def __init__(
        self,
        table: Table,
        *,
        padding_idx: int | None = None,
        max_norm: None = None,
        scale_grad_by_freq: Literal[False] = False,
        sparse: bool = True,
        freeze: bool = False,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """
        Args:
            table: Holds the weights, and knows how to initialize and optimize them.
            padding_idx: An id that reads as zeros, counts in no bag and is never updated. If it
                is negative and the table has a vocabulary_size, it counts from the end.
            max_norm: Not supported.
            scale_grad_by_freq: Not supported.
            sparse: Makes no difference: a step moves only the rows that were looked up.
            freeze: Records no gradients.
            dtype: Of the output. `to` and `half` change it too.
        """
        super().__init__()
        if not isinstance(table, Table):
            raise InvalidArgument(
                f"{type(self).__name__} got {table!r} as its table; pass what "
                "client.create_table(name, dim) or client.table(name) returns"
            )
        self.table = table
        self._owner = f"table {table.name!r}"
        if max_norm is not None:
            raise self._invalid(
                f"max_norm={max_norm} is not supported; normalize the output, or give the table's "
                "optimizer clip_weight_min and clip_weight_max"
            )
        if scale_grad_by_freq:
            raise self._invalid("scale_grad_by_freq is not supported; leave it out")
        self.padding_idx = None if padding_idx is None else self._padding_id(padding_idx)
        self.freeze = freeze
        self._dtype = dtype
        self._gradients = Gradients(table)

    @property
    def num_embeddings(self) -> int | None:
        """None if every int64 is an id."""
        return self.table.vocabulary_size

    @property
    def embedding_dim(self) -> int:
        return self.table.dim

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        self.freeze = not requires_grad
        return self

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, dim={self.table.dim}{padding}"

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor(step_of(self.table), device="cpu")

    def set_extra_state(self, state: torch.Tensor) -> None:
        check_step(self.table, int(state))

    def __getstate__(self) -> NoReturn:
        raise self._invalid(
            "its layer cannot be copied or pickled, since the weights are on the server; save "
            "state_dict(), and call client.checkpoint()"
        )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "weight":
                raise AttributeError(
                    f"{self._owner}: its layer has no `weight`, since that is on the server; use "
                    "the table's initializer, load() and retrieve()"
                )
            return super().__getattr__(name)

    def _apply(
        self: _Self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True
    ) -> _Self:
        """Module.to and its kin come here. A buffer would do, but DDP would broadcast it."""
        self._dtype = fn(torch.empty(0, dtype=self._dtype)).dtype
        return self

    def _feature(self, keys: Ids | Bags, finish: Callable[[torch.Tensor], torch.Tensor]) -> Feature:
        recording = self.training and not self.freeze and torch.is_grad_enabled()
        return Feature(self.table, keys, self._gradients if recording else None, finish)

    def _one_each(self, ids: Ids) -> Bags:
        """Yields each id's own row, and zeros for the padding."""
        return Bags(ids, np.arange(len(ids) + 1), combiner="sum", padding_id=self.padding_idx)

    def _padding_id(self, padding_idx: int) -> int:
        with checking(self.table.name, f"the padding_idx {padding_idx!r}"):
            index = operator.index(padding_idx)
        if (size := self.table.vocabulary_size) is None:
            return index
        if not -size <= index < size:
            raise self._invalid(f"padding_idx is {index}; give one from {-size} to {size - 1}")
        return index % size

    def _invalid(self, message: str) -> InvalidArgument:
        return InvalidArgument(f"{self._owner}: {message}")


class Embedding(Layer):
    """torch.nn.Embedding: ids of any shape yield that shape + (dim,), on the device of the ids."""

    @uncompiled
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        ids = integers(self._owner, "input", input).reshape(-1)

        def finish(rows: torch.Tensor) -> torch.Tensor:
            return rows.to(input.device, self._dtype).view(*input.shape, self.table.dim)

        keys = ids if self.padding_idx is None else self._one_each(ids)
        return look_up([self._feature(keys, finish)])[0]


class EmbeddingBag(Layer):
    """torch.nn.EmbeddingBag. The server pools, so one vector for each bag travels either way.

    Mode "max" and weights that need a gradient take every id's row, and are pooled here.
    """

    def __init__(
        self,
        table: Table,
        *,
        mode: Mode = "mean",
        include_last_offset: bool = False,
        **options: Any,
    ) -> None:
        """
        Args:
            table: Holds the weights.
            mode: Besides PyTorch's, "sqrtn" divides the sum by the root of the bag's length.
            include_last_offset: `offsets` ends with the length of the input.
            options: Those of Embedding.
        """
        super().__init__(table, **options)
        if mode not in ("sum", "mean", "max", "sqrtn"):
            raise self._invalid(f"mode is {mode!r}; use 'sum', 'mean', 'max' or 'sqrtn'")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    @uncompiled
    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """One vector for each row of a 2-D input, or for each run that `offsets` starts."""
        return look_up([self._bags(self._owner, input, offsets, per_sample_weights)])[0]

    def _bags(
        self,
        owner: str,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        weights: torch.Tensor | None = None,
        *,
        has_last_offset: bool = False,
    ) -> Feature:
        ids = integers(owner, "input", input)
        bounds = bag_bounds(owner, ids.shape, offsets, has_last_offset or self.include_last_offset)
        if weights is not None:
            self._check_weights(owner, weights, ids.shape)
            weights = weights.reshape(-1).to("cpu", torch.float32, copy=True)
        ids = ids.reshape(-1)

        def finish(pooled: torch.Tensor) -> torch.Tensor:
            return pooled.to(input.device, self._dtype)

        if self.mode == "max" or (weights is not None and weights.requires_grad):
            return self._feature(
                self._one_each(ids), lambda rows: finish(self._pool(rows, ids, bounds, weights))
            )
        array = None if weights is None else weights.numpy()
        bags = Bags(ids, bounds, combiner=self.mode, weights=array, padding_id=self.padding_idx)
        return self._feature(bags, finish)

    def _check_weights(self, owner: str, weights: object, shape: tuple[int, ...]) -> None:
        if self.mode != "sum":
            fault = f"do not go with mode {self.mode!r}, as in PyTorch; use mode 'sum'"
        elif not isinstance(weights, torch.Tensor):
            fault = f"are a {type(weights).__name__}; pass a tensor of floats"
        elif not weights.is_floating_point():
            fault = f"are of type {weights.dtype}; pass a tensor of floats"
        elif weights.shape != shape:
            fault = f"have shape {tuple(weights.shape)}; give them the input's shape, {shape}"
        else:
            return
        raise InvalidArgument(f"{owner}: per_sample_weights {fault}")

    def _pool(
        self, rows: torch.Tensor, ids: Ids, bounds: Ids, weights: torch.Tensor | None
    ) -> torch.Tensor:
        padding = self.padding_idx
        kept = np.arange(len(ids)) if padding is None else np.flatnonzero(ids != padding)
        places = torch.from_numpy(kept)
        return torch.nn.functional.embedding_bag(
            places,
            rows,
            torch.from_numpy(np.searchsorted(kept, bounds)),
            mode=self.mode,
            per_sample_weights=None if weights is None else weights[places],
            include_last_offset=True,
        )
