"""A Kafka cluster as the tests use it: librdkafka's mock on loopback, unless given another."""

import json
import uuid

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from streamsample.service import Kafka
from tests.service.helpers import wait_until
from tests.service.mock_cluster import MockCluster

PARTITIONS = 4  # of a topic that the mock creates


def group(**settings):
    """The mock lets a member of the newer protocol in at once, and one of the classic in 3 s."""
    return {"group.id": uuid.uuid4().hex, "group.protocol": "consumer", **settings}


def numbered(numbers):
    return [{"n": n, "y": n % 2} for n in numbers]


def learned(result):
    return sorted(x["n"] for x, _ in result.model.examples)


class Broker:
    def __init__(self, config=None):
        self.mock = None if config else MockCluster()
        self.config = {**(config or {"bootstrap.servers": self.mock.address}), "log_level": 0}
        self._own_config = {**self.config, "allow.auto.create.topics": bool(self.mock)}
        self.admin = None if self.mock else AdminClient(self._own_config)
        self.reconnect()
        self._topics = set()

    def new_name(self):
        self._topics.add(name := f"streamsample-test-{uuid.uuid4().hex}")
        return name

    def topic(self, name=None, settings=(), replicas=None):
        """`replicas` are the nodes of each partition, the leader first."""
        name = name or self.new_name()
        if self.admin is None:
            self._producer.list_topics(name, timeout=10)
        else:
            places = {"replica_assignment": [replicas] * PARTITIONS} if replicas else {}
            topic = NewTopic(name, PARTITIONS, config=dict(settings), **places)
            self.admin.create_topics([topic])[name].result()
            wait_until(lambda: self.partitions(name))
        return name

    def partitions(self, topic):
        return list(self.admin.list_topics(topic, timeout=10).topics[topic].partitions)

    def make_anew(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: not self.partitions(topic))
        self.topic(topic)
        self.reconnect()

    def reconnect(self):
        """So that the next `send` knows the topics as they are now."""
        in_order = {"enable.idempotence": True, "max.in.flight": 1}  # a new topic fails at first
        self._producer = Producer({**self._own_config, "linger.ms": 1, **in_order})

    def transaction(self):
        producer = Producer({**self.config, "transactional.id": uuid.uuid4().hex})
        producer.init_transactions(60)
        producer.begin_transaction()
        return producer

    def committed(self, topic, settings):
        """The sum of a group's offsets."""
        consumer = Consumer({**self.config, "group.id": settings["group.id"]})
        answers = consumer.committed([TopicPartition(topic, n) for n in range(PARTITIONS)], 30)
        consumer.close()
        return sum(max(answer.offset, 0) for answer in answers)

    def kafka(self, topics, settings=(), **options):
        config = {**self.config, "fetch.wait.max.ms": 10, **dict(settings)}
        return Kafka(topics, config, **{"follow": False, **options})

    def send(self, topic, events, producer=None, **parts):
        """Spread events over the partitions. A part may be a function of the event's index."""
        producer = self._producer if producer is None else producer
        for i, event in enumerate(events):
            given = {name: part(i) if callable(part) else part for name, part in parts.items()}
            value = json.dumps(event).encode() if isinstance(event, dict) else event
            producer.produce(topic, value, **{"partition": i % PARTITIONS, **given})
        assert producer.flush(30) == 0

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
        self._producer = None
        if self.mock:
            self.mock.close()
        elif self._topics:
            for deletion in self.admin.delete_topics(list(self._topics)).values():
                deletion.exception()  # waits; a name may never have become a topic
