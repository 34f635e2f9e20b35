import random
import time
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsample.service import BadEvent, Join, SharedModel, TooManyRejections, run
from streamsample.service.times import seconds
from tests.service.helpers import Recorder, event, joined, label

MARCH = 1_709_251_200
HOUR = {"time": "at", "join": Join(timedelta(hours=1), default_label=0)}


@pytest.mark.parametrize(
    "spelling",
    [
        *(MARCH * unit for unit in (1, 1.0, 10**3, 10**6, 10**9)),
        *(str(MARCH * unit) for unit in (1, 1.0, 10**3)),
        *("2024-03-01", "2024/03/01", "2024/3/1", "20240301", "1 March 2024", "Mar 1, 2024"),
        *("2024-03-01T01:00:00+01:00", "2024/03/01 00:00:00", " 2024-03-01 00:00:00 UTC"),
        *("Fri, 01 Mar 2024 00:00:00 GMT", "Thu, 29 Feb 2024 19:00:00 -0500"),
        *("2024-03-01 03:00:00 UTC+03:00", "2024-03-01 03:00 GMT+3", "2024-03-01 05:30 UTC+0530"),
        *("2024-03-01 03:00:00 MSK+03:00", "Feb 29 2024 7:00 PM EST-0500", "0:00 Mar-01-2024"),
        *("03:00 1 Mar 2024 UTC+3", "Mar 1 2024 3 AM  UTC+3", "20240301T030000 GMT+3"),
        "Thu Feb 29 2024 19:00:00 GMT-0500 (EST)",
        "Thu Feb 29 2024 19:00:00 GMT-0500 (Eastern Standard Time)",
        *(date(2024, 3, 1), datetime(2024, 3, 1), datetime(2024, 3, 1, tzinfo=UTC)),
        *(np.datetime64("2024-03-01", "ns"), np.int64(MARCH)),
    ],
    ids=repr,
)
def test_each_spelling_of_a_time_gives_the_same_moment(spelling):
    assert seconds(spelling) == MARCH


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [
        ("01/03/2024", "either way round"),
        ("Fri 01/03/2024", "either way round"),
        ("10:00 01/03/2024", "either way round"),
        ("01 03 2024 10 00", "cannot be read"),
        ("1.3.24 10:00", "either way round"),
        ("March 2024", "needs a year, a month and a day"),
        ("10:30", "needs a year"),
        ("2024-03-01 10:00 IST", "zone IST is ambiguous"),
        ("soon", "cannot be read"),
        (True, "not a number, a date or text"),
        *((n, "not between 1970") for n in (-1, 4e9, 202403011200, 20240301120000, float("inf"))),
    ],
)
def test_a_time_that_is_unclear_is_refused_with_the_cause(spelling, cause):
    with pytest.raises(BadEvent, match=cause):
        seconds(spelling)


@pytest.mark.parametrize("number", [20240101, 45352, 45352.75])
def test_a_number_like_a_date_is_refused_unless_the_stream_has_counted_up_to_it(number):
    letters = []
    joined([event(0, at=number)], **HOUR, dead_letters=letters.append)
    assert "could be a date" in letters[0].reason
    assert joined([event(0, at=5), event(1, at=number)], **HOUR)[1].rejected == 0


def test_an_event_needs_its_time():
    letters = []
    joined([event(0, when=5)], **HOUR, dead_letters=letters.append)
    assert [letter.reason for letter in letters] == ["no time in field 'at'"]


def each_minute(numbers, start=MARCH):
    """Every tenth event is reported after half an hour."""
    for n in numbers:
        yield event(n, at=start + 60 * n)
        if n - 30 in numbers and n % 10 == 0:
            yield label(n - 30, at=start + 60 * n)


def truth(count):
    return [(n, int(n % 10 == 0)) for n in range(count)]


@pytest.mark.parametrize("start", [0, MARCH])
def test_a_waiting_event_ages_by_the_events_own_times(start):
    assert joined(each_minute(range(100), start), **HOUR)[0] == truth(39)


@pytest.mark.slow
@given(st.sampled_from([0, 1, 2, 3]) | st.integers(0, 250), st.sampled_from([3_000, 1e6, None]))
def test_one_time_that_is_ahead_neither_stops_nor_races_the_clock(index, ahead):
    messages = list(each_minute(range(300)))
    messages[index]["at"] = messages[index]["at"] + ahead if ahead else time.time()
    examples, _ = joined(messages, **HOUR)
    assert examples == truth(len(examples))
    assert 229 <= len(examples) <= 239  # that event is given the time of the tenth after it


@pytest.mark.slow
@given(st.integers(1, 250))
def test_one_time_that_is_behind_is_harmless(index):
    messages = list(each_minute(range(300)))
    messages[index]["at"] = 0
    assert joined(messages, **HOUR)[0] == truth(239)


@pytest.mark.parametrize("calls", [1, 40])
def test_a_clock_that_the_wall_clock_has_set_goes_back_for_a_backfill(calls, caplog):
    shared = SharedModel(Recorder(), join=HOUR["join"])
    for n in range(calls):
        shared.predict({"n": -1}, id=f"smoke {n}")
    examples = run(shared, each_minute(range(300)), id="id", time="at").model.examples
    assert [(x["n"], y) for x, y in examples[calls:]] == truth(239)
    assert "goes back" in caplog.text


@pytest.mark.parametrize("count", [3, 9])
def test_a_few_times_of_today_in_a_backfill_are_harmless(count):
    messages = list(each_minute(range(400)))
    for message in [m for m in messages if "n" in m][100 : 100 + count]:
        message["at"] = time.time()
    assert joined(messages, **HOUR)[0] == truth(339)


@pytest.mark.slow
@pytest.mark.parametrize("ahead", [lambda rng: 8 * 3_600, lambda rng: rng.uniform(1e4, 1e7)])
def test_labels_count_though_a_tenth_of_the_times_are_ahead(ahead):
    rng = random.Random(0)
    messages = [
        m | {"at": m["at"] + ahead(rng) * (rng.random() < 0.1)} for m in each_minute(range(5_000))
    ]
    examples, _ = joined(messages, **HOUR)
    assert len(examples) > 4_900
    assert examples == truth(len(examples))


@pytest.mark.slow
@pytest.mark.parametrize("behind", [1_800, 8 * 3_600, 10**9])
@pytest.mark.parametrize("share", [0.1, 0.33])
def test_times_that_are_behind_neither_stop_the_clock_nor_end_a_wait_early(share, behind):
    rng = random.Random(0)
    messages = list(each_minute(range(3_000)))
    for message in messages[20:]:
        message["at"] -= behind * ("n" in message and rng.random() < share)
    examples, _ = joined(messages, **HOUR)
    assert len(examples) > 2_900
    assert examples == truth(len(examples))


def test_a_clock_that_many_wrong_times_have_moved_goes_back():
    messages = list(each_minute(range(400)))
    for message in messages[100:115]:
        message["at"] += 10**7
    assert joined(messages, **HOUR)[0][130:] == truth(339)[130:]


@pytest.mark.slow_except("-400-")
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("count", [400, 4_000])
@pytest.mark.parametrize("default", [0, None])
def test_all_the_events_and_then_all_their_labels_are_refused(count, order, default, checkpoint):
    messages = [m for m in each_minute(range(count)) if "n" in m]
    messages += [m for m in each_minute(range(count)) if "y" in m][::order]
    join = Join(timedelta(hours=1), default_label=default)
    with pytest.raises(TooManyRejections, match="Sort the events and the labels together"):
        joined(messages, time="at", join=join, checkpoint=checkpoint)
    assert not checkpoint.exists()


@pytest.mark.parametrize("options", [HOUR, {"join": Join(60, default_label=0)}])
def test_undated_labels_after_all_events_are_refused_also_after_a_warm_up(options):
    warm_up = [event(-n, at=MARCH, y=n % 2) for n in range(1, 500)]
    events = [event(n, at=MARCH + 60 * n) for n in range(600)]
    with pytest.raises(TooManyRejections, match="Sort the events"):
        joined([*warm_up, *events, *map(label, range(599, 0, -10))], **options)


@pytest.mark.slow
def test_labels_that_are_mostly_late_and_carry_their_events_time_are_not_refused():
    messages = []
    for n in range(3_000):
        messages.append(event(n, at=MARCH + 60 * n))
        if n % 5 == 0:
            old = n - (30 if n % 15 == 0 else 90)
            messages.append(label(old, at=MARCH + 60 * old))
    assert joined(messages, **HOUR)[1].late_labels > 300


def test_the_clock_does_not_go_back_for_some_old_events_in_a_live_stream():
    live, old = list(each_minute(range(300))), each_minute(range(-100, -50), MARCH - 10**7)
    examples, _ = joined([*live[:200], *old, *live[200:]], **HOUR)
    assert [(n, y) for n, y in examples if n >= 0] == truth(239)


def test_a_real_pause_moves_the_clock_and_the_events_after_it_wait_in_full():
    later = list(each_minute(range(100, 200), MARCH + 10**7))
    assert len(joined([*each_minute(range(100)), *later[:10]], **HOUR)[0]) == 100
    assert joined([*each_minute(range(100)), *later], **HOUR)[0][100:] == truth(139)[100:]


def test_events_further_apart_than_max_age_are_learned():
    assert len(joined([event(n, at=MARCH + 86_400 * n) for n in range(20)], **HOUR)[0]) >= 17


@pytest.mark.parametrize("index", [0, 40])
def test_a_label_with_no_time_does_not_move_a_replay_to_the_present(index):
    messages = list(each_minute(range(200)))
    messages[index:index] = [label(n) for n in (41, 42, 43)]
    examples, _ = joined(messages, **HOUR)
    assert examples == [(n, y or n in (41, 42, 43)) for n, y in truth(139)]
