"""Plays a stream to the models themselves: each predicts an event, and later learns it."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import Any

from streamsample.core.labels import Label
from streamsample.evaluate.history import Event, Truth
from streamsample.evaluate.recording import Recording, Run
from streamsample.evaluate.training import updates_of
from streamsample.online.models import final_step
from streamsample.online.thresholded import Thresholded
from streamsample.service import scoring


def play(
    models: dict[str, Any], events: Iterable[Event], delay: int, truth: Truth
) -> dict[str, Run]:
    waiting: deque[tuple[Any, Label]] = deque()
    with ExitStack() as stack:
        players = {name: Direct(model, stack) for name, model in models.items()}
        for x, y, _, _ in events:
            truth.add(y)
            waiting.append((dict(x) if delay and isinstance(x, dict) else x, y))
            due = waiting.popleft() if len(waiting) > delay else None
            for player in players.values():
                player.predict(x)
                if due:
                    player.learn(*due)
        for player in players.values():
            for event in waiting:
                player.learn(*event)
        truth.check()
        return {name: player.finish(list(truth.classes)) for name, player in players.items()}


class Direct:
    """One model, and its recording."""

    def __init__(self, model: Any, stack: ExitStack) -> None:
        self._model = model
        has_a_goal = isinstance(final_step(model), Thresholded)
        self._predict = scoring.predictor(model) if has_a_goal else self._likeliest
        self._learned: Counter[Label] = Counter()
        updates = stack.enter_context(updates_of(model))
        self._recording = Recording(lambda: updates(self._learned))

    def predict(self, x: Any) -> None:
        start = perf_counter()
        decision, proba = self._predict(x)
        self._recording.seconds += perf_counter() - start
        self._recording.add(decision, proba)

    def _likeliest(self, x: Any) -> scoring.Prediction:
        try:
            proba = self._model.predict_proba_one(x)
        except NotImplementedError:
            proba = {self._model.predict_one(x): 1.0}
        return max(proba, key=proba.__getitem__, default=None), proba

    def learn(self, x: Any, y: Label) -> None:
        start = perf_counter()
        self._model.learn_one(x, y)
        self._recording.seconds += perf_counter() - start
        self._learned[y] += 1

    def finish(self, classes: Sequence[Label]) -> Run:
        return self._recording.finish(classes)
