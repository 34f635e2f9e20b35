"""The two ways to play a history to a model: as it is, or as the service would run it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from time import perf_counter
from typing import Any

from streamsample._utils.warnings import warn
from streamsample.core.labels import Label, list_labels
from streamsample.evaluate.history import Message
from streamsample.evaluate.recording import Recording, Run
from streamsample.evaluate.training import updates_of
from streamsample.online.wrapper import is_thresholded
from streamsample.service import scoring
from streamsample.service.errors import BadEvent
from streamsample.service.join import Join
from streamsample.service.learner import Settings
from streamsample.service.opening import open_keeper
from streamsample.service.records import DeadLetter


class Direct:
    """Asks the model itself, and teaches it directly."""

    def __init__(self, model: Any, stack: ExitStack) -> None:
        self._model = model
        self._predict = scoring.predictor(model) if is_thresholded(model) else self._likeliest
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


class Served:
    """Gives the messages to the service's own learner, with its checks, calibration and join."""

    def __init__(self, model: Any, join: Join, stack: ExitStack) -> None:
        self._keeper = open_keeper(model, None, Settings(join))
        self._learner = self._keeper.learner
        self._first_rejection = ""
        updates = stack.enter_context(updates_of(model))
        sampler = self._learner.sampler
        self._recording = Recording(lambda: updates(sampler.seen) if sampler else None)

    def expect(self, labels: Sequence[Label], first: list[Message]) -> None:
        """Refuse labels that the model cannot learn, and look at the first batch as a loop does."""
        classes = self._learner.classes
        self._classes = [classes.add(classes.find(label)) for label in labels]  # 1 for "true"
        if len(set(self._classes)) < len(labels):
            raise ValueError(f"the labels {list_labels(labels)} spell one class in two ways")
        self._learner.preview(list(first))

    def take(self, message: Message) -> None:
        x, y, id, time = message
        learner = self._learner
        score = None
        start = perf_counter()
        try:
            score = learner.take(copy(x), y, id, time, 1.0, True)
        except BadEvent as error:
            learner.counters.rejected += 1
            self._first_rejection = self._first_rejection or f"id {id}: {error}"
        for news in learner.outbox:
            if isinstance(news, DeadLetter):
                self._first_rejection = self._first_rejection or f"{news.position}: {news.reason}"
        learner.outbox.clear()
        self._keeper.relieve_memory()
        self._recording.seconds += perf_counter() - start
        if score:
            self._recording.add(score.decision, score.probabilities or {score.decision: 1.0})
        elif y is None:
            self._recording.add(None, {})

    def report_rejections(self, name: str) -> None:
        counters = self._learner.counters
        if counters.rejected:
            problem = f"{name}: {counters.rejected:,} rejected, first {self._first_rejection}"
            if not counters.scored:
                raise ValueError(problem)
            warn(problem, UserWarning)

    def finish(self) -> Run:
        return self._recording.finish(self._classes)
