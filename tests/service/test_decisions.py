"""The decisions that the service publishes, and what it knows of their quality."""

import logging
from datetime import timedelta

import numpy as np
import pytest
from river import ensemble, linear_model, naive_bayes, preprocessing, tree
from sklearn import metrics

import streamsample as ss
from streamsample.service import Join, SharedModel, load, replace_model, run
from tests.service import frauds
from tests.service.helpers import HALF, fraud_model, logistic, payments
from tests.streams import blobs

LR = linear_model.LogisticRegression
PLACES = {
    "outermost": lambda **goal: ss.Thresholded(fraud_model(), **goal),
    "last in a pipeline": lambda **goal: (
        preprocessing.StandardScaler() | ss.Thresholded(ss.AutoSampler(LR(), seed=1), **goal)
    ),
}


def published(model, messages, **options):
    scores = []
    result = run(model, messages, scores=scores.append, **options)
    return scores, result


def served(model, label_day, days=75, join=frauds.RECIPE):
    """A warm model's scores and result, and each payment's class."""
    messages, truth = frauds.messages(days, label_day)
    shared = SharedModel(model, join=join)
    run(shared, frauds.history(30_000))
    return *published(shared, messages, id="id", time="at"), np.array([y for _, y in truth])


@pytest.mark.slow_except("outermost")
@pytest.mark.parametrize("place", PLACES)
def test_the_decision_is_thresholdeds(place):
    scores, _ = published(PLACES[place](miss_cost=4), payments(3_000))
    ready = [score for score in scores if score.ready]
    assert [s.decision for s in ready] == [int(s.probabilities[1] > 0.2) for s in ready]
    assert sum(score.decision for score in ready) > 50


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.slow
def test_an_alert_rate_holds_while_the_labels_are_weeks_late(place):
    scores, result, _ = served(
        PLACES[place](alert_rate=0.03, horizon=1), frauds.chargebacks, days=40
    )
    by_five_days = np.array([score.decision for score in scores[:40_000]]).reshape(8, -1)
    assert by_five_days.mean(axis=1) == pytest.approx([0.03] * 8, rel=0.1)
    assert result.quality.alert_rate == pytest.approx(0.03, rel=0.1)


@pytest.mark.slow
def test_decisions_that_were_not_published_leave_no_debt():
    messages, _ = frauds.messages(8, frauds.frauds_first, per_day=lambda day: 2_000)
    model = ss.Thresholded(frauds.recipe_model(), alert_rate=0.05, horizon=1)
    join = Join(timedelta(days=5), default_label=0)
    scores, _ = published(model, messages, id="id", time="at", join=join)
    assert not any(score.decision for score in scores if not score.ready)
    assert np.mean([s.decision for s in scores if s.ready][:2_000]) == pytest.approx(0.05, rel=0.2)


@pytest.mark.slow
def test_a_cost_goes_by_the_published_probability_when_half_the_frauds_come_too_late():
    model = ss.Thresholded(frauds.recipe_model(), miss_cost=20)
    scores, result, truth = served(model, frauds.half_too_late, days=120)
    assert model.threshold < 1 / 21 / 1.5
    assert all(s.decision == (s.probabilities[1] > 1 / 21) for s in scores)
    assert result.quality.true_rate == pytest.approx(truth.mean(), rel=0.2)


def test_a_restart_keeps_the_threshold_and_takes_a_new_goal(checkpoint, caplog):
    events = payments(4_000)
    unbroken, _ = published(PLACES["outermost"](alert_rate=0.1), events)
    run(PLACES["outermost"](alert_rate=0.1), events[:2_000], checkpoint=checkpoint, scores=id)
    resumed, _ = published(
        PLACES["outermost"](alert_rate=0.1), events[:3_000], checkpoint=checkpoint
    )
    assert [s.decision for s in resumed] == [s.decision for s in unbroken[2_000:3_000]]
    _, result = published(PLACES["outermost"](miss_cost=9), events, checkpoint=checkpoint)
    assert result.model.threshold == 0.1
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


WRAPPINGS = {
    "bare": logistic,
    "sampled": fraud_model,
    "focused tree": lambda: ss.FocusedUnderSampler(tree.HoeffdingTreeClassifier(), seed=1),
    "calibrated, then sampled": lambda: ss.RandomUnderSampler(ss.Calibrated(logistic()), seed=1),
    "auto in an ensemble": lambda: ensemble.BaggingClassifier(ss.AutoSampler(logistic(), 1), 2, 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRAPPINGS)
def test_without_a_goal_it_flags_what_is_likelier_than_the_prior_however_it_is_wrapped(name):
    scores, _ = published(WRAPPINGS[name](), payments(8_000))
    p, flagged = np.array([(s.probabilities[1], s.decision) for s in scores[3_000:]]).T
    assert p.mean() == pytest.approx(0.05, rel=0.2)
    assert p[flagged == 1].min() > 0.05 / 1.6
    assert p[flagged == 0].max() < 0.05 * 1.6


def figures(scores, truth):
    decisions = [score.decision for score in scores]
    p = [score.probabilities[1] for score in scores]
    return {
        "precision": metrics.precision_score(truth, decisions),
        "recall": metrics.recall_score(truth, decisions),
        "log_loss": metrics.log_loss(truth, p),
        "mean_prediction": np.mean(p),
        "true_rate": np.mean(truth),
        "labelled": len(truth),
    }


def assert_quality(quality, expected, **tolerance):
    assert {name: getattr(quality, name) for name in expected} == pytest.approx(
        expected, **tolerance
    )


def test_the_quality_is_scikit_learns_of_the_published_scores():
    events = payments(2_000)
    scores, result = published(fraud_model(), events)
    n_cold = sum(not score.ready for score in scores)
    assert_quality(result.quality, figures(scores[n_cold:], [e["y"] for e in events[n_cold:]]))
    assert result.quality.alert_rate == pytest.approx(0.25, abs=0.1)
    assert str(result.quality).startswith("class 1: alert rate 0.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label_day", "join"),
    [(frauds.chargebacks, frauds.RECIPE), (frauds.frauds_first, Join(timedelta(days=30)))],
)
def test_late_labels_are_paired_with_the_published_scores_in_turn(label_day, join):
    days = 38 if join.default_label == 0 else 18
    scores, result, truth = served(frauds.recipe_model(), label_day, days, join)
    n_paired = result.learned - 30_000
    assert 7_000 < n_paired < 9_000
    assert_quality(result.quality, figures(scores[:n_paired], truth[:n_paired]))


@pytest.mark.slow
def test_the_quality_is_recent():
    """For its last 30,000 events the model is no better than chance."""
    events = payments(30_000) + [{**event, "a": 0.0} for event in payments(30_000, seed=1)]
    _, result = published(ss.Thresholded(logistic(), alert_rate=0.05), events)
    assert result.quality.precision < 0.08
    assert result.quality.labelled == pytest.approx(4_000, rel=0.2)


def test_a_waiting_events_score_and_the_quality_survive_a_restart(checkpoint):
    with SharedModel(fraud_model(), checkpoint) as shared:
        assert str(shared.quality()) == "no scores"
        run(shared, payments(1_000))
        score = shared.predict({"a": 3.0, "b": 1}, id="p")
        assert (shared.quality().alert_rate, shared.quality().recall) == (1, None)
    with SharedModel(fraud_model(), checkpoint) as shared:
        shared.label("p", 1)
    quality = load(checkpoint).quality()
    assert (quality.recall, quality.mean_prediction) == (1, score.probabilities[1])


@pytest.mark.slow
def test_the_quality_of_any_class_can_be_asked_for():
    events = [(x, "abc"[y]) for x, y in blobs(0, 1_500, (0.8, 0.15, 0.05))]
    shared = SharedModel(ss.Thresholded(naive_bayes.GaussianNB(), positive="c"))
    published(shared, events)
    assert shared.quality().positive == "c"
    rates = [shared.quality(label).true_rate for label in "abc"]
    assert rates == pytest.approx([0.8, 0.15, 0.05], abs=0.02)
    assert shared.quality("A").positive == "a"
    with pytest.raises(ValueError, match="'d'"):
        shared.quality("d")


def test_a_model_with_no_probabilities_has_no_log_loss():
    class Rule(naive_bayes.GaussianNB):
        predict_proba_one = None

        def predict_one(self, x):
            return int(x["a"] > 1)

    quality = published(Rule(), payments(500), classes=HALF)[1].quality
    assert (quality.log_loss, quality.mean_prediction) == (None, None)
    assert quality.recall > 0.5


def lettered(shares, names="abc"):
    return [(x, names[y]) for x, y in blobs(0, 2_000, shares)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("positive", "classes", "message"),
    [
        ("B", "abc", "did you mean 'b'"),
        ("d", "abc", "positive: label 'd'"),
        (None, "abc", "name one to flag"),
        (None, None, "name one to flag"),
    ],
)
def test_a_positive_class_in_doubt_stops_the_run_and_nothing_is_lost(
    positive, classes, message, checkpoint
):
    events, options = lettered((0.8, 0.15, 0.05)), {"classes": classes, "checkpoint": checkpoint}
    with pytest.raises(ValueError, match=message):
        wrong = ss.Thresholded(naive_bayes.GaussianNB(), positive=positive)
        run(wrong, events, checkpoint_every=10, **options)
    result = run(ss.Thresholded(naive_bayes.GaussianNB(), positive="b"), events, **options)
    assert (result.learned, result.model.positive_class) == (len(events), "b")


def test_a_stray_label_during_the_first_wait_does_not_stop_the_run():
    messages = [{"id": i, **x} for i, (x, _) in enumerate(blobs(0, 100))]
    messages.insert(20, {"id": 3, "y": "unknown"})
    model = ss.Thresholded(naive_bayes.GaussianNB())
    assert run(model, messages, id="id", join=Join(50, default_label=0)).learned > 40
    with pytest.raises(ValueError, match="name one to flag in positive"):
        SharedModel(model.clone(), join=Join(50, default_label="ok"))


@pytest.mark.slow
def test_labels_are_read_in_the_case_that_positive_has():
    model = ss.Thresholded(naive_bayes.GaussianNB(), positive="B")
    assert published(model, lettered((0.9, 0.1), "ab"))[1].quality.recall > 0.5
    assert model.sampler.seen.keys() == {"a", "B"}


@pytest.mark.slow
def test_labels_are_read_as_positive_spells_them():
    model = ss.Thresholded(naive_bayes.GaussianNB(), positive=1)
    assert published(model, lettered((0.9, 0.1), "01"))[1].quality.recall > 0.5


def test_an_ensemble_that_would_drop_the_goal_is_refused():
    with pytest.raises(ValueError, match="put it outside BaggingClassifier"):
        SharedModel(ensemble.BaggingClassifier(ss.Thresholded(LR(), miss_cost=20), 2))


def test_a_new_model_is_not_judged_by_the_old_ones_scores(checkpoint):
    published(fraud_model(), payments(500), checkpoint=checkpoint)
    replace_model(checkpoint, logistic())
    assert str(load(checkpoint).quality()) == "no scores"
