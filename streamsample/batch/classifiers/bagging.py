"""Bagging, with a resample for each member."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import count, islice
from math import exp
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.batch.classifiers.ensemble import Ensemble, Rows, Training
from streamsample.batch.classifiers.forest import as_random_forest
from streamsample.batch.classifiers.out_of_bag import OutOfBag
from streamsample.batch.classifiers.positions import packed, unpacked
from streamsample.batch.containers import wrap
from streamsample.batch.estimators import decisions, probabilities
from streamsample.batch.jobs import in_parallel
from streamsample.batch.plan import Plan, no_rows
from streamsample.batch.samples import Part, Sample, Samples, traced
from streamsample.batch.table import Table
from streamsample.batch.training import weighted_rows, weights_as_params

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
        Any object with ``fit_resample``, or a function of X and y that returns both. Those of a
        list are applied in turn. None resamples nothing.
    estimator : classifier, optional
        The member. By default a random forest's tree: full, and choosing each split among the
        square root of the number of features.
    n_estimators : int
        How many members.
    bootstrap : bool or "auto"
        Draw each class of a resample again, with replacement, so that the members differ more.
        "auto" does so unless `oob_score` is set, or one of our samplers leaves out more rows at
        random than a bootstrap would.
    oob_score : bool or callable
        Have each member set a random third of each class aside before it resamples, and predict
        for those rows. A function of y and the decisions replaces the accuracy in `oob_score_`.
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
    oob_decision_function_ : ndarray
        With `oob_score`, each training row's probabilities, by the members that set it aside.
    oob_score_ : float
        The score of the decisions that follow from those. It is not weighted.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from streamsample.batch import RandomUnderSampler
    >>> X, y = make_classification(200, weights=[0.9], flip_y=0, random_state=0)
    >>> forest = ResampledBagging(RandomUnderSampler(), n_estimators=20, random_state=0).fit(X, y)
    >>> float(forest.predict(X)[y == 1].mean())  # the recall
    1.0
    """

    _default_tree: ClassVar = {"max_features": "sqrt"}

    def __init__(
        self,
        sampler: Any,
        estimator: Any = None,
        *,
        n_estimators: int = 100,
        bootstrap: bool | Literal["auto"] = "auto",
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.sampler = sampler
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Train the members. Weights and other parameters follow their rows, as in `Resampled`."""
        self._check_parameters()
        training = Training(self._estimator(), X, y, sample_weight)
        fit_params = self._routed(fit_params | weights_as_params(sample_weight))
        table = Table(X, training.y)
        is_weighted = weighted_rows(fit_params, training.y)
        out_of_bag = OutOfBag(table, is_weighted, self.n_estimators) if self.oob_score else None
        bags = islice(self._bags(table, is_weighted, training, out_of_bag), self.n_estimators)
        jobs = (delayed(_train_member)(training, *bag, fit_params) for bag in bags)
        members, sources = [], []
        for trained in self._parallel(training.rows)(jobs):
            members.append(trained.member)
            sources.append(trained.sources)
            if out_of_bag:
                out_of_bag.add(trained.aside, trained.proba_aside)
        estimates = self._estimates(out_of_bag, training) if out_of_bag else None

        self._keep(members, X, training)
        self._sources = sources
        if estimates:
            self.oob_decision_function_, self.oob_score_ = estimates
        elif hasattr(self, "oob_score_"):
            del self.oob_decision_function_, self.oob_score_
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The mean of the members' probabilities, or else of their votes, in the resampled mix."""
        rows = self._rows(X)
        jobs = (delayed(_answer)(member, rows, self.classes_) for member in self.estimators_)
        return reduce(np.add, self._parallel(rows)(jobs)) / len(self.estimators_)

    def to_random_forest(self) -> RandomForestClassifier:
        """The fitted trees as scikit-learn's own forest, which SHAP explains and ONNX converts.

        It predicts as this does. Fitted again, it would be a forest without resampling.
        """
        check_is_fitted(self)
        return as_random_forest(self)

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """Each member's rows, as sorted positions in X. A new row counts as its source.

        The list is made at each access, so read it once.
        """
        check_is_fitted(self)
        if not hasattr(self, "_sources"):
            raise AttributeError(
                "a pickle or a copy leaves out the members' rows: read them after fit"
            )
        if any(sources is None for sources in self._sources):
            raise AttributeError("the members' rows need a sampler with sample_indices_")
        return list(map(unpacked, self._sources))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_sources"}

    def _check_parameters(self) -> None:
        check_number(self.n_estimators, "n_estimators", whole=True)
        if self.bootstrap not in (True, False, "auto"):
            raise ValueError(f"bootstrap must be True, False or 'auto', got {self.bootstrap!r}")
        if self.oob_score not in (True, False) and not callable(self.oob_score):
            raise ValueError(f"oob_score must be True, False or a metric, got {self.oob_score!r}")

    def _bags(
        self, table: Table, is_weighted: np.ndarray, training: Training, out_of_bag: OutOfBag | None
    ) -> Iterator[tuple[Sample, np.ndarray, int]]:
        """For each member: its resample, the rows that it sets aside, and its seed."""
        samples = Samples(self.sampler, self.random_state)
        if out_of_bag:
            draws = out_of_bag.draws(samples)
        else:
            part = Part(table, is_weighted)
            draws = ((samples.draw(part), no_rows()) for _ in count())
        bootstrap = self.bootstrap
        for sample, aside in draws:
            if bootstrap == "auto":
                bootstrap = not out_of_bag and not _differs_enough(
                    sample, samples, is_weighted.sum()
                )
            if bootstrap:
                sample = _bootstrapped(sample, training.codes_of(sample), samples.rng)
            yield sample, aside, samples.new_seed()

    def _estimates(self, out_of_bag: OutOfBag, training: Training) -> tuple[np.ndarray, float]:
        proba = out_of_bag.probabilities()
        metric = self.oob_score if callable(self.oob_score) else accuracy_score
        return proba, metric(training.y, training.classes[proba.argmax(axis=1)])

    def _parallel(self, rows: Rows) -> Parallel:
        # Trees let go of Python's lock, and threads need no copy of the rows.
        return in_parallel(self.n_jobs, prefer="threads" if rows.is_for_trees else None)


class Trained(NamedTuple):
    member: Any
    sources: Any
    aside: np.ndarray
    proba_aside: Any


def _train_member(
    training: Training, sample: Sample, aside: np.ndarray, seed: int, fit_params: Mapping[str, Any]
) -> Trained:
    member = training.fit(sample, seed, fit_params)
    sources = None if sample.sources is None else packed(sample.sources)
    proba = _answer(member, training.rows.taking(aside), training.classes) if len(aside) else None
    return Trained(member, sources, aside, proba)


def _differs_enough(sample: Sample, samples: Samples, n_rows: int) -> bool:
    """Whether the samplers leave out more rows at random than a bootstrap would."""
    if sample.sources is None or not samples.drop_at_random:
        return False
    return len(np.unique(sample.sources)) / n_rows <= IN_A_BOOTSTRAP


def _bootstrapped(sample: Sample, codes: np.ndarray, rng: np.random.Generator) -> Sample:
    members = (np.flatnonzero(codes == code) for code in np.unique(codes))
    chosen = np.concatenate([rng.choice(rows, len(rows)) for rows in members])
    X = None if sample.X is None else wrap(sample.X, "X").build(Plan.copying(len(codes), chosen))
    return Sample(X, sample.y[chosen], traced(chosen, sample.sources))


def _answer(member: Any, rows: Rows, classes: np.ndarray) -> np.ndarray:
    if hasattr(member, "predict_proba"):
        return probabilities(member, rows.X, classes, **rows.options)
    return (decisions(member, rows.X)[:, None] == classes).astype(float)
