"""The user's config as the client reads it, and the three kinds of client that are made from it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from streamsample._utils.extras import require
from streamsample.service.events import MAX_BYTES

log = logging.getLogger("streamsample.service.kafka")
# One config serves all three clients, and each would list the settings that are for the others.
log.addFilter(lambda record: "will be ignored by this" not in record.getMessage())

# A new client waits half of this backoff before its first request: 40 ms less on each run.
FOR_ALL = {"logger": log, "reconnect.backoff.ms": 20}
OLDEST = ("earliest", "smallest", "beginning", "error")
NEWEST = ("latest", "largest", "end")
FALSE = ("false", "f", "0")
CONSUMERS_ONLY = ("group.id", "on_commit")
PRODUCERS_ONLY = ("on_delivery", "delivery.report.only.error")
IN_FLIGHT = ("max.in.flight", "max.in.flight.requests.per.connection")  # one setting
PARTITIONER = "murmur2_random"  # a key goes where Java's client would put it
LONGEST_WAIT = 5  # seconds for one answer


def library(module: str = "") -> Any:
    return require(f"confluent_kafka{module}", extra="kafka")


class Settings:
    def __init__(self, config: Mapping[str, Any], timeout: float, allow_gaps: bool) -> None:
        if not config.get("bootstrap.servers"):
            raise ValueError("config needs 'bootstrap.servers'; there is no default address")
        self._config = config
        self.timeout = timeout
        self.wait = min(LONGEST_WAIT, timeout / 3)
        self.allow_gaps = allow_gaps
        self.group = config.get("group.id")
        start = self._word("auto.offset.reset") or "earliest"
        if start not in OLDEST + NEWEST:  # the client never sees this one, so it cannot refuse it
            raise ValueError(f"auto.offset.reset must be 'earliest' or 'latest', got {start!r}")
        self.starts_at_end = start in NEWEST
        self.reads_uncommitted = self._word("isolation.level") == "read_uncommitted"
        self.rebalances_in_steps = self._word("group.protocol") == "consumer" or (
            "cooperative" in self._word("partition.assignment.strategy")
        )

    def consumer(self, **callbacks: Callable[..., None]) -> Any:
        # The client's own pause of a second, whenever its queue is full, would starve the loop.
        defaults = FOR_ALL | {"fetch.queue.backoff.ms": 10}
        ours = {
            "group.id": self.group or "streamsample",  # the client needs one, even if unused
            "enable.auto.commit": False,  # it would commit what has not been processed
            "enable.partition.eof": True,
            "auto.offset.reset": "error",  # it would jump over a gap without a word
        }
        return library().Consumer(defaults | self._without(PRODUCERS_ONLY) | ours | callbacks)

    def producer(self, on_failure: Callable[[Any, Any], None], in_flight: int) -> Any:
        if self._config.get("transactional.id"):
            raise ValueError("a sink writes no transactions; leave transactional.id out")
        defaults = FOR_ALL | {
            "partitioner": PARTITIONER,
            "message.timeout.ms": min(round(1000 * self.timeout), 2**31 - 1),
            "message.max.bytes": 2 * MAX_BYTES,
            "max.in.flight": 1,  # without idempotence, more let a retried message fall far behind
        }
        ours = {"on_delivery": on_failure, "delivery.report.only.error": True}
        config = defaults | self._without(CONSUMERS_ONLY) | ours
        kafka = library()
        if str(config.get("enable.idempotence")).lower() not in FALSE:
            # So that a message that is retried keeps its place. acks=1 or the like rules it out.
            with suppress(kafka.KafkaException):
                in_order = {"enable.idempotence": True} | dict.fromkeys(IN_FLIGHT, in_flight)
                return kafka.Producer(config | in_order)
        return kafka.Producer(config)

    def partitioner(self) -> Callable[[bytes, int], int] | None:
        """The client's function from a key and a count to a partition, or None for a random one."""
        name = (self._word("partitioner") or PARTITIONER).removesuffix("_random")
        return None if name == "random" else getattr(library(), name)

    def admin(self, on_error: Callable[[Any], None]) -> Any:
        config = self._without((*CONSUMERS_ONLY, *PRODUCERS_ONLY, "stats_cb"))
        ours = {"error_cb": on_error, "allow.auto.create.topics": False}
        return library(".admin").AdminClient(FOR_ALL | config | ours)

    def _word(self, name: str) -> str:
        return str(self._config.get(name) or "").strip().lower()

    def _without(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name, value in self._config.items() if name not in names}
