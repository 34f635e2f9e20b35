"""The description of some topics, from which sources and sinks are made."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from streamsample._utils.checks import check_number
from streamsample.service.events import EventReader
from streamsample.service.io.base import BatchSource, Place
from streamsample.service.io.kafka.client import Settings
from streamsample.service.io.kafka.consumer import Connection
from streamsample.service.io.kafka.formats import Decoder, Deserializer, Format
from streamsample.service.io.kafka.merge import MergingSource
from streamsample.service.io.kafka.sink import TopicSink
from streamsample.service.io.kafka.source import TopicSource


class Kafka(Place):
    """Kafka topics as a source, or one as a sink. Needs the extra ``kafka``.

    Parameters
    ----------
    topics
        A name, or for a source several.
    config
        The settings of confluent-kafka's client, with ``bootstrap.servers`` at least. With a
        ``group.id``, `run` commits its offsets after each checkpoint, for Kafka's lag tools.
    deserializer
        For a source that is not JSON: a function of ``(value, context)``, such as confluent-kafka's
        ``AvroDeserializer``. Or a dict of them by topic, where a topic that is left out is JSON.
    key_field, topic_field
        Put each message's key, or the name of its topic, in a field of this name. The key can then
        be the `id` of `run`, and `parse` can tell the topics apart.
    key_deserializer
        A function of ``(key, context)``, for keys that are not UTF-8 text.
    follow
        Keep waiting for messages. If False, end after those that were there at the start.
    allow_gaps
        If the next messages are gone, as after retention, go on with the rest instead of stopping.
    timeout
        Seconds to bear with a failure of the cluster or of the schema registry.

    Examples
    --------
    >>> Kafka(["payments", "chargebacks"], {"bootstrap.servers": "kafka.example:9092"})
    Kafka('payments', 'chargebacks')
    """

    def __init__(
        self,
        topics: str | Sequence[str],
        config: Mapping[str, Any],
        *,
        deserializer: Deserializer | Mapping[str, Deserializer] | None = None,
        key_field: str | None = None,
        key_deserializer: Deserializer | None = None,
        topic_field: str | None = None,
        follow: bool = True,
        allow_gaps: bool = False,
        timeout: float = 60,
    ) -> None:
        check_number(timeout, "timeout")
        if not topics:
            raise ValueError("give at least one topic")
        self.topics = [topics] if isinstance(topics, str) else list(dict.fromkeys(topics))
        self.config = dict(config)
        self.follow = follow
        self.allow_gaps = allow_gaps
        self.timeout = timeout
        self._settings()  # a wrong one is refused here, not when a run starts
        deserializers = _by_topic(deserializer, self.topics)
        self._format = Format(deserializers, key_field, key_deserializer, topic_field)

    def __repr__(self) -> str:
        return f"Kafka({', '.join(map(repr, self.topics))})"  # the config may hold passwords

    def _settings(self) -> Settings:
        return Settings(self.config, self.timeout, self.allow_gaps)

    def _connect(self, needs_group: bool) -> Connection:
        return Connection(self.topics, self._settings(), needs_group=needs_group)

    def _decoder(self) -> Decoder:
        return Decoder(self._format, self.timeout)

    def _source(self, events: EventReader) -> BatchSource:
        kind = TopicSource if events.id is None else MergingSource
        return kind(partial(self._connect, needs_group=False), self._decoder(), events, self.follow)

    def _sink(self) -> TopicSink:
        return TopicSink(self._sink_topic(), self._settings())

    def _sink_topic(self) -> str:
        if len(self.topics) > 1:
            raise ValueError(f"a sink is one topic, got {self!r}")
        if not self._format.is_plain:
            raise ValueError(f"{self!r} is a sink, so it takes no deserializer and no fields")
        return self.topics[0]

    def _overlaps(self, other: object) -> bool:
        return (
            isinstance(other, Kafka)
            and other.config["bootstrap.servers"] == self.config["bootstrap.servers"]
            and not set(other.topics).isdisjoint(self.topics)
        )


def _by_topic(deserializer: Any, topics: list[str]) -> dict[str, Deserializer]:
    if deserializer is None:
        return {}
    if not isinstance(deserializer, Mapping):
        return dict.fromkeys(topics, deserializer)
    if strays := [topic for topic in deserializer if topic not in topics]:
        raise ValueError(f"deserializer names {strays}, but the topics are {topics}")
    return dict(deserializer)
