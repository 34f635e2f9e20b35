import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from river import ensemble

from streamsample import AutoSampler, RandomOverSampler, RandomUnderSampler, Thresholded
from streamsample.service import Counters, PrometheusCollector, SharedModel, load, run
from tests.service.brokers import numbered
from tests.service.helpers import HALF, Recorder, fraud_model, logistic, payments, wait_until


def scrape(shared):
    """Through the text that Prometheus would get, by name and then by the labels' values."""
    registry = CollectorRegistry()
    registry.register(PrometheusCollector(shared))
    metrics = {}
    for family in text_string_to_metric_families(generate_latest(registry).decode()):
        for name, labels, value, *_ in family.samples:
            samples = metrics.setdefault(name.removeprefix("streamsample_"), {})
            assert " ".join(labels.values()) not in samples
            samples[" ".join(labels.values())] = value
    return metrics


def test_every_counter_and_the_quality_are_shown():
    shared = SharedModel(Thresholded(fraud_model(), alert_rate=0.1))
    run(shared, [*payments(2_000), "junk"], scores=id)
    shared.predict({"a": 1.0, "b": 2}, id="waits")
    metrics = scrape(shared)
    for field in fields(Counters):
        name = (
            field.name
            if field.name in ("waiting", "held", "quarantined")
            else f"{field.name}_total"
        )
        assert metrics[name] == {"": getattr(shared.counters, field.name)}
    for field in fields(quality := shared.quality())[1:-1]:
        assert metrics[field.name] == {"1": getattr(quality, field.name)}
    assert not {"lag", "checkpoint_age_seconds"} & metrics.keys()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: RandomUnderSampler(model, HALF, seed=1),
        lambda model: Thresholded(RandomOverSampler(model, HALF, seed=1)),
        lambda model: AutoSampler(model, seed=1),
    ],
)
def test_the_trained_mix_is_what_the_models_were_given(wrap):
    updates, events = Counter(), payments(1_000)

    class Counting(Recorder):
        def learn_one(self, x, y):
            updates[str(y)] += 1

    shared = SharedModel(wrap(Counting()))
    run(shared, events)
    metrics = scrape(shared)
    assert metrics["seen_total"] == Counter(str(event["y"]) for event in events)
    assert metrics["trained_total"] == updates


def test_what_is_not_known_is_left_out():
    shared = SharedModel(ensemble.BaggingClassifier(logistic(), 2))
    assert "precision" not in scrape(shared)
    run(shared, payments(50))
    assert "trained_total" not in scrape(shared)


@pytest.mark.parametrize(
    ("classes", "shown"),
    [
        (['a"} 1\nevil{b="', "back\\slash", "é"], None),
        (["\ud800", "b"], ["\\ud800", "b"]),
        ([1, "1"], ["1", "'1'"]),
        ([False, True], ["false", "true"]),
    ],
)
def test_labels_stay_text(classes, shown):
    shared = SharedModel(Recorder(), classes=classes)
    for y in classes:
        shared.learn({"a": 1}, y)
    assert scrape(shared)["seen_total"] == dict.fromkeys(shown or classes, 1)


def test_after_a_restart_counters_start_at_zero_and_the_checkpoint_keeps_its_age(checkpoint):
    run(fraud_model(), payments(100), checkpoint=checkpoint)
    os.utime(checkpoint, (0, time.time() - 3_600))
    assert 3_600 <= scrape(load(checkpoint))["checkpoint_age_seconds"][""] < 3_660
    with SharedModel(fraud_model(), checkpoint) as shared:
        shared.learn({"a": 1.0, "b": 2}, 1)
        metrics = scrape(shared)
        assert (metrics["learned_total"], metrics["seen_total"]) == ({"": 1}, {"0": 0, "1": 1})
        assert metrics["checkpoint_age_seconds"][""] >= 3_600
        shared.save()
        assert scrape(shared)["checkpoint_age_seconds"][""] < 60


@pytest.mark.parametrize("id", [None, "n"])
def test_the_lag_falls_as_a_topic_is_read(id, broker):
    topic, shared, stop, lags = broker.topic(), SharedModel(Recorder()), threading.Event(), []
    broker.send(topic, numbered(range(400)))

    def lag():
        return sum(scrape(shared).get("lag", {}).values())

    def look(event):
        if event["n"] % 40 == 0:
            lags.append((lag(), shared.counters.learned + shared.counters.waiting))
        return event

    with ThreadPoolExecutor() as pool:
        source = broker.kafka(topic, follow=True)
        job = pool.submit(run, shared, source, id=id, parse=look, stop=stop, checkpoint_every=10)
        try:
            wait_until(lambda: len(lags) == 10 and lag() == 0)
        finally:
            stop.set()
    job.result()
    assert all(400 <= lag + taken < 410 for lag, taken in lags)
    assert scrape(shared)["lag"] == {f"{number} {topic}": 0 for number in range(4)}


def test_two_models_share_a_registry_under_two_prefixes():
    registry = CollectorRegistry()
    for prefix in ("cards", "loans"):
        registry.register(PrometheusCollector(SharedModel(Recorder()), prefix))
    assert registry.get_sample_value("loans_learned_total") == 0
    with pytest.raises(TypeError, match="must be a SharedModel"):
        PrometheusCollector(Recorder())
