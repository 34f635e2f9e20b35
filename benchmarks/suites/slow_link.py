"""How long a score takes to reach a Kafka topic over a link with a round trip of 20 ms.

The peers are confluent-kafka's idempotent producer with five requests in flight, which can lose a
retried first batch, and with one. It starts a broker of its own, so it needs Java and Maven.
"""

import json
import time
import uuid

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.measure import print_table
from benchmarks.suites.service import ours
from streamsample import service
from tests.apache_kafka import ApacheKafka
from tests.link import Link


def paced(count, rate, times):
    began = time.time()
    for id in range(count):
        time.sleep(max(began + id / rate - time.time(), 0))
        times.append(time.time())
        yield {"id": id, "amount": float(id % 100)}


def by_streamsample(events, topic, config):
    service.run(ours("logistic"), events, id="id", scores=service.Kafka(topic, config))


def with_in_flight(requests):
    def publish(events, topic, config):
        def send(score):
            producer.produce(topic, json.dumps(score.to_dict()), str(score.id))
            producer.poll(0)

        producer = Producer(config | {"enable.idempotence": True, "max.in.flight": requests})
        producer.list_topics(topic)
        service.run(ours("logistic"), events, id="id", scores=send)
        producer.flush()

    return publish


def delays(publish, near, far, partitions, rate, seconds):
    """From each event to the moment at which the broker has stored its score."""
    topic, admin, times = uuid.uuid4().hex, AdminClient(near), []
    new = NewTopic(topic, partitions, config={"message.timestamp.type": "LogAppendTime"})
    admin.create_topics([new])[topic].result()
    time.sleep(2)  # until it has leaders
    publish(paced(rate * seconds, rate, times), topic, far)
    consumer = Consumer(near | {"group.id": topic})
    consumer.assign([TopicPartition(topic, number, 0) for number in range(partitions)])
    scores = consumer.consume(len(times), 30)
    consumer.close()
    assert sorted(int(score.key()) for score in scores) == list(range(len(times)))
    return [score.timestamp()[1] / 1000 - times[int(score.key())] for score in scores]


def rows(near, far, seconds):
    delays(by_streamsample, near, near, 32, 2_000, 5)  # warms the broker up
    for partitions, rate in ((32, 500), (32, 5_000), (128, 500), (6, 500), (1, 500)):
        one, five, mine = (
            np.percentile(delays(publish, near, far, partitions, rate, seconds), [50, 99])
            for publish in (with_in_flight(1), with_in_flight(5), by_streamsample)
        )
        shown = (f"{median:.3f}; {worst:.3f}" for median, worst in (one, five, mine))
        yield [partitions, rate, *shown, *(five / mine)]


def run(options):
    header = ["partitions", "events/s", "one in flight", "five", "streamsample"]
    with ApacheKafka() as kafka, Link(kafka.nodes[0]) as link:
        print_table(
            "Seconds until a score is stored: the median; the 99th percentile",
            [*header, "five over ours, median", "99th"],
            rows(kafka.config(), link.config, 5 if options.quick else 15),
        )
