"""Decisions that meet a goal. `goals` has the equations."""

from collections.abc import Hashable, Iterator, Mapping
from math import isnan
from typing import Any

from streamsample._migrations.goals import upgraded_thresholded
from streamsample._utils.state import stored_as
from streamsample._utils.warnings import warn
from streamsample.core.labels import Label, as_label, list_labels
from streamsample.online.calibrated import Calibrated, Calibrating
from streamsample.online.calibrator import importance_weight
from streamsample.online.goals import GOALS, OF_A_BUDGET, Goal, goal_of
from streamsample.online.labelling import LagMeter, teach
from streamsample.online.models import (
    check_classifier,
    check_probabilities,
    final_step,
    into_final_step,
    is_missing_value,
)
from streamsample.online.positive_class import PositiveClass
from streamsample.online.refitted import Refitted
from streamsample.online.wrapper import LastScoring, Wrapper, check_not_thresholded

MOST_BUDGETS = 256  # enough for countries; each holds about 5 kB divided by the alert rate
WITHOUT_BY = 1_000  # events that lack the feature before any has it, which suggest a wrong name
_OF_THE_GOAL = (*GOALS, *OF_A_BUDGET)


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
        The class to flag. It is 1 if the labels are 0 and 1, -1 and 1, or booleans, and otherwise
        must be given. An event that is not flagged gets the likeliest other class.
    horizon
        The number of events over which `alert_rate` holds, so that a wave can spend the alerts that
        a quiet time has saved. By default, those of 240 alerts. 1 keeps the count tight.
    by
        A feature whose values each get the `alert_rate`, over a horizon of their own events. It
        may have 256 values. The events that lack it share one more budget.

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
    by: Hashable
    _fixed = frozenset({"positive", *_OF_THE_GOAL})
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
        horizon: int | None = None,
        by: Hashable = None,
    ) -> None:
        check_classifier(model, "model")
        check_probabilities(model, "Thresholded")
        check_not_thresholded(model, "Thresholded")
        goals = {
            "f_beta": f_beta,
            "miss_cost": miss_cost,
            "alert_rate": alert_rate,
            "recall": recall,
            "horizon": horizon,
            "by": by,
        }
        self._goal = goal_of(goals)
        self._goals_by_value: dict[Hashable, Goal] = {}
        self._fix(positive=positive, **goals)
        self.model = model
        is_calibrated = isinstance(final_step(model), Calibrating | Refitted)
        self._calibrated = model if is_calibrated else Calibrated(model)
        self._calibrating = final_step(self._calibrated)
        self.sampler = self._calibrating.sampler
        self._positive = self._positive_for(positive, self.sampler.seen)
        self._late_factor = 1.0
        self._last_scoring = LastScoring()
        self._lag_meter = LagMeter()  # a pipeline's steps may change features until the label comes

    @property
    def threshold(self) -> float:
        """The present cut. An event is flagged if `predict_proba_one` gives the class more."""
        return self._goal.threshold(self._late_factor)

    @property
    def thresholds(self) -> dict[Hashable, float]:
        """The cut for each value of `by` so far. `threshold` is for the events that have none."""
        goals = self._goals_by_value.items()
        return {value: goal.threshold(self._late_factor) for value, goal in goals}

    @property
    def positive_class(self) -> Label:
        """The class that is flagged."""
        return self._positive.label

    def learn_one(self, x: Any, y: Label, rate: float = 1.0, **kwargs: Any) -> None:
        """Learn from an event, and move the threshold. `rate` and ``w`` are `Calibrated`'s."""
        positive = self._positive
        y = self.sampler.class_of(y)
        positive.check(y)
        weight = 1.0
        if rate != 1.0 or kwargs:
            weight = importance_weight(rate, kwargs.get("w", 1.0))
        value = None if self.by is None else self._value_in(x)

        scoring, proba = self._last_scoring.take(x) or self._ask(x, kwargs, is_published=False)
        if rate != 1.0:
            kwargs["rate"] = rate
        labelling = self._lag_meter.labelling_of(x)
        teach(self._calibrated.learn_one, x, y, labelling, scoring=scoring, **kwargs)

        positive.count(y, weight)
        if not isnan(p := proba.get(positive.label, 0.0)):
            goal = self._goal if value is None else self._goal_for(value)
            goal.learn(p, bool(y == positive.label), weight * labelling.worth, self._late_factor)
        if rise := self._calibrating.take_rise(positive.label):
            for goal in (self._goal, *self._goals_by_value.values()):
                goal.allow_for_rise(rise)

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The probability of each class in the real stream."""
        scoring, proba = self._ask(x, kwargs, is_published=True)
        self._lag_meter.note_prediction(x)
        if not kwargs:
            self._last_scoring.keep(x, (scoring, proba.copy()))
        return proba

    def predict_one(self, x: Any, **kwargs: Any) -> Label:
        """The positive class if it passes the threshold, or else the likeliest of the others."""
        return self.predict_both_one(x, **kwargs)[0]

    def predict_both_one(self, x: Any, **kwargs: Any) -> tuple[Label, dict[Label, float]]:
        """The decision and the probabilities, from one scoring."""
        value = None if self.by is None else self._value_in(x)
        proba = self.predict_proba_one(x, **kwargs)
        positive = self._positive.label
        others = proba.copy()
        p = others.pop(positive, None)
        if p is None:
            self._positive.check_answer(proba)
        elif not isnan(p):
            goal = self._goal if self.by is None else self._goal_for(value)
            if goal.decide(p, self._late_factor):
                return positive, proba
        return max(others, key=others.__getitem__, default=None), proba

    def _value_in(self, x: Any) -> Hashable:
        """The event's value of `by`, or None."""
        value = x.get(self.by) if hasattr(x, "get") else None
        if is_missing_value(value):
            return None
        if value not in self._goals_by_value and len(self._goals_by_value) >= MOST_BUDGETS:
            raise ValueError(
                f"by={self.by!r} may have {MOST_BUDGETS} values, and {value!r:.80} is one more "
                f"than {list_labels(self._goals_by_value, most=3)}; give it a coarser feature, and "
                "put Thresholded outside any scaler"
            )
        return value

    def _goal_for(self, value: Hashable) -> Goal:
        goals = self._goals_by_value
        if value is None:
            if not goals and getattr(self._goal, "n_decided", 0) == WITHOUT_BY:
                warn(f"No event has had the feature {self.by!r} that by names", UserWarning)
            return self._goal
        if value not in goals:
            goals[value] = goal_of(self._goals)
        return goals[value]

    def _ask(
        self, x: Any, kwargs: dict[str, Any], is_published: bool
    ) -> tuple[Any, dict[Label, float]]:
        if self._calibrated is not self._calibrating:
            x = into_final_step(self._calibrated, self._calibrating, x)
        scoring = self._calibrating.ask(x, kwargs)
        if is_published:
            return scoring, self._calibrating.publish(x, scoring)
        return scoring, self._calibrating.real_proba(scoring)

    # These two are for the service, not for users.

    def expect_label(self, y: Label) -> None:
        self._positive.expect(y)

    def allow_for_late_labels(self, factors: Mapping[Label, float]) -> None:
        # Each class's true events for one that is learned in time.
        factor = factors.get(self._positive.label, 1.0)
        if factor != self._late_factor:  # a wrapper's `__setattr__` is slow, and this is each event
            self._late_factor = factor

    def _positive_for(self, named: Label, counts: Mapping[Label, float]) -> PositiveClass:
        positive = PositiveClass(None if named is None else as_label(named), counts)
        if named is None:
            desired = self.sampler.target.shares or {}
            positive.check_answer({label: share for label, share in desired.items() if share})
        else:
            self.sampler.check(positive.label)
        return positive

    @property
    def _goals(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OF_THE_GOAL}

    def _retarget(self, changes: dict[str, Any]) -> None:
        named = changes.get("positive", self.positive)
        positive = self._positive
        if named != self.positive:
            positive = self._positive_for(named, positive.counts)
        goals = self._goals
        if any(changes.get(name) is not None and goals[name] is None for name in GOALS):
            goals = dict.fromkeys(goals)  # a goal of another kind replaces the old
        goals |= {name: changes[name] for name in goals if name in changes}
        goal = goal_of(goals)
        by_value = {}
        is_alike = type(goal) is type(self._goal) and goals["by"] == self.by
        if is_alike and positive.label == self._positive.label:
            goal.go_on_from(self._goal)
            for value, old in self._goals_by_value.items():
                by_value[value] = goal_of(goals)
                by_value[value].go_on_from(old)
        self._goal = goal
        self._goals_by_value = by_value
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_thresholded(state))
