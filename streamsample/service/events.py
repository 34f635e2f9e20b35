"""From a message to an `Event`: its features, label, id and time."""

import math
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from streamsample.core.labels import is_missing
from streamsample.service.errors import BadEvent, BadLabel
from streamsample.service.times import UNDATED, seconds

MAX_BYTES = 1 << 20
MAX_DEPTH = 32

Parse = Callable[[Any], Any]

BLANK: Any = object()
"""Stands for a message with nothing in it, since None is JSON's null."""

_loads = msgspec.json.Decoder().decode
_TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
_NOT_FINITE = re.compile(rb"[:,\[]\s*-?(NaN|Infinity)\b")


class Event(msgspec.Struct, gc=False):
    """Features, a label for an id, or both. With neither, it is a message that `parse` skipped."""

    x: Any = None
    y: Any = None
    id: Any = None
    time: float | None = None
    rate: float = 1.0  # at which a relay passed it on


class EventReader:
    """Splits messages by the names of their special fields."""

    def __init__(
        self,
        label: str,
        id: str | None = None,
        time: str | None = None,
        parse: Parse | None = None,
        needs_labels: bool = False,
    ) -> None:
        if not isinstance(label, str):
            raise TypeError(f"label must name a field, got {label!r:.80}; a function goes in parse")
        self.label = label
        self.id = id
        self.time = time
        self.parse = parse
        self.former_label: str | None = None  # an earlier run's, while `label` has given none
        self._needs_labels = needs_labels

    def read(self, message: Any) -> Event | BadEvent | None:
        """The event in a message, or what is wrong with it, or None if it is blank."""
        try:
            is_plain = type(message) is bytes and len(message) <= MAX_BYTES
            x = _loads(message) if is_plain else None
        except msgspec.DecodeError, UnicodeError, RecursionError:
            x = None  # `decode` will find out why
        try:
            if type(x) is dict and self.parse is None:
                event = Event(x, x.pop(self.label, None))
            elif isinstance(message, (Event, BadEvent)):  # its source has had to read it
                return message
            else:
                value = message
                if isinstance(message, (bytes, str)):
                    value = decode(message) if x is None else x
                if value is BLANK or is_empty_row(message, self.label):
                    return None
                if self.parse and (value := _parsed(value, self.parse)) is None:
                    return Event()
                event = self._own_event(value)
            if event.y is None:
                self._check_unlabelled(event.x)
            if self.id is not None:
                self._read_id_and_time(event)
            return event
        except BadEvent as error:
            return error

    def _own_event(self, value: Any) -> Event:
        if hasattr(value, "keys"):  # a mapping, or a row of pandas or of a database
            x = own_features(value)
            y = x.pop(self.label, None)
        elif isinstance(value, tuple) and len(value) == 2 and are_features(value[0]):
            x = own_features(value[0])
            y = value[1]
        else:
            raise BadEvent(f"not a JSON object but {type(value).__name__}; parse can reshape it")
        return Event(x, None if is_missing(y) else y)

    def _check_unlabelled(self, x: Any) -> None:
        if self._needs_labels:
            raise BadEvent(f"no label in field {self.label!r}")
        if self.former_label is not None and type(x) is dict and self.former_label in x:
            raise BadLabel(
                f"no label in field {self.label!r}, but one in {self.former_label!r}, as before"
            )

    def _read_id_and_time(self, event: Event) -> None:
        event.id = None if isinstance(event.x, str) else event.x.pop(self.id, None)
        if event.id is None:
            raise BadEvent(f"no id in field {self.id!r}")
        if self.time is not None:
            time = event.x.pop(self.time, None)
            if not is_blank(time):
                event.time = seconds(time)
            elif event.y is None:
                raise BadEvent(f"no time in field {self.time!r}")
            else:
                event.time = UNDATED


def are_features(x: Any) -> bool:
    return isinstance(x, str) or hasattr(x, "keys")  # a text is for a text pipeline


def own_features(x: Any) -> Any:
    """A copy that is ours to change. Decimals become floats, as msgspec would pass them as such."""
    if isinstance(x, str):
        return x
    x = dict(x)
    if Decimal in map(type, x.values()):
        x |= {n: math.nan if v.is_nan() else float(v) for n, v in x.items() if type(v) is Decimal}
    return x


def is_blank(value: Any) -> bool:
    if type(value) is int:
        return False
    if hasattr(value, "__len__"):
        return isinstance(value, str) and not value
    return is_missing(value)


def is_empty_row(row: Any, label: str) -> bool:
    """A table's blank line: it has cells, and nothing in them."""
    is_unlabelled = hasattr(row, "keys") and label in row.keys() and is_blank(row[label])  # noqa: SIM118
    return is_unlabelled and all(map(is_blank, dict(row).values()))


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise BadEvent(f"longer than {MAX_BYTES:,} bytes")


def decode(message: bytes | str, loads: Callable[[bytes], Any] = _loads) -> Any:
    """The JSON value in a message, or `BLANK`."""
    if isinstance(message, str):
        message = message.encode(errors="surrogatepass")
    check_size(len(message))
    if message.startswith(BOM_UTF8):
        message = message.lstrip(BOM_UTF8)  # files that were joined may leave several
    try:
        return loads(message)
    except RecursionError:
        raise BadEvent(_TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        if not message.strip():
            return BLANK
        if message.startswith(b"\0\0"):  # the magic byte, and the first of a schema id
            raise BadEvent("not JSON; Kafka needs a deserializer if it has a schema id") from None
        if _NOT_FINITE.search(message):
            raise BadEvent("holds NaN or infinity") from None
        raise BadEvent(f"not a JSON object on one line of UTF-8: {error}") from None


def read_rate(header: bytes | None) -> float:
    """The rate at which a relay passed a message on; 1 if none has."""
    try:
        rate = 1.0 if header is None else float(header)
        if 0 < rate < math.inf:
            return rate
    except ValueError:
        pass
    raise BadEvent(f"its rate header {header!r:.80} is not a number above 0")


def _parsed(value: Any, parse: Parse) -> Any:
    _check_depth(value)
    try:
        return parse(dict(value) if type(value) is dict else value)  # it may pop
    except Exception as error:
        raise BadEvent(f"parse raised {error!r:.200}") from error


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = [v.values() if type(v) is dict else v for v in level if type(v) in (dict, list)]
        if not nests:
            return
        level = [inner for nest in nests for inner in nest]
    raise BadEvent(_TOO_DEEP)
