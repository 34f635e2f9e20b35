"""Under-sampling that spends a class's acceptance rate on the events that the model finds hard.

This is local case-control sampling (Fithian and Hastie 2014, "Local case-control sampling:
efficient subsampling in imbalanced data sets"), with the model as its own pilot. An event of class
y, for which the model gives p = P(y | x), is kept with the chance

    rate * min(hardness / usual hardness, max_scored),   hardness = (1 - p + e) / (p + e)

where the rate is `RandomUnderSampler`'s. The usual hardness is a running mean that counts no event
for more than it can be kept for. So the chances average to the rate, and the sampler's ledger
settles the rest. The coin is tossed first: above rate * max_scored the event is dropped however
hard it is, and needs no scoring.
"""

from collections.abc import Mapping
from math import isnan
from typing import Any

from streamsample._utils.checks import check_number
from streamsample._utils.seeds import seeded_random
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import MEMORY, StreamSampler
from streamsample.online.models import accepted, check_probabilities, with_minus_one
from streamsample.online.wrapper import LastScoring, Wrapper

MAX_SCORED = 200  # with 50, the average precision is 0.004 less on streams with under 2% rare
DOUBT = 1e-3  # e above. A tree claims certainty, and its hardness would be 0 or infinite
HARDNESS_MEMORY = 100  # scored events. Without the running mean, the mix is missed


@stored_as("focus")
class Focus:
    """A coin that is loaded in favour of hard events. Those under their class's rate are kept."""

    def __init__(self, max_scored: float, seed: int | None) -> None:
        self.max_scored = max_scored
        self.usual_hardness: dict[Label, float] = {}
        self.rng = seeded_random(seed, "focus")
        self.coin = self.rng.random()  # for the next event

    def is_in_doubt(self, rate: float) -> bool:
        """Whether the next event's fate depends on how hard it is."""
        return self.coin < self.chance_of_doubt(rate)

    def chance_of_doubt(self, rate: float) -> float:
        return min(rate * self.max_scored, 1.0) if rate < 1.0 else 0.0

    def weigh(self, y: Label, p: float, rate: float) -> None:
        """Load the coin for an event whose class the model gives the probability `p`."""
        if isnan(p):
            return
        usual = self.usual_hardness.get(y, 1.0)
        focus = (1.0 - p + DOUBT) / (p + DOUBT) / usual
        self.coin /= focus
        if focus > self.max_scored or focus * rate > 1.0:
            focus = min(self.max_scored, 1.0 / rate)
        self.usual_hardness[y] = usual * (1.0 + (focus - 1.0) / HARDNESS_MEMORY)

    def toss(self) -> float:
        coin = self.coin
        self.coin = self.rng.random()
        return coin


@stored_as("focused_under_sampler")
class FocusedUnderSampler(Wrapper):
    """Trains on every rare event, and on the common ones that the model finds hard.

    The model gets the same mix and as many updates as from random under-sampling. A common event's
    chance to be one of them grows with the model's odds of getting it wrong, so the training goes
    to the border between the classes (Fithian and Hastie 2014). The model's log odds shrink to
    about half and keep their order; `Calibrated` and `Thresholded` restore the scale.

    Parameters
    ----------
    classifier
        A river classifier with `predict_proba_one`, or a pipeline that ends in one.
    desired_dist
        Each class's share of the training, in any scale. By default, equal shares.
    seed
        Makes the training repeatable.
    multiplier
        Instead of `desired_dist`: divide each class's imbalance ratio by this, stopping at balance.
    actual_dist
        The stream's mix, if it is known. The rates are then fixed.
    memory
        The counts reach back over about this many events of the rarest class. None never forgets.
    max_scored
        About the most events that are scored for each one that is kept. An event that has just
        been predicted is not scored again.

    Attributes
    ----------
    sampler
        The `StreamSampler`, with the counts and rates.

    Examples
    --------
    >>> from river import datasets, linear_model, preprocessing
    >>> focused = FocusedUnderSampler(linear_model.LogisticRegression(), seed=1)
    >>> model = preprocessing.StandardScaler() | focused
    >>> for x, y in datasets.Shuttle().take(10_000):
    ...     model.learn_one(x, y)
    >>> kept = focused.sampler.kept
    >>> round(kept[1] / kept.total(), 1)
    0.5
    """

    max_scored: float
    _fixed = frozenset({"max_scored"})

    def __init__(
        self,
        classifier: Any,
        desired_dist: Mapping[Label, float] | None = None,
        seed: int | None = None,
        *,
        multiplier: float | None = None,
        actual_dist: Mapping[Label, float] | None = None,
        memory: float | None = MEMORY,
        max_scored: float = MAX_SCORED,
    ) -> None:
        check_number(max_scored, "max_scored", at_least=1)
        sampler = StreamSampler(
            desired_dist, seed=seed, multiplier=multiplier, actual_dist=actual_dist, memory=memory
        )
        super().__init__(classifier, sampler)
        check_probabilities(classifier, "FocusedUnderSampler")
        self._fix(max_scored=max_scored)
        self._focus = Focus(max_scored, seed)
        self.last_scoring = LastScoring()

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The model's probabilities. They rank the events; `Calibrated` makes them true."""
        if kwargs:
            return super().predict_proba_one(x, **kwargs)
        proba = self.classifier.predict_proba_one(x)
        self.last_scoring.keep(x, proba.copy())
        return proba

    def next_scoring(self, y: Label) -> tuple[bool, float]:
        # Whether it will score its next event, and the chance of that. This is not for users, but
        # for a calibrator, which then scores the event for both.
        rate = self.sampler.latest_rate(y)
        return self._focus.is_in_doubt(rate), self._focus.chance_of_doubt(rate)

    def learn_one(
        self, x: Any, y: Label, *, scoring: Mapping[Label, float] | None = None, **kwargs: Any
    ) -> None:
        """Count the event, and train the model on it if it is kept.

        `scoring` is the model's probabilities for the event, if the caller has just asked for them.
        """
        sampler = self.sampler
        y = sampler.class_of(y)
        focus = self._focus
        last = self.last_scoring.take(x)
        rate = sampler.latest_rate(y)
        if focus.is_in_doubt(rate):
            proba = last if scoring is None else scoring
            if proba is None:
                proba = super().predict_proba_one(x, **kwargs)
            if y == -1 and sampler.target.binary_model:
                proba = with_minus_one(proba)
            focus.weigh(y, proba.get(y, 0.0), rate)
        if sampler.draw_with(y, focus.toss()):
            self.classifier.learn_one(x, y, **accepted(self.classifier, "learn_one", kwargs))
