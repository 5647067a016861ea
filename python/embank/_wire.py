"""Lookups and updates as bytes. Their arrays stay out of protobuf, which would copy them thrice."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embank.errors import FailedPrecondition
from embank.v1 import embank_pb2

Array = NDArray[Any]

# The same in LookupRequest and UpdateRequest. A feature's ids are followed by its gradients.
_FEATURES = embank_pb2.UpdateRequest.FEATURES_FIELD_NUMBER
_IDS = embank_pb2.UpdateRequest.Feature.IDS_FIELD_NUMBER
_WRITER = embank_pb2.UpdateRequest.WRITER_FIELD_NUMBER
_ROWS = embank_pb2.LookupResponse.ROWS_FIELD_NUMBER


def raw(array: Array) -> memoryview:
    """The bytes of an array, which are its own if it is contiguous."""
    try:
        return array.data.cast("B")
    except (TypeError, ValueError):  # It is empty, scattered, or of a type that Python lacks.
        return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@functools.lru_cache(4096)
def prefix(number: int, size: int) -> bytes:
    """What protobuf puts before a field of that many bytes."""
    encoded = [number << 3 | 2]
    while size > 127:
        encoded.append(size & 127 | 128)
        size >>= 7
    return bytes((*encoded, size))


def field(number: int, message: bytes) -> bytes:
    """A field that holds a serialized message."""
    return prefix(number, len(message)) + message


@functools.lru_cache(1024)
def lookup_scope(namespace: str, generation: int, only: bytes = b"") -> bytes:
    """The start of a request. `only` is a serialized ShardSet."""
    request = embank_pb2.LookupRequest(namespace=namespace, generation=generation)
    return request.SerializeToString() + (only and field(request.ONLY_FIELD_NUMBER, only))


@functools.lru_cache(1024)
def update_scope(namespace: str, generation: int, only: bytes = b"") -> bytes:
    request = embank_pb2.UpdateRequest(namespace=namespace, generation=generation)
    return request.SerializeToString() + (only and field(request.ONLY_FIELD_NUMBER, only))


# A feature without its arrays, serialized, and the arrays.
Part = tuple[bytes, Sequence[memoryview]]


class Request(NamedTuple):
    """A LookupRequest or an UpdateRequest, serialized but for its arrays."""

    common: bytes
    features: Sequence[Part]

    def signed_by(self, writer: embank_pb2.Writer) -> Request:
        return self.with_field(_WRITER, writer.SerializeToString())

    def with_field(self, number: int, message: bytes) -> Request:
        return Request(self.common + field(number, message), self.features)

    def whole(self) -> bytes:
        parts: list[bytes | memoryview] = [self.common]
        for rest, arrays in self.features:
            fields: list[bytes | memoryview] = [rest]
            for number, array in enumerate(arrays, _IDS):
                fields += prefix(number, len(array)), array
            parts += prefix(_FEATURES, sum(map(len, fields))), *fields
        return b"".join(parts)

    def apart(self) -> tuple[bytes, list[memoryview]]:
        """The message without its arrays, and then the arrays, as the lane sends them."""
        parts = [self.common]
        arrays: list[memoryview] = []
        for rest, some in self.features:
            parts += prefix(_FEATURES, len(rest)), rest
            arrays += some
        return b"".join(parts), arrays


def take_rows(answer: bytes, places: Sequence[memoryview]) -> bytes:
    """Copies the rows of a LookupResponse to their places, and returns a message with the rest."""
    view, start = memoryview(answer), 0
    for place in places:
        expected = prefix(_ROWS, len(place))
        if not answer.startswith(expected, start):
            return _take_parsed_rows(answer, places)  # Protobuf allows fields in any order.
        start += len(expected) + len(place)
        place[:] = view[start - len(place) : start]
    return answer[start:]


def _take_parsed_rows(answer: bytes, places: Sequence[memoryview]) -> bytes:
    rows = list(embank_pb2.LookupResponse.FromString(answer).rows)
    if list(map(len, rows)) != list(map(len, places)):
        raise FailedPrecondition("the server's answer does not fit the lookup; upgrade the server")
    for place, some in zip(places, rows, strict=True):
        place[:] = some
    return answer
