"""True probabilities from a resampled model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.online.calibrating import COUNTING_MEMORY, Calibrating
from streamsample.online.models import check_classifier
from streamsample.online.odds import Proba
from streamsample.online.wrapper import SamplerWrapper, live_layers


@stored_as("calibrated")
class Calibrated(Calibrating):
    """Gives probabilities for the real stream, whatever mix the model inside trains on.

    It starts from the rates that the sampler applies, and learns the rest online from events
    that the model has not yet seen: a sample of the stream, weighted towards the rare classes.
    `predict_one` is the most probable class, which is seldom the rare one;
    `predict_balanced_one` is the wrapped model's own decision.

    Parameters
    ----------
    model
        One of the samplers, or a pipeline that ends in one. Any other river classifier is
        calibrated too.
    seed
        For the choice of events to score. By default, the sampler's own.

    Attributes
    ----------
    sampler
        The wrapped model's `StreamSampler`, or one that only counts if it has none.

    Examples
    --------
    >>> from river import datasets, linear_model, preprocessing
    >>> from streamsample import RandomUnderSampler
    >>> sampled = RandomUnderSampler(linear_model.LogisticRegression(), seed=1)
    >>> model = Calibrated(preprocessing.StandardScaler() | sampled)
    >>> predicted = actual = 0
    >>> for x, y in datasets.Shuttle().take(10_000):
    ...     predicted += model.predict_proba_one(x).get(1, 0)
    ...     actual += y
    ...     model.learn_one(x, y)
    >>> round(predicted / 10_000, 2), round(actual / 10_000, 2)
    (0.07, 0.07)
    """

    _scored_per_rare = 20.0
    _most_scored = 0.2

    def __init__(self, model: Any, seed: int | None = None) -> None:
        check_classifier(model, "model")
        inside = list(live_layers(model))
        if twice := next((m for m in inside if isinstance(m, Calibrating)), None):
            raise ValueError(f"{type(twice).__name__} is calibrated already; use it as it is")
        wrapper = next((m for m in inside if isinstance(m, SamplerWrapper)), None)
        self.model = model
        self.sampler = getattr(wrapper, "sampler", StreamSampler(seed=0, memory=COUNTING_MEMORY))
        inherited = getattr(wrapper, "seed", 0) if seed is None else seed
        self._start([model], [None if wrapper is None else self.sampler], inherited)
        self.seed = seed

    @property
    def _wrapped_model(self) -> Any:
        return self.model

    def _balanced_proba(self, probas: list[Proba], real: dict[Label, float]) -> Proba:
        resampled = not self._counts_itself or self._stands_for
        return probas[0] if resampled else self._shifted(real)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from streamsample.online.random import RandomUnderSampler

        for params in RandomUnderSampler._unit_test_params():
            yield {"model": RandomUnderSampler(**params)}
