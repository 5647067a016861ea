"""Moves rows between the client's arrays and the device that the model runs on."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from embank._values import Floats


def to_device(rows: Floats, device: torch.device) -> torch.Tensor:
    """Does not wait for a GPU. PyTorch keeps the pinned copy until the transfer is over."""
    tensor = torch.from_numpy(rows)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_host(tensors: Sequence[torch.Tensor]) -> list[Floats]:
    """Starts all transfers, and then waits once for each GPU. A CPU tensor is not copied."""
    copies = [_start_copy(tensor) if tensor.is_cuda else tensor.cpu() for tensor in tensors]
    for device in {tensor.device for tensor in tensors if tensor.is_cuda}:
        torch.cuda.current_stream(device).synchronize()
    return [copy.numpy() for copy in copies]


def await_arrival(tensor: torch.Tensor) -> None:
    """For a CPU tensor that PyTorch may be copying from some GPU, which it would have pinned."""
    if tensor.is_cpu and torch.cuda.is_initialized() and tensor.is_pinned():
        is_in_use = torch._C._cuda_hasPrimaryContext  # type: ignore[attr-defined]
        for index in filter(is_in_use, range(torch.cuda.device_count())):
            torch.cuda.current_stream(index).synchronize()


def _start_copy(tensor: torch.Tensor) -> torch.Tensor:
    pinned = torch.empty_like(tensor, device="cpu", pin_memory=True)
    return pinned.copy_(tensor, non_blocking=True)
