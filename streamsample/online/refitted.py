"""A scikit-learn classifier that is fitted again and again on a reservoir.

By default a fit is due once the classes have grown by a twentieth on average, and 100 events have
come. With n a class's events at the last fit, as they have faded, and s = max(n, 20), that is

    sum over the classes of (new events / s) >= 0.05 * sum over the classes of (n / s)

A fit takes its sample at once, but takes over only after a quarter as many events again as it was
waited for. A service uses that time to run it in the background. As the moment is a count of
events, no result depends on how long a fit takes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

import numpy as np
from river import base

from streamsample._utils.checks import check_number
from streamsample._utils.seeds import seeded_random
from streamsample._utils.state import stored_as
from streamsample._utils.warnings import warn
from streamsample.core.codes import factorize
from streamsample.core.labels import Label
from streamsample.core.reservoir import FADED, HalfLife, Reservoir
from streamsample.core.sampler import StreamSampler
from streamsample.online.calibrator import importance_weight, normalised
from streamsample.online.columns import Features
from streamsample.online.fit import Fit, PendingFit, can_fit
from streamsample.online.lookahead import Lookahead

GROWTH = 0.05  # a tenth saves two fits in five, and loses 0.003 of average precision
FEW_EVENTS = 20.0  # s above, so that a stray label does not make a fit due
LEAST_GAP = 100  # events
LAG = 0.25  # costs about 0.002 of average precision

_CLASS_WEIGHTS = {
    "auto_class_weights",
    "class_weight",
    "class_weights",
    "is_unbalance",
    "scale_pos_weight",
    "unbalance",
    "unbalanced_sets",
}

Proba = dict[Label, float]


@stored_as("refitted")
class Refitted(base.Classifier):
    """Keeps a balanced `Reservoir`, and fits a scikit-learn classifier on it again and again.

    It takes raw events: numbers, text, ids and missing values need no scaler or encoder. Its
    probabilities are for the real stream. Until the first fit, they are the classes' shares.

    Parameters
    ----------
    estimator
        A scikit-learn classifier with ``predict_proba``, such as LightGBM's, XGBoost's or
        CatBoost's. Each fit is of a clone. By default, scikit-learn's histogram boosting.
    size
        The most rows to keep and to fit on.
    seed
        Makes the sample and the fits repeatable.
    every
        Fit after this many learned events. By default, when the classes have grown by a twentieth.
    half_life
        How soon old events fade; see `Reservoir`.

    Attributes
    ----------
    fitted
        The `Fit` that answers now, with its estimator and columns, or None before the first.
    reservoir
        The `Reservoir`.
    n_fits, n_failures
        How many fits have taken over, and how many have failed. A failure leaves the last fit in
        place, gives a `RuntimeWarning`, and is described in `last_failure`.
    sampler
        A `StreamSampler` that only counts the stream.

    Examples
    --------
    >>> model = Refitted(seed=1, every=1_000)
    >>> for i in range(1_300):
    ...     shop = f"shop {i % 50}"
    ...     model.learn_one({"shop": shop, "amount": i % 7 or None}, shop == "shop 3")
    >>> model.predict_one({"shop": "shop 3"}), model.predict_one({"shop": "a new one"})
    (True, False)
    >>> model.fitted.columns
    ['amount', 'shop: share of True', 'shop: frequency']
    """

    _takes_outliers = True

    def __init__(
        self,
        estimator: Any = None,
        size: int = 10_000,
        seed: int | None = None,
        *,
        every: int | None = None,
        half_life: HalfLife = "auto",
    ) -> None:
        if estimator is not None:
            _check_estimator(estimator)
        check_number(size, "size", at_least=10, whole=True)
        if every is not None:
            check_number(every, "every", whole=True)
        self.estimator = estimator
        self.size = size
        self.seed = seed
        self.every = every
        self.half_life = half_life
        self.reservoir = Reservoir(size, seed=seed, half_life=half_life)
        self.sampler = StreamSampler(seed=0)
        self.fitted: Fit | None = None
        self.n_fits = 0
        self.n_failures = 0
        self.last_failure: str | None = None
        self.pending: PendingFit | None = None
        self.until_takeover = 0  # learned events, while a fit is pending
        self._rng = seeded_random(seed, "fits")
        self._totals: Proba = {}  # each class's events, faded as of the last sample
        self._scales: Proba = {}  # s above
        self._n_new = 0
        self._growth_left = 0.0
        self._rows_fitted: Counter[Label] = Counter()
        self._lookahead = Lookahead()

    def learn_one(
        self, x: Features, y: Label, rate: float = 1.0, *, w: float = 1.0, **kwargs: Any
    ) -> None:
        """Offer an event to the reservoir, and fit if that is due. The rest is `Calibrated`'s."""
        if type(x) is not dict:
            x = _as_dict(x)
        y = self.sampler.class_of(y)
        weight = 1.0 if rate == 1.0 and w == 1.0 else importance_weight(rate, w)
        self.sampler.observe(y)
        self.reservoir.add(x, y, weight)
        if weight:
            self._totals[y] = self._totals.get(y, 0.0) + weight
        self._growth_left -= weight / self._scales.get(y, FEW_EVENTS)
        self._n_new += 1
        if self.pending:
            self.until_takeover -= 1
            if not self.until_takeover:
                self._take_over()
        if self.every:
            is_due = self._n_new >= self.every
        else:
            is_due = self._growth_left <= 0.0 and self._n_new >= LEAST_GAP
        if is_due and not self.pending and not self._begin_fit():
            # There are too few rare events, so wait for another.
            self._scales = {max(self._totals, key=self._totals.__getitem__, default=None): inf}
            self._growth_left = 1e-9
            self._n_new = 0

    def refit(self) -> None:
        """Fit on the reservoir now, as at the end of a history, and answer with that fit."""
        if not self._begin_fit():
            raise ValueError("a fit needs two classes with three events each")
        self._take_over()

    def _begin_fit(self) -> bool:
        """Take the sample for a fit, if there is enough of it."""
        sample = _, labels, weights = self.reservoir.sample()
        if not (len(labels) and can_fit(labels)):
            return False
        self.pending = PendingFit(self.estimator, sample, self._rng.getrandbits(31))
        self.until_takeover = max(int(LAG * self._n_new), 1)
        self._n_new = 0
        classes, codes = factorize(labels)
        totals = dict(zip(classes, np.bincount(codes, weights).tolist(), strict=True))
        self._totals = {y: totals.get(y, FADED) for y in self._totals}
        self._scales = {y: max(total, FEW_EVENTS) for y, total in totals.items()}
        self._growth_left = GROWTH * sum(totals[y] / s for y, s in self._scales.items())
        return True

    def _take_over(self) -> None:
        assert self.pending
        outcome = self.pending.run()
        self.pending = None
        if isinstance(outcome, Fit):
            self.fitted = outcome
            self.n_fits += 1
            self._rows_fitted.update(dict(zip(outcome.classes, outcome.rows, strict=True)))
        else:
            self.n_failures += 1
            self.last_failure = outcome
            kept = "the last one" if self.fitted else "the classes' shares"
            warn(f"A fit has failed, so Refitted goes on with {kept}: {outcome}", RuntimeWarning)

    def predict_proba_one(self, x: Features, **kwargs: Any) -> Proba:
        """The probability of each class in the real stream."""
        if type(x) is not dict:
            x = _as_dict(x)
        fit = self.fitted
        if fit is None:
            return normalised(self._totals)
        proba = dict(zip(fit.classes, self._lookahead.answer(fit, x), strict=False))
        if len(proba) == len(self._totals):
            return proba
        shares = normalised(self._totals)  # a class that is too new for the fit gets its share
        fitted_share = sum(map(shares.__getitem__, proba))
        return shares | {y: p * fitted_share for y, p in proba.items()}

    def predict_balanced_one(self, x: Features, **kwargs: Any) -> Label:
        """The likeliest class once the probabilities are moved to equal shares."""
        return self.predict_both_one(x)[0]

    def predict_both_one(self, x: Features, **kwargs: Any) -> tuple[Label, Proba]:
        """The balanced decision and the real-stream probabilities, from one scoring."""
        proba = self.predict_proba_one(x)
        if self.fitted is None:
            return max(proba, key=proba.__getitem__, default=None), proba
        decision, most = None, -1.0
        for y in self.fitted.classes:
            if (balanced := proba[y] / max(self._totals[y], 1.0)) > most:
                decision, most = y, balanced
        return decision, proba

    # The rest is for the loop, `compare` and `Thresholded`, and is not in the reference.

    def expect(self, events: Sequence[Features], purpose: str) -> None:
        self._lookahead.expect(events, purpose)

    def ask(self, x: Features, kwargs: dict[str, Any]) -> Proba:
        return self.predict_proba_one(x)

    def real_proba(self, scoring: Proba) -> Proba:
        return scoring

    def publish(self, x: Features, scoring: Proba) -> Proba:
        return scoring

    def take_rise(self, label: Label) -> float:
        return 0.0

    def _updates(self) -> Counter[Label]:
        return self._rows_fitted.copy()

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"every"}

    @property
    def _multiclass(self) -> bool:
        return True

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from sklearn.tree import DecisionTreeClassifier

        yield {"estimator": DecisionTreeClassifier(max_depth=3), "seed": 42}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lookahead"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lookahead=Lookahead())


def _check_estimator(estimator: Any) -> None:
    methods = ("fit", "predict_proba", "get_params")
    if isinstance(estimator, type) or not all(hasattr(estimator, name) for name in methods):
        raise TypeError(
            f"estimator must be a scikit-learn classifier with predict_proba, got {estimator!r:.80}"
        )
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] in _CLASS_WEIGHTS and value is not None:
            is_neutral = name.endswith("scale_pos_weight") and value == 1
            if not (is_neutral or value is False):
                raise ValueError(
                    f"the estimator's {name}={value!r:.80} would make the probabilities wrong; "
                    "leave it unset, as Refitted balances the classes itself"
                )


def _as_dict(x: Any) -> dict[Any, Any]:
    if not hasattr(x, "keys"):
        raise TypeError(f"Refitted takes a dict of features, got {x!r:.80}")
    return dict(x)
