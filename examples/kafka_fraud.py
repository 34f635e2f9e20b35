"""Score payments from Kafka at once, and learn from chargebacks that come minutes later.

It starts librdkafka's mock cluster on loopback, so it needs no server. With a cluster of your
own, keep `serve`, give it your client settings, and leave out ``follow=False``.
"""

import json
import random
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from confluent_kafka import Producer
from river import linear_model, preprocessing

from streamsample import RandomUnderSampler
from streamsample.service import Join, Kafka, load, run


def serve(config, checkpoint):
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    return run(
        RandomUnderSampler(model, {0: 0.5, 1: 0.5}, seed=1),
        Kafka(["payments", "chargebacks"], config, follow=False),
        id="payment",
        label="fraud",
        join=Join(max_age=timedelta(minutes=30), default_label=0),  # no chargeback: no fraud
        checkpoint=checkpoint,
        scores=Kafka("scores", config),
        dead_letters=Kafka("dead-letters", config),
    )


def simulate(producer, payments):
    """One payment a second, since yesterday. 2% are frauds, reported within 20 minutes."""
    rng, yesterday, messages = random.Random(payments.start), time.time() - 86_400, []
    for i in payments:
        fraud = rng.random() < 0.02
        amount, distance = rng.gauss(50 + 40 * fraud, 20), rng.expovariate(0.02 if fraud else 0.1)
        messages.append((i, "payments", {"payment": i, "amount": amount, "distance": distance}))
        if fraud:
            messages.append((i + rng.uniform(60, 1200), "chargebacks", {"payment": i, "fraud": 1}))
    messages.append((payments.stop, "payments", {"payment": "p-bad", "amount": "twelve"}))
    for second, topic, event in sorted(messages, key=lambda message: message[0]):
        producer.produce(topic, json.dumps(event), timestamp=int(1000 * (yesterday + second)))
    producer.flush()


def main():
    with (
        Producer({"test.mock.num.brokers": 1, "log_level": 0}) as cluster,
        tempfile.TemporaryDirectory() as folder,
    ):
        [broker] = cluster.list_topics(timeout=10).brokers.values()
        config = {"bootstrap.servers": f"{broker.host}:{broker.port}"}
        checkpoint = Path(folder) / "fraud.checkpoint"

        simulate(cluster, range(10_000))
        print("First run:      ", serve(config, checkpoint).counters)
        simulate(cluster, range(10_000, 20_000))
        print("After a restart:", serve(config, checkpoint).counters)

        model = load(checkpoint)
        for payment in ({"amount": 45, "distance": 5}, {"amount": 85, "distance": 25}):
            score = model.predict(payment)
            action = "review" if score.decision else "accept"
            print(f"{payment}: {action}, {score.probabilities[1]:.1%} chance of fraud")


if __name__ == "__main__":
    main()
