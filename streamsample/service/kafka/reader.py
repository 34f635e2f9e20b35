"""The learner's side of Kafka: all the partitions, from the offsets in its checkpoint."""

from __future__ import annotations

from typing import Any

from streamsample.service.kafka.cluster import Offsets
from streamsample.service.kafka.connection import Connection
from streamsample.service.kafka.failures import Gap
from streamsample.service.kafka.formats import Decoder
from streamsample.service.kafka.lag import GroupOffsets
from streamsample.service.kafka.messages import rate_header, where
from streamsample.service.kafka.settings import log
from streamsample.service.streams import Batch, Reader

Position = dict[str, Any]


class TopicReader(Reader):
    """Reads in the order in which the client fetches."""

    def __init__(
        self, connection: Connection, decoder: Decoder, position: Position | None, follow: bool
    ) -> None:
        self._connection = connection
        self._decoder = decoder
        self._follow = follow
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
            if added := connection.survey.ends.keys() - connection.fetched.keys():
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

    def note_saved(self) -> None:
        if self._group:
            self._group.commit(self._connection.as_list(self._offsets()))

    def close(self) -> None:
        if self._group:
            self._group.close()
        self._connection.consumer.close()

    def _start(self, position: Position | None) -> None:
        connection = self._connection
        survey = connection.survey
        allow_gaps = connection.settings.allow_gaps
        if position and position["cluster"] != survey.cluster:
            gap = Gap(f"the checkpoint is from another cluster, {position['cluster']!r}")
            gap.allow_if(allow_gaps)
            position = None
        stored: Offsets = dict(position["offsets"]) if position else {}
        ids = position.get("ids", {}) if position else {}
        known = {topic for topic, _ in stored}
        starts = dict(survey.ends if connection.settings.starts_at_end else survey.starts)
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
                starts[partition] = survey.resume(partition, offset, ids.get(topic), allow_gaps)
        self._cluster = survey.cluster
        self._stored_ids = ids
        self._of_other_topics = {p: n for p, n in stored.items() if p[0] not in connection.topics}
        self._undecoded: list[Any] = []  # while the schema registry is down
        connection.start(starts)

    def _offsets(self) -> Offsets:
        """Of the next message to hand out, in each partition."""
        held = {(m.topic(), m.partition()): m.offset() for m in reversed(self._undecoded)}
        return self._connection.fetched | held

    def _note_lag(self) -> None:
        ends = self._connection.survey.ends
        self.lag = {p: max(ends.get(p, 0) - offset, 0) for p, offset in self._offsets().items()}

    def _next(self, most: int) -> Batch:
        messages = self._undecoded = self._undecoded or self._connection.fetch(most)
        values = self._decoder.decode_all(messages)
        if values is None:
            return Batch()
        self._undecoded = []
        return self._batch(messages, values)

    def _batch(self, messages: list[Any], values: list[Any]) -> Batch:
        headers = list(map(self._connection.kafka.Message.headers, messages))
        return Batch(
            values,
            lambda index: where(messages[index]),
            original=lambda index: messages[index].value(),
            rates=list(map(rate_header, headers)) if any(headers) else None,
        )
