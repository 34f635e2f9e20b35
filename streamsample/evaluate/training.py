"""Finding out what the model inside a wrapper is trained on."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from river import base, imblearn

from streamsample.core.labels import Label
from streamsample.online.wrapper import trainer_in, updates_by

Updates = Callable[[Counter[Label]], Counter[Label] | None]
"""From the events that a model was given, to its updates by class; None if they are unknown."""

_RIVER_SAMPLERS = imblearn.RandomUnderSampler, imblearn.RandomOverSampler, imblearn.RandomSampler


@contextmanager
def updates_of(model: Any) -> Iterator[Updates]:
    """Watch a model's updates from now on."""
    outer = trainer_in(model)
    if (before := updates_by(outer)) is not None:
        yield lambda given: Counter(updates_by(outer)) - before
    elif isinstance(outer, _RIVER_SAMPLERS):  # which keep their counts private
        outer.classifier = spy = _Spy(outer.classifier)  # type: ignore[assignment]
        try:
            yield lambda given: spy.updates.copy()
        finally:
            outer.classifier = spy.model
    elif isinstance(outer, base.Ensemble | base.Wrapper):
        yield lambda given: None
    else:
        yield Counter


class _Spy:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.predict_one = model.predict_one
        self.predict_proba_one = model.predict_proba_one
        self.updates: Counter[Label] = Counter()

    def learn_one(self, x: Any, y: Label) -> None:
        self.updates[y] += 1
        self.model.learn_one(x, y)
