"""Sends the gradients of a model's layers to the server."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join, Joinable, JoinHook

from embank.errors import FailedPrecondition, InvalidArgument
from embank.torch import _norms
from embank.torch._gradients import Gradients
from embank.torch._layers import Layer, check_step, step_of
from embank.torch._lookup import client_of

_Value = TypeVar("_Value")


class Optimizer(torch.optim.Optimizer, Joinable):
    """Steps every table that a model's layers read, each by the rule that it was created with.

    There is a parameter group for each table, with its name as "table" and its rate as "lr".

    Attributes:
        steps: The number of the last step. It starts at the highest that the tables have seen.
    """

    # GradScaler then calls step() after an overflow too, when other replicas may be waiting.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        module: torch.nn.Module | Iterable[torch.nn.Module],
        *,
        lr: float | Mapping[str, float] | None = None,
        asynchronous: bool = False,
        overlap: bool = False,
        process_group: dist.ProcessGroup | None = None,
    ) -> None:
        """
        Args:
            module: A model, or several. Their tables need the same client.
            lr: One rate for all tables, or rates by name. By default each table's own.
            asynchronous: Each worker's gradients make a step of their own, as they arrive. Under
                torch.distributed, either this or a client with `replicas` is required.
            overlap: step() returns without waiting, and the next lookup waits instead.
            process_group: The workers that train these tables. By default all.
        """
        self._layers = _gradients_in(module)
        self._tables = {layer.table.name: layer.table for layer in self._layers}
        self._client = client_of((layer.table for layer in self._layers), "Optimizer")
        self._asynchronous = asynchronous
        self._overlap = overlap
        self._process_group = process_group
        self._check_workers()
        rates = self._rates(lr)
        torch.optim.Optimizer.__init__(self, [self._group(*rate) for rate in rates.items()], {})
        Joinable.__init__(self)
        self.steps = max(map(step_of, self._tables.values()))
        for layer in self._layers:
            layer.claimed = True

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Sends all gradients as one update, and forgets them whether or not that succeeds.

        A synchronous replica waits for the others, and takes part even if it has no gradients.
        """
        self._check_workers()
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        Join.notify_join_context(self)
        if getattr(self, "found_inf", False):
            self.skip()
            return loss
        gradients = self._take()
        if (scale := getattr(self, "grad_scale", None)) is not None:
            for features in gradients.values():
                for _, rows in features:
                    rows *= 1 / float(scale)
        for name, features in gradients.items():
            if not all(np.isfinite(rows).all() for _, rows in features):
                self.skip()
                raise InvalidArgument(
                    f"table {name!r} has gradients that are NaN or infinite, so none were sent; "
                    "lower the learning rate, or use a GradScaler, which skips such steps"
                )
        self._send(gradients)
        return loss

    def skip(self) -> None:
        """Drops the gradients in place of a step. Other replicas take theirs without this one."""
        self._take()
        if self._has_peers():
            self._send({})

    def zero_grad(self, set_to_none: bool = True) -> None:
        """If there are gradients that no step has sent, this is `skip`."""
        if any(layer.features() for layer in self._layers):
            self.skip()

    @torch.no_grad()
    def clip_grad_norm_(
        self,
        parameters: torch.Tensor | Iterable[torch.Tensor],
        max_norm: float,
        norm_type: float = 2.0,
    ) -> torch.Tensor:
        """torch.nn.utils.clip_grad_norm_ on these dense parameters together with the tables.

        Under torch.distributed every worker must call it, and all get the same norm. Synchronous
        replicas exchange their tables' gradients for that.
        """
        dense = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        gradients = [parameter.grad for parameter in dense if parameter.grad is not None]
        rows = _norms.rows_of(self._layers)
        if self._has_peers():
            gradients += _norms.reduced(self._gather(rows), mean=self._client.reduction == "mean")
        else:
            own = torch.nn.utils.get_total_norm([one.values for one in rows.values()], norm_type)
            gradients += self._gather(own)
        norm = torch.nn.utils.get_total_norm(gradients, norm_type)
        # A NaN must not spread to gradients that GradScaler has already found to be finite.
        torch.nn.utils.clip_grads_with_norm_(
            dense + [layer.parameter for layer in self._layers],
            max_norm,
            norm.nan_to_num(nan=math.inf, posinf=math.inf),
        )
        return norm

    def state_dict(self) -> dict[str, Any]:
        """The rates and the step. Weights and slots are saved by client.checkpoint()."""
        table_steps = {name: step_of(table) for name, table in self._tables.items()}
        return {**super().state_dict(), "step": self.steps, "table_steps": table_steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Raises FailedPrecondition unless each table is at the step at which this was saved."""
        saved = state_dict.get("table_steps", {})
        if list(saved) != list(self._tables):
            raise InvalidArgument(
                f"the state_dict is for the tables {list(saved)}, and this Optimizer has "
                f"{list(self._tables)}; load what embank.torch.Optimizer saved for the same model"
            )
        for name, table in self._tables.items():
            check_step(table, saved[name])
        super().load_state_dict(state_dict)
        self.steps = state_dict["step"]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) == len(self._tables):
            raise InvalidArgument(
                "embank.torch.Optimizer takes no further parameters; give dense ones to an "
                "optimizer from torch.optim"
            )
        super().add_param_group(param_group)

    def join_hook(self, **_: Any) -> JoinHook:
        """In `Join([ddp_model, optimizer])`, a worker that has run out of data skips each step."""
        return _Skipping(self)

    @property
    def join_device(self) -> torch.device:
        on_gpu = dist.get_backend(self._process_group) == "nccl"
        return torch.device("cuda" if on_gpu else "cpu")

    @property
    def join_process_group(self) -> Any:
        return self._process_group or dist.group.WORLD

    def _rates(self, lr: float | Mapping[str, float] | None) -> dict[str, float]:
        if isinstance(lr, Mapping):
            given = dict(lr)
        else:
            given = {} if lr is None else dict.fromkeys(self._tables, lr)
        for name, rate in given.items():
            if name not in self._tables:
                raise InvalidArgument(f"lr names table {name!r}; use {list(self._tables)}")
            if not 0 <= rate < math.inf:
                raise InvalidArgument(f"table {name!r}: lr is {rate}; give zero or more")
        return {
            name: given.get(name, table.optimizer.learning_rate)
            for name, table in self._tables.items()
        }

    def _group(self, name: str, rate: float) -> dict[str, Any]:
        parameters = [layer.parameter for layer in self._layers if layer.table.name == name]
        return {"params": parameters, "table": name, "lr": rate}

    def _workers(self) -> int | None:
        running = dist.is_available() and dist.is_initialized()
        return dist.get_world_size(self._process_group) if running else None

    def _has_peers(self) -> bool:
        return (self._client.replicas or 1) > 1

    def _check_workers(self) -> None:
        workers, replicas = self._workers(), self._client.replicas
        if replicas is None:
            if (workers or 1) > 1 and not self._asynchronous:
                raise InvalidArgument(
                    f"torch.distributed has {workers} workers, so choose how they update the "
                    f"tables: together, with embank.connect(replica=rank, replicas={workers}, "
                    "reduction='mean'), or each on its own, with Optimizer(asynchronous=True)"
                )
        elif self._asynchronous:
            raise InvalidArgument(
                f"asynchronous is True, but the client is one of {replicas} synchronous replicas; "
                "leave out the one or the other"
            )
        elif workers not in (None, replicas):
            raise InvalidArgument(
                f"the client has replicas={replicas}, but torch.distributed has {workers} "
                "workers; make them agree, or pass the process_group that trains these tables"
            )

    def _gather(self, value: _Value) -> list[_Value]:
        workers = self._workers()
        if workers is None and self._has_peers():
            raise FailedPrecondition(
                f"the norm needs the gradients of all {self._client.replicas} replicas; call "
                "torch.distributed.init_process_group, or give the tables' optimizers a clipvalue"
            )
        values = [value] * (workers or 1)
        if len(values) > 1:
            dist.all_gather_object(values, value, self._process_group)
        return values

    def _take(self) -> dict[str, list[Any]]:
        gradients: dict[str, list[Any]] = {}
        for layer in self._layers:
            if features := layer.features():
                gradients.setdefault(layer.table.name, []).extend(features)
            layer.clear()
        return gradients

    def _send(self, gradients: Mapping[str, list[Any]]) -> None:
        if gradients or self._has_peers():
            rates = {g["table"]: g["lr"] for g in self.param_groups if g["table"] in gradients}
            update = self._client.update_async if self._overlap else self._client.update
            update(gradients, learning_rate=rates, step=self.steps + 1)
        self.steps += 1


class _Skipping(JoinHook):
    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer

    def main_hook(self) -> None:
        self._optimizer.skip()


def _gradients_in(module: torch.nn.Module | Iterable[torch.nn.Module]) -> list[Gradients]:
    models = [module] if isinstance(module, torch.nn.Module) else list(module)
    for model in models:
        if not isinstance(model, torch.nn.Module):
            raise InvalidArgument(
                f"embank.torch.Optimizer got a {type(model).__name__}; pass the model itself, not "
                "its parameters()"
            )
    modules = torch.nn.ModuleList(models).modules()
    if layers := [layer._gradients for layer in modules if isinstance(layer, Layer)]:
        return layers
    raise InvalidArgument(
        f"embank.torch.Optimizer found no table in {[type(model).__name__ for model in models]}; "
        "pass the model that has the layers from embank.torch, not its parameters()"
    )
