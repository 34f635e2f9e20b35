"""With many classes the calibration works on arrays. One class at a time is the reference."""

import math
import pickle

import numpy as np
import pytest
from river import base, tree

from streamsample import AutoSampler, Calibrated, RandomUnderSampler
from streamsample.online import calibrator
from streamsample.online.many_classes import MANY
from streamsample.online.platt import Platt

N_CLASSES = MANY + 10
SHARES = 1 / np.arange(1, N_CLASSES + 1) / (1 / np.arange(1, N_CLASSES + 1)).sum()


class TooSure(base.Classifier):
    """It gives nearly all to the hint, which is right only half of the time."""

    _multiclass = True

    def learn_one(self, x, y):
        pass

    def predict_proba_one(self, x):
        return {x["hint"]: x.get("p", 0.999), (x["hint"] + 1) % N_CLASSES: 0.001}


def events(n, seed=0):
    """Every class once, and then `n` events."""
    rng = np.random.default_rng(seed)
    labels, others = rng.choice(N_CLASSES, (2, n), p=SHARES)
    hints = np.where(rng.random(n) < 0.5, labels, others)
    pairs = zip(hints.tolist(), labels.tolist(), strict=True)
    return [({"hint": y}, y) for y in range(N_CLASSES)] + [({"hint": h}, y) for h, y in pairs]


def replayed(model, stream):
    """The probability that each event's own class got, before it was learned."""
    of_truth = []
    for x, y in stream:
        of_truth.append(model.predict_proba_one(x).get(y, 0.0))
        model.learn_one(x, y)
    return of_truth


@pytest.fixture(scope="module")
def trained():
    model = Calibrated(TooSure(), seed=1)
    replayed(model, events(100))
    return pickle.dumps(model)


@pytest.mark.parametrize(
    "new_model", [lambda: Calibrated(TooSure(), seed=1), lambda: AutoSampler(TooSure(), seed=1)]
)
def test_arrays_give_the_probabilities_of_one_class_at_a_time(new_model, monkeypatch):
    model = new_model()
    replayed(model, events(30))
    by_arrays = model.predict_proba_one({"hint": 3})
    monkeypatch.setattr(calibrator, "MANY", math.inf)
    assert by_arrays == pytest.approx(model.predict_proba_one({"hint": 3}), rel=1e-9)


@pytest.mark.slow
def test_showing_an_event_to_few_classes_learns_as_much_as_showing_it_to_all(monkeypatch):
    def log_loss():
        return -np.log(replayed(Calibrated(TooSure(), seed=1), events(3_000))[-1_500:]).mean()

    to_few = log_loss()
    monkeypatch.setattr(calibrator, "MANY", math.inf)
    to_all = log_loss()
    monkeypatch.setattr(Platt, "learn", lambda *arguments: None)
    assert abs(to_few - to_all) < 0.1 * (log_loss() - to_all)


@pytest.mark.slow
def test_each_of_many_classes_measures_its_spread_on_all_the_events(monkeypatch):
    def spreads():
        model = AutoSampler(TooSure(), seed=1)
        replayed(model, events(400))
        by_class = pickle.loads(pickle.dumps(model))._calibrator.by_class
        return np.array([[platt.n_sampled, *platt.spreads[:1]][-1] for platt in by_class.values()])

    by_arrays = spreads()
    monkeypatch.setattr(calibrator, "MANY", math.inf)
    assert by_arrays == pytest.approx(spreads())


def test_an_event_is_shown_to_its_own_class_and_to_a_few_others(trained, monkeypatch):
    model, shown = pickle.loads(trained), []
    monkeypatch.setattr(
        Platt, "learn", lambda platt, _, truth, w: shown.append((platt.label, truth))
    )
    labels = []
    for x, y in events(20, seed=1)[-20:]:
        n_before = len(shown)
        model.learn_one(x, y)
        labels += [y] * (len(shown) > n_before)  # the others were not scored
    assert [label for label, truth in shown if truth] == labels
    assert 10 < len(labels) < len(shown) < 10 * len(labels)


def test_a_pickle_with_many_classes_resumes_identically(trained):
    model, later = pickle.loads(trained), events(60, seed=2)[-60:]
    replayed(model, later[:25])
    assert replayed(pickle.loads(pickle.dumps(model)), later[25:]) == replayed(model, later[25:])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("p", [math.nan, math.inf])
def test_an_answer_that_is_not_finite_spoils_none_of_many_classes(trained, p):
    model = pickle.loads(trained)
    replayed(model, [({"hint": 3, "p": p}, y) for y in (3, 50, 100)])
    assert sum(model.predict_proba_one({"hint": 3}).values()) == pytest.approx(1)


def test_a_tree_that_has_no_answer_yet_gets_the_prior_of_many_classes():
    shares = dict(enumerate(SHARES.tolist()))
    sampled = RandomUnderSampler(tree.HoeffdingTreeClassifier(), actual_dist=shares)
    assert Calibrated(sampled).predict_proba_one({"a": 1.0}) == pytest.approx(shares, rel=0.05)
