"""The way of one event to the model: checks, score, join and training. Not for threads."""

from __future__ import annotations

import logging
import pickle
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

from streamsample.core.labels import Label, is_missing, unknown_label
from streamsample.online.models import final_step
from streamsample.online.thresholded import PositiveInDoubt, Thresholded
from streamsample.service import models, scoring
from streamsample.service.classes import classes_of
from streamsample.service.errors import BadEvent, BadLabel
from streamsample.service.events import Event
from streamsample.service.features.checks import FeatureChecks
from streamsample.service.features.names import MAX_FEATURES
from streamsample.service.join import Join
from streamsample.service.join.ids import EARLY_LABEL, Entry, key_of
from streamsample.service.join.queue import Row
from streamsample.service.join.room import WaitingRoom
from streamsample.service.quality import Monitor, Quality
from streamsample.service.records import Correction, Counters, DeadLetter, Score
from streamsample.service.store.checkpoint import State
from streamsample.service.store.database import Database
from streamsample.service.store.pickles import PICKLE_ERRORS, PROTOCOL, dump_models

log = logging.getLogger(__package__)

# What a model raises about the data. Anything else is about the model, and is not caught.
DATA_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Settings:
    join: Join
    classes: Iterable[Label] | None = None
    max_features: int = MAX_FEATURES


class Learner:
    """A model with all the state around it. `scorer` is the model inside its calibration."""

    def __init__(
        self, model: Any, scorer: Any, settings: Settings, database: Database, saved: State
    ) -> None:
        self.model = model
        self._use(scorer)
        self.counters = Counters(**saved.get("counters", {}))
        self._monitor = Monitor(saved.get("quality", {}))
        self.outbox: list[Correction | DeadLetter] = []  # about other events than the one taken
        self.failed_turns: Counter[Label] = Counter()  # in a row; a sampler may hide some classes'
        has_default = settings.join.default_label is not None
        self.labels_come_apart: bool = saved.get("labels_come_apart", False) or has_default

        self.classes = classes_of(model, settings.classes, saved.get("classes", ()))
        self._known_classes = self.classes.known
        default = settings.join.default_label
        if default is not None:
            default = self.classes.add(self.classes.find(default))
        self.sampler = sampler = models.find_sampler(scorer)
        self._learned_classes = set(saved.get("learned_classes", sampler.seen if sampler else ()))
        self.is_ready = saved.get("is_ready", False) or len(self._learned_classes) > 1

        self.features = FeatureChecks(
            self._dry_run, settings.max_features, self.counters, saved.get("features", {})
        )
        self.room = WaitingRoom(
            settings.join,
            default,
            database,
            self._learn_in_turn,
            self.counters,
            self.classes.known,
            saved.get("join", {}),
        )
        self.prior = self.room.prior

    def _use(self, scorer: Any) -> None:
        self._scorer = scorer
        self._predict = scoring.predictor(scorer)
        self._takes_rate = scoring.calibrates(scorer)
        final = final_step(scorer)
        self._thresholded = final if isinstance(final, Thresholded) else None

    def skip_calibration(self) -> None:
        self._use(self.model)

    def state(self) -> State:
        return {
            "models": dump_models((self.model, self._scorer)),
            "counters": asdict(self.counters),
            "quality": self._monitor.state(),
            "classes": list(self.classes.known),
            "learned_classes": list(self._learned_classes),
            "is_ready": self.is_ready,
            "labels_come_apart": self.labels_come_apart,
            "max_features": self.features.max_features,
            "features": self.features.state(),
            "join": self.room.state(),
        }

    def take(
        self, x: Any, y: Any, id: Any, time: float | None, rate: float, scored: bool
    ) -> Score | None:
        """Take an event (`y` is None), a label for an id (`x` is None), or both.

        Nothing changes until every check has passed.
        """
        is_new_class = False
        if y is not None:
            try:
                y = self._known_classes[y]
            except (KeyError, TypeError):
                y = self.classes.find(y)
                is_new_class = True
        if id is not None:
            return self._take_with_id(x, y, id, time, rate, scored)
        x, tamed = self.features.check(x, y is not None)
        if is_new_class:
            y = self.classes.add(y)
        score = self._score(x, None, rate) if scored else None
        if y is not None:
            self._learn_now(tamed, y, rate, score)
        return score

    def learn_all(self, events: list[Any]) -> dict[int, BadEvent] | None:
        """Learn a batch without ids in one go, and return what the model has refused, by index.

        If any event needs a closer look, return None and change nothing.
        """
        try:
            xs = [event[0] for event in events]
            ys = [self._known_classes[event[1]] for event in events]
        except (KeyError, TypeError):
            return None
        if not self.features.are_usual(xs):
            return None
        refused = {}
        for index, x in enumerate(xs):
            try:
                self._learn(x, ys[index], 1.0)
            except BadEvent as error:
                refused[index] = error
        return refused

    def _take_with_id(
        self, x: Any, y: Any, id: Any, time: float | None, rate: float, scored: bool
    ) -> Score | None:
        room = self.room
        key = key_of(id)
        if time:
            room.clock.check(time)
        known = room.find(key, for_label=False)
        body = None
        if y is not None and self._is_only_a_label(x, key, known):
            known = known or room.find(key, for_label=True)
        else:
            if known and y is None:
                self._check_repeat(x)
            x, tamed = self.features.check(x, True)
            body = _pack(id, tamed)
        if y is None:
            self.labels_come_apart = True
        else:
            y = self.classes.add(y)
        score = self._score(x, id, rate) if scored and body else None

        if rate > 1.0 and body and y is not None:
            self._learn_now(tamed, y, rate, score)  # an over-sampling relay's repeats are meant
            return score
        time = room.advance(time, is_event=body is not None)
        published = None
        if score and score.ready:
            published = pickle.dumps((score.decision, score.probabilities), PROTOCOL)
        if change := room.add(key, known, body, published, y, rate, time):
            self.counters.corrections += 1
            self.outbox.append(Correction(id, change.old, y, change.in_time))
        return score

    def _is_only_a_label(self, fields: Any, key: int, known: Entry | None) -> bool:
        """Whether the other fields of a labelled message are not the event's features."""
        if _is_empty(fields):
            return True
        if not self.labels_come_apart or isinstance(fields, str):
            return False
        names = self.features.names
        if not names.usual <= fields.keys():  # then it is no new event under an old id
            known = known or self.room.find(key, for_label=True)
        has_event = known is not None and known.kind != EARLY_LABEL
        return has_event or names.are_of_another_message(fields)

    def _check_repeat(self, fields: Any) -> None:
        """A second message for an id, with other fields than an event's, may be a missed label."""
        names = self.features.names
        if isinstance(fields, str) or not names.are_of_another_message(fields):
            return
        for name, value in fields.items():
            if name not in names.known and self.classes.allows(value):
                raise BadLabel(
                    f"no label, though its id has come before and {name!r:.80} could be one; "
                    "name that field in label, or let parse skip the message"
                )

    def preview(self, events: list[Event]) -> None:
        """Look at the first messages, so that the very first need not be taken on trust."""
        labelled = [x for x, y, id, _ in events if y is not None and id is None]
        waiting = [x for x, y, id, _ in events if y is None and id is not None]
        self.labels_come_apart = self.labels_come_apart or bool(waiting)
        self.features.preview([x for x in labelled + waiting if type(x) is dict])

    def quality(self, positive: Label) -> Quality:
        if positive is not None:
            if (positive := self.classes.find(positive)) not in self._known_classes:
                raise unknown_label(positive, self._known_classes, "the model's classes")
        elif self._thresholded and self._thresholded.positive_class is not None:
            positive = self._thresholded.positive_class
        else:
            positive = self._monitor.rare_class(self._known_classes, self.prior.default)
        positive = self._known_classes.get(positive, positive)
        return self._monitor.report(positive, self.prior.factors.get(positive, 1.0))

    @property
    def needs_saving(self) -> bool:
        return self.room.tables.needs_saving

    def _learn(self, x: Any, y: Label, rate: float) -> None:
        if not self.is_ready:
            self._ask_if_ready(x)
        try:
            if rate != 1.0 and self._takes_rate:
                self._scorer.learn_one(x, y, rate=rate)
            else:
                self._scorer.learn_one(x, y)
        except DATA_ERRORS as error:
            _blame_event(error)
        self.counters.learned += 1
        if not self.is_ready:
            self._learned_classes.add(y)
            self.is_ready = len(self._learned_classes) > 1

    def _learn_now(self, x: Any, y: Label, rate: float, score: Score | None) -> None:
        self._learn(x, y, rate)
        if score and score.ready:
            self._monitor.pair(score.decision, score.probabilities, y, 1.0 / rate)

    def _ask_if_ready(self, x: Any) -> None:
        """A model that has learned nothing here may have been trained elsewhere."""
        if not self._learned_classes:
            self.is_ready = models.has_an_opinion(self.model, x)

    def _learn_in_turn(self, row: Row, y: Label) -> bool:
        """A failure here is no fault of the message that has brought the event's turn."""
        assert row.body is not None
        id, x = pickle.loads(row.body)
        try:
            self._learn(x, y, row.rate)
        except BadEvent as error:
            log.warning("Rejected id %.200s when its turn came: %s", id, error)
            self.counters.rejected += 1
            self.failed_turns[y] += 1
            self.outbox.append(DeadLetter(str(error), f"id {id!s:.200}", (x, y)))
            return False
        if self.failed_turns:
            del self.failed_turns[y]
        if row.score:  # in turn, since pairing a label when it comes would favour the quick class
            decision, probabilities = pickle.loads(row.score)
            self._monitor.pair(decision, probabilities, y, 1.0 / row.rate)
        return True

    def _score(self, x: Any, id: Any, rate: float) -> Score:
        if not self.is_ready:
            self._ask_if_ready(x)
        if self._thresholded:
            self._thresholded.allow_for_late_labels(self.prior.factors)
        try:
            if self.is_ready or not self._thresholded:
                decision, probabilities = self._predict(x)
            else:  # a decision that is not published must not count against an alert rate
                probabilities = self._scorer.predict_proba_one(x)
        except DATA_ERRORS as error:
            _blame_event(error)
        self.counters.scored += 1
        if self.prior.factors and probabilities:
            probabilities = self.prior.correct(probabilities)
        spelled = self.classes.known.get  # river's binary models answer True for the class 1
        probabilities = {spelled(label, label): p for label, p in probabilities.items()}
        if not self.is_ready:
            return Score(id, self.prior.default, probabilities, ready=False)
        decision = spelled(decision, decision)
        self._monitor.publish(decision, 1.0 / rate)
        return Score(id, decision, probabilities)

    def _dry_run(self, *events: Any) -> None:
        models.dry_run(self.model, events, self.classes.known)


def _blame_event(error: Exception) -> NoReturn:
    # A model that lacks an attribute of its own is broken, as after an upgrade of river. Behind a
    # sampler it would fail on the kept events alone, too few in a row to stop the loop.
    if isinstance(error, AttributeError) and type(error.obj).__module__ != "builtins":
        raise error
    if isinstance(error, PositiveInDoubt):
        raise error
    raise BadEvent(f"the model raised {error!r:.200}") from error


def _is_empty(x: Any) -> bool:
    """A table of events and labels has nulls for a label's features."""
    return not x or (type(x) is dict and all(map(is_missing, x.values())))


def _pack(id: Any, x: Any) -> bytes:
    try:
        return pickle.dumps((id, x), PROTOCOL)
    except PICKLE_ERRORS as error:
        raise BadEvent(f"cannot be stored until its label comes: {error!r:.200}") from error
