"""Watches which features the events have: no more than a limit, and none of the usual missing."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from streamsample.core.labels import is_missing, list_labels
from streamsample.service.errors import BadEvent
from streamsample.service.records import Counters

log = logging.getLogger("streamsample.service")

MAX_FEATURES = 100_000
FIRST_EVENTS = 20  # which show the usual features


def usual_names(counts: Mapping[Any, int], n_events: int) -> set[Any]:
    """The names that nine events in ten have. So an odd first event does not hide them."""
    return {name for name, count in counts.items() if count >= 0.9 * n_events}


class Names:
    def __init__(
        self,
        limit: int,
        counters: Counters,
        known: Iterable[Any] = (),
        only_scored: Iterable[Any] = (),
        usual: Iterable[Any] = (),
        first_events: int = 0,
        first_counts: Mapping[Any, int] | None = None,
    ) -> None:
        self._limit = limit
        self._counters = counters
        self.known = set(known)
        # river's scalers keep even these. They have room of their own, so as to crowd out none.
        self._only_scored = set(only_scored)
        self.usual = set(usual)
        self._first_events = first_events
        self._first_counts = Counter(first_counts)
        self._missed: set[Any] = set()  # and logged, in this run

    def state(self) -> dict[str, Any]:
        return {
            "known": list(self.known),
            "only_scored": list(self._only_scored),
            "usual": list(self.usual),
            "first_events": self._first_events,
            "first_counts": dict(self._first_counts),
        }

    def check(self, x: Collection[Any], remember: bool) -> None:
        """Refuse an event that is past the limit. One alone cannot use up all the room."""
        if len(x) > self._limit / 2:
            raise BadEvent(f"has {len(x):,} features, over half of max_features={self._limit:,}")
        names = self.known if remember else self._only_scored
        if len(names) + len(x) > self._limit:
            new = [name for name in x if name not in self.known and name not in names]
            if new and len(names) + len(new) > self._limit:
                raise BadEvent(
                    f"the new features {list_labels(new, 3):.200} would make more than "
                    f"max_features={self._limit:,}; are the names ids?"
                )

    def note(self, x: dict[Any, Any], remember: bool) -> bool:
        """Count a good event, and say whether it has all of the usual features."""
        is_settled = self._first_events >= FIRST_EVENTS
        is_complete = self.usual <= x.keys()
        if is_settled and not is_complete:
            self._report_missing(x)
        if not remember:
            self._only_scored.update(name for name in x if name not in self.known)
            return is_complete
        known_before = len(self.known)
        self.known.update(x)
        if is_settled:
            self._counters.new_features += len(self.known) - known_before
        else:
            self._first_events += 1
            self._first_counts.update(x.keys())
            self.usual = usual_names(self._first_counts, self._first_events)
        return is_complete

    def _report_missing(self, x: dict[Any, Any]) -> None:
        self._counters.incomplete += 1
        if missing := self.usual - x.keys() - self._missed:
            self._missed |= missing
            new = [name for name in x if name not in self.known]
            instead = f", and has the new {list_labels(new):.200}" if new else ""
            log.warning(
                "An event lacks the usual features %s%s. The counter `incomplete` counts them all",
                list_labels(missing),
                instead,
            )

    def are_of_another_message(self, fields: dict[Any, Any]) -> bool:
        """Whether these are not an event's fields: none is usual, or few are and some are new."""
        present = {name for name, value in fields.items() if not is_missing(value)}
        n_usual = len(present & self.usual)
        has_few = 2 * n_usual <= len(self.usual) and not present <= self.known
        return bool(self.usual) and (has_few or not n_usual)
