"""From a message to an event's features, label, id and time."""

from __future__ import annotations

import math
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from streamsample.core.labels import is_missing
from streamsample.service.errors import BadEvent
from streamsample.service.times import UNDATED, seconds

MAX_BYTES = 1 << 20
MAX_DEPTH = 32

Parse = Callable[[Any], Any]
Event = tuple[Any, Any, Any, float | None]  # x, y, id, time

BLANK: Any = object()
"""Stands for a message with nothing in it, since None is JSON's null."""

_loads = msgspec.json.Decoder().decode
_TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
_NOT_FINITE = re.compile(rb"[:,\[]\s*-?(NaN|Infinity)\b")


def check_size(message: bytes) -> None:
    if len(message) > MAX_BYTES:
        raise BadEvent(f"longer than {MAX_BYTES:,} bytes")


def decode(message: bytes | str, loads: Callable[[bytes], Any] = _loads) -> Any:
    """The JSON value in a message, or `BLANK`."""
    if isinstance(message, str):
        message = message.encode(errors="surrogatepass")
    check_size(message)
    message = message.removeprefix(BOM_UTF8)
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


def is_json(message: bytes) -> bool:
    """Whether a line that has no ending yet is whole all the same."""
    try:
        decode(message)
    except BadEvent:
        return False
    return True


class EventReader:
    """Splits messages by the names of their special fields."""

    def __init__(
        self, label: str, id: str | None = None, time: str | None = None, parse: Parse | None = None
    ) -> None:
        if not isinstance(label, str):
            raise TypeError(f"label must name a field, got {label!r:.80}; a function goes in parse")
        self.label = label
        self.id = id
        self.time = time
        self.parse = parse
        self.is_plain = id is None and parse is None  # then `read_all` is the quicker way

    def read(self, message: Any) -> Event | None:
        """The event in a message, or None if it is blank or `parse` skips it."""
        try:
            fits = type(message) is bytes and len(message) <= MAX_BYTES
            fields = _loads(message) if fits else BLANK
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            fields = BLANK  # `decode` will find out why
        if type(fields) is dict and self.parse is None:
            y = fields.pop(self.label, None)
        elif pair := self._split(message, fields):
            fields, y = pair
            if is_missing(y):  # as in a pandas row
                y = None
        else:
            return None
        if self.id is None:
            return fields, y, None, None
        id = None if isinstance(fields, str) else fields.pop(self.id, None)
        if id is None:
            raise BadEvent(f"no id in field {self.id!r}")
        if self.time is None:
            return fields, y, id, None
        time = fields.pop(self.time, None)
        if not is_missing(time) and time != "":
            return fields, y, id, seconds(time)
        if y is None:
            raise BadEvent(f"no time in field {self.time!r}")
        return fields, y, id, UNDATED

    def read_all(self, messages: list[Any]) -> list[Event | BadEvent | None]:
        """`read` for a batch, with the error in the place of each bad message."""
        if self.is_plain:
            with suppress(Exception):  # one odd message, and all are read one by one
                if max(map(len, messages)) <= MAX_BYTES and type(messages[0]) is bytes:
                    return [(x, x.pop(self.label, None), None, None) for x in map(_loads, messages)]
        results: list[Event | BadEvent | None] = []
        for message in messages:
            try:
                results.append(self.read(message))
            except BadEvent as error:
                results.append(error)
        return results

    def _split(self, message: Any, value: Any) -> tuple[Any, Any] | None:
        """Features that are ours to change, and the label, from all but a plain JSON object."""
        if isinstance(message, BadEvent):  # its source could not decode it
            raise message
        if isinstance(message, str):
            value = decode(message)
        elif type(message) is not bytes:
            value = message
        elif value is BLANK:
            value = decode(message)
        if value is BLANK:
            return None
        if self.parse:
            _check_depth(value)
            try:
                value = self.parse(dict(value) if type(value) is dict else value)  # it may pop
            except Exception as error:
                raise BadEvent(f"parse raised {error!r:.200}") from error
            if value is None:
                return None
        if hasattr(value, "keys"):  # a mapping, or a row of pandas or of a database
            fields = dict(value)
            return fields, fields.pop(self.label, None)
        if isinstance(value, tuple) and len(value) == 2:
            x, y = value
            if isinstance(x, str) or hasattr(x, "keys"):  # a text is for a text pipeline
                return x if isinstance(x, str) else dict(x), y
        raise BadEvent(f"not a JSON object but {type(value).__name__}; parse can reshape it")


def read_rate(header: bytes | None) -> float:
    """The rate at which a relay passed a message on; 1 if none has."""
    try:
        rate = 1.0 if header is None else float(header)
        if 0 < rate < math.inf:
            return rate
    except ValueError:
        pass
    raise BadEvent(f"its rate header {header!r:.80} is not a number above 0")


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = [v.values() if type(v) is dict else v for v in level if type(v) in (dict, list)]
        if not nests:
            return
        level = [inner for nest in nests for inner in nest]
    raise BadEvent(_TOO_DEEP)
