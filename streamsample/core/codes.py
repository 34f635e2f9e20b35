"""Labels and categories as small whole numbers."""

from collections.abc import Callable, Collection, Iterable
from operator import length_hint
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from streamsample.core.labels import SCALAR_TYPES, Label, as_label

_FEW = 8  # up to this many values, one comparison for each beats sorting or hashing
TEXT_TYPES = (nw.String, nw.Categorical, nw.Enum)
_LONG = 10_000  # labels


def factorize(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct values of a 1-D array, and each element's position among them.

    >>> factorize(np.array(["b", "a", "b"]))
    (['b', 'a'], array([0, 1, 0], dtype=uint8))
    """
    if values.dtype == object:
        items = values.tolist()
        place = {value: code for code, value in enumerate(dict.fromkeys(items))}
        return list(place), np.fromiter(map(place.__getitem__, items), np.int32, len(items))
    if few := _few_values(len(values), lambda place: values != values[place]):
        return values[few[0]].tolist(), few[1]
    distinct, inverse = np.unique(values, return_inverse=True)
    return distinct.tolist(), inverse


def _few_values(
    size: int, differ_from: Callable[[int], np.ndarray]
) -> tuple[list[int], np.ndarray] | None:
    """Where each distinct value first comes, and the codes. None if there are many."""
    codes = np.zeros(size, np.uint8)
    firsts = [0]
    unseen = differ_from(0)
    while len(firsts) <= _FEW:
        first = int(unseen.argmax())
        if not unseen[first]:
            return firsts, codes
        firsts.append(first)
        codes += unseen.view(np.uint8)
        unseen = unseen & differ_from(first)
    return None


def _few_texts(labels: Any) -> tuple[list[Any], np.ndarray] | None:
    """Of a long series, whose own library compares texts far sooner than numpy gets them."""
    if length_hint(labels) < _LONG:
        return None
    series = nw.from_native(labels, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series) or series.dtype not in TEXT_TYPES or series.null_count():
        return None
    if series.implementation.is_pandas() and series.to_native().dtype == object:  # of any types
        return None
    few = _few_values(len(series), lambda place: (series != series[place]).to_numpy())
    return few and (series[few[0]].to_list(), few[1])


def encode_labels(
    labels: Iterable[Label], known: Collection[Label] | None = None
) -> tuple[list[Label], np.ndarray]:
    """`factorize` for a list, array or series of labels. It keeps ``1`` and ``"1"`` apart."""
    if isinstance(labels, str | bytes):
        raise TypeError(f"expected a sequence of labels, got the text {labels!r:.80}")
    distinct, codes = _few_texts(labels) or _of_any_kind(labels)
    classes, codes = merged([as_label(value, known) for value in distinct], codes)
    return classes, codes.astype(np.min_scalar_type(len(classes)), copy=False)


def _of_any_kind(labels: Any) -> tuple[list[Any], np.ndarray]:
    if hasattr(labels, "dictionary_encode") and labels.null_count:
        labels = labels.to_pylist()  # numpy would get a category in the place of Arrow's null
    values = np.asarray(labels) if hasattr(labels, "__array__") else np.fromiter(labels, object)
    if values.ndim != 1:
        raise ValueError(f"expected one label for each event, got shape {values.shape}")
    return factorize_labels(values) if len(values) else ([], np.zeros(0, np.uint8))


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
