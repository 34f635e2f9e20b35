"""A consumer that skips nothing silently, and notices when it gets nowhere."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from time import monotonic
from typing import Any

from streamsample.service.errors import SourceError
from streamsample.service.kafka.cluster import Cluster, Offsets, Partition
from streamsample.service.kafka.failures import NO_RIGHT_TO_GROUP, Gap, Patience, explain, may_pass
from streamsample.service.kafka.settings import Settings, library, log
from streamsample.service.streams import PAUSE


class Connection:
    """Fetches messages, and keeps in `fetched` the offset that comes next in each partition.

    After a `Gap`, its owner must start all of its partitions again.
    """

    def __init__(self, topics: list[str], settings: Settings, *, needs_group: bool) -> None:
        self.kafka = library()
        self.topics = topics
        self.settings = settings
        self.cluster = Cluster(settings)
        self._patience = Patience(f"reach {', '.join(map(repr, topics))}", settings.timeout)
        self.survey = self._patience.insist(lambda: self.cluster.first_survey(topics))
        self.first_ends = self.survey.ends
        self.ids = self.survey.ids  # of the topics that `fetched` is about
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
        survey = self._patience.attempt(lambda: self.cluster.survey(self.topics))
        self._looked_at = monotonic()
        if survey:
            self.survey = survey
            self._check_ids()
            self.ids = survey.ids | self.ids
            self._check_progress()

    def look_now(self) -> None:
        self.survey = self._patience.insist(lambda: self.cluster.survey(self.topics))

    def update_ends(self) -> None:
        if ends := self._patience.attempt(lambda: self.cluster.ends(self.survey.ends)):
            self.survey.ends = ends

    def _check_ids(self) -> None:
        for topic, id in self.ids.items():
            if self.survey.is_made_anew(topic, id):
                raise Gap(f"topic {topic!r} was made anew")

    def reached_ends(self, offsets: Offsets) -> bool:
        """Whether `offsets` are past all that the topics held when this connection was made."""
        starts = self.survey.starts
        return all(offsets.get(p, starts.get(p, end)) >= end for p, end in self.first_ends.items())

    def start_afresh(self) -> None:
        """After a gap, the topics as they are now stand in for those at the start."""
        self.look_now()
        self.first_ends = self.survey.ends
        self.ids = self.survey.ids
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
        ends = self.survey.ends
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
