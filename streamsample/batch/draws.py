"""Random choices of rows."""

import math
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


def as_generator(random_state: Any) -> np.random.Generator:
    """A generator for a seed, a Generator, a RandomState, or None for numpy's global state."""
    if isinstance(random_state, int | np.integer) and random_state < 0:
        raise ValueError(f"random_state must not be negative, got {random_state}")
    if not isinstance(random_state, int | np.integer | np.random.Generator):
        random_state = check_random_state(random_state).randint(2**63, dtype=np.int64)
    return np.random.default_rng(random_state)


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


def subset(rng: np.random.Generator, among: np.ndarray, count: int) -> np.ndarray:
    """A mask of `count` of the places that the mask `among` sets. All are equally likely."""
    size = int(np.count_nonzero(among))
    if 2 * count > size:
        return among ^ subset(rng, among, size - count)
    if size > 4096 and 4 * size > len(among):
        chosen = _a_few_more(rng, among, size, count)
        rows = chosen.nonzero()[0]
        chosen[rows[rng.choice(len(rows), len(rows) - count, replace=False, shuffle=False)]] = False
        return chosen
    chosen = np.zeros(len(among), bool)
    rows = among.nonzero()[0]
    chosen[rows[rng.choice(size, count, replace=False, shuffle=False)]] = True
    return chosen


def _a_few_more(rng: np.random.Generator, among: np.ndarray, size: int, count: int) -> np.ndarray:
    """A mask of a little over `count` of the `size` places, by drawing from all and rejecting.

    It needs no list of a large class's rows, which makes a million rows 1.2 times as quick.
    """
    chosen = np.zeros(len(among), bool)
    found = 0
    while found < count:
        wanted_share = (count - found + 3 * math.sqrt(count)) / (size - found)
        n_draws = int(-len(among) * math.log1p(-wanted_share)) + 1  # allows for repeated draws
        chosen[rng.integers(len(among), size=n_draws)] = True
        chosen &= among
        found = int(np.count_nonzero(chosen))
    return chosen
