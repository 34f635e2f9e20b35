"""The loop and the relay on Apache Kafka, beside hand-written loops and Quix Streams.

It starts a broker of its own, so it needs Java and Maven. For Quix Streams, QUIX_PYTHON must be the
interpreter of an environment that has it and river.
"""

import json
import os
import subprocess
import tempfile
import uuid
from functools import partial
from math import nan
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
        producer.produce("scores")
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


def scoring_by_hand(topic):
    model, producer = rivers(MODELS["logistic"]()), Producer(topic.config)
    for number, message in enumerate(topic.polled()):
        x = json.loads(message.value())
        y = x.pop("y")
        proba = model.predict_proba_one(x)
        score = {"id": number, "decision": proba[True] > 0.5, "probabilities": proba}
        producer.produce("scores", json.dumps(score), str(number))
        producer.poll(0)
        model.learn_one(x, y)
    producer.flush()


def scoring(topic):
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "checkpoint": Path(folder, "saved"),
            "scores": service.Kafka("scores", topic.config),
        }
        result = service.run(ours("logistic"), topic.source(), **options)
    assert result.counters.scored == topic.size


def seconds_with_quix(python, topic):
    task = json.dumps([topic.consumer_config(), topic.name, "scores", topic.size])
    script = Path(__file__).parents[1] / "quix_peer.py"
    return float(subprocess.check_output([python, "-W", "ignore", script, task]))


def scoring_rows(address, usual):
    python = os.environ.get("QUIX_PYTHON")
    for n, features in ((usual // 2, 10), (usual // 2, 3), (usual // 10, 100), (usual // 50, 10)):
        topic = Topic(address, as_json(make_events(n, features)))
        jobs = partial(scoring_by_hand, topic), partial(scoring, topic)
        hand, mine = best_times(*jobs, budget=8)
        quix = min(seconds_with_quix(python, topic) for _ in range(3)) if python else nan
        speeds = (round(n / seconds, -3) for seconds in (hand, quix, mine))
        yield [n, features, *speeds, hand / mine, quix / mine]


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
    usual = 50_000 if options.quick else 1_000_000
    with ApacheKafka() as broker:
        address = broker.nodes[0].address("PLAIN")
        print_table(
            "Scoring each event into a topic, in events a second",
            ["events", "features", "by hand", "Quix", "streamsample", "over hand", "over Quix"],
            scoring_rows(address, usual),
        )
        print_table(
            "From Apache Kafka, with checkpoints",
            ["", "events", "features", "by hand, events/s", "streamsample", "ratio"],
            rows(address, usual),
        )
