"""Random under-sampling and over-sampling."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamsample._utils.state import stored_as
from streamsample.batch.base import AmountSampler
from streamsample.batch.draws import subset, uses
from streamsample.batch.plan import Plan
from streamsample.batch.table import Table
from streamsample.core.labels import Label


@stored_as("batch.random_under_sampler")
class RandomUnderSampler(AmountSampler):
    """Drop rows at random until the classes have the asked mix. By default, balanced.

    Parameters
    ----------
    desired_dist : dict, optional
        Each class's share of the result.
    multiplier : float, optional
        Divides each class's imbalance ratio, stopping at balance. With two classes, the larger
        keeps one row in `multiplier`.
    sampling_strategy : str, float, dict or callable
        The amount, as in imbalanced-learn: the rows for each class (or a function of y that gives
        them), the rare class's ratio to the common one, or a word such as ``"all"``.
    replacement : bool
        Whether a row may be drawn more than once.
    random_state : int, Generator or RandomState, optional
        The seed.

    Examples
    --------
    >>> X, y = list("abcdefgh"), [0, 0, 1, 0, 0, 0, 1, 0]
    >>> _, y_new = RandomUnderSampler(multiplier=2, random_state=0).fit_resample(X, y)
    >>> sorted(y_new)
    [0, 0, 0, 1, 1]
    """

    _sampling_type = "under-sampling"
    _method = "under"
    _on_dask = "by partition"

    def __init__(
        self,
        *,
        desired_dist: Mapping[Label, float] | None = None,
        multiplier: float | None = None,
        sampling_strategy: Any = "auto",
        replacement: bool = False,
        random_state: Any = None,
    ) -> None:
        self.desired_dist = desired_dist
        self.multiplier = multiplier
        self.sampling_strategy = sampling_strategy
        self.replacement = replacement
        self.random_state = random_state

    def _draw(self, table: Table, quotas: dict[Label, int], rng: np.random.Generator) -> Plan:
        classes = table.classes
        if self.replacement:
            times = np.ones(table.n_rows, np.intp)
            for label, quota in quotas.items():
                times[classes.mask(label)] = uses(rng, classes.counts[label], quota)
            return Plan(table.n_rows, np.arange(table.n_rows).repeat(times))
        dropped = np.zeros(table.n_rows, bool)
        for label, quota in quotas.items():
            dropped |= subset(rng, classes.mask(label), classes.counts[label] - quota)
        return Plan(table.n_rows, (~dropped).nonzero()[0])


@stored_as("batch.random_over_sampler")
class RandomOverSampler(AmountSampler):
    """Repeat rows at random until the classes have the asked mix. By default, balanced.

    Parameters
    ----------
    desired_dist : dict, optional
        Each class's share of the result.
    multiplier : float, optional
        Multiplies the rows of each class, up to those of the largest.
    sampling_strategy : str, float, dict or callable
        The amount, as in imbalanced-learn: the rows for each class (or a function of y that gives
        them), the rare class's ratio to the common one, or a word such as ``"all"``.
    even : bool
        Repeat all rows of a class equally often, to within one, in place of independent draws.
    random_state : int, Generator or RandomState, optional
        The seed.

    Examples
    --------
    >>> X, y = ["fine", "good", "nice", "spam"], [0, 0, 0, 1]
    >>> RandomOverSampler().fit_resample(X, y)
    (['fine', 'good', 'nice', 'spam', 'spam', 'spam'], [0, 0, 0, 1, 1, 1])
    """

    _sampling_type = "over-sampling"
    _method = "over"
    _on_dask = "by partition"

    def __init__(
        self,
        *,
        desired_dist: Mapping[Label, float] | None = None,
        multiplier: float | None = None,
        sampling_strategy: Any = "auto",
        even: bool = False,
        random_state: Any = None,
    ) -> None:
        self.desired_dist = desired_dist
        self.multiplier = multiplier
        self.sampling_strategy = sampling_strategy
        self.even = even
        self.random_state = random_state

    def _draw(self, table: Table, quotas: dict[Label, int], rng: np.random.Generator) -> Plan:
        parts = []
        for label, quota in quotas.items():
            rows = table.classes.rows(label).astype(np.int32)
            repeats = uses(rng, len(rows), quota - len(rows), even=self.even)
            parts.append(Plan(table.n_rows, source=rows.repeat(repeats)))
        return Plan.adding(table.n_rows, parts)
