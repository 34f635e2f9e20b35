"""A user's own `Source` and `Sink`."""

import pytest

from streamsample.service import CheckpointError, Sink, Source, load, run
from tests.service.helpers import Recorder, payments

EVENTS = payments(300)


class Queue(Source):
    def __init__(self, events, calls=None, fails_at=None):
        self.events = events
        self.calls = [] if calls is None else calls
        self.fails_at = fails_at

    def open(self, position):
        self.next = position or 0

    def read(self, most):
        start = self.next
        self.next = min(start + most, len(self.events))
        if self.fails_at and self.next > self.fails_at:
            raise ConnectionError  # with its position past messages that it has not given out
        return self.events[start : self.next] or None

    def position(self):
        return self.next

    def committed(self):
        self.calls.append("committed")

    def close(self):
        self.calls.append("closed")


class Outbox(Sink):
    def __init__(self, calls):
        self.calls = calls
        self.records = []

    def write(self, records):
        self.records += records

    def flush(self):
        self.calls.append("flushed")


def learned(checkpoint):
    return [x | {"y": y} for x, y in load(checkpoint).model.examples]


def test_a_queue_goes_on_from_its_position_after_a_failure(checkpoint):
    with pytest.raises(ConnectionError):
        run(Recorder(), Queue(EVENTS, fails_at=100), checkpoint=checkpoint)
    assert 0 < len(learned(checkpoint)) <= 100
    run(Recorder(), Queue(EVENTS), checkpoint=checkpoint)
    assert learned(checkpoint) == EVENTS


def test_the_sink_is_flushed_before_the_queue_hears_of_a_save(checkpoint):
    calls = []
    outbox = Outbox(calls)
    options = {"checkpoint": checkpoint, "checkpoint_every": 200, "scores": outbox}
    run(Recorder(), Queue(EVENTS, calls), **options)
    assert calls == ["flushed", "committed"] * 2 + ["closed"]
    assert len({score.id for score in outbox.records}) == len(EVENTS)


def test_each_name_has_a_position_of_its_own(checkpoint):
    for name in ("east", "west", "east"):
        queue = Queue(EVENTS)
        queue.name = name
        run(Recorder(), queue, checkpoint=checkpoint)
    assert learned(checkpoint) == EVENTS * 2


def test_a_dead_letter_has_the_message_and_its_place():
    letters = []
    run(Recorder(), Queue([*EVENTS[:20], "junk"]), dead_letters=letters.append)
    assert [(letter.position, letter.event) for letter in letters] == [("Queue:16+4", "junk")]


def test_a_position_that_cannot_be_saved_is_named_before_anything_is_learned(checkpoint):
    queue, model = Queue(EVENTS), Recorder()
    queue.position = lambda: lambda: None
    with pytest.raises(CheckpointError, match="position of Queue"):
        run(model, queue, checkpoint=checkpoint)
    assert model.examples == []
