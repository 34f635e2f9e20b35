"""Classes that vanish, come late or never come."""

from functools import cache

import numpy as np
import pytest

from streamsample import ShortfallWarning, StreamSampler
from tests.streams import EVEN, METHODS, binary, distance, draws, mixed

pytestmark = pytest.mark.parametrize("batch", [None, 10**6])
THREE = {0: 1, 1: 1, 2: 1}


@pytest.mark.slow_except("shares0-desired0")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("desired", [THREE, None])
@pytest.mark.parametrize("shares", [[0.8, 0.2], [0.5, 0.5]])
def test_the_other_classes_go_on_when_one_vanishes(shares, desired, method, batch):
    sampler = StreamSampler(desired, method=method, seed=0)
    draws(sampler, mixed(0, [0.6, 0.3, 0.1], 10_000), batch)
    labels = mixed(1, shares, 100_000)
    uses = draws(sampler, labels, batch)
    allowed = {"under": 2 * min(shares), "over": 2 * max(shares), "hybrid": 1}[method]
    assert uses.mean() >= 0.8 * allowed
    assert distance(labels, uses) < 0.02
    assert sampler.absent == {2}
    assert "absent" in sampler.summary()

    labels = mixed(2, [0.6, 0.3, 0.1], 30_000)
    assert distance(labels[5_000:], draws(sampler, labels, batch)[5_000:]) < 0.02
    assert not sampler.absent


def test_the_other_classes_go_on_when_one_never_comes(batch):
    sampler = StreamSampler({0: 1, 1: 3, 2: 1}, seed=0)
    labels = mixed(0, [0.7, 0.3], 100_000)
    uses = draws(sampler, labels, batch)
    assert uses.mean() >= 0.8 * 0.4
    assert distance(labels, uses, {0: 1, 1: 3}) < 0.02
    assert sampler.absent == {2}


def test_a_very_rare_class_is_not_taken_for_absent(batch):
    labels = mixed(0, [0.6, 0.3995, 0.0005], 200_000)
    assert distance(labels, draws(StreamSampler(THREE, seed=0), labels, batch)) < 0.03


@pytest.mark.slow_except("1000000")
@pytest.mark.parametrize("desired", [EVEN, None])
def test_one_class_alone_only_trickles(desired, batch):
    uses = draws(StreamSampler(desired, seed=0), np.zeros(300_000, int), batch)
    assert 0 < uses.sum() < 20


@pytest.mark.parametrize("method", METHODS)
def test_recovery_is_quick_after_a_million_events_of_one_class(method, batch, recwarn):
    sampler = StreamSampler(EVEN, method=method, seed=0)
    sampler.draw_many(np.zeros(1_000_000, int))
    assert sampler.absent == {1}
    labels = binary(0, (0.05, 20_000))
    uses = draws(sampler, labels, batch)
    assert uses.max() <= 10_000
    assert distance(labels[3_000:], uses[3_000:]) < 0.02
    # A batch shares the debt of the long wait among all its rare events, so none reaches the cap.
    is_capped = method != "under" and batch is None
    assert [w.category for w in recwarn] == [ShortfallWarning] * is_capped


@pytest.mark.parametrize("method", METHODS)
def test_one_stray_label_does_not_disturb_the_others(method, batch):
    sampler, labels = StreamSampler(method=method, seed=0), binary(0, (0.05, 5_000))
    usual = draws(sampler, labels, batch).sum()
    assert sampler.draw("1") == 1
    assert draws(sampler, labels, batch).sum() == pytest.approx(usual, rel=0.1)


def test_a_class_that_comes_late_or_returns_after_a_new_target_gets_its_share(batch):
    sampler = StreamSampler(seed=0)
    for _ in range(2):
        draws(sampler, binary(0, (0.25, 80_000)), batch)
        sampler.retarget()
        labels = mixed(0, [0.6, 0.3, 0.1], 20_000)
        assert distance(labels, draws(sampler, labels, batch)) < 0.03


@cache
def kept_without_typos(method, batch):
    labels = binary(0, (0.05, 300_000))
    return np.bincount(labels, draws(StreamSampler(method=method, seed=0), labels, batch))


@pytest.mark.slow_except("5-100-under-1000000")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n_typos", "apart"), [(2, 20_000), (5, 100), (14, 20_000), (50, 5_000)])
def test_a_few_typos_change_little(n_typos, apart, method, batch):
    labels = binary(0, (0.05, 300_000))
    labels[20_000 + apart * np.arange(n_typos)] = 2
    uses = draws(StreamSampler(method=method, seed=0), labels, batch)
    usual = kept_without_typos(method, batch)
    assert np.bincount(labels, uses)[:2] == pytest.approx(usual, rel=0.01)
    assert uses[labels == 2].tolist() == [1] * n_typos


def test_a_class_that_comes_in_distant_bursts_is_waited_for_once_that_is_known(batch):
    labels = np.tile(np.append(np.full(500, 2), mixed(0, [0.5, 0.5], 30_000)), 6)
    uses = draws(StreamSampler(THREE, seed=0), labels, batch and 5_000)
    assert distance(labels[61_000:], uses[61_000:]) < 0.02


def test_the_first_events_of_every_class_are_used(batch):
    uses = draws(StreamSampler({0: 1, 1: 10**6}, seed=0), np.zeros(5_000, int), batch)
    assert uses.sum() == 8


def test_the_first_rare_event_is_repeated_as_often_as_it_is_owed(batch):
    labels = np.repeat([0, 1, 0, 1], [500, 1, 20, 1])
    uses = draws(StreamSampler(EVEN, method="over", seed=0), labels, batch)
    assert uses[labels == 1].tolist() == ([260, 260] if batch else [500, 20])


def test_a_stray_event_does_not_bring_back_a_class_that_has_gone(batch):
    labels = np.append(mixed(0, [0.85, 0.05, 0.1], 5_000), binary(0, (0.05, 200_000)))
    labels[[60_000, 120_000]] = 2
    uses = draws(StreamSampler(seed=0), labels, batch and 5_000)
    assert uses[20_000:][labels[20_000:] == 1].all()


def test_a_multiplier_holds_while_the_second_class_is_waited_for(batch):
    uses = draws(StreamSampler(multiplier=5, seed=0), np.zeros(20_000, int), batch)
    assert uses.sum() == pytest.approx(4_000, abs=20)
