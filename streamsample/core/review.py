"""What a stream sampler reconsiders every thousand events or so: absence, memory and debts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from heapq import nsmallest

from streamsample.core.counts import Counts, review_period
from streamsample.core.tally import Tally

LONGEST_STRETCH = 6  # of the memory
CLOSE_RACE = 1.5  # two loads within this factor can swap places by chance

TOLERANCE = 0.01  # a class may miss its due by this part before its share is tilted
TILT_PER_MISS = 4
MOST_TILT = 0.035  # so that repaying a debt keeps the current mix within 0.02
MOST_TILT_IN_BURSTS = 0.15
JUMP = 5  # standard deviations in a class's pace that mark a sudden change
WAKE = 10  # reviews that the counts get to catch up with one
HOPELESS = 0.2  # of its due: a class that is this far off is not repaid


def review(counts: Counts) -> None:
    """Visit every class, then rebuild the rates."""
    tallies = counts.tallies.values()
    position = sum(tally.seen for tally in tallies)
    elapsed, period = position - counts.position, review_period(len(counts.active))
    if elapsed:
        paces = {tally: tally.review(position) / elapsed for tally in tallies}
        for tally in tallies:
            if tally.absent:
                counts.present.pop(tally.label, None)
        if len(counts.active) > 1 and counts.unit:
            if counts.memory:
                _stretch_memory(counts, paces, period)
            if counts.feedback and not counts.multiplier:
                _settle_debts(counts, paces, period, elapsed / period)
    counts.position, counts.until_review = position, period
    counts.rebuild()


def _stretch_memory(counts: Counts, paces: Mapping[Tally, float], period: int) -> None:
    """Remember more while classes race to be the pivot, as noise in their counts costs volume."""
    assert counts.memory
    first, second = nsmallest(2, [paces.get(t, 0) * t.step for t in counts.active])
    affordable = min(paces.get(t, 0) for t in counts.active) * period / counts.memory
    wanted = min(max(affordable, 1), LONGEST_STRETCH) if second < CLOSE_RACE * first else 1
    # Two reviews must agree, so that a burst is paid back at the memory it was counted with.
    counts.stretch, counts.next_stretch = min(wanted, counts.next_stretch), wanted


def _settle_debts(
    counts: Counts, paces: Mapping[Tally, float], period: int, periods: float
) -> None:
    """Lean the shares a little towards the classes that have had less than their due.

    Debts from a sudden change are written off, as repaying them would skew the mix long after it.
    But if the changes never let up they are bursts, and what they leave owing is repaid.
    """
    active = counts.active
    kept_per_share = sum(t.kept - t.written_off for t in active) / sum(t.share for t in active)
    sudden, hopeless, misses = False, False, []
    for tally in active:
        pace = paces.get(tally, 0.0)
        sudden |= any((pace - old) ** 2 * period > JUMP**2 * (pace + old) for old in tally.paces)
        tally.paces = (pace, *tally.paces[:1])

        due = kept_per_share * tally.share
        owed = due - (tally.kept - tally.written_off)
        remembered = max(counts.level / counts.unit * tally.share, counts.memory or 0)
        hopeless |= abs(owed) > max(HOPELESS * due, remembered / 2)
        misses.append(owed / (due + 1))

    if any(tally.absent for tally in active) or (hopeless and not (sudden or counts.wake)):
        counts.wake, counts.unrest = WAKE, 0.0
        counts.write_off()
        return
    was_in_wake = counts.wake > 0
    counts.wake = WAKE if sudden else max(counts.wake - periods, 0)
    counts.unrest = counts.unrest + periods if counts.wake else 0.0
    if was_in_wake and not counts.wake:
        counts.write_off()
        return
    most = MOST_TILT_IN_BURSTS if counts.unrest > 2 * WAKE else 0.0 if counts.wake else MOST_TILT
    for tally, miss in zip(active, misses, strict=True):
        tilt = min(TILT_PER_MISS * max(abs(miss) - TOLERANCE, 0.0), most)
        tally.step = 1 / (tally.share * (1 + math.copysign(tilt, miss)))
