"""What the user gets: the probabilities that are published, stretch by stretch."""

import random
from datetime import timedelta
from statistics import fmean

import pytest

from streamsample.service import Join, SharedModel, load, run
from streamsample.service.join.prior import LatePrior
from tests.service import frauds
from tests.service.frauds import DAY, RECIPE, START, messages, ratios, recipe_model
from tests.service.helpers import Recorder

EXPLICIT = Join(timedelta(days=30))


def replay(stream, join):
    shared, scores = SharedModel(recipe_model(), join=join), []
    run(shared, frauds.history(20_000))
    run(shared, stream, id="id", time="at", scores=scores.append)
    return scores


def assert_true_to_the_rate(ratios):
    assert min(ratios) > 1 / 1.5 and max(ratios) < 1.5


def with_an_outage(rng, day, y):
    """All labels are prompt, but the common class's stop for twelve days."""
    return 32 if 20 < day < 32 and not y else day + 0.01


def spread_over_weeks(rng, day, y):
    return day + rng.random() * (1 if y else 20)


SCENARIOS = {
    "the recipe": (frauds.chargebacks, RECIPE),
    "weekly batches": (frauds.in_batches(7), RECIPE),
    "frauds first": (frauds.frauds_first, EXPLICIT),
    "frauds last": (frauds.frauds_last, EXPLICIT),
    "frauds first, some never": (frauds.some_never(frauds.frauds_first), EXPLICIT),
    "spread, some never": (frauds.some_never(spread_over_weeks), EXPLICIT),
    "an outage, some never": (frauds.some_never(with_an_outage), EXPLICIT),
    "a full join": (frauds.chargebacks, Join(timedelta(days=30), 10_000, default_label=0)),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow
def test_a_warm_model_stays_true_to_the_rate(scenario):
    label_day, join = SCENARIOS[scenario]
    stream, truth = messages(55, label_day)
    assert_true_to_the_rate(ratios(replay(stream, join), truth))


@pytest.mark.slow
def test_a_model_stays_true_to_the_rate_as_traffic_doubles_and_restarts_change_the_mix(checkpoint):
    stream, truth = messages(65, per_day=lambda day: 1_000 if day < 20 else 2_000)
    options = {"id": "id", "time": "at", "join": RECIPE, "checkpoint": checkpoint}
    run(recipe_model(), frauds.history(20_000), checkpoint=checkpoint)
    scores = []
    for start in range(0, len(stream), 20_000):
        model = recipe_model({0: 9, 1: 1} if start >= 60_000 else None)
        run(model, stream[start : start + 20_000], scores=scores.append, **options)
    assert_true_to_the_rate(ratios(scores, truth))


@pytest.mark.slow
def test_a_cold_model_says_so_and_flags_nothing():
    (stream, truth), scores = messages(40), []
    run(recipe_model(), stream, id="id", time="at", join=RECIPE, scores=scores.append)
    assert {(score.ready, score.decision) for score in scores[:30_000]} == {(False, 0)}
    assert all(score.ready for score in scores[31_000:])
    assert_true_to_the_rate(ratios(scores[35_000:], truth))


@pytest.mark.slow
def test_the_end_of_a_run_does_not_teach_the_class_that_is_ahead():
    stream, _ = messages(15, frauds.frauds_first)
    model = run(Recorder(), stream, id="id", time="at", join=EXPLICIT).model
    assert model.counts[1] / model.counts.total() == pytest.approx(frauds.RATE, rel=0.3)


@pytest.mark.slow
def test_a_long_pause_does_not_put_the_quick_class_ahead():
    stream, _ = messages(15, frauds.frauds_first)
    later = [m | {"id": -1 - m["id"], "at": m["at"] + 100 * DAY} for m in stream]
    model = run(Recorder(), stream + later[:9_000], id="id", time="at", join=EXPLICIT).model
    assert model.counts[1] < 15_000 * frauds.RATE * 1.15  # those from before the pause


@pytest.mark.slow
def test_labels_after_the_default_raise_the_mean_and_keep_the_ranking(checkpoint):
    stream, truth = messages(30, lambda rng, day, y: day + 4 * rng.random() if y else None)
    on_time_only = [
        m for m in stream if "y" not in m or m["at"] < START + DAY * (truth[m["id"]][0] + 2)
    ]
    options = {"id": "id", "time": "at", "join": Join(timedelta(days=2), default_label=0)}
    corrected, plain = [], []
    run(recipe_model(), stream, scores=corrected.append, checkpoint=checkpoint, **options)
    run(recipe_model(), on_time_only, scores=plain.append, **options)
    assert fmean(ratios(plain, truth)[2:]) < 0.6
    assert fmean(ratios(corrected, truth)[2:]) == pytest.approx(1, abs=0.2)

    def ranking(scores):
        return [s.id for s in sorted(scores[-240:-20], key=lambda s: s.probabilities[1])]

    assert ranking(corrected) == ranking(plain)
    served = load(checkpoint)
    mean = fmean(served.predict(x).probabilities[1] for x, _ in frauds.history(5_000))
    assert mean == pytest.approx(frauds.RATE, rel=0.3)


def factors(per_window, late_share, windows=40):
    """k at the end of each window, if late labels come one to three windows after the event."""
    rng, prior, due, found = random.Random(0), LatePrior(0, 100, {}), {}, []
    for now in range(100 * windows):
        if now > prior.cohort_end:
            prior.advance(now)
        for _ in range(int(per_window(now) / 100 + rng.random())):
            is_late = rng.random() < late_share(now)
            due.setdefault(now + (rng.randrange(101, 300) if is_late else 100), []).append(now)
        for since in due.pop(now, ()):
            if now - since == 100:
                prior.count_learned(1, since)
            else:
                prior.count_correction(0, 1, since)
        if now % 100 == 99:
            found.append(prior.factors.get(1, 1))
    return found


def test_the_factor_for_late_labels_holds_when_the_traffic_grows_tenfold():
    found = factors(lambda now: 500 if now < 1_000 else 5_000, lambda now: 0.5, windows=20)
    assert found[4:] == pytest.approx([2] * 16, rel=0.1)


def test_the_factor_for_late_labels_follows_a_change_in_the_delays():
    assert factors(lambda now: 500, lambda now: 0.5 if now < 2_000 else 0)[-1] < 1.05


def test_the_factor_for_late_labels_is_steady_with_few_labels_in_a_window():
    found = factors(lambda now: 4, lambda now: 0.5, windows=200)
    assert found[50:] == pytest.approx([2] * 150, rel=0.15)


def test_a_model_that_is_sure_of_half_the_frauds_is_raised_to_nearly_certain():
    prior = LatePrior(0, 1, {"factors": {1: 2.0}})
    raised = [prior.correct({0: 1 - p, 1: p})[1] for p in (0.01, 0.5, 0.7, 0.9, 1.0)]
    assert raised[0] == pytest.approx(0.02)
    assert 0.8 < raised[1] < raised[2] < raised[3] < raised[4] == pytest.approx(1)
