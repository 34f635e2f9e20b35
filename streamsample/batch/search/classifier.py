"""The classifier that searches for its own resampling."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.model_selection import ParameterGrid, StratifiedGroupKFold
from sklearn.utils.metadata_routing import UNUSED, MethodMapping, process_routing
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from streamsample._utils.state import stored_as
from streamsample.batch.draws import as_generator
from streamsample.batch.estimators import cloned, decisions, is_routing, probabilities, train
from streamsample.batch.meta import AroundOneModel, estimator_has
from streamsample.batch.samples import resampled
from streamsample.batch.search.candidates import METHODS, MULTIPLIERS, list_candidates
from streamsample.batch.search.checks import check_folds, check_known, check_model
from streamsample.batch.search.folds import Fold, make_folds
from streamsample.batch.search.race import Race
from streamsample.batch.search.results import plot_results, tabulate
from streamsample.batch.search.scoring import (
    AveragePrecision,
    FoldScorer,
    make_scorer,
    taking_weights,
)
from streamsample.batch.search.trials import Trainer
from streamsample.batch.training import check_data, weighted_rows, weights_as_params


@stored_as("batch.resampling_search_cv")
class ResamplingSearchCV(AroundOneModel):
    """A classifier that chooses how to resample, and how much, by cross-validation.

    It is the CV-search of Burnaev, Erofeev and Papanov (2015, "Influence of resampling on accuracy
    of imbalanced classification"). Only training folds are resampled. The best candidate is fitted
    again on all rows, and ties go to less resampling. `predict` is its own decision, while
    `predict_proba` is calibrated to the original mix, so the two can disagree.

    A candidate whose rows the estimator refuses, as when too few are left, scores NaN, with a
    warning. The search holds 8 bytes for each validation row, class, candidate and setting.

    Parameters
    ----------
    estimator : classifier
        Any scikit-learn classifier or pipeline. It is cloned, never fitted itself.
    param_grid : dict or list of dicts, optional
        Values of the estimator's own parameters, each tried with every candidate.
    methods : list
        Of ``"none"``, ``"under"``, ``"over"``, ``"smote"`` and samplers such as
        ``SMOTE(k_neighbors=3)``. A sampler that takes no amount is one candidate. So is any other
        object with ``fit_resample``, or a function of X and y that returns both.
    multipliers : list
        What to divide the imbalance ratio by. ``"balance"`` equalises the classes, and so does
        any number from the ratio up: these are tried once.
    cv : int, splitter or list of splits
        A number gives shuffled, stratified folds, which keep any `groups` together. There are
        fewer, with a warning, if a class has fewer rows.
    scoring : str or callable
        A scikit-learn scorer. The default is the average precision of the rare class, whatever
        its label; with more classes, the mean for all but the largest.
    racing : bool or "auto"
        Stop scoring the candidates that fall behind, from the second fold on. "auto" does so unless
        the scorer judges `predict`, since a few folds say too little about that.
    n_jobs : int, optional
        Processes to train in. The result does not depend on it.
    random_state : int, Generator or RandomState, optional
        The seed of the folds, and of samplers that have none. The estimator keeps its own.
    progress : bool, optional
        Whether to show a progress bar. By default, on a terminal or in a notebook.

    Attributes
    ----------
    best_method_ : str
        The method's name, or the ``repr`` of a sampler given in `methods`.
    best_multiplier_ : float
        1 for a method that takes no amount, and the imbalance ratio of y for ``"balance"``.
    best_params_ : dict
        The best setting from `param_grid`.
    best_score_ : float
        The winner's mean score. It is the best of many on the same folds, so it flatters.
    best_index_ : int
        The winner's place in `cv_results_`.
    best_estimator_ : classifier
        Fitted on all rows, resampled. Its own probabilities are not corrected.
    best_sampler_ : sampler or None
        The fitted sampler that gave those rows. A pickle leaves out its row positions.
    cv_results_ : dict
        Columns for a data frame, with a row for each candidate and setting. Where ``cut_short``
        is true, only ``n_folds`` folds were scored, and the mean is an estimate. If a sampler
        does not say where its rows come from, ``rows_changed`` takes all as dropped and added.
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.
    n_splits_ : int
        The number of folds.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = make_classification(200, weights=[0.8, 0.2], flip_y=0, random_state=0)
    >>> search = ResamplingSearchCV(GaussianNB(), methods=["none", "smote"], random_state=0)
    >>> search.fit(X, y).cv_results_["multiplier"].tolist()
    [1.0, 1.25, 1.5, 2.0, 3.0, 4.0]
    >>> round(float(search.predict_proba(X)[:, 1].mean()), 1)
    0.2
    """

    # The splitter asks for the groups, if it takes any.
    __metadata_request__fit: ClassVar = {"groups": UNUSED}

    def __init__(
        self,
        estimator: Any,
        param_grid: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        *,
        methods: Sequence[Any] = METHODS,
        multipliers: Sequence[Any] = MULTIPLIERS,
        cv: Any = 10,
        scoring: Any = "average_precision",
        racing: bool | Literal["auto"] = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        progress: bool | None = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.methods = methods
        self.multipliers = multipliers
        self.cv = cv
        self.scoring = scoring
        self.racing = racing
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **fit_params: Any
    ) -> Self:
        """Score every candidate, then fit the best on all rows.

        Parameters
        ----------
        X : array, sparse matrix, data frame or list
            The rows. The estimator gets them in the same container.
        y : array, series or list
            A label for each row.
        sample_weight : array, optional
            A weight for each row, for the estimator and for the scores.
        groups : array, optional
            A group for each row, for the splitter.
        **fit_params
            For the estimator's ``fit``. They follow their rows as in `Resampled`.
        """
        y, classes = check_data(X, y, groups=groups, sample_weight=sample_weight)
        fit_params |= weights_as_params(sample_weight)
        fit_params, score_params, split_params = self._route(groups, fit_params)
        is_weighted = weighted_rows(fit_params, y)
        counts = classes.taking(np.flatnonzero(is_weighted)).counts
        seed = int(as_generator(self.random_state).integers(2**32))
        candidates = list_candidates(self.methods, self.multipliers, counts, seed)
        settings = list(ParameterGrid(self.param_grid or {}))
        models = [cloned(self.estimator).set_params(**cloned(row)) for row in settings]
        scorer = make_scorer(self.scoring, self.estimator, int(np.argmax(list(counts.values()))))
        by_precision = isinstance(scorer, AveragePrecision)
        for model in models:
            check_model(model, by_precision, len(counts))
        folds = make_folds(self.cv, X, y, classes, seed, split_params)
        folds = [Fold(rows[is_weighted[rows]], validation) for rows, validation in folds]
        check_folds(folds, classes, Fold._fields if by_precision else ("training",))

        on_folds = taking_weights(scorer) if "sample_weight" in score_params else scorer
        fold_scorer = FoldScorer(Trainer(models, X, y, on_folds, fit_params, score_params), folds)
        race = Race(fold_scorer, candidates, self.racing)
        race.run(self.n_jobs, self.progress)
        trials = race.trials
        results = tabulate(candidates, settings, trials, race.scores)
        index = int(results["rank_test_score"].argmin())
        best = candidates[index // len(settings)]
        setting = index % len(settings)
        steps = [] if best.sampler is None else [best.sampler]
        model = train(models[setting], *resampled(steps, X, y, fit_params))
        calibration = fold_scorer.calibration(trials[index])

        self._keep_columns(X, model)
        self.best_estimator_ = model
        self.best_sampler_ = best.sampler
        self.best_method_ = best.method
        self.best_multiplier_ = best.multiplier
        self.best_params_ = settings[setting]
        self.best_index_ = index
        self.best_score_ = float(results["mean_test_score"][index])
        self.cv_results_ = results
        self.classes_ = fold_scorer.classes
        self.n_splits_ = len(folds)
        self._calibration = calibration
        self._scorer = scorer
        self._decides_by_proba = False
        return self

    @estimator_has("predict_proba", "best_estimator_")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability in the original mix, whatever mix the model was trained on."""
        self._check_columns(X)
        proba = probabilities(self.best_estimator_, X, self.classes_)
        return proba if self._calibration is None else self._calibration.apply(proba)

    @estimator_has("decision_function", "best_estimator_")
    def decision_function(self, X: Any) -> np.ndarray:
        """The best estimator's own scores. They are not corrected."""
        self._check_columns(X)
        return self.best_estimator_.decision_function(X)

    def predict(self, X: Any) -> np.ndarray:
        """The best estimator's own decision, which is what a scorer of labels has judged.

        It favours the classes that resampling has raised, so it need not be the likeliest class
        of `predict_proba`.
        """
        self._check_columns(X)
        if self._decides_by_proba:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        return decisions(self.best_estimator_, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score on new rows, by `scoring`."""
        check_is_fitted(self)
        check_consistent_length(X, y, sample_weight)
        check_known(y, self.classes_)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._scorer(self, X, y, **weights)

    def plot(self, ax: Any = None) -> Any:
        """Draw each method's score against the imbalance ratio that it left. Needs matplotlib.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure. It is returned.
        """
        check_is_fitted(self)
        name = self.scoring.replace("_", " ") if isinstance(self.scoring, str) else "score"
        return plot_results(self.cv_results_, f"cross-validated {name}", ax)

    def get_metadata_routing(self) -> Any:
        to_scorer = MethodMapping().add(caller="fit", callee="score")
        to_splitter = MethodMapping().add(caller="fit", callee="split")
        splitter = self.cv if hasattr(self.cv, "split") else StratifiedGroupKFold()
        router = super().get_metadata_routing()
        router.add(scorer=make_scorer(self.scoring, self.estimator), method_mapping=to_scorer)
        return router.add(splitter=splitter, method_mapping=to_splitter)

    def _model(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    def _route(self, groups: Any, params: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        """The parameters for the estimator, the scorer and the splitter."""
        grouped = {} if groups is None else {"groups": groups}
        if is_routing():
            routes = process_routing(self, "fit", **params, **grouped)
            return routes.estimator.fit, routes.scorer.score, routes.splitter.split
        weights = params.get("sample_weight")
        return params, {} if weights is None else {"sample_weight": weights}, grouped
