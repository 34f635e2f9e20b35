"""Corrects the prior for labels that come after their event was learned with the default.

If only one in k events of a class is reported in time, the model learns p / k where the truth is
p (Elkan and Noto 2008, "Learning classifiers from only positive and unlabeled data"). Training on
the late ones would mend the mean but harm the ranking, so they only serve to estimate k.

Events are grouped in cohorts by their time, and k is estimated as insurers estimate claims that
are not yet reported (the chain ladder):

    k = 1 + sum over ages a of  late(a) / exposure(a)

late(a) counts the labels that came when their cohort had age a, and exposure(a) the events learned
in time from the cohorts that have passed that age. So k holds when the traffic changes.
"""

import logging
from collections import defaultdict
from math import ceil, inf
from typing import Any

import numpy as np

from streamsample.core.labels import Label

log = logging.getLogger("streamsample.service")

# An id is known for this many times `max_age`. With 2, the mean on real delays is 0.62, not 0.79.
REMEMBERED = 12
COHORTS = 8  # in one `max_age`
AGES = REMEMBERED * COHORTS + 1
FADE = 1 - 1 / (4 * COHORTS)  # for each cohort: the counts reach back four times `max_age`,
LEAST_EXPOSURE = 200  # or over this many events of the class, if that is further
MOST_FACTOR = 10  # past it, the model has learned too few of the class for a factor to mend
SHARPNESS = 4  # of the ceiling. 1 is a shift of the odds, and gives a mean of 0.72, not 0.79


class Ladder:
    """The counts of one class, by age in cohorts."""

    def __init__(self, counts: list[list[float]] | None = None) -> None:
        self.counts = np.array(counts or np.zeros((3, AGES)))
        self.in_time, self.late, self.exposure = self.counts

    def close_cohort(self) -> float:
        """Let all cohorts age by one, and return k."""
        self.exposure += self.in_time
        factor = 1 + (self.late / (self.exposure + 1)).sum()
        kept = np.clip(LEAST_EXPOSURE / np.maximum(self.exposure, 1), FADE, 1)
        self.late *= kept
        self.exposure *= kept
        self.in_time[:] = [0, *self.in_time[:-1]]
        return float(np.clip(factor, 1 / MOST_FACTOR, MOST_FACTOR))


class LatePrior:
    """Keeps k for each class but the default, in `factors`."""

    def __init__(self, default: Label, max_age: float, state: dict[str, Any]) -> None:
        if state.get("default", default) != default:
            state = {}
        self.default = default
        self.factors: dict[Label, float] = state.get("factors", {})
        self.cohort_end: float = state.get("cohort_end", -inf)
        self.start: float = state.get("start", -inf)  # earlier events were not counted
        self._span = max_age / COHORTS
        self._ladders: defaultdict[Label, Ladder] = defaultdict(Ladder)
        self._ladders.update({y: Ladder(counts) for y, counts in state.get("ladders", {}).items()})

    def state(self) -> dict[str, Any]:
        return {
            "default": self.default,
            "factors": self.factors,
            "cohort_end": self.cohort_end,
            "start": self.start,
            "ladders": {y: ladder.counts.tolist() for y, ladder in self._ladders.items()},
        }

    def advance(self, now: float) -> None:
        """Close the cohorts that have ended."""
        if self.cohort_end == -inf:
            self.start = now
            self.cohort_end = now + self._span
        ended = ceil((now - self.cohort_end) / self._span)
        for _ in range(min(ended, AGES)):
            factors = {y: ladder.close_cohort() for y, ladder in self._ladders.items()}
            if MOST_FACTOR in factors.values() and MOST_FACTOR not in self.factors.values():
                log.warning("Nearly all labels of a class come after max_age; raise it")
            self.factors = {y: factor for y, factor in factors.items() if factor != 1}
        self.cohort_end += ended * self._span

    def count_learned(self, y: Label, since: float) -> None:
        if self.default not in (None, y) and since >= self.start:
            self._ladders[y].in_time[self._age(since)] += 1

    def count_correction(self, old: Label, new: Label, since: float) -> None:
        for y, change in ((old, -1), (new, 1)):
            if self.default not in (None, y) and since >= self.start:
                self._ladders[y].late[self._age(since)] += change

    def _age(self, since: float) -> int:
        return int(min(max((self.cohort_end - since) / self._span, 0), AGES - 1))

    def correct(self, probabilities: dict[Label, float]) -> dict[Label, float]:
        """Multiply each class's probability by its k, at the cost of the default class."""
        others = {y: p for y, p in probabilities.items() if y != self.default}
        raised = {y: p * self.factors.get(y, 1.0) for y, p in others.items()}
        # A soft ceiling at 1. A hard one would tie the events that rank highest.
        excess = sum(raised.values()) ** SHARPNESS - sum(others.values()) ** SHARPNESS
        scale = (1 + excess) ** (-1 / SHARPNESS) if excess > 0 else 1.0
        corrected = {y: scale * p for y, p in raised.items()}
        return {**probabilities, **corrected, self.default: max(1 - sum(corrected.values()), 0.0)}
