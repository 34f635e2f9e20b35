"""Asks a fit about many events at once, before they come.

One call of a scikit-learn estimator costs as much as hundreds of rows in it. A fit never changes,
and an answer is found by the values that it was made from, so this changes no result.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from streamsample.online.columns import Features
from streamsample.online.fit import Fit

Answers = dict[tuple[Any, ...], list[float]]


class Lookahead:
    """Holds a block of coming events for each purpose, such as scoring and learning."""

    def __init__(self) -> None:
        self._blocks: dict[str, Sequence[Features]] = {}
        self._answers: dict[str, Answers] = {}  # made only when an event is asked about
        self._fit: Fit | None = None

    def expect(self, events: Sequence[Features], purpose: str) -> None:
        self._answers.pop(purpose, None)
        self._blocks.pop(purpose, None)
        if events:
            self._blocks[purpose] = events

    def answer(self, fit: Fit, x: Features) -> list[float]:
        if fit is not self._fit:
            self._fit = fit
            self._answers = {}
        values = fit.values_of(x)
        try:
            for answers in self._answers.values():
                if answer := answers.get(values):
                    return answer
            for purpose in self._blocks.keys() - self._answers.keys():
                answers = self._answers[purpose] = _answers_of(fit, self._blocks[purpose])
                if answer := answers.get(values):
                    return answer
        except TypeError:  # a value has no hash
            pass
        return fit.probabilities([values])[0]


def _answers_of(fit: Fit, events: Sequence[Features]) -> Answers:
    with suppress(Exception):  # the event that is at fault will raise it in its turn
        values = list(map(fit.values_of, events))
        return dict(zip(values, fit.probabilities(values), strict=True))
    return {}
