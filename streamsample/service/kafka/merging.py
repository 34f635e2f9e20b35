"""Reads all partitions in order of time.

While catching up, the client may run days ahead in one topic. The join would then expire events,
or give them the default label, whose real labels lie unread in another. So the partitions are
merged in rounds: ask where each ends now, and hand out all that lies before those ends, by time.

Two messages that both have a time of their own go by that, and others by Kafka's timestamps.
"""

from __future__ import annotations

from collections import defaultdict, deque
from heapq import heappop, heappush
from math import inf
from time import time as wall_clock
from typing import Any, NamedTuple

from streamsample.service.errors import BadEvent
from streamsample.service.events import Event, EventReader
from streamsample.service.kafka.cluster import Offsets, Partition
from streamsample.service.kafka.connection import Connection
from streamsample.service.kafka.formats import Decoder
from streamsample.service.kafka.reader import Position, TopicReader
from streamsample.service.streams import BATCH, Batch
from streamsample.service.times import UNDATED

MOST_HELD = 256 << 20  # bytes of messages that wait for a slower partition
OVERHEAD = 400  # bytes that Python needs to hold one
LOOK_AHEAD = 2  # a lane goes by the earlier of its next two, so one wrong time cannot hold it up


class Item(NamedTuple):
    message: Any
    value: Any
    event: Event | BadEvent | None  # read only if its time is needed
    time: float | None
    timestamp: float


class Lane:
    """One partition's messages that are held. Only the next few are decoded."""

    def __init__(self) -> None:
        self.items: deque[Item] = deque()
        self.messages: deque[Any] = deque()
        self.size = 0
        self.last_time: float | None = None  # stands in for that of a message with none

    def __len__(self) -> int:
        return len(self.items) + len(self.messages)

    def add(self, message: Any) -> None:
        self.messages.append(message)
        self.size += len(message) + OVERHEAD

    def take(self) -> Item:
        item = self.items.popleft()
        self.size -= len(item.message) + OVERHEAD
        return item

    def offset(self) -> int:
        return (self.items[0].message if self.items else self.messages[0]).offset()


class Turns:
    """The lanes' next messages, the earliest first."""

    def __init__(self) -> None:
        self._by_time: list[tuple[float, float, Partition]] = []
        self._by_timestamp: list[tuple[float, Partition]] = []

    def add(self, partition: Partition, first: Item, second: Item) -> None:
        timestamp = min(first.timestamp, second.timestamp)
        if first.time is None:
            heappush(self._by_timestamp, (timestamp, partition))
        else:
            # An item with no place in time must not pull the one before it forward.
            time = first.time if second.time in (None, -inf) else min(first.time, second.time)
            heappush(self._by_time, (time, timestamp, partition))

    def pop(self) -> Partition | None:
        dated = self._by_time
        undated = self._by_timestamp
        if dated and (not undated or dated[0][0] == -inf or dated[0][1] < undated[0][0]):
            return heappop(dated)[-1]
        return heappop(undated)[-1] if undated else None


class MergingReader(TopicReader):
    def __init__(
        self,
        connection: Connection,
        decoder: Decoder,
        position: Position | None,
        follow: bool,
        events: EventReader,
    ) -> None:
        self._events = events
        super().__init__(connection, decoder, position, follow)

    def _start(self, position: Position | None) -> None:
        super()._start(position)
        self._lanes: defaultdict[Partition, Lane] = defaultdict(Lane)

    def _offsets(self) -> Offsets:
        held = {partition: lane.offset() for partition, lane in self._lanes.items() if lane}
        return self._connection.fetched | held

    def _next(self, most: int) -> Batch:
        self._throttle()  # first: if it fails, no message has been counted as read
        items = self._merge(most)
        if not items:
            if not self._is_round_over():
                self._hold(self._connection.fetch(BATCH))
            if self._is_round_over():
                self._connection.update_ends()
            items = self._merge(most)
        batch = self._batch([item.message for item in items], [item.value for item in items])
        batch.times = [item.timestamp for item in items]
        if self._events.time:
            batch.events = [item.event for item in items]
        return batch

    def _is_round_over(self) -> bool:
        """Whether all before the known ends has been handed out, and later messages wait."""
        offsets = self._offsets()
        ends = self._connection.survey.ends
        return any(self._lanes.values()) and all(offsets[p] >= end for p, end in ends.items())

    def _hold(self, messages: list[Any]) -> None:
        for message in messages:
            self._lanes[message.topic(), message.partition()].add(message)

    def _merge(self, most: int) -> list[Item]:
        """Held messages by time, until a partition with more to fetch has too few to compare."""
        turns = Turns()
        items: list[Item] = []
        is_known = all(self._line_up(p, turns) for p in self._connection.survey.ends)
        try:
            while is_known and len(items) < most and (partition := turns.pop()):
                items.append(self._lanes[partition].take())
                is_known = self._line_up(partition, turns)
        except BaseException:  # the position that is then saved must not be past them
            for item in reversed(items):
                self._lanes[item.message.topic(), item.message.partition()].items.appendleft(item)
            raise
        return items

    def _line_up(self, partition: Partition, turns: Turns) -> bool:
        """Give the partition's next message its turn. False if that cannot be told yet."""
        lane = self._lanes[partition]
        items = lane.items
        while len(items) < LOOK_AHEAD and lane.messages:
            if not self._decode_next(lane):
                return False
        end = self._connection.survey.ends[partition]
        if len(items) < LOOK_AHEAD and self._connection.fetched[partition] < end:
            return False
        if items and items[0].message.offset() < end:
            turns.add(partition, items[0], items[-1])
        return True

    def _decode_next(self, lane: Lane) -> bool:
        message = lane.messages[0]
        if (values := self._decoder.decode_all([message])) is None:
            return False
        event = time = None
        if self._events.time:
            [event] = self._events.read_all(values)
            if not isinstance(event, tuple):
                time = -inf  # a blank or a bad message need wait for nothing
            elif event[-1] == UNDATED:
                time = lane.last_time
            else:
                time = lane.last_time = event[-1]
        timestamp = min(message.timestamp()[1] / 1000, wall_clock())
        lane.items.append(Item(lane.messages.popleft(), values[0], event, time, timestamp))
        return True

    def _throttle(self) -> None:
        """Stop fetching the partitions that are far ahead, until half of that is used up."""
        connection = self._connection
        most = MOST_HELD / len(connection.fetched)
        for partition, lane in self._lanes.items():
            if partition in connection.fetching:
                if lane.size > most and len(lane) >= LOOK_AHEAD:
                    connection.stop([partition])
            elif lane.size <= most / 2 or len(lane) < LOOK_AHEAD:
                connection.start({partition: connection.fetched[partition]})
