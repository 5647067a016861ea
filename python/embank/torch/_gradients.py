"""What backward passes leave for the next step."""

from __future__ import annotations

import threading
import warnings

import torch

from embank._values import Floats, Ids
from embank.bags import Bags
from embank.table import Table


class Gradients:
    """One layer's gradients, with a row for each id or bag that it looked up. Thread-safe.

    Attributes:
        parameter: Has no values of its own. Its `grad` holds the rows, so that GradScaler and the
            like find them in the optimizer's `param_groups`.
        claimed: An Optimizer will send them.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.parameter = torch.nn.Parameter(self._zeros(0))
        self.claimed = False
        self._lock = threading.Lock()
        self._keys: list[tuple[Ids | Bags, int]] = []
        self.clear()

    def add(self, keys: Ids | Bags, rows: torch.Tensor) -> None:
        if not self.claimed:
            warnings.warn(
                f"table {self.table.name!r} has gradients that nothing will apply; create an "
                "embank.torch.Optimizer(model), or give its layer freeze=True",
                stacklevel=1,
            )
        rows = rows.detach().cpu()
        with self._lock:
            joined = torch.cat([self._rows(), rows])
            self._keys.append((keys, len(rows)))
            self._hold(joined)

    def features(self) -> list[tuple[Ids | Bags, Floats]]:
        """As Client.update takes them. The arrays share the memory of `parameter.grad`."""
        with self._lock:
            parts = self._rows().split([count for _, count in self._keys])
            return [(keys, rows.numpy()) for (keys, _), rows in zip(self._keys, parts, strict=True)]

    def clear(self) -> None:
        with self._lock:
            self._keys = []
            # Not None, or GradScaler would complain of a worker that has nothing for this step.
            self._hold(self._zeros(0))

    def _rows(self) -> torch.Tensor:
        if self.parameter.grad is None:  # PyTorch's way of discarding gradients.
            self._keys = []
            return self._zeros(0)
        return self.parameter.grad.detach()

    def _hold(self, rows: torch.Tensor) -> None:
        self.parameter.grad = None
        self.parameter.data = self._zeros(1).expand_as(rows)
        self.parameter.grad = rows

    def _zeros(self, rows: int) -> torch.Tensor:
        return torch.zeros(rows, self.table.dim, dtype=torch.float32, device="cpu")
