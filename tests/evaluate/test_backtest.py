from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from river import imblearn, linear_model, naive_bayes, preprocessing
from sklearn import metrics

import streamsample as ss
from streamsample.evaluate import compare
from streamsample.service import Join, run
from tests.service import frauds
from tests.service.frauds import DAY, START
from tests.service.helpers import Recorder
from tests.streams import EVEN, blobs

LR = linear_model.LogisticRegression
TIMES = {"time": "at", "label_time": "reported"}
JOIN = Join(timedelta(days=5), default_label=0)
MODELS = {
    "bare": lambda: preprocessing.StandardScaler() | LR(),
    "river": lambda: preprocessing.StandardScaler() | imblearn.RandomUnderSampler(LR(), EVEN, 1),
    "budget": lambda: ss.Thresholded(frauds.recipe_model(), alert_rate=0.03),
}


def history(days=25):
    """The service's messages, and the same as a table with a row for each payment."""
    messages, truth = frauds.messages(days, per_day=lambda day: 200)
    reported = {m["id"]: m["at"] for m in messages if "y" in m}
    rows = [
        {**m, "y": truth[m["id"]][1], "reported": reported.get(m["id"])}
        for m in messages
        if "y" not in m
    ]
    return messages, pd.DataFrame(rows).drop(columns="id")


def without_seconds(table):
    return {name: {**row, "seconds": None} for name, row in table.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_backtest_scores_what_the_service_publishes(name):
    messages, frame = history()
    scores = []
    result = run(MODELS[name](), messages, id="id", time="at", join=JOIN, scores=scores.append)
    decisions = np.array([score.decision for score in scores])
    p = [score.probabilities[1] for score in scores]
    assert result.counters.corrections > 10  # so the prior's correction is in play

    row = compare({name: MODELS[name]()}, frame, **TIMES, join=JOIN, miss_cost=20)[name]
    _, false_alarms, misses, _ = metrics.confusion_matrix(frame.y, decisions).ravel()
    expected = {
        "average_precision": metrics.average_precision_score(frame.y, p),
        "log_loss": metrics.log_loss(frame.y, p),
        "precision": metrics.precision_score(frame.y, decisions),
        "recall": metrics.recall_score(frame.y, decisions),
        "f1": metrics.f1_score(frame.y, decisions),
        "flagged": decisions.mean(),
        "cost": (20 * misses + false_alarms) / len(frame),
    }
    assert {score: row[score] for score in expected} == pytest.approx(expected)
    if name == "bare":
        assert row["updates"] == result.learned


def as_dates(frame):
    return frame.assign(**{c: pd.to_datetime(frame[c], unit="s") for c in TIMES.values()})


FORMS = {
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "dicts": lambda frame: iter(frame.to_dict("records")),
    "pairs": lambda frame: [(row, row.pop("y")) for row in frame.to_dict("records")],
    "newest first": lambda frame: frame[::-1],
    "dates": as_dates,
    "dates in polars": lambda frame: pl.from_pandas(as_dates(frame)),
    "dates as text": lambda frame: as_dates(frame).astype(dict.fromkeys(TIMES.values(), "string")),
    "only frauds have a label": lambda frame: frame.assign(y=frame.y.where(frame.y == 1)),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_history_gives_the_same_scores(form):
    frame = history(12)[1].round(dict.fromkeys(TIMES.values(), 0))
    tables = [
        compare({"bare": MODELS["bare"]()}, stream, **TIMES, join=JOIN)
        for stream in (frame, FORMS[form](frame))
    ]
    assert without_seconds(tables[0]) == without_seconds(tables[1])


@pytest.mark.parametrize(
    "timing", [{"delay": 3}, {"delay": timedelta(days=3.5)}, {"label_time": "reported"}]
)
def test_no_label_is_learned_before_it_came(timing):
    rows = [{"n": n, "at": START + n * DAY, "y": n % 2} for n in range(20)]
    if "label_time" in timing:
        rows = [{**row, "reported": row["at"] + 3.5 * DAY} for row in rows]
    model = Recorder()
    compare([model], rows, time="at", **timing)
    assert [x["n"] for x, _ in model.examples] == list(range(16))


@pytest.mark.slow
def test_an_event_without_a_label_or_a_default_counts_only_as_flagged_or_not():
    rows = [{**x, "y": y if i % 3 else None} for i, (x, y) in enumerate(blobs(0, 3_000))]
    model = ss.Thresholded(LR(), alert_rate=0.1, horizon=1)
    table = compare({"m": model}, rows, join=Join(10))
    assert table["m"]["flagged"] == pytest.approx(0.1, rel=0.1)
    assert table["m"]["updates"] == pytest.approx(2_000, abs=10)
    assert table["m"]["recall"] > 0.5
    for plot in (table.plot_mix, table.plot_precision_recall, table.plot_calibration):
        plot(Figure().subplots()).figure.draw_without_rendering()


def test_a_frame_without_times_is_played_directly_and_nan_is_a_missing_feature():
    events = blobs(0, 1_000)
    gappy = [({"a": x["a"]} if i % 7 else x, y) for i, (x, y) in enumerate(events)]
    frame = pd.DataFrame([{**x, "fraud": y} for x, y in gappy])
    tables = [compare({"m": LR()}, gappy), compare({"m": LR()}, frame, label="fraud")]
    assert without_seconds(tables[0]) == without_seconds(tables[1])


def test_played_directly_a_thresholded_model_is_judged_by_its_own_decisions():
    model = preprocessing.StandardScaler() | ss.Thresholded(LR(), alert_rate=0.2, horizon=1)
    assert compare({"m": model}, blobs(0, 2_000))["m"]["flagged"] == pytest.approx(0.2, rel=0.05)


@pytest.mark.slow_except("names0")
@pytest.mark.parametrize(("names", "options"), [((-1, 1), {}), (("0", "1"), {"join": Join()})])
def test_a_binary_models_answers_are_matched_to_the_streams_labels(names, options):
    events = blobs(0, 1_000)
    renamed = [(x, names[y]) for x, y in events]
    plain, other = (compare({"m": LR()}, stream, **options)["m"] for stream in (events, renamed))
    for score in ("log_loss", "balanced_accuracy", "f1"):
        assert other[score] == pytest.approx(plain[score])


def test_a_row_that_the_service_would_reject_is_named_and_gets_no_answer():
    rows = [{**x, "y": y} for x, y in blobs(0, 300)]
    rows[200]["a"] = "twelve"
    with pytest.warns(UserWarning, match="m: 1 rejected, first id 200: feature 'a'"):
        assert compare({"m": LR()}, rows, join=Join())["m"]["updates"] == 298


@pytest.mark.slow
def test_a_model_that_never_gets_two_classes_is_named():
    with pytest.warns(UserWarning, match="bare never learned two classes.* default_label"):
        compare({"bare": MODELS["bare"]()}, history(12)[1], **TIMES)


@pytest.mark.parametrize("default", [None, 0])
def test_a_backtest_whose_labels_all_come_too_late_advises_a_longer_wait(default):
    with pytest.warns(UserWarning, match="never learned two classes.* a longer max_age"):
        compare({"m": LR()}, blobs(0, 300), delay=40, join=Join(20, default_label=default))


ROWS = [{"a": 1.0, "at": START + n, "y": n % 2} for n in range(4)]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"label": "fraud"}, "row 0 .* no label in field 'fraud'"),
        (ROWS, {"label": "fraud", "time": "at"}, "no row has a label in field 'fraud'"),
        (ROWS, {"time": "when"}, "no time in field 'when'"),
        (ROWS, {"time": "at", "label_time": "when"}, "no row has a time in field 'when'"),
        (ROWS, {"label_time": "at"}, "name its field in time"),
        (ROWS, {"join": JOIN}, "name its field in time"),
        (ROWS, {"time": "at", "label_time": "at", "delay": 1}, "not both"),
        (ROWS, {"join": timedelta(1)}, "must be a streamsample.service.Join"),
        (ROWS, {"miss_cost": -1}, "miss_cost"),
        ([*ROWS, {"at": "03/04/2024"}], {"time": "at"}, "row 4 .* either way round"),
        ([*ROWS, {"at": START, "y": "1"}], {"time": "at"}, "one class in two ways"),
        (ROWS, {"join": Join(default_label="ok")}, "default_label 'ok' is not among"),
        ("history.csv", {}, "data frame"),
        (pl.LazyFrame(ROWS), {}, "data frame in memory"),
    ],
)
def test_a_bad_history_is_named_before_any_model_learns(rows, options, message):
    model = naive_bayes.GaussianNB()
    with pytest.raises((TypeError, ValueError), match=message):
        compare([model], rows, **options)
    assert not model.class_counts
