"""Moves the embedding layers of an existing model to the server."""

from __future__ import annotations

import collections
import dataclasses
import functools
import sys
from collections.abc import Iterable
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from embank import _offload, initializers
from embank._offload import Rules, Source
from embank.client import Client, IfExists
from embank.errors import InvalidArgument
from embank.table import Table
from embank.torch._dense import watch_optimizers
from embank.torch._layers import Embedding, EmbeddingBag, Layer, as_rows, check_supported
from embank.torch._workers import world_size

_Model = TypeVar("_Model", bound=nn.Module)
_Theirs = nn.Embedding | nn.EmbeddingBag


@dataclasses.dataclass
class _Plan:
    """One table, and the layers that share its weight."""

    name: str
    path: str  # Of the first layer.
    layers: list[_Theirs]
    initializer: initializers.Initializer | None = dataclasses.field(
        default_factory=lambda: initializers.Normal(1.0)
    )

    @property
    def weight(self) -> torch.Tensor:
        return self.layers[0].weight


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
    """Swaps the model's nn.Embedding and nn.EmbeddingBag layers for ours, and returns it.

    That includes the layers of TorchRec's collections. Each weight becomes a table, named after its
    layer's path in the model or after its TorchRec config. With several workers all must call it,
    and the first one's weights are loaded. If it raises, the model is as it was.

    Args:
        model: It is changed in place, unless it is itself such a layer.
        client: Creates or opens the tables.
        optimizer: One for all tables, or one for each by its name. By default that of a table that
            exists, and otherwise that of `create_table`.
        initializer: For weights on the meta device. By default it is like the layer's own.
        prefix: Goes before the tables' names, to keep two models in one namespace apart.
        exclude: The paths of layers that stay as they are, or of modules that hold them.
        if_exists: What to do with a table that has rows: "open" uses them, "replace" drops the
            table, and "fail" raises. By default lookups raise until a state_dict is loaded.
    """
    plans = _plan(model, prefix, [exclude] if isinstance(exclude, str) else list(exclude))
    for plan in plans:
        plan.initializer = initializer or plan.initializer
        if plan.initializer is None and plan.weight.is_meta:
            raise InvalidArgument(
                f"table {plan.name!r} is on the meta device and has an init_fn of its own, which "
                "the server cannot run; pass an initializer"
            )
    workers = world_size() or 1
    tables = _offload.move(
        client,
        list(map(_source, plans)),
        optimizer,
        if_exists,
        is_first=not (client.replica if client.replicas else workers > 1 and dist.get_rank()),
        broadcast=_broadcast if workers > 1 and client.replicas in (None, workers) else None,
    )
    ours: dict[nn.Module, Layer] = {}
    for plan, moved in zip(plans, tables, strict=True):
        for layer in plan.layers:
            ours[layer] = _replacement(layer, moved.table)
            ours[layer]._moved = moved
            ours[layer].weight = ours[plan.layers[0]].weight
    watch_optimizers({layer.weight: ours[layer].weight for plan in plans for layer in plan.layers})
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            if child in ours:
                parent._modules[name] = ours[child]
    if "torchrec" in sys.modules:
        from embank.torch import _torchrec

        _torchrec.adopt(model)
    return cast(_Model, ours.get(model, model))


def _plan(model: nn.Module, prefix: str, exclude: list[str]) -> list[_Plan]:
    modules = dict(model.named_modules(remove_duplicate=False))
    if unknown := [path for path in exclude if path not in modules]:
        raise InvalidArgument(f"exclude has {unknown}; give paths from the model's named_modules()")
    excluded = {module for path in exclude for module in modules[path].modules()}
    plans: dict[torch.Tensor, _Plan] = {}
    for path, module in model.named_modules():
        if isinstance(module, DistributedDataParallel):
            raise InvalidArgument(
                "the model is already in DistributedDataParallel; call offload before wrapping it"
            )
        if isinstance(module, _Theirs) and module not in excluded:
            _check_layer(path, module)
            plans.setdefault(module.weight, _Plan(path or "embedding", path, [])).layers += [module]
    if not plans:
        raise InvalidArgument(
            f"offload found no nn.Embedding or nn.EmbeddingBag to move in {type(model).__name__}; "
            "call it once, on a model that has one"
        )
    for path, module in model.named_modules():
        for weight in module.parameters(recurse=False):
            if (plan := plans.get(weight)) is not None and module not in plan.layers:
                raise InvalidArgument(
                    f"layer {plan.path!r} shares its weight with {path!r}, which needs all of its "
                    f"rows in this process; untie them, or pass exclude=[{plan.path!r}]"
                )
    if "torchrec" in sys.modules:
        _follow_configs(model, list(plans.values()))
    for plan in plans.values():
        plan.name = prefix + plan.name
    return list(plans.values())


def _check_layer(path: str, layer: _Theirs) -> None:
    if type(layer) not in (nn.Embedding, nn.EmbeddingBag):
        fault = f"is a {type(layer).__name__}, whose own code would be lost"
    elif type(layer.weight) is not nn.Parameter:
        fault = f"has a {type(layer.weight).__name__} as its weight"
    elif layer.weight._backward_hooks or list(layer.state_dict()) != ["weight"]:
        fault = "has a hook on its weight, or state besides its weight"
    else:
        check_supported(f"layer {path!r}", layer.max_norm, layer.scale_grad_by_freq)
        return
    raise InvalidArgument(f"layer {path!r} {fault}; use a plain layer, or pass exclude=[{path!r}]")


def _follow_configs(model: nn.Module, plans: list[_Plan]) -> None:
    """TorchRec's tables have names and initializers. A name that two have gives way to paths."""
    from embank.torch import _torchrec

    configs = dict(_torchrec.tables_in(model))
    for plan in plans:
        if (config := configs.get(plan.layers[0])) is not None:
            plan.name, plan.initializer = config.name, _torchrec.initializer_of(config)
    uses = collections.Counter(plan.name for plan in plans)
    for plan in plans:
        if uses[plan.name] > 1:
            plan.name = plan.path


def _source(plan: _Plan) -> Source:
    weight = plan.weight
    padding = [layer.padding_idx for layer in plan.layers if layer.padding_idx is not None]
    rows = None if weight.is_meta else functools.partial(as_rows, weight)
    return Source(
        plan.name, plan.path, (len(weight), weight.shape[1]), plan.initializer, rows, padding
    )


def _broadcast(value: object) -> object:
    values = [value]
    dist.broadcast_object_list(values, 0)
    return values[0]


def _replacement(theirs: _Theirs, table: Table) -> Layer:
    weight = theirs.weight
    options: dict[str, Any] = {
        "padding_idx": theirs.padding_idx,
        "stored_padding": True,
        "sparse": theirs.sparse,
        "freeze": not weight.requires_grad,
        "dtype": weight.dtype,
    }
    ours: Layer
    if isinstance(theirs, nn.EmbeddingBag):
        options |= {"mode": theirs.mode, "include_last_offset": theirs.include_last_offset}
        ours = EmbeddingBag(table, **options)
    else:
        ours = Embedding(table, **options)
    # They share the dicts of hooks, so the handles of those hooks still remove them.
    vars(ours).update(hooks_of(theirs))
    ours.train(theirs.training)
    return ours if weight.is_meta else ours.to(weight.device)


def hooks_of(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if "_hook" in name}
