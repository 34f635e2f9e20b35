"""Passes the relay's messages on, and sorts out those that the broker will never take.

A broker refuses a whole batch over one message, and need not say which. So the refused messages are
sent again in halves, until each has arrived or has been refused alone. That can put a key's
messages out of order, so its newest is then sent once more.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from streamsample.service.errors import BadEvent
from streamsample.service.kafka.failures import explain, is_refusal
from streamsample.service.kafka.messages import where
from streamsample.service.kafka.writer import TopicWriter
from streamsample.service.rejections import Rejections


class Copy(NamedTuple):
    message: Any
    headers: Any


class Forwarder:
    def __init__(self, writer: TopicWriter, refusals: Rejections) -> None:
        self._writer = writer
        self._refusals = refusals
        self._sent: list[Copy] = []  # and not confirmed yet
        self._errors: dict[int, Any] = {}  # by index in `_sent`
        self._last_refused: Any = None
        self.lost_copies = 0

    def send(self, copy: Copy) -> None:
        self._sent.append(copy)
        self._produce(len(self._sent) - 1)

    def flush(self) -> None:
        """Return once each message has arrived or is a dead letter."""
        while self._sent:
            arrivals = self._confirm(range(len(self._sent)))
            overtaken = _overtaken(self._sent, arrivals)
            self._sent = []
            for copy in overtaken:
                self.send(copy)

    def _produce(self, index: int) -> None:
        message, headers = self._sent[index]
        self._writer.send(
            message.value(),
            key=message.key(),
            headers=headers,
            timestamp=max(message.timestamp()[1], 0),
            on_delivery=partial(self._note_failure, index),
        )

    def _confirm(self, indices: Sequence[int]) -> list[int]:
        """Those of the copies on their way that arrive in the end, in the order of arrival."""
        self._writer.flush()
        errors = self._errors
        self._errors = {}
        arrivals = [index for index in indices if index not in errors]
        if arrivals:
            self._refusals.note_event()
        if errors and len(indices) == 1:
            self._give_up(self._sent[indices[0]].message, errors[indices[0]])
        elif errors:
            refused = sorted(errors)
            middle = len(refused) // 2
            for half in (refused[:middle], refused[middle:]):
                for index in half:
                    self._produce(index)
                arrivals += self._confirm(half)
        return arrivals

    def _give_up(self, message: Any, error: Any) -> None:
        self.lost_copies += 1
        if message is not self._last_refused:  # an over-sampled message has several copies
            self._last_refused = message
            reason = BadEvent(f"the sink refuses it: {explain(error)}")
            self._refusals.report(reason, where(message), message.value())

    def _note_failure(self, index: int, error: Any, message: Any) -> None:
        if is_refusal(error):
            self._errors[index] = error
        else:
            self._writer.note_failure(error, message)


def _overtaken(sent: list[Copy], arrivals: list[int]) -> list[Copy]:
    """Each key's newest copy, such as a tombstone, if an older one has arrived after it."""
    if arrivals == sorted(arrivals):
        return []
    last = {sent[index].message.key(): index for index in arrivals}
    newest = {sent[index].message.key(): index for index in sorted(arrivals)}
    return [sent[index] for key, index in newest.items() if key is not None and last[key] != index]
