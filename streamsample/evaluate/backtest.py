"""Plays a history to the service's own learner, with its checks, calibration and join."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import batched
from math import inf, nan
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from streamsample._utils.warnings import warn
from streamsample.core.labels import Label, list_labels
from streamsample.core.positive import check_customary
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
    audit_rate: float | None,
) -> dict[str, Run]:
    with ExitStack() as stack:
        players = {
            name: Served(name, SharedModel(model, join=join, features=features), stack)
            for name, model in models.items()
        }
        for player in players.values():
            player.expect(list(truth.classes))
            if audit_rate is not None:
                player.review(audit_rate, truth)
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
        self._audit_rate: float | None = None
        self._n_free = inf  # events yet to come that get their labels without a review
        self._unreviewed: set[int] = set()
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

    def review(self, audit_rate: float, truth: Truth) -> None:
        """After the warm-up, pass on only the labels of alerts and audited events."""
        if truth.positive is None:
            check_customary(truth.classes)
        self._audit_rate = audit_rate
        self._positive = self._classes[truth.classes[truth.positive]]
        self._n_free = truth.n_warm_up
        self._n_judged = len(truth.codes) - truth.n_warm_up

    def _is_withheld(self, message: Event) -> bool:
        if message.y is not None:
            return message.id in self._unreviewed
        if self._n_free == 0:
            self._learner.start_audit(self._audit_rate or None, self._positive)
        self._n_free -= 1
        return False

    def take(self, messages: Sequence[Event]) -> None:
        start = perf_counter()
        self._learner.expect(messages)
        self._recording.seconds += perf_counter() - start
        for message in messages:
            if not self._is_withheld(message):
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
            if self._n_free < 0 and not (score.audit or self._learner.is_alert(score)):
                self._unreviewed.add(message.id)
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
            needs = "the join need a default_label, or a shorter max_age"
            if counters.late_labels:
                needs = "the join need a longer max_age"
            elif self._audit_rate is not None:
                needs = "the audit need a longer warm_up"
            warn(
                f"{self._name} never learned two classes, so it flagged nothing ({counters}); "
                f"does {needs}?",
                UserWarning,
            )
        if cause := self._learner.fairness.cause:
            warn(f"{self._name} stopped learning, as {cause}", UserWarning)
        run = self._recording.finish(self._classes)
        if self._audit_rate is not None:
            recall = self._shared.quality(self._positive).recall
            run.of_audit["audited"] = counters.audited / self._n_judged
            run.of_audit["reported_recall"] = nan if recall is None else recall
        return run
