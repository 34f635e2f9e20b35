"""Several river classifiers as one. `calibrator` stacks them, and `blend` has the last word.

When a late label comes, a quick learner has already seen the events around it, and would seem to
have known. So the blend learns only from the forecasts as they were published. The last of those is
the classes' shares since the start, to fall back on if all the others mislead.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import isfinite
from typing import Any, Self

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.online.blend import Blend, Forecasts
from streamsample.online.calibrated import Calibrating, Scoring, sampler_in
from streamsample.online.calibrator import importance_weight, normalised
from streamsample.online.labelling import teach
from streamsample.online.models import (
    binary_name,
    check_classifier,
    check_probabilities,
    final_step,
    without_missing,
)
from streamsample.online.platt import Proba
from streamsample.online.published import Published
from streamsample.online.wrapper import (
    check_distinct,
    check_not_thresholded,
    find_sampler,
    trainer_in,
    updates_by,
)

RATE_MEMORY = 100  # events of a class
FALLBACK = 0.03  # its first weight


@stored_as("stacked")
class Stacked(Calibrating):
    """Trains several classifiers side by side, and learns how far to believe each.

    It is `AutoSampler`'s calibrated stack (Wolpert 1992), for models of your own. Its answer is a
    weighted mean of that stack and the models themselves, whose weights learn from the predictions
    as they were made, not from what the models would say once a late label has come. So predict
    each event before you learn it, and give both calls the same features.

    Parameters
    ----------
    models
        River classifiers or pipelines with `predict_proba_one`, by name. They are trained in
        place, and each gets the events as they come, less their missing values. So give each its
        own scaler or encoder.

    Attributes
    ----------
    sampler
        A `StreamSampler` that only counts the stream.

    Examples
    --------
    >>> from river import datasets, linear_model, preprocessing
    >>> from streamsample import Refitted
    >>> linear = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    >>> model = Stacked({"trees": Refitted(seed=1, every=500), "linear": linear})
    >>> for x, y in datasets.Shuttle().take(700):
    ...     proba = model.predict_proba_one(x)
    ...     model.learn_one(x, y)
    >>> sorted(model.trust), round(sum(model.trust.values()), 6)
    (['linear', 'trees'], 1.0)
    """

    _fixed = frozenset({"models"})
    models: dict[str, Any]

    def __init__(self, models: Mapping[str, Any]) -> None:
        _check_models(models)
        self._fix(models=dict(models))
        self.sampler = StreamSampler(seed=0)
        if name := binary_name(self._wrapped_model):
            self.sampler.serve_binary(name)
        self._published = Published()
        self._counts: dict[Label, float] = {}
        self._stands_for: dict[Label, float] = {}  # behind a relay: recent events for one, by class
        self._start(least_scored=1.0, seed=0)

    def _new_blend(self) -> Blend:
        n_forecasts = 1 + len(self._unresampled)
        return Blend([(1.0 - FALLBACK) / n_forecasts] * n_forecasts + [FALLBACK])

    def _parts(self) -> list[tuple[Any, StreamSampler | None]]:
        return [(model, sampler_in(model)) for model in self.models.values()]

    def _connect(self) -> None:
        super()._connect()
        self._own_samplers = list(filter(None, map(find_sampler, self.models.values())))

    @property
    def trust(self) -> dict[str, float]:
        """Each model's part in the prediction now, the largest first. They sum to 1."""
        return self._trust(self.models)

    def learn_one(
        self, x: Any, y: Label, rate: float = 1.0, *, scoring: Scoring | None = None, **kwargs: Any
    ) -> None:
        """Teach each model the event. `rate` and ``w`` are `Calibrated`'s."""
        y = self.sampler.class_of(y)
        for sampler in self._own_samplers:  # so that none learns what another refuses
            sampler.class_of(y)
        weight = 1.0
        if rate != 1.0 or kwargs:
            weight = importance_weight(rate, kwargs.get("w", 1.0))
        scoring = scoring or self.last_scoring.take(x) or self.ask(x, kwargs)
        x = without_missing(x)
        published = self._published.take(x)
        if published is None and not self._published.may_be_late:  # a history that nobody scored
            published = self._steady_forecasts(scoring)
        labelling = self._lag_meter.labelling_of(x)  # the models' own would count the asking above
        teach(super().learn_one, x, y, labelling, rate=rate, scoring=scoring, **kwargs)
        self._counts[y] = self._counts.get(y, 0.0) + weight * labelling.worth
        if published:
            self._blend.learn(published, y, weight)
        if rate != 1.0 or self._stands_for:
            usual = self._stands_for.get(y, 1.0 / rate)
            self._stands_for[y] = usual + (1.0 / rate - usual) / RATE_MEMORY

    def _weigh(self, scoring: Scoring, y: Label, weight: float) -> None:
        """Not by hindsight: `learn_one` has the forecasts as they were published."""

    # A fit of trees is slow to ask about a few events, so the probes keep the models' answers.

    def _probe(self, x: Any, kwargs: dict[str, Any], scoring: Any) -> Any:
        return scoring[0]

    def _rescore(self, probe: Any) -> Forecasts:
        return self._forecasts((probe, self._calibrator.read(probe)))

    def ask(self, x: Any, kwargs: dict[str, Any]) -> Scoring:
        probas, reading = super().ask(without_missing(x), kwargs)
        if isfinite(sum(sum(proba.values()) for proba in probas)):
            return probas, reading
        probas = [proba if isfinite(sum(proba.values())) else {} for proba in probas]
        return probas, self._calibrator.read(probas)  # a spoilt model counts as having no answer

    def publish(self, x: Any, scoring: Scoring) -> dict[Label, float]:
        x = without_missing(x)
        forecasts = self._steady_forecasts(scoring)
        self._published.keep(x, forecasts)
        self._lag_meter.note_prediction(x)
        return self._blend.mean(forecasts)

    def _steady_forecasts(self, scoring: Scoring) -> list[Proba]:
        forecasts = super()._steady_forecasts(scoring)
        return [*forecasts, normalised(self._counts) if len(self._counts) > 1 else forecasts[0]]

    def _as_forecast(self, answer: Proba) -> Proba:
        if not self._stands_for:
            return answer
        return normalised({y: p * self._stands_for.get(y, 1.0) for y, p in answer.items()})

    # With these two, the service keeps an event's forecasts in its join, under the event's id.

    def take_published(self) -> tuple[list[str], Forecasts | None]:
        return self._forecasters, self._published.take_latest()

    def hand_back(self, forecasters: Any = None, forecasts: Forecasts | None = None) -> None:
        # They are for the next event to be learned, unless a model that was replaced made them.
        are_ours = forecasts and forecasters == self._forecasters
        self._published.handed_back = forecasts if are_ours else ()

    @property
    def _forecasters(self) -> list[str]:
        names = list(self.models)
        return [names[place] for place in self._unresampled]

    @property
    def _wrapped_model(self) -> Any:
        """For questions that take one model: a binary one, as that limits the labels of all."""
        return max(self.models.values(), key=lambda model: bool(binary_name(model)))

    @property
    def _trained_models(self) -> list[Any]:
        return list(self.models.values())

    def _updates(self) -> Counter[Label]:
        updates = [updates_by(trainer_in(model)) for model in self.models.values()]
        return sum((self.sampler.seen if own is None else own for own in updates), Counter())

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """river's own would copy the models with what they have learned."""
        models = {n: m.clone(include_attributes=include_attributes) for n, m in self.models.items()}
        return super().clone({"models": models} | (new_params or {}), include_attributes)

    def __str__(self) -> str:
        return f"Stacked({', '.join(map(str, self.models))})"

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import linear_model, tree

        models = {"linear": linear_model.LogisticRegression()}
        yield {"models": models | {"tree": tree.HoeffdingTreeClassifier()}}


def _check_models(models: Mapping[str, Any]) -> None:
    if not isinstance(models, Mapping):
        raise TypeError(f"models must map names to classifiers, got {models!s:.80}")
    if not models:
        raise ValueError("there are no models to stack")
    for name, model in models.items():
        check_classifier(model, f"model {name!r}")
        check_probabilities(model, "Stacked")
        check_not_thresholded(model, "Stacked")
        if isinstance(final_step(model), Stacked):
            raise ValueError(f"model {name!r} is a stack too; name its models in this one")
    check_distinct(models.values())
