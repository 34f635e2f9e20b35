import json
import random
import time
from datetime import timedelta
from itertools import chain, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsample.service import BadEvent, CheckpointError, Correction, Join, SharedModel, load, run
from streamsample.service.join import tables
from tests.service.helpers import Recorder, event, fraud_model, joined, label

arrivals = st.lists(
    st.tuples(st.integers(0, 25), st.sampled_from([None, None, 0, 1])), min_size=9, max_size=90
)


def as_messages(arrivals):
    return [event(i) if y is None else label(i, y) for i, y in arrivals]


@given(arrivals)
def test_each_id_is_learned_once_or_still_held_with_one_of_its_labels(arrivals):
    examples, counters = joined(as_messages(arrivals))
    events = {i for i, y in arrivals if y is None}
    labelled = {i for i, y in arrivals if y is not None}
    assert len(dict(examples)) == len(examples) == len(events & labelled) - counters.held
    assert set(examples) <= set(arrivals)
    assert counters.waiting - counters.held == len(events ^ labelled)
    extra = len(arrivals) - len(events) - len(labelled)
    assert counters.repeated + counters.corrections == extra


@given(st.lists(st.integers(0, 9) | st.none()), st.integers(1, 6))
def test_with_a_default_label_each_event_is_learned_in_order_at_one_age(delays, max_age):
    messages = []
    for now in range(len(delays)):
        messages.append(event(now))
        messages += [label(i) for i, delay in enumerate(delays) if delay == now - i]
    examples, _ = joined(messages, join=Join(max_age, default_label=0))
    in_time = [int(delay is not None and delay <= max_age) for delay in delays]
    assert examples == list(enumerate(in_time))[: -max_age - 1]


@given(
    st.lists(st.integers(0, 199), unique=True, min_size=20), st.integers(1, 30), st.integers(1, 9)
)
def test_every_message_is_accounted_for_within_the_bounds(numbers, max_age, max_size):
    messages = [label(n // 2) if n % 2 else event(n // 2) for n in numbers]
    _, c = joined(messages, join=Join(max_age, max_size))
    dropped = c.late_labels + c.expired_events + c.expired_labels + c.overflowed
    assert 2 * c.learned + c.waiting + c.held + dropped == len(messages)
    assert c.waiting <= 2 * max_size  # so many events, and so many labels


@pytest.mark.slow
@pytest.mark.parametrize("default", [None, 0])
@pytest.mark.parametrize("seed", range(3))
def test_restarts_and_the_disk_change_nothing(seed, default, checkpoint, monkeypatch):
    rng, timed = random.Random(seed), []
    for i in range(1_500):
        timed += [(i + rng.choice([0, 0, 300]), event(i)) for _ in range(rng.choice([1, 1, 2]))]
        delays = [rng.expovariate(rng.choice([0.2, 0.002])) - 3 for _ in range(rng.randrange(3))]
        timed += [(i + delay, label(i, rng.randrange(2))) for delay in delays]
    timed.sort(key=lambda pair: pair[0])
    messages = [m | {"at": 1e9 + at + (rng.random() < 0.01) * 1e6} for at, m in timed]
    join = Join(timedelta(seconds=60), max_size=[None, 30, None][seed], default_label=default)

    def learned(shared):
        result = run(shared, iter(messages), id="id", time="at")
        return [(x["n"], y) for x, y in result.model.examples], result.counters

    in_memory = learned(SharedModel(Recorder(), join=join))
    for end in (1, 2, *range(100, len(messages), 170), None):
        options = {"join": join, "checkpoint": checkpoint, "checkpoint_every": 50}
        restarted = joined(iter(messages[:end]), time="at", **options)
    assert restarted == in_memory
    monkeypatch.setattr(tables, "MOST_UNSAVED_BYTES", 0)
    assert learned(SharedModel(Recorder(), join=join)) == in_memory


@pytest.mark.slow
def test_memory_does_not_grow_with_the_waiting_events(monkeypatch):
    import tracemalloc

    monkeypatch.setattr(tables, "MOST_UNSAVED_BYTES", 500_000)
    shared = SharedModel(Recorder())
    tracemalloc.start()
    for n in range(3_000):
        shared.predict({"n": n, "text": "x" * 5_000}, id=n)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3_000_000
    for n in range(3_000):
        shared.label(n, 0)
    assert [x["n"] for x, _ in shared.model.examples] == list(range(3_000))


@pytest.mark.slow
def test_old_ids_leave_the_disk(checkpoint):
    join, sizes = Join(100, default_label=0), []
    for start in range(0, 40_000, 10_000):
        events = map(event, range(start, start + 10_000))
        run(fraud_model(), events, id="id", join=join, checkpoint=checkpoint, checkpoint_every=500)
        sizes.append(checkpoint.stat().st_size)
    assert sizes[-1] <= 1.2 * sizes[0]


@pytest.mark.parametrize("default", [None, 0])
def test_when_all_labels_come_promptly_so_does_the_learning(default):
    shared = SharedModel(Recorder(), join=Join(default_label=default))
    for n in range(500):
        shared.predict({"n": n}, id=n)
        shared.label(n, int(n % 50 == 49))
        assert shared.counters.learned == n + 1 or (default == 0 and n < 49)  # no rare one yet


@pytest.mark.slow
def test_events_that_never_get_a_label_do_not_hold_up_the_rest():
    rng, shared, lags = random.Random(0), SharedModel(Recorder()), []
    for n in range(6_000):
        shared.predict({"n": n}, id=n)
        if n >= 5 and rng.random() < 0.3:
            shared.label(n - 5, int(rng.random() < 0.1))
        if n == 3_000:
            shared.label(0, 1)  # one straggler
        lags.append(shared.counters.held)
    assert max(lags) < 80


@pytest.mark.slow_except("None")
@pytest.mark.parametrize("default", [None, 0])
def test_a_few_missing_labels_and_a_typo_do_not_hold_up_the_learning(default):
    shared = SharedModel(Recorder(), join=Join(default_label=default))
    for n in range(1_000):
        shared.predict({"n": n}, id=n)
        if n % 300 != 5:
            shared.label(n, "typo" if n == 200 else int(n % 20 == 0))
    assert shared.counters.learned == 996


def test_with_a_default_a_few_labels_of_that_class_do_not_let_the_other_ahead():
    labelled = [
        [event(n), label(n, n % 20 // 10)] if n % 10 == 9 else [event(n)] for n in range(999)
    ]
    examples, _ = joined(chain(*labelled), join=Join(500, default_label=0))
    assert max(abs(place - n) for place, (n, _) in enumerate(examples)) < 10


@pytest.mark.parametrize("some_are_known_at_once", [False, True])
def test_events_that_come_as_the_default_class_wait_for_a_correction(some_are_known_at_once):
    messages = []
    for n in range(2_000):
        messages.append(event(n, y=int(some_are_known_at_once and n % 100 == 3)))
        if n % 10 == 0 and n >= 30:
            messages.append(label(n - 30))
    examples, _ = joined(messages, join=Join(50, default_label=0))
    first_in_time = 31 if some_are_known_at_once else 0  # the first correction ends the hurry
    assert all(y for n, y in examples[first_in_time:] if n % 10 == 0)
    assert len(examples) == 1_949


def test_a_run_that_ends_with_most_labels_held_says_so(checkpoint, caplog):
    labels = [label(n, n % 2) for n in range(1, 100)]
    joined([*map(event, range(100)), *labels], checkpoint=checkpoint)
    assert "99 labelled events have not been learned" in caplog.text


@pytest.mark.slow
def test_few_events_are_given_up_on_whose_label_is_only_slow():
    rng = random.Random(0)
    timed = [(n, event(n)) for n in range(5_000)]
    timed += [(n + rng.expovariate(0.01), label(n, n % 2)) for n in range(5_000)]
    order = [n for n, _ in joined(m for _, m in sorted(timed, key=lambda pair: pair[0]))[0]]
    assert sum(n < before for before, n in pairwise(order)) < 25


def test_a_label_that_was_given_up_on_is_learned_when_it_comes():
    messages = [event(0), *(m for n in range(1, 9) for m in (event(n), label(n, n % 2))), label(0)]
    assert [n for n, _ in joined(iter(messages))[0]] == [*range(1, 9), 0]


def test_no_event_is_learned_before_min_age():
    messages = [m for n in range(9) for m in (event(n), label(n, 0))]
    messages.insert(6, label(0, 1))
    examples, _ = joined(messages, join=Join(9, min_age=3))
    assert examples == [(0, 1), *((n, 0) for n in range(1, 6))]


def test_a_backfill_of_events_and_then_most_of_their_labels_is_learned():
    labels = [label(n, int(n % 10 == 5)) for n in range(1_000) if n % 7]
    examples, _ = joined([*map(event, range(1_000)), *labels])
    assert examples == [(m["id"], m["y"]) for m in labels]


def test_what_expires_is_counted():
    examples, counters = joined([label(9), *map(event, range(4))], join=Join(max_age=2))
    assert (examples, counters.expired_labels, counters.expired_events) == ([], 1, 1)


def test_corrections_are_reported_as_in_time_or_too_late(tmp_path):
    messages = [event(0), event(1), label(0), label(0, "0"), event(2), event(3), event(4)]
    messages += [label(1, 0), label(1), label(1), label(0)]
    sink = tmp_path / "corrections.jsonl"
    join = Join(max_age=2, default_label="0")
    examples, counters = joined(messages, join=join, classes=[0, 1], corrections=sink)
    assert examples == [(0, 0), (1, 0)]
    assert [json.loads(line) for line in sink.read_text().splitlines()] == [
        {"id": 0, "old": 1, "new": 0, "in_time": True},
        {"id": 1, "old": 0, "new": 1, "in_time": False},
        {"id": 0, "old": 0, "new": 1, "in_time": False},
    ]
    assert (counters.corrections, counters.late_labels, counters.repeated) == (3, 3, 1)


def test_a_shared_model_returns_the_correction():
    shared = SharedModel(Recorder())
    shared.predict({"n": 0}, id="a")
    assert [shared.label("a", y) for y in (0, 0, 1)] == [None, None, Correction("a", 0, 1, False)]


def test_a_label_finds_its_event_for_long_after_a_repeat_would_not(checkpoint):
    options = {"join": Join(100, default_label=0), "checkpoint": checkpoint, "checkpoint_every": 50}
    joined(map(event, range(1_300)), **options)
    _, counters = joined([label(50), label(150), event(1_050), event(1_150)], **options)
    assert (counters.corrections, counters.repeated) == (1, 1)


@pytest.mark.slow
def test_a_full_join_keeps_an_even_sample(caplog):
    examples, counters = joined(map(event, range(20_000)), join=Join(2_000, 200, default_label=0))
    assert counters.learned + counters.waiting + counters.overflowed == 20_000
    assert counters.waiting <= 200
    stretches = [
        sum(start <= n < start + 500 for n, _ in examples) for start in range(10_000, 18_000, 500)
    ]
    assert min(stretches) > 25
    assert caplog.text.count("join is full") == 1


def test_a_join_full_of_events_that_were_given_up_on_goes_on_learning():
    messages = [m for n in range(3_000) for m in (event(n), label(n, n // 2 % 2))[: 1 + n % 2]]
    assert joined(messages, join=Join(max_size=100))[1].learned > 1_400


def test_an_event_without_a_time_ages_by_the_wall_clock():
    shared = SharedModel(Recorder(), join=Join(timedelta(milliseconds=1), default_label=0))
    shared.predict({"n": 0}, id=0)
    time.sleep(0.03)
    shared.predict({"n": 1}, id=1)
    assert shared.model.examples == [({"n": 0}, 0)]


@pytest.fixture
def wall_clock(monkeypatch):
    now = [1.7e9]
    monkeypatch.setattr("streamsample.service.join.clock.wall_clock", lambda: now[0])
    return now


def test_labels_that_came_while_the_service_was_down_count(wall_clock, checkpoint):
    options = {"join": Join(timedelta(days=1), default_label=0), "checkpoint": checkpoint}
    before = [*map(event, range(100))]
    joined(before, **options)
    wall_clock[0] += 2 * 86_400
    backlog = [m for n in range(100) for m in (event(100 + n), label(n))[: 1 + (n % 2)]]
    examples, counters = joined(before + backlog, **options)
    assert (examples, counters.waiting) == ([(n, n % 2) for n in range(100)], 100)


def test_a_source_that_never_runs_dry_does_not_stop_the_wall_clock(wall_clock, checkpoint):
    def each_hour(numbers):
        for n in numbers:
            wall_clock[0] += 3_600
            yield event(n)
        raise ConnectionError

    options = {"join": Join(timedelta(days=1), default_label=0), "checkpoint": checkpoint}
    for numbers in (range(10), range(10, 110)):
        with pytest.raises(ConnectionError):
            joined(each_hour(numbers), **options)
        wall_clock[0] += 2 * 86_400
    assert load(checkpoint).counters.waiting == 25


def test_ids_match_across_types_and_must_be_there():
    messages = [event(1), label("1"), event(2), label(2.0), {"n": 3}, label([4]), label(True)]
    examples, counters = joined(messages)
    assert (examples, counters.rejected) == ([(1, 1), (2, 1)], 3)


def test_an_event_that_brings_its_label_is_learned_once():
    assert joined([event(0, y=1), event(0, y=1), label(0)])[0] == [(0, 1)]


@pytest.mark.parametrize("fields", [{"n": None}, {"n": float("nan")}, {"why": "stolen", "days": 3}])
@pytest.mark.parametrize("order", [1, -1])
def test_other_fields_of_a_label_are_not_features(order, fields):
    pair = [event(1, y=None), label(1, **fields)][::order]
    assert joined([event(0), label(0, 0), *pair])[0] == [(0, 0), (1, 1)]


def test_a_label_with_a_new_id_and_few_of_the_features_is_named_and_waits():
    def whole(n):
        return event(n, b=0, c=0, d=0)

    messages = [m for n in range(50) for m in (whole(n), label(n, n % 2))]
    letters, odd = [], label(50, n=50, b=0, e=0)
    examples, counters = joined([*messages, odd, whole(50)], dead_letters=letters.append)
    assert [letter.event for letter in letters] == [odd]
    assert "of the 4 usual features it has only {'n', 'b'}" in letters[0].reason
    assert (examples[-1], counters.learned, counters.rejected) == ((50, 1), 51, 1)


def test_labels_with_a_feature_for_events_from_before_the_start_do_not_stop_the_run(checkpoint):
    run(Recorder(), [({"n": 0, "m": 0}, 0)] * 30, checkpoint=checkpoint)
    labels = [label(n, n=0) for n in range(1_500)]
    assert joined(labels, join=Join(default_label=0), checkpoint=checkpoint)[1].waiting == 1_500


def test_a_label_with_other_fields_is_no_event_after_a_warm_up_or_long_after_its_event(checkpoint):
    run(Recorder(), [({"n": 0, "m": 0}, 0)] * 30, checkpoint=checkpoint)
    messages = [label("old", code=4837), *(event(n, m=0) for n in range(50))]
    messages += [label(0, code=4837), label(1, n=1)]
    examples, counters = joined(messages, join=Join(10, default_label=0), checkpoint=checkpoint)
    assert (counters.corrections, counters.waiting, sum(y for _, y in examples)) == (2, 11, 0)


def test_a_whole_event_with_a_new_feature_is_still_an_event():
    assert joined([event(0), label(0, 0), event(1, y=1, more=2)])[0] == [(0, 0), (1, 1)]


def test_a_bad_label_leaves_the_event_waiting_for_a_good_one():
    assert joined([event(0), label(0, "maybe"), label(0)], classes=[0, 1])[0] == [(0, 1)]


def test_an_event_that_cannot_wait_on_disk_is_refused():
    assert joined([event(0, callback=lambda: None)])[1].rejected == 1


def test_both_sides_and_the_finished_ids_survive_a_restart(checkpoint):
    joined([event(2), label(2), event(0), label(1)], checkpoint=checkpoint)
    examples, _ = joined([label(0), event(1), event(2, y=1)], checkpoint=checkpoint)
    assert examples == [(2, 1), (0, 1), (1, 1)]
    with pytest.raises(CheckpointError, match="number of events"):
        joined([], checkpoint=checkpoint, join=Join(timedelta(days=1)))


def test_wrong_settings_are_refused_at_once():
    ages = [{"max_age": age} for age in (0, 1.5, timedelta())]
    for settings in (*ages, {"max_size": 0}, {"min_age": timedelta(1)}, {"min_age": 10**6}):
        with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
            Join(**settings)
    with pytest.raises(BadEvent, match="'no'"):
        SharedModel(fraud_model(), join=Join(default_label="no"))
    with pytest.raises(ValueError, match="need id"):
        run(Recorder(), [], join=Join())
