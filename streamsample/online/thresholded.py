"""Decisions that meet a goal. `goals` has the equations."""

from collections.abc import Collection, Iterator, Mapping
from heapq import nlargest
from math import isnan, sqrt
from typing import Any

from streamsample._utils.state import stored_as
from streamsample.core.labels import Label, as_label, list_labels, spelling, unknown_label
from streamsample.core.presence import ESTABLISHED
from streamsample.online.calibrated import Calibrated, Calibrating
from streamsample.online.calibrator import importance_weight
from streamsample.online.goals import GOALS, goal_of
from streamsample.online.models import (
    check_classifier,
    check_probabilities,
    final_step,
    into_final_step,
)
from streamsample.online.refitted import Refitted
from streamsample.online.wrapper import LastScoring, Wrapper, check_not_thresholded

CLEARLY = 3.0  # standard errors, so that the first events of a stream seldom overturn the guess


@stored_as("thresholded")
class Thresholded(Wrapper):
    """Flags a class at the threshold that meets a goal, and moves it as the stream changes.

    Give at most one goal; with none it maximises F1. `predict_one` is the decision, and
    `predict_proba_one` stays the probability in the real stream. The goal and `positive` can be
    changed later, by setting them or with `mutate`. The thresholds are those of Elkan (2001) for a
    cost, and of Lipton, Elkan and Naryanaswamy (2014) for an F-score. With late labels, an F-score
    or a recall is judged by scoring each event again when it is learned.

    Parameters
    ----------
    model
        A river classifier or pipeline with `predict_proba_one`. Unless it is, or ends in,
        `Calibrated`, `AutoSampler`, `Refitted` or `Stacked`, it is calibrated here.
    f_beta
        Maximise the F-score in which recall counts this many times as much as precision.
    miss_cost
        Minimise the cost, if a miss costs this many false alarms.
    alert_rate
        Flag this share of the events. It needs no labels: each call of `predict_one` or
        `predict_both_one` counts as an event.
    recall
        Flag this share of the positive events.
    positive
        The class to flag. By default the rarer of two; with more, it must be given. An event that
        is not flagged gets the likeliest other class.

    Attributes
    ----------
    sampler
        The model's `StreamSampler`, or one that only counts if it has none.

    Examples
    --------
    >>> from river import datasets, linear_model, preprocessing
    >>> from streamsample import FocusedUnderSampler
    >>> focused = FocusedUnderSampler(linear_model.LogisticRegression(), seed=1)
    >>> model = Thresholded(preprocessing.StandardScaler() | focused, alert_rate=0.05)
    >>> alerts = 0
    >>> for x, y in datasets.Shuttle().take(10_000):
    ...     alerts += model.predict_one(x)
    ...     model.learn_one(x, y)
    >>> round(alerts / 10_000, 2)
    0.05
    """

    positive: Label
    _fixed = frozenset({"positive", *GOALS})
    _decides = True
    _passes_events_on = True

    def __init__(
        self,
        model: Any,
        *,
        f_beta: float | None = None,
        miss_cost: float | None = None,
        alert_rate: float | None = None,
        recall: float | None = None,
        positive: Label = None,
    ) -> None:
        check_classifier(model, "model")
        check_probabilities(model, "Thresholded")
        check_not_thresholded(model, "Thresholded")
        goals = {
            "f_beta": f_beta,
            "miss_cost": miss_cost,
            "alert_rate": alert_rate,
            "recall": recall,
        }
        self._goal = goal_of(goals)
        self._fix(positive=positive, **goals)
        self.model = model
        is_calibrated = isinstance(final_step(model), Calibrating | Refitted)
        self._calibrated = model if is_calibrated else Calibrated(model)
        self._calibrating = final_step(self._calibrated)
        self.sampler = self._calibrating.sampler
        self._positive = self._positive_for(positive, self.sampler.seen)
        self._late_factor = 1.0
        self._last_scoring = LastScoring()

    @property
    def threshold(self) -> float:
        """The present cut. An event is flagged if `predict_proba_one` gives the class more."""
        return self._goal.threshold(self._late_factor)

    @property
    def positive_class(self) -> Label:
        """The class that is flagged, or None if that is not known yet."""
        return self._positive.label

    def learn_one(self, x: Any, y: Label, rate: float = 1.0, **kwargs: Any) -> None:
        """Learn from an event, and move the threshold. `rate` and ``w`` are `Calibrated`'s."""
        positive = self._positive
        y = self.sampler.class_of(y)
        positive.check(y)
        weight = 1.0
        if rate != 1.0 or kwargs:
            weight = importance_weight(rate, kwargs.get("w", 1.0))

        scoring, proba = self._last_scoring.take(x) or self._ask(x, kwargs, is_published=False)
        positive.guess(proba)
        if rate != 1.0:
            kwargs["rate"] = rate
        self._calibrated.learn_one(x, y, scoring=scoring, **kwargs)

        p = proba.get(positive.label, 0.0)
        if positive.count(y, weight):
            self._goal = goal_of(self._goals)  # what it had learned was of another class
        elif positive.label is not None and not isnan(p):
            self._goal.learn(p, bool(y == positive.label), weight, self._late_factor)

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The probability of each class in the real stream."""
        scoring, proba = self._ask(x, kwargs, is_published=True)
        if not kwargs:
            self._last_scoring.keep(x, (scoring, proba.copy()))
        return proba

    def predict_one(self, x: Any, **kwargs: Any) -> Label:
        """The positive class if it passes the threshold, or else the likeliest of the others."""
        return self.predict_both_one(x, **kwargs)[0]

    def predict_both_one(self, x: Any, **kwargs: Any) -> tuple[Label, dict[Label, float]]:
        """The decision and the probabilities, from one scoring."""
        proba = self.predict_proba_one(x, **kwargs)
        self._positive.guess(proba)
        positive = self._positive.label
        others = proba.copy()
        p = others.pop(positive, None)
        if p is not None and not isnan(p) and self._goal.decide(p, self._late_factor):
            return positive, proba
        return max(others, key=others.__getitem__, default=None), proba

    def _ask(
        self, x: Any, kwargs: dict[str, Any], is_published: bool
    ) -> tuple[Any, dict[Label, float]]:
        if self._calibrated is not self._calibrating:
            x = into_final_step(self._calibrated, x)
        scoring = self._calibrating.ask(x, kwargs)
        if is_published:
            return scoring, self._calibrating.publish(x, scoring)
        return scoring, self._calibrating.real_proba(scoring)

    def allow_for_late_labels(self, factors: Mapping[Label, float]) -> None:
        # For the service, not for users: each class's true events for one that is learned in time.
        factor = factors.get(self._positive.label, 1.0)
        if factor != self._late_factor:  # a wrapper's `__setattr__` is slow, and this is each event
            self._late_factor = factor

    def _positive_for(self, named: Label, counts: Mapping[Label, float]) -> PositiveClass:
        if named is not None:
            named = as_label(named)
            self.sampler.check(named)
        else:
            desired = self.sampler.target.shares or {}
            check_two_classes([label for label, share in desired.items() if share])
        return PositiveClass(named, counts)

    @property
    def _goals(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in GOALS}

    def _retarget(self, changes: dict[str, Any]) -> None:
        named = changes.get("positive", self.positive)
        positive = self._positive
        if named != self.positive:
            positive = self._positive_for(named, positive.counts)
        given = {name: changes[name] for name in GOALS if name in changes}
        is_replaced = any(value is not None for value in given.values())
        goals = (dict.fromkeys(GOALS) if is_replaced else self._goals) | given
        goal = goal_of(goals)
        if type(goal) is type(self._goal) and positive.label == self._positive.label:
            goal.go_on_from(self._goal)
        self._goal = goal
        self._positive = positive
        self._fix(positive=named, **goals)

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(self._fixed)

    @property
    def _wrapped_model(self) -> Any:
        return self.model

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import linear_model

        yield {"model": linear_model.LogisticRegression()}


class PositiveInDoubt(ValueError):
    """A fault of the set-up, not of the event that shows it."""


@stored_as("positive_class")
class PositiveClass:
    """The class that the user names, or else the rarer of two. None until there are two.

    A few stray labels change nothing. A class is *real* once it has had 8 events, and a tenth as
    many as the positive one.
    """

    def __init__(self, named: Label, counts: Mapping[Label, float]) -> None:
        self.label = named
        self.is_named = named is not None
        self.counts = dict(counts)
        self.guess(self._two_commonest())
        for label in counts:
            self.check(label)

    def check(self, y: Label) -> None:
        """Refuse a real class that is a third, or that `positive` seems to misspell."""
        if self.is_named:
            is_misspelt = self.label not in self.counts and spelling(y) == spelling(self.label)
            if is_misspelt and self._is_real(y):
                raise PositiveInDoubt(f"positive: {unknown_label(self.label, [y], 'the classes')}")
        elif len(self.counts) > 2 and self._is_real(y) and y not in self._two_commonest():
            check_two_classes(self.counts)

    def guess(self, sizes: Mapping[Label, float]) -> None:
        """Start from the class 1, as is the custom, or from the smaller in `sizes`."""
        if self.label is None and len(sizes) > 1:
            check_two_classes(sizes)
            self.label = min(sizes, key=lambda label: (label != 1, sizes[label]))
            self._overturn()

    def count(self, y: Label, weight: float) -> bool:
        """Count an event, and say whether another class has become the positive one."""
        self.counts[y] = self.counts.get(y, 0.0) + weight
        may_overturn = y == self.label or len(self.counts) > 2
        return may_overturn and not self.is_named and self._overturn()

    def _overturn(self) -> bool:
        if len(self.counts) < 2:
            return False
        (common, n_common), (rare, n_rare) = self._two_commonest().items()
        is_close = n_common - n_rare <= CLEARLY * sqrt(n_common + n_rare)
        if self.label == rare or (self.label == common and is_close):
            return False
        self.label = rare
        return True

    def _two_commonest(self) -> dict[Label, float]:
        return {y: self.counts[y] for y in nlargest(2, self.counts, key=self.counts.__getitem__)}

    def _is_real(self, y: Label) -> bool:
        return self.counts.get(y, 0.0) >= max(ESTABLISHED, self.counts.get(self.label, 0.0) / 10)


def check_two_classes(labels: Collection[Label]) -> None:
    if len(labels) > 2:
        raise PositiveInDoubt(
            f"there are the classes {list_labels(labels)}; name one to flag in positive"
        )
