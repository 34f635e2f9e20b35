"""AdaBoost (SAMME; Zhu, Zou, Rosset and Hastie 2009), with a new resample in each round.

Each row has a weight w. A member trains on a resample whose rows carry their sources' weights, and
is then judged on all the original rows. With K classes and its weighted error e,

    its vote = learning_rate (log((1 - e) / e) + log(K - 1))
    w = w exp(its vote), for each row that it got wrong

The weights start at the resampled mix: a class's rows together weigh its share of the resample. In
the papers they start equal, and the errors on the common class then undo the resampling. A row in a
resample stands for size / resampled size rows of its class, and is weighted by that.

If a sampler does not tell its rows' sources, the members so far are asked about those rows. That
gives each its w by the second equation, within the weight of its class.
"""

from math import log
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.utils.validation import check_non_negative, has_fit_parameter

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.batch.classifiers.ensemble import Ensemble, Rows, Training
from streamsample.batch.estimators import decisions, last_step
from streamsample.batch.samples import Part, Sample, Samples
from streamsample.batch.table import Table
from streamsample.batch.training import weighted_rows, weights_as_params


@stored_as("batch.resampled_boosting")
class ResampledBoosting(Ensemble):
    """Boosting in which each round trains on a resample of its own.

    With `RandomUnderSampler` it is RUSBoost (Seiffert, Khoshgoftaar, Van Hulse and Napolitano
    2010), and with `SMOTE` it is SMOTEBoost (Chawla, Lazarevic, Hall and Bowyer 2003). With
    `EvolutionaryUnderSampler` it is EUSBoost (Galar, Fernández, Barrenechea and Herrera 2013),
    without that paper's term for the diversity of the resamples.

    Its decisions hold for the resampled mix; ``CalibratedClassifierCV(model)`` gives decisions and
    probabilities for the real one.

    Parameters
    ----------
    sampler : sampler, list of samplers or None
        Any object with ``fit_resample``, or a function of X and y that returns both. Those of a
        list are applied in turn. None resamples nothing.
    estimator : classifier, optional
        The member, whose ``fit`` must take ``sample_weight``. By default a tree with one split.
    n_estimators : int
        How many rounds. One whose member is no better than chance adds none.
    learning_rate : float
        Scales each member's vote, and so how far it moves the rows' weights.
    random_state : int, Generator or RandomState, optional
        The seed of the resamples and of the members. By default the sampler's.

    Attributes
    ----------
    estimators_ : list
        The fitted members.
    estimator_weights_ : ndarray
        Their votes.
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from streamsample.batch import RandomUnderSampler
    >>> X, y = make_classification(200, weights=[0.9], flip_y=0, random_state=0)
    >>> rusboost = ResampledBoosting(RandomUnderSampler(), random_state=0).fit(X, y)
    >>> float(rusboost.predict(X)[y == 1].mean())  # the recall
    1.0
    """

    _default_tree: ClassVar = {"max_depth": 1}

    def __init__(
        self,
        sampler: Any,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.sampler = sampler
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Train the members in turn. A ``sample_weight`` scales the rows' first weights."""
        check_number(self.n_estimators, "n_estimators", whole=True)
        check_number(self.learning_rate, "learning_rate")
        training = Training(self._estimator(), X, y, sample_weight)
        _, classifier = last_step(training.estimator)
        if not has_fit_parameter(classifier, "sample_weight"):
            name = type(classifier).__name__
            raise TypeError(f"boosting weights the rows, but {name}.fit takes no sample_weight")
        fit_params = self._routed(fit_params | weights_as_params(sample_weight))
        members, votes = self._boost(Table(X, training.y), training, fit_params)
        if not members:
            raise ValueError("no member was better than chance; try a stronger estimator")
        self._keep(members, X, training)
        self.estimator_weights_ = np.array(votes)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's share of the votes. With two classes, the second's less the first's."""
        shares = self._shares(X)
        return shares[:, 1] - shares[:, 0] if len(self.classes_) == 2 else shares

    def predict_proba(self, X: Any) -> np.ndarray:
        """The softmax of the votes. It ranks rows, but stays near even odds, as AdaBoost's does."""
        return softmax(self._shares(X) * len(self.classes_), axis=1)

    def _boost(
        self, table: Table, training: Training, fit_params: dict[str, Any]
    ) -> tuple[list[Any], list[float]]:
        samples = Samples(self.sampler, self.random_state)
        codes = training.codes
        part = Part(table, weighted_rows(fit_params, training.y))
        sizes = np.bincount(codes[part.rows])
        weights = fit_params.get("sample_weight", np.ones(len(codes)))
        check_non_negative(weights, "sample_weight")
        members: list[Any] = []
        votes: list[float] = []
        for turn in range(self.n_estimators):
            sample = samples.draw(part)
            drawn = training.codes_of(sample)
            rates = np.bincount(drawn, minlength=len(sizes)) / sizes
            if turn == 0:
                weights = weights * rates[codes]
            weights /= weights.sum()
            if sample.sources is None:
                shares = _shares_by_errors(sample, training, weights, members, votes)
            else:
                shares = weights[sample.sources] / rates[drawn]
            # They average 1, as a penalty such as logistic regression's is meant for that.
            own = shares * len(drawn)
            member = training.fit(sample, samples.new_seed(), fit_params, sample_weight=own)

            is_wrong = _decide(member, training.rows) != training.y
            error = max(weights[is_wrong].sum(), 0.5 / len(codes))  # none is less than half a row
            if error < 1 - 1 / len(sizes):
                members.append(member)
                votes.append(self.learning_rate * log((1 - error) / error * (len(sizes) - 1)))
                weights[~is_wrong] *= np.exp(-votes[-1] * is_wrong.any())
        return members, votes

    def _shares(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        votes = zip(self.estimators_, self.estimator_weights_, strict=True)
        total: Any = sum(
            vote * (_decide(member, rows)[:, None] == self.classes_) for member, vote in votes
        )
        return total / self.estimator_weights_.sum()


def _decide(member: Any, rows: Rows) -> np.ndarray:
    return decisions(member, rows.X, **rows.options)


def _shares_by_errors(
    sample: Sample, training: Training, weights: np.ndarray, members: list[Any], votes: list[float]
) -> np.ndarray:
    """Each class's part of the `weights`, shared among its rows in a sample that has no sources."""
    rows = training.rows_of(sample)
    votes_against = np.zeros(len(sample.y))
    for member, vote in zip(members, votes, strict=True):
        votes_against += vote * (_decide(member, rows) != sample.y)
    drawn = training.codes_of(sample)
    shares = np.zeros(len(drawn))
    for code in np.unique(drawn):
        class_weight = weights[training.codes == code].sum()
        shares[drawn == code] = class_weight * softmax(votes_against[drawn == code])
    return shares
