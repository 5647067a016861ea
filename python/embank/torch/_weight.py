"""The parameter that stands for a table in `model.parameters()`."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch._guards import TracingContext
from torch.autograd.graph import get_gradient_edge
from torch.utils._pytree import tree_leaves, tree_map_only

from embank.errors import InvalidArgument
from embank.table import Table
from embank.torch._grad import Grad, name_of
from embank.torch._gradients import Accumulator

if TYPE_CHECKING:
    from embank.torch._layers import Layer

_DESCRIBING = {
    *("size", "dim", "ndimension", "numel", "nelement", "element_size", "stride", "get_device"),
    *("storage_offset", "data_ptr", "storage", "untyped_storage", "type", "share_memory_"),
    *("__hash__", "__len__", "__dir__", "__format__"),
}
_COPYING = {"data", "detach", "clone", "contiguous", "to", "cpu", "cuda", "float", "T", "mT"}
_FLATTENING = {"view", "reshape", "flatten"}


@dataclasses.dataclass
class Switch:
    """Whether a layer records gradients. Layers of one table can be frozen one by one."""

    on: bool


class _NoRows(torch.Tensor):
    """A table's rows as this process has them: a tensor of shape (0, dim).

    It can be described, copied and flattened. Anything else would give another result than with
    the real rows, and raises.
    """

    table: Table

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        if func is torch.autograd.backward:
            return func(*_with_edges(args), **_with_edges(kwargs))
        if func is torch.autograd.grad:
            return _differentiate(args[0], args[1], kwargs)
        describes = (
            func.__name__ == "__get__"
            or name in _DESCRIBING
            or name.startswith(("is_", "new_"))
            or name.endswith("_like")
        )
        ours = next(one for one in tree_leaves((args, kwargs)) if isinstance(one, _NoRows))
        if name == "_is_view":  # Asked in order to make a fake of it.
            if not _is_compiling():
                refuse_export(ours.table)
        elif not (describes or name in _COPYING or name in _FLATTENING):
            _refuse(ours.table, "assignment" if name == "__set__" else name)
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs)
        if name in _COPYING and args[0] is ours and result is not ours:
            result = result.as_subclass(_NoRows)
            result.table = ours.table
        elif name in _FLATTENING and result.requires_grad:
            table = ours.table
            result.register_hook(lambda _: _refuse(table, "a loss"))
        return result

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<the weight of table {self.table.name!r}, whose rows are on the server>"


def _with_edges(inputs: Any) -> Any:
    """Autograd takes an edge for a tensor, and then runs its hooks with these checks in force."""
    with torch._C.DisableTorchFunctionSubclass():
        return tree_map_only(_NoRows, get_gradient_edge, inputs)


def _differentiate(outputs: Any, inputs: Sequence[Any], options: Any) -> tuple[Any, ...]:
    """torch.autograd.grad, with a Grad for each Weight."""
    weights = {index: one for index, one in enumerate(inputs) if isinstance(one, Weight)}
    for option in ("create_graph", "is_grads_batched", "materialize_grads"):
        if options.get(option) and weights:
            _refuse(next(iter(weights.values())).table, f"grad() with {option}")
    with contextlib.ExitStack() as stack:
        captured = {
            index: stack.enter_context(weight.accumulator.capturing())
            for index, weight in weights.items()
        }
        grads = torch.autograd.grad(outputs, _with_edges(inputs), **options)
    return tuple(
        Grad.of(captured[index]) if index in captured and grad is not None else grad
        for index, grad in enumerate(grads)
    )


def _is_compiling() -> bool:
    return torch.compiler.is_compiling() or TracingContext.try_get() is not None


def refuse_export(table: Table) -> NoReturn:
    raise InvalidArgument(
        f"table {table.name!r}: its rows are on the server, so the model cannot be exported or "
        "traced; use the copy that embank.torch.materialize(model) returns"
    )


def _refuse(table: Table, use: str) -> NoReturn:
    raise InvalidArgument(
        f"table {table.name!r}: its rows are on the server, so its `weight` cannot be used in "
        f"{use}; call the layer, or use the table's initializer, load(), retrieve() and "
        "weight_decay_factor. In a loop over parameters(), pass over those whose numel() is 0"
    )


class Weight(_NoRows, torch.nn.Parameter):
    """Has no values. Its `requires_grad` freezes the table, and its `grad` is the table's.

    Lookups take it as an input, so autograd reaches it exactly when it would reach real rows.

    Attributes:
        switches: Those of its layers.
        nothing: The gradient that autograd is given for it.
        layers: Those that have been given it.
    """

    accumulator: Accumulator
    switches: list[Switch]
    nothing: torch.Tensor
    layers: weakref.WeakSet[Layer]

    def __new__(cls, table: Table, switch: Switch, dtype: torch.dtype) -> Weight:
        nothing = torch.empty(0, table.dim, dtype=dtype, device="cpu")
        self = torch.Tensor._make_subclass(cls, nothing, True)
        self.table, self.switches, self.nothing = table, [switch], nothing
        self.accumulator, self.layers = Accumulator(table), weakref.WeakSet()
        self._accumulate_in(self.accumulator)
        return self

    @property
    def requires_grad(self) -> bool:
        return any(switch.on for switch in self.switches)

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        for switch in self.switches:
            switch.on = requires_grad
        self.follow_switches()

    def requires_grad_(self, requires_grad: bool = True) -> Weight:
        self.requires_grad = requires_grad
        return self

    @property
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def grad(self) -> torch.Tensor | None:
        if _is_compiling():
            return None  # The compiler itself asks, to make a fake of this.
        accumulator, workers = self.accumulator, self.accumulator.workers
        # Workers clip and unscale together, so one with no rows must not pass the table over.
        is_shared = workers is not None and workers.have_started and workers.are_several
        if is_shared and self.requires_grad:
            return Grad.of(accumulator.gradient)
        has_one = accumulator.gradient.exists or accumulator.is_expected
        return Grad.of(accumulator.gradient) if has_one else None

    @grad.setter
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def grad(self, value: torch.Tensor | None) -> None:
        accumulator = self.accumulator
        if value is None:
            accumulator.drop()
        elif isinstance(value, Grad) and value.gradient.owner is accumulator:
            accumulator.gradient = value.gradient
        elif not isinstance(value, Grad) and value.numel() == 0:
            accumulator.drop()
            accumulator.is_placeholder = True
        else:
            raise InvalidArgument(
                f"table {self.table.name!r}: a tensor of shape {tuple(value.shape)} names no ids, "
                "so it cannot be the `grad`; assign None, or something computed from that `grad`"
            )

    @grad.deleter
    def grad(self) -> None:
        self.accumulator.drop()

    def follow_switches(self) -> None:
        with torch._C.DisableTorchFunctionSubclass():
            torch.Tensor.requires_grad_(self, self.requires_grad)

    def absorb(self, other: Weight) -> None:
        """Takes the place of another of the same table."""
        self.switches += other.switches
        self.follow_switches()
        if pieces := other.accumulator.take().pieces():
            self.accumulator.gradient.add(pieces)
        other.accumulator.drop()
        other._accumulate_in(self.accumulator)  # For a forward pass that has already run.

    def convert(self, like: torch.Tensor) -> None:
        """Takes on that type and device, as the model's other parameters do."""
        device = self.device if like.is_meta else like.device
        self.nothing = torch.empty(0, self.table.dim, dtype=like.dtype, device=device)
        if not self.accumulator.gradient.has_rows:
            self.accumulator.device = device
        with torch._C.DisableTorchFunctionSubclass():
            torch.Tensor.grad.__set__(self, None)  # type: ignore[union-attr]
            self.data = self.nothing

    def new_anchor(self) -> torch.Tensor:
        """A plain scalar through which autograd reaches this, for compiled graphs to take."""
        with torch.inference_mode(False), self._as_trainable_tensor():
            return self.sum()

    def __deepcopy__(self, memo: object) -> NoReturn:
        _refuse(self.table, "a copy")

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        _refuse(self.table, "a pickle")

    def _accumulate_in(self, accumulator: Accumulator) -> None:
        with self._as_trainable_tensor():
            self.register_post_accumulate_grad_hook(accumulator.accept)  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def _as_trainable_tensor(self) -> Iterator[None]:
        """Autograd links and hooks only a tensor that needs a gradient, and keeps both later."""
        self.switches.append(Switch(True))
        self.follow_switches()
        try:
            with torch._C.DisableTorchFunctionSubclass():
                yield
        finally:
            self.switches.pop()
            self.follow_switches()
