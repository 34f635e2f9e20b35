"""The formula behind every sampler.

A class's *load* is its count over its desired share. Resampling brings every load to one
*level*, so the class's rate is ``level / load``. The level is the smallest load when
under-sampling and the largest when over-sampling; the class that sets it is the *pivot*.
"""

import math
from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label, as_label, unknown_label

type Method = Literal["under", "over", "hybrid"]


def acceptance_rates(
    actual: Mapping[Label, float],
    desired: Mapping[Label, float],
    method: Method = "under",
    *,
    sampling_rate: float = 1.0,
) -> dict[Label, float]:
    """How often to use an event of each class, to turn the `actual` mix into the `desired` one.

    Parameters
    ----------
    actual, desired
        Counts or shares by class. A class with a desired share of 0 gets rate 0.
    method
        ``"under"`` only drops events, ``"over"`` only repeats them, ``"hybrid"`` does both.
    sampling_rate
        For ``"hybrid"``: events out for each event in.

    Examples
    --------
    >>> rates = acceptance_rates({"a": 0.1, "b": 0.6, "c": 0.3}, {"a": 0.2, "b": 0.4, "c": 0.4})
    >>> {label: round(rate, 3) for label, rate in rates.items()}
    {'a': 1.0, 'b': 0.333, 'c': 0.667}
    """
    check_method(method, sampling_rate)
    have = as_shares(actual, "actual")
    want = as_shares(desired, "desired")
    for label, share in have.items():
        if share and label not in want:
            raise unknown_label(label, want, "desired")
    for label, share in want.items():
        if share and not have.get(label):
            raise ValueError(f"class {label!r} has a desired share but no events to fill it")
    loads = {label: have[label] / share for label, share in want.items() if share}
    levels = {"under": min(loads.values()), "over": max(loads.values()), "hybrid": sampling_rate}
    level = levels[method]
    return {label: level / loads[label] if label in loads else 0.0 for label in have}


def level_for(total: float, counts: np.ndarray, shares: np.ndarray) -> float:
    """The level at which under-sampling keeps `total` events, as no rate can be above 1.

    That is, the sum of ``min(count, share * level)`` is `total`, if there are as many.

    >>> level_for(100, np.array([10, 500, 900]), np.array([1, 1, 1]))
    45.0
    """
    order = (counts / shares).argsort()
    counts, shares = counts[order], shares[order]
    # Try each number of scarcest classes as those that are kept whole.
    room_left = total - (counts.cumsum() - counts)
    shares_left = shares[::-1].cumsum()[::-1]
    return float((room_left / shares_left).max())


def check_method(method: str, sampling_rate: float) -> None:
    """Refuse an unknown method, or a `sampling_rate` that it would ignore."""
    if method not in get_args(Method.__value__):
        raise ValueError(f"method must be 'under', 'over' or 'hybrid', got {method!r}")
    check_number(sampling_rate, "sampling_rate")
    if method != "hybrid" and sampling_rate != 1:
        raise ValueError(f"sampling_rate applies to method='hybrid', not to {method!r}")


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
