"""Streams, tables, the service and `compare` agree on what a label is."""

import math
from decimal import Decimal

import numpy as np
import pytest
from river import naive_bayes

from streamsample import AutoSampler, RandomOverSampler, ResampledBagging, StreamSampler, batch
from streamsample.evaluate import compare
from streamsample.service import BadEvent, SharedModel
from tests.streams import train


class Tensor:
    """Like torch's: equal by value, but hashed by identity."""

    def __init__(self, value):
        self.value, self.ndim = value, np.ndim(value)

    __hash__ = object.__hash__

    def __eq__(self, other):
        return self.value == other

    def item(self):
        return self.value


def events(labels):
    return [({"a": float(i)}, y) for i, y in enumerate(labels)]


def on_a_stream(labels):
    sampler = StreamSampler()
    for label in labels:
        sampler.draw(label)
    return sampler.seen


def in_a_batch(labels):
    sampler = StreamSampler()
    sampler.draw_many(labels)
    return sampler.seen


def in_a_table(labels):
    y = np.fromiter(labels, object)
    return batch.RandomOverSampler().fit(np.zeros(len(y)), y).class_weight_


def in_the_service(labels):
    shared = SharedModel(naive_bayes.GaussianNB())
    for x, y in events(labels):
        shared.learn(x, y)
    return shared.snapshot().class_counts


def in_compare(labels):
    table = compare({"model": naive_bayes.GaussianNB()}, events(labels), progress=False)
    return table["model"]["trained_mix"]


def in_a_wrapper(labels):
    model = train(RandomOverSampler(naive_bayes.GaussianNB()), events(labels))
    return model.classifier.class_counts


def in_bagging(labels):
    model = train(ResampledBagging(naive_bayes.GaussianNB(), seed=1), events(labels))
    return model.models[0].class_counts


def in_auto(labels):
    return train(AutoSampler(naive_bayes.GaussianNB()), events(labels)).predict_proba_one({"a": 1})


pytestmark = pytest.mark.parametrize(
    "classes_of",
    [
        on_a_stream,
        in_a_batch,
        in_a_table,
        in_the_service,
        in_compare,
        in_a_wrapper,
        in_bagging,
        in_auto,
    ],
)


@pytest.mark.parametrize("form", [int, bool, float, np.int16, np.float32, np.array, Tensor])
def test_a_value_in_any_form_is_one_class(classes_of, form):
    classes = list(classes_of([form(int(i % 4 == 0)) for i in range(60)]))
    assert sorted(classes) == [0, 1]


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        (0.5, "continuous"),
        (np.float32(0.5), "continuous"),
        (Decimal("0.5"), "continuous"),
        (Tensor(0.5), "continuous"),
        (math.inf, "continuous"),
        (math.nan, "missing"),
        ("", "missing"),
        (Tensor([1]), "array"),
        ([1], "hashable"),
    ],
)
def test_what_names_no_class_is_refused(classes_of, label, cause):
    with pytest.raises((ValueError, TypeError, BadEvent), match=cause):
        classes_of([0, 1, 0, label])
