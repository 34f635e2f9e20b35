"""The Kafka cluster of the tests: librdkafka's mock on loopback, unless the user names one."""

import json
import uuid

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from streamsample.service import Kafka

PARTITIONS = 4  # of a topic that the mock creates


class Broker:
    def __init__(self, config=None):
        self._mock = None if config else Producer({"test.mock.num.brokers": 1, "log_level": 0})
        if self._mock is not None:
            [broker] = self._mock.list_topics(timeout=10).brokers.values()
            config = {"bootstrap.servers": f"{broker.host}:{broker.port}"}
        self.config = {**config, "log_level": 0}
        self._producer = Producer({**self.config, "linger.ms": 1})
        self._topics = []

    def topic(self):
        self._topics.append(name := f"streamsample-test-{uuid.uuid4().hex}")
        if self._mock is None:
            admin = AdminClient(self.config)
            admin.create_topics([NewTopic(name, PARTITIONS)])[name].result()
        self._producer.list_topics(name, timeout=10)
        return name

    def kafka(self, topics, settings=(), **options):
        config = {**self.config, "fetch.wait.max.ms": 10, **dict(settings)}
        return Kafka(topics, config, **{"follow": False, **options})

    def send(self, topic, events, **parts):
        """Spread events over the partitions. A part may be a function of the event's index."""
        for i, event in enumerate(events):
            given = {name: part(i) if callable(part) else part for name, part in parts.items()}
            value = json.dumps(event).encode() if isinstance(event, dict) else event
            self._producer.produce(topic, value, **{"partition": i % PARTITIONS, **given})
        assert self._producer.flush(30) == 0

    def overfill(self, topic):
        """Push the start of partition 0 past retention: the mock keeps about 5 MiB."""
        for _ in range(8):
            self.send(topic, [b'{"n": -1, "y": 0}' + b" " * 900_000], partition=0)

    def read(self, topic):
        settings = {"group.id": "test", "enable.partition.eof": True, "fetch.wait.max.ms": 5}
        consumer = Consumer({**self.config, **settings, "enable.auto.commit": False})
        consumer.assign([TopicPartition(topic, number, 0) for number in range(PARTITIONS)])
        messages, ended = [], set()
        while len(ended) < PARTITIONS:
            message = consumer.poll(30)
            if message.error() is None:
                messages.append(message)
            else:
                assert message.error().code() == KafkaError._PARTITION_EOF
                ended.add(message.partition())
        consumer.close()
        return messages

    def close(self):
        self._producer.close()
        if self._mock is not None:
            self._mock.close()
        elif self._topics:
            admin = AdminClient(self.config)
            for deletion in admin.delete_topics(self._topics).values():
                deletion.result()
