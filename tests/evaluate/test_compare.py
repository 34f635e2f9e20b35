from datetime import timedelta

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
from imblearn.metrics import geometric_mean_score
from matplotlib.figure import Figure
from river import base, compose, ensemble, imblearn, linear_model, naive_bayes, preprocessing
from sklearn import metrics

import streamsample as ss
from streamsample.evaluate import compare
from streamsample.service import Join
from tests.service.helpers import payments
from tests.streams import EVEN, Recorder, blobs

LR = linear_model.LogisticRegression


@pytest.mark.slow_except("shares0")
@pytest.mark.parametrize("shares", [(0.9, 0.1), (0.7, 0.2, 0.1)])
def test_scores_are_scikit_learns_on_the_same_predictions(shares):
    events, warm_up = blobs(0, 1_500, shares), blobs(1, 100, shares)
    model, twin = naive_bayes.GaussianNB(), naive_bayes.GaussianNB()
    probas = []
    for x, y in warm_up:
        model.learn_one(x, y)
        twin.learn_one(x, y)
    for x, y in events:
        probas.append([twin.predict_proba_one(x)[label] for label in range(len(shares))])
        twin.learn_one(x, y)
    truth, decisions = [y for _, y in events], np.argmax(probas, axis=1)
    rarer = np.eye(len(shares))[truth][:, 1:], np.array(probas)[:, 1:]
    row = compare({"nb": model}, iter(events))["nb"]
    assert row["average_precision"] == pytest.approx(metrics.average_precision_score(*rarer))
    assert row["roc_auc"] == pytest.approx(metrics.roc_auc_score(*rarer))
    assert row["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(truth, decisions)
    )
    assert row["g_mean"] == pytest.approx(geometric_mean_score(truth, decisions))
    assert row["log_loss"] == pytest.approx(metrics.log_loss(truth, probas))


def test_labels_come_late_by_the_delay():
    class Counting(Recorder):
        def learn_one(self, x, y):
            self.events.append((x, self.predictions - 1))

    model = Counting()
    compare([model], [(i, i % 2) for i in range(20)], delay=5)
    assert model.events == [(i, min(i + 5, 19)) for i in range(20)]


def test_updates_are_those_that_reach_the_inner_models():
    inner = {name: Recorder() for name in ("bare", "ours", "river")}
    models = {
        "bare": inner["bare"],
        "ours": preprocessing.StandardScaler() | ss.Calibrated(ss.SMOTE(inner["ours"], seed=1)),
        "river": imblearn.RandomUnderSampler(inner["river"], EVEN, seed=1),
        "auto": ss.AutoSampler(Recorder(), seed=1),
        "bagging": ensemble.BaggingClassifier(LR(), seed=1),
    }
    table = compare(models, blobs(0, 1_000))
    for name, model in inner.items():
        assert table[name]["updates"] == len(model.events)
        assert table[name]["trained_mix"][1] == pytest.approx(np.mean(model.labels))
    candidates = [getattr(m, "classifier", m) for m in models["auto"].candidates.values()]
    assert table["auto"]["updates"] == sum(len(model.events) for model in candidates)
    assert table["bagging"]["updates"] is None
    assert models["river"].classifier is inner["river"]


@pytest.mark.slow_except("60")
@pytest.mark.parametrize("n_events", [60, 1_000, 1_234])
def test_names_stay_text_in_tables_and_plots(n_events):
    name = "_<b>$\\nonsense$"
    table = compare({name: ss.RandomOverSampler(LR(), seed=1)}, blobs(0, n_events, (0.8, 0.2)))
    assert name in str(table) and "<b>" not in table._repr_html_()
    for plot in (table.plot_mix, table.plot_precision_recall, table.plot_calibration):
        ax = plot(Figure().subplots())
        ax.figure.draw_without_rendering()
        assert ax.get_legend().get_texts()[-1].get_text() == name


def test_the_mix_plot_shows_the_stream_and_the_training():
    table = compare([ss.ReplayOverSampler(LR(), seed=1)], blobs(0, 4_000, (0.9, 0.1)))
    seen, trained = (
        p.get_data().values for p in table.plot_mix(Figure().subplots(), windows=4).patches
    )
    assert seen == pytest.approx([0.1] * 4, abs=0.03)
    assert trained == pytest.approx([0.5] * 4, abs=0.01)


@pytest.mark.parametrize(
    ("models", "stream", "options", "message"),
    [
        ({}, [], {}, "no models"),
        (LR(), [], {}, "a dict or a list"),
        ([shared := LR(), ss.SMOTE(shared)], [], {}, "given twice"),
        ([LR()], [({}, 0)], {}, "two classes"),
        ([LR()], [({}, None)], {}, "missing"),
        ([LR()], [], {"delay": -1}, "delay"),
        ([LR()], [({}, 0), ({}, 1)], {"positive": "1"}, "did you mean 1"),
    ],
)
def test_bad_input_is_named(models, stream, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compare(models, stream, **options)


@pytest.mark.slow_except("None")
@pytest.mark.parametrize("join", [None, Join(10)])
@pytest.mark.parametrize("place", [0, 300])
def test_an_odd_cell_is_named_its_column_stays_numeric_and_an_empty_row_is_skipped(place, join):
    def precision(rows):
        texts = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
        numbers = compose.SelectType(int, float) | preprocessing.StandardScaler()
        model = (texts + numbers) | linear_model.LogisticRegression()
        return compare({"model": model}, rows, join=join)["model"]["average_precision"]

    clean = [{"a": round(100 * event["a"]), "y": event["y"]} for event in payments(1_000, rare=0.2)]
    rows = [row | {"a": str(row["a"])} for row in clean]  # as pandas reads such a column
    rows[place]["a"] = rows[500]["a"] = "#VALUE!"
    rows.insert(700, {"a": None, "y": None})
    with pytest.warns(UserWarning, match="'a' has been numeric, but is '#VALUE!'"):
        assert precision(rows) == pytest.approx(precision(clean), abs=0.02)


class Echo(base.Classifier):
    """Gives each event the probability that it carries."""

    def learn_one(self, x, y):
        pass

    def predict_proba_one(self, x):
        return {0: 1 - x["p"], 1: x["p"]}


def with_a_bad_start():
    """The first 100 of 400 events get the wrong class's probability."""
    return [
        {"p": 0.9 if (i % 4 == 0) == (i >= 100) else 0.1, "y": int(i % 4 == 0)} for i in range(400)
    ]


def test_the_warm_up_is_left_out_of_the_totals_and_shows_in_the_plot():
    table = compare({"echo": Echo()}, with_a_bad_start(), warm_up=100)
    row = table["echo"]
    assert (row["f1"], row["flagged"], row["updates"]) == (1, 0.25, 400)
    assert row["log_loss"] == pytest.approx(-np.log(0.9))
    steps = table.plot_over_time("recall", Figure().subplots(), windows=4).patches[0]
    assert steps.get_data().values.tolist() == [0, 1, 1, 1]
    with pytest.raises(ValueError, match="warm_up leaves too little"):
        compare([Echo()], with_a_bad_start(), warm_up=399)


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_the_frame_has_each_events_score_and_decision(backend):
    events = with_a_bad_start()
    frame = compare({"echo": Echo()}, events, warm_up=100).to_frame(backend)
    assert nw.from_native(frame).rows(named=True) == [
        {"row": i, "warm_up": i < 100, "label": event["y"]}
        | {"echo score": event["p"], "echo decision": int(event["p"] > 0.5)}
        for i, event in enumerate(events)
    ]


def test_a_backtests_frame_is_in_order_of_time_and_leads_back_to_the_rows():
    history = pd.DataFrame(with_a_bad_start())
    history["at"] = pd.date_range("2024-01-01", periods=400, freq="h")
    shuffled = history.sample(frac=1, random_state=0)
    table = compare({"echo": Echo()}, shuffled, time="at", warm_up=timedelta(hours=100))
    frame = table.to_frame()
    assert frame["time"].tolist() == history["at"].tolist()
    assert shuffled.index[frame["row"]].tolist() == list(range(400))
    judged = frame[~frame["warm_up"]]
    assert len(judged) == 300
    assert table["echo"]["log_loss"] == pytest.approx(
        metrics.log_loss(judged["label"], judged["echo score"])
    )
    assert table.plot_over_time(ax=Figure().subplots()).get_xlabel() == "time"
