"""Predictions for the training rows, each by the members that have never seen that row.

It is not enough that a row is missing from a member's resample. Under-sampling keeps every rare
row, SMOTE makes new rows from those that a bootstrap then leaves out, and a cleaner drops a row
for its label. So the rows are set aside before the sampler sees them.

Each three members split the rows of every class into thirds, and each sets one third aside. That
is about what a bootstrap leaves out, but it gives every row the same number of votes.
"""

from collections.abc import Iterator

import numpy as np

from streamsample.batch.samples import Part, Sample, Samples
from streamsample.batch.table import Table

N_PARTS = 3


class OutOfBag:
    """The sum of the votes for each row."""

    def __init__(self, table: Table, is_weighted: np.ndarray, n_members: int) -> None:
        classes = table.classes.taking(np.flatnonzero(is_weighted))
        if n_members < N_PARTS:
            raise ValueError(f"oob_score needs n_estimators of {N_PARTS} or more, got {n_members}")
        if classes.counts[rare := classes.smallest] < 2:
            raise ValueError(f"oob_score needs 2 rows of each class, but class {rare!r} has 1")
        self._table = table
        self._is_weighted = is_weighted
        self._votes = np.zeros((table.n_rows, len(classes.counts)))

    def draws(self, samples: Samples) -> Iterator[tuple[Sample, np.ndarray]]:
        """A resample and the rows that it was drawn without, for ever."""
        table = self._table
        strata = table.classes.codes.astype(np.int16) * 2 + self._is_weighted
        while True:
            shuffled = samples.rng.permutation(table.n_rows)
            by_class = shuffled[strata[shuffled].argsort(kind="stable")]
            for third in range(N_PARTS):
                is_aside = np.zeros(table.n_rows, bool)
                is_aside[by_class[third::N_PARTS]] = True
                try:
                    sample = samples.draw(Part(table, self._is_weighted & ~is_aside))
                except ValueError as error:
                    error.add_note("With oob_score, the sampler gets two thirds of each class.")
                    raise
                yield sample, np.flatnonzero(is_aside)

    def add(self, rows: np.ndarray, proba: np.ndarray) -> None:
        self._votes[rows] += proba

    def probabilities(self) -> np.ndarray:
        return self._votes / self._votes.sum(axis=1, keepdims=True)
