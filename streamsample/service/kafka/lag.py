"""Shows a learner's offsets to Kafka's lag tools. Nothing reads them back, so a failure is no harm.

They are committed by a consumer that never joins the group. The admin client could do it too, but
it aborts the process if the group's coordinator goes away meanwhile.
"""

from __future__ import annotations

from threading import Thread
from time import monotonic
from typing import Any

from streamsample.service.kafka.failures import NO_RIGHT_TO_GROUP, explain
from streamsample.service.kafka.settings import Settings, log


class GroupOffsets:
    def __init__(self, settings: Settings) -> None:
        self._consumer = settings.consumer(on_commit=self._on_commit)
        self._wait = settings.wait
        self._unanswered = 0
        self._is_forbidden = False  # to look for the coordinator, so that no answer will come

    def commit(self, offsets: list[Any]) -> None:
        """Without waiting for the answer."""
        self._listen(0)
        self._consumer.commit(offsets=offsets, asynchronous=True)
        self._unanswered += 1

    def close(self) -> None:
        deadline = monotonic() + self._wait
        while self._unanswered and not self._is_forbidden and monotonic() < deadline:
            self._listen(0.001)
        if self._unanswered:  # the client would wait for most of a minute
            Thread(target=self._consumer.close, daemon=True).start()
        else:
            self._consumer.close()

    def _listen(self, seconds: float) -> None:
        while (event := self._consumer.poll(seconds)) is not None:
            self._is_forbidden |= event.error().name() == NO_RIGHT_TO_GROUP
            _warn(event.error())

    def _on_commit(self, error: Any, partitions: list[Any]) -> None:
        self._unanswered -= 1
        if error := error or next((p.error for p in partitions if p.error), None):
            _warn(error)
        else:
            self._is_forbidden = False


def _warn(error: Any) -> None:
    log.warning("The checkpoint's offsets were not committed to the group: %s", explain(error))
