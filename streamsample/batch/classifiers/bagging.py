"""Bagging, with a resample for each member."""

from collections.abc import Iterator
from functools import reduce
from math import exp
from typing import Any, Literal, Self

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.batch.classifiers.ensemble import Ensemble, Rows, Training, default_tree
from streamsample.batch.classifiers.samples import Sample, Samples
from streamsample.batch.containers import wrap
from streamsample.batch.plan import Plan, no_rows
from streamsample.batch.table import Table
from streamsample.batch.training import routed

IN_A_BOOTSTRAP = 1 - exp(-1)  # the share of the rows


@stored_as("batch.resampled_bagging")
class ResampledBagging(Ensemble):
    """An ensemble in which each member trains on a resample of its own.

    With `RandomUnderSampler` and the default trees, it is the balanced random forest of Chen, Liaw
    and Breiman (2004). Its decisions and probabilities hold for the resampled mix;
    ``CalibratedClassifierCV(model)`` gives those for the real one.

    Parameters
    ----------
    sampler : sampler, list of samplers or None
        Any from `streamsample.batch`. Those of a list are applied in turn. None resamples nothing.
    estimator : classifier, optional
        The member. By default a random forest's tree: full, and choosing each split among the
        square root of the number of features.
    n_estimators : int
        How many members.
    bootstrap : bool or "auto"
        Draw each class of a resample again, with replacement, so that the members differ more.
        "auto" does so unless the sampler leaves out more rows at random than a bootstrap would.
    n_jobs : int, optional
        How many members train, or predict, at once. The result does not depend on it.
    random_state : int, Generator or RandomState, optional
        The seed of the resamples and of the members. By default the sampler's.

    Attributes
    ----------
    estimators_ : list
        The fitted members.
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from streamsample.batch import RandomUnderSampler
    >>> X, y = make_classification(200, weights=[0.9], flip_y=0, random_state=0)
    >>> forest = ResampledBagging(RandomUnderSampler(), n_estimators=20, random_state=0).fit(X, y)
    >>> float(forest.predict(X)[y == 1].mean())  # the recall
    1.0
    """

    def __init__(
        self,
        sampler: Any,
        estimator: Any = None,
        *,
        n_estimators: int = 100,
        bootstrap: bool | Literal["auto"] = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.sampler = sampler
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.bootstrap = bootstrap
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Train the members. Parameters with an entry for each row follow their rows."""
        check_number(self.n_estimators, "n_estimators", whole=True)
        training = Training(self._member(), X, y, fit_params)
        samples = Samples(self.sampler, Table(X, training.y), self.random_state)
        fit_params = routed(self, fit_params)
        fit = delayed(training.fit)
        jobs = (fit(*draw, fit_params) for draw in self._draws(samples, training.codes))
        self._keep(list(self._parallel(training.rows)(jobs)), X, training)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The mean of the members' probabilities, or else of their votes, in the resampled mix."""
        rows = self._rows(X)
        jobs = (delayed(_answer)(member, rows, self.classes_) for member in self.estimators_)
        return reduce(np.add, self._parallel(rows)(jobs)) / len(self.estimators_)

    def _member(self) -> Any:
        return default_tree(max_features="sqrt") if self.estimator is None else self.estimator

    def _draws(self, samples: Samples, codes: np.ndarray) -> Iterator[tuple[Sample, int]]:
        if self.bootstrap not in (True, False, "auto"):
            raise ValueError(f"bootstrap must be True, False or 'auto', got {self.bootstrap!r}")
        bootstrap = self.bootstrap
        for _ in range(self.n_estimators):
            sample = samples.draw()
            if bootstrap == "auto":
                share = len(np.unique(sample.sources)) / len(codes)
                bootstrap = share > IN_A_BOOTSTRAP or not samples.drop_at_random
            if bootstrap:
                sample = _bootstrapped(sample, codes[sample.sources], samples.rng)
            yield sample, int(samples.rng.integers(2**31))

    def _parallel(self, rows: Rows) -> Parallel:
        # Trees let go of Python's lock, and threads need no copy of the rows.
        prefer = "threads" if rows.is_for_trees else None
        return Parallel(self.n_jobs, prefer=prefer, return_as="generator")


def _bootstrapped(sample: Sample, codes: np.ndarray, rng: np.random.Generator) -> Sample:
    members = (np.flatnonzero(codes == code) for code in np.unique(codes))
    chosen = np.concatenate([rng.choice(rows, len(rows)) for rows in members])
    X = None if sample.X is None else wrap(sample.X, "X").build(Plan(len(codes), no_rows(), chosen))
    return Sample(sample.sources[chosen], X)


def _answer(member: Any, rows: Rows, classes: np.ndarray) -> np.ndarray:
    if not hasattr(member, "predict_proba"):
        return (member.predict(rows.X)[:, None] == classes).astype(float)
    own = member.predict_proba(rows.X, **rows.options)
    if own.shape[1] == len(classes):
        return own
    proba = np.zeros((len(own), len(classes)))  # its sampler has dropped a class
    proba[:, np.searchsorted(classes, member.classes_)] = own
    return proba
