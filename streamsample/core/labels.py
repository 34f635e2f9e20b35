"""What may be a class label, and the errors for what may not."""

from __future__ import annotations

from collections.abc import Collection
from itertools import islice
from typing import Any, TypeAlias

Label: TypeAlias = Any
"""Any hashable value. Equal values, such as ``True``, ``1`` and ``1.0``, are one class."""

MAX_CLASSES = 10_000
"""More distinct labels than this are taken for a regression target or an id."""


def check_label(label: Label, known: Collection[Label] | None = None) -> None:
    """Refuse a value that cannot name a class."""
    try:
        hash(label)
    except TypeError:
        raise TypeError(f"label {_describe(label)} is not hashable") from None
    if is_missing(label):
        classes = f"one of the classes {list_labels(known)}" if known else "a class"
        raise ValueError(f"label {label!r} is a missing value, not {classes}")


def is_missing(value: object) -> bool:
    """Whether `value` is None, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # NA has no truth value
        return True


def unknown_label(label: Label, known: Collection[Label], where: str) -> ValueError:
    """The error for a label that is not among `known`, with a hint if only its type is off.

    >>> unknown_label("1", [0, 1], "desired_dist")
    ValueError("label '1' (str) is not in desired_dist {0, 1}; did you mean 1?")
    """
    message = f"label {_describe(label)} is not in {where} {list_labels(known)}"
    spelling = str(label).strip().lower()
    for candidate in known:
        if str(candidate).lower() == spelling:
            return ValueError(f"{message}; did you mean {candidate!r}?")
    return ValueError(message)


def list_labels(labels: Collection[Label], most: int = 10) -> str:
    """Labels as they appear in a message."""
    shown = ", ".join(map(repr, islice(labels, most)))
    rest = f", and {len(labels) - most:,} more" if len(labels) > most else ""
    return f"{{{shown}{rest}}}"


def _describe(label: Label) -> str:
    return f"{label!r:.80} ({type(label).__name__})"
