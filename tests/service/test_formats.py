import hashlib
import pickle
import pickletools
import shutil
import zlib
from datetime import timedelta

import pytest

from streamsample._utils.state import STORED_CLASSES
from streamsample.service import Join, SharedModel, load, replace_model, run, scoring
from streamsample.service.store.checkpoint import dumps
from tests.service import frauds
from tests.service.formats import (
    FORMAT_1,
    FORMAT_2,
    FORMAT_3,
    MESSAGES,
    SAVED_AFTER,
    learn,
    state_in,
)
from tests.service.helpers import Recorder

each_format = pytest.mark.parametrize(
    "stored", [FORMAT_1, FORMAT_2, FORMAT_3], ids=lambda path: path.stem
)


def texts_in(checkpoint):
    """All the text in the pickle of the models."""
    is_old = checkpoint == FORMAT_1
    state = checkpoint.read_bytes().split(b"\n", 3)[3] if is_old else state_in(checkpoint)
    operations = pickletools.genops(pickle.loads(state)["models"])
    return {argument for _, argument, _ in operations if isinstance(argument, str)}


def test_the_newest_file_holds_every_class_that_a_stream_model_stores():
    names = {name for name in STORED_CLASSES if not name.startswith("batch.")}
    assert names - texts_in(FORMAT_3) == set()


@each_format
def test_each_class_of_ours_in_a_file_has_a_lasting_name(stored):
    paths = {text for text in texts_in(stored) if "streamsample" in text}
    assert paths <= {"streamsample._utils.state"}


@each_format
def test_a_class_may_move_and_change_its_name(stored, monkeypatch):
    moved = type("Moved", (STORED_CLASSES["random_under_sampler"],), {"__module__": "elsewhere"})
    monkeypatch.setitem(STORED_CLASSES, "random_under_sampler", moved)
    assert type(load(stored).model.members[0]) is moved


@pytest.mark.slow_except("format-1")
@each_format
def test_a_run_goes_on_from_each_stored_format_and_learns_each_event_once(stored, file, checkpoint):
    shutil.copy(stored, checkpoint)
    assert load(checkpoint).predict({"a": 2, "b": 1}).ready
    at_first = load(checkpoint).model.members
    learn(SAVED_AFTER + 50, file, checkpoint)
    resumed = learn(len(MESSAGES), file, checkpoint)
    unbroken = learn(len(MESSAGES), file, None)
    assert resumed.counters == unbroken.counters
    assert len(resumed.model.members) == {FORMAT_1: 7, FORMAT_2: 12, FORMAT_3: 13}[stored]
    for old, new in zip(resumed.model.members, unbroken.model.members, strict=False):
        assert old.sampler.seen == new.sampler.seen
    pairs = zip(resumed.model.members[:5], unbroken.model.members, at_first, strict=False)
    for old, new, stored in pairs:
        # Not equal: a later release may make other random choices from the same state.
        assert old.sampler.kept == pytest.approx(new.sampler.kept, rel=0.1)
        assert stored.sampler.kept != pytest.approx(new.sampler.kept, rel=0.1)
        # The model inside, which starts from 2 for each class, has had every use before and since.
        updates = [sum(counts) - 2 for counts in zip(*old.classifier.counts.values(), strict=True)]
        assert updates == [old.sampler.kept[0], old.sampler.kept[1]]


@pytest.mark.parametrize(("start", "n_learned"), [(0, 50), (1, 69)])
def test_an_iterable_that_was_known_by_its_ends_goes_on(start, n_learned, checkpoint):
    events = [{"amount": n, "y": n % 2} for n in range(50)]
    first, last = (zlib.crc32(repr(events[n]).encode()) for n in (0, 19))
    positions = {"iterable": {"count": 20, "first": first, "last": last}}
    model = run(Recorder(), events[:20]).model
    write_format_1(checkpoint, model, model, positions, now=0, waiting=[], finished=[])
    for _ in range(2):
        result = run(Recorder(), events[start:], checkpoint=checkpoint)
    assert len(result.model.examples) == n_learned


def write_format_1(path, model, scorer, positions=None, **join):
    state = {
        "models": dumps((model, scorer)),
        "positions": positions or {},
        "counters": {},
        "features": {"numeric": ["amount"], "others": []},
        "classes": [0, 1],
        "join": {"timed": True, **join},
    }
    body = b'{"river": "0.28.0"}\n' + pickle.dumps(state)
    checksum = hashlib.sha256(body).hexdigest().encode()
    path.write_bytes(b"streamsample checkpoint 1\n%s\n%s" % (checksum, body))


@pytest.mark.parametrize("is_replaced", [False, True])
def test_format_1_keeps_its_events_labels_and_finished_ids(is_replaced, checkpoint):
    waiting = [("1", (5.0, {"n": 1}, None, 1.0)), ("2", (6.0, None, 1, 1.0))]
    finished = [("3", (4.0, True)), ("4", (4.0, False))]
    write_format_1(checkpoint, *[Recorder()] * 2, now=6.0, waiting=waiting, finished=finished)
    assert load(checkpoint).counters.waiting == 2
    if is_replaced:
        replace_model(checkpoint, Recorder())
    messages = [{"id": n, "y": 0} for n in (1, 3, 4)] + [{"id": 2, "n": 2, "at": 7}]
    options = {"id": "id", "time": "at", "join": Join(timedelta(1)), "checkpoint": checkpoint}
    result = run(Recorder(), messages, **options)
    assert result.model.examples == [({"n": 1}, 0), ({"n": 2}, 1)]
    assert str(result.counters) == "2 learned, 1 repeated, 1 late labels"


@pytest.mark.parametrize(
    ("label_day", "join"),
    [(frauds.chargebacks, frauds.RECIPE), (frauds.frauds_first, Join(timedelta(days=30)))],
)
@pytest.mark.slow
def test_the_probabilities_hold_though_format_1_has_learned_the_waiting_frauds(
    label_day, join, checkpoint
):
    messages, truth = frauds.messages(75, label_day)
    cut = next(i for i, m in enumerate(messages) if m["id"] == 30_000)
    reported = {m["id"] for m in messages[:cut] if "y" in m}
    waiting = [
        (str(m["id"]), (m["at"], {"amount": m["amount"], "hour": m["hour"]}, None, 1.0))
        for m in messages[:cut]
        if m["id"] not in reported
    ]
    scorer = scoring.calibrated(frauds.recipe_model())
    for x, y in frauds.history(30_000):
        scorer.learn_one(x, y)
    now = messages[cut]["at"]
    write_format_1(checkpoint, scorer.model, scorer, now=now, waiting=waiting, finished=[])

    scores = []
    with SharedModel(frauds.recipe_model(), checkpoint, join=join) as shared:
        counters = run(shared, messages[cut:], id="id", time="at", scores=scores.append).counters
    assert counters.learned + counters.waiting == len(truth) - len(reported)
    assert all(1 / 1.5 < ratio < 1.5 for ratio in frauds.ratios(scores, truth))
