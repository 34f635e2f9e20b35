"""Producers that know whether their messages have arrived.

A broker takes any sequence number from a producer that it does not know. If that producer's first
batch for a partition fails and its second arrives, the client counts both as delivered. Each writer
has its own way to keep a second batch from overtaking the first.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from random import Random
from time import monotonic
from typing import Any, NoReturn

from streamsample.service.errors import DeliveryError
from streamsample.service.io.base import PAUSE, Sink
from streamsample.service.io.kafka.client import Retries, Settings, explain, library, log
from streamsample.service.io.kafka.consumer import Cluster, partitions_of
from streamsample.service.records import DeadLetter, Record, json_encoder

# Seconds for which a partition is taken to know the producer, and their number to be the same.
# A broker forgets a producer a day after the timestamp of its last message.
KNOWN_FOR = 300


class TopicWriter:
    """For messages with old timestamps, whose producer is soon forgotten: one request at a time."""

    _in_flight = 1

    def __init__(self, topic: str, settings: Settings) -> None:
        self._kafka = library()
        self._topic = topic
        self._failure: Any = None
        self._producer = settings.producer(self.note_failure, self._in_flight)
        self._retries = Retries(f"deliver to topic {topic!r}", settings.timeout, DeliveryError)
        cluster = Cluster(settings)
        self._retries.until_answered(lambda: self._find_topic(cluster))

    def send(self, value: bytes | None, **parts: Any) -> None:
        while True:
            try:
                return self._producer.produce(self._topic, value, **parts)
            except BufferError:  # the queue is full
                self._wait()
            except self._kafka.KafkaException as exception:
                if exception.args[0].name() == "_FATAL":  # whose cause only a poll tells
                    self._wait()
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
        del self._producer  # which closes it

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


class TopicSink(TopicWriter, Sink):
    """Has several requests in flight, as each serves one partition and a link may be long.

    It sends a partition nothing more until its first message there has arrived, and so it must
    choose the partitions itself.
    """

    _in_flight = 5  # the most that idempotence allows

    def __init__(self, topic: str, settings: Settings) -> None:
        super().__init__(topic, settings)
        self._settings = settings
        self._hash = settings.partitioner()
        self._random = Random()
        self._sent_at: dict[int, float] = {}
        self._unconfirmed: set[int] = set()  # partitions whose first message is on its way
        self._partitions = self._retries.until_answered(self._count_partitions)
        self._counted_at = monotonic()

    def write(self, records: Sequence[Record]) -> None:
        now = monotonic()
        if now > self._counted_at + KNOWN_FOR:
            with suppress(self._kafka.KafkaException):  # the old partitions still serve
                self._partitions = self._count_partitions()
            self._counted_at = now
        by_partition = defaultdict(list)
        for record in records:
            key = None if isinstance(record, DeadLetter) else str(record.id).encode()
            if key is None or self._hash is None:
                partition = self._random.randrange(self._partitions)
            else:
                partition = self._hash(key, self._partitions)
            by_partition[partition].append((key, json_encoder.encode(record.to_dict())))
        for partition, messages in by_partition.items():
            if now > self._sent_at.get(partition, -inf) + KNOWN_FOR:
                key, value = messages.pop(0)
                self.send(value, key=key, partition=partition)
                self._unconfirmed.add(partition)
            self._sent_at[partition] = now
        for partition, messages in by_partition.items():
            if messages and partition in self._unconfirmed:
                self.flush()
            for key, value in messages:
                self.send(value, key=key, partition=partition)

    def flush(self) -> None:
        super().flush()
        self._unconfirmed.clear()

    def _count_partitions(self) -> int:
        cluster = self._producer.list_topics(self._topic, self._settings.wait)
        return len(partitions_of(self._topic, cluster))
