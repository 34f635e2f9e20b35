"""Which class a threshold is for: the one that the user names, or else the rarer of two.

A few stray labels change nothing. A class is *real* once it has had 8 events, and a tenth as many
as the positive one.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from heapq import nlargest
from math import sqrt

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label, list_labels, unknown_label
from streamsample.core.presence import ESTABLISHED

CLEARLY = 3.0  # standard errors, so that the first events of a stream seldom overturn the guess


class PositiveInDoubt(ValueError):
    """A fault of the set-up, not of the event that shows it."""


@stored_as("positive_class")
class PositiveClass:
    """`label` is None until the model has two classes to choose from."""

    def __init__(self, named: Label, counts: Mapping[Label, float]) -> None:
        self.label = named
        self.is_named = named is not None
        self.counts = dict(counts)
        self.guess(self._two_commonest())
        for label in counts:
            self.check(label)

    def check(self, y: Label) -> None:
        """Refuse a real class that is a third, or that `positive` seems to misspell."""
        if self.is_named:
            is_misspelt = self.label not in self.counts and _spelling(y) == _spelling(self.label)
            if is_misspelt and self._is_real(y):
                raise PositiveInDoubt(f"positive: {unknown_label(self.label, [y], 'the classes')}")
        elif len(self.counts) > 2 and self._is_real(y) and y not in self._two_commonest():
            check_two_classes(self.counts)

    def guess(self, sizes: Mapping[Label, float]) -> None:
        """Start from the class 1, as is the custom, or from the smaller in `sizes`."""
        if self.label is None and len(sizes) > 1:
            check_two_classes(sizes)
            self.label = min(sizes, key=lambda label: (label != 1, sizes[label]))
            self._overturn()

    def count(self, y: Label, weight: float) -> bool:
        """Count an event, and say whether another class has become the positive one."""
        self.counts[y] = self.counts.get(y, 0.0) + weight
        may_overturn = y == self.label or len(self.counts) > 2
        return may_overturn and not self.is_named and self._overturn()

    def _overturn(self) -> bool:
        if len(self.counts) < 2:
            return False
        (common, n_common), (rare, n_rare) = self._two_commonest().items()
        is_close = n_common - n_rare <= CLEARLY * sqrt(n_common + n_rare)
        if self.label == rare or (self.label == common and is_close):
            return False
        self.label = rare
        return True

    def _two_commonest(self) -> dict[Label, float]:
        return {y: self.counts[y] for y in nlargest(2, self.counts, key=self.counts.__getitem__)}

    def _is_real(self, y: Label) -> bool:
        return self.counts.get(y, 0.0) >= max(ESTABLISHED, self.counts.get(self.label, 0.0) / 10)


def check_two_classes(labels: Collection[Label]) -> None:
    if len(labels) > 2:
        raise PositiveInDoubt(
            f"there are the classes {list_labels(labels)}; name one to flag in positive"
        )


def _spelling(label: Label) -> str:
    return str(label).strip().lower()
