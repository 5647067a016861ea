"""A table's gradient as a tensor, for code that was written for `parameter.grad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from embank.errors import InvalidArgument
from embank.torch._devices import await_arrival
from embank.torch._gradients import Gradient

_DESCRIBING = {
    *("device", "dtype", "layout", "requires_grad", "grad_fn", "is_sparse", "is_cuda", "is_cpu"),
    *("is_meta", "is_leaf", "is_floating_point", "is_complex", "__hash__"),
}
_ALIASING = {"data", "detach", "detach_", "requires_grad_"}
_SCALING = {"mul_", "div_", "true_divide_", "__imul__", "__idiv__", "__itruediv__"}
_BY_POSITION = ("__getitem__", "__setitem__", "index_", "scatter", "gather", "narrow", "select")


def name_of(function: Any) -> str:
    """The name of a function that __torch_function__ is given, or of the attribute that it gets."""
    name: str = function.__name__
    return function.__self__.__name__ if name == "__get__" else name


def plain(value: Any) -> Any:
    """All of a DTensor, such as the norm of what fully_shard has sharded."""
    return value.full_tensor() if hasattr(value, "full_tensor") else value


class Grad(torch.Tensor):
    """Has a row for each distinct id that was looked up, in ascending order of id.

    Scaling it and setting it to zero need neither the sum nor the other workers.
    """

    gradient: Gradient

    @staticmethod
    def of(gradient: Gradient) -> Grad:
        owner = gradient.owner
        empty = torch.empty(0, owner.table.dim, dtype=torch.float32, device=owner.device)
        grad = empty.as_subclass(Grad)
        grad.gradient = gradient
        return grad

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        if name in _DESCRIBING:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if name == "_amp_foreach_non_finite_check_and_unscale_":
            return _unscale(*args)
        if name == "_foreach_norm":
            return [torch.linalg.vector_norm(one, *args[1:], **kwargs) for one in args[0]]
        if args and isinstance(first := args[0], Grad):
            if name in _ALIASING:
                return first
            if name == "zero_":
                first.gradient.zero()
                return first
            if name == "__set__":
                return _assign(first.gradient, func, args[1])
            if name in _SCALING and len(args) == 2 and not kwargs and _is_scalar(args[1]):
                factor = plain(args[1])
                for tensor in first.gradient.tensors():
                    func(tensor, factor)
                return first
            if name == "linalg_vector_norm" and kwargs.get("dim") is None and len(args) < 3:
                return norm_of([first.gradient], args[1] if args[1:] else kwargs.get("ord", 2))
            if name.startswith(_BY_POSITION) and not _is_mask(args[1:]):
                raise InvalidArgument(
                    f"table {first.gradient.owner.table.name!r}: its `grad` has only the rows that "
                    f"were looked up, so {name} cannot find an id in it; register a hook on the "
                    "layer's output instead"
                )
        return _on_sums(name, func, args, kwargs)


def norm_of(gradients: Sequence[Gradient], order: float) -> torch.Tensor:
    """The same on all workers, which keeps their dense weights equal when they clip by it."""
    rows = [gradient.sum().rows for gradient in gradients]
    norm = torch.nn.utils.get_total_norm([one for one in rows if len(one)], order)
    workers = gradients[0].owner.workers
    if workers is not None and not workers.are_synchronous and workers.are_several:
        norm = torch.nn.utils.get_total_norm(workers.gather(norm.cpu()), order)
    return norm.to(rows[0].device)


def _is_scalar(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, torch.Tensor) and value.dim() == 0)


def _is_mask(indices: Sequence[object]) -> bool:
    index = indices[0] if indices else None
    return isinstance(index, torch.Tensor) and index.dtype == torch.bool and index.dim() == 2


def _assign(gradient: Gradient, setter: Any, value: Any) -> None:
    """`grad.data = value`."""
    if setter.__self__.__name__ == "data":
        Grad.of(gradient).copy_(value)


def _unscale(grads: Sequence[torch.Tensor], found: torch.Tensor, factor: torch.Tensor) -> None:
    await_arrival(factor)  # GradScaler does not wait for its copies of `found` and `factor`.
    ours = [grad.gradient for grad in grads if isinstance(grad, Grad)]
    dense = [grad for grad in grads if not isinstance(grad, Grad)]
    for tensors in (dense, [tensor for gradient in ours for tensor in gradient.tensors()]):
        if tensors:
            torch._amp_foreach_non_finite_check_and_unscale_(tensors, found, factor)
    if (workers := ours[0].owner.workers) is not None:
        workers.spread_overflow(found)


def _on_sums(name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
    """A result with a value for each of the gradient's is a gradient for the same ids."""
    first, *others = (one for one in tree_leaves((args, kwargs)) if isinstance(one, Grad))
    total = first.gradient.sum()
    is_elementwise = not name.startswith("_foreach") and name not in ("cat", "stack")
    if is_elementwise and not all(np.array_equal(o.gradient.sum().ids, total.ids) for o in others):
        raise InvalidArgument(
            f"table {first.gradient.owner.table.name!r}: {name} got gradients for different ids; "
            "add the losses, or let backward passes accumulate"
        )
    args, kwargs = tree_map_only(Grad, lambda grad: grad.gradient.sum().rows, (args, kwargs))
    result = func(*args, **kwargs)
    if result is total.rows:
        return first
    is_alike = (
        type(result) is torch.Tensor
        and (result.shape, result.dtype) == (total.rows.shape, total.rows.dtype)
        and result.device == total.rows.device
    )
    return Grad.of(first.gradient.with_rows(result)) if is_alike else result
