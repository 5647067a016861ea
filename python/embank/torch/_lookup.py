"""One call to the server, as one node of the autograd graph or of a compiled graph."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from embank.torch._devices import to_device
from embank.torch._fetch import Feature, Request, features_of, fetch
from embank.torch._inputs import Jagged
from embank.torch._sums import Piece
from embank.torch._weight import refuse_export

if TYPE_CHECKING:
    from embank.torch._layers import Layer

_COMBINERS = (None, "sum", "mean", "sqrtn")

# A custom op takes only tensors and numbers, so it knows a layer by its number.
_layers: weakref.WeakValueDictionary[int, Layer] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def register(layer: Layer) -> int:
    number = next(_numbers)
    _layers[number] = layer
    return number


def look_up(requests: Sequence[Request]) -> Sequence[Tensor]:
    """A float32 matrix for each request, on the device of its ids. They must have one client."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        refuse_export(requests[0].layer.table)
    records = [torch.is_grad_enabled() and not request.layer.freeze for request in requests]
    if torch.compiler.is_compiling():
        return _look_up_compiled(requests, records)
    if not any(records):
        return _forward(requests, features_of(requests), records)
    weights = [_link(request.layer) for request in requests]
    return _Lookup.apply(requests, records, *weights)  # type: ignore[no-any-return, no-untyped-call]


def _link(layer: Layer) -> Tensor | None:
    """What leads autograd to the table.

    The anchor ties a Weight on a GPU to the stream that moved it there. PyTorch warns of a gradient
    that comes to it from another stream, unless that goes by way of the anchor.
    """
    return layer._anchor if layer._anchor.is_cuda else layer._parameters["weight"]


def _forward(
    requests: Sequence[Request], features: Sequence[Feature], records: Sequence[bool]
) -> list[Tensor]:
    for request in requests:
        request.layer._moved.check()
    matrices = []
    for request, rows, record in zip(requests, fetch(features), records, strict=True):
        device = request.input.ids.device
        if record:
            request.layer.weight.accumulator.expect(device)
        matrices.append(to_device(rows, device))
    return matrices


def _backward(layer: Layer, feature: Feature, rows: Tensor) -> None:
    """Keeps a copy, since autograd may give the same tensor to others."""
    copy = rows.detach().clone(memory_format=torch.contiguous_format)
    if copy.is_cuda and copy.device != layer._anchor.device:
        # Autograd has the caller's stream wait for this one only if it feeds a parameter there.
        torch.cuda.current_stream(copy.device).synchronize()
    layer.weight.accumulator.offer(Piece(layer._place, feature.written, copy))


def _prepare_backward(ctx: Any, matrices: Sequence[Tensor], records: Sequence[bool]) -> None:
    # An output that the loss never used must not count as an update of its rows.
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(
        *(rows for rows, record in zip(matrices, records, strict=True) if not record)
    )


class _Lookup(torch.autograd.Function):
    """Outside torch.compile. Unlike the ops, it converts the ids once for both passes."""

    @staticmethod
    def forward(
        ctx: Any, requests: Sequence[Request], records: Sequence[bool], *_: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.layers, ctx.features = [request.layer for request in requests], features_of(requests)
        matrices = _forward(requests, ctx.features, records)
        _prepare_backward(ctx, matrices, records)
        return tuple(matrices)

    @staticmethod
    def backward(ctx: Any, *matrices: Tensor | None) -> tuple[Tensor | None, ...]:
        gradients: list[Tensor | None] = []
        for layer, feature, rows in zip(ctx.layers, ctx.features, matrices, strict=True):
            if rows is not None:
                _backward(layer, feature, rows)
            zero = layer._anchor.detach() if layer._anchor.is_cuda else layer.weight.nothing
            gradients.append(None if rows is None else zero)
        return None, None, *gradients


def _look_up_compiled(requests: Sequence[Request], records: list[bool]) -> list[Tensor]:
    tensors: list[Tensor] = []
    settings: list[int] = []
    for layer, _, given, combiner in requests:
        parts = [given.ids, given.offsets, given.weights]
        tensors += [given.ids if part is None else part.detach() for part in parts]
        settings += [layer._number, _COMBINERS.index(combiner), int(given.has_last_offset)]
        settings += [int(given.offsets is not None), int(given.weights is not None), given.first]
        settings += [0 if combiner is None else given.bag_count()]
    anchors = [request.layer._anchor for request in requests]
    if not any(records):
        anchors = []
    matrices: list[Tensor] = torch.ops.embank.lookup(anchors, tensors, settings, records)
    return matrices


_TENSORS, _SETTINGS = 3, 7  # For each request.


def _requests(tensors: Sequence[Tensor], settings: Sequence[int]) -> list[Request]:
    """What `_look_up_compiled` was given."""
    requests = []
    for index in range(len(tensors) // _TENSORS):
        ids, offsets, weights = tensors[index * _TENSORS :][:_TENSORS]
        own = settings[index * _SETTINGS :][:_SETTINGS]
        number, combiner, has_last_offset, has_offsets, has_weights, first, bags = own
        given = Jagged(
            ids,
            offsets if has_offsets else None,
            weights if has_weights else None,
            bool(has_last_offset),
            first,
            bags,
        )
        layer = _layers[int(number)]
        requests.append(Request(layer, layer._owner, given, _COMBINERS[combiner]))  # type: ignore[arg-type]
    return requests


# A CUDA graph would replay the call's copies without the call.
@torch.library.custom_op("embank::lookup", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _lookup_op(
    anchors: list[Tensor], tensors: list[Tensor], settings: list[int], records: list[bool]
) -> list[Tensor]:
    requests = _requests(tensors, settings)
    return _forward(requests, features_of(requests), records)


@_lookup_op.register_fake
def _(
    anchors: list[Tensor], tensors: list[Tensor], settings: list[int], records: list[bool]
) -> list[Tensor]:
    requests = _requests(tensors, settings)
    if torch.compiler.is_exporting():
        refuse_export(requests[0].layer.table)
    return [
        one.input.ids.new_empty((one.row_count(), one.layer.table.dim), dtype=torch.float32)
        for one in requests
    ]


@torch.library.custom_op("embank::record", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _record_op(
    anchor: Tensor, tensors: list[Tensor], settings: list[int], rows: Tensor, serial: int
) -> Tensor:
    """Returns the anchor's gradient. `serial` keeps the compiler from merging equal calls."""
    requests = _requests(tensors, settings)
    _backward(requests[0].layer, features_of(requests)[0], rows)
    return torch.zeros_like(anchor)


@_record_op.register_fake
def _(
    anchor: Tensor, tensors: list[Tensor], settings: list[int], rows: Tensor, serial: int
) -> Tensor:
    return torch.empty_like(anchor)


def _set_up_op(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    anchors, tensors, ctx.settings, ctx.records = inputs
    ctx.save_for_backward(*anchors, *tensors)
    _prepare_backward(ctx, output, ctx.records)


def _differentiate_op(ctx: Any, matrices: list[Tensor | None]) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    anchors, tensors = saved[: len(matrices)], list(saved[len(matrices) :])
    gradients: list[Tensor | None] = [None] * len(matrices)
    for index, rows in enumerate(matrices):
        if rows is not None and ctx.records[index]:
            gradients[index] = _record_op(
                anchors[index],
                tensors[index * _TENSORS :][:_TENSORS],
                ctx.settings[index * _SETTINGS :][:_SETTINGS],
                rows,
                next(_numbers),
            )
    return gradients, [None] * len(tensors), None, None


_lookup_op.register_autograd(_differentiate_op, setup_context=_set_up_op)
