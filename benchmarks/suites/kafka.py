"""The loop and the relay on Apache Kafka, beside the loops that one would write by hand.

It starts a broker of its own, so it needs Java and Maven.
"""

import json
import tempfile
import uuid
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from river import base

import streamsample
from benchmarks.measure import best_times, print_table
from benchmarks.suites.service import HALF, MODELS, as_json, make_events, ours, rivers
from streamsample import service
from tests.apache_kafka import ApacheKafka

PARTITIONS = 4


class Topic:
    """A full topic, with the same client settings for both sides."""

    def __init__(self, address, messages, deserializer=None):
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.name = uuid.uuid4().hex
        self.size = len(messages)
        self.deserializer = deserializer
        producer = Producer(self.config)
        producer.produce("kept")
        for i, message in enumerate(messages):
            producer.produce(self.name, message, partition=i % PARTITIONS)
            if i % 50_000 == 0:
                producer.flush()
        producer.flush()

    def consumer_config(self):
        """With these, neither side is timed on the client's pauses."""
        quick = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 10}
        group = {"group.id": uuid.uuid4().hex, "group.protocol": "consumer"}
        return {**self.config, **quick, **group, "auto.offset.reset": "earliest"}

    def source(self):
        config = self.consumer_config()
        return service.Kafka(self.name, config, deserializer=self.deserializer, follow=False)

    def loads(self):
        if self.deserializer is None:
            return json.loads
        context = SerializationContext(self.name, MessageField.VALUE)
        return lambda value: self.deserializer(value, context)

    def polled(self, subscribe=False):
        consumer, left = Consumer(self.consumer_config()), self.size
        if subscribe:
            consumer.subscribe([self.name])
        else:
            consumer.assign([TopicPartition(self.name, i, 0) for i in range(PARTITIONS)])
        while left:
            message = consumer.poll(1)
            if message is not None and not message.error():
                left -= 1
                yield message
        consumer.close()


def loop_by_hand(topic, model):
    model, loads = rivers(MODELS[model]()), topic.loads()
    for message in topic.polled():
        x = loads(message.value())
        y = x.pop("y")
        model.learn_one(x, y)


def loop(topic, model):
    with tempfile.TemporaryDirectory() as folder:
        result = service.run(ours(model), topic.source(), checkpoint=Path(folder, "checkpoint"))
    assert result.learned == topic.size


def relay_by_hand(topic):
    class Forward(base.Classifier):
        def learn_one(self, x, y):
            producer.produce("kept", x.value(), x.key())

    producer, sampler, loads = Producer(topic.config), rivers(Forward()), topic.loads()
    for message in topic.polled(subscribe=True):
        sampler.learn_one(message, loads(message.value())["y"])
    producer.flush()


def relay(topic):
    sampler, sink = streamsample.StreamSampler(HALF, seed=1), service.Kafka("kept", topic.config)
    assert service.relay(sampler, topic.source(), sink).seen == topic.size


def avro_topic(address, events):
    schemas = SchemaRegistryClient.new_client({"url": "mock://schemas"})
    fields = [{"name": name, "type": "int" if name == "y" else "double"} for name in events[0]]
    schema = json.dumps({"type": "record", "name": "Event", "fields": fields})
    serialize, context = AvroSerializer(schemas, schema), SerializationContext("t", "value")
    messages = [serialize(event, context) for event in events]
    return Topic(address, messages, AvroDeserializer(schemas))


def rows(address, usual):
    def row(name, topic, features, theirs, mine, *args):
        hand, time = best_times(lambda: theirs(topic, *args), lambda: mine(topic, *args), budget=4)
        speeds = round(topic.size / hand, -3), round(topic.size / time, -3)
        return [name, topic.size, features, *speeds, hand / time]

    for n, features in ((usual, 10), (usual, 3), (usual // 10, 100), (usual // 50, 10)):
        topic = Topic(address, as_json(make_events(n, features)))
        for model in ("none", "logistic") if (n, features) == (usual, 10) else ("none",):
            yield row(f"loop, {model}", topic, features, loop_by_hand, loop, model)
        yield row("relay", topic, features, relay_by_hand, relay)
    topic = avro_topic(address, make_events(usual // 20))
    yield row("loop, none, Avro", topic, 10, loop_by_hand, loop, "none")
    yield row("relay, Avro", topic, 10, relay_by_hand, relay)


def run(options):
    with ApacheKafka() as broker:
        print_table(
            "From Apache Kafka, with checkpoints",
            ["", "events", "features", "by hand, events/s", "streamsample", "ratio"],
            rows(broker.nodes[0].address("PLAIN"), 50_000 if options.quick else 1_000_000),
        )
