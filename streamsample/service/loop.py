"""The loop: read, score, learn, and save now and then."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any, NamedTuple

from streamsample.service.errors import BadEvent, BadLabel
from streamsample.service.events import Event, EventReader, read_rate
from streamsample.service.feed import Feed
from streamsample.service.records import Correction
from streamsample.service.rejections import Rejections
from streamsample.service.stopping import Stop
from streamsample.service.streams import BATCH, PAUSE, Batch, Reader, Writer

log = logging.getLogger(__package__)

SAVE_INTERVAL = 60  # seconds, for a stream too slow to reach `checkpoint_every`


class Sinks(NamedTuple):
    scores: Writer | None
    corrections: Writer | None
    dead_letters: Writer | None


@dataclass
class Loop:
    """Saves only between batches, where the model and the source's position agree."""

    feed: Feed
    reader: Reader
    events: EventReader
    sinks: Sinks
    rejections: Rejections
    has_had_an_event: bool = False  # in this run
    has_had_a_label: bool = False

    def run(self, checkpoint_every: int, stop: Stop) -> None:
        size = BATCH if self._looks_ahead() else 16
        unsaved = 0
        saved_at = monotonic()
        while not stop.requested:
            try:
                batch = self.reader.read(max(1, min(size, checkpoint_every - unsaved)))
            except Exception:
                self._finish()  # what came before the source's failure is good
                raise
            if batch is None:
                self.feed.finish()
                self._publish_news()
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
            is_due = unsaved >= checkpoint_every or now > saved_at + SAVE_INTERVAL
            if self.feed.needs_saving or (unsaved and is_due and not self._is_in_doubt()):
                self._save()
                unsaved = 0
                saved_at = monotonic()
        self._finish()

    def _feed(self, batch: Batch) -> int:
        """Take in a batch, and return its size."""
        self.feed.is_ahead = True
        take = self.feed.taker()
        read: Callable[[Any], Event | None] = self.events.read
        if self._looks_ahead() and batch.is_at_hand:
            batch.messages = list(batch.messages)
            read = self._read_ahead(batch.messages)
        news = self.feed.news
        rates = batch.rates
        times = batch.times
        scores = self.sinks.scores
        scored = scores is not None
        is_calm = False
        index = -1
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
                self._reject(error, batch.where(index), message)
                is_calm = False
                continue
            if not is_calm:
                is_calm = self._accept(is_label=y is not None and id is not None)
            if scores and score:
                if id is None:
                    score.id = batch.where(index)
                scores.write(score)
            if news:
                self._publish_news()
        return index + 1

    def _looks_ahead(self) -> bool:
        return self.events.id is not None and self.feed.has_no_example

    def _read_ahead(self, messages: list[Any]) -> Callable[[Any], Event | None]:
        """Read a batch at once, for its first event shows what a label before it is not.

        The function that is returned gives the results in order, so that `parse` runs only once.
        """
        results: list[Event | BadEvent | None] = []
        for message in messages:
            try:
                results.append(self.events.read(message))
            except BadEvent as error:
                results.append(error)
        unlabelled = (r[0] for r in results if isinstance(r, tuple) and r[1] is None)
        if example := next(unlabelled, None):
            self.feed.expect(example)
        remaining = iter(results)

        def read(_: Any) -> Event | None:
            if isinstance(result := next(remaining), BadEvent):
                raise result
            return result

        return read

    def _accept(self, is_label: bool) -> bool:
        """Note a good message, and say whether the next need not be noted."""
        if is_label:
            # Good labels between bad events must not hide that every event is bad.
            self.rejections.in_a_row = max(self.rejections.in_a_row - 0.5, 0)
            self.has_had_a_label = True
        else:
            self.rejections.in_a_row = 0
            self.has_had_an_event = True
        return not is_label

    def _reject(self, error: BadEvent, position: str, message: Any) -> None:
        self.feed.count_rejection()
        self.rejections.report(error, position, message)
        if isinstance(error, BadLabel) and self.events.id and not self._has_good_labels():
            self.rejections.note_bad_label()

    def _has_good_labels(self) -> bool:
        return self.feed.label_field.has_given_a_label

    def _is_in_doubt(self) -> bool:
        """Whether the set-up may be wrong. The rejected messages are not done with, if so."""
        has_only_bad_labels = self.rejections.bad_labels and not self._has_good_labels()
        return bool(self.rejections.in_a_row or has_only_bad_labels)

    def _publish_news(self) -> None:
        for record in self.feed.news:
            if not isinstance(record, Correction):
                self.rejections.report_failed_turn(record, self.feed.counters.learned)
            elif self.sinks.corrections:
                self.sinks.corrections.write(record)
        self.feed.news.clear()

    def _finish(self) -> None:
        counters = self.feed.counters
        has_read = self.has_had_an_event or self.rejections.count
        if has_read and not self._has_good_labels():
            log.warning("No label has come. Are the labels in field %r?", self.events.label)
        if self.rejections.in_a_row and not self.has_had_an_event:
            if not self.has_had_a_label:  # once the set-up is right, those events are needed
                log.warning("Nothing was learned, as all was rejected: %s", counters)
                self._flush()
                self.feed.is_ahead = False
                return
            self.rejections.check_events()
        self._save()

    def _flush(self) -> None:
        for sink in filter(None, self.sinks):
            sink.flush()

    def _save(self) -> None:
        self._flush()  # first, so that a crash repeats output and never loses it
        if not self._has_good_labels():
            self.rejections.check_labels()
        self.feed.save(self.reader.position)
        log.info("So far: %s", self.feed.counters)
