"""Reads all partitions in order of time.

While catching up, the client may run days ahead in one topic. The join would then expire events,
or give them the default label, whose real labels lie unread in another. So the partitions are
merged in rounds: ask where each ends now, and hand out all that lies before those ends, by time.

Two messages that both have a time of their own go by that, and others by Kafka's timestamps.
"""

from collections import defaultdict, deque
from heapq import heappop, heappush
from math import inf
from time import time as wall_clock
from typing import Any, NamedTuple

from streamsample.service.events import Event
from streamsample.service.io.base import Batch
from streamsample.service.io.kafka.consumer import Offsets, Partition
from streamsample.service.io.kafka.source import Position, TopicSource
from streamsample.service.times import UNDATED

MOST_HELD = 256 << 20  # bytes of messages that wait for a slower partition
FETCHED = 1_000  # messages at once
OVERHEAD = 400  # bytes that Python needs to hold one
LOOK_AHEAD = 2  # a partition goes by the earlier of its next two, so no wrong time holds it up


class Item(NamedTuple):
    message: Any
    value: Any  # its `Event`, if its time is needed
    time: float | None
    timestamp: float


class Buffer:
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
    """The buffers' next messages, the earliest first."""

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


class MergingSource(TopicSource):
    def _start(self, position: Position | None) -> None:
        super()._start(position)
        self._buffers: defaultdict[Partition, Buffer] = defaultdict(Buffer)

    def _offsets(self) -> Offsets:
        held = {partition: buffer.offset() for partition, buffer in self._buffers.items() if buffer}
        return self._connection.fetched | held

    def _next(self, most: int) -> Batch:
        self._throttle()  # first: if it fails, no message has been counted as read
        items = self._merge(most)
        if not items:
            if not self._is_round_over():
                self._hold(self._connection.fetch(FETCHED))
            if self._is_round_over():
                self._connection.update_ends()
            items = self._merge(most)
        values = [item.value for item in items]
        timestamps = [item.timestamp for item in items]
        return self._batch([item.message for item in items], values, timestamps)

    def _is_round_over(self) -> bool:
        """Whether all before the known ends has been handed out, and later messages wait."""
        offsets = self._offsets()
        ends = self._connection.metadata.ends
        return any(self._buffers.values()) and all(offsets[p] >= end for p, end in ends.items())

    def _hold(self, messages: list[Any]) -> None:
        for message in messages:
            self._buffers[message.topic(), message.partition()].add(message)

    def _merge(self, most: int) -> list[Item]:
        """Held messages by time, until a partition with more to fetch has too few to compare."""
        turns = Turns()
        items: list[Item] = []
        is_known = all(self._line_up(p, turns) for p in self._connection.metadata.ends)
        try:
            while is_known and len(items) < most and (partition := turns.pop()):
                items.append(self._buffers[partition].take())
                is_known = self._line_up(partition, turns)
        except BaseException:  # the position that is then saved must not be past them
            for item in reversed(items):
                self._buffers[item.message.topic(), item.message.partition()].items.appendleft(item)
            raise
        return items

    def _line_up(self, partition: Partition, turns: Turns) -> bool:
        """Give the partition's next message its turn. False if that cannot be told yet."""
        buffer = self._buffers[partition]
        items = buffer.items
        while len(items) < LOOK_AHEAD and buffer.messages:
            if not self._decode_next(buffer):
                return False
        end = self._connection.metadata.ends[partition]
        if len(items) < LOOK_AHEAD and self._connection.fetched[partition] < end:
            return False
        if items and items[0].message.offset() < end:
            turns.add(partition, items[0], items[-1])
        return True

    def _decode_next(self, buffer: Buffer) -> bool:
        message = buffer.messages[0]
        if (values := self._decoder.decode_all([message])) is None:
            return False
        [value] = values
        time = None
        if self._events.time:
            value = self._events.read(value) or b""
            if not isinstance(value, Event) or value.id is None:
                time = -inf  # a blank or a bad message need wait for nothing
            elif value.time == UNDATED:
                time = buffer.last_time
            else:
                time = buffer.last_time = value.time
        timestamp = min(message.timestamp()[1] / 1000, wall_clock())
        buffer.items.append(Item(buffer.messages.popleft(), value, time, timestamp))
        return True

    def _throttle(self) -> None:
        """Stop fetching the partitions that are far ahead, until half of that is used up."""
        connection = self._connection
        most = MOST_HELD / len(connection.fetched)
        for partition, buffer in self._buffers.items():
            if partition in connection.fetching:
                if buffer.size > most and len(buffer) >= LOOK_AHEAD:
                    connection.stop([partition])
            elif buffer.size <= most / 2 or len(buffer) < LOOK_AHEAD:
                connection.start({partition: connection.fetched[partition]})
