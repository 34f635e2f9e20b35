"""Labels that are no fair sample do no harm, and fair ones are not taken for such."""

import pytest
from prometheus_client import CollectorRegistry
from river import linear_model, preprocessing

import streamsample as ss
from streamsample.service import Join, PrometheusCollector, SharedModel, load, replace_model, run
from streamsample.service.fairness import ONLY_FLAGGED, ONLY_ONE_CLASS
from tests import reviews
from tests.streams import blobs

LR = linear_model.LogisticRegression
TENTH = (0.9, 0.1)


def warm(default_label, **goal):
    return reviews.warm(ss.Thresholded(LR(), **goal), blobs(0, 4_000, TENTH), default_label)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labelled", "default_label", "goal", "cause"),
    [
        ("alerts", 0, {"recall": 0.8}, ONLY_FLAGGED),
        ("alerts", None, {"recall": 0.8}, ONLY_FLAGGED),
        ("alerts", None, {"alert_rate": 0.1}, ONLY_FLAGGED),
        ("frauds", None, {"miss_cost": 20}, ONLY_ONE_CLASS),
        ("good ones", None, {"miss_cost": 20}, ONLY_ONE_CLASS),
    ],
)
def test_under_unfair_labels_the_model_holds_and_the_cause_is_named(
    labelled, default_label, goal, cause, caplog
):
    events = blobs(1, 8_000, TENTH)
    shared = warm(default_label, **goal)
    served = reviews.serve(shared, events, labelled).after(4_000)
    fair = reviews.serve(warm(default_label, **goal), events, "all").after(4_000)
    assert served.recall == pytest.approx(fair.recall, abs=0.1)
    assert served.p.mean() == pytest.approx(0.1, rel=0.25)

    quality = shared.quality()
    assert (quality.unfair, quality.recall, quality.true_rate) == (cause, None, None)
    precision = served.y[served.flagged].mean() if cause == ONLY_FLAGGED else None
    assert quality.precision == pytest.approx(precision, abs=0.08)
    assert f"recall unknown, as {cause}" in str(quality)
    assert caplog.text.count(f"not learning, as {cause}") == 1
    registry = CollectorRegistry()
    registry.register(PrometheusCollector(shared))
    assert registry.get_sample_value("streamsample_unfair_labels", {"cause": cause}) == 1
    assert registry.get_sample_value("streamsample_recall", {"class": "1"}) is None


@pytest.mark.slow
def test_the_service_learns_again_once_the_labels_are_fair(caplog):
    shared = warm(None, alert_rate=0.1)
    reviews.serve(shared, blobs(1, 1_200, TENTH), "alerts")
    before = shared.counters
    assert before.withheld > 90
    reviews.serve(shared, blobs(2, 1_500, TENTH), "all", first_id=10_000)
    assert shared.counters.learned > before.learned + 1_400
    assert shared.quality().recall == pytest.approx(0.6, abs=0.12)
    assert "fair again" in caplog.text


@pytest.mark.slow
def test_a_blank_model_that_is_put_in_while_labels_are_unfair_learns_once_they_are_fair(checkpoint):
    join = Join(100, default_label=0)
    with SharedModel(ss.Thresholded(LR(), recall=0.8), checkpoint, join=join) as shared:
        run(shared, blobs(0, 2_000, TENTH))
        reviews.serve(shared, blobs(1, 3_000, TENTH), "alerts")
        assert shared.quality().unfair
    replace_model(checkpoint, LR())
    with SharedModel(LR(), checkpoint, join=join) as shared:
        served = reviews.serve(shared, blobs(2, 1_000, TENTH), "frauds", first_id=10_000)
    assert served.after(500).recall > 0.5


def chargebacks(n):
    for id, (x, y) in enumerate(blobs(1, n, TENTH)):
        yield {"id": id, **x}
        if y:
            yield {"id": id, "y": 1}


@pytest.mark.slow_except("None-0")
@pytest.mark.parametrize("n_history", [0, 1_000])
@pytest.mark.parametrize("scores", [None, id])
def test_chargebacks_with_no_default_teach_nothing_until_a_restart_gives_one(
    n_history, scores, checkpoint
):
    run(LR(), blobs(0, n_history, TENTH), checkpoint=checkpoint)
    options = {"id": "id", "checkpoint": checkpoint, "scores": scores}
    result = run(LR(), chargebacks(1_000), join=Join(100), **options)
    assert result.quality.unfair == load(checkpoint).quality().unfair == ONLY_ONE_CLASS
    assert result.learned < n_history + 8
    result = run(LR(), chargebacks(2_000), join=Join(100, default_label=0), **options)
    assert result.quality.unfair is None
    assert result.learned > n_history + 800


def test_a_restart_while_labels_are_in_quarantine_changes_no_counter(checkpoint):
    messages = list(chargebacks(600))

    def serve(n, **options):
        return run(LR(), messages[:n], id="id", join=Join(100), scores=id, **options)

    assert serve(275, checkpoint=checkpoint).counters.quarantined
    assert serve(600, checkpoint=checkpoint).counters == serve(600).counters


FAIR = {
    "usual": lambda: blobs(0, 8_000, TENTH),
    "a very good model": lambda: blobs(0, 8_000, (0.95, 0.05), gap=5),
    "a perfect one": lambda: blobs(0, 8_000, (0.98, 0.02), gap=9),
    "a task that becomes easy": lambda: blobs(0, 4_000) + blobs(1, 4_000, gap=7),
    "a burst": lambda: (
        blobs(0, 3_000, gap=1) + blobs(1, 500, (0.4, 0.6), 1) + blobs(2, 4_000, gap=1)
    ),
    "a sudden fall": lambda: blobs(0, 3_000, (0.8, 0.2)) + blobs(1, 5_000, (0.995, 0.005)),
    "frauds first": lambda: blobs(0, 200, (0, 1)) + blobs(1, 3_000),
}


@pytest.mark.slow
@pytest.mark.parametrize("stream", FAIR)
@pytest.mark.parametrize(
    ("labelled", "default_label", "goal"),
    [("frauds", 0, {"alert_rate": 0.03}), ("frauds", 0, {"recall": 0.8}), ("frauds", 0, {})],
)
def test_fair_labels_are_all_learned(stream, labelled, default_label, goal):
    model = ss.Thresholded(preprocessing.StandardScaler() | LR(), **goal)
    shared = SharedModel(model, join=Join(reviews.DELAY + 10, default_label=default_label))
    events = FAIR[stream]()
    reviews.serve(shared, events, labelled)
    counters = shared.counters
    assert counters.withheld == 0
    assert counters.learned + counters.waiting + counters.quarantined == len(events)
    assert counters.quarantined < len(events) / 4


@pytest.mark.slow
@pytest.mark.parametrize("stream", [name for name in FAIR if name != "frauds first"])
@pytest.mark.parametrize("labelled", ["two in three", "one in five"])
def test_labels_that_are_missing_at_random_are_fair(stream, labelled):
    shared = reviews.warm(ss.Thresholded(LR()), [])
    reviews.serve(shared, FAIR[stream](), labelled)
    assert shared.counters.withheld == 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_young_and_very_good_model_is_not_held_up(seed):
    model = ss.RandomUnderSampler(LR(), seed=1)
    shared = SharedModel(model, join=Join(2_000, default_label=0))
    reviews.serve(shared, blobs(seed, 20_000, (0.99, 0.01), gap=3.2), "frauds")
    assert shared.counters.learned > 16_000


@pytest.mark.slow
def test_an_outage_of_all_labels_is_not_unfair():
    shared = warm(None, alert_rate=0.1)
    reviews.serve(shared, blobs(1, 500, TENTH), "all")
    for id, (x, _) in enumerate(blobs(2, 2_000, TENTH), 1_000):
        shared.predict(x, id)
    assert (shared.quality().unfair, shared.counters.quarantined) == (None, 0)
