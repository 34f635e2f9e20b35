"""Online bagging with resampling."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from random import Random
from typing import Any, ClassVar, Literal

import numpy as np
from river import base

from streamsample._utils.checks import check_number
from streamsample._utils.seeds import seeded_random
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label, as_label
from streamsample.core.sampler import MAX_REPEATS, MEMORY, StreamSampler
from streamsample.online.models import accepted, own_copy
from streamsample.online.wrapper import Wrapper


@stored_as("resampled_bagging")
class ResampledBagging(Wrapper, base.Ensemble):
    """An ensemble whose members each train on their own random resampling of the stream.

    These are OOB and UOB of Wang, Minku and Yao (2015), for any number of classes and any mix:
    each member uses an event a Poisson number of times, with its class's rate as the mean. The
    prediction is the mean of the members' probabilities.

    Parameters
    ----------
    classifier
        A river classifier or pipeline, of which each member is a copy, with what it has learned.
    desired_dist
        Each class's share of the training, in any scale. By default, equal shares.
    seed
        Makes the training repeatable.
    multiplier
        Instead of `desired_dist`: divide each class's imbalance ratio by this, stopping at balance.
    memory
        The counts reach back over about this many events of the rarest class. None never forgets.
    max_repeats
        The most times that one event is used.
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

    n_models: int
    _fixed = frozenset({"n_models"})
    predict_one = base.Classifier.predict_one
    # river's ensembles are lists, which have no hash.
    __hash__: ClassVar[Any] = object.__hash__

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
        sampler = StreamSampler(
            desired_dist,
            method=method,
            seed=seed,
            multiplier=multiplier,
            memory=memory,
            max_repeats=max_repeats,
        )
        super().__init__(classifier, sampler)
        self._fix(n_models=n_models)
        rng = seeded_random(seed, "bagging")
        self.data = [_member(classifier, rng) for _ in range(n_models)]  # river's `models`
        self._rng = np.random.default_rng(rng.getrandbits(64))

    @property
    def _trained_models(self) -> list[Any]:
        return self.models

    @cached_property
    def _most_uses(self) -> int:
        return self.max_repeats

    def learn_one(self, x: Any, y: Label, **kwargs: Any) -> None:
        """Train each member on the event as many times as it draws."""
        self.sampler.draw(y)
        y = as_label(y)
        kwargs = accepted(self.classifier, "learn_one", kwargs)
        draws = self._rng.poisson(self.sampler.rate(y), self.n_models).tolist()
        most = self._most_uses
        for model, count in zip(self.models, draws, strict=True):
            for _ in range(count if count < most else most):
                model.learn_one(own_copy(x), y, **kwargs)

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The mean of the members' probabilities, which hold for the desired mix."""
        kwargs = accepted(self.classifier, "predict_proba_one", kwargs)
        votes: dict[Label, float] = {}
        for model in self.models:
            for label, proba in model.predict_proba_one(x, **kwargs).items():
                votes[label] = votes.get(label, 0.0) + proba
        total = sum(votes.values())
        return {label: vote / total for label, vote in votes.items()} if total else votes


def _member(classifier: Any, rng: Random) -> Any:
    """A copy with what the model has learned, but with random numbers of its own."""
    copied: dict[int, Any] = {}
    member = deepcopy(classifier, copied)
    for part in copied.values():
        if isinstance(part, Random | np.random.RandomState):
            part.seed(rng.getrandbits(32))
    return member
