"""Over-sampling by replaying recent events of the rare classes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from streamsample._utils.checks import check_number
from streamsample._utils.seeds import generator
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import MEMORY
from streamsample.core.spread import SpreadSampler
from streamsample.online.buffer import RecentEvents, snapshot
from streamsample.online.models import accepted
from streamsample.online.wrapper import TrainingWrapper

BUFFER_SIZE = 200
MAX_UPDATES = 20


@stored_as("replay_over_sampler")
class ReplayOverSampler(TrainingWrapper):
    """Trains on every event, and on recent rare ones again between the common ones.

    Repeating one event hundreds of times in a row drags a model far towards it. This spreads the
    same amount of training over the stream, and meets the mix at any rarity from the first rare
    event on.

    Parameters
    ----------
    classifier
        A river classifier, or a pipeline that ends in one.
    desired_dist, seed, multiplier, memory
        As for `StreamSampler`. The default is equal shares.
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

    sampler: SpreadSampler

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
        options = {"seed": seed, "memory": memory, "max_repeats": max_repeats}
        super().__init__(classifier, SpreadSampler, desired_dist, multiplier, **options)
        self.buffer_size = buffer_size
        self._buffers: dict[Label, RecentEvents] = {}
        self._rng = generator(seed)

    def learn_one(self, x: Any, y: Label, **kwargs: Any) -> None:
        """Train on the event, then on the replays that it makes due."""
        due = self.sampler.spread(y)
        if due is None:
            return
        classifier, buffers = self.classifier, self._buffers
        if kwargs:
            kwargs = accepted(classifier, "learn_one", kwargs)
        classifier.learn_one(x, y, **kwargs) if kwargs else classifier.learn_one(x, y)
        # Only now, so that an event which the model refuses is not replayed.
        if y not in buffers:
            buffers[y] = self._new_buffer()
            buffers[y].add(snapshot(x, kwargs))
        elif self.sampler.worth_keeping:
            buffers[y].add(snapshot(x, kwargs))
        for tally in due:
            if (y := tally.label) in buffers:
                x, kwargs = buffers[y].pick(self._rng)
                classifier.learn_one(x, y, **kwargs) if kwargs else classifier.learn_one(x, y)

    def _new_buffer(self) -> RecentEvents:
        return RecentEvents(self.buffer_size)
