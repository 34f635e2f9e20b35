"""Warns of columns that spoil distances with no error: ids, and numbers that are stored as text."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.sparse import issparse

from streamsample.batch.containers import Container, wrap
from streamsample.batch.containers.base import Block
from streamsample.batch.plan import Plan
from streamsample.batch.warnings import warn
from streamsample.core.labels import is_missing

SAMPLE = 32  # rows
LEAST_SAMPLE = 8
SWAMPING = 100  # a column's part of a usual squared distance, over that of half the columns
FEW_CODES = 10  # so few whole numbers in a column of text may well be categories


def warn_of_swamping(
    X: Container, categorical: frozenset[int], blocks: list[Block], rows: Any
) -> None:
    """`blocks` are those of `rows` of X, or of all rows if that is None."""
    numbers = [block.values for block in blocks if block.kind == "number"]
    if not numbers or any(map(issparse, numbers)) or len(numbers[0]) < LEAST_SAMPLE:
        return
    sample = _spread_over(len(numbers[0]))
    squares = _squared_gaps(np.hstack([values[sample] for values in numbers], dtype=float))
    if not (count := _count_swamping(np.nan_to_num(squares))):
        return
    columns = list(_numeric_columns(X, categorical, _among(rows, sample)))
    if not columns:
        return
    names, _, values = zip(*columns, strict=True)
    widest = np.nansum(_squared_gaps(np.array(values).T), axis=0).argsort()[::-1][: min(count, 10)]
    named = ", ".join(repr(names[place]) for place in widest)
    warn(
        f"column {named} varies so much more than others that they have no say in which rows are "
        "near: leave out an id, or else scale the columns"
    )


def _count_swamping(squares: np.ndarray) -> int:
    """Each column is set against the narrower half, so that a second wide one does not hide it."""
    means = squares.mean(axis=0)
    varying = np.sort(means[means > 0])
    limit = SWAMPING * varying[: (len(varying) + 1) // 2].sum()
    wide = squares[:, means > limit]
    # By the median too, as one outlier moves only its own row.
    return int((np.median(wide, axis=0) > limit / 2).sum()) if wide.size else 0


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


def _spread_over(count: int) -> np.ndarray:
    return np.arange(0, count, max(count // SAMPLE, 1))


def _among(rows: np.ndarray | None, sample: np.ndarray) -> np.ndarray:
    return sample if rows is None else rows[sample]


def _squared_gaps(values: np.ndarray) -> np.ndarray:
    """Between rows that are half the sample apart, as the table may be sorted."""
    half = len(values) // 2
    gaps = values[:half] - values[half : 2 * half]
    return np.square(gaps, dtype=float)


def _numeric_columns(
    X: Container, categorical: frozenset[int], rows: np.ndarray
) -> Iterator[tuple[Any, list[Any], np.ndarray]]:
    """Each column whose values at `rows` read as numbers: its name, those values, the numbers."""
    sample = wrap(X.build(Plan(X.shape[0], rows)), "X")
    for position, values in sample.plain_columns():
        if position not in categorical:
            with suppress(TypeError, ValueError):
                yield position if X.names is None else X.names[position], values, _floats(values)


def _floats(values: list[Any]) -> np.ndarray:
    try:
        return np.fromiter(values, float)
    except TypeError, ValueError:
        return np.fromiter((np.nan if is_missing(v) or v == "" else v for v in values), float)
