"""For the `Refitted` models in a learner: runs their fits in threads, and shows what is coming."""

import logging
from collections.abc import Sequence
from threading import Thread
from typing import Any

from streamsample.online.fit import PendingFit
from streamsample.online.refitted import Refitted
from streamsample.online.wrapper import learners_in

log = logging.getLogger(__package__)

BLOCK = 1_000  # events that a fit is asked about at once


class Refits:
    def __init__(self, models: list[Refitted]) -> None:
        self._models = models
        self._threads: dict[int, tuple[PendingFit, Thread]] = {}  # by the place of the model
        self._n_reported = [model.n_failures for model in models]

    @classmethod
    def of(cls, model: Any) -> Refits | None:
        models = [learner for learner in learners_in(model) if isinstance(learner, Refitted)]
        return cls(models) if models else None

    def expect(self, events: Sequence[Any], purpose: str) -> None:
        for model in self._models:
            model.expect(events, purpose)

    def tend(self) -> int:
        """After an event is learned: start the new fits, and report and count those that failed."""
        n_failed = 0
        for place, model in enumerate(self._models):
            if model.pending:
                self._thread_for(place, model.pending)
            if model.n_failures != self._n_reported[place]:
                n_failed += model.n_failures - self._n_reported[place]
                self._n_reported[place] = model.n_failures
                log.error("A fit has failed, and changes nothing: %s", model.last_failure)
        return n_failed

    def awaited(self) -> Thread | None:
        """The thread of an unfinished fit that is to take over with the next learned event."""
        for place, model in enumerate(self._models):
            if model.until_takeover == 1 and model.pending:
                thread = self._thread_for(place, model.pending)
                if thread.is_alive():
                    return thread
        return None

    def _thread_for(self, place: int, fit: PendingFit) -> Thread:
        if place not in self._threads or self._threads[place][0] is not fit:
            thread = Thread(target=fit.run, name="streamsample-fit")
            thread.start()
            self._threads[place] = (fit, thread)
        return self._threads[place][1]
