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
    """Trains on every event, and between them on new rare ones, each made from two recent ones.

    The method of Chawla, Bowyer, Hall and Kegelmeyer (2002), for a stream. Floats lie on the
    segment between the two parents, and whole numbers stay whole. Text, booleans, and keys that
    only one parent has come from the nearer parent. Distances are measured in standard deviations
    of the stream, so features need no scaling. Neighbours are found for a few hundred new events
    at a time; until then, a fresh event is replayed as it is.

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
    buffer_size
        How many recent events of each rare class are kept as parents.
    memory
        The counts reach back over about this many events of the rarest class. None never forgets.
    max_repeats
        The most model updates for one event, its own included. Two equal shares need 2.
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
