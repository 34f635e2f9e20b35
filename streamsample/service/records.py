"""What a service gives out: scores, corrections, dead letters and counters."""

from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import msgspec

from streamsample.core.labels import Label

LONGEST_QUOTE = 65_536  # even when every byte is escaped, a dead letter fits in a Kafka message


@lru_cache(typed=True)
def spell(label: Label) -> str:
    """A class as text, as JSON would write it."""
    return str(label).lower() if isinstance(label, bool) else str(label)


@dataclass(slots=True)
class Score:
    """A prediction for one event.

    Attributes
    ----------
    id
        The event's id. In a loop without ids, its position in the source.
    decision
        That of `Thresholded`, if the model is or ends in one. Otherwise the likeliest class once
        the probabilities are moved to the desired mix, which favours the rare classes. Until the
        model is `ready` it flags nothing: it is the join's default label, or None.
    probabilities
        By class, calibrated to the real stream. Empty if the model has none to give.
    ready
        False until the model has learned two classes. Its probabilities mean nothing before that.
    audit
        True if the event is not flagged, but is to be reviewed as part of the audit sample. None,
        and not written to JSON, if the service has no `audit_rate`.

    Examples
    --------
    >>> Score("a7", True, {False: 0.9, True: 0.1}).to_dict()
    {'id': 'a7', 'decision': True, 'ready': True, 'probabilities': {'false': 0.9, 'true': 0.1}}
    """

    id: Any
    decision: Label
    probabilities: dict[Label, float]
    ready: bool = True
    audit: bool | None = None

    def to_dict(self) -> dict[str, Any]:
        """The score as it is written to JSON, where a key must be text."""
        probabilities = {spell(label): float(p) for label, p in self.probabilities.items()}
        fields = {
            "id": self.id,
            "decision": self.decision,
            "ready": self.ready,
            "probabilities": probabilities,
        }
        return fields if self.audit is None else fields | {"audit": self.audit}


@dataclass(slots=True)
class Correction:
    """A label that differs from the one that its event had, the default label included.

    Attributes
    ----------
    id
        The event's id.
    old, new
        The two labels.
    in_time
        True if the event was still waiting, so that the model learns the new label.
    """

    id: Any
    old: Label
    new: Label
    in_time: bool

    def to_dict(self) -> dict[str, Any]:
        """The correction as it is written to JSON."""
        return asdict(self)


@dataclass(slots=True)
class DeadLetter:
    """An event that was rejected.

    Attributes
    ----------
    reason
        What is wrong with it.
    position
        Where it is: ``"events.jsonl:12"``, ``"payments[0]@345"`` or ``"item 7"``. For an
        event that the model refused after its wait in the join, ``"id 17"``.
    event
        The message as it came, or after a wait its features and label.
    """

    reason: str
    position: str
    event: Any

    def to_dict(self) -> dict[str, Any]:
        """The letter as it is written to JSON, with the event's first 64 KiB as text."""
        event = self.event
        if not isinstance(event, bytes):
            event = (event if isinstance(event, str) else repr(event)).encode(errors="replace")
        quote = event[:LONGEST_QUOTE].decode(errors="backslashreplace").rstrip("\r\n")
        return {"reason": self.reason, "position": self.position, "event": quote}


Record = Score | Correction | DeadLetter

json_encoder = msgspec.json.Encoder(enc_hook=lambda v: v.item() if hasattr(v, "item") else str(v))
"""For what a record's `to_dict` gives."""


@dataclass(slots=True)
class Counters:
    """What has happened to the events since the model was new, across restarts.

    Attributes
    ----------
    learned
        Labelled events given to the model, whether or not its sampler then kept them.
    scored
        Predictions made. A repeated event gets its first score again, and does not count here.
    rejected
        Bad events.
    skipped
        Messages that `parse` turned into None.
    waiting
        Events and labels that are in the join now.
    held
        Those of the waiting events that have their label, and wait for their turn.
    repeated
        Events and labels that were ignored because the same had come before.
    defaulted
        Events that got the default label. They count as learned too, unless withheld.
    expired_events, expired_labels
        Those that reached `max_age` alone and were dropped.
    late_labels
        Labels that came after their event had been learned, or had expired.
    corrections
        Labels that differ from the one that their event had, in time or late.
    overflowed
        Events and labels that were left out, to stay within `max_size`.
    clipped
        Events with an outlier: a number far beyond its feature's earlier ones.
    incomplete
        Events that lacked a feature which nine in ten of the first 20 had.
    new_features
        Features that first came after those 20 events.
    failed_fits
        Fits of a `Refitted` model that raised an error, and left the last one in place.
    audited
        Scores that were marked for the audit sample.
    withheld
        Events that had a label, or the default, but were not learned: the labels were not a fair
        sample, or there is an audit and they were not reviewed.
    quarantined
        Events whose turn has come, and that wait until it is clear whether the labels are fair.
    """

    learned: int = 0
    scored: int = 0
    rejected: int = 0
    waiting: int = 0
    repeated: int = 0
    defaulted: int = 0
    expired_events: int = 0
    expired_labels: int = 0
    late_labels: int = 0
    overflowed: int = 0
    held: int = 0
    corrections: int = 0
    clipped: int = 0
    incomplete: int = 0
    new_features: int = 0
    skipped: int = 0
    failed_fits: int = 0
    audited: int = 0
    withheld: int = 0
    quarantined: int = 0

    def __str__(self) -> str:
        counts = [f"{n:,} {name.replace('_', ' ')}" for name, n in asdict(self).items() if n]
        return ", ".join(counts) or "no events"
