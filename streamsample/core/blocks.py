"""`StreamSampler.draw_many`: the running counts, advanced a steady stretch of events at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamsample.core.codes import encode_labels
from streamsample.core.counts import Counts, review_period
from streamsample.core.labels import Label
from streamsample.core.rates import pick_level
from streamsample.core.review import review
from streamsample.core.sampler import GAIN, THIN_COUNT
from streamsample.core.tally import Tally
from streamsample.core.targets import multiplied

if TYPE_CHECKING:
    from streamsample.core.sampler import StreamSampler

MOST_BLOCKS = 64  # in one stretch
MOST_UNSETTLED_BLOCKS = 2  # while rates are catching up with a change or a debt
LEVEL_SLACK = 1.3  # how far the smallest load may stray from the horizon within a stretch
UNSTEADY = 1.8  # standard deviations; the mix of a steady stretch strays this far one time in 300
FEWEST_EVENTS = 32  # for each class; below that, one `draw` after another is quicker

# Where a stretch's rates are evaluated, and with what weights. They change most at its start.
_EDGES = np.linspace(0, 1, 17) ** 2
_TIMES, _WEIGHTS = np.append((_EDGES[1:] + _EDGES[:-1]) / 2, 1.0)[:, None], np.diff(_EDGES)


def draw_many(sampler: StreamSampler, labels: Iterable[Label]) -> NDArray[np.int64]:
    classes, codes = encode_labels(labels)
    sampler.check(*classes)
    counts = sampler._counts
    fewest = FEWEST_EVENTS * max(8, len(counts.tallies), len(classes))

    def one_by_one(stretch: NDArray[Any]) -> list[int]:
        return [sampler.draw(classes[code]) for code in stretch.tolist()]

    if len(codes) < fewest:
        return np.array(one_by_one(codes), dtype=np.int64)

    block = review_period(len(classes))
    arrived = _running_totals(codes, len(classes), block)
    repeats = np.zeros(len(codes), dtype=np.int64)
    rng = np.random.default_rng(sampler._rng.getrandbits(64))
    stretches = [(0, len(arrived) - 1)]
    while stretches:
        first, last = stretches.pop()
        arrivals = (arrived[last] - arrived[first]).tolist()
        tallies = [counts.present.get(label) for label in classes]
        settled = all(
            t and t.seen >= THIN_COUNT for t, n in zip(tallies, arrivals, strict=True) if n
        )
        events = slice(first * block, last * block)
        if settled and sum(arrivals) >= fewest and _is_steady(counts, arrived[first : last + 1]):
            by_class = list(zip(tallies, arrivals, strict=True))
            rates = _advance(counts, {tally: n for tally, n in by_class if tally})
            if rates is not None:
                _draw_stretch(sampler, by_class, rates, codes[events], repeats[events], rng)
                continue
        if last - first == 1:
            repeats[events] = one_by_one(codes[events])
        else:
            middle = (first + last) // 2
            stretches += [(middle, last), (first, middle)]
    return repeats


def _running_totals(codes: NDArray[Any], n_classes: int, block: int) -> NDArray[np.int64]:
    """Each class's events before each block, and at the end."""
    starts = np.arange(0, len(codes), block)
    totals = np.zeros((len(starts) + 1, n_classes), dtype=np.int64)
    if n_classes == 2:  # codes are 0 and 1, so a sum counts them, several times quicker
        totals[1:, 1] = np.add.reduceat(codes, starts, dtype=np.int16)
        totals[1:, 0] = np.minimum(len(codes) - starts, block) - totals[1:, 1]
    else:
        totals[1:] = [np.bincount(codes[i : i + block], minlength=n_classes) for i in starts]
    return totals.cumsum(axis=0)


def _is_steady(counts: Counts, arrived: NDArray[np.int64]) -> bool:
    """Whether each class comes at an even pace, so that one rate can serve the whole stretch."""
    blocks = len(arrived) - 1
    if blocks == 1:
        return True
    unsettled = counts.wake or any(tally.step != 1 / tally.share for tally in counts.active)
    if blocks > (MOST_UNSETTLED_BLOCKS if unsettled else MOST_BLOCKS):
        return False
    so_far = arrived[1:] - arrived[0]
    events = so_far.sum(axis=1, keepdims=True)
    stray = np.abs(so_far - events / events[-1] * so_far[-1]).max(axis=0)
    return bool((stray <= UNSTEADY * np.sqrt(so_far[-1])).all())


def _draw_stretch(
    sampler: StreamSampler,
    by_class: list[tuple[Tally | None, int]],
    rates: dict[Tally, float],
    codes: NDArray[Any],
    repeats: NDArray[np.int64],
    rng: np.random.Generator,
) -> None:
    counts = sampler._counts
    wholes, extras = [0] * len(by_class), [0] * len(by_class)
    for code, (tally, n) in enumerate(by_class):
        if tally and n:
            rate = rates.get(tally, 0.0)
            if rate > sampler._max_repeats:
                rate = sampler._cap(tally, rate, n)
            wholes[code], extras[code] = int(rate), _extra(tally, n, rate % 1, sampler._gain, rng)
            tally.check_at += n
            tally.kept += wholes[code] * n + extras[code]

    if any(wholes):
        np.take(wholes, codes, out=repeats, mode="wrap")
    order, start = codes.argsort(kind="stable"), 0
    for (_, n), extra in zip(by_class, extras, strict=True):
        if extra:
            repeats[order[start + rng.choice(n, extra, replace=False, shuffle=False)]] += 1
        start += n

    counts.until_review -= len(codes)
    if counts.until_review <= 0:
        review(counts)
    else:
        counts.rebuild()


def _extra(tally: Tally, n: int, fraction: float, gain: float, rng: np.random.Generator) -> int:
    """How many of `n` events get one more use: `fraction` of them, and part of what is owed."""
    due = n * fraction
    repaid = (tally.nudge - 1) / GAIN * -math.expm1(-due * gain)
    extra = min(max(int(due + repaid + rng.random()), 0), n)
    tally.nudge += (due - extra) * gain
    return extra


def _advance(counts: Counts, arrived: dict[Tally, int]) -> dict[Tally, float] | None:
    """Move the counts over a stretch of evenly spread arrivals, and return the mean rates in it.

    Does nothing if the counts would not fade at an even pace, as when another class takes over.
    """
    others = [tally for tally in counts.tallies.values() if not tally.share or tally.absent]
    tallies = list(dict.fromkeys(counts.active + others))
    n_active, unit = len(counts.active), counts.unit or 1.0
    before = np.array([tally.count / unit for tally in tallies])
    added = np.array([arrived.get(tally, 0) * counts.unit / unit for tally in tallies])
    steps = np.array([tally.step for tally in counts.active])

    fading = math.inf  # the least that would bring some class's load down to the horizon
    for tally in counts.active:
        load = tally.load / unit / counts.horizon
        gained = arrived.get(tally, 0) * tally.step / counts.horizon
        fading = min(fading, gained + (math.log(load) if load > 1 else load - 1))
    if fading > 0:
        faded = np.expm1(_TIMES * -fading)
        path = before * (1 + faded) - added / fading * faded
    else:
        path = before + added * _TIMES
    if fading > 0:
        off_horizon = (path[:, :n_active] * steps).min(axis=1) / counts.horizon
        if not 1 / LEVEL_SLACK < off_horizon.min() <= off_horizon.max() < LEVEL_SLACK:
            return None
    for tally, count in zip(tallies, path[-1].tolist(), strict=True):
        tally.count = count * unit

    total, path = path[:-1].sum(axis=1, keepdims=True), path[:-1, :n_active]
    loads, hybrid = path * steps, total * counts.level_per_count
    if counts.multiplier:
        shares = multiplied(path, path.max(axis=1, keepdims=True), counts.multiplier)
        loads = path / shares
        hybrid = total * counts.sampling_rate / shares.sum(axis=1, keepdims=True)
    smallest, largest = loads.min(axis=1, keepdims=True), loads.max(axis=1, keepdims=True)
    level = pick_level(counts.method, smallest, largest, hybrid)
    # Averaging the distance from 1 leaves the pivot's rate exactly 1.
    rates = 1 + _WEIGHTS @ (level / loads - 1)
    return dict(zip(counts.active, rates.tolist(), strict=True))
