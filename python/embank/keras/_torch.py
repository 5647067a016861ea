"""The PyTorch backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import torch
import torch.distributed as dist
from keras import ops
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from embank.keras._backend import Backend, Spec, Tensor


class Torch(Backend):
    def on_host(
        self,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence[Tensor],
        outputs: Sequence[Spec],
        *,
        is_needed: bool = False,
    ) -> list[Tensor]:
        if in_symbolic_scope():  # Keras finds shapes out by calling layers on made-up ids.
            return [ops.zeros(*spec) for spec in outputs]
        results = function(*(ops.convert_to_tensor(one).numpy(force=True) for one in inputs))
        return [
            ops.convert_to_tensor(np.asarray(result, dtype), dtype)
            for result, (_, dtype) in zip(results, outputs, strict=True)
        ]

    def tie(
        self,
        value: Tensor,
        source: Tensor,
        backward: Callable[..., Tensor],
        saved: Sequence[Tensor],
    ) -> Tensor:
        if not (source.requires_grad and torch.is_grad_enabled()):
            return value
        # Copies, since the caller may fill its tensors again before the backward pass.
        copies = [tensor.detach().clone() for tensor in saved]
        return _Tie.apply(source, value, lambda g: backward(g, *copies))  # type: ignore[no-untyped-call]

    def list_weights(self, layer: Any) -> None:
        for module in list(layer.modules()):
            if isinstance(module, keras.Layer):
                module._track_variables()  # Each lists those of all layers inside it.

    def process_count(self) -> int:
        return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1

    def rank(self) -> int:
        return dist.get_rank() if self.process_count() > 1 else 0

    def broadcast(self, value: object) -> object:
        return self.gather(value)[0]

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.process_count()
        if len(values) > 1:
            dist.all_gather_object(values, value)
        return values

    def kind(self, tensor: Tensor) -> str:
        if isinstance(tensor, torch.Tensor) and tensor.layout != torch.strided:
            return "ragged" if tensor.is_nested else "sparse"
        return super().kind(tensor)


class _Tie(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, value: Tensor, backward: Any) -> Tensor:
        ctx.gradient_of_source = backward
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.gradient_of_source(gradient), None, None
