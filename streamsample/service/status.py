"""All that a monitor needs to know of a learner, taken at one moment."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from river import base

from streamsample.core.labels import Label
from streamsample.online.wrapper import Wrapper, trainer_in, updates_by
from streamsample.service.learner import Learner
from streamsample.service.quality import Quality
from streamsample.service.records import Counters
from streamsample.service.streams import Lag


@dataclass(frozen=True)
class Totals:
    """Since the model was new. The counts by class are empty where they cannot be known."""

    counters: Counters
    seen: Counter[Label]
    trained: Counter[Label]


@dataclass(frozen=True)
class Status:
    totals: Totals
    at_start: Totals  # of this process
    classes: list[Label]
    quality: Quality
    lag: Lag
    saved_at: float | None


def totals_of(learner: Learner) -> Totals:
    seen = learner.sampler.seen if learner.sampler else Counter()
    trainer = trainer_in(learner.model)
    if isinstance(trainer, Wrapper):
        trained = updates_by(trainer)
    else:  # an ensemble or a wrapper of river's may resample too
        trained = Counter() if isinstance(trainer, base.Ensemble | base.Wrapper) else seen
    return Totals(replace(learner.counters), seen, trained)
