"""A learner behind a lock, with its checkpoint. All events and all saves go through here."""

import logging
import os
import pickle
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import time as wall_clock
from typing import Any, NoReturn, Self

from msgspec.structs import replace

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label
from streamsample.online.models import check_classifier
from streamsample.service import migrations
from streamsample.service.audit import check_audit_rate
from streamsample.service.errors import BadEvent, CheckpointError
from streamsample.service.events import Event, are_features, own_features
from streamsample.service.fairness import Fairness
from streamsample.service.features.names import MAX_FEATURES
from streamsample.service.features.types import Declared
from streamsample.service.io.base import Lag
from streamsample.service.join import Join
from streamsample.service.join.prior import LatePrior
from streamsample.service.learner import Failure, Learner, Outcome, Settings
from streamsample.service.quality import Quality
from streamsample.service.records import Correction, Counters, Score
from streamsample.service.restarts import describe, go_on_with
from streamsample.service.scoring import calibrated
from streamsample.service.store.checkpoint import (
    Checkpoint,
    FilePath,
    State,
    dumps,
    read_models,
    read_state,
)
from streamsample.service.store.database import Database

log = logging.getLogger(__package__)

NOTES = ("positions", "label_field", "description")


class SharedModel:
    """Predicts, learns and joins late labels, for any number of threads or asyncio tasks.

    Bad input raises `BadEvent` before it reaches the model. Used as a context manager, it saves
    and closes its checkpoint at the end.

    Parameters
    ----------
    model
        A river classifier or pipeline, with or without a sampler. It is trained in place, so
        leave it alone meanwhile. If the checkpoint exists, the model in there is used instead,
        with the desired mix and the threshold's goal of this one; see also `replace_model`.
    checkpoint
        The file to resume from and to `save` to. Loading it unpickles, so it must be trusted.
    join
        How long events and labels wait for each other. By default, for 100,000 later events.
    classes
        The only labels to accept, for a model whose sampler has no `desired_dist` to list them.
    features
        The types of some or all features: ``float``, ``str``, or ``(low, high)`` for a number
        with limits. Any other feature gets the type that first reaches ten values.
    max_features
        The most feature names that the model may meet. One event may have half as many.
    positive
        The class that `quality` is for, and whose decisions are alerts. By default, the one that
        `Thresholded` flags, or 1 if the labels are 0 and 1, -1 and 1, or booleans.
    audit_rate
        If only reviewed events get labels: mark this share of the unflagged events for review too.
        Of the events with an id, only alerts and these are then learned, with their weights.

    Examples
    --------
    >>> from river import linear_model
    >>> from streamsample import RandomUnderSampler
    >>> shared = SharedModel(RandomUnderSampler(linear_model.LogisticRegression(), seed=1))
    >>> shared.predict({"amount": 1.5}, id="a7").probabilities
    {False: 0.5, True: 0.5}
    >>> shared.label("a7", "true")
    >>> shared.label("a7", 1)
    >>> print(shared.counters)
    1 learned, 1 scored, 1 repeated
    """

    saved_at: float | None = None

    def __init__(
        self,
        model: Any,
        checkpoint: FilePath | None = None,
        *,
        join: Join | None = None,
        classes: Iterable[Label] | None = None,
        features: Declared | None = None,
        max_features: int = MAX_FEATURES,
        positive: Label = None,
        audit_rate: float | None = None,
    ) -> None:
        check_classifier(model, "model")
        check_number(max_features, "max_features", at_least=2, whole=True)
        if audit_rate is not None:
            check_audit_rate(audit_rate)
        settings = Settings(join or Join(), classes, features, max_features, positive, audit_rate)
        if checkpoint is None:
            self._start(model, calibrated(model), settings, Database(), {})
            return
        file = Checkpoint(checkpoint)
        try:
            self._open(model, settings, file)
        except BaseException:
            file.close()
            raise

    def _open(self, given: Any, settings: Settings, file: Checkpoint) -> None:
        if not (saved := file.read()):
            dumps(given)  # fail now, not after an hour's learning
            self._start(given, calibrated(given), settings, file, {"description": describe(given)})
            return
        model, scorer = read_models(file.path, saved)
        state = migrations.upgraded(saved)
        state["description"] = go_on_with(model, given, state.get("description"), file.path)
        self._start(model, calibrated(scorer), settings, file, state)
        migrations.fill_tables(self._learner.join.tables, saved)
        self.saved_at = os.path.getmtime(file.path)
        log.info("Resumed from %s: %s", file.path, self.counters)

    def _start(
        self, model: Any, scorer: Any, settings: Settings, database: Database, state: State
    ) -> None:
        self._learner = Learner(model, scorer, settings, database, state)
        self._database = database
        self._checkpoint = database if isinstance(database, Checkpoint) else None
        self._notes = {name: state[name] for name in NOTES if name in state}  # saved beside it
        self._lock = threading.Lock()
        self._n_waiting = 0  # calls, for a fit
        self._saving = threading.Lock()  # keeps an older state from replacing a newer one
        self._is_claimed = False  # by a loop that runs or has failed, so the saved position is old
        self._pid = os.getpid()
        self.at_start = self._learner.totals()
        self.lag: Lag = {}  # of the source that a loop reads

    def predict(self, x: Mapping[Any, Any] | str, id: Any = None) -> Score:
        """Score an event. Under an `id`, it waits for its label, and a retry gets this score."""
        score = self._call(_event(x, None, id), scored=True).score
        assert score
        return score

    def label(self, id: Any, y: Label) -> Correction | None:
        """Give the label for `id`, before or after its event. A changed one is a `Correction`."""
        if id is None or y is None:
            self._call(BadEvent(f"the {'label' if y is None else 'id'} is missing"))
        return self._call(Event(None, y, id)).correction

    def learn(self, x: Mapping[Any, Any] | str, y: Label, rate: float = 1.0) -> None:
        """Learn a labelled event now. `rate` is how often its class was used upstream."""
        if rate != 1.0:
            check_number(rate, "rate")
        self._call(BadEvent("the label is missing") if y is None else _event(x, y, None, rate))

    def _call(self, event: Event | BadEvent, scored: bool = False) -> Outcome:
        self._check_process()  # first: a fork may have copied the lock while it was held
        outcome = self.process(event, scored)
        if outcome.error:
            raise outcome.error
        if isinstance(event, Event) and event.id is not None:
            self.relieve_memory()
        return outcome

    @property
    def model(self) -> Any:
        """The river model itself, which is not safe to use while others are; see `snapshot`."""
        return self._learner.model

    @property
    def counters(self) -> Counters:
        """The `Counters` at this moment."""
        with self.locked() as learner:
            return learner.counters

    def quality(self, positive: Label = None) -> Quality:
        """The `Quality` of the recent scores, by default for the class that is flagged."""
        with self.locked() as learner:
            return learner.quality(positive)

    def snapshot(self) -> Any:
        """A copy of the river model as it is between two events."""
        with self.locked() as learner:
            frozen = dumps(learner.model)
        return pickle.loads(frozen)

    def save(self) -> None:
        """Write the checkpoint. Others wait while the model is pickled, but not for the disk."""
        if self._checkpoint is None:
            raise CheckpointError("this SharedModel was given no checkpoint")
        self.commit()

    def close(self, save: bool = True) -> None:
        """Save, unless told not to, and let another writer have the checkpoint."""
        if self._checkpoint is None:
            return
        self._check_process()
        try:
            if save and self._checkpoint.is_open and not self._is_claimed:
                self.commit()
        finally:
            with self._saving, self._lock:
                self._checkpoint.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a SharedModel cannot be copied or pickled, as it owns a lock and a database; "
            "snapshot() gives a model that can, and a checkpoint keeps all of its state"
        )

    # The rest serves the loop, the backtest and the collector, and is not in the reference.

    def process(self, event: Event | BadEvent, scored: bool) -> Outcome:
        self._lock.acquire()  # a third of the cost of `with`
        try:
            if self._learner.refits is None:
                return self._learner.process(event, scored)
            is_labelled = isinstance(event, Event) and event.y is not None
            while is_labelled and self._wait_for_a_fit():
                pass
            outcome = self._learner.process(event, scored)
            # An event without a label can end the wait of others. One call sees to them.
            if self._learner.is_held_up and not self._n_waiting:
                outcome = replace(outcome, failures=[*outcome.failures, *self._learn_due()])
            return outcome
        finally:
            self._lock.release()

    def _learn_due(self) -> list[Failure]:
        failures = list(self._learner.learn_due())
        while self._learner.is_held_up:
            self._wait_for_a_fit()
            failures += self._learner.learn_due()
        return failures

    def _wait_for_a_fit(self) -> bool:
        """If the next event to be learned needs one. Meanwhile others have the lock, to predict."""
        refits = self._learner.refits
        if not (refits and (thread := refits.awaited())):
            return False
        self._n_waiting += 1
        self._lock.release()
        try:
            thread.join()
        finally:
            self._lock.acquire()
            self._n_waiting -= 1
        return True

    def catch_up(self, is_final: bool) -> Sequence[Failure]:
        with self.locked() as learner:
            learner.join.catch_up(is_final)
            if is_final:
                learner.sample.expect_no_more_labels()
            return self._learn_due()

    def commit(self, progress: State | None = None) -> None:
        # The only save. The model, the join and a loop's `progress` go into one transaction.
        self._check_process()
        with self._saving:
            with self.locked() as learner:
                if self._checkpoint is None:
                    self._database.write(learner.join.changes())
                    learner.join.tables.mark_saved()
                    return
                if self._is_claimed and progress is None:
                    raise CheckpointError("only the loop that is feeding this model can save it")
                self._notes |= progress or {}
                state = learner.state() | self._notes
                changes = learner.join.changes()
            self._checkpoint.save(state, changes)
            self.saved_at = wall_clock()
            with self.locked() as learner:
                learner.join.tables.mark_saved()

    @property
    def has_checkpoint(self) -> bool:
        return self._checkpoint is not None

    @property
    def needs_saving(self) -> bool:
        return self._learner.join.tables.needs_saving

    def relieve_memory(self) -> None:
        # Move the join's changes to the disk, if there are many and no loop is there to.
        if self.needs_saving and not (self._is_claimed and self._checkpoint):
            try:
                self.commit()
            except CheckpointError as error:  # the event has been taken, so it has not failed
                log.error("The join stays in memory for now: %s", error)

    def claim(self) -> State:
        # Only a loop knows its source's position, so nobody else may save until it has let go.
        with self.locked() as learner:
            if self._is_claimed and self._checkpoint:
                raise CheckpointError("another loop is feeding this model, or failed while it was")
            self._is_claimed = True
            learner.join.expect_backlog()
            return self._notes

    def let_go(self) -> None:
        self._is_claimed = False

    @contextmanager
    def locked(self) -> Iterator[Learner]:
        self._check_process()
        with self._lock:
            yield self._learner

    def _check_process(self) -> None:
        if self._database.is_bound_to_process and os.getpid() != self._pid:
            raise CheckpointError(
                "this SharedModel belongs to the process that made it, and cannot be used after a "
                "fork; make it in the worker, or give the workers a copy from load"
            )


def _event(x: Any, y: Label, id: Any, rate: float = 1.0) -> Event | BadEvent:
    if not are_features(x):
        return BadEvent(f"features must be a mapping, got {x!r:.80}")
    return Event(own_features(x), y, id, None, rate)


def load(checkpoint: FilePath) -> SharedModel:
    """The model in a checkpoint, to inspect or to serve from, even while its writer runs.

    It has the checkpoint's calibration and counters, but not its waiting events, and no way to
    save; a `Replica` also picks up later saves. Loading unpickles, which can run any code: load
    only files that you trust.
    """
    saved = read_state(checkpoint)
    model, scorer = read_models(checkpoint, saved)
    state = migrations.upgraded(saved)
    kept = {
        name: state[name] for name in ("max_features", "positive", "audit_rate") if name in state
    }
    settings = Settings(Join(), **kept)
    shared = SharedModel.__new__(SharedModel)
    shared._start(model, calibrated(scorer), settings, Database(), state | {"join": {}})
    prior = state["join"].get("prior", {})
    shared._learner.prior = LatePrior(prior.get("default"), 1, prior)
    fairness = state.get("sample", {}).get("fairness", {})
    shared._learner.fairness = Fairness(fairness.get("default"), fairness)
    shared.saved_at = os.path.getmtime(checkpoint)
    return shared
