"""True probabilities from a resampled model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from streamsample._utils.state import stored_as
from streamsample.core.sampler import StreamSampler
from streamsample.online.calibrating import Calibrating
from streamsample.online.calibrator import Calibrator
from streamsample.online.models import binary_name, check_classifier, final_step
from streamsample.online.random import RandomUnderSampler
from streamsample.online.wrapper import Wrapper, check_not_thresholded, live_layers

# Of a common class's events. Scoring all gains 0.005 of average precision, in over twice the time.
LEAST_SCORED = 0.2


@stored_as("calibrated")
class Calibrated(Calibrating):
    """Gives probabilities for the real stream, whatever mix the model inside trains on.

    It starts from the mix that the model trains on, and learns the rest by online Platt scaling
    (Platt 1999), from events that the model has not yet seen. Its prior is the average over about
    128 rare events, but follows a jump to twice or half the rate at once.
    `predict_one` is the most probable class, which is seldom the rare one;
    `predict_balanced_one` is the most probable under the sampler's desired mix.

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

    def __init__(self, model: Any, seed: int | None = None) -> None:
        check_classifier(model, "model")
        check_not_thresholded(model, "Calibrated")
        if isinstance(final := final_step(model), Calibrating):
            raise ValueError(f"{type(final).__name__} is calibrated already; use it as it is")
        self.model = model
        self._fix(seed=seed)
        self.sampler = _sampler_in(model) or StreamSampler(seed=0)
        if name := binary_name(model):
            self.sampler.controller.serve_binary(name)
        if seed is None:
            seed = self.sampler.options["seed"]
        self._calibrator = Calibrator(1, LEAST_SCORED, seed)
        self._connect()
        if self.sampler.recent:  # the model inside is trained already, or the mix is known
            self._calibrator.priors.start_from(self.sampler.controller, self._trainings)
            self._calibrator.refresh(self.sampler.controller, self._trainings)

    @property
    def _wrapped_model(self) -> Any:
        return self.model

    def _parts(self) -> list[tuple[Any, StreamSampler | None]]:
        return [(self.model, _sampler_in(self.model))]

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        for params in RandomUnderSampler._unit_test_params():
            yield {"model": RandomUnderSampler(**params)}


def _sampler_in(model: Any) -> StreamSampler | None:
    """The sampler for whose mix the model's probabilities hold."""
    outermost = next((layer for layer in live_layers(model) if isinstance(layer, Wrapper)), None)
    return None if outermost is None or isinstance(outermost, Calibrating) else outermost.sampler
