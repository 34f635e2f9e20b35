"""Resampling one topic into another, with any number of workers."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import msgspec

from streamsample.core.sampler import StreamSampler
from streamsample.service.classes import Classes
from streamsample.service.errors import BadEvent
from streamsample.service.events import (
    BLANK,
    MAX_BYTES,
    Event,
    EventReader,
    Parse,
    decode,
    read_rate,
)
from streamsample.service.io.arguments import SinkLike, check_apart, open_sink
from streamsample.service.io.base import Stop
from streamsample.service.io.kafka.client import explain, is_refusal, log
from streamsample.service.io.kafka.formats import RATE_HEADER, Decoder, rate_header, where
from streamsample.service.io.kafka.group import Membership
from streamsample.service.io.kafka.sink import TopicWriter
from streamsample.service.io.kafka.topics import Kafka
from streamsample.service.rejections import MAX_REJECTIONS, Rejections

COMMIT_INTERVAL = 1.0  # seconds
BATCH = 250  # messages, which are decoded at once and should stay in the processor's cache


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
    dead_letters: SinkLike | None = None,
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
        A sink for each `DeadLetter`: a function, `JsonLines` or its path, `Kafka` or a `Sink`.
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
            if letters is not None:
                letters.flush()
            return refusals.is_streak_short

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
        messages = undecoded or group.fetch(BATCH)
        values = decoder.decode_all(messages)
        undecoded = messages if values is None else []
        if values is not None:
            worker.handle(messages, values)
            if worker.rejections.allow_commit(is_idle=not messages):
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
                except KeyError, TypeError:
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
                if isinstance(event, Event):
                    return BLANK if event.x is None else event.y
                return event or BLANK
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


class Copy(NamedTuple):
    message: Any
    headers: Any


class Forwarder:
    """Passes the relay's messages on, and sorts out those that the broker will never take.

    A broker refuses a whole batch over one message, and need not say which. So the refused messages
    are sent again in halves, until each has arrived or has been refused alone. That can put a key's
    messages out of order, so its newest is then sent once more.
    """

    def __init__(self, writer: TopicWriter, refusals: Rejections) -> None:
        self._writer = writer
        self._refusals = refusals
        self._sent: list[Copy] = []  # and not confirmed yet
        self._errors: dict[int, Any] = {}  # by index in `_sent`
        self._last_refused: Any = None
        self.lost_copies = 0

    def send(self, copy: Copy) -> None:
        self._sent.append(copy)
        self._produce(len(self._sent) - 1)

    def flush(self) -> None:
        """Return once each message has arrived or is a dead letter."""
        while self._sent:
            arrivals = self._confirm(range(len(self._sent)))
            overtaken = _overtaken(self._sent, arrivals)
            self._sent = []
            for copy in overtaken:
                self.send(copy)

    def _produce(self, index: int) -> None:
        message, headers = self._sent[index]
        self._writer.send(
            message.value(),
            key=message.key(),
            headers=headers,
            timestamp=max(message.timestamp()[1], 0),
            on_delivery=partial(self._note_failure, index),
        )

    def _confirm(self, indices: Sequence[int]) -> list[int]:
        """Those of the copies on their way that arrive in the end, in the order of arrival."""
        self._writer.flush()
        errors = self._errors
        self._errors = {}
        arrivals = [index for index in indices if index not in errors]
        if arrivals:
            self._refusals.note_event()
        if errors and len(indices) == 1:
            self._give_up(self._sent[indices[0]].message, errors[indices[0]])
        elif errors:
            refused = sorted(errors)
            middle = len(refused) // 2
            for half in (refused[:middle], refused[middle:]):
                for index in half:
                    self._produce(index)
                arrivals += self._confirm(half)
        return arrivals

    def _give_up(self, message: Any, error: Any) -> None:
        self.lost_copies += 1
        if message is not self._last_refused:  # an over-sampled message has several copies
            self._last_refused = message
            reason = BadEvent(f"the sink refuses it: {explain(error)}")
            self._refusals.report(reason, where(message), message.value())

    def _note_failure(self, index: int, error: Any, message: Any) -> None:
        if is_refusal(error):
            self._errors[index] = error
        else:
            self._writer.note_failure(error, message)


def _overtaken(sent: list[Copy], arrivals: list[int]) -> list[Copy]:
    """Each key's newest copy, such as a tombstone, if an older one has arrived after it."""
    if arrivals == sorted(arrivals):
        return []
    last = {sent[index].message.key(): index for index in arrivals}
    newest = {sent[index].message.key(): index for index in sorted(arrivals)}
    return [sent[index] for key, index in newest.items() if key is not None and last[key] != index]
