"""Checks of arguments."""

from __future__ import annotations

import math
from numbers import Integral, Real


def check_number(
    value: object, name: str, *, at_least: float | None = None, whole: bool = False
) -> None:
    """Refuse anything but a finite number that is above 0, or `at_least` if that is given."""
    kind = "a whole number" if whole else "a finite number"
    bound = "above 0" if at_least is None else f"of at least {at_least}"
    if isinstance(value, bool) or not isinstance(value, Integral if whole else Real):
        raise TypeError(f"{name} must be {kind} {bound}, got {value!r:.80}")
    number = float(value)
    if not math.isfinite(number) or (number <= 0 if at_least is None else number < at_least):
        raise ValueError(f"{name} must be {kind} {bound}, got {value!r}")
