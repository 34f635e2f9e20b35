"""The acceptance rates, applied to final counts and rounded to whole rows."""

import math
from collections.abc import Mapping
from typing import Literal

from streamsample.core.labels import Label, unknown_label
from streamsample.core.rates import acceptance_rates

type Direction = Literal["under", "over"]


def row_quotas(
    counts: Mapping[Label, int],
    desired: Mapping[Label, float],
    method: Direction,
    *,
    round_down: bool = False,
) -> dict[Label, int]:
    """How many rows each class has once its `counts` are brought to the `desired` shares.

    Every class of `desired` must be in `counts`. A quota is the nearest whole number, and at
    least 1 for a class with a share.

    >>> row_quotas({"a": 10, "b": 60, "c": 30}, {"a": 0.2, "b": 0.3, "c": 0.5}, "under")
    {'a': 10, 'b': 15, 'c': 25}
    """
    for label, count in counts.items():
        if label not in desired:
            raise unknown_label(label, desired, "desired_dist")
        if method == "over" and not desired[label]:
            raise ValueError(
                f"class {label!r} has {count:,} rows and a share of 0, "
                "but over-sampling only adds rows"
            )
    quotas = {}
    for label, rate in acceptance_rates(counts, desired, method).items():
        # The nudge undoes rounding error: 0.29 * 100 is 28.999999999999996.
        rows = min(counts[label] * rate * (1 + 1e-14), 1e18) + (0 if round_down else 0.5)
        quotas[label] = max(math.floor(rows), 1) if rate else 0
    return quotas
