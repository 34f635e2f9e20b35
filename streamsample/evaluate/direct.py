"""Plays a stream to the models themselves: each predicts an event, and later learns it."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from copy import copy
from itertools import batched, chain, islice
from time import perf_counter
from typing import Any

from streamsample._utils.warnings import warn
from streamsample.core.labels import Label
from streamsample.evaluate.history import Case, Truth
from streamsample.evaluate.recording import Recording, Run
from streamsample.evaluate.training import updates_of
from streamsample.online.labelling import Labelling, teach
from streamsample.online.models import final_step
from streamsample.online.thresholded import Thresholded
from streamsample.service import scoring
from streamsample.service.features.types import NUMBER, Declared, Misfit, Types, kind_of
from streamsample.service.refits import BLOCK, Refits

FIRST_ROWS = 100  # fix the types beforehand, as no model here is guarded against an odd first cell


def play(
    models: dict[str, Any],
    events: Iterable[Case],
    delay: int,
    features: Declared | None,
    truth: Truth,
) -> dict[str, Run]:
    waiting: deque[tuple[Any, Label]] = deque()
    with ExitStack() as stack:
        players = {name: Direct(model, delay, stack) for name, model in models.items()}
        events = iter(events)
        first = [case._replace(x=copy(case.x)) for case in islice(events, FIRST_ROWS)]
        cells = Cells(features, [case.x for case in first])
        cases = (
            case._replace(x=cells.in_types(case.x, number))
            for number, case in enumerate(chain(first, events))
        )
        looks_ahead = any(player.refits for player in players.values())
        for block in batched(cases, BLOCK if looks_ahead else 1, strict=False):
            if looks_ahead:
                coming = [case.x for case in block]
                # Those that are learned in the block where they are scored need no second answer.
                late = [x for x, _ in islice(waiting, len(block))]
                for player in players.values():
                    player.expect(coming, late)
            for case in block:
                x = case.x
                truth.add(case, case.y)
                waiting.append((dict(x) if delay and isinstance(x, dict) else x, case.y))
                due = waiting.popleft() if len(waiting) > delay else None
                for player in players.values():
                    player.predict(x)
                    if due:
                        player.learn(*due)
        for player in players.values():
            for rest in batched(waiting, BLOCK, strict=False):
                player.expect([], [x for x, _ in rest])
                for event in rest:
                    player.learn(*event)
        truth.check(is_served=False)
        cells.warn()
        return {name: player.finish(list(truth.classes)) for name, player in players.items()}


class Cells:
    """Holds each feature to one type, as the service does. A cell that does not fit is missing."""

    def __init__(self, declared: Declared | None, first: list[Any]) -> None:
        self._types = Types(declared, {})
        self._n_misfits = 0
        self._first_misfit = ""
        for x in first:
            self._read(x)

    def in_types(self, x: Any, number: int) -> Any:
        cells, misfits = self._read(x)
        if misfits and not self._n_misfits:
            self._first_misfit = f"row {number:,}: {misfits[0]}"
        self._n_misfits += len(misfits)
        return cells

    def _read(self, x: Any) -> tuple[Any, list[Misfit]]:
        if type(x) is not dict:
            return copy(x), []  # the stream may use it again
        types = self._types
        cells = {}
        misfits = []
        for name, came_as in x.items():
            is_number = type(came_as) in (float, int) and types.fixed.get(name) == NUMBER
            if is_number and came_as == came_as and name not in types.limits:
                cells[name] = came_as
                continue
            try:
                value = types.read(name, came_as)
            except Misfit as error:
                misfits.append(error)
                continue
            if kind := kind_of(value):
                types.count(name, kind, came_as)
                cells[name] = value
        return cells, misfits

    def warn(self) -> None:
        if self._n_misfits:
            problem = f"cells left out: {self._n_misfits:,}, the first in {self._first_misfit}"
            warn(problem, UserWarning)


class Direct:
    """One model, and its recording."""

    def __init__(self, model: Any, delay: int, stack: ExitStack) -> None:
        self._labelling = Labelling(lag=delay)
        self._model = model
        has_a_goal = isinstance(final_step(model), Thresholded)
        self._predict = scoring.predictor(model) if has_a_goal else self._likeliest
        self.refits = Refits.of(model)
        self._learned: Counter[Label] = Counter()
        updates = stack.enter_context(updates_of(model))
        self._recording = Recording(lambda: updates(self._learned))

    def expect(self, to_score: Sequence[Any], to_learn: Sequence[Any]) -> None:
        if self.refits:
            self.refits.expect(to_score, "scoring")
            self.refits.expect(to_learn, "learning")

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
        teach(self._model.learn_one, x, y, self._labelling)
        self._recording.seconds += perf_counter() - start
        self._learned[y] += 1

    def finish(self, classes: Sequence[Label]) -> Run:
        return self._recording.finish(classes)
