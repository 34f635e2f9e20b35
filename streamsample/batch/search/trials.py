"""Training on one fold: each candidate with each setting of the estimator."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone

from streamsample.batch.base import AmountSampler
from streamsample.batch.containers import wrap
from streamsample.batch.plan import Plan
from streamsample.batch.search.candidates import Candidate, imbalance_ratio
from streamsample.batch.search.folds import Fold
from streamsample.batch.table import Table


@dataclass(frozen=True, eq=False)
class Trial:
    """What one model gave on one fold."""

    imbalance_ratio: float
    rows_changed: int
    """Rows added and rows dropped."""
    proba: np.ndarray | None = None
    """For the validation rows, as the model gave them."""
    score: float = math.nan
    """Set in place of `proba` for a model that has no probabilities."""
    fit_time: float = math.nan
    score_time: float = math.nan
    failure: str | None = None
    """Why the resampled rows gave no model, if they did not."""


@dataclass(frozen=True, eq=False)
class Trainer:
    """The data and models of a search. It is sent to other processes as it stands."""

    models: Sequence[Any]
    """The estimator with each setting of its parameters, not fitted."""
    X: Any
    y: np.ndarray
    scorer: Callable[..., float]
    fit_params: Mapping[str, Any] = field(default_factory=dict)

    def run(self, fold: Fold, candidates: Sequence[Candidate]) -> list[Trial]:
        """A trial for each candidate and, within it, each model."""
        # Samplers see only this table, which also remembers neighbours for all of them.
        X, y, fit_params = self.rows(fold.training)
        table = Table(X, y)
        done: dict[Hashable, list[Trial]] = {}
        trials = []
        checked = False
        for candidate in candidates:
            key = _outcome_key(candidate, table)
            if key not in done:
                skip = True if checked else None  # None leaves the user's own setting
                try:
                    with config_context(skip_parameter_validation=skip):
                        done[key] = self._try(candidate, table, fit_params, fold)
                except Exception as error:
                    error.add_note(
                        f"The search was trying {candidate} on {table.n_rows:,} training rows."
                    )
                    raise
                # A model's parameters have been checked once it has been fitted.
                checked = checked or not any(trial.failure for trial in done[key])
            trials += done[key]
        return trials

    def rows(self, rows: np.ndarray) -> tuple[Any, np.ndarray, dict[str, Any]]:
        """X, y and the fit parameters for some rows."""
        plan = Plan(len(self.y), kept=rows)
        return wrap(self.X, "X").build(plan), self.y[rows], following(self.fit_params, plan)

    def _try(
        self, candidate: Candidate, table: Table, fit_params: Mapping[str, Any], fold: Fold
    ) -> list[Trial]:
        """A trial for each model. One that cannot learn from the resampled rows is a failure."""
        sampler = candidate.sampler
        plan = Plan(table.n_rows) if sampler is None else sampler._plan(table)
        counts = table.classes.taking(plan.sources()).counts
        changed = table.n_rows - plan.n_kept + len(plan.source)
        trials = []
        blank = Trial(imbalance_ratio(counts), changed)
        for model in self.models:
            # Each model gets rows of its own, since it may change them, as with copy=False.
            X, y = table.build(plan) if sampler is None else sampler._build(table, plan)
            if not changed:
                X = deepcopy(X)  # pandas gives a view when all rows are taken
            try:
                trials.append(self._fit(model, X, y, following(fit_params, plan), fold, blank))
            except ValueError as error:
                if not changed:
                    raise
                trials.append(replace(blank, failure=f"{type(error).__name__}: {error}"))
        return trials

    def _fit(
        self, model: Any, X: Any, y: Any, fit_params: Mapping[str, Any], fold: Fold, blank: Trial
    ) -> Trial:
        validation = self.rows(fold.validation)
        began = time.perf_counter()
        model = clone(model).fit(X, y, **fit_params)
        fitted = time.perf_counter()
        if hasattr(model, "predict_proba"):
            trial = replace(blank, proba=model.predict_proba(validation[0]))
        else:
            trial = replace(blank, score=self.score(model, *validation))
        return replace(trial, fit_time=fitted - began, score_time=time.perf_counter() - fitted)

    def score(self, model: Any, X: Any, y: np.ndarray, fit_params: Mapping[str, Any]) -> float:
        """A model's score on the result of `rows`, weighted as its training was."""
        weights = fit_params.get("sample_weight")
        return self.scorer(model, X, y, **({} if weights is None else {"sample_weight": weights}))


def following(fit_params: Mapping[str, Any], plan: Plan) -> dict[str, Any]:
    """The fit parameters for a plan's rows. Those with an entry for each row follow their rows."""
    followed = dict(fit_params)
    for name, value in fit_params.items():
        if _length(value) == plan.n_rows:
            followed[name] = wrap(value, name).build(plan.copying_sources())
    return followed


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)


def _outcome_key(candidate: Candidate, table: Table) -> Hashable:
    """Equal for multipliers that ask for the same rows of this fold."""
    if not isinstance(candidate.sampler, AmountSampler):
        return candidate.method
    counts = table.classes.counts
    return candidate.method, *(counts | candidate.sampler._quotas(counts)).values()
