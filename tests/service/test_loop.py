import importlib
import logging
import os
import random
import signal
import subprocess
import sys
import threading
from collections import OrderedDict

import pytest

from streamsample.service import Join, JsonLines, SharedModel, SourceError, load, loop, run
from tests.service.helpers import (
    Recorder,
    as_lines,
    fraud_model,
    payments,
    predictions,
    processes,
    start,
)

EVENTS = payments(500)


def test_the_loop_trains_the_model_as_a_plain_for_loop_would():
    plain = fraud_model()
    for event in EVENTS:
        plain.learn_one({"a": event["a"], "b": event["b"]}, event["y"])
    for scores in (None, lambda score: None):
        assert predictions(run(fraud_model(), EVENTS, scores=scores).model) == predictions(plain)


def test_an_event_is_scored_before_it_is_learned_and_before_the_next_is_read():
    model, seen = Recorder(), []

    def source():
        for i, event in enumerate([{"a": 1, "y": 0}, {"a": 1}, {"a": 1, "y": 1}]):
            assert len(seen) == i
            yield event

    run(model, source(), scores=lambda score: seen.append((score.id, set(score.probabilities))))
    assert seen == [("item 0", set()), ("item 1", {0}), ("item 2", {0})]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["file", "iterable"])
def test_the_loop_saves_every_so_many_events(kind, file, checkpoint):
    file.write_bytes(as_lines(EVENTS))
    saved = []

    def look(score):
        saved.append(load(checkpoint).counters.learned if checkpoint.exists() else 0)

    source = file if kind == "file" else EVENTS
    run(fraud_model(), source, checkpoint=checkpoint, checkpoint_every=70, scores=look)
    assert saved == [i // 70 * 70 for i in range(500)]


def test_a_slow_stream_is_saved_by_the_clock_and_logged(checkpoint, monkeypatch, caplog):
    monkeypatch.setattr(loop, "SAVE_INTERVAL", -1)
    with caplog.at_level(logging.INFO, "streamsample.service"):
        run(Recorder(), EVENTS, checkpoint=checkpoint)
    assert caplog.text.count("So far") > 2
    assert caplog.messages[-1] == "So far: 500 learned"


def test_an_iterable_resumes_if_it_is_the_same_and_is_new_events_if_not(checkpoint):
    whole = predictions(run(fraud_model(), EVENTS).model)
    for part in (EVENTS[:100], [], iter(EVENTS[:300]), EVENTS[300:], EVENTS[300:]):
        result = run(fraud_model(), part, checkpoint=checkpoint)
    assert (result.learned, predictions(result.model)) == (500, whole)
    with pytest.raises(SourceError, match="not clear where"):
        run(fraud_model(), EVENTS[300:400], checkpoint=checkpoint)
    assert run(fraud_model(), EVENTS[300:], checkpoint=checkpoint).learned == 500


def test_lists_that_happen_to_start_and_end_alike_are_all_learned(checkpoint):
    rng = random.Random(0)
    for _ in range(12):
        rows = [{"a": rng.random() < 0.1, "b": rng.random() < 0.1, "y": 0} for _ in range(498)]
        ends = [{"a": False, "b": False, "y": 0}]
        result = run(Recorder(), ends + rows + ends, checkpoint=checkpoint)
    assert result.learned == 6_000


@pytest.mark.parametrize("name", [str, lambda name: name if name == "y" else ord(name)])
def test_the_order_of_its_keys_does_not_make_a_list_another(name, checkpoint):
    for order in (1, -1):
        rows = [{name(key): event[key] for key in list(event)[::order]} for event in EVENTS]
        assert run(Recorder(), rows, checkpoint=checkpoint).learned == 500


def test_a_change_in_the_middle_of_what_was_read_is_noticed(checkpoint):
    run(Recorder(), EVENTS, checkpoint=checkpoint)
    with pytest.raises(SourceError, match="first 500 items are not the same"):
        run(Recorder(), [*EVENTS[:250], EVENTS[0], *EVENTS[251:]], checkpoint=checkpoint)


def test_a_generator_that_reuses_its_dict_loses_nothing_to_the_look_at_its_start(checkpoint):
    def rows(events):
        row = {}
        for event in events:
            row.update(event)
            yield row

    second = EVENTS[:5] + EVENTS[100:200]
    for events in (EVENTS[:100], second):
        result = run(Recorder(), rows(events), checkpoint=checkpoint)
    assert [x | {"y": y} for x, y in result.model.examples] == EVENTS[:100] + second


def test_what_parse_skips_is_counted():
    counters = run(Recorder(), EVENTS, parse=lambda event: event if event["b"] else None).counters
    assert counters.skipped == 500 - counters.learned == sum(not event["b"] for event in EVENTS)


def test_a_row_that_parse_empties_is_not_taken_for_a_blank_one():
    def parse(row):
        return {"id": row.pop("id"), "a": row.pop("cents") / 100, "y": row["y"]}

    rows = [OrderedDict(id=n, cents=n, y=None) for n in range(5)]
    assert run(Recorder(), rows, id="id", parse=parse).counters.waiting == 5


def test_a_source_that_fails_has_its_events_saved(checkpoint):
    def source():
        yield from EVENTS[:123]
        raise ConnectionError

    with pytest.raises(ConnectionError):
        run(Recorder(), source(), checkpoint=checkpoint)
    assert load(checkpoint).counters.learned == 123
    assert len(run(Recorder(), EVENTS, checkpoint=checkpoint).model.examples) == 500


def test_a_sink_that_fails_loses_no_score_and_no_event_is_learned_twice(checkpoint):
    ids = []

    def fragile(score):
        if len(ids) == 130:
            raise OSError
        ids.append(score.id)

    with pytest.raises(OSError), SharedModel(Recorder(), checkpoint) as shared:
        run(shared, EVENTS, checkpoint_every=100, scores=fragile)
    result = run(Recorder(), EVENTS, checkpoint=checkpoint, scores=lambda s: ids.append(s.id))
    assert ids == [f"item {i}" for i in (*range(130), *range(100, 500))]
    assert len(result.model.examples) == 500


def test_each_kind_of_source_keeps_its_own_position(file, checkpoint):
    file.write_bytes(as_lines(EVENTS))
    for source in (file, EVENTS[:7]) * 2:
        result = run(Recorder(), source, checkpoint=checkpoint)
    assert result.learned == 507


def run_until_signalled(file, checkpoint, ready):
    def blocked_source():
        yield from EVENTS
        threading.Event().wait()

    def note(score):
        if len(model.examples) == len(EVENTS):
            ready.set()

    model = Recorder()
    source = JsonLines(file, follow=True) if file else blocked_source()
    run(model, source, checkpoint=checkpoint, scores=note)


@pytest.mark.slow_except("file-15", "iterable-2")
@pytest.mark.skipif(os.name != "posix", reason="Windows cannot send these signals")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("kind", ["file", "iterable"])
def test_a_signal_ends_a_waiting_loop_cleanly(kind, number, file, checkpoint):
    file.write_bytes(as_lines(EVENTS))
    ready = processes.Event()
    child = start(run_until_signalled, file if kind == "file" else None, checkpoint, ready)
    assert ready.wait(60)
    child.join(0.1)  # lets it get to its wait
    os.kill(child.pid, number)
    child.join(30)
    assert child.exitcode == 0
    assert load(checkpoint).counters.learned == 500


def test_ctrl_c_in_mid_stream_loses_nothing_and_the_handlers_are_put_back(checkpoint):
    def interrupt(score):
        if score.id == "item 77":
            signal.raise_signal(signal.SIGINT)

    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    result = run(Recorder(), iter(EVENTS), checkpoint=checkpoint, scores=interrupt)
    assert (result.learned, result.stopped) == (78, True)
    result = run(Recorder(), EVENTS, checkpoint=checkpoint)
    assert (len(result.model.examples), result.stopped) == (500, False)
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (object(), {}, "river classifier"),
        (Recorder(), {"checkpoint_every": 0}, "checkpoint_every"),
        (Recorder(), {"max_rejections": 0}, "max_rejections"),
        (Recorder(), {"label": len}, "goes in parse"),
        (Recorder(), {"scores": []}, "a sink must be"),
        (SharedModel(Recorder()), {"id": "id", "join": Join()}, "to the SharedModel"),
    ],
)
def test_wrong_arguments_to_run_are_named(model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(model, EVENTS, **options)


def test_a_source_that_would_yield_names_is_refused():
    import polars as pl  # not at the top, since child processes import this module

    for source in (EVENTS[0], pl.DataFrame(EVENTS).lazy()):
        with pytest.raises(TypeError, match="must yield events"):
            run(Recorder(), source)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_data_frame_gives_its_rows_but_for_the_empty_ones(library, checkpoint):
    module = importlib.import_module(library)
    rows = [*EVENTS[:9], dict.fromkeys(EVENTS[0]), *EVENTS[9:]]
    frame = module.Table.from_pylist(rows) if library == "pyarrow" else module.DataFrame(rows)
    for _ in range(2):
        result = run(Recorder(), frame, checkpoint=checkpoint)
    assert [x | {"y": y} for x, y in result.model.examples] == EVENTS
    assert result.rejected == 0


@pytest.mark.parametrize("name", ["events.csv", "events.Parquet"])
def test_the_path_of_a_table_gets_one_refusal(name, tmp_path):
    (tmp_path / name).write_text("a,y\n1,0\n")
    with pytest.raises(SourceError, match="read it into a data frame"):
        run(Recorder(), tmp_path / name)


@pytest.mark.slow
def test_the_service_needs_no_kafka_until_it_is_used():
    code = (
        "import sys; sys.modules['confluent_kafka'] = None\n"
        "from streamsample import StreamSampler; from streamsample.service import Kafka, relay\n"
        "config = {'bootstrap.servers': 'unused', 'group.id': 'g'}\n"
        "relay(StreamSampler(), Kafka('a', config), Kafka('b', config))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "'kafka' extra" in done.stderr
