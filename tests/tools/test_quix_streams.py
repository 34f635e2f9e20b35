"""The example, on a throw-away Apache Kafka."""

import json
import runpy
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing, contextmanager

import numpy as np
from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient, NewTopic

from tests.apache_kafka import ApacheKafka
from tests.pages import ROOT

EXAMPLE = ROOT / "examples" / "tools" / "quix_streams.py"


def payments(n):
    rng = np.random.default_rng(0)
    for id, is_fraud in enumerate((rng.random(n) < 0.05).astype(int).tolist()):
        features = {"amount": rng.normal(2 * is_fraud)}
        yield f"shop {id % 2}", {"id": id, "features": features, "is_fraud": is_fraud}


def unbroken_risks(events):
    """With one model for each key, which is never pickled."""
    models = defaultdict(runpy.run_path(EXAMPLE)["new_model"])
    risks = []
    for key, payment in events:
        risks.append(models[key].predict_proba_one(payment["features"]).get(1, 0.0))
        models[key].learn_one(payment["features"], payment["is_fraud"])
    return risks


def produce(config, events):
    producer = Producer(config)
    for key, payment in events:
        producer.produce("payments", json.dumps(payment), key)
    assert producer.flush(30) == 0


def reader(config, isolation):
    options = {"group.id": isolation, "isolation.level": isolation, "auto.offset.reset": "earliest"}
    consumer = Consumer(config | options)
    consumer.subscribe(["scores"])
    return closing(consumer)


def read(consumer, n):
    scores, deadline = [], time.monotonic() + 180
    while len(scores) < n:
        assert time.monotonic() < deadline, f"only {len(scores)} of {n} scores came"
        scores += [json.loads(each.value()) for each in consumer.consume(n - len(scores), 0.1)]
    return scores


@contextmanager
def running_until_killed(config, folder):
    job = subprocess.Popen([sys.executable, EXAMPLE, config["bootstrap.servers"]], cwd=folder)
    try:
        yield
    finally:
        job.kill()
        job.wait()


def test_after_a_kill_and_the_loss_of_its_disk_quix_scores_as_if_unbroken(tmp_path):
    events = list(payments(3_000))
    with ApacheKafka() as kafka:
        config = kafka.config()
        admin = AdminClient(config)
        for created in admin.create_topics(
            [NewTopic("payments", 2), NewTopic("scores", 2)]
        ).values():
            created.result()
        with reader(config, "read_committed") as sure, reader(config, "read_uncommitted") as early:
            bad = {"id": -1, "features": {"amount": 1.0}, "is_fraud": None}
            produce(config, [*events[:500], ("shop 0", bad), *events[500:1_000]])
            with running_until_killed(config, tmp_path):
                scores = read(sure, 1_001)
                produce(config, events[1_000:])
                read(early, 1_200)  # so it dies with events learned that it has not committed
            shutil.rmtree(tmp_path / "state")
            with running_until_killed(config, tmp_path):
                scores += read(sure, 2_000)
    scores.sort(key=lambda score: score.get("id", -1))
    assert "missing value" in scores.pop(0)["error"]
    assert [score["id"] for score in scores] == list(range(3_000))
    assert [score["risk"] for score in scores] == unbroken_risks(events)
