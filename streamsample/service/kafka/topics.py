"""The description of some topics, from which readers and writers are made."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from streamsample._utils.checks import check_number
from streamsample.service.kafka.client import Connection
from streamsample.service.kafka.reader import MergingReader, TopicReader
from streamsample.service.kafka.writer import TopicWriter
from streamsample.service.streams import Reader, Stream


class Kafka(Stream):
    """Kafka topics as a source, or one as a sink. Needs the extra ``kafka``.

    Parameters
    ----------
    topics
        A name, or for a source several.
    config
        The settings of confluent-kafka's client, with ``bootstrap.servers`` at least.
    follow
        Keep waiting for messages. If False, end after those that were there at the start.
    allow_gaps
        If the next messages are past retention, go on from the oldest left instead of stopping.
    timeout
        Seconds without an answer from the cluster before giving up.

    Examples
    --------
    >>> Kafka(["payments", "chargebacks"], {"bootstrap.servers": "kafka.example:9092"})
    Kafka('payments', 'chargebacks')
    """

    _kind = "kafka"

    def __init__(
        self,
        topics: str | Sequence[str],
        config: Mapping[str, Any],
        *,
        follow: bool = True,
        allow_gaps: bool = False,
        timeout: float = 60,
    ) -> None:
        check_number(timeout, "timeout")
        if not topics:
            raise ValueError("give at least one topic")
        if not config.get("bootstrap.servers"):
            raise ValueError("config needs 'bootstrap.servers'; there is no default address")
        self.topics = [topics] if isinstance(topics, str) else list(topics)
        self.config = dict(config)
        self.follow = follow
        self.allow_gaps = allow_gaps
        self.timeout = timeout

    def __repr__(self) -> str:
        return f"Kafka({', '.join(map(repr, self.topics))})"  # the config may hold passwords

    def _connect(self) -> Connection:
        return Connection(self.topics, self.config, self.timeout, self.allow_gaps)

    def _reader(self, position: Any, in_order: bool) -> Reader:
        reader = MergingReader if in_order else TopicReader
        return reader(self._connect(), position, self.follow)

    def _writer(self) -> TopicWriter:
        if len(self.topics) > 1:
            raise ValueError(f"a sink is one topic, got {self!r}")
        return TopicWriter(self.topics[0], self.config, self.timeout)

    def _overlaps(self, other: object) -> bool:
        return (
            isinstance(other, Kafka)
            and other.config["bootstrap.servers"] == self.config["bootstrap.servers"]
            and not set(other.topics).isdisjoint(self.topics)
        )
