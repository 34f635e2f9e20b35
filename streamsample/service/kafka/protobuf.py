"""A Protobuf message as an event's fields.

Protobuf's own `MessageToDict` makes JSON: it turns 64-bit numbers into text, which a tree would
take for categories, and by default leaves out a label or an amount of 0.
"""

from __future__ import annotations

from typing import Any


def as_fields(message: Any) -> dict[str, Any]:
    """All fields but those that can be unset, and are."""
    return {
        field.name: _plain(getattr(message, field.name), field)
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _plain(value: Any, field: Any) -> Any:
    if isinstance(value, int) and field.enum_type:  # a category, as in Avro
        member = field.enum_type.values_by_number.get(value)
        return member.name if member else str(value)
    if isinstance(value, float | int | str | bytes):
        return value
    if hasattr(value, "DESCRIPTOR"):
        return _nested(value)
    if hasattr(value, "keys"):
        kind = field.message_type.fields_by_name["value"]
        return {key: _plain(item, kind) for key, item in value.items()}
    return [_plain(item, field) for item in value]


def _nested(message: Any) -> Any:
    if message.DESCRIPTOR.full_name == "google.protobuf.Timestamp":
        return message.ToDatetime()
    if message.DESCRIPTOR.file.name == "google/protobuf/wrappers.proto":
        return message.value
    return as_fields(message)
