"""Labels and categories as small whole numbers."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from streamsample.core.labels import SCALAR_TYPES, Label, as_label

_FEW = 8  # up to this many values, one comparison for each beats sorting or hashing


def factorize(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct values of a 1-D array, and each element's position among them.

    >>> factorize(np.array(["b", "a", "b"]))
    (['b', 'a'], array([0, 1, 0], dtype=uint8))
    """
    if values.dtype == object:
        items = values.tolist()
        place = {value: code for code, value in enumerate(dict.fromkeys(items))}
        return list(place), np.fromiter(map(place.__getitem__, items), np.int32, len(items))
    codes = np.zeros(len(values), np.uint8)
    firsts = [0]
    unseen = values != values[0]
    while len(firsts) <= _FEW:
        first = int(unseen.argmax())
        if not unseen[first]:
            return values[firsts].tolist(), codes
        firsts.append(first)
        codes += unseen.view(np.uint8)
        unseen &= values != values[first]
    distinct, inverse = np.unique(values, return_inverse=True)
    return distinct.tolist(), inverse


def encode_labels(
    labels: Iterable[Label], known: Collection[Label] | None = None
) -> tuple[list[Label], np.ndarray]:
    """`factorize` for a list, array or series of labels. It keeps ``1`` and ``"1"`` apart."""
    if isinstance(labels, str | bytes):
        raise TypeError(f"expected a sequence of labels, got the text {labels!r:.80}")
    values = np.asarray(labels) if hasattr(labels, "__array__") else np.fromiter(labels, object)
    if values.ndim != 1:
        raise ValueError(f"expected one label for each event, got shape {values.shape}")
    if not len(values):
        return [], np.zeros(0, np.uint8)
    distinct, codes = factorize_labels(values)
    classes, codes = merged([as_label(value, known) for value in distinct], codes)
    return classes, codes.astype(np.min_scalar_type(len(classes)), copy=False)


def factorize_labels(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    try:
        return factorize(values)
    except TypeError:  # one has no hash: `as_label` mends that, or names it
        return factorize(np.fromiter(map(as_label, values), object))


def merged(labels: list[Label], codes: np.ndarray) -> tuple[list[Label], np.ndarray]:
    """One code for labels that have turned out to be equal, as tensors do."""
    if len(set(labels)) == len(labels):
        return labels, codes
    classes, new_codes = factorize(np.fromiter(labels, object))
    return classes, new_codes[codes]


def label_array(labels: Collection[Label]) -> np.ndarray:
    """Labels as an array of their own type, or of objects if they have several."""
    types = set(map(type, labels))
    if len(types) == 1 and types <= SCALAR_TYPES:
        return np.array(list(labels))
    return np.fromiter(labels, object)
