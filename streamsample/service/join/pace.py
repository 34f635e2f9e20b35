"""Says whether events may be learned before `max_age`, and whether to pass over unlabelled ones.

Without a default label they may, and an event that is behind the `Watermark` is passed over.

A default label means that most events get no other, so all must wait equally long. Only a stream
that shows otherwise goes faster: the default class and another both get labels, and few of those
labels are taken back. An event that is passed over will be learned as the default class, long
after its neighbours, so only a few may be.
"""

from __future__ import annotations

from math import inf
from typing import Any

from streamsample.service.join.watermark import Watermark

FEW = 0.1  # so the rare class's share in the model's training is off by no more than this


class Pace:
    def __init__(self, has_default: bool, max_age: float, state: dict[str, Any]) -> None:
        self._has_default = has_default
        self.watermark = Watermark(max_age, state.get("watermark", {}))
        self.passed_over: int = state.get("passed_over", 0)  # events that still wait
        self._default_labels: int = state.get("default_labels", 0)
        self._other_labels: int = state.get("other_labels", 0)
        self._overturned: int = state.get("overturned", 0)  # labels of the default class
        self._judge()

    def state(self) -> dict[str, Any]:
        return {
            "watermark": self.watermark.state(),
            "passed_over": self.passed_over,
            "default_labels": self._default_labels,
            "other_labels": self._other_labels,
            "overturned": self._overturned,
        }

    def count_first_label(self, is_default: bool) -> None:
        if is_default:
            self._default_labels += 1
        else:
            self._other_labels += 1
        self._judge()

    def count_overturned(self) -> None:
        self._overturned += 1
        self._judge()

    def _judge(self) -> None:
        are_prompt = self._default_labels > 0 and self._overturned < FEW * self._other_labels
        self.allows_early_turns = are_prompt or not self._has_default

    def passes_over(self, since: float, places_behind: int) -> bool:
        """Whether to pass over an event with no label, so many places behind the oldest."""
        is_affordable = not self._has_default or self.passed_over <= FEW * places_behind
        return since < self.watermark.time and is_affordable

    def expect_no_more_labels(self) -> None:
        if self.watermark.are_delays_alike():
            self.watermark.time = inf
