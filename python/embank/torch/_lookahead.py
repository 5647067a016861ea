"""Starts each batch's lookups before the model asks for them."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar, cast

import torch

from embank.errors import InvalidArgument
from embank.torch._fetch import Feature, Started, features_of

_Batch = TypeVar("_Batch")


class Lookahead(Generic[_Batch]):
    """Yields a loader's batches, each with its lookups already under way.

    They start when the loop asks for the batch, so they follow the step before it. They run while
    the batch after it is loaded, and while the model does whatever comes before its layers. A layer
    that is then called with other ids looks those up as usual.
    """

    def __init__(
        self, loader: Iterable[_Batch], inputs: Mapping[torch.nn.Module, Callable[[_Batch], Any]]
    ) -> None:
        """
        Args:
            loader: It is read one batch ahead.
            inputs: For each layer or collection, a function from a batch to its argument, or to a
                tuple of its arguments.
        """
        for module in inputs:
            if not hasattr(module, "_requests"):
                raise InvalidArgument(
                    f"Lookahead got a {type(module).__name__} in its inputs; name the layers and "
                    "collections from embank.torch, or those that offload left in the model"
                )
        self.loader = loader
        self._position: Any = None  # The loader's state after the batch that the loop has.
        self._inputs: dict[Any, Callable[[_Batch], Any]] = dict(inputs)

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[_Batch]:
        prepared = ((batch, self._calls(batch)) for batch in self.loader)
        following = next(prepared, None)
        while following is not None:
            batch, calls = following
            lookups = [Started(features) for features in calls]
            try:
                with contextlib.suppress(AttributeError):  # Accelerate's has it, and no state.
                    self._position = copy.deepcopy(cast("Any", self.loader).state_dict())
                following = next(prepared, None)
                yield batch
            finally:
                self._position = None
                for lookup in lookups:
                    lookup.abandon()

    def __getattr__(self, name: str) -> Any:
        """It has the loader's `load_state_dict`, and its `state_dict` from before reading ahead."""
        if name not in ("state_dict", "load_state_dict"):
            raise AttributeError(f"'Lookahead' object has no attribute {name!r}")
        method, position = getattr(self.loader, name), self._position
        return method if name == "load_state_dict" or position is None else lambda: position

    def _calls(self, batch: _Batch) -> list[list[Feature]]:
        calls = []
        for module, select in self._inputs.items():
            given = select(batch)
            arguments = given if isinstance(given, tuple) else (given,)
            calls.append(features_of(module._requests(*arguments)))
        return calls
