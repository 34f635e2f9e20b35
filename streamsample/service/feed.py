"""A loop's hold on a `SharedModel`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, Self

from streamsample.service.errors import BadEvent, CheckpointError
from streamsample.service.events import Event
from streamsample.service.keeper import Keeper
from streamsample.service.label_field import LabelField
from streamsample.service.quality import Quality
from streamsample.service.records import Correction, Counters, DeadLetter, Score
from streamsample.service.streams import Lag

Take = Callable[[Any, Any, Any, float | None, float, bool], Score | None]


class Feed:
    """Hands the events of one `kind` of source to the model, and saves both at one point.

    While it is open nobody else can save, since only the loop knows the source's position. If the
    loop is `alone`, no other thread can reach the model, and events need no lock.
    """

    def __init__(self, keeper: Keeper, kind: str, label: str, with_ids: bool, alone: bool) -> None:
        self._keeper = keeper
        self._kind = kind
        self._is_alone = alone
        self._learner = keeper.learner
        self._lock = keeper.locked().lock
        self.news: list[Correction | DeadLetter] = self._learner.outbox if alone else []

        self._positions: dict[str, Any] = keeper.notes.get("positions", {})
        self._label_field = LabelField(label, kind, with_ids, self._positions)
        if saved := keeper.notes.get("label_field"):
            self._resume(LabelField(**saved))
        self.is_ahead = False  # whether the model has events that the saved position is before

    def _resume(self, old: LabelField) -> None:
        if old.is_same(self._label_field):
            self._label_field = old
        else:
            self._label_field = old.followed_by(self._label_field)
            self._positions = self._label_field.start

    def __enter__(self) -> Self:
        with self._lock:
            if self._keeper.is_claimed and self._keeper.checkpoint:
                raise CheckpointError("another loop is feeding this model, or failed while it was")
            self._keeper.is_claimed = True
        return self

    def __exit__(self, *_: object) -> None:
        # A model that is ahead of its saved position must never be saved, so it stays claimed.
        self._keeper.is_claimed = self.is_ahead

    @property
    def position(self) -> Any:
        """Where the source goes on, or None for its start."""
        return self._positions.get(self._kind)

    @property
    def counters(self) -> Counters:
        with self._lock:
            return replace(self._learner.counters)

    @property
    def quality(self) -> Quality:
        with self._lock:
            return self._learner.quality(None)

    @property
    def needs_saving(self) -> bool:
        return self._learner.needs_saving

    @property
    def has_had_a_label(self) -> bool:
        """Whether the label field has ever given one."""
        return self._label_field.has_given_a_label

    @property
    def failed_turns(self) -> int:
        """The most waiting events of one class that the model has refused in a row."""
        with self._lock:
            return max(self._learner.failed_turns.values(), default=0)

    def skip_calibration(self) -> None:
        self._learner.skip_calibration()

    def preview(self, events: list[Event]) -> None:
        with self._lock:
            self._learner.preview(events)

    def taker(self) -> Take:
        """The function for the next batch's events, as `Learner.take`. It may leave `news`."""
        if self._is_alone and self._label_field.has_given_a_label:
            return self._learner.take
        return self._take

    def _take(
        self, x: Any, y: Any, id: Any, time: float | None, rate: float, scored: bool
    ) -> Score | None:
        learner = self._learner
        field = self._label_field
        self._lock.acquire()  # a third of the cost of `with`
        try:
            is_watched = y is None and not field.has_given_a_label and type(x) is dict
            if is_watched:
                field.check_unlabelled(x, learner.features.names.known)
            score = learner.take(x, y, id, time, rate, scored)
            if is_watched:
                field.note_unlabelled(x)
            elif y is not None:
                field.has_given_a_label = True
            if learner.outbox and not self._is_alone:
                self.news += learner.outbox
                learner.outbox.clear()
            return score
        finally:
            self._lock.release()

    def learn_all(self, events: list[Any]) -> dict[int, BadEvent] | None:
        """As `Learner.learn_all`. Other threads must not wait for a whole batch."""
        may_hurry = self._is_alone and self.has_had_a_label
        return self._learner.learn_all(events) if may_hurry else None

    def note_lag(self, lag: Lag) -> None:
        self._keeper.lag = lag

    def count_rejection(self) -> None:
        with self._lock:
            self._learner.counters.rejected += 1

    def finish(self) -> None:
        """The source has ended. A join that is about to be thrown away gives up what it can."""
        if self._is_alone and self._keeper.checkpoint is None:
            self._learner.room.finish()

    def save(self, position: Callable[[], Any]) -> None:
        if self._keeper.checkpoint is None:
            self._keeper.relieve_memory()
        else:
            self._positions = self._positions | {self._kind: position()}
            notes = {"positions": self._positions, "label_field": asdict(self._label_field)}
            self._keeper.save(notes)
        self.is_ahead = False
