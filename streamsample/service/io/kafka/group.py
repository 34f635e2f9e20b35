"""A relay worker's place in its consumer group."""

from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from streamsample.service.io.kafka.client import Gap, Retries, log
from streamsample.service.io.kafka.consumer import Connection, Offsets, Partition

ID_NOTE = "topic id "  # goes with each committed offset; other programs leave other notes


class Membership:
    """Commits an offset only once `flush` has confirmed the output of all messages before it.

    `flush` returns False while the sink refuses so much that the set-up may be wrong.
    """

    def __init__(self, connection: Connection, flush: Callable[[], bool]) -> None:
        self._connection = connection
        self._consumer = connection.consumer
        self._settings = settings = connection.settings
        self._flush = flush
        self._done: Offsets = {}
        self._committed: Offsets = {}
        self._owes_a_commit = False
        self._reading = Retries(f"read the offsets of group {settings.group!r}", settings.timeout)
        self._committing = Retries(f"commit to group {settings.group!r}", settings.timeout)
        self._asked_at = monotonic()
        self._subscribe()

    def fetch(self, most: int) -> list[Any]:
        connection = self._connection
        try:
            connection.keep_in_touch()
            self._keep_in_touch()
            return connection.fetch(most)
        except Gap as gap:
            gap.allow_if(self._settings.allow_gaps)
            self.commit()
            self._consumer.unsubscribe()
            self._forget(connection.fetching)
            connection.start_afresh()
            self._subscribe()
            return []

    def mark_done(self) -> None:
        """All that has been fetched has been handled."""
        self._done = dict(self._connection.fetched)

    def commit(self) -> None:
        """If this fails, as it does during a rebalance, the next one makes up for it."""
        self._owes_a_commit = self._flush() and self._done != self._committed
        if not self._owes_a_commit:
            self._committing.recover()
        elif self._committing.attempt(self._send_offsets):
            self._committed = dict(self._done)
            self._owes_a_commit = False

    def abandon(self) -> None:
        """Flush and commit nothing more, not even when leaving the group."""
        self._flush = lambda: False

    def did_all_alone(self) -> bool:
        return self._connection.reached_ends(self._done)

    def is_done(self) -> bool:
        """Whether the group has got through all that the topics held when this worker started."""
        connection = self._connection
        if self._owes_a_commit:
            return False
        if connection.reached_ends(connection.fetched):
            return True
        stored = self._reading.attempt(lambda: self._stored(connection.first_ends)) or {}
        offsets = {partition: offset for partition, (offset, _) in stored.items()}
        return connection.reached_ends(offsets | connection.fetched)

    def _subscribe(self) -> None:
        self._consumer.subscribe(
            self._connection.topics,
            on_assign=self._on_assign,
            on_revoke=self._on_revoke,
            on_lost=self._on_lost,
        )

    def _keep_in_touch(self) -> None:
        """A worker with no partitions may be spare, or the group may be out of reach."""
        connection = self._connection
        if not connection.fetching and monotonic() - self._asked_at > connection.cluster.wait:
            self._reading.attempt(lambda: self._stored(connection.first_ends))
            self._asked_at = monotonic()

    def _send_offsets(self) -> list[Any]:
        notes = {topic: ID_NOTE + id for topic, id in self._connection.ids.items()}
        offsets = self._connection.as_list(self._done, notes)
        return self._checked(self._consumer.commit(offsets=offsets, asynchronous=False))

    def _stored(self, partitions: Iterable[Partition]) -> dict[Partition, tuple[int, str | None]]:
        """The group's offsets, each with the id that its topic had."""
        connection = self._connection
        asked = connection.as_list(dict.fromkeys(partitions, 0))
        answers = self._consumer.committed(asked, connection.cluster.wait) if asked else []
        return {
            (p.topic, p.partition): (p.offset, _topic_id(p.metadata))
            for p in self._checked(answers)
            if p.offset >= 0
        }

    def _checked(self, answers: list[Any]) -> list[Any]:
        for answer in answers:
            if answer.error:
                raise self._connection.kafka.KafkaException(answer.error)
        return answers

    def _on_assign(self, consumer: Any, assigned: list[Any]) -> None:
        connection = self._connection
        partitions = [(p.topic, p.partition) for p in assigned]
        stored = self._reading.until_answered(lambda: self._stored(partitions))
        connection.look_now()  # afterwards, so that no offset is newer than the metadata
        metadata = connection.metadata
        starts = {}
        for partition in partitions:
            if partition in stored:
                offset, id = stored[partition]
                starts[partition] = metadata.resume(
                    partition, offset, id, self._settings.allow_gaps
                )
            elif self._settings.starts_at_end and partition in connection.first_ends:
                starts[partition] = connection.first_ends[partition]
            else:
                starts[partition] = metadata.starts[partition]
        connection.start(starts, replace=not self._settings.rebalances_in_steps)
        log.info("Took on %s", [f"{topic}[{number}]" for topic, number in partitions])

    def _on_revoke(self, consumer: Any, partitions: list[Any]) -> None:
        self.commit()
        self._on_lost(consumer, partitions)

    def _on_lost(self, consumer: Any, partitions: list[Any]) -> None:
        self._forget((p.topic, p.partition) for p in partitions)

    def _forget(self, partitions: Iterable[Partition]) -> None:
        for partition in list(partitions):
            self._connection.fetching.discard(partition)
            for offsets in (self._done, self._committed, self._connection.fetched):
                offsets.pop(partition, None)


def _topic_id(note: str | None) -> str | None:
    return note.removeprefix(ID_NOTE) if note and note.startswith(ID_NOTE) else None
