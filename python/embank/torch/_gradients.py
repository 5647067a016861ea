"""What backward passes leave for the next step."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Iterator, Sequence

import torch

from embank.table import Table
from embank.torch import _sums
from embank.torch._sums import Piece, Sum
from embank.torch._workers import Workers


class Gradient:
    """One table's gradient.

    It is kept as the pieces that the lookups left, which the server sums. They are summed here only
    for a program that looks at them, and that sum is sent only if the program has changed it.

    Attributes:
        exists: PyTorch's own layer would have a `grad` that is not None.
        is_zeroed: It was set to zero in place. Adam counts a step for such a gradient.
    """

    def __init__(self, owner: Accumulator) -> None:
        self.owner = owner
        self.exists = False
        self.is_zeroed = False
        self._pieces: list[Piece] = []
        self._sum: Sum | None = None
        self._unchanged: torch.Tensor | None = None  # The sum's rows, as the pieces give them.

    @property
    def has_rows(self) -> bool:
        return bool(self._pieces) or self._sum is not None

    def add(self, pieces: Sequence[Piece]) -> None:
        self._pieces = [*self.pieces(), *pieces]
        self._sum = self._unchanged = None
        self.exists = True

    def zero(self) -> None:
        self._pieces, self._sum, self._unchanged = [], None, None
        self.is_zeroed = self.exists

    def pieces(self) -> list[Piece]:
        """What this worker has to send."""
        total, unchanged = self._sum, self._unchanged
        if total is None or (unchanged is not None and torch.equal(total.rows, unchanged)):
            return sorted(self._pieces, key=lambda piece: piece.place)
        piece = total.as_piece(with_repeats=self.owner.sums_duplicates)
        return [piece] if total.counts.any() else []

    def tensors(self) -> list[torch.Tensor]:
        """To scale the gradient is to scale each of these."""
        # A table may have been given ids on several devices.
        self._pieces = [one._replace(rows=one.rows.to(self.owner.device)) for one in self._pieces]
        cached = [None if self._sum is None else self._sum.rows, self._unchanged]
        return [piece.rows for piece in self._pieces] + [one for one in cached if one is not None]

    def sum(self) -> Sum:
        return sums_of([self])[0]

    def with_rows(self, rows: torch.Tensor) -> Gradient:
        """Another gradient for the same ids."""
        other = Gradient(self.owner)
        other._sum = self.sum()._replace(rows=rows)
        other.exists, other.is_zeroed = self.exists, self.is_zeroed
        return other


def sums_of(gradients: Sequence[Gradient]) -> list[Sum]:
    """Synchronous replicas get the gradients of the round, so all of them must call it."""
    if lacking := [gradient for gradient in gradients if gradient._sum is None]:
        sums = [_sums.of_pieces(g.owner.table, g.pieces(), g.owner.device) for g in lacking]
        if (workers := lacking[0].owner.workers) is not None and workers.are_synchronous:
            sums = _sums.of_replicas(sums, workers)
        for gradient, total in zip(lacking, sums, strict=True):
            gradient._sum, gradient._unchanged = total, total.rows.clone()
    return [gradient._sum for gradient in gradients if gradient._sum is not None]


class Accumulator:
    """Gathers a table's gradient from one step to the next. Backward passes may run on any thread.

    Attributes:
        device: That of the last input.
        workers: Those of the Optimizer that sends the gradient; None until there is one.
        sums_duplicates: The setting of the table's optimizer.
        is_expected: A forward pass has asked for a gradient.
        is_unsent: There was a backward pass since the last step, though its rows may be dropped.
        is_placeholder: Zeros were assigned in place of a backward pass.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.device = torch.device("cpu")
        self.workers: Workers | None = None
        self.sums_duplicates = True
        self.gradient = Gradient(self)
        self.is_expected = self.is_unsent = self.is_placeholder = False
        self._lock = threading.Lock()
        self._offered: dict[int, list[Piece]] = {}  # By backward pass.

    def expect(self, device: torch.device) -> None:
        self.device, self.is_expected = device, True
        if self.workers is not None:
            self.workers.have_started = True

    def offer(self, piece: Piece) -> None:
        """A backward pass with `inputs=` may compute a piece that it must not accumulate."""
        with self._lock:
            self._offered.setdefault(torch._C._current_graph_task_id(), []).append(piece)

    def accept(self, weight: torch.Tensor) -> None:
        """The hook for when the running backward pass accumulates into the table's Weight."""
        with self._lock:
            pieces = self._offered.pop(torch._C._current_graph_task_id(), None)
            if not pieces or not weight.requires_grad:  # Frozen since the forward pass.
                return
            self.gradient.add(pieces)
            self.is_unsent, self.is_placeholder = True, False
        if self.workers is None:
            warnings.warn(
                f"table {self.table.name!r} has gradients that nothing will apply; create an "
                "embank.torch.Optimizer(model), or give its layer freeze=True",
                stacklevel=1,
            )

    @contextlib.contextmanager
    def capturing(self) -> Iterator[Gradient]:
        """For torch.autograd.grad, which accumulates nothing: gathers what is offered meanwhile."""
        captured, earlier = Gradient(self), set(self._offered)
        yield captured
        with self._lock:
            for task in self._offered.keys() - earlier:
                captured.add(self._offered.pop(task))

    def drop(self) -> None:
        with self._lock:
            self.gradient = Gradient(self)
            self.is_expected = self.is_placeholder = False

    def take(self) -> Gradient:
        """Returns the gradient, and leaves one with no rows."""
        with self._lock:
            taken, self.gradient = self.gradient, Gradient(self)
            self.gradient.exists = taken.exists
            self.gradient.is_zeroed = taken.is_zeroed and not taken.has_rows
            self.is_expected = self.is_unsent = self.is_placeholder = False
            self._offered.clear()
        return taken
