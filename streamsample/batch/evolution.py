"""The search for the rows with which the nearest-neighbour rule does best.

A *choice* has a fixed number of rows of each class that is thinned. Its fitness is the geometric
mean of the classes' recalls, when each row of the table takes the class of its nearest other row
among those that stay. The search is CHC (Eshelman 1991):

1. Pair the choices at random. Two mate only if they differ in more rows than a threshold.
2. Both children get the rows that their parents share, and half each of the others.
3. The best of parents and children live on. If no child does, the threshold falls by one.
4. Below 0, start again from the best choice, with 35% of its rows drawn anew.

A generation is scored at once. Each row has an integer whose bit j says whether it stays in choice
j, so one pass down every row's list of neighbours finds the first that stays, in all choices.
"""

from collections.abc import Sequence

import numpy as np

POPULATION = 50  # as in the paper; at most 64, the bits of an integer
REDRAWN = 0.35

_BITS = np.uint64(1) << np.arange(POPULATION, dtype=np.uint64)


class Fitness:
    """`near[j, i]` is row i's j-th nearest. A row with none that stays among them is an error."""

    def __init__(
        self, near: np.ndarray, codes: np.ndarray, always_kept: np.ndarray, judged: np.ndarray
    ) -> None:
        self._near = near
        self._agrees = np.where(codes[near] == codes, ~np.uint64(0), np.uint64(0))
        self._always = np.where(always_kept, ~np.uint64(0), np.uint64(0))
        self._members = [np.flatnonzero(codes == code) for code in np.unique(codes[judged])]

    def __call__(self, choices: np.ndarray) -> np.ndarray:
        stays = self._always.copy()
        for bit, rows in zip(_BITS, choices, strict=False):
            stays[rows] |= bit
        is_open = np.full(len(stays), ~np.uint64(0))  # no neighbour that stays has come yet
        is_right = np.zeros_like(is_open)
        for neighbours, agrees in zip(self._near, self._agrees, strict=True):
            is_first = stays.take(neighbours) & is_open
            is_open ^= is_first
            is_right |= is_first & agrees
        bits = np.unpackbits(is_right.astype("<u8").view(np.uint8), bitorder="little")
        by_choice = bits.reshape(-1, 64)[:, : len(choices)]
        recalls = [by_choice[rows].mean(axis=0) for rows in self._members]
        return np.array(recalls).prod(axis=0) ** (1 / len(recalls))


def evolve(
    pools: Sequence[np.ndarray],
    quotas: Sequence[int],
    fitness: Fitness,
    n_generations: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The best choice found of `quotas[i]` rows from each of `pools[i]`."""
    seams = np.cumsum(quotas)[:-1]

    def redrawn(choice: np.ndarray, share: float) -> np.ndarray:
        parts = zip(np.split(choice, seams), pools, strict=True)
        return np.concatenate([_redrawn(part, pool, share, rng) for part, pool in parts])

    best = np.concatenate([pool[:quota] for pool, quota in zip(pools, quotas, strict=True)])
    choices = np.array([redrawn(best, 1.0) for _ in range(POPULATION)])
    scores = fitness(choices)
    threshold = first_threshold = sum(quotas) // 4
    for _ in range(n_generations):
        if scores.max() == 1:
            break
        if threshold < 0:
            best = choices[scores.argmax()]
            choices = np.array([best, *(redrawn(best, REDRAWN) for _ in range(POPULATION - 1))])
            scores = fitness(choices)
            threshold = first_threshold
            continue
        children = _children(rng.permutation(choices), seams, threshold, rng)
        if len(children):
            choices = np.concatenate([choices, children])
            scores = np.concatenate([scores, fitness(children)])
        living = np.argsort(-scores, kind="stable")[:POPULATION]
        threshold -= int(living.max() < POPULATION)
        choices = choices[living]
        scores = scores[living]
    return choices[scores.argmax()]


def _redrawn(
    rows: np.ndarray, pool: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    count = int(np.ceil(share * len(rows)))
    staying = rng.permutation(rows)[count:]
    free = np.setdiff1d(pool, staying, assume_unique=True)
    return np.concatenate([staying, rng.choice(free, count, replace=False)])


def _children(
    choices: np.ndarray, seams: np.ndarray, threshold: int, rng: np.random.Generator
) -> np.ndarray:
    """Two for each pair of choices that differ in more than `threshold` rows."""
    firsts = []
    seconds = []
    differences = np.zeros(len(choices) // 2, int)
    for part in np.split(choices, seams, axis=1):
        size = part.shape[1]
        rows = np.sort(np.hstack([part[::2], part[1::2]]))
        is_shared = rows[:, 1:] == rows[:, :-1]
        places = rng.random(rows.shape[:2])
        places[:, :-1][is_shared] = -1  # one copy goes to each child
        places[:, 1:][is_shared] = 2
        dealt = np.take_along_axis(rows, places.argsort(), axis=1)
        firsts.append(dealt[:, :size])
        seconds.append(dealt[:, size:])
        differences += size - is_shared.sum(axis=1)
    mates = differences > threshold
    return np.concatenate([np.hstack(firsts)[mates], np.hstack(seconds)[mates]])
