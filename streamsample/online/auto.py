"""The choice of a resampling method, made online."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from streamsample._utils.seeds import seeded_random
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.online.calibrated import Calibrating
from streamsample.online.calibrator import normalised
from streamsample.online.focused import FocusedUnderSampler
from streamsample.online.replay import ReplayOverSampler

# Of a common class's events. With half, the average precision is 0.002 less.
LEAST_SCORED = 1.0


@stored_as("auto_sampler")
class AutoSampler(Calibrating):
    """Trains a few copies of a classifier on different mixes, and learns which to believe.

    The candidates are no resampling, `FocusedUnderSampler` and `ReplayOverSampler`. They are
    weighed by how they predict events that they have not yet learned, which is stacking (Wolpert
    1992), and the result is a probability for the real stream.

    Parameters
    ----------
    classifier
        A river classifier or pipeline. Each candidate gets a copy, with what it has learned.
    seed
        Makes the training repeatable.
    desired_dist
        Shift the probabilities to this mix, so that `predict_one` favours the rare classes. It
        does not change the training.

    Attributes
    ----------
    candidates
        The models, by name.
    sampler
        A `StreamSampler` that only counts the stream.

    Examples
    --------
    >>> from river import datasets, naive_bayes
    >>> model = AutoSampler(naive_bayes.GaussianNB(), seed=1)
    >>> for x, y in datasets.Shuttle().take(2_000):
    ...     model.learn_one(x, y)
    >>> sorted(model.trust), round(sum(model.trust.values()), 6)
    (['focused', 'none', 'replay'], 1.0)
    """

    _blends = False  # its model learns here, so has no calibration of its own to keep

    def __init__(
        self,
        classifier: Any,
        seed: int | None = None,
        *,
        desired_dist: Mapping[Label, float] | None = None,
    ) -> None:
        super().__init__(classifier, StreamSampler(desired_dist, seed=0))
        self._fix(seed=seed)
        seeds = seeded_random(seed, "candidates").sample(range(2**32), 2)
        self.candidates = {
            "none": deepcopy(classifier),
            "focused": FocusedUnderSampler(deepcopy(classifier), seed=seeds[0]),
            "replay": ReplayOverSampler(deepcopy(classifier), seed=seeds[1]),
        }
        for _, sampler in self._parts():
            if sampler:  # the labels have passed this model's own sampler
                sampler.allow_any_spelling()
        self._start(LEAST_SCORED, seed)

    def _parts(self) -> list[tuple[Any, StreamSampler | None]]:
        plain, *resampled = self.candidates.values()
        return [(plain, None), *((model, model.sampler) for model in resampled)]

    @property
    def _trained_models(self) -> list[Any]:
        plain, *resampled = self.candidates.values()
        return [plain, *(model.classifier for model in resampled)]

    def _updates(self) -> Counter[Label]:
        _, *resampled = self.candidates.values()
        return sum((model.sampler.kept for model in resampled), self.sampler.seen)

    @property
    def trust(self) -> dict[str, float]:
        """Each candidate's part in the prediction now, the largest first. They sum to 1."""
        return self._trust(self.candidates)

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The probability of each class in the real stream, or under `desired_dist` if given."""
        scoring = self._ask_and_keep(x, kwargs)
        real = self.publish(x, scoring)
        if self.sampler.target.shares is None:
            return real
        at_prior = self._at_prior(scoring, real)
        factors = self._calibrator.factors_to(self.sampler.target)
        return normalised({label: p * factors.get(label, 1.0) for label, p in at_prior.items()})
