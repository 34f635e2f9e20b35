"""The way of one event to the model: checks, score, join and training. Not for threads."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import asdict, replace
from itertools import islice
from typing import Any, NoReturn

from streamsample.core.labels import Label
from streamsample.service import scoring
from streamsample.service.checkpoint import State, dump_models
from streamsample.service.classes import Classes
from streamsample.service.errors import BadEvent
from streamsample.service.features import FeatureKinds, Features
from streamsample.service.join import Join, WaitingRoom, join_key
from streamsample.service.records import Counters, Score

log = logging.getLogger(__package__)

# What a model raises about the data. Anything else is about the model, and is not caught.
DATA_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Learner:
    """A model with all the state around it. `saved` is a state to go on from."""

    def __init__(
        self, model: Any, join: Join, classes: Iterable[Label] | None, saved: State
    ) -> None:
        self.model, self._scorer = saved.get("models") or (model, scoring.calibrated(model))
        self._takes_rate = scoring.calibrates(self._scorer)
        self.positions: dict[str, Any] = saved.get("positions", {})  # by kind of source
        self.counters = Counters(**saved.get("counters", {}))
        self._features = FeatureKinds(self._rehearse, **saved.get("features", {}))
        self._room = WaitingRoom(join, self.counters, saved.get("join"))

        is_binary = scoring.is_binary(self.model)
        if classes is None and is_binary:
            classes = (False, True)
        given = saved.get("classes", ()) if classes is None else classes
        self._classes = Classes(scoring.find_sampler(self.model), given, closed=classes is not None)
        if is_binary and (misread := [c for c in self._classes.known if c not in (0, 1)]):
            raise ValueError(
                f"the model is binary and knows only the labels 0 and 1, not {misread}; "
                "use those, with parse to turn your labels into them, or a multi-class model"
            )
        self._default = join.default_label
        if self._default is not None:
            self._classes.add(default := self._classes.find(self._default))
            self._default = default

    def state(self) -> State:
        return {
            "models": dump_models((self.model, self._scorer)),
            "positions": dict(self.positions),
            "counters": asdict(self.counters),
            "features": self._features.state(),
            "classes": list(self._classes.known),
            "join": self._room.state(),
        }

    def skip_calibration(self) -> None:
        self._scorer, self._takes_rate = self.model, scoring.calibrates(self.model)

    def current_counters(self) -> Counters:
        return replace(self.counters, waiting=len(self._room))

    def take(
        self, x: Any, y: Any, id: Any, time: float | None, rate: float, scored: bool
    ) -> Score | None:
        """Take an event (`y` is None), a label for an id (`x` is None or empty), or both.

        Nothing changes until every check has passed.
        """
        is_new_class = False
        if y is not None:
            try:
                y = self._classes.known[y]
            except (KeyError, TypeError):
                y, is_new_class = self._classes.find(y), True
        if id is not None:
            key = join_key(id)
            if y is not None and (self._room.has_event(key) or _is_empty(x)):
                x = None  # whatever else comes with a label is not the event's features
        score = None
        if x is not None:
            x = self._features.check(x)
            if scored:
                score = self._score(x, id)
        if is_new_class:
            self._classes.add(y)

        # The repeats of an over-sampling relay are meant, so they go round the join.
        if id is not None and (rate <= 1.0 or x is None or y is None):
            for overdue in self._room.advance(time, x is not None):
                self._learn_default(overdue)
            if example := self._room.add(key, x, y, rate):
                self._learn(*example)
        elif y is not None:
            self._learn(x, y, rate)
        return score

    def _learn(self, x: Features, y: Label, rate: float) -> None:
        try:
            if rate != 1.0 and self._takes_rate:
                self._scorer.learn_one(x, y, rate=rate)
            else:
                self._scorer.learn_one(x, y)
        except DATA_ERRORS as error:
            _blame_event(error)
        self.counters.learned += 1

    def _learn_default(self, x: Features) -> None:
        try:
            self._learn(x, self._default, 1.0)
            self.counters.defaulted += 1
        except BadEvent as error:  # no fault of the event that moved the clock
            self.counters.rejected += 1
            log.warning("Rejected an event that was due the default label: %s", error)

    def _score(self, x: Features, id: Any) -> Score:
        try:
            decision, probabilities = scoring.predict_both(self._scorer, x)
        except DATA_ERRORS as error:
            _blame_event(error)
        self.counters.scored += 1
        spelled = self._classes.known.get  # river's binary models answer True for the class 1
        probabilities = {spelled(label, label): p for label, p in probabilities.items()}
        return Score(id, spelled(decision, decision), probabilities)

    def _rehearse(self, x: Features) -> None:
        """Train a blank copy, so that a failure half-way through leaves no trace in the model."""
        try:
            understudy = self.model.clone()
        except (AttributeError, TypeError):  # a model of the user's own, and no fault of the event
            return
        for label in list(islice(self._classes.known, 10)) or [True]:
            understudy.learn_one(dict(x), label)
        understudy.predict_one(dict(x))  # a model that stores events fails only here


def _blame_event(error: Exception) -> NoReturn:
    # A model that lacks an attribute of its own is broken, as after an upgrade of river. Behind a
    # sampler it would fail on the kept events alone, too few in a row to stop the loop.
    if isinstance(error, AttributeError) and type(error.obj).__module__ != "builtins":
        raise error
    raise BadEvent(f"the model raised {error!r:.200}") from error


def _is_empty(x: Features | None) -> bool:
    """A table of events and labels, once written as JSON, has nulls for a label's features."""
    return not x or all(value is None for value in x.values())
