"""Score payments from Kafka at once, and learn from chargebacks that come days later.

It starts librdkafka's mock cluster on loopback, so it needs no server. With a cluster of your
own, keep `new_model` and `serve`, give your client settings, and leave out ``follow=False``.
"""

import json
import random
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from confluent_kafka import Consumer, Producer, TopicPartition
from river import linear_model, preprocessing

from streamsample import RandomUnderSampler
from streamsample.service import Join, Kafka, run

DAY = 86_400
PER_DAY = 1_000
FRAUD_RATE = 0.02
NO_CHARGEBACK_NO_FRAUD = Join(max_age=timedelta(days=30), default_label=0)


def new_model():
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    return RandomUnderSampler(model, {0: 0.5, 1: 0.5}, seed=1)


def serve(config, checkpoint):
    return run(
        new_model(),
        Kafka(["payments", "chargebacks"], config, follow=False),
        id="payment",
        label="fraud",
        join=NO_CHARGEBACK_NO_FRAUD,
        checkpoint=checkpoint,
        scores=Kafka("scores", config),
        corrections=Kafka("corrections", config),
        dead_letters=Kafka("dead-letters", config),
    )


def payment(rng):
    fraud = int(rng.random() < FRAUD_RATE)
    amount = round(rng.gauss(50 + 40 * fraud, 20), 2)
    distance = round(rng.expovariate(0.02 if fraud else 0.1), 1)
    return {"amount": amount, "distance": distance}, fraud


def simulate(rng, days):
    """Each message with its day and topic. A fraud is reported after 1 to 10 days."""
    messages = []
    for number in range(days * PER_DAY):
        features, fraud = payment(rng)
        day = number / PER_DAY
        messages.append((day, "payments", {"payment": number, **features}))
        if fraud:
            chargeback = {"payment": number, "fraud": 1}
            messages.append((day + rng.uniform(1, 10), "chargebacks", chargeback))
    messages.append((1, "payments", {"payment": "p-bad", "amount": "twelve"}))
    return sorted(messages, key=lambda message: message[0])


def send(producer, messages, start):
    for day, topic, event in messages:
        key, milliseconds = str(event["payment"]), int(1000 * (start + day * DAY))
        producer.produce(topic, json.dumps(event), key, timestamp=milliseconds)
    producer.flush()


def published_scores(config, count):
    with closing(Consumer({**config, "group.id": "report"})) as consumer:
        partitions = consumer.list_topics("scores", timeout=10).topics["scores"].partitions
        consumer.assign([TopicPartition("scores", number, 0) for number in partitions])
        return [json.loads(message.value()) for message in consumer.consume(count, timeout=60)]


def demonstrate(folder, days=60):
    """The scores that were published, by the week of their payment."""
    rng, checkpoint = random.Random(0), Path(folder) / "fraud.checkpoint"
    # Nothing is learned for the first 30 days, so start from payments whose outcome is known.
    run(new_model(), [payment(rng) for _ in range(30_000)], checkpoint=checkpoint)

    messages, start = simulate(rng, days), time.time() - days * DAY
    cluster = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    for topic in ("scores", "corrections", "dead-letters"):  # the mock creates what it is asked for
        [broker] = cluster.list_topics(topic, timeout=10).brokers.values()
    config = {"bootstrap.servers": f"{broker.host}:{broker.port}", "log_level": 0}
    for first, last in ((0, days // 3), (days // 3, days)):  # with a restart between
        send(cluster, [message for message in messages if first <= message[0] < last], start)
        counters = serve(config, checkpoint).counters
        print(f"After day {last}: {counters}")
    scores = published_scores(config, counters.scored)

    by_week = defaultdict(list)
    for score in scores:
        by_week[1 + score["id"] // (7 * PER_DAY)].append(score)
    return by_week


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        by_week = demonstrate(folder)
    print(f"The true rate is {FRAUD_RATE:.1%}.")
    for week, scores in sorted(by_week.items()):
        mean = fmean(score["probabilities"]["1"] for score in scores)
        flagged = fmean(score["decision"] for score in scores)
        print(f"Week {week}: mean probability {mean:.1%}, {flagged:.0%} flagged for review")
