"""How a label reached the model: how late, and how likely it was to come at all.

Whoever knows that says so with `teach`. It goes to every calibration inside the model, past the
pipelines and wrappers between them, which would drop a keyword or be slowed by it.
"""

from collections import deque
from contextvars import ContextVar
from statistics import median_low
from typing import Any, NamedTuple

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.online.models import are_equal, own_copy

MARKED_EVERY = 61  # predictions; a prime, so as not to fall in step with a batch
MEASURES = 5  # whose median is the lag, so that a straggler does not set it


class Labelling(NamedTuple):
    lag: float
    """About how many events are learned between an event's prediction and its own turn."""

    worth: float = 1.0
    """Its part of one event for the prior and the goal, if its score made its label likelier."""


PROMPT = Labelling(0)
_TOLD: ContextVar[Labelling | None] = ContextVar("labelling", default=None)


def teach(learn_one: Any, x: Any, y: Label, labelling: Labelling | None, **kwargs: Any) -> None:
    token = _TOLD.set(labelling)
    try:
        learn_one(x, y, **kwargs)
    finally:
        _TOLD.reset(token)


@stored_as("lag_meter")
class LagMeter:
    """Finds the lag where nobody tells it: marks a few events, and waits for their features.

    The nth mark replaces the last one whose number has as many factors of 2. So a few dozen at
    most are held, and whatever the lag, some outlast it.
    """

    def __init__(self) -> None:
        self._marks: dict[int, tuple[Any, int]] = {}  # the features, and the events learned by then
        self._lags: deque[int] = deque(maxlen=MEASURES)
        self._lag = 0
        self._n_predicted = 0
        self._n_learned = 0

    def note_prediction(self, x: Any) -> None:
        self._n_predicted += 1
        if not self._n_predicted % MARKED_EVERY:
            number = self._n_predicted // MARKED_EVERY
            self._marks[number & -number] = (own_copy(x), self._n_learned)

    def labelling_of(self, x: Any) -> Labelling:
        """Call it for each event that is learned."""
        if told := _TOLD.get():
            return told
        for place, (marked, n_learned) in self._marks.items():
            if are_equal(marked, x):
                del self._marks[place]
                self._lags.append(self._n_learned - n_learned)
                self._lag = median_low(self._lags)
                break
        self._n_learned += 1
        return Labelling(self._lag) if self._lag else PROMPT
