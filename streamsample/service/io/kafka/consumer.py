"""A consumer that skips nothing silently, and what it asks the cluster about its topics."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import monotonic, sleep
from typing import Any

from streamsample.service.errors import SourceError
from streamsample.service.io.base import PAUSE
from streamsample.service.io.kafka.client import (
    NO_RIGHT_TO_GROUP,
    Gap,
    Retries,
    Settings,
    explain,
    is_shut_out,
    library,
    log,
    may_pass,
)

NEW_TOPIC_DELAY = 1  # seconds that a broker may take to hear of a topic that has just been made
UNANSWERED = ("_TIMED_OUT", "_TRANSPORT")
NO_ID = "A" * 22  # from brokers before Kafka 2.8

Partition = tuple[str, int]
Offsets = dict[Partition, int]


@dataclass
class Metadata:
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
    """Asks about topics, on a connection that no waiting fetch holds up.

    Each method makes one attempt, which may fail with the client's `KafkaException`.
    """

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
            error = self._list_topic(topic).topics[topic].error
            if error is None:
                return True
            if error.name() != "UNKNOWN_TOPIC_OR_PART":
                raise self._kafka.KafkaException(error)
            if monotonic() >= deadline:
                return False
            sleep(PAUSE)

    def first_metadata(self, topics: list[str]) -> Metadata:
        """A topic that is missing at the start is a mistake, and not worth waiting for."""
        for topic in topics:
            if not self.has(topic, soon=True):
                raise SourceError(f"cannot read topic {topic!r}: it does not exist")
        return self.metadata(topics)

    def metadata(self, topics: list[str]) -> Metadata:
        partitions = []
        for topic in topics:
            cluster = self._list_topic(topic)
            partitions += partitions_of(topic, cluster)
        # Only a controller tells the ids, and librdkafka's mock cluster has none.
        ids = self._ids(topics) if cluster.controller_id in cluster.brokers else {}
        starts = self._offsets(partitions, self._spec.earliest(), self._uncommitted)
        ends = self.ends(partitions)
        written = self._offsets(partitions, self._spec.latest(), self._uncommitted)
        return Metadata(cluster.cluster_id, ids, starts, ends, written)

    def ends(self, partitions: Iterable[Partition]) -> Offsets:
        return self._offsets(partitions, self._spec.latest(), self._isolation)

    def _list_topic(self, topic: str) -> Any:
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


class Connection:
    """Fetches messages, and keeps in `fetched` the offset that comes next in each partition.

    After a `Gap`, its owner must start all of its partitions again.
    """

    def __init__(self, topics: list[str], settings: Settings, *, needs_group: bool) -> None:
        self.kafka = library()
        self.topics = topics
        self.settings = settings
        self.cluster = Cluster(settings)
        self._retries = Retries(f"reach {', '.join(map(repr, topics))}", settings.timeout)
        self.metadata = self._retries.until_answered(lambda: self.cluster.first_metadata(topics))
        self.first_ends = self.metadata.ends
        self.ids = self.metadata.ids  # of the topics that `fetched` is about
        self.fetched: Offsets = {}
        self.fetching: set[Partition] = set()
        self.consumer = settings.consumer()
        self._needs_group = needs_group
        self._looked_at = monotonic()
        self._has_run_dry = False  # since the last look, so the client has had room to fetch
        self._looks_at_a_standstill: dict[tuple[Partition, int], int] = {}
        self._last_warning = ""

    def start(self, offsets: Offsets, replace: bool = False) -> None:
        """Fetch from these offsets, beside the other partitions or in their place."""
        assign = self.consumer.assign if replace else self.consumer.incremental_assign
        assign(self.as_list(offsets))
        self.fetched.update(offsets)
        self.fetching.update(offsets)

    def stop(self, partitions: Iterable[Partition]) -> None:
        offsets = {partition: self.fetched[partition] for partition in partitions}
        self.consumer.incremental_unassign(self.as_list(offsets))
        self.fetching.difference_update(offsets)

    def fetch(self, most: int) -> list[Any]:
        """Up to `most` messages, waiting only if there are none."""
        # `consume` with a timeout would hold messages back until it has its full count.
        messages = self.consumer.consume(most, 0)
        self._has_run_dry |= len(messages) < most
        messages = messages or self.consumer.consume(1, PAUSE)
        cls = self.kafka.Message
        reached: Offsets = {}
        events = [m for m in messages if m.error()] if any(map(cls.error, messages)) else []
        if events:
            messages = [message for message in messages if not message.error()]
        partitions = zip(map(cls.topic, messages), map(cls.partition, messages), strict=True)
        for partition, last in dict(zip(partitions, messages, strict=True)).items():
            reached[partition] = last.offset() + 1
        for event in events:
            if event.error().name() != "_PARTITION_EOF":
                self._check(event)
                continue
            # The end may lie past the last message, after compaction or a transaction's marker.
            partition = (event.topic(), event.partition())
            so_far = reached.get(partition, self.fetched.get(partition, 0))
            reached[partition] = max(event.offset(), so_far)
        # A rebalance inside `consume` may have taken a partition away.
        self.fetched.update((p, offset) for p, offset in reached.items() if p in self.fetching)
        return messages

    def keep_in_touch(self) -> None:
        """A cluster that is gone looks just like a quiet topic, until it is asked something."""
        if monotonic() - self._looked_at < self.cluster.wait:
            return
        metadata = self._retries.attempt(lambda: self.cluster.metadata(self.topics))
        self._looked_at = monotonic()
        if metadata:
            self.metadata = metadata
            self._check_ids()
            self.ids = metadata.ids | self.ids
            self._check_progress()

    def look_now(self) -> None:
        self.metadata = self._retries.until_answered(lambda: self.cluster.metadata(self.topics))

    def update_ends(self) -> None:
        if ends := self._retries.attempt(lambda: self.cluster.ends(self.metadata.ends)):
            self.metadata.ends = ends

    def _check_ids(self) -> None:
        for topic, id in self.ids.items():
            if self.metadata.is_made_anew(topic, id):
                raise Gap(f"topic {topic!r} was made anew")

    def reached_ends(self, offsets: Offsets) -> bool:
        """Whether `offsets` are past all that the topics held when this connection was made."""
        starts = self.metadata.starts
        return all(offsets.get(p, starts.get(p, end)) >= end for p, end in self.first_ends.items())

    def start_afresh(self) -> None:
        """After a gap, the topics as they are now stand in for those at the start."""
        self.look_now()
        self.first_ends = self.metadata.ends
        self.ids = self.metadata.ids
        self.fetched.clear()

    def as_list(self, offsets: Offsets, notes: Mapping[str, str] | None = None) -> list[Any]:
        """Offsets in the client's form, each with the note for its topic."""
        return [
            self.kafka.TopicPartition(topic, number, offset, (notes or {}).get(topic) or "")
            for (topic, number), offset in offsets.items()
        ]

    def _check(self, event: Any) -> None:
        error = event.error()
        if error.name() == "_AUTO_OFFSET_RESET":
            raise Gap(
                f"the next messages of {event.topic()}[{event.partition()}] are past retention, "
                f"or its log was cut back or made anew ({error.str()})"
            )
        if error.name() == NO_RIGHT_TO_GROUP and not self._needs_group:
            return  # the client looks for its group, though nothing needs it
        if not may_pass(error):
            raise SourceError(f"cannot read {self.topics}: {explain(error)}")
        if explain(error) != self._last_warning:  # if it lasts, `keep_in_touch` will notice
            self._last_warning = explain(error)
            log.warning("%s", self._last_warning)

    def _check_progress(self) -> None:
        """The client retries a partition for ever, and mostly in silence."""
        ends = self.metadata.ends
        places = [(p, self.fetched[p]) for p in self.fetching if self.fetched[p] < ends.get(p, 0)]
        before = self._looks_at_a_standstill if self._has_run_dry else {}
        self._looks_at_a_standstill = {place: before.get(place, -1) + 1 for place in places}
        self._has_run_dry = False
        timeout = self.settings.timeout
        for ((topic, number), offset), looks in self._looks_at_a_standstill.items():
            if looks * self.cluster.wait >= timeout:
                raise SourceError(
                    f"{topic}[{number}] has messages from offset {offset:,} on, but has given none "
                    f"for {timeout:g} s. {self._last_warning}".strip()
                )
