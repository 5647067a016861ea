"""The JAX backend. A jitted step reaches the server through callbacks."""

from __future__ import annotations

from typing import Any

import jax
import keras
from jax.experimental.sparse import JAXSparse

from embank.jax import _callbacks
from embank.keras._backend import Backend, Tensor
from embank.table import Table


class Jax(Backend):
    supports_jit = True

    on_host = staticmethod(_callbacks.on_host)
    tie = staticmethod(_callbacks.tie)
    broadcast = staticmethod(_callbacks.broadcast)
    process_count = staticmethod(jax.process_count)
    rank = staticmethod(jax.process_index)

    def prepare(self, table: Table) -> None:
        _callbacks.check_client(table)
        super().prepare(table)

    def keep_wide_ids(self) -> None:
        if hasattr(keras.config, "set_x64_mode"):
            super().keep_wide_ids()
        else:
            jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]

    def apply(
        self, optimizer: Any, gradients: list[Tensor], variables: list[Any], after: Tensor
    ) -> None:
        if not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            optimizer.apply(gradients, variables)
            return
        # Its `apply` assigns inside the branches of a condition, which jit does not allow.
        state = [one.value for one in optimizer.variables]
        values, state = optimizer.stateless_apply(state, gradients, [v.value for v in variables])
        for one, value in zip([*variables, *optimizer.variables], [*values, *state], strict=True):
            one.assign(value)

    def kind(self, tensor: Tensor) -> str:
        return "sparse" if isinstance(tensor, JAXSparse) else super().kind(tensor)
