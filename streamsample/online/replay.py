"""Over-sampling by replaying recent events of the rare classes."""

import random
from collections.abc import Mapping
from math import floor
from typing import Any

from streamsample._utils.checks import check_number
from streamsample._utils.seeds import seeded_random
from streamsample._utils.state import stored_as
from streamsample.core.labels import SCALAR_TYPES, Label, as_label
from streamsample.core.replays import ReplaySchedule
from streamsample.core.sampler import MEMORY, StreamSampler
from streamsample.online.models import accepted, own_copy
from streamsample.online.wrapper import Wrapper

BUFFER_SIZE = 200
MAX_UPDATES = 20

StoredEvent = tuple[Any, dict[str, Any]]
"""The features and the keywords of one call to `learn_one`."""


@stored_as("recent_events")
class RecentEvents:
    """The last `size` events of one class."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.events: list[StoredEvent] = []
        self.added = 0

    def add(self, event: StoredEvent) -> None:
        if self.added < self.size:
            self.events.append(event)
        else:
            self.events[self.added % self.size] = event
        self.added += 1

    def pick(self, rng: random.Random) -> StoredEvent:
        return self.events[floor(rng.random() * len(self.events))]


@stored_as("replay_over_sampler")
class ReplayOverSampler(Wrapper):
    """Trains on every event, and on recent rare ones again between the common ones.

    Repeating one event hundreds of times in a row drags a model far towards it. This spreads the
    same amount of training over the stream, and meets the mix at any rarity from the first rare
    event on. A class that comes in bursts may fall behind in its gaps and make up for that in its
    next burst, so that its first few events do not outweigh the later ones.

    Parameters
    ----------
    classifier
        A river classifier, or a pipeline that ends in one.
    desired_dist
        Each class's share of the training, in any scale. By default, equal shares.
    seed
        Makes the training repeatable.
    multiplier
        Instead of `desired_dist`: divide each class's imbalance ratio by this, stopping at balance.
    memory
        The counts reach back over about this many events of the rarest class. None never forgets.
    buffer_size
        How many recent events of each rare class are kept for replay.
    max_repeats
        The most model updates for one event, its own included. Two equal shares need 2.

    Attributes
    ----------
    sampler
        The `StreamSampler`. Its `kept` includes the replays.

    Examples
    --------
    >>> from river import linear_model
    >>> model = ReplayOverSampler(linear_model.LogisticRegression(), seed=1)
    >>> for i in range(10_000):
    ...     model.learn_one({"x": float(i == 0)}, i == 0)
    >>> model.sampler.seen[True], round(model.sampler.kept[True], -2)
    (1, 10000)
    """

    buffer_size: int
    # Its `max_repeats` is its own: of the model's updates, not of the uses of one event.
    _fixed = frozenset({"buffer_size", "max_repeats"})

    def __init__(
        self,
        classifier: Any,
        desired_dist: Mapping[Label, float] | None = None,
        seed: int | None = None,
        *,
        multiplier: float | None = None,
        buffer_size: int = BUFFER_SIZE,
        memory: float | None = MEMORY,
        max_repeats: int = MAX_UPDATES,
    ) -> None:
        check_number(buffer_size, "buffer_size", at_least=1, whole=True)
        check_number(max_repeats, "max_repeats", at_least=1, whole=True)
        sampler = StreamSampler(
            desired_dist, method="over", seed=seed, multiplier=multiplier, memory=memory
        )
        super().__init__(classifier, sampler)
        self._fix(buffer_size=buffer_size, max_repeats=max_repeats)
        self._schedule = ReplaySchedule()
        self._buffers: dict[Label, RecentEvents] = {}
        self._rng = seeded_random(seed, "replay")

    def learn_one(self, x: Any, y: Label, **kwargs: Any) -> None:
        """Train on the event, then on the replays that it makes due."""
        if type(y) not in SCALAR_TYPES:
            y = as_label(y)
        due = self.sampler.replays_after(y, self._schedule, self.max_repeats - 1)
        if due is None:
            return
        classifier = self.classifier
        buffers = self._buffers
        if kwargs:
            kwargs = accepted(classifier, "learn_one", kwargs)
        is_kept = self._schedule.is_worth_keeping or y not in buffers
        event = (own_copy(x), kwargs) if is_kept else None
        _teach(classifier, x, y, kwargs)
        if event:  # only now, so that an event which the model refuses is not replayed
            if y not in buffers:
                buffers[y] = self._new_buffer()
            buffers[y].add(event)
        for label in due:
            if label == y and event:  # its class comes in bursts
                _teach(classifier, own_copy(event[0]), y, kwargs)
            elif label in buffers:
                features, keywords = buffers[label].pick(self._rng)
                _teach(classifier, own_copy(features), label, keywords)

    def _new_buffer(self) -> RecentEvents:
        return RecentEvents(self.buffer_size)


def _teach(classifier: Any, x: Any, y: Label, kwargs: dict[str, Any]) -> None:
    if kwargs:
        classifier.learn_one(x, y, **kwargs)
    else:  # a call that unpacks, even nothing, is slow
        classifier.learn_one(x, y)
