"""Reads jax-tpu-embedding's EmbeddingSpecProto, and tells it from other projects' messages."""

from __future__ import annotations

import re

from google.protobuf import text_format

from embank import _messages
from embank.compat.embedding_spec_pb2 import EmbeddingSpecProto
from embank.errors import InvalidArgument

Spec = str | _messages.Serialized


def is_spec(given: object) -> bool:
    if isinstance(given, str):
        return bool(re.search(r"(?m)^\ufeff?\s*stacked_table_specs\b", given))
    if not isinstance(given, _messages.Serialized):
        return False
    try:
        stacks = _messages.parse(EmbeddingSpecProto, given).stacked_table_specs
    except InvalidArgument:
        return False
    # In the other messages, that field's number is unused or is not that of a message.
    return any(stack.table_specs for stack in stacks)


def parse(given: Spec) -> EmbeddingSpecProto:
    """From the message, its bytes, or its text format as a str."""
    if isinstance(given, str):
        try:
            spec = text_format.Parse(given.removeprefix("\ufeff"), EmbeddingSpecProto())
        except (text_format.ParseError, ValueError, RecursionError) as error:
            raise InvalidArgument(
                f"cannot read the text as an EmbeddingSpecProto: {str(error)[:500]}"
            ) from None
    else:
        spec = _messages.parse(EmbeddingSpecProto, given)
        _messages.refuse_unknown(spec)
    if not any(stack.table_specs for stack in spec.stacked_table_specs):
        raise InvalidArgument(
            "the EmbeddingSpecProto has no tables; use the one that the job saved"
        )
    return spec
