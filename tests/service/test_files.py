import codecs
import gzip
import json
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from river import compose

from streamsample.service import (
    JsonLines,
    SharedModel,
    SourceError,
    TooManyRejections,
    run,
)
from streamsample.service.events import MAX_BYTES
from streamsample.service.io import jsonl
from tests.service.helpers import (
    Recorder,
    as_lines,
    fraud_model,
    payments,
    predictions,
    start,
    wait_until,
)

EVENTS = payments(60)
EXAMPLES = [({"a": e["a"], "b": e["b"]}, e["y"]) for e in EVENTS]
CLEAN = as_lines(EVENTS)

FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "cr": CLEAN.replace(b"\n", b"\r"),
    "bom": codecs.BOM_UTF8 + CLEAN,
    "bom on a blank line": codecs.BOM_UTF8 + b"\r\n" + CLEAN,
    "joined to a file with only a bom": codecs.BOM_UTF8 * 2 + CLEAN,
    "joined files with boms": CLEAN.replace(b"{", codecs.BOM_UTF8 + b"{"),
    "blank lines": b"\n" + CLEAN.replace(b"\n", b"\n\n \t\r\n"),
    "no last newline": CLEAN.rstrip(),
}


@pytest.mark.slow_except("-100")
@pytest.mark.parametrize("block", [7, 100, jsonl.BLOCK])
@pytest.mark.parametrize("form", FORMS)
def test_ordinary_files_read_like_a_clean_one(form, block, file, checkpoint, monkeypatch):
    monkeypatch.setattr(jsonl, "BLOCK", block)
    file.write_bytes(FORMS[form])
    for _ in range(2):
        result = run(Recorder(), JsonLines(file), checkpoint=checkpoint)
        assert (result.model.examples, result.rejected) == (EXAMPLES, 0)


@pytest.mark.parametrize(
    "data",
    [*(CLEAN.decode().encode(name) for name in ("utf-16", "utf-16-le")), gzip.compress(CLEAN)],
    ids=["utf-16", "utf-16 with no bom", "gzip"],
)
def test_a_file_that_is_not_utf8_stops_the_run_and_says_so(data, file):
    file.write_bytes(data)
    with pytest.raises((SourceError, TooManyRejections), match="UTF-8"):
        run(Recorder(), file, max_rejections=50)


def test_an_open_file_is_an_iterable(file):
    file.write_bytes(gzip.compress(CLEAN))
    with gzip.open(file) as lines:
        assert run(Recorder(), lines).model.examples == EXAMPLES


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_positions_are_line_numbers_across_restarts(ending, file, checkpoint):
    letters, lines = [], [b"", b"bad", b'{"a": 1, "y": 0}']
    for copies in (1, 2):
        file.write_bytes(ending.join(lines * copies))
        run(Recorder(), file, checkpoint=checkpoint, dead_letters=letters.append)
    assert [letter.position for letter in letters] == [f"{file}:2", f"{file}:5"]


def test_a_huge_line_is_stepped_over_without_being_held(file, checkpoint):
    file.write_bytes(CLEAN + b"x" * (20 * MAX_BYTES) + b"\n" + CLEAN)
    tracemalloc.start()
    run(Recorder(), file, checkpoint=checkpoint)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * MAX_BYTES
    result = run(Recorder(), file, checkpoint=checkpoint)
    assert (result.learned, result.rejected) == (120, 1)


def test_a_half_written_last_line_is_reported_once_and_learned_when_whole(file, checkpoint):
    file.write_bytes(CLEAN[:-9])
    for _ in range(2):
        result = run(Recorder(), file, checkpoint=checkpoint)
        assert (result.learned, result.rejected) == (59, 1)
    file.write_bytes(CLEAN)
    assert run(Recorder(), file, checkpoint=checkpoint).model.examples == EXAMPLES


def test_a_file_may_move_and_grow(file, checkpoint):
    file.write_bytes(as_lines(EVENTS[:25]))
    run(Recorder(), file, checkpoint=checkpoint)
    moved = file.with_name("moved.jsonl")
    moved.write_bytes(CLEAN)
    assert run(Recorder(), moved, checkpoint=checkpoint).model.examples == EXAMPLES


@pytest.mark.parametrize(
    "other",
    [as_lines(EVENTS[:9]), as_lines(payments(99, seed=5)), CLEAN.replace(b'"b": 3', b'"b": 4')],
    ids=["shorter", "longer", "edited"],
)
def test_a_replaced_file_stops_the_run_unless_gaps_are_allowed(other, file, checkpoint):
    file.write_bytes(CLEAN)
    run(Recorder(), file, checkpoint=checkpoint)
    saved = checkpoint.read_bytes()
    file.write_bytes(other)
    with pytest.raises(SourceError, match="replaced"):
        run(Recorder(), file, checkpoint=checkpoint)
    assert checkpoint.read_bytes() == saved
    for _ in range(2):
        result = run(Recorder(), JsonLines(file, allow_gaps=True), checkpoint=checkpoint)
        assert result.learned == 60 + other.count(b"\n")


def test_follow_waits_for_whole_lines_and_through_a_rotation(file):
    shared, stop = SharedModel(Recorder()), threading.Event()
    file.write_bytes(CLEAN[:-9])
    with ThreadPoolExecutor() as pool:
        try:
            job = pool.submit(run, shared, JsonLines(file, follow=True), stop=stop)
            wait_until(lambda: shared.counters.learned == 59)
            with file.open("ab") as out:
                out.write(CLEAN[-9:])
            file.rename(file.with_suffix(".old"))
            file.write_bytes(as_lines(EVENTS[5:9]))
            wait_until(lambda: shared.counters.learned == 64)
        finally:
            stop.set()
    assert job.result().model.examples == EXAMPLES + EXAMPLES[5:9]
    assert job.result().rejected == 0


def followed(file):
    source = jsonl.LineSource(file, follow=True, allow_gaps=False)
    source.open(None)
    return source


def test_follow_reads_what_was_written_just_before_a_rotation(file, monkeypatch):
    file.write_bytes(CLEAN)
    reader = followed(file)

    def rotate_as_the_end_is_reached(*_):
        monkeypatch.undo()
        with file.open("ab") as out:
            out.write(b"last\n")
        file.rename(file.with_suffix(".old"))
        file.write_bytes(b"new\n")
        return []

    reader.read(99)
    monkeypatch.setattr(reader, "_whole_lines", rotate_as_the_end_is_reached)
    assert [line for _ in range(4) for line in reader.read(99).messages] == [b"last\n", b"new\n"]
    reader.close()


def test_a_renamed_log_is_read_for_as_long_as_it_is_written_to(file):
    def lines():
        return [line for _ in range(3) for line in reader.read(99).messages]

    with file.open("ab", buffering=0) as log:
        reader = followed(file)
        log.write(b"1\n")
        file.rename(file.with_suffix(".1"))
        assert lines() == [b"1\n"]
        file.touch()  # as logrotate does, before it tells the writer
        assert lines() == []
        log.write(b"2\n3")
    file.write_bytes(b"4\n")
    assert reader.read(1).messages == [b"2\n"]
    file.rename(file.with_suffix(".2"))  # again, while the reader is still behind
    file.write_bytes(b"5\n")
    assert lines() + lines() == [b"3", b"4\n", b"5\n"]
    reader.close()


@pytest.mark.parametrize("start_is_kept", [True, False])
def test_a_followed_file_that_is_replaced_is_no_rotation(start_is_kept, file):
    file.write_bytes(b"1\n")
    reader = followed(file)
    reader.read(9)
    file.with_suffix(".new").write_bytes(b"1\n2\n" if start_is_kept else b"3\n2\n")
    file.with_suffix(".new").replace(file)
    if start_is_kept:
        assert [line for _ in range(2) for line in reader.read(9).messages] == [b"2\n"]
    else:
        with pytest.raises(SourceError, match="replaced"):
            reader.read(9)
    reader.close()


@pytest.mark.parametrize("n", [9, 99])
def test_follow_notices_a_file_that_is_overwritten_in_place(n, file):
    file.write_bytes(CLEAN)
    ids = []

    def overwrite_at_the_end(score):
        ids.append(score.id)
        assert len(ids) <= len(EVENTS)
        if len(ids) == len(EVENTS):
            file.write_bytes(as_lines(payments(n, seed=5)))

    with pytest.raises(SourceError, match="replaced"):
        run(Recorder(), JsonLines(file, follow=True), scores=overwrite_at_the_end)


def test_a_sink_may_be_a_device():
    assert run(Recorder(), EVENTS, scores=os.devnull).learned == 60


def test_file_sinks_append_json_lines(file, tmp_path):
    scores, letters = tmp_path / "scores.jsonl", tmp_path / "dead.jsonl"
    scores.write_bytes(b'{"cut sh')
    file.write_bytes(b'{"id": "p1", "a": 1}\r\n\xff"bad\r\n')
    run(fraud_model(), file, id="id", scores=JsonLines(scores), dead_letters=letters)
    score = json.loads(scores.read_text().splitlines()[1])
    assert (score["id"], score["probabilities"].keys()) == ("p1", {"0", "1"})
    letter = json.loads(letters.read_text())
    assert (letter["position"], letter["event"]) == (f"{file}:2", '\\xff"bad')


def score_with_little_room(scores):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, 1_000))
    with pytest.raises(OSError, match="too large"):
        run(fraud_model(), EVENTS, scores=scores)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_disk_that_fills_and_recovers_leaves_whole_lines(file):
    child = start(score_with_little_room, file)
    child.join(60)
    assert child.exitcode == 0
    run(fraud_model(), EVENTS, scores=file)
    assert 60 < len([json.loads(line) for line in file.read_bytes().splitlines()]) < 80


def test_the_source_cannot_be_a_sink(file):
    file.write_bytes(CLEAN)
    with pytest.raises(ValueError, match="is the source"):
        run(Recorder(), file, dead_letters=file)


def test_a_file_gives_what_its_lines_give_one_by_one(file):
    def outcome(source):
        model = compose.FuncTransformer(lambda x: x | {"c": 1 / (x["a"] - 1.25)}) | fraud_model()
        letters = []
        result = run(model, source, dead_letters=letters.append, max_rejections=3)
        return predictions(model), result.counters, [(d.reason, d.event) for d in letters]

    events = payments(9_000)
    odd = [{"a": 1e9, "b": 1, "y": 0}, {"a": 1, "b": 1}, {"a": "2", "b": 1, "y": "1"}, [], "junk"]
    events[1_500::1_500] = odd
    for index in (700, 701, 703, 704, 4_000, 8_999):  # the model itself refuses these
        events[index]["a"] = 1.25
    file.write_bytes(as_lines(events))
    whole = outcome(file)
    assert whole == outcome(iter(file.read_bytes().splitlines(keepends=True)))
    assert (whole[1].rejected, whole[1].clipped) == (9, 1)
