"""An id is decided once."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from river import linear_model

import streamsample as ss
from streamsample.service import Join, Replica, SharedModel, run
from tests import reviews
from tests.streams import blobs

JOINS = {
    "while it waits": (Join(1_000), False),
    "once it is learned": (Join(1_000), True),
    "once it has expired": (Join(120), False),
    "if it was left out": (Join(1_000, max_size=5), False),
}


def budget():
    return ss.Thresholded(linear_model.LogisticRegression(), alert_rate=0.03)


@pytest.mark.slow
def test_retries_of_the_alerts_change_no_score_and_count_once():
    plain, retried = (reviews.warm(budget(), blobs(0, 1_000)) for _ in range(2))
    n_alerts = 0
    for id, (x, _) in enumerate(blobs(1, 3_000)):
        score = retried.predict(x, id)
        assert score == plain.predict(x, id)
        if score.decision:
            n_alerts += 1
            assert [retried.predict(x, id) for _ in range(2)] == [score] * 2
    assert (retried.counters.scored, retried.counters.repeated) == (3_000, 2 * n_alerts)
    assert retried.quality() == plain.quality()
    assert n_alerts == pytest.approx(90, rel=0.2)


@pytest.mark.parametrize("case", JOINS)
def test_the_first_score_comes_again_after_a_restart(case, checkpoint):
    join, is_labelled = JOINS[case]
    events, first = blobs(0, 200, (0.8, 0.2)), []
    with SharedModel(budget(), checkpoint, join=join) as shared:
        for id, (x, y) in enumerate(events):
            first.append(shared.predict(x, id))
            shared.label(id, y) if is_labelled else shared.learn(x, y)
    assert {score.ready for score in first} == {False, True}
    with SharedModel(budget(), checkpoint, join=join) as shared:
        assert [shared.predict({"a": 9.0, "b": 9.0}, id) for id in range(200)] == first


@pytest.mark.parametrize(("has_label", "default"), [(False, None), (True, None), (True, 0)])
def test_a_redelivered_message_writes_its_first_score_again(has_label, default):
    events = enumerate(blobs(1, 300))
    messages = [{"id": id, **x, "y": y if has_label else None} for id, (x, y) in events]
    scores = []
    run(reviews.warm(budget(), blobs(0, 300), default), messages * 2, id="id", scores=scores.append)
    assert scores[:300] == scores[300:]


def test_an_event_that_was_not_scored_at_first_is_decided_once_too():
    shared = reviews.warm(budget(), blobs(0, 300))
    run(shared, [{"id": id, **x} for id, (x, _) in enumerate(blobs(1, 100))], id="id")
    for id in (50, 3, 99):
        assert shared.predict({"a": 1.0, "b": 0.0}, id) == shared.predict({"a": 5.0, "b": 0.0}, id)


def test_scores_are_forgotten_with_their_ids(checkpoint):
    with SharedModel(budget(), checkpoint, join=Join(50)) as shared:
        for id in range(2_000):
            shared.predict({"a": float(np.sin(id))}, id)
    with closing(sqlite3.connect(checkpoint)) as database:
        [(n_blocks,)] = database.execute("SELECT count(*) FROM scores")
    assert 100 / 16 < n_blocks < 140 / 16


def test_a_replica_gives_a_retry_the_first_score_even_from_a_newer_save(checkpoint):
    with SharedModel(budget(), checkpoint) as learner:
        run(learner, blobs(0, 300))
        replica = Replica(checkpoint, check_every=0)
        first = replica.predict({"a": 3.0}, "p")
        run(learner, blobs(1, 300))
        assert replica.predict({"a": 3.0}, "p") == first
        assert replica.predict({"a": 3.0}, "q").probabilities != first.probabilities
