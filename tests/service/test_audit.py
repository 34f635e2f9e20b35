"""The audit sample, in the service and in a backtest."""

import numpy as np
import pytest
from river import linear_model, naive_bayes

import streamsample as ss
from streamsample.evaluate import compare
from streamsample.service import Join, Replica, SharedModel, run
from tests import reviews
from tests.streams import blobs

LR = linear_model.LogisticRegression
TENTH = (0.9, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "goal", "default_label"),
    [
        (ss.AutoSampler(LR(), seed=1), {"alert_rate": 0.05}, None),
        (LR(), {"recall": 0.8}, 0),
        (ss.RandomUnderSampler(LR(), seed=1), {}, None),
    ],
    ids=["budget", "recall", "F1"],
)
def test_with_2_percent_audited_the_recall_and_the_probabilities_are_true(
    model, goal, default_label
):
    model = ss.Thresholded(model.clone(), **goal)
    shared = reviews.warm(model, blobs(0, 4_000, TENTH), default_label, audit_rate=0.02)
    parts, errors = [], []
    for part in range(4):  # one audit finds so few misses that chance can put it 0.1 off
        events = blobs(1 + part, 15_000, TENTH)
        parts.append(reviews.serve(shared, events, "reviewed", first_id=15_000 * part))
        served = reviews.Served(*map(np.concatenate, zip(*parts, strict=True)))
        errors.append(abs(shared.quality().recall - served.recall))
    assert np.mean(errors[1:]) < 0.1
    assert np.abs(np.log(served.p.reshape(4, -1).mean(axis=1) / 0.1)).max() < np.log(1.5)
    assert shared.counters.audited == pytest.approx(0.02 * (~served.flagged).sum(), rel=0.15)
    assert shared.counters.learned > 4_000 + 0.9 * served.flagged.sum()


def budget():
    return ss.Thresholded(LR(), alert_rate=0.1)


def test_only_alerts_and_audited_events_are_learned_whichever_get_labels():
    shared = reviews.warm(budget(), blobs(0, 500, TENTH), audit_rate=0.2)
    scores = []
    for id, (x, y) in enumerate(blobs(1, 1_000, TENTH)):
        scores.append(shared.predict(x, id))
        shared.label(id, y)
    n_reviewed = sum(score.decision + score.audit for score in scores)
    assert not any(score.decision and score.audit for score in scores)
    assert (shared.counters.learned, shared.counters.withheld) == (
        500 + n_reviewed,
        1_000 - n_reviewed,
    )
    assert {score.to_dict()["audit"] for score in scores} == {False, True}


def test_without_an_audit_a_score_does_not_speak_of_one():
    assert "audit" not in reviews.warm(budget(), []).predict({"a": 1.0}, 1).to_dict()


def test_a_replica_marks_the_events_that_the_learner_does(checkpoint):
    with SharedModel(budget(), checkpoint, audit_rate=0.3) as learner:
        run(learner, blobs(0, 500, TENTH))
        replica = Replica(checkpoint)
        events = [(x, f"p-{i}") for i, (x, _) in enumerate(blobs(1, 200))]
        marks = [[model.predict(*event).audit for event in events] for model in (replica, learner)]
    assert marks[0] == marks[1]
    assert 30 < sum(marks[0]) < 80


def test_an_audit_makes_unfair_labels_fair_again(checkpoint):
    with SharedModel(budget(), checkpoint, join=Join(200)) as shared:
        run(shared, blobs(0, 1_000, TENTH))
        reviews.serve(shared, blobs(1, 1_000, TENTH), "alerts")
        assert shared.quality().unfair
    with SharedModel(budget(), checkpoint, join=Join(200), audit_rate=0.1) as shared:
        reviews.serve(shared, blobs(2, 1_000, TENTH), "reviewed", first_id=1_000)
        assert shared.quality().unfair is None


@pytest.mark.slow_except("None")
@pytest.mark.parametrize("default_label", [None, 0])
def test_an_audit_that_nobody_carries_out_is_noticed(default_label):
    shared = reviews.warm(budget(), blobs(0, 1_000, TENTH), default_label, audit_rate=0.05)
    reviews.serve(shared, blobs(1, 2_000, TENTH), "alerts")
    assert shared.quality().unfair == "only flagged events get labels"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"audit_rate": 2, "id": "id"}, "is a share"),
        ({"audit_rate": 0, "id": "id"}, "audit_rate must be"),
        ({"audit_rate": 0.1}, "need id"),
        ({"positive": 0}, "Thresholded flags 1"),
    ],
)
def test_a_bad_set_up_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        run(budget(), [], **options)


@pytest.mark.slow
def test_other_labels_need_positive_for_the_quality_and_for_an_audit():
    events = [{"id": i, **x, "y": "ab"[y]} for i, (x, y) in enumerate(blobs(0, 500, TENTH))]
    unnamed = run(naive_bayes.GaussianNB(), events, id="id", scores=id).quality
    assert (unnamed.positive, unnamed.recall) == (None, None)
    assert "no class is named in positive" in str(unnamed)
    named = run(naive_bayes.GaussianNB(), events, id="id", scores=id, positive="b").quality
    assert (named.positive, named.log_loss) == ("b", unnamed.log_loss)
    with pytest.raises(ValueError, match="name one to flag in positive"):
        run(naive_bayes.GaussianNB(), events, id="id", audit_rate=0.1)


def test_a_stray_label_leaves_the_class_1_the_positive_one():
    shared = reviews.warm(naive_bayes.GaussianNB(), blobs(0, 300, TENTH), audit_rate=0.5)
    shared.learn({"a": 0.0, "b": 0.0}, "unknown")
    assert shared.predict({"a": 0.0, "b": 0.0}, 1).audit is not None
    assert shared.quality().positive == 1


@pytest.mark.slow
def test_the_recall_weighs_each_audited_miss_by_its_chance():
    shared = reviews.warm(budget(), blobs(0, 500, TENTH), audit_rate=0.1)
    n_caught = n_audited = 0
    for id, (x, y) in enumerate(blobs(1, 3_000, TENTH)):
        score = shared.predict(x, id)
        shared.label(id, y)
        n_caught += y and score.decision
        n_audited += y and score.audit
    assert shared.quality().recall == pytest.approx(n_caught / (n_caught + n_audited / 0.1))


def replayed(audit_rate):
    options = {"join": Join(200), "delay": 20, "warm_up": 1_000, "audit_rate": audit_rate}
    return compare({"m": budget()}, blobs(0, 5_000, TENTH), **options)


@pytest.mark.slow
def test_a_backtest_replays_the_audit_after_its_warm_up():
    table = replayed(0.2)
    row = table["m"]
    assert row["audited"] == pytest.approx(0.2 * (1 - row["flagged"]), rel=0.1)
    assert row["updates"] == pytest.approx(
        1_000 + 4_000 * (row["flagged"] + row["audited"]), rel=0.03
    )
    assert row["reported_recall"] == pytest.approx(row["recall"], abs=0.1)
    assert "reported recall" in repr(table)


@pytest.mark.slow
def test_a_backtest_shows_what_becomes_of_no_audit():
    with pytest.warns(UserWarning, match="stopped learning, as only flagged"):
        assert np.isnan(replayed(0)["m"]["reported_recall"])


def test_a_backtest_is_for_the_class_1_and_other_labels_need_positive():
    events = blobs(0, 300, (0.2, 0.8))
    assert "flagging 1" in repr(compare([LR()], events))
    lettered = [(x, "ab"[y]) for x, y in events]
    with pytest.raises(ValueError, match="name one to flag in positive"):
        compare([naive_bayes.GaussianNB()], lettered)
    named = ss.Thresholded(naive_bayes.GaussianNB(), positive="b")
    assert "flagging 'b'" in repr(compare([named], lettered))
