"""From raw events to the matrix of numbers that a scikit-learn estimator takes.

A feature is numeric if most of its values in the sample are numbers. Any other holds categories. A
category is replaced by how often each class but the largest came with it, shrunk towards the whole
sample's share (Micci-Barreca 2001), and by how common it is:

    share(class | category) = (weight(class, category) + m share(class)) / (weight(category) + m)

That takes as few columns for thousands of ids as for three colours, and gives a new category the
whole sample's shares. For training, a row's own fifth of the sample is left out of these sums, or
an id that came once would give its label away.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, compress, repeat
from math import nan
from numbers import Real
from typing import Any

import numpy as np

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.online.models import is_missing_value

SHRINKAGE = 20.0  # m above. With thousands of ids, 5 does as well, and 100 loses 8% of precision
FOLDS = 5
MOST_CLASSES = 10  # that get a column for each feature with categories
MOST_SPARSE = 1_000  # features that under a tenth of the rows have, such as words
LARGEST = float(np.finfo(np.float32).max)  # XGBoost and scikit-learn's forests take no more

Features = Mapping[Any, Any]
Number = Real | Decimal | np.bool_


@stored_as("columns")
class Columns:
    """Call `fit_transform` once. Then it no longer changes."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.features: list[Any] = []  # the numeric ones first
        self._n_numeric = 0
        # For each other feature, each category's row in a table. The last row is for new ones.
        self._encodings: list[tuple[dict[Hashable, int], np.ndarray]] = []

    def fit_transform(
        self,
        events: Sequence[Features],
        codes: np.ndarray,
        weights: np.ndarray,
        classes: Sequence[Label],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """The matrix to train on. `codes` are places in `classes`, which has the largest first."""
        features = _usable_features(events)
        table = [tuple(map(x.get, features)) for x in events]
        numeric, categorical = features, {}
        if not _all_numbers(chain.from_iterable(table)):  # by row is quicker than by column
            columns = dict(zip(features, zip(*table, strict=True), strict=True))
            categorical = {n: _categories(v) for n, v in columns.items() if not _most_numbers(v)}
            numeric = [name for name in features if name not in categorical]
            table = [tuple(map(x.get, numeric)) for x in events]
        numbers = _floats(table)
        has_values = ~np.isnan(numbers).all(axis=0)
        numeric = list(compress(numeric, has_values))
        self.features = [*numeric, *categorical]
        self._n_numeric = len(numeric)
        self.names = list(map(str, numeric))
        blocks = [numbers[:, has_values]]

        encoded = range(1, min(len(classes), 1 + MOST_CLASSES))
        weighted = np.column_stack([*(weights * (codes == code) for code in encoded), weights])
        folds = rng.permutation(len(events)) % FOLDS
        for name, values in categorical.items():
            row_of = {value: row for row, value in enumerate(dict.fromkeys(values))}
            rows = np.fromiter(map(row_of.__getitem__, values), int)
            sums = np.zeros((FOLDS, len(row_of) + 1, weighted.shape[1]))
            np.add.at(sums, (folds, rows), weighted)
            whole = sums.sum(axis=0)
            self._encodings.append((row_of, _shares(whole)))
            blocks.append(_shares(whole - sums)[folds, rows])
            self.names += [f"{name}: share of {classes[code]}" for code in encoded]
            self.names.append(f"{name}: frequency")
        return np.column_stack(blocks)

    def transform(self, values: Sequence[tuple[Any, ...]]) -> np.ndarray:
        """The matrix for some events, each given as its values of `features`."""
        if not values:
            return np.empty((0, len(self.names)))
        if not self._encodings:
            return _floats(values)
        blocks = [_floats([row[: self._n_numeric] for row in values])]
        for place, (row_of, table) in enumerate(self._encodings, self._n_numeric):
            categories = _categories([row[place] for row in values])
            blocks.append(table[list(map(row_of.get, categories, repeat(-1)))])
        return np.hstack(blocks)


def _usable_features(events: Sequence[Features]) -> list[Any]:
    """In an order that does not depend on that within an event."""
    counts: Counter[Any] = Counter()
    for names, n_events in Counter(map(tuple, events)).items():  # most have the same names
        counts.update(dict.fromkeys(names, n_events))
    ranked = sorted(counts, key=lambda name: (-counts[name], str(name)))
    n_dense = sum(10 * count >= len(events) for count in counts.values())
    return sorted(ranked[: n_dense + MOST_SPARSE], key=str)


def _all_numbers(values: Iterable[Any]) -> bool:
    return all(issubclass(kind, Number | None) for kind in set(map(type, values)))


def _most_numbers(values: Sequence[Any]) -> bool:
    if _all_numbers(values):
        return True
    others = [value for value in values if type(value) is not str]
    present = [isinstance(value, Number) for value in others if not is_missing_value(value)]
    return 2 * sum(present) >= len(present) + len(values) - len(others)


def _floats(rows: Sequence[Sequence[Any]]) -> np.ndarray:
    """What does not read as a number is missing."""
    with suppress(TypeError, ValueError, OverflowError):
        if (matrix := np.array(rows, float)).ndim == 2:
            return matrix.clip(-LARGEST, LARGEST)
    if len(rows) > 1:
        return np.vstack([_floats([row]) for row in rows])
    if len(rows[0]) > 1:
        return np.hstack([_floats([[value]]) for value in rows[0]])
    return np.array([[nan]])


def _categories(values: Sequence[Any]) -> list[Hashable]:
    return [value if type(value) is str else _category(value) for value in values]


def _category(value: Any) -> Any:
    """A missing value is a category of its own."""
    if is_missing_value(value):
        return None
    return value if isinstance(value, str | Number) else str(value)


def _shares(sums: np.ndarray) -> np.ndarray:
    """`sums` has a row for each category: its weight in each class, and last in all."""
    totals = sums.sum(axis=-2, keepdims=True)
    overall = totals[..., -1:].clip(1e-12)
    weight = sums[..., -1:]
    shares = (sums[..., :-1] + SHRINKAGE * totals[..., :-1] / overall) / (weight + SHRINKAGE)
    return np.concatenate([shares, weight / overall], axis=-1)
