"""Resamples for the classifiers and the search, by our samplers or by anyone's.

Ours make a plan, from which rows are built when they are needed. Any other is asked for its rows,
and tells where they come from only if it has `sample_indices_`.
"""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import column_or_1d

from streamsample.batch.base import Sampler
from streamsample.batch.containers import wrap
from streamsample.batch.draws import as_generator
from streamsample.batch.estimators import seed_names
from streamsample.batch.plan import Plan
from streamsample.batch.table import Table
from streamsample.batch.training import described, following, weighted_rows
from streamsample.core.labels import Label, list_labels


class Sample(NamedTuple):
    """A resample of a table."""

    X: Any
    """None if every row is one of the table's own, to be taken by its source."""
    y: np.ndarray
    sources: np.ndarray | None
    """For each row, the one in the table that it is, copies or grew from. None if not known."""


def is_sampler(value: Any) -> bool:
    """Whether it has `fit_resample`, or is a function that stands for that."""
    return not isinstance(value, type) and callable(getattr(value, "fit_resample", value))


def is_no_sampler(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value == "passthrough")


def cloned_steps(sampler: Any) -> list[Any]:
    steps = list(sampler) if isinstance(sampler, list | tuple) else [sampler]
    steps = [step for step in steps if not is_no_sampler(step)]
    for step in steps:
        if not is_sampler(step):
            raise TypeError(
                "sampler must be an object with fit_resample, such as SMOTE(), a function of X "
                f"and y, a list of those, or None; got {described(step)}"
            )
    return clone(steps, safe=False)


def resampled(
    steps: Sequence[Any], X: Any, y: np.ndarray, fit_params: dict[str, Any]
) -> tuple[Any, np.ndarray, dict[str, Any]]:
    """Fit the samplers in turn, and return what the estimator is to be fitted on."""
    plan: Plan | None
    if not (is_weighted := weighted_rows(fit_params, y)).all():
        plan = Plan(len(y), np.flatnonzero(is_weighted))
        fit_params = following(fit_params, len(y), plan)
        X, y = Table(X, y).build(plan)
    for step in steps:
        n_rows = len(y)
        if isinstance(step, Sampler):
            X, y = step.fit_resample(X, y)
            plan = step._fitted_plan
            step._pickles_plan = False  # or a model's file would grow with its training rows
        else:
            returned = Returned(step, Table(X, y))
            X, y, plan = returned.X, returned.y, returned.plan
        fit_params = following(fit_params, n_rows, plan)
    return X, y, fit_params


def _told_sources(sampler: Any, y: np.ndarray, y_new: np.ndarray) -> np.ndarray | None:
    """Its `sample_indices_`, if those are positions in y that have the new labels."""
    told = np.asarray(getattr(sampler, "sample_indices_", ()))
    are_positions = told.dtype.kind in "iu" and ((told >= 0) & (told < len(y))).all()
    return told.astype(np.intp) if are_positions and np.array_equal(y[told], y_new) else None


def _checked(result: Any, y: np.ndarray, sampler: Any) -> tuple[Any, np.ndarray]:
    """What a sampler of someone else's has returned."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"{described(sampler)} must return X and y, but returned {result!r:.80}")
    X_new, y_new = result[0], column_or_1d(result[1])
    if (n_rows := wrap(X_new, "the resampled X").shape[0]) != len(y_new) or not n_rows:
        raise ValueError(f"{described(sampler)} returned {n_rows:,} rows and {len(y_new):,} labels")
    if unknown := set(y_new.tolist()) - set(y.tolist()):
        raise ValueError(
            f"{described(sampler)} returned the labels {list_labels(unknown)}, which are not in y"
        )
    return X_new, y_new.astype(y.dtype, copy=False)


class Planned:
    """The result of one of our samplers for a table, or of none."""

    def __init__(self, sampler: Sampler | None, table: Table) -> None:
        self._sampler = sampler
        self._table = table
        self.plan = plan = Plan(table.n_rows) if sampler is None else sampler._plan(table)
        self.sources = plan.sources()
        self.y = table.y.to_numpy()[self.sources]
        self.has_new_rows = plan.partner is not None
        self.n_changed = table.n_rows - plan.n_kept + len(plan.source)

    def counts(self) -> dict[Label, int]:
        return self._table.classes.taking(self.sources).counts

    def build_rows(self) -> Any:
        if self._sampler is None:
            return self._table.X.build(self.plan)
        return self._sampler._build(self._table, self.plan)[0]


class Returned:
    """The same of any other sampler. It gets a copy of the table, in case it writes to that."""

    has_new_rows = True

    def __init__(self, sampler: Any, table: Table) -> None:
        n_rows = table.n_rows
        copied = table.build(Plan(n_rows, np.arange(n_rows)))
        result = getattr(sampler, "fit_resample", sampler)(*copied)
        y = table.y.to_numpy()
        self.X, self.y = _checked(result, y, sampler)
        self.sources = sources = _told_sources(sampler, y, self.y)
        self.plan = None if sources is None else Plan.copying(n_rows, sources)
        n_kept = 0 if sources is None else np.count_nonzero(np.bincount(sources))
        self.n_changed = n_rows + len(self.y) - 2 * int(n_kept)

    def counts(self) -> dict[Label, int]:
        return Counter(self.y.tolist())

    def build_rows(self) -> Any:
        return deepcopy(self.X)


def outcome_of(sampler: Any, table: Table) -> Planned | Returned:
    is_planned = sampler is None or isinstance(sampler, Sampler)
    return Planned(sampler, table) if is_planned else Returned(sampler, table)


class Part:
    """Some rows of a table, as a table of their own."""

    def __init__(self, whole: Table, is_in: np.ndarray) -> None:
        self.rows = np.flatnonzero(is_in)
        self.table = whole if is_in.all() else Table(*whole.build(Plan(whole.n_rows, self.rows)))


class Samples:
    """Any number of different resamples, for the members of an ensemble."""

    def __init__(self, sampler: Any, random_state: Any) -> None:
        self._steps = cloned_steps(sampler)
        # One seed serves all draws. A sampler's own would give every member the same rows.
        self._seeded = [step for step in self._steps if hasattr(step, "get_params")]
        seeds = [random_state, *(step.get_params().get("random_state") for step in self._seeded)]
        self.rng = as_generator(next((seed for seed in seeds if seed is not None), None))

    @property
    def drop_at_random(self) -> bool:
        return any(
            step._sampling_type == "under-sampling" and "random_state" in step.get_params()
            for step in self._steps
            if isinstance(step, Sampler)
        )

    def new_seed(self) -> int:
        return int(self.rng.integers(2**31))

    def draw(self, part: Part) -> Sample:
        """Its sources are positions in the whole table.

        A part remembers its neighbours, so the first sampler searches for them only once.
        """
        self._reseed()
        first, *later = self._steps or [None]
        outcome = outcome_of(first, part.table)
        sources = traced(outcome.sources, part.rows)
        has_new_rows = outcome.has_new_rows
        for step in later:
            outcome = outcome_of(step, Table(outcome.build_rows(), outcome.y))
            sources = traced(outcome.sources, sources)
            has_new_rows |= outcome.has_new_rows
        return Sample(outcome.build_rows() if has_new_rows else None, outcome.y, sources)

    def _reseed(self) -> None:
        for step in self._seeded:
            if isinstance(step, Sampler):
                step.random_state = self.rng
            else:
                step.set_params(**dict.fromkeys(seed_names(step), self.new_seed()))


def traced(rows: np.ndarray | None, sources: np.ndarray | None) -> np.ndarray | None:
    """The sources of some rows, if both are known."""
    return None if rows is None or sources is None else sources[rows]
