"""Reads the serialized messages of other projects, and refuses fields that we do not know."""

from __future__ import annotations

from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from embank.errors import InvalidArgument

_Parsed = TypeVar("_Parsed", bound=Message)

# Serialized, or an object of the other project's own class.
Serialized = bytes | bytearray | memoryview | Message


def parse(kind: type[_Parsed], given: Serialized) -> _Parsed:
    name = kind.DESCRIPTOR.name
    if hasattr(given, "SerializeToString"):
        given = given.SerializeToString()
    if not isinstance(given, bytes | bytearray | memoryview):
        raise InvalidArgument(f"the {name} is a {type(given).__name__}; pass the message's bytes")
    try:
        return kind.FromString(bytes(given))
    except (DecodeError, UnicodeDecodeError):
        raise InvalidArgument(
            f"these {len(given)} bytes are no serialized {name}; check that they are whole, and "
            "pass text as a str"
        ) from None


def refuse_unknown(message: Message, path: str = "") -> None:
    """Raises InvalidArgument for the first field or enum value that we have not declared."""
    path = path or message.DESCRIPTOR.name
    if len(unknown := UnknownFieldSet(message)):
        raise InvalidArgument(
            f"{path} has the field number {unknown[0].field_number}, which Embank does not know; "
            "remove it, or if these bytes are text, pass them as a str"
        )
    for field, value in message.ListFields():
        if field.message_type is None and field.enum_type is None:
            continue
        single = isinstance(value, Message | int)
        for index, item in enumerate([value] if single else value):
            place = f"{path}.{field.name}" + ("" if single else f"[{index}]")
            if field.enum_type is None:
                refuse_unknown(item, place)
            elif item not in field.enum_type.values_by_number:
                raise InvalidArgument(
                    f"{place} is {item}, which Embank does not know; "
                    f"use one of {', '.join(field.enum_type.values_by_name)}"
                )
