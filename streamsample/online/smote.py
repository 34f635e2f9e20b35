"""SMOTE on a stream."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.core.labels import Label
from streamsample.core.sampler import MEMORY
from streamsample.online.coordinates import StreamSample
from streamsample.online.models import own_copy
from streamsample.online.replay import BUFFER_SIZE, MAX_UPDATES, ReplayOverSampler
from streamsample.online.synthesis import Neighbourhood


@stored_as("smote")
class SMOTE(ReplayOverSampler):
    """`ReplayOverSampler` with new events, each between a recent one and a neighbour of it.

    Floats lie on the segment between the two parents, and whole numbers stay whole. Text,
    booleans, and keys that only one parent has come from the nearer parent. Distances are
    measured in standard deviations of the stream, so features need no scaling.

    Parameters
    ----------
    classifier, desired_dist, seed, multiplier, buffer_size, memory, max_repeats
        As for `ReplayOverSampler`.
    k_neighbors
        Among how many nearest events of its class an event finds its partner.

    Attributes
    ----------
    sampler
        The `StreamSampler`. Its `kept` includes the new events.

    Examples
    --------
    >>> from river import datasets, tree
    >>> model = SMOTE(tree.HoeffdingTreeClassifier(), {0: 0.75, 1: 0.25}, seed=1)
    >>> for x, y in datasets.Shuttle().take(2_000):
    ...     model.learn_one(x, y)
    >>> round(model.sampler.kept[1] / model.sampler.kept.total(), 2)
    0.25
    """

    k_neighbors: int
    _fixed = ReplayOverSampler._fixed | {"k_neighbors"}

    def __init__(
        self,
        classifier: Any,
        desired_dist: Mapping[Label, float] | None = None,
        k_neighbors: int = 5,
        seed: int | None = None,
        *,
        multiplier: float | None = None,
        buffer_size: int = BUFFER_SIZE,
        memory: float | None = MEMORY,
        max_repeats: int = MAX_UPDATES,
    ) -> None:
        check_number(k_neighbors, "k_neighbors", at_least=1, whole=True)
        super().__init__(
            classifier,
            desired_dist,
            seed,
            multiplier=multiplier,
            buffer_size=buffer_size,
            memory=memory,
            max_repeats=max_repeats,
        )
        self._fix(k_neighbors=k_neighbors)
        self._sample = StreamSample()

    def learn_one(self, x: Any, y: Label, **kwargs: Any) -> None:
        """Train on the event, then on the new events that it makes due."""
        if self._sample.skips:
            super().learn_one(x, y, **kwargs)
            self._sample.skips -= 1
        else:
            features = own_copy(x)
            super().learn_one(x, y, **kwargs)
            self._sample.add((features, {}))

    def _new_buffer(self) -> Neighbourhood:
        return Neighbourhood(self.buffer_size, self.k_neighbors, self._sample)
