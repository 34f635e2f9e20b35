"""Asks the cluster about its topics, on a connection that no waiting fetch holds up."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any

from streamsample.service.errors import SourceError
from streamsample.service.kafka.failures import Gap
from streamsample.service.kafka.settings import Settings, library
from streamsample.service.streams import PAUSE

LONGEST_WAIT = 5  # seconds for one answer
NEW_TOPIC_DELAY = 1  # seconds that a broker may take to hear of a topic that has just been made
NO_ID = "A" * 22  # from brokers before Kafka 2.8

Partition = tuple[str, int]
Offsets = dict[Partition, int]


@dataclass
class Survey:
    """Some topics at one moment. A partition ends where its first open transaction begins."""

    cluster: str | None
    ids: dict[str, str | None]  # a topic that is made anew gets another
    starts: Offsets
    ends: Offsets
    written: Offsets  # the ends, counting what open transactions hide

    def resume(self, partition: Partition, offset: int, id: str | None, allow_gaps: bool) -> int:
        """Where to go on, given an offset that was stored while the topic had `id`."""
        topic, number = partition
        start = self.starts[partition]
        end = self.written[partition]
        if self.is_made_anew(topic, id):
            Gap(f"{topic}[{number}] is of a topic that was made anew").allow_if(allow_gaps)
            return start
        if not start <= offset <= end:
            cause = "messages are past retention" if offset < start else "its log was cut back"
            held = f"holds {start:,} to {end:,}"
            gap = Gap(f"{topic}[{number}] goes on at offset {offset:,}, but {held}, so {cause}")
            gap.allow_if(allow_gaps)
        return min(max(offset, start), end)

    def is_made_anew(self, topic: str, id: str | None) -> bool:
        return bool(id and self.ids[topic] and id != self.ids[topic])


class Cluster:
    """Each method makes one attempt, which may fail with the client's `KafkaException`."""

    def __init__(self, settings: Settings) -> None:
        self._kafka = library()
        self._spec = library(".admin").OffsetSpec
        self._troubles: deque[Any] = deque(maxlen=8)
        self._admin = settings.admin(self._troubles.append)
        self.wait = min(LONGEST_WAIT, settings.timeout / 3)
        levels = self._kafka.IsolationLevel
        self._uncommitted = levels.READ_UNCOMMITTED
        self._isolation = self._uncommitted if settings.reads_uncommitted else levels.READ_COMMITTED

    def has(self, topic: str, soon: bool = False) -> bool:
        """Whether the topic exists, or with `soon` comes to exist in a moment."""
        deadline = monotonic() + soon * NEW_TOPIC_DELAY
        while True:
            with self._asking():
                error = self._admin.list_topics(topic, self.wait).topics[topic].error
            if error is None:
                return True
            if error.name() != "UNKNOWN_TOPIC_OR_PART":
                raise self._kafka.KafkaException(error)
            if monotonic() >= deadline:
                return False
            sleep(PAUSE)

    def first_survey(self, topics: list[str]) -> Survey:
        """A topic that is missing at the start is a mistake, and not worth waiting for."""
        for topic in topics:
            if not self.has(topic, soon=True):
                raise SourceError(f"cannot read topic {topic!r}: it does not exist")
        return self.survey(topics)

    def survey(self, topics: list[str]) -> Survey:
        partitions = []
        with self._asking():
            for topic in topics:
                cluster = self._admin.list_topics(topic, self.wait)
                if error := cluster.topics[topic].error:
                    raise self._kafka.KafkaException(error)
                partitions += [(topic, number) for number in cluster.topics[topic].partitions]
            # Only a controller tells the ids, and librdkafka's mock cluster has none.
            has_ids = cluster.controller_id in cluster.brokers
            ids = self._ids(topics) if has_ids else dict.fromkeys(topics)
        starts = self._offsets(partitions, self._spec.earliest(), self._uncommitted)
        ends = self.ends(partitions)
        written = self._offsets(partitions, self._spec.latest(), self._uncommitted)
        return Survey(cluster.cluster_id, ids, starts, ends, written)

    def ends(self, partitions: Iterable[Partition]) -> Offsets:
        return self._offsets(partitions, self._spec.latest(), self._isolation)

    def commit(self, group: str, offsets: Offsets) -> Future[Any]:
        """Store a group's offsets without joining it, and without waiting for the answer."""
        partitions = [self._kafka.TopicPartition(*p, offset) for p, offset in offsets.items()]
        request = self._kafka.ConsumerGroupTopicPartitions(group, partitions)
        return self._admin.alter_consumer_group_offsets([request], request_timeout=self.wait)[group]

    def _ids(self, topics: list[str]) -> dict[str, str | None]:
        asked = self._kafka.TopicCollection(topics)
        answers = self._admin.describe_topics(asked, request_timeout=self.wait)
        ids = {topic: str(answer.result().topic_id) for topic, answer in answers.items()}
        return {topic: None if id == NO_ID else id for topic, id in ids.items()}

    def _offsets(self, partitions: Iterable[Partition], which: Any, isolation: Any) -> Offsets:
        asked = {self._kafka.TopicPartition(*partition): which for partition in partitions}
        with self._asking():
            answers = self._admin.list_offsets(
                asked, isolation_level=isolation, request_timeout=self.wait
            )
            return {(p.topic, p.partition): answer.result().offset for p, answer in answers.items()}

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """A request only times out if the password is wrong; the client tells the cause apart."""
        try:
            yield
        except self._kafka.KafkaException as exception:
            self._admin.poll(0)
            for error in self._troubles:
                if error.name() == "_AUTHENTICATION":
                    raise self._kafka.KafkaException(error) from exception
            raise
        self._admin.poll(0)  # hands the client's own account to the log
        self._troubles.clear()
