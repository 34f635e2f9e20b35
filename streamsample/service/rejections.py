"""Reports bad events, and tells a few of them from a set-up that is wrong."""

from __future__ import annotations

import logging
from typing import Any, NoReturn

from streamsample.core.targets import check_number
from streamsample.service.errors import BadEvent, TooManyRejections
from streamsample.service.records import DeadLetter
from streamsample.service.streams import Writer

log = logging.getLogger(__package__)

MAX_REJECTIONS = 1_000
STRAYS = 2  # so few bad messages say nothing about the set-up
MOST_BAD_LABELS = 100  # before the first good one


class Rejections:
    """Stops a loop that meets nothing but bad events, bad labels, or a model that refuses all."""

    def __init__(self, dead_letters: Writer | None, most_in_a_row: int | None) -> None:
        if most_in_a_row is not None:
            check_number(most_in_a_row, "max_rejections", whole=True)
        self.count = 0
        self.in_a_row = 0.0  # the loop resets it
        self.bad_labels = 0
        self._sink = dead_letters
        self._most = most_in_a_row
        self._last = self._last_bad_label = DeadLetter("", "", None)
        self._failed_turns = 0
        self._learned = 0  # when the first of them failed

    def report(self, error: BadEvent, position: str, message: Any) -> None:
        log.warning("Rejected %s: %s", position, error)
        self._publish(DeadLetter(str(error), position, message))
        self.count += 1
        self.in_a_row += 1
        if self._most and self.in_a_row >= self._most:
            _stop(self._last, f"{self._most:,} events in a row were rejected")

    def note_bad_label(self) -> None:
        """The last report was of a label, and there has been no good one yet."""
        self.bad_labels += 1
        self._last_bad_label = self._last
        self.check_labels(MOST_BAD_LABELS - 1)

    def check_labels(self, most: int = STRAYS) -> None:
        if self._most and self.bad_labels > most:
            _stop(self._last_bad_label, f"all {self.bad_labels} labels so far were rejected")

    def check_events(self) -> None:
        """At the end of a run that has taken labels, but no event."""
        if self._most and self.in_a_row > STRAYS:
            _stop(self._last, f"{self.count:,} messages were rejected, and no event was taken")

    def report_failed_turn(self, letter: DeadLetter, learned: int) -> None:
        """An event that the model refused after its wait, when it had `learned` that many."""
        self._publish(letter)
        if learned != self._learned:
            self._learned = learned
            self._failed_turns = 0
        self._failed_turns += 1
        if self._failed_turns == self._most:
            _stop(letter, f"the model refused {self._most:,} waiting events in a row")

    def _publish(self, letter: DeadLetter) -> None:
        self._last = letter
        if self._sink:
            self._sink.write(letter)


def _stop(letter: DeadLetter, finding: str) -> NoReturn:
    raise TooManyRejections(
        f"{finding}, the last at {letter.position}: {letter.reason}. Correct the set-up, and the "
        "next run reads them again; or go on regardless with max_rejections=None."
    )
