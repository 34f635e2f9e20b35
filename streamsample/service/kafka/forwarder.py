"""Passes the relay's messages on, and sorts out those that the broker will never take.

A broker refuses a whole batch over one message, and need not say which. So the refused messages are
sent again in halves, until each has arrived or has been refused alone.
"""

from __future__ import annotations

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
        message = copy.message
        on_delivery = partial(self._note_failure, len(self._sent))
        self._sent.append(copy)
        self._writer.send(
            message.value(),
            key=message.key(),
            headers=copy.headers,
            timestamp=max(message.timestamp()[1], 0),
            on_delivery=on_delivery,
        )

    def flush(self) -> None:
        """Return once each message has arrived or is a dead letter."""
        self._confirm()
        self._refusals.check_events()

    def _confirm(self) -> None:
        self._writer.flush()
        sent = self._sent
        errors = self._errors
        self._sent = []
        self._errors = {}
        if len(errors) < len(sent):
            self._refusals.note_event()
        if errors and len(sent) == 1:
            self._give_up(sent[0].message, errors[0])
        elif errors:
            again = _to_send_again(sent, errors)
            middle = len(again) // 2
            for half in (again[:middle], again[middle:]):
                for copy in half:
                    self.send(copy)
                self._confirm()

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


def _to_send_again(sent: list[Copy], errors: dict[int, Any]) -> list[Copy]:
    """The refused copies, and those that have overtaken one with their key, such as a tombstone."""
    keys = set()
    again = []
    for index, copy in enumerate(sent):
        key = copy.message.key()
        if index in errors or (key is not None and key in keys):
            keys.add(key)
            again.append(copy)
    return again
