"""`run` and its loop: read a batch, process each message, publish, and commit now and then."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any, NamedTuple

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label
from streamsample.service.errors import BadLabel
from streamsample.service.events import EventReader, Parse
from streamsample.service.features.names import MAX_FEATURES
from streamsample.service.features.types import Declared
from streamsample.service.io.arguments import SinkLike, SourceLike, as_source, open_sink
from streamsample.service.io.base import PAUSE, Batch, BatchSource, Sink, Stop
from streamsample.service.join import Join
from streamsample.service.learner import Failure, Outcome
from streamsample.service.progress import Progress
from streamsample.service.quality import Quality
from streamsample.service.records import Counters, Score
from streamsample.service.refits import BLOCK
from streamsample.service.rejections import MAX_REJECTIONS, Rejections
from streamsample.service.shared import SharedModel
from streamsample.service.store.checkpoint import FilePath, State, dumps

log = logging.getLogger(__package__)

SAVE_INTERVAL = 60  # seconds, for a stream too slow to reach `checkpoint_every`
FIRST_BATCH = 16  # messages
LARGEST_BATCH = 250  # stays in the processor's cache
LARGEST_JOINED_BATCH = 1_000  # makes a full join 5% quicker
TURN = 0.002  # seconds between two pauses for other threads, well within Python's own 5 ms


@dataclass(frozen=True)
class Result:
    """What `run` returns.

    Attributes
    ----------
    model
        The trained river model: the one given, or the one from the checkpoint. If it does not
        calibrate itself, only `load` gives the probabilities that the service has published.
    counters
        The `Counters`, which include earlier runs on the same checkpoint.
    quality
        The `Quality` of the recent scores, if the run made any. It also says if the labels are
        `unfair`.
    stopped
        True if a signal or `stop` has ended the run before its source did.
    """

    model: Any
    counters: Counters
    quality: Quality
    stopped: bool = False

    @property
    def learned(self) -> int:
        """Labelled events given to the model."""
        return self.counters.learned

    @property
    def rejected(self) -> int:
        """Bad events."""
        return self.counters.rejected


def run(
    model: Any,
    source: SourceLike,
    *,
    label: str = "y",
    id: str | None = None,
    time: str | None = None,
    parse: Parse | None = None,
    join: Join | None = None,
    classes: Iterable[Label] | None = None,
    features: Declared | None = None,
    max_features: int = MAX_FEATURES,
    positive: Label = None,
    audit_rate: float | None = None,
    checkpoint: FilePath | None = None,
    checkpoint_every: int = 100_000,
    scores: SinkLike | None = None,
    corrections: SinkLike | None = None,
    dead_letters: SinkLike | None = None,
    max_rejections: int | None = MAX_REJECTIONS,
    stop: threading.Event | None = None,
) -> Result:
    """Score and learn a stream of events, until it ends or SIGTERM or Ctrl-C comes.

    Parameters
    ----------
    model
        A river classifier or pipeline. Or a `SharedModel`, for other threads to predict with and
        to read the counters of meanwhile; it brings its own `join`, `checkpoint` and so on.
    source
        `JsonLines` or its path, `Kafka`, a `Source` of your own, a data frame, or an iterable of
        dicts, JSON texts or ``(x, y)`` pairs.
    label, id, time
        The fields of an event that are not features. With an `id`, an event and its label may
        come apart, in either order. `time` is the clock of a `Join` whose age is a timedelta.
    parse
        Turns a decoded message of another shape into a flat dict, or into None to skip it.
    join
        How long events and labels wait for each other; see `Join`.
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
    checkpoint
        The file to save to. If it exists, the run goes on from it, so it must be trusted.
    checkpoint_every
        The most events between two saves. It also saves once a minute, and at the end.
    scores, corrections, dead_letters
        Sinks for each event's `Score`, made before it is learned, each `Correction` and each
        `DeadLetter`: a function, `JsonLines` or its path, `Kafka`, or a `Sink` of your own.
    max_rejections
        Raise `TooManyRejections` at this many bad events in a row. None never does.
    stop
        Set this to end the run from another thread.

    Examples
    --------
    >>> from river import linear_model
    >>> from streamsample import RandomUnderSampler
    >>> model = RandomUnderSampler(linear_model.LogisticRegression(), seed=1)
    >>> events = ['{"amount": 2, "y": 0}', '{"amount": "two", "y": 0}', {"amount": 9, "y": "1"}]
    >>> result = run(model, events, dead_letters=lambda letter: print(letter.reason))
    feature 'amount' has been numeric, but is 'two'
    >>> result.learned, result.rejected
    (2, 1)
    """
    check_number(checkpoint_every, "checkpoint_every", whole=True)
    if id is None and (join, time, corrections, audit_rate) != (None,) * 4:
        raise ValueError(
            "audit_rate, join, time and corrections are for late labels, and need id to be given"
        )
    if time is not None and not isinstance(model, SharedModel) and not (join and join.is_timed):
        log.warning("time is ignored, as the join's max_age is a number of events; see Join")
    events = EventReader(label, id, time, parse, needs_labels=id is None and scores is None)
    with ExitStack() as stack:
        is_own = not isinstance(model, SharedModel)
        shared = model
        options: dict[str, Any] = {
            "checkpoint": checkpoint,
            "join": join,
            "classes": classes,
            "features": features,
            "max_features": None if max_features == MAX_FEATURES else max_features,
            "positive": positive,
            "audit_rate": audit_rate,
        }
        given = {name: value for name, value in options.items() if value is not None}
        if is_own:
            shared = SharedModel(model, **given)
            stack.callback(shared.close, save=False)
        elif given:
            raise ValueError(f"give {' and '.join(given)} to the SharedModel, not to run")
        is_throwaway = is_own and checkpoint is None
        with shared.locked() as learner:
            needs_lock = not is_own or learner.refits is not None
            process = shared.process if needs_lock else learner.process
            if is_throwaway and scores is None and audit_rate is None:
                learner.use(model)  # uncalibrated, as nobody will ever ask it for a score
        stopper = stack.enter_context(Stop(stop))
        reader = as_source(source, events, stopper, shared.has_checkpoint)
        sinks = Sinks(*(open_sink(s, source, stack) for s in (scores, corrections, dead_letters)))
        loop = Loop(shared, process, reader, events, sinks, max_rejections)
        has_ended = loop.run(checkpoint_every, stopper, is_throwaway)
    return Result(shared.model, shared.counters, shared.quality(), stopped=not has_ended)


class Sinks(NamedTuple):
    scores: Sink | None
    corrections: Sink | None
    dead_letters: Sink | None


class Loop:
    """Commits only between batches, where the model and the source's position agree."""

    def __init__(
        self,
        shared: SharedModel,
        process: Callable[[Any, bool], Outcome],
        source: BatchSource,
        events: EventReader,
        sinks: Sinks,
        max_rejections: int | None,
    ) -> None:
        self._shared = shared
        self._process_one = process
        self._source = source
        self._events = events
        self._sinks = sinks
        self._rejections = Rejections(sinks.dead_letters, max_rejections)
        self._n_unsaved = 0  # messages
        self._is_in_batch = False
        self._turn_ends = 0.0
        self._has_begun = False

    def run(self, checkpoint_every: int, stop: Stop, is_throwaway: bool) -> bool:
        """Returns whether the source has ended."""
        saved = self._shared.claim()
        try:
            self._open(saved)
            with closing(self._source):
                return self._read_until_done(checkpoint_every, stop, is_throwaway)
        finally:
            # A model that is ahead of the saved position must never be saved, and stays claimed.
            if not (self._n_unsaved or self._is_in_batch):
                self._shared.let_go()

    def _open(self, saved: State) -> None:
        events = self._events
        name = self._source.name
        with self._shared.locked() as learner:
            is_feature = learner.features.names.__contains__
            progress = Progress(saved, name, events.label, events.id is not None, is_feature)
            self._n_overtaken_before = learner.join.n_overtaken
            self._looks_ahead = learner.refits is not None
        self._progress = progress
        if not progress.field.has_given_a_label:
            events.former_label = progress.field.former_name
        self._source.open(progress.position)

    def _read_until_done(self, checkpoint_every: int, stop: Stop, is_throwaway: bool) -> bool:
        self._position = self._source.position()
        dumps(self._position, f"the position of {self._source.name}")  # fail now, not later
        self._progress.begin_at(self._position)
        size = FIRST_BATCH
        largest = LARGEST_BATCH if self._events.id is None else LARGEST_JOINED_BATCH
        if self._looks_ahead:
            largest = BLOCK
        saved_at = monotonic()
        while not stop.requested:
            batch = self._read(max(1, min(size, checkpoint_every - self._n_unsaved)))
            if batch is None:
                # A join that is about to be thrown away gives up what it can.
                self._report_failures(self._shared.catch_up(is_final=is_throwaway))
                self._finish()
                return True
            began = monotonic()
            if not self._process(batch) and not stop.requested:
                self._report_failures(self._shared.catch_up(is_final=False))
            now = monotonic()
            # A slow model gets small batches, so that no stop and no score waits long for an end.
            size = min(2 * size, largest) if now - began < PAUSE else max(size // 2, 1)
            is_overdue = self._n_unsaved > 0 and now > saved_at + SAVE_INTERVAL
            is_due = is_overdue or self._n_unsaved >= checkpoint_every
            if (is_due and self._rejections.allow_saving(is_overdue)) or self._shared.needs_saving:
                self._commit()
                saved_at = monotonic()
        self._finish()
        return False

    def _read(self, most: int) -> Batch | None:
        try:
            return self._source.read(most)
        except Exception:
            self._finish()  # what came before the source's failure is good
            raise
        finally:
            self._shared.lag = self._source.lag

    def _process(self, batch: Batch) -> int:
        """Give each message to the model, publish what comes back, and return their number."""
        process = self._process_one
        scored = self._sinks.scores is not None
        scores: list[Score] = []
        events: Iterable[Any] = map(self._events.read, batch.messages)
        reads_at_once = self._looks_ahead or not self._events.parse
        if reads_at_once and not (batch.is_live or self._events.former_label):
            events = list(events)  # one step for all is quicker than all steps for each
            if self._looks_ahead:
                with self._shared.locked() as learner:
                    learner.expect(events)
        self._is_in_batch = True
        follows_a_good_event = False  # then another needs no note
        index = -1
        try:
            for index, event in enumerate(events):
                if event is None:
                    continue
                if monotonic() > self._turn_ends:
                    self._let_others_in()
                outcome = process(event, scored)
                if score := outcome.score:
                    if score.id is None:
                        score.id = batch.where(index)
                    scores.append(score)
                    if batch.is_live:
                        self._publish(scores)
                if not (follows_a_good_event and outcome.took_event) or outcome.failures:
                    self._note(outcome, batch, index)
                    has_labels = self._progress.field.has_given_a_label
                    follows_a_good_event = outcome.took_event and has_labels
        finally:
            self._publish(scores)
        self._position = self._source.position()
        self._n_unsaved += index + 1
        self._is_in_batch = False
        if index >= 0:
            self._has_begun = True
            self._rejections.check_order(self._n_overtaken())
        return index + 1

    def _let_others_in(self) -> None:
        """Pause between two events, while the model is free.

        Python would switch threads in the middle of one, so a request would wait for several more
        switches. And it counts anew at each of numpy's brief releases, for up to a second.
        """
        if threading.active_count() > 1:
            sleep(1e-6)
        self._turn_ends = monotonic() + TURN

    def _publish(self, scores: list[Score]) -> None:
        if scores and self._sinks.scores is not None:
            records = scores.copy()
            scores.clear()
            self._sinks.scores.write(records)

    def _note(self, outcome: Outcome, batch: Batch, index: int) -> None:
        """Publish all but the score, and watch for a wrong set-up."""
        field = self._progress.field
        if (error := outcome.error) and outcome.took_label:
            self._rejections.send(error, batch.where(index), batch.original(index))
        elif error:
            doubts_field = isinstance(error, BadLabel) and field.with_ids
            doubts_field = doubts_field and not field.has_given_a_label
            self._rejections.report(error, batch.where(index), batch.original(index), doubts_field)
        if outcome.took_event:
            self._rejections.note_event()
        if outcome.took_label:
            self._rejections.note_label()
            field.has_given_a_label = True
            self._events.former_label = None
        if outcome.correction and self._sinks.corrections is not None:
            self._sinks.corrections.write([outcome.correction])
        self._report_failures(outcome.failures)

    def _report_failures(self, failures: Sequence[Failure]) -> None:
        for failure in failures:
            self._rejections.report_waiting(*failure)

    def _n_overtaken(self) -> int:
        with self._shared.locked() as learner:
            n_overtaken = learner.join.n_overtaken
        return n_overtaken if n_overtaken != self._n_overtaken_before else 0  # an earlier run's

    def _finish(self) -> None:
        self._warn()
        if self._rejections.has_rejected_all:  # once the set-up is right, those messages are needed
            log.warning("Nothing was learned, as all was rejected: %s", self._shared.counters)
            self._flush()
            self._n_unsaved = 0
        else:
            self._rejections.check_events()
            self._commit()

    def _warn(self) -> None:
        with self._shared.locked() as learner:
            counters = learner.counters
            learner.fairness.warn()
        if self._has_begun and not self._progress.field.has_given_a_label:
            log.warning("No label has come. Are the labels in field %r?", self._events.label)
        if n_late := self._n_overtaken():
            log.warning(
                "%s labels came after their events' wait was over. Are the events and "
                "the labels sorted together by time, and is max_age long enough?",
                n_late,
            )
        if counters.held > max(counters.learned, counters.waiting / 2):
            log.warning(
                "%s labelled events have not been learned, as earlier ones may still get a label; "
                "a shorter max_age ends that wait sooner",
                f"{counters.held:,}",
            )

    def _flush(self) -> None:
        for sink in self._sinks:
            if sink is not None:
                sink.flush()

    def _commit(self) -> None:
        self._flush()  # first, so that a crash repeats output and never loses it
        self._rejections.check_labels()
        done_with = self._position
        if self._shared.has_checkpoint:
            self._shared.commit(self._progress.state(self._position))
            done_with = self._progress.done_with(self._position)
        else:
            self._shared.relieve_memory()
        self._n_unsaved = 0
        self._source.committed(done_with)
        log.info("So far: %s", self._shared.counters)
        if self._sinks.scores is not None:
            log.info("Recently, %s", self._shared.quality())
