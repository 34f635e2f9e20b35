"""Checks of arguments."""

from math import inf
from numbers import Integral, Real
from typing import Any


def check_number(
    value: Any, name: str, *, at_least: float | None = None, whole: bool = False
) -> None:
    """Refuse anything but a finite number that is above 0, or `at_least` if that is given."""
    # Concrete types come first, since asking the abstract ones takes ten times as long.
    kinds = (int, Integral) if whole else (float, int, Real)
    is_number = isinstance(value, kinds) and not isinstance(value, bool)
    if is_number and value < inf and (value > 0 if at_least is None else value >= at_least):
        return
    kind = "a whole number" if whole else "a finite number"
    bound = "above 0" if at_least is None else f"of at least {at_least}"
    error = ValueError if is_number else TypeError
    raise error(f"{name} must be {kind} {bound}, got {value!r:.80}")
