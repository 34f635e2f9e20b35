"""Warns of columns that spoil distances with no error: ids, and numbers that are stored as text."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from streamsample.batch.containers import Container, wrap
from streamsample.batch.plan import Plan
from streamsample.batch.warnings import warn
from streamsample.core.labels import is_missing
from streamsample.neighbors.points import Points

SAMPLE = 32  # rows
LEAST_SAMPLE = 8
SWAMPING = 100  # a column's part of a usual squared distance, over that of all the others
FEW_CODES = 10  # so few whole numbers in a column of text may well be categories


def warn_of_swamping(X: Container, categorical: frozenset[int], points: Points, rows: Any) -> None:
    """`points` are those of `rows` of X, or of all rows if that is None."""
    if len(points) < LEAST_SAMPLE or points.dense.shape[1] < 2:
        return
    sample = _spread_over(len(points))
    squares = _squared_gaps(points.dense[sample])
    sums = squares.sum(axis=0)
    widest = sums.argmax()
    others = sums.sum() - sums[widest]
    # By the median too, as one outlier moves only its own row.
    if not 0 < SWAMPING * others < sums[widest]:
        return
    if np.median(squares[:, widest]) * len(squares) < SWAMPING * others / 2:
        return
    spreads = {
        name: np.nansum(_squared_gaps(numbers))
        for name, _, numbers in _numeric_columns(X, categorical, _among(rows, sample))
    }
    if spreads:
        warn(
            f"column {max(spreads, key=spreads.__getitem__)!r} varies so much more than the others "
            "that it alone decides which rows are near: leave it out if it is an id, or else "
            "scale the columns"
        )


def warn_of_numbers_as_text(X: Container, categorical: frozenset[int], rows: Any) -> None:
    sample = _among(rows, _spread_over(X.shape[0] if rows is None else len(rows)))
    names = [
        name
        for name, values, numbers in _numeric_columns(X, categorical, sample)
        if any(isinstance(value, str) for value in values)
        and ((numbers % 1 > 0).any() or len(np.unique(numbers)) > FEW_CODES)
    ]
    if names:
        warn(
            f"the text in column {', '.join(map(repr, names[:10]))} looks like numbers, but counts "
            "as categories, which are only copied: convert it, or name it in categorical_features"
        )


def _spread_over(count: int) -> slice:
    return slice(None, None, max(count // SAMPLE, 1))


def _among(rows: np.ndarray | None, sample: slice) -> np.ndarray | slice:
    return sample if rows is None else rows[sample]


def _squared_gaps(values: np.ndarray) -> np.ndarray:
    """Between rows that are half the sample apart, as the table may be sorted."""
    half = len(values) // 2
    return np.square(values[:half] - values[half : 2 * half], dtype=float)


def _numeric_columns(
    X: Container, categorical: frozenset[int], rows: np.ndarray | slice
) -> Iterator[tuple[Any, list[Any], np.ndarray]]:
    """Each column whose values at `rows` read as numbers: its name, those values, the numbers."""
    if isinstance(rows, slice):
        rows = np.arange(*rows.indices(X.shape[0]))
    sample = wrap(X.build(Plan(X.shape[0], rows)), "X")
    for position, values in sample.plain_columns():
        if position not in categorical:
            with suppress(TypeError, ValueError):
                numbers = np.array(
                    [np.nan if is_missing(v) or v == "" else v for v in values], float
                )
                yield position if X.names is None else X.names[position], values, numbers
