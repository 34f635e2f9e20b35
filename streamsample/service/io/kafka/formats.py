"""From a Kafka message to what the loop reads: the user's deserializer, the key and the topic."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from inspect import signature
from time import monotonic
from typing import Any

from streamsample.service.errors import BadEvent
from streamsample.service.events import BLANK, check_size, decode
from streamsample.service.io.kafka.client import Retries, is_registry_failure, library

RATE_HEADER = "streamsample-rate"

Deserializer = Callable[[bytes, Any], Any]


@dataclass(frozen=True)
class Format:
    """A topic with no deserializer is JSON."""

    deserializers: Mapping[str, Deserializer]
    key_field: str | None
    key_deserializer: Deserializer | None
    topic_field: str | None

    def __post_init__(self) -> None:
        for function in self.deserializers.values():
            _check_deserializer(function, "deserializer")
        if self.key_deserializer is not None:
            _check_deserializer(self.key_deserializer, "key_deserializer")
            if self.key_field is None:
                raise ValueError("key_deserializer needs a key_field to put the key in")
        for name in (self.key_field, self.topic_field):
            if not isinstance(name, str | None):
                raise TypeError(f"key_field and topic_field must name a field, got {name!r:.80}")

    @property
    def is_plain(self) -> bool:
        """Whether a message's value is all that the loop needs, as it is."""
        return not (self.deserializers or self.key_field or self.topic_field)


class RegistryFailure(Exception):
    """No fault of the message, which must be tried again."""


class Decoder:
    def __init__(self, format: Format, timeout: float) -> None:
        self._format = format
        serialization = library(".serialization")
        self._context = serialization.SerializationContext
        self._parts = serialization.MessageField
        self._retries = Retries("reach the schema registry", timeout)

    def decode_all(self, messages: list[Any]) -> list[Any] | None:
        """What `EventReader` reads for each message, or None while the registry is down.

        A tombstone is a blank, and a message that does not decode is a `BadEvent`.
        """
        if self._format.is_plain:
            return [message.value() or b"" for message in messages]
        began = monotonic()
        try:
            values = list(map(self._decode, messages))
        except RegistryFailure as failure:
            self._retries.bear(str(failure), began)
            return None
        if values:
            self._retries.recover()
        return values

    def _decode(self, message: Any) -> Any:
        format = self._format
        value = message.value()
        try:
            if value and (deserializer := format.deserializers.get(message.topic())):
                check_size(len(value))
                value = self._call(deserializer, value, message, self._parts.VALUE)
            if value is None:
                return b""
            return self._with_fields(value, message)
        except BadEvent as error:
            return error

    def _with_fields(self, value: Any, message: Any) -> Any:
        format = self._format
        if not (format.key_field or format.topic_field):
            return value
        if isinstance(value, bytes | str):
            value = decode(value)
        if value is BLANK:  # the key and the topic may be all that there is to say
            value = {}
        if not hasattr(value, "keys"):
            raise BadEvent(f"{type(value).__name__} has no fields to put the key or the topic in")
        fields = dict(value)
        if format.topic_field:
            fields[format.topic_field] = message.topic()
        if format.key_field and (key := message.key()):
            deserializer = format.key_deserializer or _text
            fields[format.key_field] = self._call(deserializer, key, message, self._parts.KEY)
        return fields

    def _call(self, deserializer: Deserializer, data: bytes, message: Any, part: Any) -> Any:
        try:
            value = deserializer(data, self._context(message.topic(), part, message.headers()))
            return as_fields(value) if hasattr(value, "DESCRIPTOR") else value
        except Exception as error:
            if is_registry_failure(error, data):
                raise RegistryFailure(f"{error!r:.200}") from error
            raise BadEvent(f"its {part.value} does not decode: {error!r:.200}") from error


def _check_deserializer(function: Any, name: str) -> None:
    try:
        signature(function).bind(b"", None)
    except ValueError:  # some built-in functions do not tell what they take
        pass
    except TypeError:
        raise TypeError(
            f"{name} must be a function of (value, context), got {function!r:.80}"
        ) from None


def _text(key: bytes, context: Any) -> str:
    return key.decode()


def rate_header(headers: Iterable[tuple[str, Any]] | None) -> bytes | None:
    return dict(headers).get(RATE_HEADER) if headers else None


def where(message: Any) -> str:
    return f"{message.topic()}[{message.partition()}]@{message.offset()}"


def as_fields(message: Any) -> dict[str, Any]:
    """A Protobuf message's fields, but for those that can be unset, and are.

    Protobuf's own `MessageToDict` makes JSON: it turns 64-bit numbers into text, which a tree would
    take for categories, and by default leaves out a label or an amount of 0.
    """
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
