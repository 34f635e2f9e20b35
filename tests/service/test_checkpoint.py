import errno
import json
import os
import pickle
import pickletools
import signal
from importlib.metadata import version

import pytest
from river import compose

from streamsample.service import CheckpointError, SharedModel, load, run
from tests.service.helpers import Recorder, fraud_model, logistic, payments, predictions, start

EVENTS = payments(300)


@pytest.fixture
def saved(checkpoint):
    run(fraud_model(), EVENTS[:100], checkpoint=checkpoint)
    return checkpoint.read_bytes()


DAMAGE = {
    "empty": (lambda data: b"", "not a streamsample checkpoint"),
    "a plain pickle": (lambda data: pickle.dumps({}), "not a streamsample checkpoint"),
    "cut in the header": (lambda data: data[:40], "cut short"),
    "cut at the end": (lambda data: data[:-1], "cut short"),
    "one bit": (lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:], "damaged"),
    "its versions": (lambda data: data.replace(b'"river"', b'"rover"', 1), "damaged"),
    "newer": (lambda data: data.replace(b"checkpoint 1", b"checkpoint 2"), "newer streamsample"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_is_refused_unread_and_left_as_it_is(damage, saved, checkpoint, monkeypatch):
    spoil, message = DAMAGE[damage]
    checkpoint.write_bytes(spoil(saved))
    monkeypatch.setattr(pickle, "loads", lambda data: pytest.fail("it was unpickled"))
    for _ in range(2):  # a refusal does not keep the lock
        with pytest.raises(CheckpointError, match=message):
            run(fraud_model(), EVENTS, checkpoint=checkpoint)
    assert checkpoint.read_bytes() == spoil(saved)


def test_the_header_names_the_format_and_the_libraries(saved):
    title, _, versions, _ = saved.split(b"\n", 3)
    assert title == b"streamsample checkpoint 1"
    assert json.loads(versions)["river"] == version("river")


def test_the_state_around_the_model_is_plain_data(saved):
    opcodes = {opcode.name for opcode, _, _ in pickletools.genops(saved.split(b"\n", 3)[3])}
    assert not opcodes & {"GLOBAL", "STACK_GLOBAL", "REDUCE"}


def test_a_model_whose_class_is_gone_is_explained(checkpoint, monkeypatch):
    run(Recorder(), EVENTS, checkpoint=checkpoint)
    monkeypatch.delattr("tests.service.helpers.Recorder")
    with pytest.raises(CheckpointError, match=r"does not load.*Recorder.*written with"):
        load(checkpoint)


def test_a_model_that_cannot_be_saved_is_refused_before_any_event(checkpoint):
    with pytest.raises(CheckpointError, match="cannot be pickled"):
        SharedModel(compose.FuncTransformer(lambda x: x) | logistic(), checkpoint)


def test_the_checkpoints_model_wins_and_says_so_if_it_differs(saved, checkpoint, caplog):
    run(fraud_model(), [], checkpoint=checkpoint)
    assert not caplog.records
    assert run(Recorder(), [], checkpoint=checkpoint).model[-1].sampler.seen.total() == 100
    assert "another model" in caplog.text


def test_calibration_and_feature_kinds_are_saved_too(saved, checkpoint):
    assert run(fraud_model(), [{"a": "x", "y": 0}], checkpoint=checkpoint).rejected == 1
    run(fraud_model(), EVENTS[100:], checkpoint=checkpoint)
    unbroken = SharedModel(fraud_model())
    run(unbroken, EVENTS)
    assert load(checkpoint).predict({"a": 1}) == unbroken.predict({"a": 1})


def expect_to_be_refused(checkpoint):
    with pytest.raises(CheckpointError, match="another writer"):
        SharedModel(Recorder(), checkpoint)


def test_a_second_writer_is_refused_but_a_reader_is_not(saved, checkpoint):
    with SharedModel(fraud_model(), checkpoint) as first:
        expect_to_be_refused(checkpoint.parent / "elsewhere" / ".." / checkpoint.name)
        child = start(expect_to_be_refused, checkpoint)
        child.join(60)
        assert child.exitcode == 0
        assert load(checkpoint).counters.learned == 100
    with pytest.raises(CheckpointError, match="closed"):
        first.save()
    SharedModel(fraud_model(), checkpoint).close()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX folders and modes")
def test_the_file_is_synced_before_the_rename_and_keeps_its_mode(saved, checkpoint, monkeypatch):
    checkpoint.chmod(0o600)
    is_replaced = []
    monkeypatch.setattr(os, "fsync", lambda _: is_replaced.append(checkpoint.read_bytes() != saved))
    run(fraud_model(), EVENTS, checkpoint=checkpoint)
    assert is_replaced == [False, True]  # the draft, then the folder
    assert checkpoint.stat().st_mode & 0o777 == 0o600


def assert_nothing_was_lost(saved, checkpoint):
    assert checkpoint.read_bytes() == saved
    assert not list(checkpoint.parent.glob("*.tmp"))
    resumed = run(fraud_model(), EVENTS, checkpoint=checkpoint).model
    assert predictions(resumed) == predictions(run(fraud_model(), EVENTS).model)


def test_a_disk_that_is_found_full_at_the_sync(saved, checkpoint, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(CheckpointError, match="No space left"):
        patch.setattr(os, "fsync", full)
        run(fraud_model(), EVENTS, checkpoint=checkpoint)
    assert_nothing_was_lost(saved, checkpoint)


def run_with_little_room(checkpoint, room, scores):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    with pytest.raises(OSError if scores else CheckpointError, match="too large"):
        run(fraud_model(), EVENTS, checkpoint=checkpoint, scores=scores)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("with_scores", [False, True])
def test_a_disk_that_fills_up_half_way_through_a_write(with_scores, saved, checkpoint, file):
    child = start(run_with_little_room, checkpoint, len(saved) // 2, file if with_scores else None)
    child.join(60)
    assert child.exitcode == 0
    assert_nothing_was_lost(saved, checkpoint)
