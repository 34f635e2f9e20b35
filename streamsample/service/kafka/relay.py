"""Resampling one topic into another, with any number of workers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import msgspec

from streamsample.core.sampler import StreamSampler
from streamsample.service.classes import Classes
from streamsample.service.errors import BadEvent
from streamsample.service.events import BLANK, MAX_BYTES, EventReader, Parse, decode, read_rate
from streamsample.service.kafka.formats import Decoder
from streamsample.service.kafka.forwarder import Copy, Forwarder
from streamsample.service.kafka.group import Membership
from streamsample.service.kafka.messages import RATE_HEADER, rate_header, where
from streamsample.service.kafka.settings import log
from streamsample.service.kafka.topics import Kafka
from streamsample.service.kafka.writer import TopicWriter
from streamsample.service.rejections import MAX_REJECTIONS, Rejections
from streamsample.service.sinks import Sink, check_apart, open_sink
from streamsample.service.stopping import Stop
from streamsample.service.streams import PLAIN_BATCH

COMMIT_INTERVAL = 1.0  # seconds


@dataclass
class RelayResult:
    """What one worker of `relay` did. The counts by class are in its sampler.

    Attributes
    ----------
    seen, kept, rejected
        Good events read, messages written for them, and dead letters.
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
        Its config needs a ``group.id``, the same for all workers. Its deserializer only serves to
        find the label.
    sink
        The topic for the events that are kept. One that it refuses is a dead letter.
    label
        The field that holds an event's class. The relay checks nothing else.
    parse
        Turns a decoded message of another shape into a flat dict, or into None to skip it.
    dead_letters
        A sink for each `DeadLetter`: a function, `JsonLines` or its path, or `Kafka`.
    max_rejections
        Raise `TooManyRejections` at this many bad events in a row. None never does.
    stop
        Set this to end the relay from another thread.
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
        check_apart(sink, source)
        output = stack.enter_context(closing(TopicWriter(sink._sink_topic(), sink._settings())))
        letters = open_sink(dead_letters, source, stack)
        rejections = Rejections(letters, max_rejections)
        refusals = Rejections(letters, max_rejections)
        forwarder = Forwarder(output, refusals)
        worker = Worker(sampler, EventReader(label, parse=parse), forwarder, rejections)

        def flush() -> bool:
            forwarder.flush()
            if letters:
                letters.flush()
            return refusals.are_strays

        connection = source._connect(needs_group=True)
        stack.callback(connection.consumer.close)
        group = Membership(connection, flush)
        stack.callback(group.abandon)
        _relay_until_done(group, source._decoder(), worker, source.follow, stopper)
        refusals.check_events()
    result = RelayResult(
        sampler.seen.total() - seen,
        sampler.kept.total() - kept - forwarder.lost_copies,
        rejections.count + refusals.count,
    )
    log.info("The relay has stopped: %s", result)
    return result


def _relay_until_done(
    group: Membership, decoder: Decoder, worker: Worker, follow: bool, stop: Stop
) -> None:
    committed_at = monotonic()
    undecoded: list[Any] = []  # while the schema registry is down
    while not stop.requested:
        messages = undecoded or group.fetch(PLAIN_BATCH)
        values = decoder.decode_all(messages)
        undecoded = messages if values is None else []
        if values is not None:
            worker.handle(messages, values)
            if worker.rejections.are_settled(is_idle=not messages):
                group.mark_done()
        may_be_done = not (follow or undecoded) and (not messages or group.did_all_alone())
        if may_be_done or monotonic() > committed_at + COMMIT_INTERVAL:
            group.commit()
            committed_at = monotonic()
        if may_be_done and group.is_done():
            break
    group.commit()


class Worker:
    def __init__(
        self, sampler: StreamSampler, events: EventReader, sink: Forwarder, rejections: Rejections
    ) -> None:
        self._sampler = sampler
        self._events = events
        self._sink = sink
        self.rejections = rejections
        self._classes = Classes(sampler)
        # Most events are dropped, so only their label is decoded.
        only_label = msgspec.defstruct(
            "Event", [("y", Any, None)], rename={"y": events.label}, gc=False
        )
        self._loads: Callable[[bytes], Any] = msgspec.json.Decoder(only_label).decode

    def handle(self, messages: list[Any], values: list[Any]) -> None:
        draw = self._sampler.draw
        known = self._classes.known
        rejections = self.rejections
        has_taken_one = False  # since the last bad one; then a good one changes nothing there
        for message, y in zip(messages, self._labels(values), strict=True):
            try:
                try:
                    y = known[y]
                except (KeyError, TypeError):
                    if y is BLANK:
                        if message.value() is None:  # a tombstone's deletion must reach the copy
                            self._forward(message, message.headers(), 1)
                        continue
                    y = self._admit(y)
                if repeats := draw(y):
                    self._forward(message, self._with_rate(message.headers(), y), repeats)
                if not has_taken_one:
                    rejections.note_event()
                    has_taken_one = True
            except BadEvent as error:
                rejections.report(error, where(message), message.value())
                has_taken_one = False

    def _labels(self, values: list[Any]) -> Iterable[Any]:
        """Each message's label, or `BLANK`, or the `BadEvent` that it is."""
        if not self._events.parse:
            with suppress(Exception):  # one odd message, and all are read one by one
                if max(map(len, values)) <= MAX_BYTES:
                    return [fields.y for fields in map(self._loads, values)]
        return map(self._label, values)

    def _label(self, value: Any) -> Any:
        try:
            if self._events.parse or type(value) is not bytes:
                event = self._events.read(value)
                return BLANK if event is None else event[1]
            fields = decode(value, self._loads)
        except BadEvent as error:
            return error
        return fields if fields is BLANK else fields.y

    def _admit(self, y: Any) -> Any:
        if isinstance(y, BadEvent):
            raise y
        if y is None:
            raise BadEvent(f"no label in field {self._events.label!r}")
        return self._classes.add(self._classes.find(y))

    def _with_rate(self, headers: list[tuple[str, Any]] | None, y: Any) -> list[tuple[str, Any]]:
        rate = self._sampler.rate(y) * read_rate(rate_header(headers))  # relays may be chained
        others = [header for header in headers or () if header[0] != RATE_HEADER]
        return [*others, (RATE_HEADER, b"%.9g" % rate)]

    def _forward(self, message: Any, headers: Any, repeats: int) -> None:
        for _ in range(repeats):
            self._sink.send(Copy(message, headers))
