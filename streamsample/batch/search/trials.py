"""Training on one fold: each candidate with each setting of the estimator."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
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

    proba: np.ndarray | None
    """For the validation rows, as the model gave them."""
    score: float | None
    """Set in place of `proba` for a model that has no probabilities."""
    fit_time: float
    score_time: float
    imbalance_ratio: float
    rows_changed: int
    """Rows added and rows dropped."""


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
        table, validation = Table(X, y), self.rows(fold.validation)
        done: dict[Hashable, list[Trial]] = {}
        trials = []
        for candidate in candidates:
            if (key := _outcome_key(candidate, table)) not in done:
                try:
                    # The first candidate's fits have checked each model's parameters.
                    with config_context(skip_parameter_validation=True if done else None):
                        done[key] = self._try(candidate, table, (X, y, fit_params), validation)
                except Exception as error:
                    error.add_note(
                        f"The search was trying method {candidate.method!r} at multiplier "
                        f"{candidate.multiplier:.4g} on {table.n_rows:,} training rows."
                    )
                    raise
            trials += done[key]
        return trials

    def rows(self, rows: np.ndarray) -> tuple[Any, np.ndarray, dict[str, Any]]:
        """X, y and the fit parameters for some rows."""
        plan = Plan(len(self.y), kept=rows)
        return wrap(self.X, "X").build(plan), self.y[rows], following(self.fit_params, plan)

    def _try(
        self, candidate: Candidate, table: Table, training: Any, validation: Any
    ) -> list[Trial]:
        X, y, fit_params = training
        plan, counts = Plan(table.n_rows), table.classes.counts
        if candidate.sampler is not None:
            plan = candidate.sampler._plan(table)
            X, y = candidate.sampler._build(table, plan)
            fit_params = following(fit_params, plan)
            counts = table.classes.taking(plan.sources()).counts
        changed = table.n_rows - plan.n_kept + len(plan.source)
        trials = []
        for unfitted in self.models:
            began = time.perf_counter()
            model = clone(unfitted).fit(X, y, **fit_params)
            fitted = time.perf_counter()
            proba = score = None
            if hasattr(model, "predict_proba"):
                proba = model.predict_proba(validation[0])
            else:
                score = self.score(model, *validation)
            seconds = fitted - began, time.perf_counter() - fitted
            trials.append(Trial(proba, score, *seconds, imbalance_ratio(counts), changed))
        return trials

    def score(self, model: Any, X: Any, y: np.ndarray, fit_params: Mapping[str, Any]) -> float:
        """A model's score on the result of `rows`, weighted as its training was."""
        weights = fit_params.get("sample_weight")
        return self.scorer(model, X, y, **({} if weights is None else {"sample_weight": weights}))


def following(fit_params: Mapping[str, Any], plan: Plan) -> dict[str, Any]:
    """The fit parameters for a plan's rows. Those with an entry for each row follow their rows."""
    return {
        name: wrap(value, name).build(plan.copying_sources())
        if _length(value) == plan.n_rows
        else value
        for name, value in fit_params.items()
    }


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
