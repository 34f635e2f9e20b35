"""A consumer that skips nothing silently, and notices when the cluster is gone."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from time import monotonic
from typing import Any

from streamsample._utils.extras import require
from streamsample.service.errors import SourceError
from streamsample.service.streams import PAUSE

log = logging.getLogger("streamsample.service.kafka")

RATE_HEADER = "streamsample-rate"
LOOK_EVERY = 10  # seconds between two requests for the topics' partitions
LOOK_TIMEOUT = 5

Partition = tuple[str, int]
Offsets = dict[Partition, int]


def library() -> Any:
    return require("confluent_kafka", extra="kafka")


def rate_header(headers: Iterable[tuple[str, Any]] | None) -> bytes | None:
    return dict(headers).get(RATE_HEADER) if headers else None


def where(message: Any) -> str:
    return f"{message.topic()}[{message.partition()}]@{message.offset()}"


class Connection:
    """Fetches messages, and keeps in `fetched` the offset that comes next in each partition."""

    def __init__(
        self, topics: list[str], config: Mapping[str, Any], timeout: float, allow_gaps: bool
    ) -> None:
        self.kafka = library()
        self.topics = topics
        self.timeout = timeout
        self.allow_gaps = allow_gaps
        self.starts_at_end = config.get("auto.offset.reset") in ("latest", "largest", "end")
        # The client's own pause of a second, whenever its queue is full, would starve the loop.
        defaults = {"group.id": "streamsample", "fetch.queue.backoff.ms": 10, "logger": log}
        ours = {
            "enable.auto.commit": False,  # it would commit what has not been processed
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest" if allow_gaps else "error",
        }
        self.consumer = self.kafka.Consumer({**defaults, **config, **ours})
        self.fetched: Offsets = {}
        try:
            self.cluster, self.partitions = self._look(timeout)
            self.bounds = {partition: self.span(partition) for partition in self.partitions}
        except BaseException:
            self.consumer.poll(0)  # hands the client's own account of it to the log
            self.consumer.close()
            raise
        self._heard_at = self._looked_at = monotonic()

    def fetch(self, most: int) -> list[Any]:
        """Up to `most` messages, waiting only if there are none."""
        self._keep_in_touch()
        # `consume` with a timeout would hold messages back until it has its full count.
        messages = self.consumer.consume(most, 0) or self.consumer.consume(1, PAUSE)
        cls = self.kafka.Message
        events = [m for m in messages if m.error()] if any(map(cls.error, messages)) else []
        if events:
            messages = [message for message in messages if not message.error()]
        for event in events:
            self._check(event)
        if messages:
            self._heard_at = monotonic()
        partitions = zip(map(cls.topic, messages), map(cls.partition, messages), strict=True)
        for partition, last in dict(zip(partitions, messages, strict=True)).items():
            self.fetched[partition] = last.offset() + 1
        for event in events:  # the end may lie past the last message, after a transaction's marker
            if event.error().code() == self.kafka.KafkaError._PARTITION_EOF:
                partition = (event.topic(), event.partition())
                self.fetched[partition] = max(event.offset(), self.fetched.get(partition, 0))
        return messages

    def reached_ends(self, offsets: Offsets) -> bool:
        """Whether `offsets` are past all that the topics held when this connection was made."""
        return all(offsets.get(p, low) >= high for p, (low, high) in self.bounds.items())

    def span(self, partition: Partition, cached: bool = False) -> tuple[int, int]:
        """The first offset that the partition still has, and the next that it will give out."""
        try:
            asked = self.kafka.TopicPartition(*partition)
            return self.consumer.get_watermark_offsets(asked, self.timeout, cached)
        except self.kafka.KafkaException as error:
            raise SourceError(f"cannot get the offsets of {partition}: {error}") from error

    def as_list(self, offsets: Offsets) -> list[Any]:
        return [self.kafka.TopicPartition(*p, offset) for p, offset in offsets.items()]

    def report_gap(self, cause: str) -> None:
        if not self.allow_gaps:
            raise SourceError(f"{cause}; pass allow_gaps=True to go on from the oldest message")
        log.warning("Going on from the oldest message: %s", cause)

    def _check(self, event: Any) -> None:
        error = event.error()
        codes = self.kafka.KafkaError
        if error.code() == codes._AUTO_OFFSET_RESET:
            self.report_gap(
                f"the next messages of {event.topic()}[{event.partition()}] are past retention, "
                f"or the topic was made anew ({error.str()})"
            )
        elif error.code() in (codes._TRANSPORT, codes._MAX_POLL_EXCEEDED) or error.retriable():
            log.warning("%s", error.str())
        elif error.code() != codes._PARTITION_EOF:
            raise SourceError(f"cannot read {self.topics}: {error.str()}")

    def _keep_in_touch(self) -> None:
        """A cluster that is gone looks just like a quiet topic, until it is asked something."""
        if monotonic() - self._looked_at < min(LOOK_EVERY, self.timeout / 3):
            return
        try:
            _, self.partitions = self._look(min(LOOK_TIMEOUT, self.timeout / 3))
            self._heard_at = monotonic()
        except SourceError as error:
            if monotonic() - self._heard_at > self.timeout:
                raise
            log.warning("%s; still trying", error)
        self._looked_at = monotonic()

    def _look(self, timeout: float) -> tuple[str | None, list[Partition]]:
        partitions = []
        for topic in self.topics:
            try:
                cluster = self.consumer.list_topics(topic, timeout)
            except self.kafka.KafkaException as error:
                raise SourceError(f"Kafka does not answer: {error.args[0].str()}") from error
            if problem := cluster.topics[topic].error:
                raise SourceError(f"cannot read topic {topic!r}: {problem.str()}")
            partitions += [(topic, number) for number in cluster.topics[topic].partitions]
        return cluster.cluster_id, partitions
