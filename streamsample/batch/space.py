"""Where rows lie, for any mix of columns.

Numbers and booleans are coordinates as they stand. The *unit* is the median standard deviation
of the numeric columns. Two categories that differ are one unit apart, as in SMOTE-NC; times are
scaled to a deviation of one unit; a missing number stands at its column's mean, one unit aside.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from streamsample._utils.threads import run_jobs, spans
from streamsample.batch.containers import Container
from streamsample.batch.containers.base import Block
from streamsample.neighbors.points import Points

LARGEST = 1e150
"""Squares of larger numbers overflow."""


def as_points(blocks: Iterable[Block], n_rows: int) -> Points:
    """Points whose Euclidean distances are the distances between rows."""
    numbers: list[np.ndarray] = []
    times: list[np.ndarray] = []
    marks = []
    codes = []
    matrices = []
    for block in blocks:
        values = block.values
        if block.kind == "category":
            codes.append(values)
        elif issparse(values):
            matrices.append(values)
        elif values.size:
            if values.dtype.kind == "f" and np.isnan(values.min()):
                missing = np.isnan(values)
                means = np.nansum(values, axis=0, dtype=float) / (~missing).sum(axis=0).clip(1)
                values = np.where(missing, means, values)
                marks.append(missing[:, missing.any(axis=0)])
            if block.kind == "time":
                times.append(_as_floats(values))
            else:
                numbers.append(_as_floats(values))

    if times or marks or codes:
        unit = _unit(numbers, matrices)
        numbers += [(time - time[0]) * unit / _or_one(time.std(axis=0)) for time in times]
        numbers += [mark * unit for mark in marks]
        if codes:
            matrices.append(_one_hot(codes, unit / math.sqrt(2)))
    dense = numbers[0] if len(numbers) == 1 else np.hstack([np.empty((n_rows, 0)), *numbers])
    if matrices:
        sparse = matrices[0] if len(matrices) == 1 else hstack(matrices, format="csr")
        return Points.from_blocks(dense, sparse)
    return Points(dense)


def check_finite(X: Container, categorical: frozenset[int]) -> None:
    """Refuse a value from which no distance can be measured."""
    for positions, values in X.floats():
        stored = values.data if issparse(values) else values
        # Half of the dtype's range, so that the gap between two parents fits in it.
        limit = min(LARGEST, float(np.finfo(np.promote_types(stored.dtype, "f4")).max) / 2)
        if _is_within(stored, limit):
            continue
        for row, place in zip(*(abs(values) > np.float64(limit)).nonzero(), strict=True):
            position = positions[place]
            if position not in categorical:
                raise ValueError(
                    f"column {position if X.names is None else X.names[position]!r} holds "
                    f"{values[row, place]} in row {row:,}: distances need finite values, "
                    f"at most {limit:.2g} in size"
                )


def _is_within(values: np.ndarray, limit: float) -> bool:
    """Whether no value is past the limit. A sum of squares shows it fastest, if none is NaN."""

    def check(span: slice) -> bool:
        piece = values[span].ravel("K")
        with np.errstate(over="ignore"):
            if math.sqrt(np.vdot(piece, piece)) <= limit:
                return True
        return not (np.abs(piece) > np.float64(limit)).any()

    values = values.ravel("K") if values.flags.forc else values
    pieces = spans(len(values), 2**19 // math.prod(values.shape[1:]))
    return all(run_jobs(check, pieces, threaded=values.size > 10_000))


def _as_floats(values: np.ndarray) -> np.ndarray:
    if values.dtype in (np.float64, np.float32):
        return values
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8:
        # Measured from the least value, ids and timestamps past 2**53 keep their last digits.
        values = (values - values.min(axis=0)).view(np.uint64)
    return values.astype(float)


def _unit(numbers: list[np.ndarray], matrices: list[Any]) -> float:
    deviations = [values.std(axis=0, dtype=float) for values in numbers]
    for matrix in matrices:
        floats = matrix.astype(float)
        deviations.append(
            np.sqrt((floats.power(2).mean(axis=0) - floats.mean(axis=0) ** 2).clip(0))
        )
    spread = np.concatenate([np.empty(0), *deviations])
    return float(np.median(spread[spread > 0])) if spread.any() else 1.0


def _or_one(deviations: np.ndarray) -> np.ndarray:
    return np.where(deviations > 0, deviations, 1.0)


def _one_hot(codes: list[np.ndarray], value: float) -> csr_array:
    """One entry for each row and column, however many levels there are."""
    levels = np.column_stack(codes).astype(np.intp) + 1  # missing values have code -1
    ends = np.cumsum(levels.max(axis=0) + 1)
    levels[:, 1:] += ends[:-1]
    starts = np.arange(0, levels.size + 1, len(codes))
    return csr_array((np.full(levels.size, value), levels.ravel(), starts), (len(levels), ends[-1]))
