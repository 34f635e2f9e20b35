"""Plays a history to the service's own learner, with its checks, calibration and join."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import batched
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from streamsample._utils.warnings import warn
from streamsample.core.labels import Label, list_labels
from streamsample.evaluate.history import Truth
from streamsample.evaluate.recording import Recording, Run
from streamsample.evaluate.training import updates_of
from streamsample.service.errors import BadEvent
from streamsample.service.events import Event, own_features
from streamsample.service.features.types import Declared
from streamsample.service.join import Join
from streamsample.service.refits import BLOCK
from streamsample.service.shared import SharedModel


def backtest(
    models: dict[str, Any],
    history: Iterable[Event],
    join: Join,
    features: Declared | None,
    truth: Truth,
) -> dict[str, Run]:
    with ExitStack() as stack:
        players = {
            name: Served(name, SharedModel(model, join=join, features=features), stack)
            for name, model in models.items()
        }
        for player in players.values():
            player.expect(list(truth.classes))
        for block in batched(history, BLOCK, strict=False):
            for player in players.values():
                player.take(block)
        return {name: player.finish() for name, player in players.items()}


class Served:
    """One model in a learner, and its recording."""

    def __init__(self, name: str, shared: SharedModel, stack: ExitStack) -> None:
        self._name = name
        self._shared = shared
        with shared.locked() as learner:
            self._learner = learner  # no other thread has it
        self._first_rejection = ""
        updates = stack.enter_context(updates_of(shared.model))
        sampler = self._learner.sampler
        self._recording = Recording(lambda: updates(sampler.seen) if sampler else None)

    def expect(self, labels: Sequence[Label]) -> None:
        """Refuse labels that the model cannot learn."""
        classes = self._learner.classes
        try:
            self._classes = [classes.add(classes.find(label)) for label in labels]  # 1 for "true"
        except BadEvent as error:
            raise ValueError(f"{self._name}, as the service would run it: {error}") from None
        default = self._learner.prior.default
        if default is not None and default not in self._classes:
            raise ValueError(f"default_label {default!r} is not among {list_labels(labels)}")
        if len(set(self._classes)) < len(labels):
            raise ValueError(f"the labels {list_labels(labels)} spell one class in two ways")

    def take(self, messages: Sequence[Event]) -> None:
        start = perf_counter()
        self._learner.expect(messages)
        self._recording.seconds += perf_counter() - start
        for message in messages:
            self._take(message)

    def _take(self, message: Event) -> None:
        x = None if message.x is None else own_features(message.x)
        start = perf_counter()
        outcome = self._shared.process(replace(message, x=x), scored=True)
        self._shared.relieve_memory()
        self._recording.seconds += perf_counter() - start
        if outcome.error:
            self._first_rejection = self._first_rejection or f"id {message.id}: {outcome.error}"
        for letter, _ in outcome.failures:
            self._first_rejection = self._first_rejection or f"{letter.position}: {letter.reason}"
        if score := outcome.score:
            self._recording.add(score.decision, score.probabilities or {score.decision: 1.0})
        elif message.y is None:
            self._recording.add(None, {})

    def finish(self) -> Run:
        counters = self._learner.counters
        if counters.rejected:
            problem = f"{self._name}: {counters.rejected:,} rejected, first {self._first_rejection}"
            if not counters.scored:
                raise ValueError(problem)
            warn(problem, UserWarning)
        if not self._learner.is_ready:
            warn(
                f"{self._name} never learned two classes, so it flagged nothing ({counters}); "
                "does the join need a default_label, or a shorter max_age?",
                UserWarning,
            )
        return self._recording.finish(self._classes)
