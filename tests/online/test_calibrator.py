"""What each rule of the calibrator is for, shown with models that do not learn."""

import numpy as np
import pytest
from river import base
from scipy.special import expit, logit

import streamsample as ss
from streamsample.evaluate import compare
from streamsample.online import platt
from streamsample.online.platt import Platt
from streamsample.online.priors import Priors
from tests import drifts
from tests.streams import Recorder, binary, train


class Told(base.Classifier):
    """Answers with the probability that the event carries."""

    def learn_one(self, x, y):
        pass

    def predict_proba_one(self, x):
        return {0: 1 - x["p"], 1: x["p"]}


def calibrated(answers, events):
    told = [({"p": p}, y) for p, (_, y) in zip(answers.tolist(), events, strict=True)]
    return drifts.prequential(ss.Calibrated(Told(), seed=1), told)


def test_true_probabilities_come_through_nearly_unchanged():
    events, truth = drifts.stream(0, np.full(20_000, 0.05))
    assert drifts.regret(calibrated(truth[:, 1], events), truth) < 1.01


@pytest.mark.slow
def test_a_model_that_claims_certainty_is_still_of_use():
    """As a tree does, for a tenth of the events, and on the side that is likelier."""
    events, truth = drifts.stream(0, np.full(20_000, 0.05))
    is_sure = np.random.default_rng(1).random(20_000) < 0.1
    answers = np.where(is_sure, truth[:, 1] > 0.05, truth[:, 1])
    assert drifts.regret(calibrated(answers, events), truth) < 1.17  # 1.14; 1.20 with no knee


@pytest.mark.slow
def test_a_model_whose_sign_alone_is_right_is_believed_for_that():
    events, truth = drifts.stream(0, np.full(20_000, 0.05))
    side = truth[:, 1] > 0.05
    sizes = np.random.default_rng(1).uniform(1, 20, 20_000)
    answers = expit(logit(0.05) + np.where(side, sizes, -sizes))
    best = np.where(side[:, None], truth[side].mean(axis=0), truth[~side].mean(axis=0))
    assert drifts.regret(calibrated(answers, events), truth) < 1.02 * drifts.regret(best, truth)


@pytest.mark.slow
def test_a_model_that_the_concept_has_left_behind_is_no_longer_believed():
    rates = np.full(30_000, 0.2)
    events, _ = drifts.stream(0, rates, (np.arange(30_000) > 20_000) * np.pi / 2)
    answers = expit(logit(0.2) + np.array([2 * x["a"] - 2 for x, _ in events]))
    assert logit(calibrated(answers, events)[-3_000:, 1]).std() < 0.2


def test_one_confident_miss_does_not_overturn_the_fit():
    platt, sure = Platt(1, n_models=1), [{0: 1.0, 1: 0.0}]
    platt.learn(platt.read(sure), True, 1.0)
    assert platt.predict(platt.read(sure)) < 0.5


@pytest.mark.slow
def test_most_events_of_a_good_model_need_no_step_and_few_a_refresh(monkeypatch):
    calls = {"_step": 0, "update": 0}
    for owner, name in ((Platt, "_step"), (Priors, "update")):
        method = getattr(owner, name)

        def counted(*args, method=method, name=name):
            calls[name] += 1
            return method(*args)

        monkeypatch.setattr(owner, name, counted)
    events, truth = drifts.stream(0, np.full(40_000, 0.01))
    calibrated(truth[:, 1], events)
    n_scored = 0.21 * len(events)
    assert calls["_step"] < 0.25 * n_scored
    assert calls["update"] < 0.04 * n_scored


def test_the_prior_of_the_first_events_is_soon_corrected():
    model = train(ss.Calibrated(ss.RandomUnderSampler(Recorder(), seed=1)), [({}, 0), ({}, 1)])
    train(model, [({}, 0)] * 20)
    assert model._calibrator.prior[1] == pytest.approx(1 / 22, rel=0.1)


@pytest.mark.slow
def test_the_prior_ignores_chance_but_follows_a_jump():
    model, priors = ss.Calibrated(Recorder(), seed=1), []
    for y in binary(0, (0.02, 60_000), (0.1, 1_000)).tolist():
        model.learn_one({}, y)
        priors.append(model._calibrator.prior.get(1, 0))
    assert np.log(priors[10_000:60_000]).std() < 0.1
    assert priors[-1] == pytest.approx(0.1, rel=0.3)


@pytest.mark.slow
def test_an_old_fit_still_follows_its_model():
    """After 12,000 rare events, the model's log odds are suddenly 1 too high."""
    events, truth = drifts.stream(0, np.full(36_000, 0.35))
    answers = expit(logit(truth[:, 1]) + (np.arange(36_000) > 34_000))
    assert calibrated(answers, events)[-500:, 1].mean() < 1.1 * truth[-500:, 1].mean()


def test_auto_scores_all_of_the_common_events_and_calibrated_a_fifth():
    events = [({}, y) for y in binary(0, (0.01, 5_000)).tolist()]
    auto, single = (
        train(wrap(Recorder(), seed=1), events) for wrap in (ss.AutoSampler, ss.Calibrated)
    )
    assert auto.candidates["none"].predictions == len(events)
    assert single.model.predictions == pytest.approx(1_000, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 600])
def test_a_model_that_knows_its_own_waves_loses_nothing(delay):
    """The labels of a wave raise the prior too, which must not count it twice."""
    rates = np.where(np.arange(30_000) % 3_000 < 300, 0.3, 0.02)
    events, truth = drifts.stream(0, rates)
    told = [({"p": p}, y) for p, (_, y) in zip(truth[:, 1].tolist(), events, strict=True)]
    p = compare([ss.Calibrated(Told(), seed=1)], told, delay=delay).to_frame().iloc[:, -2]
    assert drifts.regret(np.column_stack([1 - p, p]), truth) < 1.005


@pytest.mark.slow
def test_small_probabilities_are_truer_for_following_a_model_that_grows_surer(monkeypatch):
    events, truth = drifts.stream(0, np.full(60_000, 0.005))
    ratios = logit(truth[:, 1]) - logit(0.005)
    answers = expit(logit(0.005) + ratios * np.linspace(0.1, 1, len(ratios)))

    def over_the_truth():
        p = calibrated(answers, events)[10_000:, 1]
        return p[p < 1e-3].sum() / truth[10_000:, 1][p < 1e-3].sum()

    followed = over_the_truth()
    monkeypatch.setattr(platt, "SPREAD_POWER", 0.0)
    assert 1.3 * over_the_truth() < followed < 1
