"""The mix that the user asks for, as shares or as a multiplier."""

from __future__ import annotations

import math
from collections.abc import Mapping

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label, as_label


def as_shares(dist: Mapping[Label, float], name: str = "desired_dist") -> dict[Label, float]:
    """Check counts or shares by class, and scale them to sum to 1.

    >>> as_shares({"ok": 30, "fraud": 10})
    {'ok': 0.75, 'fraud': 0.25}
    """
    if not isinstance(dist, Mapping):
        raise TypeError(f"{name} must map each class to its share, got {dist!r:.80}")
    dist = {as_label(label): share for label, share in dist.items()}
    for label, share in dist.items():
        check_number(share, f"the share of class {label!r} in {name}", at_least=0)
    total = math.fsum(dist.values())
    if total == 0:
        raise ValueError(f"{name} must give at least one class a share above 0, got {dist!r:.80}")
    return {label: float(share) / total for label, share in dist.items()}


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
