"""Says whether events may be learned before `max_age`, and whether to skip unlabelled ones.

Without a default label they may, and an event that is behind the `Watermark` is skipped.

A default label means that most events get no other, so all must wait equally long. Only a stream
that shows otherwise goes faster: the default class and another both get labels, and few of those
labels are taken back. An event that is skipped will be learned as the default class, long
after its neighbours, so only a few may be.

The watermark tells an event that will never get a label from one whose label is only slow.
If the last label of class c came at time T(c), and its labels take up to D(c), then it has
delivered all that it has for the events before

    watermark = min over c of T(c) - MARGIN * D(c)

An older event without a label need not hold up the others. If the labels of one class stop, so
does the watermark, and the other classes cannot get ahead. When they come again, D is at least
the length of that outage for as long again, since a backlog may follow in any order. The name is
that of stream processing (Akidau et al. 2015, "The Dataflow Model").
"""

from dataclasses import asdict, dataclass, field
from math import ceil, inf, log2
from typing import Any

QUANTILE = 0.95  # of a class's delays, as D; with the longest, one straggler would slow all
MARGIN = 2.0  # for the tail, and for a young stream, which has shown only its shorter delays
SILENCE = 20  # mean gaps between a class's labels; by chance, one in 500 million is as long
FEWEST_LABELS = 3  # of a class that holds the watermark back


@dataclass(slots=True)
class Delays:
    """The labels of one class. Gaps are in events, so a pause in the stream is no silence."""

    last_seq: int  # the join's next place when the last one came,
    last_time: float  # and the time
    count: int = 0
    mean_gap: float = 1.0
    outage: float = 0.0
    outage_counts_until: float = -inf
    by_delay: dict[float, float] = field(default_factory=dict)  # rounded up, the longest first
    halved_at: float = -inf
    patience: float = inf  # MARGIN * D

    def add(self, delay: float, now: float, seq: int, max_age: float) -> None:
        self._note_gap(now, seq)
        if now > self.halved_at + max_age:
            self.by_delay = {rounded: count / 2 for rounded, count in self.by_delay.items()}
            self.halved_at = now
        rounded = 2 ** (ceil(2 * log2(delay)) / 2) if delay > 0 else 0.0
        if rounded not in self.by_delay:
            self.by_delay = dict(sorted({**self.by_delay, rounded: 0.0}.items(), reverse=True))
        self.by_delay[rounded] += 1
        outage = self.outage if now <= self.outage_counts_until else 0.0
        self.patience = MARGIN * max(self.longest_usual(), outage)

    def delivered(self, now: float) -> float:
        """The class's own watermark. One with so few labels may be a typo, and never come again."""
        return (self.last_time if self.count >= FEWEST_LABELS else now) - self.patience

    def _note_gap(self, now: float, seq: int) -> None:
        silence = now - self.last_time
        if self.count > 1 and self.is_silent(seq) and now + silence > self.outage_counts_until:
            self.outage = silence
            self.outage_counts_until = now + silence
        if self.count:
            self.mean_gap += (seq - self.last_seq - self.mean_gap) / min(self.count, 100)
        self.count += 1
        self.last_seq = seq
        self.last_time = now

    def is_silent(self, seq: int) -> bool:
        return seq - self.last_seq > SILENCE * max(self.mean_gap, 1)

    def longest_usual(self) -> float:
        beyond = (1 - QUANTILE) * sum(self.by_delay.values())
        for delay, count in self.by_delay.items():
            beyond -= count
            if beyond < 0:
                return delay
        return inf


class Watermark:
    """`time` is the watermark. A class counts until it has been silent for a whole `max_age`."""

    def __init__(self, max_age: float, state: dict[str, Any]) -> None:
        self._max_age = max_age
        self._by_class = {c: Delays(**fields) for c, fields in state.get("by_class", {}).items()}
        self.time: float = state.get("time", -inf)
        self.last_expired: int = state.get("last_expired", -1)  # by its place in the join

    def state(self) -> dict[str, Any]:
        return {
            "by_class": {code: asdict(delays) for code, delays in self._by_class.items()},
            "time": self.time,
            "last_expired": self.last_expired,
        }

    def observe(self, code: int, delay: float, now: float, seq: int, n_classes: int) -> None:
        """Take in a label, by its code. The model is known to have `n_classes`."""
        if code not in self._by_class:
            self._by_class[code] = Delays(seq, now)
        self._by_class[code].add(delay, now, seq, self._max_age)
        awaits_a_class = len(self._by_class) < max(n_classes, 2) and self.last_expired < 0
        live = (d for d in self._by_class.values() if not d.is_silent(self.last_expired))
        self.time = -inf if awaits_a_class else min(delays.delivered(now) for delays in live)

    def are_delays_alike(self) -> bool:
        """Whether the labels that have come so far are a fair sample of all the classes."""
        usual = [delays.longest_usual() for delays in self._by_class.values()]
        return len(usual) > 1 and max(usual) <= MARGIN * min(usual)


FEW = 0.1  # so the rare class's share in the model's training is off by no more than this


class Pace:
    def __init__(self, has_default: bool, max_age: float, state: dict[str, Any]) -> None:
        self._has_default = has_default
        self.watermark = Watermark(max_age, state.get("watermark", {}))
        self.n_skipped: int = state.get("n_skipped", 0)  # events that still wait
        self._default_labels: int = state.get("default_labels", 0)
        self._other_labels: int = state.get("other_labels", 0)
        self._overturned: int = state.get("overturned", 0)  # labels of the default class
        self._judge()

    def state(self) -> dict[str, Any]:
        return {
            "watermark": self.watermark.state(),
            "n_skipped": self.n_skipped,
            "default_labels": self._default_labels,
            "other_labels": self._other_labels,
            "overturned": self._overturned,
        }

    def count_first_label(self, is_default: bool) -> None:
        if is_default:
            self._default_labels += 1
        else:
            self._other_labels += 1
        self._judge()

    def count_overturned(self) -> None:
        self._overturned += 1
        self._judge()

    def _judge(self) -> None:
        are_prompt = self._default_labels > 0 and self._overturned < FEW * self._other_labels
        self.allows_early_release = are_prompt or not self._has_default

    def skips(self, since: float, places_behind: int) -> bool:
        """Whether to skip an event with no label, so many places behind the oldest."""
        is_affordable = not self._has_default or self.n_skipped <= FEW * places_behind
        return since < self.watermark.time and is_affordable

    def expect_no_more_labels(self) -> None:
        if self.watermark.are_delays_alike():
            self.watermark.time = inf
