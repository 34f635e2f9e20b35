"""The learner's side of Kafka: all the partitions, from the offsets in its checkpoint."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from time import time as wall_clock
from typing import Any

from streamsample.service.errors import SourceError
from streamsample.service.kafka.client import Connection, Offsets, Partition, rate_header, where
from streamsample.service.streams import BATCH, Batch, Reader

MOST_HELD = 256 << 20  # bytes of messages that wait for a slower partition
OVERHEAD = 400  # bytes that Python needs to hold one


def _starts(connection: Connection, position: dict[str, Any] | None) -> Offsets:
    """Where to begin in each partition. Offsets of topics that are not read now are kept."""
    starts: Offsets = dict(position["offsets"]) if position else {}
    if position and position["cluster"] != connection.cluster:
        connection.report_gap(f"the checkpoint is from another cluster, {position['cluster']!r}")
        starts = {}
    known_topics = {topic for topic, _ in starts}
    for (topic, number), (low, high) in connection.bounds.items():
        start = starts.get((topic, number), 0)
        if topic not in known_topics:
            start = high if connection.starts_at_end else low
        elif not low <= start <= high:
            connection.report_gap(
                f"{topic}[{number}] goes on at offset {start:,}, but holds {low:,} to {high:,}, "
                + ("so messages are past retention" if start < low else "so it was made anew")
            )
            start = low
        starts[topic, number] = start
    return starts


class TopicReader(Reader):
    """Reads in the order in which the client fetches."""

    def __init__(self, connection: Connection, position: dict[str, Any] | None, follow: bool):
        self._connection = connection
        self._follow = follow
        self._assigned: set[Partition] = set()
        try:
            connection.fetched = _starts(connection, position)
        except SourceError:
            self.close()
            raise

    def position(self) -> dict[str, Any]:
        return {"cluster": self._connection.cluster, "offsets": list(self._offsets().items())}

    def close(self) -> None:
        self._connection.consumer.close()

    def read(self, most: int) -> Batch | None:
        connection = self._connection
        if added := set(connection.partitions) - self._assigned:
            starts = {partition: connection.fetched.setdefault(partition, 0) for partition in added}
            connection.consumer.incremental_assign(connection.as_list(starts))
            self._assigned |= added
        if not self._follow and connection.reached_ends(self._offsets()):
            return None
        messages, times = self._next(most)
        cls = connection.kafka.Message
        headers = list(map(cls.headers, messages))
        return Batch(
            [message.value() or b"" for message in messages],  # a tombstone is a blank
            lambda index: where(messages[index]),
            rates=list(map(rate_header, headers)) if any(headers) else None,
            times=times,
        )

    def _offsets(self) -> Offsets:
        return self._connection.fetched

    def _next(self, most: int) -> tuple[list[Any], list[float] | None]:
        return self._connection.fetch(most), None


@dataclass(slots=True)
class Lane:
    """One partition's messages that are held, each with its time."""

    messages: deque[tuple[float, Any]] = field(default_factory=deque)
    size: int = 0
    paused: bool = False

    def next_time(self) -> float:
        """The earlier of its next two, so that one wrong timestamp cannot hold the lane up."""
        time = self.messages[0][0]
        return min(time, self.messages[1][0]) if len(self.messages) > 1 else time


class MergingReader(TopicReader):
    """Reads all partitions in order of time.

    While catching up, the client may run days ahead in one topic. The join would then expire
    events, or give them the default label, whose real labels lie unread in another.
    """

    def __init__(self, connection: Connection, position: dict[str, Any] | None, follow: bool):
        super().__init__(connection, position, follow)
        self._lanes: defaultdict[Partition, Lane] = defaultdict(Lane)

    def _offsets(self) -> Offsets:
        held = {p: lane.messages[0][1].offset() for p, lane in self._lanes.items() if lane.messages}
        return self._connection.fetched | held

    def _next(self, most: int) -> tuple[list[Any], list[float] | None]:
        self._throttle()  # first: if it fails, no message has been counted as read
        messages, times = self._merge(most)
        if not messages:
            self._hold(self._connection.fetch(BATCH))
            messages, times = self._merge(most)
        return messages, times

    def _hold(self, messages: list[Any]) -> None:
        now = wall_clock()
        for message in messages:
            lane = self._lanes[message.topic(), message.partition()]
            lane.messages.append((min(message.timestamp()[1] / 1000, now), message))
            lane.size += len(message) + OVERHEAD

    def _merge(self, most: int) -> tuple[list[Any], list[float]]:
        """Held messages by time, until a partition with more to fetch has too few to compare."""
        messages: list[Any] = []
        times: list[float] = []
        lanes = self._lanes
        behind = self._behind()
        if any(len(lanes[partition].messages) < 2 for partition in behind):
            return messages, times
        heap = [(lane.next_time(), partition) for partition, lane in lanes.items() if lane.messages]
        heapify(heap)
        while heap and len(messages) < most:
            _, partition = heappop(heap)
            lane = lanes[partition]
            time, message = lane.messages.popleft()
            lane.size -= len(message) + OVERHEAD
            messages.append(message)
            times.append(time)
            if len(lane.messages) < 2 and partition in behind:
                break
            if lane.messages:
                heappush(heap, (lane.next_time(), partition))
        return messages, times

    def _behind(self) -> set[Partition]:
        """The partitions that have messages which are not fetched yet."""
        connection = self._connection
        behind = set()
        for partition in self._assigned:
            end_at_start = connection.bounds.get(partition, (0, 0))[1]
            end = max(end_at_start, connection.span(partition, cached=True)[1])
            if connection.fetched[partition] < end:
                behind.add(partition)
        return behind

    def _throttle(self) -> None:
        """Pause the partitions that are far ahead. Resuming takes a second, so do it early."""
        consumer = self._connection.consumer
        most = MOST_HELD / len(self._assigned)
        for partition, lane in self._lanes.items():
            is_full = lane.size > (most / 2 if lane.paused else most) and len(lane.messages) > 1
            if lane.paused != is_full:
                lane.paused = not lane.paused
                switch = consumer.pause if lane.paused else consumer.resume
                switch(self._connection.as_list({partition: 0}))
