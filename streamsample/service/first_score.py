"""What was published for an event, as the join stores it."""

import pickle
from typing import Any, NamedTuple

from streamsample.core.labels import Label
from streamsample.service.records import Score
from streamsample.service.store.checkpoint import PROTOCOL


class FirstScore(NamedTuple):
    """Format 2 stored only the first two. With no probabilities, the event was not scored."""

    decision: Label = None
    probabilities: dict[Label, float] | None = None
    ready: bool = True
    audit: bool | None = None
    audit_rate: float | None = None
    of_stack: tuple[Any, ...] = ()

    def flags(self, positive: Label) -> bool:
        return bool(self.ready and self.probabilities is not None and self.decision == positive)

    def score(self, id: Any) -> Score | None:
        if self.probabilities is None:
            return None
        return Score(id, self.decision, self.probabilities, self.ready, self.audit)


def packed(
    score: Score | None, audit_rate: float | None, of_stack: tuple[Any, ...]
) -> bytes | None:
    if score is None:
        return pickle.dumps(tuple(FirstScore(of_stack=of_stack)), PROTOCOL) if of_stack else None
    fields = (score.decision, score.probabilities, score.ready, score.audit, audit_rate, of_stack)
    return pickle.dumps(fields, PROTOCOL)


def unpacked(stored: bytes | None) -> FirstScore:
    return FirstScore(*pickle.loads(stored)) if stored else FirstScore()
