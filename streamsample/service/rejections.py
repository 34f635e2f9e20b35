"""Reports bad events, and stops a run whose set-up must be wrong before it uses up its input."""

import logging
from typing import Any, NoReturn

from streamsample._utils.checks import check_number
from streamsample.service.errors import BadEvent, TooManyRejections
from streamsample.service.io.base import Sink
from streamsample.service.records import DeadLetter

log = logging.getLogger(__package__)

MAX_REJECTIONS = 1_000
FEW = 2  # so few bad messages say nothing about the set-up
MOST_LOST = 100  # labels or waiting events, which are scarcer than events
MOST_OVERTAKEN = 20  # late labels with no event between, and more than have come in time


class Rejections:
    """`streak` counts the bad messages since the last good event."""

    def __init__(self, dead_letters: Sink | None, most_in_a_row: int | None) -> None:
        if most_in_a_row is not None:
            check_number(most_in_a_row, "max_rejections", whole=True)
        self.count = 0
        self.streak = 0
        self._sink = dead_letters
        self._most = most_in_a_row
        self._has_taken_an_event = False
        self._n_labels = 0
        self._n_bad_labels = 0  # while the label field has given no good one
        self._last = self._last_bad_label = DeadLetter("", "", None)

    def note_event(self) -> None:
        self._has_taken_an_event = True
        self.streak = 0

    def note_label(self) -> None:
        """Two labels make up for one bad message, so that they cannot hide that all events are."""
        self._n_labels += 1
        self._n_bad_labels = 0
        if self.streak and self._n_labels % 2:
            self.streak -= 1

    def report(
        self, error: BadEvent, position: str, message: Any, doubts_label_field: bool = False
    ) -> None:
        self.send(error, position, message)
        self.count += 1
        self.streak += 1
        if self._most and self.streak >= self._most:
            _stop(self._last, f"{self._most:,} events in a row were rejected")
        if doubts_label_field:
            self._n_bad_labels += 1
            self._last_bad_label = self._last
            self.check_labels(MOST_LOST - 1)

    def send(self, error: BadEvent, position: str, message: Any) -> None:
        """Only the dead letter, which casts no doubt on the set-up."""
        log.warning("Rejected %s: %s", position, error)
        self._publish(DeadLetter(str(error), position, message))

    def report_waiting(self, letter: DeadLetter, in_a_row: int) -> None:
        """An event that the model refused after its wait."""
        self._publish(letter)
        if self._most and in_a_row >= MOST_LOST:
            _stop(letter, f"the model refused {MOST_LOST} waiting events of a class in a row")

    def _publish(self, letter: DeadLetter) -> None:
        self._last = letter
        if self._sink is not None:
            self._sink.write([letter])

    def allow_saving(self, is_overdue: bool) -> bool:
        """Not in the midst of bad messages, which a run with the right set-up must read again."""
        if self._n_bad_labels or self.has_rejected_all:
            return False
        return self.streak <= (FEW if is_overdue else 0)

    def allow_commit(self, is_idle: bool) -> bool:
        """The same for a relay, which has no end at which it would."""
        return not self.streak or (is_idle and self._has_taken_an_event)

    @property
    def is_streak_short(self) -> bool:
        return self.streak <= FEW

    @property
    def has_rejected_all(self) -> bool:
        """Whether every message of this run has been rejected."""
        return bool(self.count) and not (self._has_taken_an_event or self._n_labels)

    def check_labels(self, most: int = FEW) -> None:
        """Before a save that cannot be put off."""
        if self._most and self._n_bad_labels > most:
            _stop(self._last_bad_label, f"all {self._n_bad_labels} labels so far were rejected")

    def check_order(self, n_overtaken: int) -> None:
        if self._most and n_overtaken >= MOST_OVERTAKEN:
            raise TooManyRejections(
                f"{n_overtaken:,} labels in a row came after their events' wait, which is more "
                "than came in time. Sort the events and the labels together by time, or raise "
                "max_age, and start with a new checkpoint; or go on regardless with "
                "max_rejections=None."
            )

    def check_events(self) -> None:
        """At the end of a run."""
        if self._most and not self.is_streak_short and not self._has_taken_an_event:
            _stop(self._last, f"{self.count:,} messages were rejected, and no event was taken")


def _stop(letter: DeadLetter, finding: str) -> NoReturn:
    raise TooManyRejections(
        f"{finding}, the last at {letter.position}: {letter.reason}. Correct the set-up, and the "
        "next run reads them again; or go on regardless with max_rejections=None."
    )
