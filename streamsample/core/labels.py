"""What may be a class label, and the errors for what may not."""

from collections.abc import Collection
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

type Label = Any
"""What `as_label` accepts. Equal values, such as ``True``, ``1`` and ``1.0``, are one class."""

MAX_CLASSES = 10_000
"""More distinct labels than this are taken for a regression target or an id."""

_WHOLE_TYPES = frozenset({bool, int, np.bool_, np.int64, np.int32, np.int8, np.uint8})
SCALAR_TYPES = _WHOLE_TYPES | {str, np.str_, float, np.float64, np.float32}
"""The usual types of label. `as_label` returns a value of these as it is, or refuses it."""


class MissingLabel(ValueError):
    pass


class ContinuousLabel(ValueError):
    pass


def as_label(value: Any, known: Collection[Label] | None = None) -> Label:
    """The class that a value names. Streams, tables, the service and `compare` all ask here.

    A label is hashable, and is neither missing, empty text nor a number with a fraction. A tensor
    or array with no dimensions stands for its value.

    >>> as_label("fraud"), as_label(np.array(1))
    ('fraud', 1)
    """
    if type(value) in _WHOLE_TYPES or (type(value) is str and value):
        return value
    if hasattr(value, "ndim") and not isinstance(value, np.generic):
        if value.ndim:
            raise TypeError(f"label {_describe(value)} is an array, not a single value")
        value = value.item()  # a tensor hashes by identity, so each would be a class of its own
    try:
        hash(value)
    except TypeError:
        raise TypeError(f"label {_describe(value)} is not hashable") from None
    if is_missing(value) or (isinstance(value, str) and not value):
        classes = f"one of the classes {list_labels(known)}" if known else "a class"
        raise MissingLabel(f"label {value!r} is a missing value, not {classes}")
    if isinstance(value, (float, Real, Decimal)) and not float(value).is_integer():
        raise ContinuousLabel(
            f"label {value!r} is continuous, not a class; is this a regression target?"
        )
    return value


def check_class_count(n_classes: int) -> None:
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"the labels make {n_classes:,} classes, past the limit of {MAX_CLASSES:,} classes; "
            "is this a regression target or an id?"
        )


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
    for candidate in known:
        if spelling(candidate) == spelling(label):
            return ValueError(f"{message}; did you mean {candidate!r}?")
    return ValueError(message)


def spelling(label: Label) -> str:
    """A label as text, without its case or the spaces around it."""
    return str(label).strip().lower()


def list_labels(labels: Collection[Label], most: int = 10) -> str:
    """Labels as they appear in a message."""
    shown = ", ".join(map(repr, islice(labels, most)))
    rest = f", and {len(labels) - most:,} more" if len(labels) > most else ""
    return f"{{{shown}{rest}}}"


def _describe(label: Label) -> str:
    return f"{label!r:.80} ({type(label).__name__})"
