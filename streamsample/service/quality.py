"""How good the recently published scores have been."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, fields
from heapq import nlargest
from itertools import repeat
from math import isnan, log, sumprod
from typing import Any

from streamsample.core.labels import Label

MEMORY = 200  # events of the second commonest class
LONGEST = 1_000_000  # events, for when there is hardly any of that class
BLOCK = 128  # events that are summed at once, and then fade
AUDITED = 50  # of that class, if all were audited; the recall's standard error is then about 0.04

Pair = tuple[Label, dict[Label, float], Label, float]
"""A decision, its probabilities, the label and the weight."""

_SUMS = ("published", "true", "decided", "right", "predicted", "loss")


@dataclass(frozen=True, slots=True)
class Quality:
    """The recent scores, against the labels that their events were learned with.

    They reach back over about 200 rare events, or 50 divided by the `audit_rate` if that is more,
    and leave out scores that were not ready. The precision and the true rate allow for labels that
    are expected after the join's wait. A figure is None while it cannot be known.

    Attributes
    ----------
    positive
        The class that the figures are for. None if the labels need it to be named, and it is not.
    alert_rate
        The share of the decisions that name it. This needs no labels, so it is up to date.
    precision, recall
        Of those decisions.
    log_loss
        Of the probabilities, over all classes.
    mean_prediction, true_rate
        The class's mean probability, and its share of the same events. They should be close.
    labelled
        About how many events are behind the figures that need labels.
    unfair
        None, or why the labels are not a fair sample. The model does not learn meanwhile.
    """

    positive: Label
    alert_rate: float | None
    precision: float | None
    recall: float | None
    log_loss: float | None
    mean_prediction: float | None
    true_rate: float | None
    labelled: int
    unfair: str | None = None

    def __str__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:-2]}
        figures = [f"{n.replace('_', ' ')} {v:.3g}" for n, v in values.items() if v is not None]
        if self.unfair:
            figures.append(f"recall unknown, as {self.unfair}")
        if self.positive is None:
            return ", ".join([*figures, "no class is named in positive"])
        return f"class {self.positive!r}: {', '.join(figures)}" if figures else "no scores"


class Monitor:
    """Sums by class, which fade. An event has the weight of those that it stands for."""

    def __init__(self, state: Mapping[str, Any], audit_rate: float | None = None) -> None:
        self._memory = max(MEMORY, AUDITED / (audit_rate or 1.0))
        self._sums = {name: defaultdict(float, state.get(name, {})) for name in _SUMS}
        self._published = self._sums["published"]  # decisions, with or without a label
        self._true = self._sums["true"]
        self._decided = self._sums["decided"]
        self._right = self._sums["right"]
        self._predicted = self._sums["predicted"]
        self._loss = self._sums["loss"]  # of all classes together
        self._decisions: list[tuple[Label, float]] = list(state.get("decisions", ()))
        self._pairs: list[Pair] = list(state.get("pairs", ()))

    def state(self) -> dict[str, Any]:
        sums = {name: dict(by_class) for name, by_class in self._sums.items()}
        return {**sums, "decisions": list(self._decisions), "pairs": list(self._pairs)}

    def publish(self, decision: Label, weight: float) -> None:
        self._decisions.append((decision, weight))
        if len(self._decisions) == BLOCK:
            self._sum_decisions()
            _fade(MEMORY, self._published)

    def pair(
        self, decision: Label, probabilities: dict[Label, float], y: Label, weight: float
    ) -> None:
        self._pairs.append((decision, probabilities.copy(), y, weight))
        if len(self._pairs) == BLOCK:
            self._sum_pairs()
            sums = (self._true, self._decided, self._right, self._predicted, self._loss)
            _fade(self._memory, *sums)

    def up_to_date(self) -> Monitor:
        """A copy in which all is summed, for `report`."""
        copy = Monitor(self.state())
        copy._sum_decisions()
        copy._sum_pairs()
        return copy

    def _sum_decisions(self) -> None:
        for (decision, weight), count in Counter(self._decisions).items():
            self._published[decision] += weight * count
        self._decisions = []

    def _sum_pairs(self) -> None:
        pairs, self._pairs = self._pairs, []
        if not pairs:
            return
        decisions, probabilities, ys, weights = zip(*pairs, strict=True)
        of_truth = list(map(dict.get, probabilities, ys, repeat(0.0), strict=False))
        if isnan(sum(of_truth)):
            self._pairs = [pair for pair, p in zip(pairs, of_truth, strict=True) if not isnan(p)]
            self._sum_pairs()
            return
        for (decision, y, weight), count in Counter(
            zip(decisions, ys, weights, strict=True)
        ).items():
            self._true[y] += weight * count
            self._decided[decision] += weight * count
            self._right[y] += weight * count * bool(decision == y)
        if any(probabilities):
            self._loss[None] -= sumprod(weights, [log(p + 1e-15) for p in of_truth])
        for label in set().union(*probabilities):
            self._predicted[label] += sumprod(weights, [p.get(label, 0.0) for p in probabilities])

    def report(self, positive: Label, late_factor: float) -> Quality:
        """`late_factor` is the class's true events for each whose label comes in time."""
        n_labelled = sum(self._true.values())
        n_predicted = n_labelled if self._predicted else 0.0
        log_loss = sum(self._loss.values()) / n_predicted if n_predicted else None
        if positive is None:
            return Quality(None, None, None, None, log_loss, None, None, round(n_labelled))
        true = self._true.get(positive, 0.0)
        right = self._right.get(positive, 0.0)
        return Quality(
            positive,
            alert_rate=_share(self._published.get(positive, 0.0), sum(self._published.values())),
            precision=_share(late_factor * right, self._decided.get(positive, 0.0)),
            recall=_share(right, true),
            log_loss=log_loss,
            mean_prediction=_share(self._predicted.get(positive, 0.0), n_predicted),
            true_rate=_share(late_factor * true, n_labelled),
            labelled=round(n_labelled),
        )


def _fade(memory: float, counts: dict[Label, float], *others: dict[Label, float]) -> None:
    """The second commonest class sets the pace, as a stray label is rarer than the rare class."""
    second = nlargest(2, [*counts.values(), 0.0])[1]
    excess = max(second / MEMORY, sum(counts.values()) / LONGEST) * MEMORY / memory
    if excess > 1.0:
        for by_class in (counts, *others):
            for label in by_class:
                by_class[label] /= excess


def _share(part: float, whole: float) -> float | None:
    return min(part / whole, 1.0) if whole else None
