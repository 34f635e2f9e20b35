"""Asks the cluster about its topics, on a connection that no waiting fetch holds up."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import monotonic, sleep
from typing import Any

from streamsample.service.errors import SourceError
from streamsample.service.kafka.failures import Gap, is_shut_out, may_pass
from streamsample.service.kafka.settings import Settings, library
from streamsample.service.streams import PAUSE

NEW_TOPIC_DELAY = 1  # seconds that a broker may take to hear of a topic that has just been made
UNANSWERED = ("_TIMED_OUT", "_TRANSPORT")
NO_ID = "A" * 22  # from brokers before Kafka 2.8

Partition = tuple[str, int]
Offsets = dict[Partition, int]


@dataclass
class Survey:
    """Some topics at one moment. A partition ends where its first open transaction begins."""

    cluster: str | None
    ids: dict[str, str]  # of the topics whose id is known; one that is made anew gets another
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
        return id is not None and id != self.ids.get(topic, id)


class Cluster:
    """Each method makes one attempt, which may fail with the client's `KafkaException`."""

    def __init__(self, settings: Settings) -> None:
        self._kafka = library()
        self._spec = library(".admin").OffsetSpec
        self._troubles: deque[Any] = deque(maxlen=8)
        self._admin = settings.admin(partial(_note_trouble, self._troubles))
        self._has_answered = False
        self.wait = settings.wait
        levels = self._kafka.IsolationLevel
        self._uncommitted = levels.READ_UNCOMMITTED
        self._isolation = self._uncommitted if settings.reads_uncommitted else levels.READ_COMMITTED

    def has(self, topic: str, soon: bool = False) -> bool:
        """Whether the topic exists, or with `soon` comes to exist in a moment."""
        deadline = monotonic() + soon * NEW_TOPIC_DELAY
        while True:
            error = self._metadata(topic).topics[topic].error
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
        for topic in topics:
            cluster = self._metadata(topic)
            partitions += partitions_of(topic, cluster)
        # Only a controller tells the ids, and librdkafka's mock cluster has none.
        ids = self._ids(topics) if cluster.controller_id in cluster.brokers else {}
        starts = self._offsets(partitions, self._spec.earliest(), self._uncommitted)
        ends = self.ends(partitions)
        written = self._offsets(partitions, self._spec.latest(), self._uncommitted)
        return Survey(cluster.cluster_id, ids, starts, ends, written)

    def ends(self, partitions: Iterable[Partition]) -> Offsets:
        return self._offsets(partitions, self._spec.latest(), self._isolation)

    def _metadata(self, topic: str) -> Any:
        """A refused login does not end a request, so a short one goes first to find that out."""
        try:
            with self._asking():
                return self._admin.list_topics(topic, self.wait / 5)
        except self._kafka.KafkaException as exception:
            if not may_pass(exception.args[0]):
                raise
        with self._asking():
            return self._admin.list_topics(topic, self.wait)

    def _ids(self, topics: list[str]) -> dict[str, str]:
        asked = self._kafka.TopicCollection(topics)
        with self._asking():
            answers = self._admin.describe_topics(asked, request_timeout=self.wait)
            ids = {topic: str(answer.result().topic_id) for topic, answer in answers.items()}
        return {topic: id for topic, id in ids.items() if id != NO_ID}

    def _offsets(self, partitions: Iterable[Partition], which: Any, isolation: Any) -> Offsets:
        asked = {self._kafka.TopicPartition(*partition): which for partition in partitions}
        with self._asking():
            answers = self._admin.list_offsets(
                asked, isolation_level=isolation, request_timeout=self.wait
            )
            offsets = {(p.topic, p.partition): a.result().offset for p, a in answers.items()}
        for (topic, number), offset in offsets.items():
            if offset < 0:  # how the client says, with no error, that the leader has just died
                raise _failure("LEADER_NOT_AVAILABLE", f"{topic}[{number}] has no leader")
        return offsets

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """A request with no connection only times out. The client reports the cause apart."""
        try:
            yield
        except self._kafka.KafkaException as exception:
            self._admin.poll(0)
            error = exception.args[0]
            if refusal := next(filter(is_shut_out, self._troubles), None):
                raise _failure("_AUTHENTICATION", refusal.str()) from exception
            if error.name() in UNANSWERED:
                reasons = [error.str(), *(trouble.str() for trouble in [*self._troubles][-1:])]
                if not self._has_answered:
                    reasons.append("check bootstrap.servers and security.protocol")
                raise _failure(error.name(), "; ".join(reasons)) from exception
            raise
        self._has_answered = True
        self._admin.poll(0)  # hands the client's own account to the log
        self._troubles.clear()


def partitions_of(topic: str, metadata: Any) -> list[Partition]:
    found = metadata.topics[topic]
    if found.error:
        raise library().KafkaException(found.error)
    if not found.partitions:
        raise _failure("LEADER_NOT_AVAILABLE", f"topic {topic!r} has no partitions yet")
    return [(topic, number) for number in found.partitions]


def _failure(name: str, reason: str) -> Exception:
    kafka = library()
    return kafka.KafkaException(kafka.KafkaError(getattr(kafka.KafkaError, name), reason))


def _note_trouble(troubles: deque[Any], error: Any) -> None:
    if error.name() != "_ALL_BROKERS_DOWN":  # which only sums up the others
        troubles.append(error)
