"""A sample of bounded size from an endless stream, at the desired mix.

Each row has a weight: how many events it stands for. If a row is kept with the chance p, its weight
becomes weight / p, so every weighted sum over the sample is an unbiased estimate of that sum over
the stream (Horvitz and Thompson 1952). That holds however often rows are thinned, so it also holds
after a merge. Thinning to `size` rows uses the formula of `rates` twice:

    quota(class) = min(rows(class), share(class) * level),   the quotas summing to size
    p(row) = min(1, weight(row) / stride(class)),            a class's p summing to its quota

The second is VarOpt sampling (Cohen, Duffield, Kaplan, Lund and Thorup 2009). Between two
thinnings, a new event gets in with the chance 1 / stride, so most events cost only a coin.

All weights halve with each half-life. So a rare class may keep rows from long ago, but they count
for as little as a common class's would, and the weighted sample covers the same time for each.
"""

from collections.abc import Iterable, Mapping
from copy import copy
from math import inf
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from streamsample._utils.checks import check_number
from streamsample._utils.seeds import seeded_random
from streamsample._utils.state import stored_as
from streamsample.core.blocks import positions_by_class
from streamsample.core.codes import encode_labels, label_array
from streamsample.core.labels import Label, as_label, check_class_count
from streamsample.core.rates import level_for
from streamsample.core.rows import Rows, as_rows, check_joins, joined, own_rows, take
from streamsample.core.targets import StreamTarget, multiplier_shares

type HalfLife = float | Literal["auto"] | None

# Rare events, over the size. ``python -m benchmarks half_life`` sets it against fixed ones.
# With 0.5, a moving rare class loses a fifth of the average precision, or more.
AUTO_HALF_LIFE = 0.2
SURPLUS = 1.4  # times the size: the rows of one class that a table brings in at a time
LEAST_ROOM = 256  # rows between two thinnings, so that a small reservoir is no slower
FADED = 2**-10  # a row with less weight claims less room, so a class that is gone gives up its own

_TINY = 1e-100  # so that no weight reaches 0


class Piece(NamedTuple):
    """Rows, with their classes' numbers, and their weights as of their times."""

    rows: Rows
    codes: np.ndarray
    weights: np.ndarray
    times: np.ndarray


@stored_as("reservoir")
class Reservoir:
    """Keeps at most `size` events of an endless stream, at the desired mix.

    Room that a rare class cannot fill goes to the others. Between two thinnings it holds up to half
    as many rows again.

    Parameters
    ----------
    size
        The most events in the sample.
    desired_dist
        Share by class, in any scale. Other labels are refused, and a class with share 0 is left
        out. None gives equal shares to the classes that come.
    seed
        Makes the sample repeatable.
    multiplier
        Instead of `desired_dist`: divide each class's imbalance ratio by this, stopping at balance.
    half_life
        After this many further events, an event of any class counts half. ``"auto"`` is as long as
        the classes other than the largest take to bring ``size / 5`` events. None never forgets,
        which is right for a table.

    Examples
    --------
    >>> reservoir = Reservoir(1_000, seed=1, half_life=None)
    >>> for i in range(100_000):
    ...     reservoir.add({"id": i}, "ok" if i % 500 else "fraud")
    >>> X, y, weights = reservoir.sample()
    >>> len(X), int((y == "fraud").sum()), float(round(weights.sum(), -4))
    (1000, 200, 100000.0)
    """

    def __init__(
        self,
        size: int,
        desired_dist: Mapping[Label, float] | None = None,
        seed: int | None = None,
        *,
        multiplier: float | None = None,
        half_life: HalfLife = "auto",
    ) -> None:
        check_number(size, "size", at_least=1, whole=True)
        if half_life not in ("auto", None):
            check_number(half_life, "half_life")
        self._target = StreamTarget.of(desired_dist, multiplier, 1.0, None, None)
        self._size = size
        self._half_life = half_life
        self._rng = seeded_random(seed, "reservoir")
        self._array_seed = self._rng.getrandbits(64)  # of the next thinning
        self._strides: dict[Label, float] = {}  # in the order of the classes' numbers
        self._now = 0.0  # events since the last thinning
        self._faded_away = 0.0  # the weight that the rows had lost by then
        self._pieces: list[Piece] = []
        self._singles: list[tuple[Any, Label, float, float]] = []  # from `add`; not yet a piece
        self._room = self._spare_room  # until the next thinning

    def add(self, x: Any, y: Label, w: float = 1.0) -> None:
        """Offer an event, which stands for `w` events. What is kept is a shallow copy of `x`."""
        if w != 1.0:
            check_number(w, "w", at_least=0)
        try:
            stride = self._strides[y]
        except KeyError, TypeError:
            self._admit([y := as_label(y, self._target.shares)])
            stride = self._strides[y]
        self._now += w
        if self._rng.random() * stride < w:
            kept = x.copy() if type(x) is dict else copy(x)
            self._singles.append((kept, y, w if w > stride else stride, self._now))
            self._room -= 1
            if self._room <= 0:
                self._thin()

    def add_many(self, X: Any, y: Iterable[Label]) -> None:
        """Offer the rows of a list, an array, or a pandas, polars or Arrow table, in their order.

        Tables must be alike in their columns. One bad label refuses the whole batch.
        """
        rows = as_rows(X)
        classes, codes = encode_labels(y, self._target.shares)
        if len(rows) != len(codes):
            raise ValueError(f"X has {len(rows):,} rows, but y has {len(codes):,}")
        self._check_joins(rows)
        self._admit(classes)
        self._pieces, self._singles = self._all_pieces(), []
        numbers = self._numbers_of(classes)
        rng = np.random.default_rng(self._rng.getrandbits(64))
        # Within a half-life the weights are alike, so a class's surplus can go at once.
        half_life = self._half_life_for(np.bincount(codes))
        most = SURPLUS * max(self._size, LEAST_ROOM)
        length = int(min(max(half_life, most), len(codes))) or 1
        for start in range(0, len(codes), length):
            part = codes[start : start + length]
            strides = np.bincount(part, minlength=len(classes)) / most
            strides = np.maximum(strides, [max(self._strides[label], 1.0) for label in classes])
            (places,) = (rng.random(len(part)) < (1 / strides).take(part)).nonzero()
            kept = own_rows(take(rows, start + places))
            of_kept = part[places]
            piece = Piece(kept, numbers[of_kept], strides[of_kept], self._now + 1 + places)
            self._now += len(part)
            self._hold(piece)

    def merge(self, other: Reservoir) -> Self:
        """Take in another reservoir with the same options, and return this one.

        It then stands for both streams, as if they had run side by side until now. An "auto"
        half-life differs between streams, so then each counts by its number of events.
        """
        if not isinstance(other, Reservoir):
            raise TypeError(f"only a Reservoir can be merged, got {other!r:.80}")
        if other is self:
            raise ValueError("a reservoir cannot be merged with itself")
        if other._options != self._options:
            raise ValueError(f"{self!r} cannot take in {other!r}, as their options differ")
        theirs = other._faded()
        if len(theirs.codes):
            self._check_joins(theirs.rows)
            self._admit(list(other._strides))
            pieces = [theirs._replace(codes=self._numbers_of(other._strides)[theirs.codes])]
            n_events = np.array([self._unfaded, other._unfaded])
            if len((ours := self._faded()).codes):
                pieces = [ours, *pieces]
                if self._half_life == "auto":
                    pieces = _in_proportion(pieces, n_events)
            self._pieces, self._singles = pieces, []
            self._faded_away = n_events.sum() - sum(piece.weights.sum() for piece in pieces)
            self._now = 0.0
            self._thin()
        return self

    def sample(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """``X, y, weights``. A weight is how many events the row stands for, once they have faded.

        X is a table like those given to `add_many`, or a list if any event has come through `add`.
        Asking changes nothing.
        """
        piece, _ = self._thinned()
        return own_rows(piece.rows), label_array(self._strides)[piece.codes], piece.weights

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return f"Reservoir({options})"

    @property
    def _options(self) -> dict[str, Any]:
        return {
            "size": self._size,
            "desired_dist": self._target.shares,
            "multiplier": self._target.multiplier,
            "half_life": self._half_life,
        }

    @property
    def _unfaded(self) -> float:
        """How many events the rows would stand for if none had faded."""
        return self._faded_away + sum(piece.weights.sum() for piece in self._all_pieces())

    @property
    def _spare_room(self) -> int:
        return max(self._size // 2, LEAST_ROOM)

    def _admit(self, classes: list[Label]) -> None:
        new = [label for label in classes if label not in self._strides]
        self._target.check(new, ())
        check_class_count(len(self._strides) + len(new))
        self._strides |= {label: 0.0 if self._target.share(label) else inf for label in new}

    def _numbers_of(self, labels: Iterable[Label]) -> np.ndarray:
        number = {label: number for number, label in enumerate(self._strides)}
        return np.fromiter(map(number.__getitem__, labels), np.int16)

    def _check_joins(self, rows: Rows) -> None:
        if self._pieces:
            check_joins(self._pieces[0].rows, rows)

    def _hold(self, piece: Piece) -> None:
        if len(piece.codes):
            self._pieces.append(piece)
            self._room -= len(piece.codes)
        if self._room <= 0:
            self._thin()

    def _all_pieces(self) -> list[Piece]:
        if not self._singles:
            return self._pieces
        rows, labels, weights, times = zip(*self._singles, strict=True)
        last = Piece(list(rows), self._numbers_of(labels), np.array(weights), np.array(times))
        return [*self._pieces, last]

    def _half_life_for(self, events_by_class: np.ndarray) -> float:
        if not isinstance(self._half_life, str):
            return self._half_life or inf
        n_events = events_by_class.sum()
        n_rare = n_events - events_by_class.max(initial=0)
        return AUTO_HALF_LIFE * self._size * float(n_events / n_rare) if n_rare else inf

    def _faded(self) -> Piece:
        """All the rows, with their weights as of now, which becomes the time 0."""
        if not (pieces := self._all_pieces()):
            return Piece([], np.zeros(0, np.int16), np.zeros(0), np.zeros(0))
        rows, *arrays = zip(*pieces, strict=True)
        codes, weights, times = map(np.concatenate, arrays)
        half_life = self._half_life_for(np.bincount(codes, weights))
        weights = (weights * np.exp2((times - self._now) / half_life)).clip(_TINY)
        return Piece(joined(rows), codes, weights, np.zeros(len(codes)))

    def _thinned(self) -> tuple[Piece, dict[Label, float]]:
        """At most `size` of the rows, and the strides of the classes that have lost some."""
        whole = rows, codes, weights, times = self._faded()
        if not len(codes):
            return whole, {}
        labels = list(self._strides)
        by_class = positions_by_class(codes, len(labels))
        present = {labels[code]: places for code, places in enumerate(by_class) if len(places)}
        rng = np.random.default_rng(self._array_seed)
        chances = np.ones(len(codes))
        strides = {}
        for label, quota in self._quotas(present, weights).items():
            if quota < len(places := present[label]):
                strides[label] = 1.0 / level_for(quota, np.ones(len(places)), weights[places])
                chances[places] = np.minimum(weights[places] / strides[label], 1.0)
                rng.shuffle(places)
        # Evenly spaced points on the chances, laid end to end, give each class just its quota.
        order = np.concatenate(by_class)
        n_points = (chances[order].cumsum() + rng.random()).astype(int).clip(max=self._size)
        kept = np.sort(order[np.diff(n_points, prepend=0) > 0])
        weights = weights[kept] / chances[kept]
        return Piece(take(rows, kept), codes[kept], weights, times[kept]), strides

    def _quotas(self, by_class: dict[Label, np.ndarray], weights: np.ndarray) -> dict[Label, float]:
        if multiplier := self._target.multiplier:
            totals = {label: weights[places].sum() for label, places in by_class.items()}
            shares = np.array([*multiplier_shares(totals, multiplier).values()])
        else:
            shares = np.array([self._target.share(label) for label in by_class])
        claims = np.minimum(weights / FADED, 1.0)
        sizes = np.array([claims[places].sum() for places in by_class.values()])
        quotas = np.minimum(sizes, shares * level_for(self._size, sizes, shares))
        return dict(zip(by_class, quotas.tolist(), strict=True))

    def _thin(self) -> None:
        piece, strides = self._thinned()
        self._faded_away = self._unfaded - piece.weights.sum()
        self._pieces = [piece] if len(piece.codes) else []
        self._singles = []
        self._now = 0.0
        self._room = self._size + self._spare_room - len(piece.codes)
        self._array_seed = self._rng.getrandbits(64)
        for label, old in self._strides.items():
            self._strides[label] = strides.get(label, inf if old == inf else 0.0)

    def __getstate__(self) -> dict[str, Any]:
        pieces = list(map(tuple, self._pieces))
        return vars(self) | {"_pieces": pieces, "_target": vars(self._target)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        pieces = list(map(Piece._make, state["_pieces"]))
        vars(self).update(state, _pieces=pieces, _target=StreamTarget(**state["_target"]))


def _in_proportion(pieces: list[Piece], n_events: np.ndarray) -> list[Piece]:
    """With the same weight in all, but shared out by their streams' events."""
    totals = np.array([piece.weights.sum() for piece in pieces])
    factors = totals.sum() * n_events / n_events.sum() / totals
    return [p._replace(weights=p.weights * f) for p, f in zip(pieces, factors, strict=True)]
