"""Mini-batches at the desired mix, cut from a stream.

Each class gets share * size rows of a batch, rounded up or down at random so that the mean is
exact. The rows are *fresh* events, which no batch has had, as far as those go. The rest are recent
ones again, and none twice until all have been taken. The method says when a batch is due:

    under    every class has the fresh events for its rows, so none is used again
    over     any class has them, with a batch's worth to spare, so every event is used
    hybrid   size / sampling_rate events have come

If a number of batches was asked for, they stop at that, and all are due once the events end.
"""

from collections import defaultdict, deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from itertools import accumulate
from math import floor
from random import Random
from typing import Any

from streamsample._utils.warnings import warn
from streamsample.core.controller import Controller
from streamsample.core.labels import SCALAR_TYPES, Label, as_label, list_labels
from streamsample.core.presence import Tally
from streamsample.core.targets import multiplier_shares
from streamsample.core.warnings import MixWarning


class Pool:
    """The events of one class."""

    def __init__(self, size: int, n_reused: int, rng: Random) -> None:
        self.size = size
        self.fresh: list[Any] = []
        self.n_offered = 0  # that `fresh` is a sample of
        self.used: deque[Any] = deque(maxlen=n_reused)
        self.rng = rng

    def __len__(self) -> int:
        return len(self.fresh) + len(self.used)

    def add(self, event: Any) -> None:
        """Once it is full, this is reservoir sampling."""
        self.n_offered += 1
        if len(self.fresh) < self.size:
            self.fresh.append(event)
        elif (place := floor(self.rng.random() * self.n_offered)) < self.size:
            self.fresh[place] = event

    def take(self, n_rows: int) -> list[Any]:
        fresh = self.fresh
        rows = []
        for _ in range(min(n_rows, len(fresh))):
            place = floor(self.rng.random() * len(fresh))
            rows.append(fresh[place])
            fresh[place] = fresh[-1]
            fresh.pop()
        self.n_offered = len(fresh)
        again = self.rng.sample(self.used, min(n_rows - len(rows), len(self.used)))
        self.used.extend(rows)
        rows += again
        if len(rows) < n_rows:
            times, rest = divmod(n_rows, len(rows))
            rows = rows * times + self.rng.sample(rows, rest)
        return rows


class Batcher:
    """Takes events one by one, and gives out the batches that are due."""

    def __init__(
        self, controller: Controller, size: int, buffer_size: int, n_batches: int | None
    ) -> None:
        self.controller = controller
        self.size = size
        self.n_batches = n_batches
        self.n_given = 0
        n_fresh = max(buffer_size, 2 * size)
        n_reused = 0 if controller.method == "under" and not n_batches else buffer_size
        self.pools: defaultdict[Tally, Pool] = defaultdict(
            lambda: Pool(n_fresh, n_reused, controller.rng)
        )
        self.rows: dict[Tally, int] = {}  # of the next batch
        self.offset = controller.rng.random()  # which rounds them
        self.n_reviews = -1  # the sampler's, when they were planned
        self.budget = 0.0  # the hybrid's, in rows

    def cut(self, events: Iterable[Any], label_of: Callable[..., Label]) -> Iterator[list[Any]]:
        for event in events:
            if self._add(event, label_of(event)):
                yield from self._due(is_last=False)
                if self.n_given == self.n_batches:
                    return
        yield from self._last()

    async def cut_async(
        self, events: AsyncIterable[Any], label_of: Callable[..., Label]
    ) -> AsyncIterator[list[Any]]:
        async for event in events:
            if self._add(event, label_of(event)):
                for batch in self._due(is_last=False):
                    yield batch
                if self.n_given == self.n_batches:
                    return
        for batch in self._last():
            yield batch

    def _add(self, event: Any, y: Label) -> bool:
        """Count an event, and say whether a batch may be due."""
        controller = self.controller
        tally = controller.observe(y if type(y) in SCALAR_TYPES else as_label(y), uses=0.0)
        if not tally.share:
            return False
        is_new = tally not in self.pools
        pool = self.pools[tally]
        pool.add(event)
        is_replanned = is_new or controller.n_reviews != self.n_reviews
        if is_replanned:
            self._plan(self._taking_part())
        if controller.method == "hybrid":
            self.budget += controller.target.sampling_rate if self.rows else 0.0
            return self.budget >= self.size
        n_rows = self.rows.get(tally, 0)
        if controller.method == "over":
            return len(pool.fresh) >= n_rows + self.size
        return len(pool.fresh) == n_rows or is_replanned

    def _due(self, is_last: bool) -> Iterator[list[Any]]:
        while self.rows and self.n_given != self.n_batches and self._is_due(is_last):
            yield self._batch()
            self._plan(self._taking_part())

    def _last(self) -> Iterator[list[Any]]:
        """What is due once the events have ended."""
        yield from self._due(is_last=True)
        if self.n_batches:
            yield from self._fill_up(self.n_batches)
        elif self.pools and not self.n_given:
            came = {tally.label: pool.n_offered for tally, pool in self.pools.items()}
            warn(
                f"the events ended before they gave a batch of {self.size:,} at the desired mix. "
                f"By class, they were {came!r:.200}: give more events, a smaller size or n_batches",
                MixWarning,
            )

    def _fill_up(self, n_batches: int) -> Iterator[list[Any]]:
        while self.n_given < n_batches:
            self._plan(self._repeatable())
            if not self.rows:
                held = list_labels([tally.label for tally in self._repeatable()])
                raise ValueError(
                    f"{n_batches:,} batches need two classes, but the events had only {held}"
                )
            yield self._batch()

    def _batch(self) -> list[Any]:
        batch = []
        for tally, n_rows in self.rows.items():
            if n_rows:
                batch += self.pools[tally].take(n_rows)
                self.controller.record_uses(tally.label, n_rows)
        self.controller.rng.shuffle(batch)
        self.budget = max(self.budget - self.size, 0.0)
        self.offset = self.controller.rng.random()
        self.n_given += 1
        return batch

    def _is_due(self, is_last: bool) -> bool:
        if self.controller.method == "hybrid":
            return self.budget >= self.size
        supplies = ((len(self.pools[tally].fresh), n_rows) for tally, n_rows in self.rows.items())
        if self.controller.method == "under":
            return all(n_fresh >= n_rows for n_fresh, n_rows in supplies)
        spare = 0 if is_last else self.size
        return any(n_fresh and n_fresh >= n_rows + spare for n_fresh, n_rows in supplies)

    def _plan(self, present: list[Tally]) -> None:
        """Share out the rows of the next batch, by systematic sampling."""
        self.n_reviews = self.controller.n_reviews
        shares = self._shares(present)
        running_sums = list(accumulate(shares.values()))
        self.rows = {}
        n_given = 0
        for tally, so_far in zip(shares, running_sums, strict=True):
            end = min(floor(self.size * (so_far / running_sums[-1]) + self.offset), self.size)
            self.rows[tally] = end - n_given
            n_given = end

    def _taking_part(self) -> list[Tally]:
        if self.controller.method != "under":
            return self._repeatable()
        return [t for t in self.controller.tallies.values() if t.share and t.balanced]

    def _repeatable(self) -> list[Tally]:
        """As in replay, a class that the user has named is repeated even while it is away."""
        are_named = self.controller.target.shares
        tallies = (t for t in self.controller.tallies.values() if t.share and self.pools.get(t))
        return [tally for tally in tallies if tally.balanced or are_named]

    def _shares(self, present: list[Tally]) -> dict[Tally, float]:
        """Of the classes that are present, or of none while there is only one to train on."""
        target = self.controller.target
        n_wanted = sum(map(bool, target.shares.values())) if target.shares else 2
        if len(present) < min(n_wanted, 2):
            return {}
        if target.multiplier:
            return multiplier_shares({tally: tally.count for tally in present}, target.multiplier)
        return {tally: tally.share for tally in present}
