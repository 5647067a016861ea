"""The layers that read one table."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal, NoReturn, TypeVar

import torch

from embank._offload import Moved
from embank._values import Floats, checking
from embank._versions import check_version, version_of
from embank.errors import InvalidArgument
from embank.table import Table
from embank.torch._dense import keep_unsharded
from embank.torch._fetch import Request
from embank.torch._inputs import Jagged, check_bags, check_integers
from embank.torch._lookup import look_up, register
from embank.torch._weight import Switch, Weight

Mode = Literal["sum", "mean", "max", "sqrtn"]

_Self = TypeVar("_Self", bound="Layer")


def as_rows(weight: torch.Tensor) -> Floats:
    return weight.detach().to("cpu", torch.float32).numpy()


class Layer(torch.nn.Module):
    """What Embedding and EmbeddingBag share.

    Its one parameter, `weight`, stands for the table and has no rows. Its state_dict holds the
    table's version, and loads only while the table is at that step of the same history.
    """

    weight: Weight

    def __init__(
        self,
        table: Table,
        *,
        padding_idx: int | None = None,
        stored_padding: bool = False,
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
            stored_padding: In an Embedding, `padding_idx` reads as its row in the table, as it
                does after torch.nn.Embedding.from_pretrained.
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
        self._moved = Moved(table)
        self.embedding_dim = table.dim
        self._owner = f"table {table.name!r}"
        check_supported(self._owner, max_norm, scale_grad_by_freq)
        self.padding_idx = None if padding_idx is None else self._padding_id(padding_idx)
        self.stored_padding = stored_padding
        self.sparse = sparse
        self._dtype = dtype
        self._place = 0  # In the Optimizer's model.
        self._number = register(self)
        self._switch = Switch(not freeze)
        with torch.inference_mode(False):
            self._use(Weight(table, self._switch, dtype))
        keep_unsharded(self)

    @property
    def num_embeddings(self) -> int | None:
        """None if every int64 is an id."""
        return self.table.vocabulary_size

    @property
    def freeze(self) -> bool:
        return not self._switch.on

    @freeze.setter
    def freeze(self, freeze: bool) -> None:
        self._switch.on = not freeze
        self.weight.follow_switches()

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        """Leaves other layers of the table alone, unless they were assigned this one's `weight`."""
        self.freeze = not requires_grad
        return self

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, dim={self.table.dim}{padding}"

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor(version_of(self.table), device="cpu")

    def set_extra_state(self, state: torch.Tensor) -> None:
        check_version(self.table, int(state))
        self._moved.is_in_doubt = False

    def __getstate__(self) -> NoReturn:
        raise self._invalid(
            "its layer cannot be copied or pickled, since the weights are on the server; save "
            "state_dict() and call client.checkpoint(), or use embank.torch.materialize(model)"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif isinstance(value, Weight) and value.table.name == self.table.name:
            if value is not self.weight:
                self._switch = value.switches[0]
                self._use(value)
        else:
            raise self._invalid(
                "its rows are on the server, so its `weight` cannot be replaced; use the table's "
                "load(), or give two layers the same table to tie them"
            )

    def _use(self, weight: Weight) -> None:
        self._parameters["weight"] = weight
        self._anchor = weight.new_anchor()
        weight.layers.add(self)

    @contextlib.contextmanager
    def _without_weight(self) -> Iterator[None]:
        """For Module's methods that would write to it. They pass over a parameter that is None."""
        weight, self._parameters["weight"] = self.weight, None
        try:
            yield
        finally:
            self._parameters["weight"] = weight

    def _apply(
        self: _Self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True
    ) -> _Self:
        """Module.to and its kin come here."""
        with self._without_weight():
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        with torch.inference_mode(False):
            like = fn(torch.empty(0, dtype=self._dtype, device=self.weight.device))
            self._dtype = like.dtype
            self.weight.convert(like)
            for layer in list(self.weight.layers):  # Their anchors lead to it as it was.
                layer._use(layer.weight)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars:
            destination[prefix + "weight"] = self.weight.nothing.clone()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """The `weight` of PyTorch's own layer is loaded into the table."""
        rows = state_dict.pop(prefix + "weight", None)
        if rows is not None and rows.numel():
            self.table.load(as_rows(rows))
            state_dict[prefix + "_extra_state"] = self.get_extra_state()
        with self._without_weight():
            super()._load_from_state_dict(state_dict, prefix, *rest)
        if rows is not None:
            self._moved.is_in_doubt = False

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


def check_supported(owner: str, max_norm: object, scale_grad_by_freq: bool) -> None:
    if max_norm is not None:
        raise InvalidArgument(
            f"{owner}: max_norm={max_norm} is not supported; normalize the output, or give the "
            "table's optimizer clip_weight_min and clip_weight_max"
        )
    if scale_grad_by_freq:
        raise InvalidArgument(f"{owner}: scale_grad_by_freq is not supported; leave it out")


class Embedding(Layer):
    """torch.nn.Embedding: ids of any shape yield that shape + (dim,), on the device of the ids."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = look_up(self._requests(input))[0]
        return rows.to(self._dtype).view(*input.shape, self.embedding_dim)

    def _requests(self, input: torch.Tensor) -> list[Request]:
        check_integers(self._owner, "input", input)
        return [Request(self, self._owner, Jagged(input), None)]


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

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """One vector for each row of a 2-D input, or for each run that `offsets` starts."""
        return pool(self._requests(input, offsets, per_sample_weights))[0]

    def _requests(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> list[Request]:
        bags = Jagged(input, offsets, per_sample_weights, self.include_last_offset)
        check_bags(self._owner, bags)
        return [self._request(self._owner, bags)]

    def _request(self, owner: str, bags: Jagged) -> Request:
        if bags.weights is not None and self.mode != "sum":
            raise InvalidArgument(
                f"{owner}: per_sample_weights do not go with mode {self.mode!r}, as in PyTorch; "
                "use mode 'sum'"
            )
        learns = bags.weights is not None and bags.weights.requires_grad and torch.is_grad_enabled()
        if self.mode == "max" or learns:
            return Request(self, owner, bags if bags.bags is None else bags.alone(), None)
        return Request(self, owner, bags, self.mode)


def pool(requests: list[Request]) -> list[torch.Tensor]:
    """The outputs of EmbeddingBags, from one call."""
    return [
        (_pool_here(one, rows) if one.combiner is None else rows).to(one.layer._dtype)
        for one, rows in zip(requests, look_up(requests), strict=True)
    ]


def _pool_here(request: Request, rows: torch.Tensor) -> torch.Tensor:
    ids, offsets, weights, *_ = request.input.alone()
    assert offsets is not None
    places, padding = torch.arange(ids.shape[0], device=rows.device), None
    if request.layer.padding_idx is not None:
        # All of the padding goes to one more row, which PyTorch then passes over.
        places = torch.where(ids.long() == request.layer.padding_idx, 0, places + 1)
        rows, padding = torch.nn.functional.pad(rows, (0, 0, 1, 0)), 0
    return torch.nn.functional.embedding_bag(
        places,
        rows,
        offsets.to(rows.device, torch.int64, copy=True),
        mode=str(request.layer.mode),
        per_sample_weights=None if weights is None else weights.to(torch.float32, copy=True),
        include_last_offset=True,
        padding_idx=padding,
    )


def tie(layers: list[Layer]) -> None:
    """Gives layers of the same table one Weight, so that a model has each gradient once."""
    weights: dict[str, Weight] = {}
    absorbed: set[int] = set()
    # One that an Optimizer already holds is kept.
    for layer in sorted(layers, key=lambda layer: layer.weight.accumulator.workers is None):
        kept = weights.setdefault(layer.table.name, layer.weight)
        if kept is not layer.weight:
            if id(layer.weight) not in absorbed:
                absorbed.add(id(layer.weight))
                kept.absorb(layer.weight)
            layer._use(kept)
