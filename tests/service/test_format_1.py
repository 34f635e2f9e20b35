import pickletools
import shutil

import pytest

from streamsample.core.state import STORED_CLASSES
from streamsample.service import load
from tests.service.format_1 import CHECKPOINT, MESSAGES, SAVED_AFTER, learn


def operations(data):
    return [(opcode.name, argument) for opcode, argument, _ in pickletools.genops(data)]


def texts_in(checkpoint):
    """All the text in the pickle of the models, which is the one bytes value of the state."""
    state = operations(checkpoint.read_bytes().split(b"\n", 3)[3])
    [models] = [argument for _, argument in state if isinstance(argument, bytes)]
    return {argument for _, argument in operations(models) if isinstance(argument, str)}


def test_the_file_holds_every_stored_class():
    assert STORED_CLASSES.keys() - texts_in(CHECKPOINT) == set()


def test_no_path_of_ours_is_in_a_file(file, checkpoint):
    learn(SAVED_AFTER, file, checkpoint)
    for path in (checkpoint, CHECKPOINT):
        assert [text for text in texts_in(path) if "streamsample" in text] == []


def test_a_class_may_move_and_change_its_name(monkeypatch):
    moved = type("Moved", (STORED_CLASSES["random_under_sampler"],), {"__module__": "elsewhere"})
    monkeypatch.setitem(STORED_CLASSES, "random_under_sampler", moved)
    assert type(load(CHECKPOINT).model.members[0]) is moved


def test_a_run_goes_on_from_it_as_if_it_had_never_stopped(file, checkpoint):
    shutil.copy(CHECKPOINT, checkpoint)
    resumed = learn(len(MESSAGES), file, checkpoint)
    unbroken = learn(len(MESSAGES), file, None)
    assert resumed.counters == unbroken.counters
    for old, new in zip(resumed.model.members, unbroken.model.members, strict=True):
        assert old.sampler.seen == new.sampler.seen
        # Not equal: a later release may make other random choices from the same state.
        expected = new.predict_proba_one({"a": 2})
        assert old.predict_proba_one({"a": 2}) == pytest.approx(expected, abs=0.15)
