"""What one model has said and done during a comparison."""

from array import array
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from streamsample.core.labels import Label

SNAPSHOT_EVERY = 100  # events
NO_CLASS = -1


@dataclass(frozen=True)
class Run:
    """A finished recording. Classes are numbered, and are the columns."""

    probas: np.ndarray  # a row for each event; all 0 where the model had no answer
    decisions: np.ndarray
    trained: np.ndarray | None  # updates so far, a row for each snapshot
    seconds: float
    of_audit: dict[str, float] = field(default_factory=dict)


class Recording:
    """`updates` gives the model's updates so far by class, or None if they are unknown."""

    def __init__(self, updates: Callable[[], Counter[Label] | None]) -> None:
        self.seconds = 0.0
        self._updates = updates
        self._probas: dict[Label, array[float]] = {}
        self._decisions: list[Label] = []
        self._trained: list[Counter[Label] | None] = []

    def add(self, decision: Label, proba: Mapping[Label, float]) -> None:
        if self._decisions and len(self._decisions) % SNAPSHOT_EVERY == 0:
            self._trained.append(self._updates())
        for label in proba:
            if label not in self._probas:
                self._probas[label] = array("d", bytes(8 * len(self._decisions)))
        for label, column in self._probas.items():
            column.append(proba.get(label, 0.0))
        self._decisions.append(decision)

    def finish(self, classes: Sequence[Label]) -> Run:
        """`classes` are the stream's, as this model spells them."""
        code_of = {label: code for code, label in enumerate(classes)}
        if -1 in code_of:
            code_of.setdefault(False, code_of[-1])  # as river's binary models call it
        probas = np.zeros((len(self._decisions), len(classes)))
        for label, column in self._probas.items():
            if label in code_of:
                probas[:, code_of[label]] += column
        decisions = np.array([code_of.get(label, NO_CLASS) for label in self._decisions])
        trained = [
            [counts[label] for label in classes]
            for counts in (*self._trained, self._updates())
            if counts is not None
        ]
        return Run(probas, decisions, np.array(trained) if trained else None, self.seconds)
