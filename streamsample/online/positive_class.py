"""The class that a `Thresholded` flags, and the labels that put it in doubt."""

from collections.abc import Mapping
from typing import Any

from streamsample._migrations.goals import upgraded_positive
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label, spelling, unknown_label
from streamsample.core.positive import PositiveInDoubt, check_customary
from streamsample.core.presence import ESTABLISHED


@stored_as("positive_class")
class PositiveClass:
    """The class that the user names, or else 1. It never changes.

    A few stray labels raise no doubt. A class is *real* once it has had 8 events, and a tenth as
    many as the positive one.
    """

    def __init__(self, named: Label, counts: Mapping[Label, float]) -> None:
        self.label = 1 if named is None else named
        self.is_by_custom = named is None
        self.counts: dict[Label, float] = {}
        for label, count in counts.items():
            self.count(label, count)
        for label in counts:
            self.check(label)

    def check(self, y: Label) -> None:
        """Refuse a class that needs `positive` to be given, or that it seems to misspell."""
        counts = self.counts
        if not self.is_by_custom:
            is_misspelt = self.label not in counts and spelling(y) == spelling(self.label)
            if is_misspelt and self._is_real(y):
                raise PositiveInDoubt(f"positive: {unknown_label(self.label, [y], 'the classes')}")
        elif y != 1:
            negative = -1 if counts.get(-1, 0.0) > counts.get(0, 0.0) else 0
            if negative not in counts:
                check_customary(dict.fromkeys([*counts, y]))
            elif y != negative and self._is_real(y):
                check_customary(counts)

    def check_answer(self, proba: Mapping[Label, float]) -> None:
        """The same for the classes of a model that has not learned here."""
        if self.is_by_custom and not self.counts:
            check_customary(proba)

    def count(self, y: Label, weight: float) -> None:
        if y not in self.counts and self.is_by_custom and isinstance(y, bool):
            self.label = True
        self.counts[y] = self.counts.get(y, 0.0) + weight

    def _is_real(self, y: Label) -> bool:
        return self.counts.get(y, 0.0) >= max(ESTABLISHED, self.counts.get(self.label, 0.0) / 10)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded_positive(state))
