"""What a Kafka message carries beside its value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

RATE_HEADER = "streamsample-rate"


def rate_header(headers: Iterable[tuple[str, Any]] | None) -> bytes | None:
    return dict(headers).get(RATE_HEADER) if headers else None


def where(message: Any) -> str:
    return f"{message.topic()}[{message.partition()}]@{message.offset()}"
