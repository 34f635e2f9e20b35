"""`StreamSampler.draw_many`: the running counts, advanced a steady stretch of events at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from streamsample.core.codes import encode_labels
from streamsample.core.counts import Counts, review_period
from streamsample.core.labels import Label
from streamsample.core.rates import pick_level
from streamsample.core.review import review
from streamsample.core.tally import GAIN, THIN_COUNT, Tally
from streamsample.core.targets import multiplied

if TYPE_CHECKING:
    from streamsample.core.sampler import StreamSampler

MOST_BLOCKS = 64  # in one stretch
MOST_UNSETTLED_BLOCKS = 2  # while rates are catching up with a change or a debt
LEVEL_SLACK = 1.3  # how far the smallest load may stray from the horizon within a stretch
RATE_SLACK = 1.6  # and by what factor a rate may move within several blocks
UNSTEADY = 1.8  # standard deviations; the mix of a steady stretch strays this far one time in 300
FEWEST_EVENTS = 32  # for each class; below that, one `draw` after another is quicker

# Where a stretch's rates are evaluated, and with what weights. They change most at its start.
_EDGES = np.linspace(0, 1, 17) ** 2
_TIMES, _WEIGHTS = np.append((_EDGES[1:] + _EDGES[:-1]) / 2, 1.0)[:, None], np.diff(_EDGES)


def draw_many(sampler: StreamSampler, labels: Iterable[Label]) -> np.ndarray:
    classes, codes = encode_labels(labels)
    sampler.check(*classes)
    counts = sampler._counts
    fewest = FEWEST_EVENTS * max(8, len(counts.tallies), len(classes))

    def one_by_one(stretch: np.ndarray) -> list[int]:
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
            rates = _advance(counts, {tally: n for tally, n in by_class if tally}, last - first)
            if rates is not None:
                _draw_stretch(sampler, by_class, rates, codes[events], repeats[events], rng)
                continue
        if last - first == 1:
            repeats[events] = one_by_one(codes[events])
        else:
            middle = (first + last) // 2
            stretches += [(middle, last), (first, middle)]
    return repeats


def _running_totals(codes: np.ndarray, n_classes: int, block: int) -> np.ndarray:
    """Each class's events before each block, and at the end."""
    starts = np.arange(0, len(codes), block)
    totals = np.zeros((len(starts) + 1, n_classes), dtype=np.int64)
    if n_classes == 2:  # codes are 0 and 1, so a sum counts them, several times quicker
        totals[1:, 1] = np.add.reduceat(codes, starts, dtype=np.int16)
        totals[1:, 0] = np.minimum(len(codes) - starts, block) - totals[1:, 1]
    else:
        totals[1:] = [np.bincount(codes[i : i + block], minlength=n_classes) for i in starts]
    return totals.cumsum(axis=0)


def _is_steady(counts: Counts, arrived: np.ndarray) -> bool:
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
    codes: np.ndarray,
    repeats: np.ndarray,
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


def _advance(counts: Counts, arrived: dict[Tally, int], blocks: int) -> dict[Tally, float] | None:
    """Move the counts over a stretch of evenly spread arrivals, and return the mean rates in it.

    Does nothing if the mean would be a poor stand-in, as when another class takes over.
    """
    if not counts.active:
        return None
    tallies = list(dict.fromkeys([*counts.active, *counts.tallies.values()]))
    unit = counts.unit or 1.0
    before = np.array([tally.count for tally in tallies]) / unit
    added = np.array([arrived.get(tally, 0) for tally in tallies]) * (counts.unit / unit)
    steps = np.array([tally.step for tally in counts.active])
    active = slice(len(steps))

    # The least fading that brings some class's load down to the horizon.
    fill = before[active] * steps / counts.horizon
    above = np.log(np.maximum(fill, 1)) + np.minimum(fill, 1) - 1
    fading = (above + added[active] * steps / counts.horizon).min()
    if fading > 0:
        faded = np.expm1(_TIMES * -fading)
        path = before * (1 + faded) - added / fading * faded
        fill = (path[:, active] * steps).min(axis=1) / counts.horizon
        if not 1 / LEVEL_SLACK < fill.min() <= fill.max() < LEVEL_SLACK:
            return None
    else:
        path = before + added * _TIMES

    rates = _rates(counts, path[:-1, active], path[:-1].sum(axis=1, keepdims=True), steps)
    if blocks > 1 and np.abs(np.log(rates[0] / rates[-1])).max() > math.log(RATE_SLACK):
        return None
    for tally, count in zip(tallies, path[-1].tolist(), strict=True):
        tally.count = count * unit
    # Averaging the distance from 1 leaves the pivot's rate exactly 1.
    return dict(zip(counts.active, (1 + _WEIGHTS @ (rates - 1)).tolist(), strict=True))


def _rates(counts: Counts, path: np.ndarray, total: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The rates for each row of counts in `path`."""
    loads, hybrid = path * steps, total * counts.level_per_count
    if counts.multiplier:
        shares = np.vectorize(multiplied, otypes=[float])(
            path, path.max(axis=1, keepdims=True), counts.multiplier
        )
        loads = path / shares
        hybrid = total * counts.sampling_rate / shares.sum(axis=1, keepdims=True)
    smallest, largest = loads.min(axis=1, keepdims=True), loads.max(axis=1, keepdims=True)
    return pick_level(counts.method, smallest, largest, hybrid) / loads
