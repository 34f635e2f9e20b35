"""A user's own `Source` and `Sink`."""

import pytest

from streamsample.service import CheckpointError, Sink, Source, load, run
from tests.service.helpers import Recorder, payments

EVENTS = payments(300)


class Queue(Source):
    name = "queue"

    def __init__(self, events, calls=None, fails_at=None):
        self.events = events
        self.calls = [] if calls is None else calls
        self.fails_at = fails_at

    def open(self, position):
        self.offsets = position or {"next": 0}

    def read(self, most):
        start = self.offsets["next"]
        self.offsets["next"] = min(start + most, len(self.events))
        if self.fails_at and self.offsets["next"] > self.fails_at:
            raise ConnectionError  # with its position past messages that it has not given out
        return self.events[start : self.offsets["next"]] or None

    def position(self):
        return self.offsets

    def committed(self, position):
        self.done_with = position["next"]
        self.calls.append("committed")

    def close(self):
        self.calls.append("closed")


class Outbox(Sink):
    def __init__(self, calls):
        self.calls = calls
        self.records = []

    def write(self, records):
        self.records += records

    def __len__(self):
        return len(self.records)

    def flush(self):
        self.calls.append("flushed")


def learned(checkpoint):
    return [x | {"y": y} for x, y in load(checkpoint).model.examples]


def test_a_queue_goes_on_from_its_position_after_a_failure(checkpoint):
    queue, scores = Queue(EVENTS, fails_at=100), []
    with pytest.raises(ConnectionError):
        run(Recorder(), queue, checkpoint=checkpoint, scores=scores.append)
    assert 0 < len(learned(checkpoint)) == queue.done_with <= 100
    run(Recorder(), Queue(EVENTS), checkpoint=checkpoint, scores=scores.append)
    assert [score.id for score in scores] == [f"queue:{n}" for n in range(300)]
    assert learned(checkpoint) == EVENTS


def test_the_sink_is_flushed_before_the_queue_hears_of_a_save(checkpoint):
    calls = []
    outbox = Outbox(calls)
    options = {"checkpoint": checkpoint, "checkpoint_every": 200, "scores": outbox}
    run(Recorder(), Queue(EVENTS, calls), **options)
    assert calls == ["flushed", "committed"] * 2 + ["closed"]
    assert len({score.id for score in outbox.records}) == len(EVENTS)


def test_a_queue_is_not_told_to_delete_what_a_wrong_label_field_has_passed(checkpoint):
    queue = Queue(EVENTS)
    for _ in range(2):
        run(Recorder(), queue, label="fraud", scores=id, checkpoint=checkpoint)
        assert queue.done_with == 0
    run(Recorder(), queue, checkpoint=checkpoint)
    assert (learned(checkpoint), queue.done_with) == (EVENTS, 300)


def test_a_queue_needs_a_name():
    queue = Queue(EVENTS)
    queue.name = None
    with pytest.raises(TypeError, match="Queue needs a name"):
        run(Recorder(), queue)


def test_each_name_has_a_position_of_its_own(checkpoint):
    for name in ("east", "west", "east"):
        queue = Queue(EVENTS)
        queue.name = name
        run(Recorder(), queue, checkpoint=checkpoint)
    assert learned(checkpoint) == EVENTS * 2


def test_a_dead_letter_has_the_message_and_its_place():
    letters = []
    run(Recorder(), Queue([*EVENTS[:20], "junk"]), dead_letters=letters.append)
    assert [(letter.position, letter.event) for letter in letters] == [("queue:20", "junk")]


def test_a_position_that_cannot_be_saved_is_named_before_anything_is_learned(checkpoint):
    queue, model = Queue(EVENTS), Recorder()
    queue.position = lambda: lambda: None
    with pytest.raises(CheckpointError, match="position of source queue"):
        run(model, queue, checkpoint=checkpoint)
    assert model.examples == []
