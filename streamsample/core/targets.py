"""The mix that the user asks for, as shares or as a multiplier, and the labels that it allows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import filterfalse
from typing import Self

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label, list_labels, unknown_label
from streamsample.core.rates import acceptance_rates, as_shares

_BINARY_LABELS = ({0, 1}, {-1, 1})


def multiplier_shares(counts: Mapping[Label, float], multiplier: float) -> dict[Label, float]:
    """The shares that divide each class's imbalance ratio by `multiplier`.

    A class's imbalance ratio is the largest count over its own. It stops at 1: no class
    overtakes the largest.

    >>> multiplier_shares({"a": 100, "b": 50, "c": 10}, multiplier=5)
    {'a': 0.4, 'b': 0.4, 'c': 0.2}
    """
    largest = max(counts.values())
    raised = {label: min(count * multiplier, largest) for label, count in counts.items()}
    total = sum(raised.values())
    return {label: count / total for label, count in raised.items()}


def check_one_target(desired_dist: Mapping[Label, float] | None, multiplier: float | None) -> None:
    """Refuse a target that is given twice, or a multiplier that would add to the imbalance."""
    if desired_dist is not None and multiplier is not None:
        raise ValueError("give desired_dist or multiplier, not both")
    if multiplier is not None:
        check_number(multiplier, "multiplier", at_least=1)


@dataclass(frozen=True)
class StreamTarget:
    """Named shares, a multiplier, or else equal shares for the classes that come."""

    shares: Mapping[Label, float] | None = None
    multiplier: float | None = None
    sampling_rate: float = 1.0
    actual: Mapping[Label, float] | None = None
    binary_model: str | None = None  # its name, if one is to learn the events

    @classmethod
    def of(
        cls,
        desired_dist: Mapping[Label, float] | None,
        multiplier: float | None,
        sampling_rate: float,
        actual_dist: Mapping[Label, float] | None,
        binary_model: str | None,
    ) -> Self:
        """The target for a user's options, which are checked."""
        check_one_target(desired_dist, multiplier)
        shares = None if desired_dist is None else as_shares(desired_dist)
        actual = None if actual_dist is None else as_shares(actual_dist, "actual_dist")
        if actual:
            if multiplier:
                shares = multiplier_shares(actual, multiplier)
                multiplier = None
            shares = shares or {label: float(share > 0) for label, share in actual.items()}
            acceptance_rates(actual, shares)  # refuses two mixes that do not fit each other
        target = cls(shares, multiplier, sampling_rate, actual, binary_model)
        target.check_binary(shares or ())
        return target

    def share(self, label: Label) -> float:
        return 1.0 if self.shares is None else self.shares.get(label, 0.0)

    def rate_apart(self, label: Label) -> float:
        """The rate of a class that is not balanced against the others."""
        return min(self.sampling_rate, 1.0) if self.share(label) else 0.0

    def allows(self, label: Label) -> bool:
        if self.actual and not self.actual.get(label):
            return False
        return self.shares is None or label in self.shares

    def check(self, labels: Collection[Label], known: Collection[Label]) -> None:
        """Refuse labels that do not fit the target, or the classes that are `known`."""
        for label in filterfalse(self.allows, labels):
            if self.actual:
                raise unknown_label(label, [c for c, p in self.actual.items() if p], "actual_dist")
            raise unknown_label(label, self.shares or (), "desired_dist")
        if self.binary_model:
            self.check_binary([*known, *labels])

    def check_binary(self, labels: Collection[Label]) -> None:
        """A binary model takes every label but 0 and -1 for True, and raises nothing."""
        if not self.binary_model:
            return
        used = dict.fromkeys(label for label in labels if self.share(label))
        if not any(used.keys() <= allowed for allowed in _BINARY_LABELS):
            raise ValueError(
                f"the model is binary: {self.binary_model} learns the labels 0 and 1, or -1 and 1, "
                f"and would misread {list_labels(used)}; use those, or a multi-class model"
            )
