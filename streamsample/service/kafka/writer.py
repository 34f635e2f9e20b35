"""A producer that knows whether its messages have arrived."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from streamsample.service.errors import DeliveryError
from streamsample.service.events import MAX_BYTES
from streamsample.service.kafka.client import library, log
from streamsample.service.records import DeadLetter, Record
from streamsample.service.streams import PAUSE, Writer, encode


class TopicWriter(Writer):
    def __init__(self, topic: str, config: Mapping[str, Any], timeout: float) -> None:
        defaults = {
            "partitioner": "murmur2_random",  # a key goes where Java's client would put it
            "message.timeout.ms": round(1000 * timeout),
            "message.max.bytes": 2 * MAX_BYTES,
            "logger": log,
        }
        ours = {"on_delivery": self._note_failure, "delivery.report.only.error": True}
        config = {name: value for name, value in config.items() if name != "group.id"}
        self._kafka = library()
        self._topic = topic
        self._failure: Any = None
        self._producer = self._kafka.Producer({**defaults, **config, **ours})
        super().__init__(self._send_record)

    def _send_record(self, record: Record) -> None:
        key = None if isinstance(record, DeadLetter) else str(record.id)
        self.send(encode(record), key=key)

    def send(self, value: bytes | None, **parts: Any) -> None:
        while True:
            try:
                return self._producer.produce(self._topic, value, **parts)
            except BufferError:  # the queue is full
                self._producer.poll(PAUSE)
                self._check()
            except self._kafka.KafkaException as error:
                self._failure = error.args[0]
                self._check()

    def flush(self) -> None:
        while self._producer.flush(PAUSE):
            self._check()
        self._check()

    def close(self) -> None:
        # Anything left after a failure is past the stored position, and will be sent again.
        self._producer.flush(0 if self._failure else 1)
        self._producer.purge()
        self._producer.close()

    def _note_failure(self, error: Any, _: Any) -> None:
        self._failure = self._failure or error

    def _check(self) -> None:
        if self._failure:
            raise DeliveryError(f"cannot deliver to topic {self._topic!r}: {self._failure.str()}")
