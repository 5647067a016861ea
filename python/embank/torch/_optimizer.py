"""Sends the gradients of a model's layers to the server."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join, Joinable, JoinHook

from embank._versions import warn_if_trained
from embank.errors import InvalidArgument
from embank.torch import _optimizer_state
from embank.torch._devices import to_host
from embank.torch._fetch import client_of, restart_lookups
from embank.torch._grad import norm_of, plain
from embank.torch._gradients import Gradient, sums_of
from embank.torch._layers import Layer, tie
from embank.torch._rates import Rate
from embank.torch._weight import Weight
from embank.torch._workers import Workers


class Optimizer(torch.optim.Optimizer, Joinable):
    """Steps every table that a model's layers read, each by the rule that it was created with.

    There is a parameter group for each table, with its name as "table" and its rate as "lr". The
    groups of `dense` come before them.

    Attributes:
        steps: The number of the last step. It starts at the highest that the tables have seen.
    """

    def __init__(
        self,
        module: torch.nn.Module | Iterable[torch.nn.Module],
        *,
        dense: torch.optim.Optimizer | None = None,
        lr: float | Mapping[str, float] | None = None,
        asynchronous: bool = False,
        overlap: bool = False,
        warm_start: bool = False,
        process_group: dist.ProcessGroup | None = None,
    ) -> None:
        """
        Args:
            module: A model, or several. Their tables need the same client.
            dense: The optimizer of the other parameters, which this one then steps and saves too.
            lr: One rate for all tables, or rates by name. By default each table's own.
            asynchronous: Each worker's gradients make a step of their own, as they arrive. Under
                torch.distributed, either this or a client with `replicas` is required.
            overlap: step() returns without waiting, and the next lookup waits instead.
            warm_start: The tables are meant to have been trained before. Otherwise the first step
                warns of that, unless saved state has been loaded.
            process_group: The workers that train these tables. By default all.
        """
        layers = _layers_in(module)
        if isinstance(dense, Optimizer) or not isinstance(dense, torch.optim.Optimizer | None):
            raise InvalidArgument(
                f"dense is a {type(dense).__name__}; pass an optimizer from torch.optim, such as "
                "torch.optim.Adam(model.parameters())"
            )
        if isinstance(dense, torch.optim.LBFGS):
            raise InvalidArgument(
                "dense is an LBFGS, whose many backward passes for one step would add up in the "
                "tables; use another optimizer"
            )
        self.dense = dense
        self._client = client_of((layer.table for layer in layers), "Optimizer")
        self._overlap = overlap
        self._workers = Workers(self._client, asynchronous, process_group, dense is not None)
        self._workers.check()
        given = _given_rates(list(dict.fromkeys(layer.table.name for layer in layers)), lr)
        tie(layers)
        weights = {layer.table.name: layer.weight for layer in layers}
        self._rates = [Rate(weight, given.get(name)) for name, weight in weights.items()]
        self._accumulators = [weight.accumulator for weight in weights.values()]
        for place, layer in enumerate(layers):
            layer._place = place
        for rate, accumulator in zip(self._rates, self._accumulators, strict=True):
            accumulator.workers = self._workers
            accumulator.sums_duplicates = rate.rule.sum_duplicates
        self.steps = max(rate.updates for rate in self._rates)
        # An asynchronous worker cannot tell an earlier run from the other workers.
        self._trained_before = [
            rate.table
            for rate in self._rates
            if rate.was_trained and not (warm_start or asynchronous)
        ]
        # GradScaler then calls step() after an overflow too, when other replicas may be waiting.
        # With `dense`, all workers skip that step, and trainers can unscale in order to clip.
        self._step_supports_amp_scaling = dense is None
        torch.optim.Optimizer.__init__(self, [rate.group for rate in self._rates], {})
        Joinable.__init__(self)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        dense = [] if self.dense is None else self.dense.param_groups
        return dense + [rate.group for rate in self._rates]

    @param_groups.setter
    def param_groups(self, groups: list[dict[str, Any]]) -> None:
        if groups:  # The base class starts with none.
            raise InvalidArgument("param_groups cannot be replaced; change the groups in place")

    @property
    def state(self) -> defaultdict[torch.Tensor, Any]:
        """That of `dense`. The tables' is on the server."""
        return defaultdict(dict) if self.dense is None else self.dense.state

    @state.setter
    def state(self, state: defaultdict[torch.Tensor, Any]) -> None:
        if state and self.dense is not None:
            self.dense.state = state

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Sends all gradients as one update, and forgets them whether or not that succeeds.

        Then it steps `dense`. A synchronous replica waits for the others, and takes part even if
        it has no gradients.
        """
        self._workers.check()
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if self._has_only_placeholders():
            self._take()
        else:
            Join.notify_join_context(self)
            if getattr(self, "found_inf", False):
                self.skip()
                return loss
            self._step_tables()
        if self.dense is not None:
            self.dense.step()
        return loss

    def skip(self) -> None:
        """Drops the tables' gradients in place of a step. Other replicas take theirs without."""
        self._take()
        if self._workers.are_synchronous:
            self._send({}, {})

    def zero_grad(self, set_to_none: bool = True) -> None:
        """After a backward pass that no step has followed, this is `skip` too."""
        if any(accumulator.is_unsent for accumulator in self._accumulators):
            self.skip()
        for accumulator in self._accumulators:
            if set_to_none:
                accumulator.drop()
            else:
                accumulator.gradient.zero()
        if self.dense is not None:
            self.dense.zero_grad(set_to_none)

    @torch.no_grad()
    def clip_grad_norm_(
        self,
        parameters: torch.Tensor | Iterable[torch.Tensor],
        max_norm: float,
        norm_type: float = 2.0,
    ) -> torch.Tensor:
        """torch.nn.utils.clip_grad_norm_ on these dense parameters together with the tables.

        Under torch.distributed every worker must call it, and all get the same norm. They exchange
        the gradients of all tables at once, where PyTorch's function does so table by table.
        """
        given = [parameters] if isinstance(parameters, torch.Tensor) else parameters
        dense = [one for one in given if not isinstance(one, Weight)]
        gradients = [accumulator.gradient for accumulator in self._accumulators]
        sums_of(gradients)
        dense_norm = torch.nn.utils.get_total_norm(
            [one.grad for one in dense if one.grad is not None], norm_type
        )
        norms = [plain(dense_norm), norm_of(gradients, norm_type)]
        norm = torch.nn.utils.get_total_norm(norms, norm_type)
        # A NaN must not spread to gradients that GradScaler has already found to be finite.
        limited = norm.nan_to_num(nan=math.inf, posinf=math.inf)
        for some in (dense, [rate.weight for rate in self._rates]):
            torch.nn.utils.clip_grads_with_norm_(some, max_norm, limited)
        return norm

    def state_dict(self) -> dict[str, Any]:
        """The rates, the steps and the state of `dense`. `save` stores it with the tables."""
        return _optimizer_state.pack(self.dense, self._rates, self.steps)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Raises FailedPrecondition unless each table is as it was when this was saved."""
        self.steps = _optimizer_state.unpack(state_dict, self.dense, self._rates)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds it to `dense`."""
        if any(param_group is rate.group for rate in self._rates):
            return
        if self.dense is None:
            raise InvalidArgument(
                "embank.torch.Optimizer takes no further parameters; give dense ones to an "
                "optimizer from torch.optim, which may be its `dense`"
            )
        self.dense.add_param_group(param_group)

    def join_hook(self, **_: Any) -> JoinHook:
        """In `Join([ddp_model, optimizer])`, a worker that has run out of data skips each step."""
        return _Skipping(self)

    @property
    def join_device(self) -> torch.device:
        return self._workers.device

    @property
    def join_process_group(self) -> Any:
        return self._workers.group or dist.group.WORLD

    def _has_only_placeholders(self) -> bool:
        """torch.distributed.checkpoint steps on zeros at rate 0, to have the state created."""
        return any(one.is_placeholder for one in self._accumulators) and not any(
            group["lr"] for group in self.param_groups
        )

    def _take(self) -> list[Gradient]:
        return [accumulator.take() for accumulator in self._accumulators]

    def _step_tables(self) -> None:
        if self._trained_before:
            trained, self._trained_before = self._trained_before, []
            warn_if_trained(trained, "call embank.torch.resume")
        taken = self._take()
        try:
            gradients = _as_update(taken, getattr(self, "grad_scale", None))
            rates = {
                rate.table.name: rate.at(self.steps + 1)
                for rate in self._rates
                if rate.table.name in gradients
            }
        except InvalidArgument:
            self.skip()
            raise
        self._send(gradients, {name: rate for name, rate in rates.items() if rate is not None})
        if not self._workers.are_synchronous:
            for rate, gradient in zip(self._rates, taken, strict=True):
                rate.updates += gradient.is_zeroed and rate.table.name not in gradients

    def _send(self, gradients: Mapping[str, list[Any]], rates: Mapping[str, float]) -> None:
        is_round = self._workers.are_synchronous
        if gradients or is_round:
            update = self._client.update_async if self._overlap else self._client.update
            update(gradients, learning_rate=rates, step=self.steps + 1)
            restart_lookups(self._client)
        self.steps += 1
        for rate in self._rates:
            # Another replica may have had a gradient for it, and all must agree on the count.
            rate.updates += rate.table.name in gradients or (
                is_round and rate.counts_steps and rate.table.step == self.steps
            )


class _Skipping(JoinHook):
    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer

    def main_hook(self) -> None:
        self._optimizer.skip()


def _as_update(gradients: Sequence[Gradient], scale: torch.Tensor | None) -> dict[str, list[Any]]:
    """As Client.update takes them, without GradScaler's scale."""
    pieces = [(one.owner.table.name, piece) for one in gradients for piece in one.pieces()]
    arrays = to_host([piece.rows for _, piece in pieces])
    update: dict[str, list[Any]] = {}
    for (name, piece), rows in zip(pieces, arrays, strict=True):
        if scale is not None:
            rows *= 1 / float(scale)
        if not np.isfinite(rows).all():
            raise InvalidArgument(
                f"table {name!r} has gradients that are NaN or infinite, so none were sent; "
                "lower the learning rate, or use a GradScaler, which skips such steps"
            )
        update.setdefault(name, []).append((piece.keys, rows))
    return update


def _given_rates(names: list[str], lr: float | Mapping[str, float] | None) -> dict[str, float]:
    if lr is None:
        return {}
    given = dict(lr) if isinstance(lr, Mapping) else dict.fromkeys(names, lr)
    for name, rate in given.items():
        if name not in names:
            raise InvalidArgument(f"lr names table {name!r}; use {names}")
        if not 0 <= rate < math.inf:
            raise InvalidArgument(f"table {name!r}: lr is {rate}; give zero or more")
    return given


def _layers_in(module: torch.nn.Module | Iterable[torch.nn.Module]) -> list[Layer]:
    models = [module] if isinstance(module, torch.nn.Module) else list(module)
    for model in models:
        if not isinstance(model, torch.nn.Module):
            raise InvalidArgument(
                f"embank.torch.Optimizer got a {type(model).__name__}; pass the model itself, not "
                "its parameters()"
            )
    modules = torch.nn.ModuleList(models).modules()
    if layers := [layer for layer in modules if isinstance(layer, Layer)]:
        return layers
    raise InvalidArgument(
        f"embank.torch.Optimizer found no table in {[type(model).__name__ for model in models]}; "
        "pass the model that has the layers from embank.torch, not its parameters()"
    )
