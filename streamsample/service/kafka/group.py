"""A relay worker's place in its consumer group."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from streamsample.service.kafka.client import Connection, Offsets, log


class Membership:
    """Commits an offset only once `flush` has confirmed the output of all messages before it."""

    def __init__(
        self, connection: Connection, config: Mapping[str, Any], flush: Callable[[], None]
    ) -> None:
        self._connection = connection
        self._consumer = connection.consumer
        self._flush = flush
        self._done: Offsets = {}
        self._committed: Offsets = {}
        self._is_incremental = config.get("group.protocol") == "consumer" or (
            "cooperative" in config.get("partition.assignment.strategy", "")
        )
        self._consumer.subscribe(
            connection.topics,
            on_assign=self._on_assign,
            on_revoke=self._on_revoke,
            on_lost=self._on_lost,
        )

    def mark_done(self) -> None:
        """All that has been fetched has been handled."""
        self._done.update(self._connection.fetched)
        self._connection.fetched.clear()

    def commit(self) -> None:
        if self._done == self._committed:
            return
        self._flush()
        try:
            self._consumer.commit(offsets=self._connection.as_list(self._done), asynchronous=False)
            self._committed = dict(self._done)
        except self._connection.kafka.KafkaException as error:  # as it does during a rebalance
            log.warning("Could not commit, so some messages may be relayed again: %s", error)

    def abandon(self) -> None:
        """Commit nothing more, not even when leaving the group."""
        self._done = {}
        self._committed = {}

    def did_all_alone(self) -> bool:
        return self._connection.reached_ends(self._done)

    def is_done(self) -> bool:
        """Whether the group has got through all that the topics held when this worker started."""
        connection = self._connection
        asked = connection.as_list(dict.fromkeys(connection.bounds, 0))
        committed = self._consumer.committed(asked, connection.timeout)
        offsets = {(p.topic, p.partition): p.offset for p in committed if p.offset >= 0}
        return connection.reached_ends(offsets | connection.fetched)

    def _on_assign(self, consumer: Any, partitions: list[Any]) -> None:
        # A partition with no offset yet gets its start here: the client's own rule for that would
        # also jump over messages that are past retention, without a word.
        kafka = self._connection.kafka
        start = kafka.OFFSET_END if self._connection.starts_at_end else kafka.OFFSET_BEGINNING
        if partitions:
            partitions = consumer.committed(partitions, self._connection.timeout)
        for partition in partitions:
            if partition.error:
                raise kafka.KafkaException(partition.error)
            if partition.offset < 0:
                partition.offset = start
        (consumer.incremental_assign if self._is_incremental else consumer.assign)(partitions)
        log.info("Took on %s", [f"{p.topic}[{p.partition}]" for p in partitions])

    def _on_revoke(self, consumer: Any, partitions: list[Any]) -> None:
        self.commit()
        self._on_lost(consumer, partitions)

    def _on_lost(self, consumer: Any, partitions: list[Any]) -> None:
        for partition in partitions:
            for offsets in (self._done, self._committed, self._connection.fetched):
                offsets.pop((partition.topic, partition.partition), None)
