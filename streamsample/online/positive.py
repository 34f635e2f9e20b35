"""Which class a threshold is for: the one that the user names, or else the rarer of two."""

from __future__ import annotations

from collections.abc import Mapping
from math import sqrt

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label, list_labels, unknown_label

CLEARLY = 3.0  # standard errors, so that the first events of a stream seldom overturn the guess


@stored_as("positive_class")
class PositiveClass:
    """`label` is None until the model has two classes to choose from."""

    def __init__(self, named: Label, counts: Mapping[Label, float]) -> None:
        self.label = named
        self.is_named = named is not None
        self.counts: dict[Label, float] = {}
        for label, count in counts.items():
            self.check(label)
            self.count(label, count)
        self.guess(self.counts)

    def check(self, y: Label) -> None:
        """Refuse a new class that leaves the positive one in doubt."""
        if not self.is_named:
            if len(self.counts) > 1:
                raise too_many_classes([*self.counts, y])
        elif self.label not in (y, *self.counts) and str(y).lower() == str(self.label).lower():
            raise ValueError(f"positive: {unknown_label(self.label, [y], 'the classes')}")

    def guess(self, sizes: Mapping[Label, float]) -> None:
        """Start from the class 1, as is the custom, or from the smaller in `sizes`."""
        if self.label is not None or len(sizes) < 2:
            return
        if len(sizes) > 2:
            raise too_many_classes(list(sizes))
        self.label = min(sizes, key=lambda label: (label != 1, sizes[label]))
        self._overturn()

    def count(self, y: Label, weight: float) -> bool:
        """Count an event, and say whether the other class has become the positive one."""
        self.counts[y] = self.counts.get(y, 0.0) + weight
        return y == self.label and not self.is_named and self._overturn()

    def _overturn(self) -> bool:
        if len(self.counts) < 2:
            return False
        rarer = min(self.counts, key=self.counts.__getitem__)
        total = sum(self.counts.values())
        if rarer == self.label or total - 2 * self.counts[rarer] <= CLEARLY * sqrt(total):
            return False
        self.label = rarer
        return True


def too_many_classes(labels: list[Label]) -> ValueError:
    return ValueError(f"there are the classes {list_labels(labels)}; name one to flag in positive")
