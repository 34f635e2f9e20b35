"""The stream sampler as users see it: its options and its reports. `controller` has its rules."""

from collections import Counter
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
)
from copy import copy
from itertools import repeat
from math import inf, isnan
from typing import Any, Literal, overload

import numpy as np

from streamsample._migrations.samplers import upgraded_sampler
from streamsample._utils.checks import check_number
from streamsample._utils.display import align
from streamsample._utils.seeds import reseed_in_workers, seeded_random
from streamsample._utils.state import stored_as
from streamsample.core import blocks
from streamsample.core.batches import Batcher
from streamsample.core.codes import encode_labels
from streamsample.core.controller import MAX_REPEATS, Controller
from streamsample.core.labels import SCALAR_TYPES, Label, as_label
from streamsample.core.presence import Tally
from streamsample.core.rates import Method, check_method
from streamsample.core.replays import ReplaySchedule
from streamsample.core.targets import StreamTarget, multiplier_shares

MEMORY = 256
MOST_ROWS = 20  # of a summary


@stored_as("stream_sampler")
class StreamSampler:
    """Decides, event by event, how often to use each so that the classes come out as desired.

    This is rejection sampling at the rates of https://maxhalford.github.io/blog/undersampling-ratios,
    with counts that forget, and with feedback. Time and memory do not grow with the stream.

    Parameters
    ----------
    desired_dist
        Share by class, in any scale. Other labels are refused, and a class with share 0 is never
        used. None gives equal shares to the classes that come, up to 10,000 of them, and refuses
        a text label that differs from an earlier one only in case or in the spaces around it.
    method
        ``"under"`` drops events of the common classes, ``"over"`` repeats those of the rare
        ones, and ``"hybrid"`` does both.
    seed
        Makes the decisions repeatable. Without one, a copy in a worker process makes its own.
    multiplier
        Instead of `desired_dist`: divide each class's imbalance ratio (the largest count over
        its own) by this, stopping at balance.
    actual_dist
        The stream's mix, if it is known. The rates are then fixed from the first event on.
    sampling_rate
        For ``"hybrid"``: events out for each event in. Fewer come out while it waits for a class.
    memory
        The counts reach back over about this many events of the rarest class. At least 5; None
        never forgets.
    feedback
        Correct each class's rate for what it is owed. With ``memory=None, feedback=False``,
        `rates` is exactly `acceptance_rates` of the counts so far.
    max_repeats
        The most times that one event is used. What this cuts off is counted in `shortfall`.

    Examples
    --------
    >>> sampler = StreamSampler({"ok": 0.5, "fraud": 0.5}, seed=1)
    >>> events = [({"id": i}, "ok" if i % 50 else "fraud") for i in range(50_000)]
    >>> kept = list(sampler.resample(events))
    >>> sampler.pivot, sampler.kept["fraud"], round(sampler.kept["ok"], -2)
    ('fraud', 1000, 1000)
    """

    def __init__(
        self,
        desired_dist: Mapping[Label, float] | None = None,
        *,
        method: Method = "under",
        seed: int | None = None,
        multiplier: float | None = None,
        actual_dist: Mapping[Label, float] | None = None,
        sampling_rate: float = 1.0,
        memory: float | None = MEMORY,
        feedback: bool = True,
        max_repeats: int = MAX_REPEATS,
    ) -> None:
        if memory is not None:
            check_number(memory, "memory", at_least=5)
        check_number(max_repeats, "max_repeats", at_least=1, whole=True)
        self._controller = Controller(
            method, memory, feedback, max_repeats, seeded_random(seed, "sampler")
        )
        if type(self).draw is StreamSampler.draw:  # one call less, which is a fifth of its time
            self.draw = self._controller.draw  # type: ignore[method-assign]
        self._array_seed = self._controller.rng.getrandbits(64)
        self._array_rng: np.random.Generator | None = None  # slow to make, and seldom needed
        self._unweighed: dict[Label, int] = {}
        self._options: dict[str, Any] = {
            "method": method,
            "seed": seed,
            "actual_dist": copy(actual_dist),
            "memory": memory,
            "feedback": feedback,
            "max_repeats": max_repeats,
        }
        self.retarget(desired_dist, multiplier=multiplier, sampling_rate=sampling_rate)
        if seed is None:
            reseed_in_workers(self)

    def retarget(
        self,
        desired_dist: Mapping[Label, float] | None = None,
        *,
        multiplier: float | None = None,
        sampling_rate: float | None = None,
    ) -> None:
        """Aim for another mix from the next event on. The counts carry over."""
        if sampling_rate is None:
            sampling_rate = self._options["sampling_rate"]
        check_method(self.method, sampling_rate)
        actual_dist = self._options["actual_dist"]
        binary_model = self._controller.target.binary_model
        target = StreamTarget.of(desired_dist, multiplier, sampling_rate, actual_dist, binary_model)
        self._controller.aim(target)
        self._options.update(
            desired_dist=copy(desired_dist), multiplier=multiplier, sampling_rate=sampling_rate
        )

    def draw(self, y: Label) -> int:
        """Count an event of class `y`, and return the number of times to use it."""
        return self._controller.draw(y)

    @overload
    def draw_many(
        self, labels: Iterable[Label], *, return_weights: Literal[False] = False
    ) -> np.ndarray: ...

    @overload
    def draw_many(
        self, labels: Iterable[Label], *, return_weights: Literal[True]
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def draw_many(self, labels: Iterable[Label], *, return_weights: bool = False) -> Any:
        """`draw` for a list, array or series of labels at once, as an integer array.

        It keeps the rare events in whatever order they come. One bad label refuses the whole batch.

        With `return_weights`, it gives ``uses, weights``. A weight is how many events each use of
        that event stands for, so ``uses * weights`` adds up to each class's events. If a class has
        no use in a batch, its next uses stand for those events too.
        """
        classes, codes = encode_labels(labels, self._controller.target.shares)
        self._controller.check(*classes)
        self._array_rng = self._array_rng or np.random.default_rng(self._array_seed)
        uses, parts = blocks.draw_batch(self._controller, classes, codes, self._array_rng)
        return (uses, blocks.weigh(uses, parts, self._unweighed)) if return_weights else uses

    @overload
    def resample[Event](
        self, events: AsyncIterable[Event], label: Callable[[Event], Label] | None = None
    ) -> AsyncIterator[Event]: ...

    @overload
    def resample[Event](
        self, events: Iterable[Event], label: Callable[[Event], Label] | None = None
    ) -> Iterator[Event]: ...

    def resample(self, events: Any, label: Callable[[Any], Label] | None = None) -> Any:
        """Lazily yield each event as often as `draw` says. Async in gives async out.

        Events are ``(x, y)`` pairs, or anything at all if `label` gets the class from one.
        """
        label_of = _label_getter(label)
        if isinstance(events, AsyncIterable):
            return self._resample_async(events, label_of)
        return self._resample(events, label_of)

    def _resample[Event](
        self, events: Iterable[Event], label_of: Callable[..., Label]
    ) -> Iterator[Event]:
        draw = self._controller.draw
        for event in events:
            if uses := draw(label_of(event)):
                yield from repeat(event, uses)

    async def _resample_async[Event](
        self, events: AsyncIterable[Event], label_of: Callable[..., Label]
    ) -> AsyncIterator[Event]:
        draw = self._controller.draw
        async for event in events:
            if uses := draw(label_of(event)):
                for _ in range(uses):
                    yield event

    @overload
    def batches[Event](
        self,
        events: AsyncIterable[Event],
        size: int,
        label: Callable[[Event], Label] | None = None,
        *,
        n_batches: int | None = ...,
        buffer_size: int = ...,
    ) -> AsyncIterator[list[Event]]: ...

    @overload
    def batches[Event](
        self,
        events: Iterable[Event],
        size: int,
        label: Callable[[Event], Label] | None = None,
        *,
        n_batches: int | None = ...,
        buffer_size: int = ...,
    ) -> Iterator[list[Event]]: ...

    def batches(
        self,
        events: Any,
        size: int,
        label: Callable[[Any], Label] | None = None,
        *,
        n_batches: int | None = None,
        buffer_size: int = 1_000,
    ) -> Any:
        """Lazily yield shuffled lists of `size` events, each within a row of the desired mix.

        `events` are ``(x, y)`` pairs, or anything from which the function `label` gets the class.
        Async in gives async out. The first batch waits for two classes, there is no short last one,
        and batches hold your own objects. Events that give no batch at all get a `MixWarning`.

        Under-sampling uses no event twice. Over-sampling uses each, and draws the repeats from a
        class's last `buffer_size` events. At most that many new events of a class wait, and past
        that a random sample does, so a long run of one class before the second is thinned.

        With `n_batches` there are exactly that many, so that shards keep in step. If the events end
        too soon, recent ones are used again, by any method. Events of only one class raise.
        """
        check_number(size, "size", at_least=1, whole=True)
        check_number(buffer_size, "buffer_size", at_least=1, whole=True)
        if n_batches is not None:
            check_number(n_batches, "n_batches", at_least=1, whole=True)
        batcher = Batcher(self._controller, size, buffer_size, n_batches)
        cut = batcher.cut_async if isinstance(events, AsyncIterable) else batcher.cut
        return cut(events, _label_getter(label))

    def check(self, *labels: Label) -> None:
        """Raise the error that `draw` would for these labels, without counting them."""
        known = self._controller.target.shares
        self._controller.check(*(as_label(label, known) for label in labels))

    def rate(self, label: Label) -> float:
        """How often an event of this class is used now, on average; 1 if it has not come yet.

        After `draw`, this is the rate that the event was drawn with. The events of `draw_many`
        have rates of their own, so ask that for its weights.
        """
        controller = self._controller
        tally = controller.tallies.get(as_label(label))
        if tally is None:
            return 1.0
        is_steered = controller.feedback and tally.preset is None and tally is not controller.pivot
        if is_steered and not isnan(tally.rate):
            return tally.rate
        return controller.base_rate(tally)

    @property
    def rates(self) -> dict[Label, float]:
        """`rate` for each class seen, or given in `actual_dist`."""
        return {label: self.rate(label) for label in self._controller.target.actual or self.seen}

    @property
    def pivot(self) -> Label:
        """The class that sets the level: the fullest when over-sampling, else the scarcest.

        None while that is a class whose label is not known yet.
        """
        controller = self._controller
        balanced = [tally for tally in self._tallies if tally.balanced]
        if not balanced or controller.is_waiting:
            return None
        if controller.pivot in balanced:
            return controller.pivot.label

        def scarcity(tally: Tally) -> float:
            if tally.preset is not None:
                return tally.preset
            return 1 / tally.load if tally.count else inf

        pick = min if self.method == "over" else max
        return pick(balanced, key=scarcity).label

    @property
    def method(self) -> Method:
        """``"under"``, ``"over"`` or ``"hybrid"``."""
        return self._controller.method

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that would make a new sampler like this one, with its present target."""
        return {name: copy(value) for name, value in self._options.items()}

    @property
    def shares(self) -> dict[Label, float]:
        """The desired shares, scaled to sum to 1. Under a multiplier they follow the counts."""
        target = self._controller.target
        if target.shares is not None:
            total = sum(target.shares.values())
            return {label: share / total for label, share in target.shares.items()}
        recent = self.recent
        if recent and target.multiplier:
            return multiplier_shares(recent, target.multiplier)
        return {label: 1 / len(recent) for label in recent}

    @property
    def recent(self) -> dict[Label, float]:
        """The shares of the classes seen, as far back as `memory` reaches, or `actual_dist`."""
        if actual := self._controller.target.actual:
            return {label: share for label, share in actual.items() if share}
        total = self._controller.stream.count
        return {label: count / total for label, count in self.recent_counts.items()}

    @property
    def seen(self) -> Counter[Label]:
        """Events by class since the start."""
        return self._by_class("seen")

    @property
    def kept(self) -> Counter[Label]:
        """Uses by class since the start, repeats included."""
        return self._by_class("kept")

    @property
    def shortfall(self) -> Counter[Label]:
        """The repeats by class that `max_repeats` has cut off."""
        return +self._by_class("shortfall")

    @property
    def absent(self) -> set[Label]:
        """The classes that have stayed away for long, or have had too few events to take part."""
        return {t.label for t in self._tallies if t.share and (t.away or not t.balanced)}

    @property
    def _tallies(self) -> Iterable[Tally]:
        return self._controller.tallies.values()

    def _by_class(self, field: str) -> Counter[Label]:
        return Counter({t.label: round(getattr(t, field)) for t in self._tallies if t.seen})

    def summary(self) -> str:
        """A table of the seen, desired and kept shares by class."""
        seen, desired, kept = self.seen, self.shares, self.kept
        absent, shortfall = self.absent, self.shortfall
        labels = list({**desired, **seen})
        n_seen = seen.total() or 1
        n_kept = kept.total() or 1
        rows = [["class", "seen %", "desired %", "kept %", "seen", "kept", ""]]
        for label in labels[:MOST_ROWS]:
            shares = seen[label] / n_seen, desired.get(label, 0), kept[label] / n_kept
            note = f"{shortfall[label]:,} short" if label in shortfall else ""
            counts = f"{seen[label]:,}", f"{kept[label]:,}", "absent" if label in absent else note
            rows.append([repr(label), *(f"{share:.2%}" for share in shares), *counts])
        more = f"\nand {len(labels) - MOST_ROWS:,} more classes" if len(labels) > MOST_ROWS else ""
        return align(rows) + more

    # From here on, all is for the classifiers that wrap a sampler, and not in the reference.

    def class_of(self, y: Label) -> Label:
        # The class that a label names, or the error that `draw` would raise.
        controller = self._controller
        if type(y) not in SCALAR_TYPES or y not in controller.settled:
            y = as_label(y, controller.target.shares)
            controller.check(y)
        return y

    def draw_with(self, y: Label, coin: float) -> int:
        return self._controller.draw(y, coin)

    def observe(self, y: Label) -> None:
        self._controller.observe(y)

    def replays_after(self, y: Label, schedule: ReplaySchedule, most: int) -> list[Label] | None:
        return schedule.after(y, self._controller, most)

    def latest_rate(self, y: Label) -> float:
        return self._controller.latest_rate(y)

    def base_rate(self, y: Label) -> float:
        return self._controller.base_rate(self._controller.tallies[y])

    def reseed(self) -> None:
        self._controller.rng.seed()
        self._array_seed = self._controller.rng.getrandbits(64)
        self._array_rng = None

    def serve_binary(self, model: str) -> None:
        self._controller.serve_binary(model)

    def allow_any_spelling(self) -> None:
        self._controller.spellings = None

    @property
    def target(self) -> StreamTarget:
        return self._controller.target

    @property
    def n_targets(self) -> int:
        return self._controller.n_targets

    @property
    def classes(self) -> Collection[Label]:
        # A live view: those named, and then the others as they came.
        return self._controller.tallies.keys()

    @property
    def balanced(self) -> set[Label]:
        return {tally.label for tally in self._tallies if tally.balanced}

    @property
    def recent_counts(self) -> dict[Label, float]:
        return {tally.label: tally.count for tally in self._tallies if tally.seen}

    def __repr__(self) -> str:
        totals = f"{self.seen.total():,} seen, {self.kept.total():,} kept"
        return f"StreamSampler({self.method}: {totals})\n{self.summary()}"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "options": self._options,
            "array_seed": self._array_seed,
            "array_rng": self._array_rng.bit_generator.state if self._array_rng else None,
            "unweighed": self._unweighed,
            **self._controller.state(),
        }

    def __setstate__(self, state: Any) -> None:
        state = upgraded_sampler(state)
        StreamSampler.__init__(self, **state["options"])
        self._controller.restore(state)
        self._array_seed = state["array_seed"]
        self._unweighed = dict(state.get("unweighed", {}))
        if state["array_rng"]:
            self._array_rng = np.random.default_rng()
            self._array_rng.bit_generator.state = state["array_rng"]
        if self._options["seed"] is None:
            reseed_in_workers(self)


def _label_getter(label: Callable[[Any], Label] | None) -> Callable[[Any], Label]:
    if label is not None and not callable(label):
        raise TypeError(f"label must be a function, such as itemgetter({label!r:.80})")
    return label or _label_of_pair


def _label_of_pair(event: Any) -> Label:
    try:
        return event[1]
    except LookupError, TypeError:
        raise TypeError(f"{event!r:.80} is no (x, y) pair; give a function as label") from None
