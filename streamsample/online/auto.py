"""The search for a method and a multiplier, done online."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from streamsample._utils.seeds import generator
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.online.calibrating import Calibrating
from streamsample.online.models import check_classifier, fresh_copies
from streamsample.online.odds import normalised
from streamsample.online.random import RandomUnderSampler
from streamsample.online.replay import ReplayOverSampler
from streamsample.online.wrapper import Target


@stored_as("auto_sampler")
class AutoSampler(Calibrating):
    """Trains a few copies of a classifier on different mixes, and learns which to believe.

    The candidates are no resampling, under-sampling by a multiplier of 3, under-sampling to
    balance, and replay to balance. They are weighed by how they predict events that they have not
    yet learned, and the result is a probability for the real stream.

    Parameters
    ----------
    classifier
        A river classifier or pipeline, of which each candidate gets a fresh clone.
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
    (['none', 'replay', 'under', 'under x3'], 1.0)
    """

    desired_dist = Target()
    _scored_per_rare = 50.0
    _most_scored = 0.5

    def __init__(
        self,
        classifier: Any,
        seed: int | None = None,
        *,
        desired_dist: Mapping[Label, float] | None = None,
    ) -> None:
        check_classifier(classifier)
        self.classifier = classifier
        self._target = {"desired_dist": desired_dist}
        self.sampler = StreamSampler(desired_dist, seed=0)
        plain, light, full, replayed = fresh_copies(classifier, 4)
        seeds = generator(seed).sample(range(2**32), 3)
        self.candidates = {
            "none": plain,
            "under x3": RandomUnderSampler(light, seed=seeds[0], multiplier=3),
            "under": RandomUnderSampler(full, seed=seeds[1]),
            "replay": ReplayOverSampler(replayed, seed=seeds[2]),
        }
        _, *resampled = models = list(self.candidates.values())
        self._start(models, [None, *(model.sampler for model in resampled)], seed)

    @property
    def _trained_models(self) -> list[Any]:
        return self._scorers

    @property
    def trust(self) -> dict[str, float]:
        """Each candidate's part in the prediction now, the largest first. They sum to 1."""
        influences = [odds.influence() for odds in self._odds.by_class.values()]
        parts = [max(sum(column), 0.0) for column in zip(*influences, strict=True)]
        trust = normalised(
            dict(zip(self.candidates, parts if any(parts) else [1] * 4, strict=True))
        )
        return dict(sorted(trust.items(), key=lambda item: -item[1]))

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The probability of each class in the real stream, or under `desired_dist` if given."""
        proba = self._real_proba(self._score(x, kwargs))
        return proba if self._target["desired_dist"] is None else self._shifted(proba)
