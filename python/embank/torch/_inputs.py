"""Checks tensors of ids and bags, in PyTorch's conventions and in TorchRec's.

Only `bag_bounds` reads values, so torch.compile can trace the rest.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from embank._values import ID, Ids
from embank.errors import InvalidArgument


class Jagged(NamedTuple):
    """Some of the bags that EmbeddingBag's arguments describe.

    Attributes:
        has_last_offset: As EmbeddingBag's `include_last_offset`.
        first: The first bag that is meant, since a batch may hold the bags of many features.
        bags: How many are meant; None for all.
    """

    ids: torch.Tensor
    offsets: torch.Tensor | None = None
    weights: torch.Tensor | None = None
    has_last_offset: bool = False
    first: int = 0
    bags: int | None = None

    def bag_count(self) -> int:
        if self.bags is not None:
            return self.bags
        if self.offsets is None:
            return self.ids.shape[0]
        return self.offsets.shape[0] - int(self.has_last_offset)

    def alone(self) -> Jagged:
        """The same bags without the others, as flat ids and offsets that include the last."""
        ids, offsets = self.ids.reshape(-1), self.offsets
        weights = None if self.weights is None else self.weights.reshape(-1)
        if offsets is None:
            offsets = torch.arange(self.bag_count() + 1, device=ids.device) * self.ids.shape[1]
        elif not self.has_last_offset:
            offsets = torch.cat([offsets, offsets.new_full((1,), ids.shape[0])])
        elif self.bags is not None:
            offsets = offsets[self.first : self.first + self.bags + 1]
            places = torch.arange(offsets[0].item(), offsets[-1].item(), device=ids.device)
            ids, weights = ids[places], None if weights is None else weights[places]
            offsets = offsets - offsets[0]
        return Jagged(ids, offsets, weights, True)


def check_integers(owner: str, what: str, tensor: object) -> None:
    if not isinstance(tensor, torch.Tensor):
        fault = f"a {type(tensor).__name__}"
    elif tensor.is_nested or tensor.layout != torch.strided:
        fault = "a nested or sparse tensor"
    elif tensor.dtype.is_floating_point or tensor.dtype.is_complex or tensor.dtype == torch.bool:
        fault = f"of type {tensor.dtype}"
    else:
        return
    raise InvalidArgument(f"{owner}: {what} is {fault}; pass a dense tensor of integers")


def check_bags(owner: str, bags: Jagged) -> None:
    """All but the values of the offsets."""
    ids, offsets, weights = bags.ids, bags.offsets, bags.weights
    check_integers(owner, "input", ids)
    if ids.dim() != (2 if offsets is None else 1):
        raise InvalidArgument(
            f"{owner}: input has shape {tuple(ids.shape)} and {'no ' * (offsets is None)}offsets; "
            "pass a 1-D input with offsets, or a 2-D input without"
        )
    if offsets is not None:
        check_integers(owner, "offsets", offsets)
        if offsets.dim() != 1:
            raise InvalidArgument(
                f"{owner}: offsets has shape {tuple(offsets.shape)}; it must be 1-D"
            )
    if weights is None:
        return
    if not isinstance(weights, torch.Tensor):
        fault = f"are a {type(weights).__name__}; pass a tensor of floats"
    elif not weights.is_floating_point():
        fault = f"are of type {weights.dtype}; pass a tensor of floats"
    elif weights.shape != ids.shape:
        fault = f"have shape {tuple(weights.shape)}; give them the input's, {tuple(ids.shape)}"
    else:
        return
    raise InvalidArgument(f"{owner}: per_sample_weights {fault}")


def bag_bounds(owner: str, bags: Jagged) -> Ids:
    """Where each bag starts in the flattened input, and where the last one ends."""
    shape = bags.ids.shape
    if bags.offsets is None:
        return np.arange(shape[0] + 1, dtype=ID) * shape[1]
    given = bags.offsets.numpy(force=True).astype(ID)
    bounds = given if bags.has_last_offset else np.append(given, shape[0])
    ends = bounds[:1].tolist() + bounds[-1:].tolist()
    if ends != [0, shape[0]] or (bounds[1:] < bounds[:-1]).any():
        last = "end at" if bags.has_last_offset else "stay within"
        raise InvalidArgument(
            f"{owner}: offsets is {np.array2string(given, threshold=12)}; with "
            f"include_last_offset={bags.has_last_offset} it must start at 0, never fall, and "
            f"{last} the input's length of {shape[0]}"
        )
    return bounds


def by_feature(batch: Any) -> Mapping[str, Any]:
    """A KeyedJaggedTensor has all bags of its first key, then all of the second, and so on."""
    if not (_is_jagged(batch) and hasattr(batch, "keys")):
        if isinstance(batch, Mapping):
            return batch
        raise InvalidArgument(
            f"the batch is a {type(batch).__name__}; pass a dict of features, or an object with "
            "keys(), values() and lengths() or offsets(), as a KeyedJaggedTensor has"
        )
    keys, whole = list(_part(batch, "keys")), _jagged(batch)
    if whole.weights is not None and whole.weights.shape != whole.ids.shape:
        raise InvalidArgument(
            f"the batch has weights of shape {tuple(whole.weights.shape)}; give one for each of "
            f"its {len(whole.ids)} values"
        )
    check_bags("the batch", whole)
    bags = whole.bag_count()
    if _part(batch, "variable_stride_per_key"):
        strides = list(_part(batch, "stride_per_key"))
    else:
        strides = [bags // len(keys) for _ in keys]
    if sum(strides) != bags:
        raise InvalidArgument(
            f"the batch has {bags} bags for the keys {keys}; give each key as many"
        )
    features, first = {}, 0
    for key, stride in zip(keys, strides, strict=True):
        features[key] = Jagged(whole.ids, whole.offsets, whole.weights, True, first, stride)
        first += stride
    return features


def feature_bags(features: Mapping[str, Any], name: str, include_last_offset: bool) -> Jagged:
    """One feature of what `by_feature` returned, checked by `check_bags`."""
    if name not in features:
        raise InvalidArgument(
            f"the batch has the features {list(features)}; add {[name]}, if need be as empty bags"
        )
    given, owner = features[name], f"feature {name!r}"
    if isinstance(given, Jagged):
        return given
    # A DataLoader turns tuples into lists.
    arguments = list(given) if isinstance(given, (tuple, list)) else [given]
    if not 1 <= len(arguments) <= 3:
        raise InvalidArgument(
            f"{owner}: got {len(arguments)} items; pass a 2-D tensor, (input, offsets) or "
            "(input, offsets, per_sample_weights)"
        )
    ids, offsets, weights = arguments[0], *[*arguments, None, None][1:3]
    bags = _jagged(ids) if _is_jagged(ids) else Jagged(ids, offsets, weights, include_last_offset)
    check_bags(owner, bags)
    return bags


def restore_duplicates(
    batch: Any, names: list[str], pooled: list[torch.Tensor]
) -> list[torch.Tensor]:
    """A deduplicated batch has each distinct bag once, and says which one each example has."""
    inverse = _part(batch, "inverse_indices_or_none")
    if inverse is None:
        return pooled
    keys, indices = inverse
    return [
        rows.index_select(0, indices[keys.index(name)])
        for name, rows in zip(names, pooled, strict=True)
    ]


def _is_jagged(given: object) -> bool:
    """Whether it is shaped like a JaggedTensor or a KeyedJaggedTensor."""
    return (
        not isinstance(given, torch.Tensor)
        and hasattr(given, "values")
        and (hasattr(given, "lengths") or hasattr(given, "offsets"))
    )


def _jagged(given: Any) -> Jagged:
    offsets = _part(given, "offsets")
    if offsets is None:
        offsets = torch.nn.functional.pad(_part(given, "lengths").cumsum(0), (1, 0))
    # TorchRec's weights() fails where there are none.
    weights = _part(given, "weights_or_none" if hasattr(given, "weights_or_none") else "weights")
    return Jagged(_part(given, "values"), offsets, weights, True)


def _part(given: object, name: str) -> Any:
    """What a method returns or an attribute holds; None if there is neither."""
    part = getattr(given, name, None)
    return part() if callable(part) else part
