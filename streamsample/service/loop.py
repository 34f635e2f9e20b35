"""The loop: read, score, learn, and save now and then."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from time import monotonic, sleep
from typing import Any

from streamsample.core.labels import Label
from streamsample.core.targets import check_number
from streamsample.service.checkpoint import FilePath
from streamsample.service.errors import BadEvent, CheckpointError
from streamsample.service.events import EventReader, Parse, read_rate
from streamsample.service.iterables import ItemReader
from streamsample.service.join import Join
from streamsample.service.records import Counters, Score
from streamsample.service.shared import SharedModel
from streamsample.service.sinks import MAX_REJECTIONS, Rejections, Sink, as_stream, open_sink
from streamsample.service.stopping import Stop
from streamsample.service.streams import BATCH, PAUSE, Batch, Reader, Stream, Writer

log = logging.getLogger(__package__)

SAVE_INTERVAL = 60  # seconds, for a stream too slow to reach `checkpoint_every`


@dataclass(frozen=True)
class Result:
    """What `run` returns.

    Attributes
    ----------
    model
        The trained river model: the one given, or the one from the checkpoint.
    counters
        The `Counters`, which include earlier runs on the same checkpoint.
    """

    model: Any
    counters: Counters

    @property
    def learned(self) -> int:
        """Labelled events given to the model."""
        return self.counters.learned

    @property
    def rejected(self) -> int:
        """Bad events."""
        return self.counters.rejected


def run(
    model: Any,
    source: Stream | FilePath | Iterable[Any],
    *,
    label: str = "y",
    id: str | None = None,
    time: str | None = None,
    parse: Parse | None = None,
    join: Join | None = None,
    classes: Iterable[Label] | None = None,
    checkpoint: FilePath | None = None,
    checkpoint_every: int = 100_000,
    scores: Sink | None = None,
    dead_letters: Sink | None = None,
    max_rejections: int | None = MAX_REJECTIONS,
    stop: threading.Event | None = None,
) -> Result:
    """Score and learn a stream of events, until it ends or SIGTERM or Ctrl-C comes.

    Parameters
    ----------
    model
        A river classifier or pipeline. Or a `SharedModel`, for other threads to predict with and
        to read the counters of meanwhile; it brings its own `join`, `classes` and `checkpoint`.
    source
        `JsonLines` or its path, `Kafka`, or an iterable of dicts, JSON texts or ``(x, y)`` pairs.
    label, id, time
        The fields of an event that are not features. With an `id`, an event and its label may
        come apart, in either order. `time` is the clock of a `Join` whose age is a timedelta.
    parse
        Turns a decoded message of another shape into a flat dict, or into None to skip it.
    join, classes, checkpoint
        As for `SharedModel`. If the checkpoint exists, the run goes on from it.
    checkpoint_every
        Events between two saves. It also saves once a minute, and at the end.
    scores, dead_letters
        Sinks for each event's `Score`, made before it is learned, and each `DeadLetter`:
        a function, `JsonLines` or its path, or `Kafka`.
    max_rejections
        Raise `TooManyRejections` at this many bad events in a row. None never does.
    stop
        Set this to end the run from another thread.

    Examples
    --------
    >>> from river import linear_model
    >>> from streamsample import RandomUnderSampler
    >>> model = RandomUnderSampler(linear_model.LogisticRegression(), seed=1)
    >>> events = ['{"amount": 2, "y": 0}', '{"amount": "two", "y": 0}', {"amount": 9, "y": "1"}]
    >>> result = run(model, events, dead_letters=lambda letter: print(letter.reason))
    feature 'amount' has been numeric, but is 'two'
    >>> result.learned, result.rejected
    (2, 1)
    """
    check_number(checkpoint_every, "checkpoint_every", whole=True)
    if id is None and (join is not None or time is not None):
        raise ValueError("join and time are for late labels, and need id to name the id field")
    events, source = EventReader(label, id, time, parse), as_stream(source)
    with ExitStack() as stack:
        is_shared = isinstance(model, SharedModel)
        if not is_shared:
            model = SharedModel(model, checkpoint, join=join, classes=classes)
            stack.callback(model._release)
            if scores is None and checkpoint is None:  # nobody will ever ask it for a score
                model._learner.skip_calibration()
        elif (join, classes, checkpoint) != (None, None, None):
            raise ValueError("give join, classes and checkpoint to the SharedModel, not to run")
        stopper = stack.enter_context(Stop(stop))
        kind = source._kind if isinstance(source, Stream) else "iterable"
        position = model._learner.positions.get(kind) if model._checkpoint else None
        if isinstance(source, Stream):
            reader = source._reader(position, in_order=id is not None)
        else:
            reader = ItemReader(source, position, stopper)
        stack.callback(reader.close)
        output, letters = (open_sink(sink, source, stack) for sink in (scores, dead_letters))
        rejections = Rejections(letters, max_rejections)
        loop = Loop(model, is_shared, reader, kind, events, output, letters, rejections)
        loop.run(checkpoint_every, stopper)
    return Result(model.model, model.counters)


@dataclass
class Loop:
    """Saves only between batches, where the model and the source's position agree."""

    shared: SharedModel
    is_shared: bool  # if not, no other thread can reach the model, and events need no lock
    reader: Reader
    kind: str
    events: EventReader
    scores: Writer | None
    dead_letters: Writer | None
    rejections: Rejections

    def run(self, checkpoint_every: int, stop: Stop) -> None:
        self._claim()
        before, size, unsaved, saved_at = self.shared.counters, 16, 0, monotonic()
        while not stop.requested:
            try:
                batch = self.reader.read(max(1, min(size, checkpoint_every - unsaved)))
            except Exception:
                self._finish(before)
                raise
            if batch is None:
                break
            began = monotonic()
            unsaved += self._feed(batch)
            now = monotonic()
            # Python hands its lock to a waiting thread after 5 ms, but starts counting anew at
            # each of numpy's brief releases. Without a real pause a request can wait for a second.
            if threading.active_count() > 1:
                sleep(1e-6)
            # A slow model gets small batches, so that a stop does not wait long for one to end.
            size = min(2 * size, BATCH) if now - began < PAUSE else max(size // 2, 1)
            is_due = unsaved >= checkpoint_every or (unsaved and now > saved_at + SAVE_INTERVAL)
            # While all is rejected, the set-up may be wrong, and then those events are not done.
            if is_due and not self.rejections.in_a_row:
                self._save()
                unsaved, saved_at = 0, monotonic()
        self._finish(before)

    def _claim(self) -> None:
        with self.shared._lock:
            if self.shared._in_loop and self.shared._checkpoint:
                raise CheckpointError("another loop is feeding this model, or failed while it was")
            self.shared._in_loop = True

    def _feed(self, batch: Batch) -> int:
        take = self._take_locked if self.is_shared else self.shared._learner.take
        rates, times, scores, rejections = batch.rates, batch.times, self.scores, self.rejections
        read, scored, index = self.events.read, scores is not None, -1
        for index, message in enumerate(batch.messages):
            try:
                event = read(message)
                if event is None:
                    continue
                x, y, id, time = event
                if y is None and id is None and not scored:
                    raise BadEvent(f"no label in field {self.events.label!r}")
                if times and time is None:
                    time = times[index]
                score = take(x, y, id, time, read_rate(rates[index]) if rates else 1.0, scored)
            except BadEvent as error:
                with self.shared._lock:
                    self.shared._learner.counters.rejected += 1
                rejections.report(error, batch.where(index), message)
                continue
            rejections.in_a_row = 0
            if scores and score:
                if id is None:
                    score.id = batch.where(index)
                scores.write(score)
        return index + 1

    def _take_locked(
        self, x: Any, y: Any, id: Any, time: float | None, rate: float, scored: bool
    ) -> Score | None:
        shared = self.shared
        shared._lock.acquire()  # a third of the cost of `with`
        try:
            return shared._learner.take(x, y, id, time, rate, scored)
        finally:
            shared._lock.release()

    def _finish(self, before: Counters) -> None:
        after = self.shared.counters
        if after != before and not after.learned:
            log.warning("Nothing was learned. Are the labels in field %r?", self.events.label)
        if after != before and replace(after, rejected=before.rejected) == before:
            self._flush()  # all was rejected: once the set-up is right, those events are needed
        else:
            self._save()
        self.shared._in_loop = False

    def _flush(self) -> None:
        for sink in (self.scores, self.dead_letters):
            if sink:
                sink.flush()

    def _save(self) -> None:
        self._flush()  # first, so that a crash repeats output and never loses it
        if self.shared._checkpoint:
            self.shared._learner.positions[self.kind] = self.reader.position()
            self.shared._save(by_loop=True)
        log.info("So far: %s", self.shared.counters)
