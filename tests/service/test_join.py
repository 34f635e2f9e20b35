import time
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsample.service import BadEvent, CheckpointError, Join, SharedModel, run
from tests.service.helpers import Recorder, fraud_model


def joined(messages, **options):
    result = run(Recorder(), messages, id="id", **options)
    return [(x["n"], y) for x, y in result.model.examples], result.counters


def event(id, **fields):
    return {"id": id, "n": id, **fields}


def label(id, y=1, **fields):
    return {"id": id, "y": y, **fields}


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from([None, None, 0, 1]))))
def test_each_id_is_learned_once_with_its_first_label_in_any_order(arrivals):
    examples, counters = joined([event(i) if y is None else label(i, y) for i, y in arrivals])
    events = {i for i, y in arrivals if y is None}
    first_labels = {i: y for i, y in reversed(arrivals) if y is not None}
    assert sorted(examples) == sorted((i, y) for i, y in first_labels.items() if i in events)
    assert counters.waiting == len(events ^ first_labels.keys())
    assert counters.repeated == len(arrivals) - len(events) - len(first_labels)


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans())), st.integers(1, 9), st.integers(1, 9))
def test_every_message_is_accounted_for_within_the_bounds(arrivals, max_age, max_size):
    messages = [label(i) if is_label else event(i) for i, is_label in arrivals]
    _, c = joined(messages, join=Join(max_age, max_size))
    dropped = c.repeated + c.late_labels + c.expired_events + c.expired_labels + c.overflowed
    assert 2 * c.learned + c.waiting + dropped == len(messages)
    assert c.waiting <= max_size


def test_age_in_events_and_the_default_label():
    messages = [event(0), event(1), event(2), label(0), event(3), event(4), label(1)]
    examples, counters = joined(messages, join=Join(max_age=2, default_label="0"), classes=[0, 1])
    assert examples == [(0, 1), (1, 0)]
    assert (counters.defaulted, counters.late_labels, counters.waiting) == (1, 1, 3)


def test_what_expires_is_counted():
    examples, counters = joined([label(9), *map(event, range(4))], join=Join(max_age=2))
    assert (examples, counters.expired_labels, counters.expired_events) == ([], 1, 1)


def test_a_full_join_gives_no_default_label(caplog):
    examples, counters = joined(map(event, range(9)), join=Join(max_size=3, default_label=0))
    assert (examples, counters.overflowed) == ([], 6)
    assert caplog.text.count("join is full") == 1


def test_age_by_the_events_own_time():
    messages = [
        event(0, at="2024-01-01T00:00:00Z"),
        event(1, at="2024-01-01T01:30:00+01:00"),
        event(2, at=1_704_067_200_000),  # milliseconds
        label(1, at=1_704_067_200 + 3_601),
    ]
    examples, counters = joined(messages, time="at", join=Join(timedelta(hours=1), default_label=0))
    assert (examples, counters.rejected) == ([(0, 0), (1, 1)], 1)


def test_a_label_with_no_time_does_not_move_a_replay_to_the_present():
    messages = [event(0, at=100), event(1, at=101), label(0), label(1)]
    examples, _ = joined(messages, time="at", join=Join(timedelta(hours=1), default_label=0))
    assert examples == [(0, 1), (1, 1)]


def test_a_label_with_no_time_may_be_the_very_first_message():
    join = Join(timedelta(hours=1), default_label=0)
    messages = [label(0), event(0, at="2024-01-01"), event(1, at="2024-01-02")]
    assert joined(messages, time="at", join=join)[0] == [(0, 1)]


def test_an_event_needs_its_time():
    letters = []
    joined([event(0, at=5)], time="when", join=Join(timedelta(1)), dead_letters=letters.append)
    assert [letter.reason for letter in letters] == ["no time in field 'when'"]


def test_an_early_label_with_null_features_waits_for_its_event():
    assert joined([label(0, n=None), event(0, y=None)])[0] == [(0, 1)]


def test_age_by_the_wall_clock():
    shared = SharedModel(Recorder(), join=Join(timedelta(milliseconds=1), default_label=0))
    shared.predict({"n": 0}, id=0)
    time.sleep(0.03)
    shared.predict({"n": 1}, id=1)
    assert shared.model.examples == [({"n": 0}, 0)]


def test_ids_match_across_types_and_must_be_there():
    messages = [event(1), label("1"), event(2), label(2.0), {"n": 3}, label([4]), label(True)]
    examples, counters = joined(messages)
    assert (examples, counters.rejected) == ([(1, 1), (2, 1)], 3)


def test_an_event_that_brings_its_label_is_learned_once():
    assert joined([event(0, y=1), event(0, y=1), label(0)])[0] == [(0, 1)]


def test_other_fields_of_a_late_label_are_not_features():
    assert joined([event(0), label(0, reason="stolen card")])[0] == [(0, 1)]


def test_a_bad_label_leaves_the_event_waiting_for_a_good_one():
    assert joined([event(0), label(0, "maybe"), label(0)], classes=[0, 1])[0] == [(0, 1)]


def test_both_sides_and_the_finished_ids_survive_a_restart(checkpoint):
    joined([event(0), label(1), event(2), label(2)], checkpoint=checkpoint)
    examples, _ = joined([label(0), event(1), event(2, y=1)], checkpoint=checkpoint)
    assert examples == [(2, 1), (0, 1), (1, 1)]
    with pytest.raises(CheckpointError, match="number of events"):
        joined([], checkpoint=checkpoint, join=Join(timedelta(days=1)))


def test_wrong_settings_are_refused_at_once():
    for settings in ({"max_age": 0}, {"max_age": 1.5}, {"max_age": timedelta()}, {"max_size": 0}):
        with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
            Join(**settings)
    with pytest.raises(BadEvent, match="'no'"):
        SharedModel(fraud_model(), join=Join(default_label="no"))
    with pytest.raises(ValueError, match="need id"):
        run(Recorder(), [], join=Join())
