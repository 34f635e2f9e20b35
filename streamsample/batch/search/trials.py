"""Training on one fold: each candidate with each setting of the estimator."""

import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn import config_context

from streamsample.batch.base import AmountSampler
from streamsample.batch.containers import wrap
from streamsample.batch.estimators import classes_of, cloned, train
from streamsample.batch.plan import Plan
from streamsample.batch.samples import Planned, Returned
from streamsample.batch.search.answers import Answers
from streamsample.batch.search.candidates import Candidate, imbalance_ratio
from streamsample.batch.search.folds import Fold
from streamsample.batch.table import Table
from streamsample.batch.training import following
from streamsample.core.labels import list_labels


@dataclass(frozen=True, eq=False)
class Trial:
    """What one model gave on one fold."""

    imbalance_ratio: float
    rows_changed: int
    """Rows added and rows dropped."""
    answers: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For the validation rows, by method: the probabilities, and what the scorer asked for."""
    asked: frozenset[str] = frozenset()
    """The methods that the scorer called."""
    score: float = math.nan
    """With the model's own probabilities."""
    fit_time: float = math.nan
    score_time: float = math.nan
    failure: str | None = None
    """Why the resampled rows gave no model, if they did not."""

    @property
    def proba(self) -> np.ndarray | None:
        return self.answers.get("predict_proba")


@dataclass(frozen=True, eq=False)
class Trainer:
    """The data and models of a search. It is sent to other processes as it stands."""

    models: Sequence[Any]
    """The estimator with each setting of its parameters, not fitted."""
    X: Any
    y: np.ndarray
    scorer: Callable[..., float]
    fit_params: Mapping[str, Any] = field(default_factory=dict)
    score_params: Mapping[str, Any] = field(default_factory=dict)

    def run(self, fold: Fold, entries: Sequence[tuple[Candidate, int]]) -> list[Trial]:
        """A trial for each entry: a candidate, and the place of a model."""
        # Samplers see only this table, which also remembers neighbours for all of them.
        X, y, fit_params = self.rows(fold.training, self.fit_params)
        table = Table(X, y)
        done: dict[Hashable, Trial] = {}
        checked: set[int] = set()  # a model's parameters have been, once it has been fitted
        trials = []
        for candidate, group in groupby(entries, itemgetter(0)):
            try:
                key = _outcome_key(candidate, table)
                outcome = cache(partial(candidate.outcome, table))
                for _, place in group:
                    if (key, place) not in done:
                        with config_context(skip_parameter_validation=place in checked or None):
                            model = self.models[place]
                            trial = self._try(model, outcome(), table, fit_params, fold)
                        done[key, place] = trial
                        if not trial.failure:
                            checked.add(place)
                    trials.append(done[key, place])
            except Exception as error:
                rows = f"{table.n_rows:,} training rows"
                error.add_note(f"The search was trying {candidate} on {rows}.")
                raise
        return trials

    def rows(self, rows: np.ndarray, params: Mapping[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        """X, y and the parameters for some rows."""
        plan = Plan(len(self.y), kept=rows)
        return wrap(self.X, "X").build(plan), self.y[rows], following(params, len(self.y), plan)

    def _try(
        self,
        model: Any,
        outcome: Planned | Returned,
        table: Table,
        fit_params: Mapping[str, Any],
        fold: Fold,
    ) -> Trial:
        """A model that cannot learn from the resampled rows is a failure."""
        counts = outcome.counts()
        blank = Trial(imbalance_ratio(counts), outcome.n_changed)
        if lost := table.classes.counts.keys() - counts.keys():
            return replace(blank, failure=f"the sampler left no row of {list_labels(lost)}")
        # Each model gets rows of its own, since it may change them, as with copy=False.
        X = outcome.build_rows()
        if not outcome.n_changed:
            X = deepcopy(X)  # pandas gives a view when all rows are taken
        fit_params = following(fit_params, table.n_rows, outcome.plan)
        try:
            return self._fit(model, X, outcome.y.copy(), fit_params, fold, blank)
        except ValueError as error:
            if not outcome.n_changed:
                raise
            return replace(blank, failure=f"{type(error).__name__}: {error}")

    def _fit(
        self, model: Any, X: Any, y: Any, fit_params: Mapping[str, Any], fold: Fold, blank: Trial
    ) -> Trial:
        X_held, y_held, score_params = self.rows(fold.validation, self.score_params)
        began = time.perf_counter()
        model = train(cloned(model), X, y, fit_params)
        fitted = time.perf_counter()
        answers = Answers(np.sort(classes_of(model)), X_held, {}, model)
        score = float(self.scorer(answers, X_held, y_held, **score_params))
        asked = frozenset(answers.given)
        if hasattr(model, "predict_proba"):  # the winner's are needed, to learn their correction
            answers.predict_proba(X_held)
        return replace(
            blank,
            answers=answers.given,
            asked=asked,
            score=score,
            fit_time=fitted - began,
            score_time=time.perf_counter() - fitted,
        )


def _outcome_key(candidate: Candidate, table: Table) -> Hashable:
    """Equal for multipliers that ask for the same rows of this fold."""
    if not isinstance(candidate.sampler, AmountSampler):
        return candidate.method
    counts = table.classes.counts
    return candidate.method, *(counts | candidate.sampler._quotas(counts)).values()
