"""The processes that train the same tables."""

from __future__ import annotations

import dataclasses
from typing import TypeVar

import torch
import torch.distributed as dist

from embank.client import Client
from embank.errors import FailedPrecondition, InvalidArgument

_Value = TypeVar("_Value")


def world_size(group: dist.ProcessGroup | None = None) -> int | None:
    """None unless torch.distributed is running."""
    return dist.get_world_size(group) if dist.is_available() and dist.is_initialized() else None


@dataclasses.dataclass
class Workers:
    """How one Optimizer works with those of the other processes.

    Attributes:
        share_overflow: If GradScaler finds an overflow on one worker, all skip the step.
        have_started: A forward pass has asked for the gradients of one of the tables.
    """

    client: Client
    asynchronous: bool
    group: dist.ProcessGroup | None
    share_overflow: bool
    have_started: bool = False

    @property
    def are_synchronous(self) -> bool:
        return (self.client.replicas or 1) > 1

    @property
    def are_several(self) -> bool:
        return self.are_synchronous or (world_size(self.group) or 1) > 1

    @property
    def device(self) -> torch.device:
        """One whose tensors the group can exchange. NCCL takes none from the CPU."""
        backends = dist.get_backend_config(self.group)
        return torch.device("cuda" if "cuda:" in backends and "cpu:" not in backends else "cpu")

    def check(self) -> None:
        workers, replicas = world_size(self.group), self.client.replicas
        if replicas is None:
            if (workers or 1) > 1 and not self.asynchronous:
                raise InvalidArgument(
                    f"torch.distributed has {workers} workers, so choose how they update the "
                    f"tables: together, with embank.connect(replica=rank, replicas={workers}, "
                    "reduction='mean'), or each on its own, with Optimizer(asynchronous=True)"
                )
        elif self.asynchronous:
            raise InvalidArgument(
                f"asynchronous is True, but the client is one of {replicas} synchronous replicas; "
                "leave out the one or the other"
            )
        elif workers not in (None, replicas):
            raise InvalidArgument(
                f"the client has replicas={replicas}, but torch.distributed has {workers} "
                "workers; make them agree, or pass the process_group that trains these tables"
            )

    def gather(self, value: _Value) -> list[_Value]:
        """Every worker's value, in order of rank. All of them must call it."""
        workers = world_size(self.group)
        if workers is None and self.are_synchronous:
            raise FailedPrecondition(
                f"this needs the gradients of all {self.client.replicas} replicas; call "
                "torch.distributed.init_process_group, or give the tables' optimizers a clipvalue"
            )
        values = [value] * (workers or 1)
        if len(values) > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def rank(self) -> int:
        return dist.get_rank(self.group)

    def spread_overflow(self, found: torch.Tensor) -> None:
        if self.share_overflow and (world_size(self.group) or 1) > 1:
            shared = found.to(self.device) if found.is_cpu else found
            dist.all_reduce(shared, dist.ReduceOp.MAX, self.group)
            found.copy_(shared)
