"""Random choices of rows."""

from __future__ import annotations

import numpy as np


def uses(rng: np.random.Generator, size: int, total: int, *, even: bool = False) -> np.ndarray:
    """How often each of `size` rows is used in `total` draws: uniform, or else in turns."""
    if even:
        return apportion(rng, np.ones(size), total)
    if total > 16 * size:
        return rng.multinomial(total, np.full(size, 1 / size))
    return np.bincount(rng.integers(size, size=total), minlength=size)


def apportion(rng: np.random.Generator, weights: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers that sum to `total`, each within 1 of its weight's part and unbiased.

    >>> apportion(np.random.default_rng(0), np.array([1, 0, 3]), 8).tolist()
    [2, 0, 6]
    """
    order = rng.permutation(len(weights))
    reached = np.cumsum(weights[order], dtype=float)
    marks = np.floor(reached / reached[-1] * total + rng.random()).clip(max=total)
    counts = np.empty(len(weights), np.intp)
    counts[order] = np.diff(marks, prepend=0)
    return counts


def subset(rng: np.random.Generator, size: int, count: int) -> np.ndarray:
    """A mask of `size` with `count` places set. All such masks are equally likely."""
    if 2 * count > size:
        return ~subset(rng, size, size - count)
    chosen = np.zeros(size, bool)
    # Draws that land on a chosen place are drawn again, which needs no shuffle of all rows.
    while short := count - np.count_nonzero(chosen):
        if short < 1000 and size < 50_000:
            chosen[rng.choice((~chosen).nonzero()[0], short, replace=False, shuffle=False)] = True
            break
        chosen[rng.integers(size, size=short)] = True
    return chosen
