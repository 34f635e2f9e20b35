from collections import Counter

import numpy as np
import pytest
from river import feature_extraction, naive_bayes

import streamsample as ss
from tests.streams import EVEN, Recorder, binary, distance, mixed, train

pytestmark = pytest.mark.parametrize("wrap", [ss.ReplayOverSampler, ss.SMOTE])


def updates(model, labels):
    """The labels that each event makes the model learn."""
    taught = []
    for i, y in enumerate(np.asarray(labels).tolist()):
        model.classifier.events.clear()
        model.learn_one({"i": float(i)}, y)
        taught.append(model.classifier.labels)
    return taught


@pytest.mark.slow_except("0.01")
@pytest.mark.parametrize("rarity", [0.2, 0.01, 0.0001])
def test_the_mix_is_met_from_the_first_rare_event_with_two_updates_an_event(wrap, rarity):
    labels = binary(1, (0, 3_000), (1, 1), (rarity, 15_000))
    model = wrap(Recorder(), EVEN, seed=1)
    taught = updates(model, labels)
    assert distance(np.concatenate(taught[3_000:4_000]), None) < 0.005
    assert distance(np.concatenate(taught[3_000:]), None) < 0.001
    assert max(map(len, taught)) == 2
    assert [own[0] for own in taught] == labels.tolist()
    assert model.sampler.kept == Counter(np.concatenate(taught).tolist())


@pytest.mark.slow_except("Replay")
def test_several_classes_in_bursts_get_their_shares(wrap):
    desired = {0: 2, 1: 3, 2: 5}
    labels = np.tile(np.repeat([1, 0, 2, 0], [50, 1_000, 100, 1_000]), 4)
    taught = updates(wrap(Recorder(), desired, seed=1), labels)
    assert distance(np.concatenate(taught[1_100:]), None, desired) < 0.01


def test_the_other_class_is_replayed_after_a_flip(wrap):
    taught = updates(wrap(Recorder(), seed=1), binary(0, (0.05, 5_000), (0.95, 5_000)))
    assert distance(np.concatenate(taught[5_500:]), None) < 0.01


def test_classes_that_take_turns_need_no_replay(wrap):
    assert sum(map(len, updates(wrap(Recorder(), seed=1), np.arange(2_000) % 2))) < 2_020


@pytest.mark.slow_except("Replay")
def test_a_multiplier_multiplies_the_rare_class(wrap):
    model = wrap(Recorder(), multiplier=4, seed=1)
    updates(model, binary(0, (0.02, 30_000)))
    assert model.sampler.kept[1] / model.sampler.seen[1] == pytest.approx(4, rel=0.08)


def test_the_cap_bounds_each_event_and_the_shortfall_shows(wrap):
    model = wrap(Recorder(), {0: 1, 1: 10}, seed=1, max_repeats=4)
    with pytest.warns(ss.ShortfallWarning):
        assert max(map(len, updates(model, binary(0, (0.05, 2_000))))) == 4
    kept = model.sampler.kept
    assert kept[1] + model.sampler.shortfall[1] == pytest.approx(10 * kept[0], rel=0.02)


def test_only_recent_events_are_replayed(wrap):
    model = wrap(Recorder(), seed=1, buffer_size=10)
    train(model, [({"i": float(i)}, int(i % 20 == 0)) for i in range(4_000)])
    late = [x["i"] for x, y in model.classifier.events[-1_000:] if y]
    assert 3_200 < min(late) < 3_500


def test_a_caller_may_reuse_its_dict(wrap):
    model, x = wrap(Recorder(), seed=1), {"a": 1.0}
    model.learn_one(x, 1, w=3)
    x["a"] = -1.0
    train(model, [(x, 0)] * 50)
    calls = zip(model.classifier.events[1:], model.classifier.weights[1:], strict=True)
    assert {(x["a"], w) for (x, y), w in calls if y} == {(1.0, 3)}


def test_plain_text_events_are_replayed(wrap):
    model = wrap(feature_extraction.BagOfWords() | naive_bayes.MultinomialNB(), seed=1)
    train(model, [("win now", 1) if i % 20 == 0 else ("see you now", 0) for i in range(500)])
    assert model.predict_proba_one("")[1] == pytest.approx(0.5, abs=0.02)


def test_a_class_is_replayed_once_it_is_given_a_share(wrap):
    model = wrap(Recorder(), {0: 1, 1: 0}, seed=1)
    updates(model, [0] + [1] * 40 + [0] * 5)
    model.mutate({"desired_dist": EVEN})
    assert distance(np.concatenate(updates(model, [1] * 3 + [0] * 500)), None) < 0.03


def test_an_event_that_the_model_refuses_is_not_replayed(wrap):
    model = wrap(naive_bayes.GaussianNB(), seed=1)
    with pytest.raises(AttributeError):
        model.learn_one(None, 1)
    train(model, [({"a": float(i)}, int(i == 50)) for i in range(100)])
    assert model.classifier.class_counts[1] > 40


def test_two_typos_are_not_replayed(wrap):
    labels = binary(0, (0.05, 6_000))
    labels[[2_000, 4_000]] = 2
    taught = Counter(np.concatenate(updates(wrap(Recorder(), seed=1), labels)).tolist())
    assert taught[2] == 2
    assert taught[1] == pytest.approx(taught[0], rel=0.01)


def test_a_real_new_class_is_replayed_to_its_share(wrap):
    labels = np.append(binary(0, (0.05, 3_000)), mixed(0, [0.9, 0.05, 0.05], 3_000))
    taught = updates(wrap(Recorder(), seed=1), labels)
    assert distance(np.concatenate(taught[3_500:]), None) < 0.01


def test_a_balanced_stream_needs_few_replays(wrap):
    assert sum(map(len, updates(wrap(Recorder(), seed=1), binary(0, (0.5, 4_000))))) < 4_200


def test_few_events_of_the_commonest_class_are_copied(wrap):
    model = wrap(Recorder(), seed=1)
    updates(model, binary(0, (0.05, 2_000)))
    assert model._buffers[1].added == model.sampler.seen[1]
    assert model._buffers[0].added < 0.05 * model.sampler.seen[0]


def test_a_bursty_class_waits_for_its_next_burst_and_is_paid_with_fresh_events(wrap):
    labels = np.tile(np.repeat([0, 1], [200, 20]), 20)
    events = [({"i": float(i)}, y) for i, y in enumerate(labels.tolist())]
    model = wrap(Recorder(), seed=1)
    ages = []
    for now, (x, y) in enumerate(events):
        model.classifier.events.clear()
        model.learn_one(x, y)
        ages += [now - x["i"] for x, y in model.classifier.events if y]
    assert np.mean(np.array(ages) == 0) > 0.9
    kept = model.sampler.kept
    assert kept[1] == pytest.approx(kept[0] - 200, rel=0.05)  # nothing is owed before the first


def test_a_class_whose_bursts_are_over_is_replayed_steadily_again(wrap):
    labels = np.concatenate([np.zeros(2_000, int), np.ones(500, int), np.arange(6_000) % 20 == 0])
    taught = updates(wrap(Recorder(), seed=1), labels)
    assert max(map(len, taught[-3_000:])) == 2
