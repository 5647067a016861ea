"""Checks tensors of ids and bags, in PyTorch's conventions and in TorchRec's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from embank._values import ID, Ids
from embank.errors import InvalidArgument


class Jagged(NamedTuple):
    """Bags as EmbeddingBag takes them with `include_last_offset`."""

    values: torch.Tensor
    offsets: torch.Tensor
    weights: torch.Tensor | None


def integers(owner: str, what: str, tensor: object) -> Ids:
    """A copy, since the caller may fill its tensor again before the step."""
    if not isinstance(tensor, torch.Tensor):
        fault = f"a {type(tensor).__name__}"
    elif tensor.is_nested or tensor.layout != torch.strided:
        fault = "a nested or sparse tensor"
    elif tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        fault = f"of type {tensor.dtype}"
    else:
        return tensor.numpy(force=True).astype(ID, order="C")
    raise InvalidArgument(f"{owner}: {what} is {fault}; pass a dense tensor of integers")


def bag_bounds(
    owner: str, shape: tuple[int, ...], offsets: object, include_last_offset: bool
) -> Ids:
    """Where each bag starts in the flattened input, and where the last one ends."""
    if len(shape) == 2 and offsets is None:
        return np.arange(shape[0] + 1, dtype=ID) * shape[1]
    if len(shape) != 1 or offsets is None:
        raise InvalidArgument(
            f"{owner}: input has shape {shape} and {'no ' * (offsets is None)}offsets; pass a 1-D "
            "input with offsets, or a 2-D input without"
        )
    given = integers(owner, "offsets", offsets)
    bounds = given.ravel() if include_last_offset else np.append(given, shape[0])
    ends = bounds[:1].tolist() + bounds[-1:].tolist()
    if given.ndim != 1 or ends != [0, shape[0]] or (bounds[1:] < bounds[:-1]).any():
        last = "end at" if include_last_offset else "stay within"
        raise InvalidArgument(
            f"{owner}: offsets is {np.array2string(given, threshold=12)}; with "
            f"include_last_offset={include_last_offset} it must be 1-D, start at 0, never fall, "
            f"and {last} the input's length of {shape[0]}"
        )
    return bounds


def is_jagged(given: object) -> bool:
    """Whether it is shaped like a JaggedTensor or a KeyedJaggedTensor."""
    return (
        not isinstance(given, torch.Tensor)
        and hasattr(given, "values")
        and (hasattr(given, "lengths") or hasattr(given, "offsets"))
    )


def jagged(given: Any) -> Jagged:
    offsets = _part(given, "offsets")
    if offsets is None:
        offsets = torch.nn.functional.pad(_part(given, "lengths").cumsum(0), (1, 0))
    # TorchRec's weights() fails where there are none.
    weights = _part(given, "weights_or_none" if hasattr(given, "weights_or_none") else "weights")
    return Jagged(_part(given, "values"), offsets, weights)


def by_feature(batch: Any) -> Mapping[str, Any]:
    """A KeyedJaggedTensor has all bags of its first key, then all of the second, and so on."""
    if not (is_jagged(batch) and hasattr(batch, "keys")):
        if isinstance(batch, Mapping):
            return batch
        raise InvalidArgument(
            f"the batch is a {type(batch).__name__}; pass a dict of features, or an object with "
            "keys(), values() and lengths() or offsets(), as a KeyedJaggedTensor has"
        )
    if _part(batch, "variable_stride_per_key"):
        raise InvalidArgument(
            "the batch has variable_stride_per_key, which Embank lacks; pass its to_dict()"
        )
    keys = list(_part(batch, "keys"))
    values, offsets, weights = jagged(batch)
    bounds = torch.from_numpy(bag_bounds("the batch", tuple(values.shape), offsets, True))
    if not keys or (len(bounds) - 1) % len(keys):
        raise InvalidArgument(
            f"the batch has {len(bounds) - 1} bags for the keys {keys}; give each key as many"
        )
    if weights is not None and weights.shape != values.shape:
        raise InvalidArgument(
            f"the batch has weights of shape {tuple(weights.shape)}; give one for each of its "
            f"{len(values)} values"
        )
    stride = (len(bounds) - 1) // len(keys)
    features = {}
    for index, key in enumerate(keys):
        own = bounds[index * stride : (index + 1) * stride + 1]
        run = slice(int(own[0]), int(own[-1]))
        features[key] = Jagged(values[run], own - own[0], None if weights is None else weights[run])
    return features


def _part(given: object, name: str) -> Any:
    """What a method returns or an attribute holds; None if there is neither."""
    part = getattr(given, name, None)
    return part() if callable(part) else part
