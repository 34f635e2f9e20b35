"""The class that a `Thresholded` flags, and the labels that put it in doubt."""

from collections.abc import Mapping
from typing import Any

from streamsample._migrations.goals import upgraded_positive
from streamsample._utils.state import stored_as
from streamsample._utils.warnings import warn
from streamsample.core.labels import Label, spelling, unknown_label
from streamsample.core.positive import PositiveInDoubt, check_customary, is_stray, negative_in

USUAL = 50  # events of each of two other classes, which suggest that `positive` is a wrong name


@stored_as("positive_class")
class PositiveClass:
    """The class that the user names, or else 1. It never changes. Stray labels raise no doubt."""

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
            if is_misspelt and not is_stray(y, counts, self.label):
                raise PositiveInDoubt(f"positive: {unknown_label(self.label, [y], 'the classes')}")
        elif y != 1:
            negative = negative_in(counts)
            if negative not in counts:
                check_customary(dict.fromkeys([*counts, y]))
            elif y != negative and not is_stray(y, counts, 1):
                check_customary(counts)

    def expect(self, y: Label) -> None:
        """The same for a label that will be learned later. From now on, others may be strays."""
        self.check(y)
        if y in (0, -1):
            self.counts.setdefault(y, 0.0)

    def check_answer(self, proba: Mapping[Label, float]) -> None:
        """The same for the classes of a model that has not learned here."""
        if self.is_by_custom and not self.counts:
            check_customary(proba)

    def count(self, y: Label, weight: float) -> None:
        if y not in self.counts and self.is_by_custom and isinstance(y, bool):
            self.label = True
        before = self.counts.get(y, 0.0)
        self.counts[y] = before + weight
        if before < USUAL <= before + weight and self.label not in self.counts:
            self._warn_if_absent()

    def _warn_if_absent(self) -> None:
        """It may be a third class that is yet to come, so this is no error."""
        if sum(count >= USUAL for count in self.counts.values()) == 2:
            warn(f"positive: {unknown_label(self.label, self.counts, 'the classes')}", UserWarning)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded_positive(state))
