"""Watches which features the events have: no more than a limit, and none of the usual missing."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from streamsample.core.labels import list_labels
from streamsample.service.errors import BadEvent

log = logging.getLogger("streamsample.service")

MAX_FEATURES = 100_000
FIRST_EVENTS = 20  # the usual features are those that nine in ten of these have


class Names:
    def __init__(self, limit: int, state: Mapping[str, Any], counts: Mapping[str, int]) -> None:
        self.limit = limit
        self.n_incomplete = counts.get("incomplete", 0)
        self.n_new = counts.get("new_features", 0)
        self.known = set(state.get("known", ()))
        # river's scalers keep even these. They have room of their own, so as to crowd out none.
        self._only_scored = set(state.get("only_scored", ()))
        self.usual = set(state.get("usual", ()))
        self._first_events: int = state.get("first_events", 0)
        self._first_counts: Counter[Any] = Counter(state.get("first_counts"))
        self._logged: set[Any] = set()  # as missing, in this run

    def __contains__(self, name: Any) -> bool:
        return name in self.known or name in self._only_scored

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
        if len(x) > self.limit / 2:
            raise BadEvent(f"has {len(x):,} features, over half of max_features={self.limit:,}")
        names = self.known if remember else self._only_scored
        if len(names) + len(x) > self.limit:
            new = [name for name in x if name not in self.known and name not in names]
            if new and len(names) + len(new) > self.limit:
                raise BadEvent(
                    f"the new features {list_labels(new, 3):.200} would make more than "
                    f"max_features={self.limit:,}; are the names ids?"
                )

    def note(self, x: dict[Any, Any], remember: bool) -> bool:
        """Count a good event, and say whether another with its names would change nothing here."""
        is_settled = self._first_events >= FIRST_EVENTS
        is_complete = self.usual <= x.keys()
        if is_settled and not is_complete:
            self._report_missing(x)
        if not remember:
            self._only_scored.update(name for name in x if name not in self.known)
            return is_settled and is_complete and x.keys() <= self.known
        known_before = len(self.known)
        self.known.update(x)
        if is_settled:
            self.n_new += len(self.known) - known_before
        else:
            self._first_events += 1
            self._first_counts.update(x.keys())
            least = 0.9 * self._first_events
            self.usual = {name for name, count in self._first_counts.items() if count >= least}
        return is_settled and is_complete

    def _report_missing(self, x: dict[Any, Any]) -> None:
        self.n_incomplete += 1
        if missing := self.usual - x.keys() - self._logged:
            self._logged |= missing
            new = [name for name in x if name not in self.known]
            instead = f", and has the new {list_labels(new):.200}" if new else ""
            log.warning(
                "An event lacks the usual features %s%s. The counter `incomplete` counts them all",
                list_labels(missing),
                instead,
            )
