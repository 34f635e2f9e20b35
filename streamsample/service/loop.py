"""The loop: read, score, learn, and save now and then."""

from __future__ import annotations

import logging
import threading
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any, NamedTuple, cast

from streamsample.service.errors import BadEvent, BadLabel
from streamsample.service.events import Event, EventReader, read_rate
from streamsample.service.feed import Feed
from streamsample.service.records import Correction
from streamsample.service.rejections import Rejections
from streamsample.service.stopping import Stop
from streamsample.service.streams import BATCH, PAUSE, PLAIN_BATCH, Batch, Reader, Writer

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
    has_begun: bool = False

    def run(self, checkpoint_every: int, stop: Stop) -> None:
        most = PLAIN_BATCH if self.events.is_plain else BATCH
        size = 16 if self.events.id is None else most  # many labels may come before an event
        unsaved = 0
        saved_at = monotonic()
        while not stop.requested:
            try:
                batch = self.reader.read(max(1, min(size, checkpoint_every - unsaved)))
            except Exception:
                self._finish()  # what came before the source's failure is good
                raise
            self.feed.note_lag(self.reader.lag)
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
            size = min(2 * size, most) if now - began < PAUSE else max(size // 2, 1)
            rejections = self.rejections
            is_due = unsaved >= checkpoint_every and not rejections.cast_doubt
            if unsaved and now > saved_at + SAVE_INTERVAL:  # a stray may be the last for long
                is_due = rejections.are_strays and not rejections.are_all
            if is_due or self.feed.needs_saving:
                self._save()
                unsaved = 0
                saved_at = monotonic()
        self._finish()

    def _feed(self, batch: Batch) -> int:
        """Take in a batch, and return its size."""
        self.feed.is_ahead = True
        ahead = self._read_ahead(batch)
        if ahead and self._learn_all(batch, ahead):
            count = len(ahead)
        else:
            count = self._take_each(batch, ahead)
        self.has_begun = self.has_begun or count > 0
        return count

    def _learn_all(self, batch: Batch, events: list[Any]) -> bool:
        """The usual batch of a loop that only learns goes a fifth faster as a whole."""
        if self.events.id or self.sinks.scores or batch.rates:
            return False
        if (refused := self.feed.learn_all(events)) is None:
            return False
        messages = list(batch.messages)
        for index, error in refused.items():
            if index and index - 1 not in refused:
                self.rejections.note_event()
            self._reject(error, batch, index, messages[index])
        if len(events) - 1 not in refused:
            self.rejections.note_event()
        return True

    def _take_each(self, batch: Batch, ahead: list[Event | BadEvent | None] | None) -> int:
        take = self.feed.taker()
        read = self.events.read
        news = self.feed.news
        rates = batch.rates
        times = batch.times
        scores = self.sinks.scores
        scored = scores is not None
        follows_an_event = False  # then a good message changes nothing for `rejections`
        index = -1
        for index, message in enumerate(batch.messages):
            try:
                event = ahead[index] if ahead else read(message)
                if type(event) is not tuple:
                    if event is None:
                        continue
                    raise cast(BadEvent, event)
                x, y, id, time = event
                if y is None and id is None and not scored:
                    raise BadEvent(f"no label in field {self.events.label!r}")
                if times and time is None:
                    time = times[index]
                score = take(x, y, id, time, read_rate(rates[index]) if rates else 1.0, scored)
            except BadEvent as error:
                self._reject(error, batch, index, message)
                follows_an_event = False
                continue
            if y is not None and id is not None:
                self.rejections.note_late_label()
            elif not follows_an_event:
                self.rejections.note_event()
                follows_an_event = True
            if scores and score:
                if id is None:
                    score.id = batch.where(index)
                scores.write(score)
            if news:
                self._publish_news()
        return index + 1

    def _read_ahead(self, batch: Batch) -> list[Event | BadEvent | None] | None:
        """Read a batch at once if that is quicker, or to show the model the first as a whole."""
        is_quicker = self.events.is_plain and isinstance(batch.messages, list)
        if not (batch.events or is_quicker or (batch.is_at_hand and not self.has_begun)):
            return None
        batch.messages = list(batch.messages)
        results = batch.events or self.events.read_all(batch.messages)
        if not self.has_begun:
            self.feed.preview([result for result in results if isinstance(result, tuple)])
        return results

    def _reject(self, error: BadEvent, batch: Batch, index: int, message: Any) -> None:
        self.feed.count_rejection()
        original = batch.original(index) if batch.original else message
        self.rejections.report(error, batch.where(index), original)
        if isinstance(error, BadLabel) and self.events.id and not self.feed.has_had_a_label:
            self.rejections.doubt_the_label_field()

    def _publish_news(self) -> None:
        for record in self.feed.news:
            if not isinstance(record, Correction):
                self.rejections.report_failed_turn(record, self.feed.failed_turns)
            elif self.sinks.corrections:
                self.sinks.corrections.write(record)
        self.feed.news.clear()

    def _finish(self) -> None:
        if self.has_begun and not self.feed.has_had_a_label:
            log.warning("No label has come. Are the labels in field %r?", self.events.label)
        counters = self.feed.counters
        if counters.held > max(counters.learned, counters.waiting / 2):
            log.warning(
                "%s labelled events have not been learned, as earlier ones may still get a label; "
                "a shorter max_age ends that wait sooner",
                f"{counters.held:,}",
            )
        if self.rejections.are_all:  # once the set-up is right, those messages are needed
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
        self.rejections.check_labels()
        self.feed.save(self.reader.position)
        self.reader.note_saved()
        log.info("So far: %s", self.feed.counters)
        if self.sinks.scores:
            log.info("Recently, %s", self.feed.quality)
