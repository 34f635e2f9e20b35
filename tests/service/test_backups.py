"""A checkpoint whose files are copied, put back or moved goes on rightly, or is refused."""

import random
import re
import shutil
import subprocess
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsample.service import CheckpointError, Join, SharedModel, run
from streamsample.service.store import database
from tests.pages import ROOT
from tests.service.formats import FORMAT_2
from tests.service.helpers import Recorder, as_lines
from tests.service.kills import kill_at

EVENTS = 3_000
JOIN = Join(max_age=600, default_label=0)
PAGE = 512  # so that few events fill many pages


def messages():
    for n in range(EVENTS):
        yield {"id": n, "n": n}
        if n >= 300 and n % 7 == 0:
            yield {"id": n - 300, "y": 1}


def serve(checkpoint, file, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "PAGE_SIZE", PAGE)
        return run(Recorder(), file, id="id", join=JOIN, checkpoint=checkpoint, **options)


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    file = tmp_path_factory.mktemp("events") / "events.jsonl"
    file.write_bytes(as_lines(messages()))
    return file


@pytest.fixture(scope="module")
def goes_on_rightly(events):
    """False if the checkpoint is refused, which must be before any event and leave it as it was."""
    unbroken = serve(None, events)

    def check(checkpoint):
        parts = [path for path in (checkpoint, Path(f"{checkpoint}-wal")) if path.exists()]
        before, taken = list(map(Path.read_bytes, parts)), count()
        try:
            result = serve(checkpoint, events, parse=lambda event: (next(taken), event)[1])
        except CheckpointError as error:
            assert "-wal" in str(error)
            assert next(taken) == 0
            assert list(map(Path.read_bytes, parts)) == before
            return False
        assert result.model.examples == unbroken.model.examples
        assert result.counters == unbroken.counters
        return True

    return check


@pytest.fixture(scope="module")
def saves(events, tmp_path_factory):
    """The file after each of some saves."""
    checkpoint, saved = tmp_path_factory.mktemp("saves") / "model.checkpoint", []

    def keep(event):
        if event["id"] in (1_500, 1_600, 2_500) and "n" in event:
            saved.append(checkpoint.read_bytes())
        return event

    serve(checkpoint, events, parse=keep, checkpoint_every=100)
    return saved


def pages(data):
    return [data[start : start + PAGE] for start in range(0, len(data), PAGE)]


@pytest.mark.slow
@given(st.data())
def test_pages_of_two_saves_never_pass_for_one(saves, goes_on_rightly, data):
    mixed, other = map(pages, data.draw(st.permutations(saves))[:2])
    differing = [n for n, pair in enumerate(zip(mixed, other, strict=False)) if len({*pair}) > 1]
    for n in data.draw(st.sets(st.sampled_from(differing), min_size=1, max_size=3)):
        mixed[n] = other[n]
    with TemporaryDirectory() as folder:
        Path(folder, "mixed").write_bytes(b"".join(mixed))
        goes_on_rightly(Path(folder, "mixed"))


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM queue WHERE n = (SELECT max(n) FROM queue)",
        "UPDATE queue SET rows = (SELECT min(rows) FROM queue)",
        "DELETE FROM old_ids WHERE key = (SELECT min(key) FROM old_ids)",
        *(
            f"UPDATE ids SET {column} = {column} + 1 WHERE key = (SELECT min(key) FROM ids)"
            for column in ("key", "kind", "seq", "since", "code")
        ),
    ],
)
def test_tables_that_differ_from_the_save_in_one_value_are_refused(change, saves, checkpoint):
    checkpoint.write_bytes(saves[-1])
    connection = database.connect(str(checkpoint))
    assert connection.execute(change).rowcount
    connection.close()
    with pytest.raises(CheckpointError, match="not of the same save"):
        SharedModel(Recorder(), checkpoint, join=JOIN)


@pytest.mark.slow
@given(st.lists(st.lists(st.tuples(st.integers(0, 12), st.sampled_from([None, 0, 1]))), max_size=4))
def test_ids_that_come_again_after_any_time_leave_a_checkpoint_that_opens(runs):
    with TemporaryDirectory() as folder:
        for messages in [*runs, []]:
            with SharedModel(Recorder(), Path(folder, "saved"), join=Join(1, default_label=0)) as s:
                for id, y in messages:
                    s.predict({"n": id}, id=id) if y is None else s.label(id, y)
                    s.save()
                assert s.counters.rejected == 0


def test_a_released_checkpoint_gets_its_proof_with_its_next_save(checkpoint):
    shutil.copy(FORMAT_2, checkpoint)
    SharedModel(Recorder(), checkpoint, join=Join(30, default_label=0)).close()
    SharedModel(Recorder(), checkpoint, join=Join(30, default_label=0)).close()
    connection = database.connect(str(checkpoint))
    connection.execute("DELETE FROM ids")
    connection.close()
    with pytest.raises(CheckpointError, match="not of the same save"):
        SharedModel(Recorder(), checkpoint, join=Join(30, default_label=0))


MANUAL = (ROOT / "docs" / "guarantees.md").read_text("utf-8")
STEPS = dict(re.findall(r"^To \*\*([a-z ]+)\*\*.*?^```sh\n(.*?)^```", MANUAL, re.S | re.M))
OLDER_BACKUP = 'sqlite3 fraud.checkpoint ".backup fraud.backup"'


def shell(command, folder):
    subprocess.run(["sh", "-ec", command], cwd=folder, check=True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs SQLite's shell")
def test_the_manuals_steps_work_after_any_kill_and_careless_ones_do_no_harm(
    events, goes_on_rightly, tmp_path
):
    rng, refusals = random.Random(40), 0
    for kill in range(40):
        crashed = tmp_path / str(kill)
        crashed.mkdir()
        args = crashed / "fraud.checkpoint", events
        with kill_at(serve, args, rng.randrange(200, 1_200), in_a_write=kill % 2):
            shell(STEPS["back up"] if kill % 3 else OLDER_BACKUP, crashed)
        with kill_at(serve, args, rng.randrange(50, 1_200), in_a_write=kill % 4):
            pass

        def after(command, name="fraud.checkpoint", crashed=crashed):
            with TemporaryDirectory() as folder:
                shutil.copytree(crashed, folder, dirs_exist_ok=True)
                shell(command, folder)
                assert Path(folder, name).exists()
                return goes_on_rightly(Path(folder, name))

        assert after(STEPS["restore"])
        assert after(STEPS["move"], "new-home/fraud.checkpoint")
        assert after(f"rm fraud.backup\n{STEPS['back up']}{STEPS['restore']}")
        refusals += not after("cp fraud.backup fraud.checkpoint")
        refusals += not after("mv fraud.checkpoint alone", "alone")
    assert refusals
