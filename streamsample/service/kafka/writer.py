"""A producer that knows whether its messages have arrived."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NoReturn

from streamsample.service.errors import DeliveryError
from streamsample.service.kafka.cluster import Cluster
from streamsample.service.kafka.failures import Patience, explain
from streamsample.service.kafka.settings import Settings, library, log
from streamsample.service.records import DeadLetter, Record
from streamsample.service.streams import PAUSE, Writer, encode


class TopicWriter(Writer):
    def __init__(self, topic: str, settings: Settings) -> None:
        super().__init__(self._send_record)
        self._kafka = library()
        self._topic = topic
        self._failure: Any = None
        self._producer = settings.producer(self.note_failure)
        patience = Patience(f"deliver to topic {topic!r}", settings.timeout, DeliveryError)
        cluster = Cluster(settings)
        patience.insist(lambda: self._find_topic(cluster))

    def send(self, value: bytes | None, **parts: Any) -> None:
        while True:
            try:
                return self._producer.produce(self._topic, value, **parts)
            except BufferError:  # the queue is full
                self._wait()
            except self._kafka.KafkaException as exception:
                parts.get("on_delivery", self.note_failure)(exception.args[0], None)
                return self._check()

    def flush(self) -> None:
        while self._wait():
            pass

    def close(self) -> None:
        # Anything left after a failure is past the stored position, and will be sent again.
        with suppress(self._kafka.KafkaException):
            self._producer.flush(0 if self._failure else 1)
            self._producer.purge()
            self._producer.poll(0)
        del self._producer  # which closes it; older clients have no other way

    def note_failure(self, error: Any, _: Any) -> None:
        self._failure = self._failure or error

    def _find_topic(self, cluster: Cluster) -> bool:
        existed = cluster.has(self._topic)
        self._producer.list_topics(self._topic, cluster.wait)  # a broker may create it on this
        if not existed:
            if not cluster.has(self._topic, soon=True):
                self._fail("it does not exist")
            log.warning("Topic %r did not exist, so the broker has created it", self._topic)
        return True

    def _send_record(self, record: Record) -> None:
        key = None if isinstance(record, DeadLetter) else str(record.id)
        self.send(encode(record), key=key)

    def _wait(self) -> int:
        """Wait a moment for the messages that are on their way, and return how many still are."""
        try:
            left = self._producer.flush(PAUSE)
        except self._kafka.KafkaException as exception:  # the producer is of no more use
            self._failure = exception.args[0]
        self._check()
        return left

    def _check(self) -> None:
        if self._failure:
            self._fail(explain(self._failure))

    def _fail(self, problem: str) -> NoReturn:
        raise DeliveryError(f"cannot deliver to topic {self._topic!r}: {problem}")
