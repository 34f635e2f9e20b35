from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsample import StreamSampler, acceptance_rates
from tests.streams import METHODS

shares = st.lists(st.floats(0.01, 100), min_size=2, max_size=5)


def naive_rates(counts, desired, method):
    """The formula as Halford's post writes it, and river for the hybrid."""
    if method == "hybrid":
        n, whole = sum(counts.values()), sum(desired.values())
        return {c: desired[c] / whole / (counts[c] / n) for c in counts}
    pivot = (max if method == "under" else min)(counts, key=lambda c: desired[c] / counts[c])
    return {c: (desired[c] * counts[pivot]) / (desired[pivot] * counts[c]) for c in counts}


def test_the_rates_of_three_classes_are_those_of_the_posts_example():
    rates = acceptance_rates({"a": 0.1, "b": 0.6, "c": 0.3}, {"a": 0.2, "b": 0.4, "c": 0.4})
    assert rates == pytest.approx({"a": 1, "b": 1 / 3, "c": 2 / 3})


@given(st.lists(st.tuples(st.integers(1, 10**9), st.floats(0.01, 100)), min_size=2, max_size=8))
@pytest.mark.parametrize("method", METHODS)
def test_rates_give_the_desired_mix(method, classes):
    actual, desired = (dict(enumerate(column)) for column in zip(*classes, strict=True))
    rates = acceptance_rates(actual, desired, method)
    used_per_share = [actual[c] * rates[c] / desired[c] for c in actual]
    assert used_per_share == pytest.approx([used_per_share[0]] * len(actual))
    if method != "hybrid":
        assert (max if method == "under" else min)(rates.values()) == 1.0


@given(shares, st.lists(st.integers(0, 4), min_size=1, max_size=200))
@pytest.mark.parametrize("method", METHODS)
def test_without_memory_or_feedback_every_event_follows_the_formula(method, weights, labels):
    desired = dict(enumerate(weights))
    sampler = StreamSampler(desired, method=method, memory=None, feedback=False, max_repeats=10**9)
    counts = Counter()
    for label in (label % len(desired) for label in labels):
        counts[label] += 1
        repeats, expected = sampler.draw(label), naive_rates(counts, desired, method)
        assert sampler.rates == pytest.approx(expected)
        assert abs(repeats - expected[label]) < 1 + 1e-9
        if method != "hybrid":
            assert sampler.rates[sampler.pivot] == 1.0


@given(st.lists(st.integers(0, 30), min_size=1, max_size=300))
@pytest.mark.parametrize("method", METHODS)
def test_the_formula_holds_as_unannounced_classes_come(method, labels):
    sampler = StreamSampler(method=method, memory=None, feedback=False)
    for n, label in enumerate(labels, 1):
        sampler.draw(label)
        counts = Counter(labels[:n])
        assert sampler.rates == pytest.approx(naive_rates(counts, dict.fromkeys(counts, 1), method))


@pytest.mark.parametrize(
    ("actual", "desired", "options", "message"),
    [
        ({0: 1, 1: 1}, {0: 1}, {}, "label 1 .* is not in desired"),
        ({0: 1}, {0: 1, 1: 1}, {}, "class 1 has a desired share but no events"),
        ({0: 1}, {0: 1}, {"method": "both"}, "method must be"),
        ({0: 1}, {0: 1}, {"sampling_rate": 2}, "applies to method='hybrid'"),
    ],
)
def test_mixes_that_do_not_fit_are_refused(actual, desired, options, message):
    with pytest.raises(ValueError, match=message):
        acceptance_rates(actual, desired, **options)
