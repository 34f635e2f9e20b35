"""The learner's side of Kafka: all the partitions, from the offsets in its checkpoint."""

from collections.abc import Callable, Iterable
from itertools import starmap, zip_longest
from threading import Thread
from time import monotonic
from typing import Any

from streamsample.service.errors import BadEvent
from streamsample.service.events import Event, EventReader, read_rate
from streamsample.service.io.base import Batch, BatchSource
from streamsample.service.io.kafka.client import NO_RIGHT_TO_GROUP, Gap, Settings, explain, log
from streamsample.service.io.kafka.consumer import Connection, Offsets
from streamsample.service.io.kafka.formats import Decoder, rate_header, where

Position = dict[str, Any]


class TopicSource(BatchSource):
    """Reads in the order in which the client fetches."""

    name = "kafka"

    def __init__(
        self, connect: Callable[[], Connection], decoder: Decoder, events: EventReader, follow: bool
    ) -> None:
        self._connect = connect
        self._decoder = decoder
        self._events = events
        self._follow = follow

    def open(self, position: Position | None) -> None:
        connection = self._connection = self._connect()
        self._group = GroupOffsets(connection.settings) if connection.settings.group else None
        try:
            self._start(position)
        except BaseException:
            self.close()
            raise

    def position(self) -> Position:
        connection = self._connection
        return {
            "cluster": self._cluster,
            "ids": self._stored_ids | connection.ids,
            "offsets": list((self._of_other_topics | self._offsets()).items()),
        }

    def read(self, most: int) -> Batch | None:
        connection = self._connection
        if not self._follow and connection.reached_ends(self._offsets()):
            self._note_lag()
            return None
        try:
            connection.keep_in_touch()
            if added := connection.metadata.ends.keys() - connection.fetched.keys():
                connection.start(dict.fromkeys(added, 0))
            self._note_lag()
            return self._next(most)
        except Gap as gap:
            gap.allow_if(connection.settings.allow_gaps)
            position = self.position()
            connection.stop(connection.fetching)
            connection.start_afresh()
            self._start(position)
            return Batch()

    def committed(self, position: Position) -> None:
        """Nothing is deleted by this, so the group is told how far the loop really is."""
        if self._group:
            self._group.commit(self._connection.as_list(self._offsets()))

    def close(self) -> None:
        if self._group:
            self._group.close()
        self._connection.consumer.close()

    def _start(self, position: Position | None) -> None:
        connection = self._connection
        metadata = connection.metadata
        allow_gaps = connection.settings.allow_gaps
        if position and position["cluster"] != metadata.cluster:
            gap = Gap(f"the checkpoint is from another cluster, {position['cluster']!r}")
            gap.allow_if(allow_gaps)
            position = None
        stored: Offsets = dict(position["offsets"]) if position else {}
        ids = position.get("ids", {}) if position else {}
        known = {topic for topic, _ in stored}
        starts = dict(metadata.ends if connection.settings.starts_at_end else metadata.starts)
        for partition in starts:
            topic = partition[0]
            offset = stored.get(partition, 0)
            if offset < 0:  # stored by an earlier release, while the partition had no leader
                log.warning(
                    "%s[%d] has no offset in the checkpoint, and starts as in a first run. So some "
                    "of its messages may be learned again, or with 'latest' be skipped",
                    *partition,
                )
            elif topic in known:
                starts[partition] = metadata.resume(partition, offset, ids.get(topic), allow_gaps)
        self._cluster = metadata.cluster
        self._stored_ids = ids
        self._of_other_topics = {p: n for p, n in stored.items() if p[0] not in connection.topics}
        self._undecoded: list[Any] = []  # while the schema registry is down
        connection.start(starts)

    def _offsets(self) -> Offsets:
        """Of the next message to hand out, in each partition."""
        held = {(m.topic(), m.partition()): m.offset() for m in reversed(self._undecoded)}
        return self._connection.fetched | held

    def _note_lag(self) -> None:
        ends = self._connection.metadata.ends
        self.lag = {p: max(ends.get(p, 0) - offset, 0) for p, offset in self._offsets().items()}

    def _next(self, most: int) -> Batch:
        messages = self._undecoded = self._undecoded or self._connection.fetch(most)
        values = self._decoder.decode_all(messages)
        if values is None:
            return Batch()
        self._undecoded = []
        return self._batch(messages, values)

    def _batch(
        self, messages: list[Any], values: Iterable[Any], timestamps: list[float] | None = None
    ) -> Batch:
        headers = list(map(self._connection.kafka.Message.headers, messages))
        if timestamps or any(headers):
            values = starmap(self._event, zip_longest(values, headers, timestamps or ()))
        return Batch(values, lambda i: where(messages[i]), lambda i: messages[i].value())

    def _event(self, value: Any, headers: Any, timestamp: float | None) -> Any:
        """What is in a message, with a relay's rate, and Kafka's time if it has none of its own."""
        event = self._events.read(value)
        if not isinstance(event, Event):
            return event or b""
        if event.time is None:
            event.time = timestamp
        try:
            event.rate = read_rate(rate_header(headers)) if headers else 1.0
        except BadEvent as error:
            return error
        return event


class GroupOffsets:
    """Shows a learner's offsets to Kafka's lag tools. Nothing reads them back.

    They are committed by a consumer that never joins the group. The admin client could do it too,
    but it aborts the process if the group's coordinator goes away meanwhile.
    """

    def __init__(self, settings: Settings) -> None:
        # Silent, as it may outlast the run. The consumer that reads tells of the same connections.
        self._consumer = settings.consumer(
            leave_out=("error_cb", "stats_cb"), log_level=0, on_commit=self._on_commit
        )
        self._wait = settings.wait
        self._unanswered = 0
        self._is_forbidden = False  # to look for the coordinator, so that no answer will come
        self._has_given_up = False

    def commit(self, offsets: list[Any]) -> None:
        """Without waiting for the answer."""
        self._listen(0)
        self._consumer.commit(offsets=offsets, asynchronous=True)
        self._unanswered += 1

    def close(self) -> None:
        deadline = monotonic() + self._wait
        while self._unanswered and not self._is_forbidden and monotonic() < deadline:
            self._listen(0.001)
        if not self._unanswered:
            self._consumer.close()
            return
        if not self._is_forbidden:  # that has been said
            _warn(f"its coordinator gave no answer in {self._wait:g} s")
        # The client waits for most of a minute more, and then reports on a run that is long over.
        self._has_given_up = True
        Thread(target=self._consumer.close, daemon=True).start()

    def _listen(self, seconds: float) -> None:
        while (event := self._consumer.poll(seconds)) is not None:
            self._is_forbidden |= event.error().name() == NO_RIGHT_TO_GROUP
            _warn(explain(event.error()))

    def _on_commit(self, error: Any, partitions: list[Any]) -> None:
        if self._has_given_up:
            return
        self._unanswered -= 1
        if error := error or next((p.error for p in partitions if p.error), None):
            _warn(explain(error))
        else:
            self._is_forbidden = False


def _warn(cause: str) -> None:
    log.warning("The checkpoint's offsets were not committed to the group: %s", cause)
