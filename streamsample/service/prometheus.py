"""A learner's figures for Prometheus."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from time import time as wall_clock
from typing import Any

from streamsample._utils.extras import require
from streamsample.core.labels import Label
from streamsample.service.fairness import REMEDIES
from streamsample.service.records import spell
from streamsample.service.shared import SharedModel

COUNTERS = {
    "learned": "Labelled events given to the model.",
    "scored": "Predictions made.",
    "rejected": "Bad events.",
    "skipped": "Messages that parse turned into None.",
    "repeated": "Events and labels that were ignored because the same had come before.",
    "defaulted": "Events that got the default label.",
    "expired_events": "Events that were dropped at max_age for want of a label.",
    "expired_labels": "Labels that were dropped at max_age for want of an event.",
    "late_labels": "Labels that came after their event had been learned, or had expired.",
    "corrections": "Labels that differ from the one that their event had.",
    "overflowed": "Events and labels that were left out, to stay within max_size.",
    "clipped": "Events with a value far out of its feature's range.",
    "incomplete": "Events that lacked a usual feature.",
    "new_features": "Features that the first events did not have.",
    "failed_fits": "Fits of a Refitted model that raised an error.",
    "audited": "Scores that were marked for the audit sample.",
    "withheld": "Events with a label that were not learned, so as to keep the sample fair.",
}
IN_THE_JOIN = {
    "waiting": "Events and labels in the join.",
    "held": "Events in the join that have their label, and wait for their turn.",
    "quarantined": "Events that wait until it is clear whether the labels are fair.",
}
QUALITY = {
    "alert_rate": "The share of the recent decisions that name the class.",
    "precision": "Of the recent decisions for the class.",
    "recall": "Of the recent decisions for the class.",
    "log_loss": "Of the recent probabilities, over all classes.",
    "mean_prediction": "The class's mean probability in the recent labelled events.",
    "true_rate": "The class's share of the recent labelled events.",
    "labelled": "About how many events are behind the recent figures that need labels.",
}


class PrometheusCollector:
    """Shows a `SharedModel` to ``prometheus_client``. Needs the extra ``prometheus``.

    Its counters start at 0 when the model is opened. Those in a checkpoint fall back a little after
    a crash, which Prometheus would take for a restart from 0 and a huge rise.

    Parameters
    ----------
    model
        The `SharedModel`. Pass the same one to `run`, and the lag of a Kafka source shows too.
    prefix
        Starts each metric's name. Two models in one registry need two prefixes.

    Examples
    --------
    >>> from prometheus_client import CollectorRegistry
    >>> from river import linear_model
    >>> shared = SharedModel(linear_model.LogisticRegression())
    >>> registry = CollectorRegistry()
    >>> registry.register(PrometheusCollector(shared))
    >>> shared.learn({"amount": 1.5}, 1)
    >>> registry.get_sample_value("streamsample_seen_total", {"class": "1"})
    1.0
    """

    def __init__(self, model: SharedModel, prefix: str = "streamsample") -> None:
        if not isinstance(model, SharedModel):
            raise TypeError(f"model must be a SharedModel, got {type(model).__name__}")
        self._families = require("prometheus_client.core", extra="prometheus")
        self._model = model
        self._prefix = prefix

    def collect(self) -> Iterator[Any]:
        """The metrics at this moment. A figure that is not known yet has no sample."""
        shared = self._model
        with shared.locked() as learner:
            totals = learner.totals()
            names = _names(learner.classes.known)
            qualities = learner.qualities(names if learner.positive is None else [learner.positive])
            unfair = learner.fairness.cause
        counters = asdict(totals.counters)
        at_start = asdict(shared.at_start.counters)
        for name, meaning in COUNTERS.items():
            yield self._counter(name, meaning, [], {(): counters[name] - at_start[name]})
        for name, meaning in IN_THE_JOIN.items():
            yield self._gauge(name, meaning, [], {(): counters[name]})

        for name, meaning, now, before in (
            ("seen", "Events learned, by class.", totals.seen, shared.at_start.seen),
            ("trained", "The model's updates.", totals.trained, shared.at_start.trained),
        ):
            counts = {(text,): now[y] - before[y] for y, text in names.items()} if now else {}
            yield self._counter(name, meaning, ["class"], counts)

        for name, meaning in QUALITY.items():
            figures = {(names.get(q.positive, ""),): getattr(q, name) for q in qualities}
            yield self._gauge(name, meaning, ["class"], figures)
        causes = {(cause,): cause == unfair for cause in REMEDIES}
        yield self._gauge("unfair_labels", "1 while the model does not learn.", ["cause"], causes)

        lag = {(topic, str(number)): count for (topic, number), count in shared.lag.items()}
        yield self._gauge("lag", "Kafka's offsets not read yet.", ["topic", "partition"], lag)
        age = shared.saved_at and max(wall_clock() - shared.saved_at, 0.0)
        yield self._gauge("checkpoint_age_seconds", "Since the last save.", [], {(): age})

    def _counter(self, *parts: Any) -> Any:
        return self._family(self._families.CounterMetricFamily, *parts)

    def _gauge(self, *parts: Any) -> Any:
        return self._family(self._families.GaugeMetricFamily, *parts)

    def _family(
        self, kind: Any, name: str, meaning: str, labels: list[str], values: Mapping[Any, Any]
    ) -> Any:
        family = kind(f"{self._prefix}_{name}", meaning, labels=labels)
        for key, value in values.items():
            if value is not None:
                family.add_metric(key, float(value))
        return family


def _names(classes: Collection[Label]) -> dict[Label, str]:
    """Each class as the scores spell it, or as Python does if that would make two the same."""
    names = {y: spell(y).encode(errors="backslashreplace").decode() for y in classes}
    return names if len(set(names.values())) == len(names) else {y: repr(y) for y in classes}
