import errno
import os
import pickle
import pickletools
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
from river import compose

from streamsample.service import CheckpointError, Join, SharedModel, load, run
from streamsample.service.store.database import PAGE_SIZE
from tests.service.formats import FORMAT_1, state_in
from tests.service.helpers import (
    Recorder,
    fraud_model,
    logistic,
    payments,
    predictions,
    start,
    with_late_labels,
)

EVENTS = payments(300)
LEARNER, ANOTHER_USER = 60_001, 60_002


@pytest.fixture
def saved(checkpoint):
    run(fraud_model(), EVENTS[:100], checkpoint=checkpoint)
    return checkpoint.read_bytes()


def is_sqlite(path):
    return path.read_bytes().startswith(b"SQLite")


def in_the_state(data):
    at = data.index(b"has_given_a_label")
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "empty": (lambda data: b"", "not a streamsample checkpoint"),
    "a plain pickle": (lambda data: pickle.dumps({}), "not a streamsample checkpoint"),
    "another database": (lambda data: data.replace(b"SSMP", b"GPKG"), "not a streamsample"),
    "cut in the header": (lambda data: data[:40], "damaged"),
    "cut by pages": (lambda data: data[:-PAGE_SIZE], "cut short"),
    "cut at the end": (lambda data: data[:-1], "cut short"),
    "one bit": (in_the_state, "damaged"),
    "its versions": (lambda data: data.replace(b"river", b"rover"), "damaged"),
    "newer": (lambda data: data[:63] + b"\x04" + data[64:], "newer streamsample"),
    "format 1, cut": (lambda data: FORMAT_1.read_bytes()[:-1], "cut short"),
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


def test_the_file_names_the_format_and_the_libraries(saved, checkpoint):
    with closing(sqlite3.connect(checkpoint)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)
    assert pickle.loads(state_in(checkpoint))["versions"]["river"] == version("river")


def test_the_state_around_the_model_is_plain_data(checkpoint):
    messages = with_late_labels(EVENTS, delay=20)
    run(fraud_model(), messages, id="id", join=Join(10, default_label=0), checkpoint=checkpoint)
    opcodes = {opcode.name for opcode, _, _ in pickletools.genops(state_in(checkpoint))}
    assert not opcodes & {"GLOBAL", "STACK_GLOBAL", "REDUCE"}


def test_damage_to_a_waiting_event_is_found_before_it_is_unpickled(checkpoint):
    run(Recorder(), [{"id": 1, "city": "Oslo"}], id="id", checkpoint=checkpoint)
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b"Oslo", b"Orlo"))
    with pytest.raises(CheckpointError, match="damaged"):
        run(Recorder(), [{"id": 1, "y": 1}], id="id", checkpoint=checkpoint)


def test_a_large_model_is_stored_in_parts(checkpoint, monkeypatch):
    monkeypatch.setattr("streamsample.service.store.checkpoint.PART_SIZE", 100)
    examples = run(Recorder(), EVENTS, checkpoint=checkpoint).model.examples
    assert load(checkpoint).model.examples == examples


def test_a_model_whose_class_is_gone_is_explained(checkpoint, monkeypatch):
    run(Recorder(), EVENTS, checkpoint=checkpoint)
    monkeypatch.delattr("tests.service.helpers.Recorder")
    with pytest.raises(CheckpointError, match=r"does not load.*Recorder.*written with"):
        load(checkpoint)


def test_a_model_that_cannot_be_saved_is_refused_before_any_event(checkpoint):
    with pytest.raises(CheckpointError, match="cannot be pickled"):
        SharedModel(compose.FuncTransformer(lambda x: x) | logistic(), checkpoint)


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
def test_a_new_file_is_synced_before_its_rename_and_keeps_the_mode(checkpoint, monkeypatch):
    shutil.copy(FORMAT_1, checkpoint)
    checkpoint.chmod(0o600)
    is_replaced = []
    monkeypatch.setattr(os, "fsync", lambda _: is_replaced.append(is_sqlite(checkpoint)))
    SharedModel(Recorder(), checkpoint).close()
    assert is_replaced == [False, True]  # the draft, then the folder
    assert checkpoint.stat().st_mode & 0o777 == 0o600


FORKS = """
import os, sys
from river import linear_model
from streamsample.service import SharedModel

shared = SharedModel(linear_model.LogisticRegression(), sys.argv[1])
shared.save()
if os.fork() == 0:
    del shared
    sys.exit()
os.wait()
print(flush=True)
sys.stdin.read()
shared.close()
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_that_exits_does_not_free_the_lock(checkpoint):
    command = [sys.executable, "-c", FORKS, checkpoint]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline()
        expect_to_be_refused(checkpoint)
    assert parent.returncode == 0


def test_a_reader_does_not_hold_up_saves_and_their_growing_log_is_reported(checkpoint, caplog):
    with SharedModel(Recorder(), checkpoint) as shared:
        shared.save()
        reader = sqlite3.connect(checkpoint, isolation_level=None, check_same_thread=False)
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM state").fetchall()
        leaving = threading.Timer(12, reader.close)  # saves that waited for it would outlast it
        leaving.start()
        for n in range(3):
            shared.learn({"n": n}, 0)
            shared.save()
        assert leaving.is_alive()
        assert load(checkpoint).counters.learned == 3
        assert caplog.text.count("-wal grows") == 1
        leaving.cancel()
        reader.close()
        shared.save()
        assert Path(f"{checkpoint}-wal").stat().st_size == 0


def open_after_another_users_backup(mode):
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "model.checkpoint")
        SharedModel(Recorder(), checkpoint).close()
        os.chmod(folder, 0o777)
        for path in (folder, *Path(folder).iterdir()):
            os.chown(path, LEARNER, ANOTHER_USER)
        checkpoint.chmod(mode)
        backup = ["sqlite3", checkpoint, f".backup {folder}/backup"]
        subprocess.run(backup, user=ANOTHER_USER, group=ANOTHER_USER, check=True)
        os.setuid(LEARNER)
        with pytest.raises(CheckpointError, match=r"may not write to .*-wal\. Another user"):
            SharedModel(Recorder(), checkpoint)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="needs to act as two users")
@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs SQLite's shell")
@pytest.mark.parametrize("mode", [0o644, 0o640])
def test_a_log_that_another_user_has_left_is_named_before_any_event(mode):
    child = start(open_after_another_users_backup, mode)
    child.join(60)
    assert child.exitcode == 0


@pytest.fixture
def connections(monkeypatch):
    """All that are made, each with the limit of SQLite before 3.32."""
    made, connect = [], sqlite3.connect

    def limited(*args, **options):
        made.append(connection := connect(*args, **options))
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return connection

    monkeypatch.setattr(sqlite3, "connect", limited)
    return made


def test_a_save_needs_no_more_variables_than_an_old_sqlite_has(connections, checkpoint):
    run(Recorder(), [{"id": n, "n": n} for n in range(9_000)], id="id", checkpoint=checkpoint)
    assert load(checkpoint).counters.waiting == 9_000


def test_on_macos_all_that_is_saved_goes_past_the_drives_cache(
    connections, checkpoint, file, monkeypatch
):
    calls = []
    fcntl = SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda descriptor, call: calls.append(call))
    monkeypatch.setattr("streamsample._utils.disk.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "fcntl", fcntl)
    with SharedModel(Recorder(), checkpoint) as shared:
        run(shared, EVENTS, scores=file)
        assert calls == [51] * 3  # the scores, the new checkpoint and its folder
        _, writer, _ = connections
        assert writer.execute("PRAGMA fullfsync").fetchone() == (1,)


def test_the_one_file_holds_each_save_and_a_copy_of_it_resumes(checkpoint, tmp_path):
    with SharedModel(Recorder(), checkpoint) as shared:
        for n in range(3):
            shared.predict({"n": n}, id=n)
            shared.save()
        shared.predict({"n": 3}, id=3)
        shutil.copy(checkpoint, tmp_path / "backup")
    labels = [{"id": n, "y": 0} for n in range(4)]
    assert run(Recorder(), labels, id="id", checkpoint=tmp_path / "backup").learned == 3
    assert not [*tmp_path.glob("*-wal"), *tmp_path.glob("*-shm"), *tmp_path.glob("*.tmp")]


@pytest.mark.slow
def test_a_save_writes_what_has_changed_and_not_what_waits(checkpoint):
    def pages():
        data = checkpoint.read_bytes()
        return [data[start : start + PAGE_SIZE] for start in range(0, len(data), PAGE_SIZE)]

    run(Recorder(), ({"id": n, "n": n} for n in range(99_000)), id="id", checkpoint=checkpoint)
    # The first change splits pages that were written full, which touches their neighbours too.
    run(Recorder(), [{"id": 29_999, "y": 1}, {"id": "a", "n": 0}], id="id", checkpoint=checkpoint)
    before = pages()
    run(Recorder(), [{"id": "new", "n": 0}, {"id": 30_000, "y": 1}], id="id", checkpoint=checkpoint)
    assert len(before) > 100
    assert len(set(pages()) - set(before)) <= 10


def assert_nothing_was_lost(saved, checkpoint):
    assert checkpoint.read_bytes() == saved
    assert not list(checkpoint.parent.glob("*.tmp"))
    resumed = run(fraud_model(), EVENTS, checkpoint=checkpoint).model
    assert predictions(resumed) == predictions(run(fraud_model(), EVENTS).model)


def test_a_disk_that_is_found_full_at_the_sync_leaves_format_1_as_it_was(checkpoint, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.copy(FORMAT_1, checkpoint)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CheckpointError, match="No space left"):
        SharedModel(Recorder(), checkpoint).close()
    assert checkpoint.read_bytes() == FORMAT_1.read_bytes()
    assert not list(checkpoint.parent.glob("*.tmp"))


def limit_files_to(room):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))


def run_with_little_room(checkpoint, scores):
    limit_files_to(PAGE_SIZE)
    with pytest.raises(OSError if scores else CheckpointError, match=r"too large|cannot write"):
        run(fraud_model(), EVENTS, checkpoint=checkpoint, scores=scores)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("with_scores", [False, True])
def test_a_disk_that_fills_up_half_way_through_a_write_loses_nothing(
    with_scores, saved, checkpoint, file
):
    file.write_bytes(b"\n" * PAGE_SIZE)
    child = start(run_with_little_room, checkpoint, file if with_scores else None)
    child.join(60)
    assert child.exitcode == 0
    assert_nothing_was_lost(saved, checkpoint)


def serve_through_a_full_disk(checkpoint):
    with SharedModel(Recorder(), checkpoint) as shared:
        for n in range(3_000):
            shared.predict({"n": n}, id=n)
            if n == 1_000:
                shared.save()
                limit_files_to(PAGE_SIZE)
            if n in (1_500, 2_000):
                with pytest.raises(CheckpointError, match="cannot write"):
                    shared.save()
                assert load(checkpoint).counters.waiting == 1_001
        limit_files_to(-1)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_what_a_failed_save_could_not_write_is_in_the_next(checkpoint):
    child = start(serve_through_a_full_disk, checkpoint)
    child.join(60)
    assert child.exitcode == 0
    labels = [{"id": n, "y": 0} for n in range(3_000)]
    examples = run(Recorder(), labels, id="id", checkpoint=checkpoint).model.examples
    assert examples == [({"n": n}, 0) for n in range(3_000)]
