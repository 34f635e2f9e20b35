"""The way of one event: checks, score, join and training. Start reading at `Learner.process`."""

import logging
import pickle
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, NoReturn

import msgspec
from river import base

from streamsample.core.labels import Label, list_labels, unknown_label
from streamsample.core.positive import (
    PositiveInDoubt,
    are_customary,
    check_customary,
    positive_among_strays,
)
from streamsample.online.labelling import Labelling, teach
from streamsample.online.models import (
    dry_run,
    final_step,
    has_an_opinion,
    has_probabilities,
    is_bare_tree,
    layers,
)
from streamsample.online.stacked import Stacked
from streamsample.online.thresholded import Thresholded
from streamsample.online.wrapper import find_sampler, trainer_in, updates_by
from streamsample.service import migrations
from streamsample.service.audit import is_drawn
from streamsample.service.classes import classes_of
from streamsample.service.errors import BadEvent, BadLabel
from streamsample.service.events import Event, is_blank
from streamsample.service.fair_sample import FairSample
from streamsample.service.fairness import ONLY_FLAGGED
from streamsample.service.features.checks import FeatureChecks
from streamsample.service.features.names import MAX_FEATURES
from streamsample.service.features.types import Declared
from streamsample.service.first_score import FirstScore, packed, unpacked
from streamsample.service.join import Join
from streamsample.service.join.ids import EARLY_LABEL, Entry, key_of
from streamsample.service.join.state import Due
from streamsample.service.join.tables import Queue
from streamsample.service.quality import Monitor, Quality
from streamsample.service.records import Correction, Counters, DeadLetter, Score
from streamsample.service.refits import BLOCK, Refits
from streamsample.service.scoring import calibrates, predictor
from streamsample.service.store.checkpoint import PICKLE_ERRORS, PROTOCOL, State, dumps
from streamsample.service.store.database import Database

log = logging.getLogger(__package__)

# What a model raises about the data. Anything else is about the model, and is not caught.
DATA_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
OWN_COUNTERS = ("learned", "scored", "rejected", "skipped", "failed_fits", "audited")


@dataclass(frozen=True)
class Settings:
    join: Join
    classes: Iterable[Label] | None = None
    features: Declared | None = None
    max_features: int = MAX_FEATURES
    positive: Label = None
    audit_rate: float | None = None


@dataclass(frozen=True)
class Totals:
    """Since the model was new. The counts by class are empty where they cannot be known."""

    counters: Counters
    seen: Counter[Label]
    trained: Counter[Label]


class Failure(NamedTuple):
    """A waiting event that the model has refused, and how many of its class it has in a row."""

    letter: DeadLetter
    in_a_row: int


class Outcome(msgspec.Struct, gc=False):
    """What became of a message. `failures` are of earlier events, which it has made due."""

    took_event: bool = False
    took_label: bool = False
    score: Score | None = None
    error: BadEvent | None = None
    correction: Correction | None = None
    failures: Sequence[Failure] = ()


LEARNED = Outcome(took_event=True, took_label=True)


class Learner:
    """A model with all the state around it. `scorer` is the model inside its calibration.

    It is not for threads, and knows nothing of sources, sinks or saving.
    """

    def __init__(
        self, model: Any, scorer: Any, settings: Settings, database: Database, saved: State
    ) -> None:
        self.model = model
        self._has_probabilities = has_probabilities(model)
        self.use(scorer)
        self.sampler = find_sampler(scorer)
        counts = saved.get("counters", {})
        self._counts = Counters(**{name: counts.get(name, 0) for name in OWN_COUNTERS})
        self._named_positive = settings.positive
        self._audit_rate = settings.audit_rate
        if saved.get("audit_rate") and not settings.audit_rate:
            log.warning("The audit ends, as this run is given no audit_rate")
        self._failures: Counter[Label] = Counter()  # in a row; a sampler may hide some classes'
        self._monitor = Monitor(saved.get("quality", {}), settings.audit_rate)
        self.refits = Refits.of(model)
        self.is_held_up = False  # an event is due, but a fit must end before it is learned
        self._expected: dict[str, range] = {}  # the places in a queue that `refits` has been shown
        self._stack = next((layer for layer in layers(model) if isinstance(layer, Stacked)), None)

        self.classes = classes_of(
            model, settings.classes, saved.get("classes", ()), settings.positive
        )
        seen = self.sampler.seen if self.sampler else ()
        self._learned_classes = set(saved.get("learned_classes", seen))
        self.is_ready = saved.get("is_ready", False) or len(self._learned_classes) > 1
        self.features = FeatureChecks(
            settings.features,
            settings.max_features,
            lambda *events: dry_run(model, events, self.classes.known),
            not is_bare_tree(model),
            saved.get("features", {}),
            counts,
        )

        default = settings.join.default_label
        if default is not None:
            default = self.classes.add(self.classes.find(default))
            if self._thresholded:
                self._thresholded.expect_label(default)
        self._labels_come_apart = saved.get("labels_come_apart", False) or default is not None
        join = saved.get("join", {})
        self.join = migrations.join_type(join)(
            settings.join, default, self.classes.known, database, join, counts
        )
        self.prior = self.join.prior
        self.sample = FairSample(self.join, self.sampler, saved.get("sample", {}))
        self.fairness = self.sample.fairness

    def use(self, scorer: Any) -> None:
        self._scorer = scorer
        self._predict = predictor(scorer)
        final = final_step(scorer)
        self._calibrates = calibrates(scorer)
        self._thresholded = final if isinstance(final, Thresholded) else None

    @property
    def positive(self) -> Label:
        """The class whose decisions are alerts, or None if it needs to be named."""
        if self._thresholded:
            return self._thresholded.positive_class
        if self._named_positive is not None:
            return self._named_positive
        if are_customary(self.classes.known):  # the sampler's counts are slow to get
            return 1
        return positive_among_strays(self.classes.known, self.sampler.seen if self.sampler else {})

    def process(self, event: Event | BadEvent, scored: bool) -> Outcome:
        """Take a message. Nothing changes until every check has passed."""
        try:
            if not isinstance(event, Event):
                raise event
            y = None if event.y is None else self.classes.find(event.y)
            if event.id is not None:
                return self._join(event, y, scored)
            if event.x is None:
                self._counts.skipped += 1
                return Outcome()
            x, to_learn = self.features.check(event.x, y is not None)
            if y is not None and y not in self.classes.known:
                y = self.classes.add(y)
            score = self._score(x, None, event.rate) if scored else None
            if y is not None:
                self._learn(to_learn, y, event.rate, score)
            return Outcome(True, y is not None, score) if scored else LEARNED
        except BadEvent as error:
            self._counts.rejected += 1
            return Outcome(error=error)

    def _join(self, event: Event, y: Label, scored: bool) -> Outcome:
        """Score a message with an id, let it wait, and learn what is then due."""
        key = key_of(event.id)
        if event.time:
            self.join.check_time(event.time)
        if self._thresholded and y is not None:  # now, and not only at the end of the wait
            self._thresholded.expect_label(y)
        known = self.join.find(key, for_label=y is not None)
        outcome = Outcome(self._is_event(event.x, y, known), y is not None)
        if known and (first_score := self._score_for_retry(event, y, known)):
            self.join.count_retry()
            outcome.score = first_score if scored else None
            return outcome
        body = None
        if outcome.took_event:
            x, to_learn = self.features.check(event.x, True)
            body = _pack(event.id, to_learn)
        if y is None:
            self._labels_come_apart = True
        else:
            y = self.classes.add(y)
        score = None
        if body and (scored or self._audit_rate):
            score = self._score(x, event.id, event.rate)
            self.draw_for_audit(score, event.id)
            outcome.score = score if scored else None
        elif body and self._stack:  # a replica publishes much the same, and the stack must know
            self._ask(x)

        if body and y is not None and event.rate > 1.0:  # an over-sampling relay means its repeats
            self._learn(to_learn, y, event.rate, score)
            return outcome
        published = None
        if body:
            of_stack = self._stack.take_published() if self._stack else ()
            published = packed(score, self._audit_rate, of_stack)
        if change := self.join.add(key, known, body, published, y, event.rate, event.time):
            outcome.correction = Correction(event.id, change.old, y, change.in_time)
        if not body and known is None:
            outcome.error = self._unused_features(event.x)
        outcome.failures = self.learn_due()
        return outcome

    def _score_for_retry(self, event: Event, y: Label, known: Entry) -> Score | None:
        """The first score, if the message repeats an event and any label that it brought."""
        if y is None or (self.join.has_label(known, y) and self._is_event(event.x, y, None)):
            return unpacked(self.join.first_score(known)).score(event.id)
        return None

    def start_audit(self, audit_rate: float | None, positive: Label) -> None:
        """From the next event on. A backtest does so after its warm-up."""
        self._audit_rate = audit_rate
        self._named_positive = positive
        self._monitor = Monitor({}, audit_rate)

    def is_alert(self, score: Score) -> bool:
        return bool(score.ready and score.decision == self.positive)

    def draw_for_audit(self, score: Score, id: Any) -> None:
        if self._audit_rate:
            if self.positive is None:
                check_customary(self.classes.known)
            score.audit = not self.is_alert(score) and is_drawn(key_of(id), self._audit_rate)
            self._counts.audited += score.audit

    def _is_event(self, fields: Any, y: Label, known: Entry | None) -> bool:
        """Whether a message's other fields are features. With a label, they may be mere details."""
        has_come = known is not None and known.kind != EARLY_LABEL
        if y is None:
            if has_come and not self._has_most_features(fields):
                self._check_for_missed_label(fields)
            return True
        if has_come or not _present(fields):
            return False
        return not self._labels_come_apart or self._has_most_features(fields)

    def _has_most_features(self, fields: Any) -> bool:
        usual = self.features.names.usual
        if isinstance(fields, str) or not usual:
            return True
        return 2 * len(usual.intersection(_present(fields))) > len(usual)

    def _check_for_missed_label(self, fields: Any) -> None:
        for name in _present(fields):
            if name not in self.features.names.known:
                raise BadLabel(
                    f"no label, though its id has come before and {name!r:.80} could be one; "
                    "name that field in label, or let parse skip the message"
                )

    def _unused_features(self, fields: Any) -> BadEvent | None:
        """A label with a new id and a few features may have been meant as an event."""
        usual = self.features.names.usual
        if not (unused := [name for name in _present(fields) if name in usual]):
            return None
        self._counts.rejected += 1
        return BadEvent(
            f"its id is new, and of the {len(usual):,} usual features it has only "
            f"{list_labels(unused):.200}; its label waits for the event, and the rest is not used"
        )

    def learn_due(self) -> Sequence[Failure]:
        """Learn the events whose wait is over, unless a fit holds them up."""
        failures = []
        refits = self.refits
        self.is_held_up = False
        while turn := self.sample.next_turn(self.positive):
            if refits:
                if refits.awaited():  # the event will be offered again
                    self.is_held_up = True
                    break
                self._expect_from(turn.queue, turn.due.seq, refits)
            failure = self._learn_waiting(turn.due, turn.first)
            self.sample.release(turn, was_refused=failure is not None)
            if failure:
                failures.append(failure)
        return failures

    def _expect_from(self, queue: Queue, seq: int, refits: Refits) -> None:
        if seq in self._expected.get(queue.name, ()):
            return
        places = range(seq, min(seq + BLOCK // 4, queue.end))
        self._expected = {queue.name: places}
        bodies = (row.body for row in map(queue.get, places) if row and row.body)
        refits.expect([pickle.loads(body)[1] for body in bodies], "learning")

    def expect(self, events: Iterable[Any]) -> None:
        """Hear of the messages that come next, so that a fit is asked about them at once."""
        if self.refits:
            coming = [e.x for e in events if isinstance(e, Event) and type(e.x) is dict and e.x]
            self.refits.expect(list(map(self.features.preview, coming)), "scoring")

    def _learn_waiting(self, due: Due, first: FirstScore) -> Failure | None:
        """A score meets its label only now. To do so at once would favour the quick class."""
        row, y = due.row, due.y
        assert row.body is not None
        id, x = pickle.loads(row.body)
        if self._stack:
            self._stack.hand_back(*first.of_stack)
        # The model counts an alert as a part of an event, so its memory spans enough audited ones.
        audit_rate = first.audit_rate or 1.0
        worth = 1.0 if first.audit else audit_rate
        labelling = Labelling(self.join.lag(), worth)
        try:
            self._learn(x, y, row.rate, first.score(id), labelling, worth / audit_rate)
        except BadEvent as error:
            log.warning("Rejected id %.200s when its turn came: %s", id, error)
            self._counts.rejected += 1
            self._failures[y] += 1
            return Failure(DeadLetter(str(error), f"id {id!s:.200}", (x, y)), self._failures[y])
        if self._failures:
            del self._failures[y]
        return None

    def _score(self, x: Any, id: Any, rate: float) -> Score:
        if not self.is_ready:
            self._ask_if_ready(x)
        if self._thresholded:
            self._thresholded.allow_for_late_labels(self.prior.factors)
        if self.is_ready or not self._thresholded:
            try:
                decision, probabilities = self._predict(x)
            except DATA_ERRORS as error:
                _blame_event(error)
        else:  # a decision that is not published must not count against an alert rate
            probabilities = self._ask(x)
        self._counts.scored += 1
        if self.prior.factors and probabilities:
            probabilities = self.prior.correct(probabilities)
        spelled = self.classes.known.get
        # Unless a calibration has met both, river's binary models answer True for the class 1.
        if not (self._calibrates and len(self._learned_classes) > 1):
            probabilities = {spelled(label, label): p for label, p in probabilities.items()}
        if not self.is_ready:
            return Score(id, self.prior.default, probabilities, ready=False)
        decision = spelled(decision, decision)
        self._monitor.publish(decision, 1.0 / rate)
        return Score(id, decision, probabilities)

    def _ask(self, x: Any) -> dict[Label, float]:
        try:
            return self._scorer.predict_proba_one(x)
        except DATA_ERRORS as error:
            _blame_event(error)

    def _learn(
        self,
        x: Any,
        y: Label,
        rate: float,
        score: Score | None,
        labelling: Labelling | None = None,
        stands_for: float = 1.0,
    ) -> None:
        if not self.is_ready:
            self._ask_if_ready(x)
        try:
            if rate != 1.0 and self._calibrates:
                teach(self._scorer.learn_one, x, y, labelling, rate=rate)
            elif labelling:
                teach(self._scorer.learn_one, x, y, labelling)
            else:
                self._scorer.learn_one(x, y)
        except DATA_ERRORS as error:
            _blame_event(error)
        self._counts.learned += 1
        if self.refits:
            self._counts.failed_fits += self.refits.tend()
        if score and score.ready:
            self._monitor.pair(score.decision, score.probabilities, y, stands_for / rate)
        if not self.is_ready:
            self._learned_classes.add(y)
            self.is_ready = len(self._learned_classes) > 1

    def _ask_if_ready(self, x: Any) -> None:
        """A model that has learned nothing here may have been trained elsewhere."""
        if not self._learned_classes:
            self.is_ready = has_an_opinion(self.model, x, self._has_probabilities)

    @property
    def counters(self) -> Counters:
        return replace(
            self._counts,
            withheld=self.sample.n_withheld,
            quarantined=self.sample.n_quarantined,
            clipped=self.features.n_clipped,
            incomplete=self.features.names.n_incomplete,
            new_features=self.features.names.n_new,
            **asdict(self.join.counts),
        )

    def totals(self) -> Totals:
        seen = self.sampler.seen if self.sampler else Counter()
        trainer = trainer_in(self.model)
        trained = updates_by(trainer)
        if trained is None:  # an ensemble or a wrapper of river's may resample too
            trained = Counter() if isinstance(trainer, base.Ensemble | base.Wrapper) else seen
        return Totals(self.counters, seen, trained)

    def quality(self, positive: Label) -> Quality:
        known = self.classes.known
        if positive is None:
            positive = self.positive
        elif (positive := self.classes.find(positive)) not in known:
            raise unknown_label(positive, known, "the model's classes")
        return self.qualities([known.get(positive, positive)])[0]

    def qualities(self, classes: Iterable[Label]) -> list[Quality]:
        monitor = self._monitor.up_to_date()
        reports = (monitor.report(y, self.prior.factors.get(y, 1.0)) for y in classes)
        return list(map(self._still_known, reports) if self.fairness.cause else reports)

    def _still_known(self, report: Quality) -> Quality:
        """While the labels are unfair."""
        y, cause = report.positive, self.fairness.cause
        precision = self.sample.precision if cause == ONLY_FLAGGED and y == self.positive else None
        return Quality(y, report.alert_rate, precision, None, None, None, None, 0, cause)

    def state(self) -> State:
        return {
            "models": dumps((self.model, self._scorer)),
            "counters": asdict(self.counters),
            "quality": self._monitor.state(),
            "sample": self.sample.state(),
            "positive": None if self._thresholded else self._named_positive,
            "audit_rate": self._audit_rate,
            "classes": list(self.classes.known),
            "learned_classes": list(self._learned_classes),
            "is_ready": self.is_ready,
            "labels_come_apart": self._labels_come_apart,
            "max_features": self.features.names.limit,
            "features": self.features.state(),
            "join": self.join.state(),
        }


def _blame_event(error: Exception) -> NoReturn:
    # A model that lacks an attribute of its own is broken, as after an upgrade of river. Behind a
    # sampler it would fail on the kept events alone, too few in a row to stop the loop.
    if isinstance(error, AttributeError) and type(error.obj).__module__ != "builtins":
        raise error
    if isinstance(error, PositiveInDoubt):
        raise error
    raise BadEvent(f"the model raised {error!r:.200}") from error


def _present(fields: Any) -> Sequence[Any]:
    """The names that have a value. A table of events and labels has nulls in a label's row."""
    if isinstance(fields, dict):
        return [name for name, value in fields.items() if not is_blank(value)]
    return [fields] if fields else []


def _pack(id: Any, x: Any) -> bytes:
    try:
        return pickle.dumps((id, x), PROTOCOL)
    except PICKLE_ERRORS as error:
        raise BadEvent(f"cannot be stored until its label comes: {error!r:.200}") from error
