"""Reports bad events, and tells a few of them from a set-up that is wrong."""

from __future__ import annotations

import logging
from typing import Any, NoReturn

from streamsample._utils.checks import check_number
from streamsample.service.errors import BadEvent, TooManyRejections
from streamsample.service.records import DeadLetter
from streamsample.service.streams import Writer

log = logging.getLogger(__package__)

MAX_REJECTIONS = 1_000
STRAYS = 2  # so few bad messages say nothing about the set-up
MOST_LOST = 100  # labels or waiting events, which are scarcer than events


class Rejections:
    """Stops a loop that meets nothing but bad events, bad labels, or a model that refuses all."""

    def __init__(self, dead_letters: Writer | None, most_in_a_row: int | None) -> None:
        if most_in_a_row is not None:
            check_number(most_in_a_row, "max_rejections", whole=True)
        self.count = 0
        self.in_a_row = 0.0
        self._sink = dead_letters
        self._most = most_in_a_row
        self._has_taken_an_event = False
        self._has_taken_a_label = False
        self._bad_labels = 0  # while the label field has given no good one
        self._last = self._last_bad_label = DeadLetter("", "", None)

    def note_event(self) -> None:
        self._has_taken_an_event = True
        self.in_a_row = 0

    def note_late_label(self) -> None:
        """Good labels between bad events must not hide that every event is bad."""
        self._has_taken_a_label = True
        self._bad_labels = 0
        self.in_a_row = max(self.in_a_row - 0.5, 0)

    def report(self, error: BadEvent, position: str, message: Any) -> None:
        log.warning("Rejected %s: %s", position, error)
        self._publish(DeadLetter(str(error), position, message))
        self.count += 1
        self.in_a_row += 1
        if self._most and self.in_a_row >= self._most:
            _stop(self._last, f"{self._most:,} events in a row were rejected")

    def doubt_the_label_field(self) -> None:
        """The last report was of a label, and there has been no good one yet."""
        self._bad_labels += 1
        self._last_bad_label = self._last
        self.check_labels(MOST_LOST - 1)

    def report_failed_turn(self, letter: DeadLetter, in_a_row: int) -> None:
        """An event that the model refused after its wait."""
        self._publish(letter)
        if self._most and in_a_row >= MOST_LOST:
            _stop(letter, f"the model refused {MOST_LOST} waiting events of a class in a row")

    def _publish(self, letter: DeadLetter) -> None:
        self._last = letter
        if self._sink:
            self._sink.write(letter)

    @property
    def cast_doubt(self) -> bool:
        """Whether the set-up may be wrong. The rejected messages are not done with, if so."""
        return bool(self.in_a_row or self._bad_labels)

    @property
    def are_strays(self) -> bool:
        """Whether the latest bad messages, if any, are too few to say anything."""
        return self.in_a_row <= STRAYS and not self._bad_labels

    def are_settled(self, is_idle: bool) -> bool:
        """Whether a relay may commit past them: not in the midst of what may be a wrong set-up."""
        return not self.in_a_row or (is_idle and self._has_taken_an_event)

    @property
    def are_all(self) -> bool:
        """Whether every message of this run has been rejected."""
        return bool(self.count) and not (self._has_taken_an_event or self._has_taken_a_label)

    def check_labels(self, most: int = STRAYS) -> None:
        """Before a save that cannot be put off."""
        if self._most and self._bad_labels > most:
            _stop(self._last_bad_label, f"all {self._bad_labels} labels so far were rejected")

    def check_events(self) -> None:
        """At the end of a run."""
        if self._most and self.in_a_row > STRAYS and not self._has_taken_an_event:
            _stop(self._last, f"{self.count:,} messages were rejected, and no event was taken")


def _stop(letter: DeadLetter, finding: str) -> NoReturn:
    raise TooManyRejections(
        f"{finding}, the last at {letter.position}: {letter.reason}. Correct the set-up, and the "
        "next run reads them again; or go on regardless with max_rejections=None."
    )
