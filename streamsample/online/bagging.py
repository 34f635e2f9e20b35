"""Online bagging with resampling."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from streamsample._utils.checks import check_number
from streamsample._utils.seeds import generator
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import MAX_REPEATS, MEMORY, StreamSampler
from streamsample.online.models import accepted, fresh_copies
from streamsample.online.wrapper import SamplerWrapper


@stored_as("resampled_bagging")
class ResampledBagging(SamplerWrapper):
    """An ensemble whose members each train on their own random resampling of the stream.

    These are OOB and UOB of Wang, Minku and Yao (2015), for any number of classes and any mix:
    each member uses an event a Poisson number of times, with its class's rate as the mean. The
    prediction is the mean of the members' probabilities.

    Parameters
    ----------
    classifier
        A river classifier or pipeline, of which each member is a fresh clone.
    desired_dist, seed, multiplier, memory, max_repeats
        As for `StreamSampler`. The default is equal shares.
    method
        ``"over"`` for OOB, or ``"under"`` for UOB.
    n_models
        The number of members.

    Attributes
    ----------
    models
        The members.
    sampler
        The one `StreamSampler`. Its `kept` is what a member gets on average.

    Examples
    --------
    >>> from river import datasets, naive_bayes
    >>> model = ResampledBagging(naive_bayes.GaussianNB(), method="under", n_models=5, seed=1)
    >>> for x, y in datasets.Shuttle().take(2_000):
    ...     model.learn_one(x, y)
    >>> model.predict_one(x) == y
    True
    """

    def __init__(
        self,
        classifier: Any,
        desired_dist: Mapping[Label, float] | None = None,
        seed: int | None = None,
        *,
        method: Literal["over", "under"] = "over",
        n_models: int = 10,
        multiplier: float | None = None,
        memory: float | None = MEMORY,
        max_repeats: int = MAX_REPEATS,
    ) -> None:
        check_number(n_models, "n_models", at_least=1, whole=True)
        if method not in ("over", "under"):
            raise ValueError(f"method must be 'over' or 'under', got {method!r}")
        options = {"method": method, "seed": seed, "memory": memory, "max_repeats": max_repeats}
        super().__init__(classifier, StreamSampler, desired_dist, multiplier, **options)
        self.n_models, self.max_repeats = n_models, max_repeats
        self.models = fresh_copies(classifier, n_models)
        self._rng = np.random.default_rng(generator(seed).getrandbits(64))

    @property
    def _trained_models(self) -> list[Any]:
        return self.models

    def __iter__(self) -> Iterator[Any]:
        return iter(self.models)

    def __len__(self) -> int:
        return len(self.models)

    def learn_one(self, x: Any, y: Label, **kwargs: Any) -> None:
        """Train each member on the event as many times as it draws."""
        repeats, rate = self.sampler.draw(y), self.sampler.rate(y)
        # Above 1 the draw is the rate in whole events, with the care that a class's first need.
        draws = self._rng.poisson(rate if rate < 1 else repeats, self.n_models).tolist()
        if kwargs:
            kwargs = accepted(self.classifier, "learn_one", kwargs)
        for model, count in zip(self.models, draws, strict=True):
            for _ in range(min(count, self.max_repeats)):
                model.learn_one(x, y, **kwargs)

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The mean of the members' probabilities, which hold for the desired mix."""
        if kwargs:
            kwargs = accepted(self.classifier, "predict_proba_one", kwargs)
        votes: dict[Label, float] = {}
        for model in self.models:
            for label, proba in model.predict_proba_one(x, **kwargs).items():
                votes[label] = votes.get(label, 0.0) + proba
        total = sum(votes.values())
        return {label: vote / total for label, vote in votes.items()} if total else votes
