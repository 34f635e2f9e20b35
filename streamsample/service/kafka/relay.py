"""Resampling one topic into another, with any number of workers."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from dataclasses import dataclass
from time import monotonic
from typing import Any

import msgspec

from streamsample.core.sampler import StreamSampler
from streamsample.service.classes import Classes
from streamsample.service.errors import BadEvent
from streamsample.service.events import BLANK, EventReader, Parse, decode, read_rate
from streamsample.service.kafka.client import RATE_HEADER, log, rate_header, where
from streamsample.service.kafka.group import Membership
from streamsample.service.kafka.topics import Kafka
from streamsample.service.kafka.writer import TopicWriter
from streamsample.service.rejections import MAX_REJECTIONS, Rejections
from streamsample.service.sinks import Sink, open_sink
from streamsample.service.stopping import Stop
from streamsample.service.streams import BATCH

COMMIT_INTERVAL = 1.0  # seconds


@dataclass
class RelayResult:
    """What one worker of `relay` did. The counts by class are in its sampler.

    Attributes
    ----------
    seen, kept, rejected
        Good events read, messages written for them, and bad events.
    """

    seen: int
    kept: int
    rejected: int


def relay(
    sampler: StreamSampler,
    source: Kafka,
    sink: Kafka,
    *,
    label: str = "y",
    parse: Parse | None = None,
    dead_letters: Sink | None = None,
    max_rejections: int | None = MAX_REJECTIONS,
    stop: threading.Event | None = None,
) -> RelayResult:
    """Resample labelled events from one topic into another, at least once.

    Run it in as many processes as the source has partitions. Each meets the mix on its own share.
    Keys, values, headers and timestamps pass through, and the header ``streamsample-rate`` is
    added, from which `run` calibrates to the stream before the relay.

    Parameters
    ----------
    sampler
        This worker's `StreamSampler`.
    source
        Its config needs a ``group.id``, the same for all workers.
    sink
        The topic for the events that are kept.
    label, parse, dead_letters, max_rejections, stop
        As for `run`. The relay checks the JSON and the label; the learner checks the features.
    """
    if not isinstance(sampler, StreamSampler):
        raise TypeError(f"sampler must be a StreamSampler, got {sampler!r:.80}")
    if not (isinstance(source, Kafka) and isinstance(sink, Kafka)):
        raise TypeError("a relay's source and sink must both be Kafka")
    if not source.config.get("group.id"):
        raise ValueError("the source's config needs the 'group.id' that the workers share")
    seen = sampler.seen.total()
    kept = sampler.kept.total()
    with ExitStack() as stack:
        stopper = stack.enter_context(Stop(stop))
        output, letters = (open_sink(place, source, stack) for place in (sink, dead_letters))
        assert isinstance(output, TopicWriter)
        rejections = Rejections(letters, max_rejections)
        worker = Worker(sampler, EventReader(label, parse=parse), output, rejections)

        def flush() -> None:
            for writer in filter(None, (output, letters)):
                writer.flush()

        connection = source._connect()
        stack.callback(connection.consumer.close)
        group = Membership(connection, source.config, flush)
        stack.callback(group.abandon)
        committed_at = monotonic()
        while not stopper.requested:
            messages = connection.fetch(BATCH)
            worker.handle(messages)
            if not rejections.in_a_row or (not messages and sampler.seen.total() > seen):
                group.mark_done()  # but not in the midst of what may be a wrong set-up
            may_be_done = not source.follow and (not messages or group.did_all_alone())
            if may_be_done or monotonic() > committed_at + COMMIT_INTERVAL:
                group.commit()
                committed_at = monotonic()
            if may_be_done and group.is_done():
                break
        group.commit()
        flush()
    result = RelayResult(sampler.seen.total() - seen, sampler.kept.total() - kept, worker.rejected)
    log.info("The relay has stopped: %s", result)
    return result


class Worker:
    def __init__(
        self, sampler: StreamSampler, events: EventReader, sink: TopicWriter, rejections: Rejections
    ) -> None:
        self._sampler = sampler
        self._events = events
        self._sink = sink
        self._rejections = rejections
        self._classes = Classes(sampler)
        self.rejected = 0
        # Most events are dropped, so only their label is decoded.
        only_label = msgspec.defstruct("Event", [("y", Any, None)], rename={"y": events.label})
        self._loads = msgspec.json.Decoder(only_label).decode

    def handle(self, messages: list[Any]) -> None:
        draw = self._sampler.draw
        known = self._classes.known
        rejections = self._rejections
        for message in messages:
            value = message.value()
            if value is None:  # a tombstone has no label, and its deletion must reach the copy
                self._forward(message, message.headers(), 1)
                continue
            try:
                y = self._label(value)
                try:
                    y = known[y]
                except (KeyError, TypeError):
                    if y is BLANK:
                        continue
                    y = self._admit(y)
                if repeats := draw(y):
                    self._forward(message, self._with_rate(message.headers(), y), repeats)
                rejections.in_a_row = 0
            except BadEvent as error:
                self.rejected += 1
                rejections.report(error, where(message), value)

    def _label(self, value: bytes) -> Any:
        if self._events.parse:
            event = self._events.read(value)
            return BLANK if event is None else event[1]
        fields = decode(value, self._loads)
        return fields if fields is BLANK else fields.y

    def _admit(self, y: Any) -> Any:
        if y is None:
            raise BadEvent(f"no label in field {self._events.label!r}")
        return self._classes.add(self._classes.find(y))

    def _with_rate(self, headers: list[tuple[str, Any]] | None, y: Any) -> list[tuple[str, Any]]:
        rate = self._sampler.rate(y) * read_rate(rate_header(headers))  # relays may be chained
        others = [header for header in headers or () if header[0] != RATE_HEADER]
        return [*others, (RATE_HEADER, b"%.9g" % rate)]

    def _forward(self, message: Any, headers: Any, repeats: int) -> None:
        timestamp = max(message.timestamp()[1], 0)
        for _ in range(repeats):
            self._sink.send(
                message.value(), key=message.key(), headers=headers, timestamp=timestamp
            )
