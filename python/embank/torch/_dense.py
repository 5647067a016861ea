"""Keeps tables away from the parts of PyTorch that step, average or shard dense parameters.

A table's Weight is in `model.parameters()`, so it is handed to all of them.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.distributed._composable.contract import REGISTRY_KEY, RegistryItem
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

from embank.errors import FailedPrecondition
from embank.torch._weight import Weight

_optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


def watch_optimizers(moved: Mapping[torch.Tensor, Weight]) -> None:
    """For optimizers that were given parameters before those became tables."""
    for optimizer in _optimizers:
        held = [one for group in optimizer.param_groups for one in group["params"]]
        _watch(optimizer, [moved[one] for one in held if one in moved])


def keep_unsharded(layer: torch.nn.Module) -> None:
    """fully_shard passes over a module with the mark that torch.distributed's `replicate` sets."""
    setattr(layer, REGISTRY_KEY, {"replicate": RegistryItem()})


def _keep_out_of_optimizers() -> None:
    """A dense optimizer that held a Weight would unscale its gradient again, or drop it too early.

    PyTorch has no hook for the creation of an optimizer, so this wraps the method that all use.
    """
    add_param_group = torch.optim.Optimizer.add_param_group

    @functools.wraps(add_param_group)
    def add_dense_group(self: torch.optim.Optimizer, param_group: dict[str, Any]) -> None:
        given = param_group.get("params") if isinstance(param_group, dict) else None
        if given is not None and not isinstance(given, set):
            items = [given] if isinstance(given, torch.Tensor) else list(given)
            tensors = [item[1] if isinstance(item, tuple) else item for item in items]
            param_group["params"] = [
                item for item, one in zip(items, tensors, strict=True) if type(one) is not Weight
            ]
            _watch(self, [one for one in tensors if type(one) is Weight])
            if items and isinstance(items[0], tuple):
                param_group.setdefault("param_names", [])  # Even if none is left.
        add_param_group(self, param_group)
        _optimizers.add(self)

    torch.optim.Optimizer.add_param_group = add_dense_group  # type: ignore[method-assign]


def _watch(optimizer: torch.optim.Optimizer, weights: Sequence[Weight]) -> None:
    """Has its step raise if it was meant to train a table that nothing else does."""

    def check(stepping: torch.optim.Optimizer, *_: Any) -> None:
        for weight in weights:
            if weight.accumulator.workers is None and weight.accumulator.gradient.has_rows:
                raise FailedPrecondition(
                    f"table {weight.table.name!r} has gradients, which {type(stepping).__name__} "
                    "cannot apply; use embank.torch.Optimizer(model, dense=optimizer), or freeze it"
                )

    if weights:
        optimizer.register_step_pre_hook(check)


def _keep_out_of_ddp(parent: torch.nn.Module, name: str, model: torch.nn.Module | None) -> None:
    """DDP would wait for the gradient of a table that sits a step out.

    It needs one parameter, though, so it keeps the Weights of a model that has no other.
    """
    if not isinstance(parent, DistributedDataParallel) or name != "module" or model is None:
        return
    if any(one.requires_grad and type(one) is not Weight for one in model.parameters()):
        for path, one in model.named_parameters(remove_duplicate=False):
            if type(one) is Weight:
                # DDP spells the name of the model's own parameter in both ways.
                parent.parameters_to_ignore |= {path, f".{path}"}


_keep_out_of_optimizers()
register_module_module_registration_hook(_keep_out_of_ddp)
