"""`Refitted` and `Stacked` beside LightGBM on all history. It needs the folder of real data."""

from contextlib import contextmanager
from datetime import timedelta
from time import process_time
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from river import compose, linear_model, preprocessing, tree
from sklearn.metrics import average_precision_score

import streamsample as ss
from benchmarks import datasets, lightgbm_peer
from benchmarks.measure import print_table
from benchmarks.suites.decisions import HELD_OUT, SEVERAL_CLASSES
from streamsample.evaluate import compare
from streamsample.online.fit import PendingFit
from streamsample.service import Join

DAY = 86_400
PEER = "LightGBM, all history"
NAMES = ["AutoSampler", "Refitted", "Stacked", PEER]
SCORES = ["average precision", "log loss", "over a constant's", "rows", "CPU seconds"]


def linear(seed):
    auto = ss.AutoSampler(linear_model.LogisticRegression(), seed=seed)
    return preprocessing.StandardScaler() | auto


def encoded_linear(seed):
    texts = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
    numbers = compose.SelectType(int, float) | preprocessing.StandardScaler()
    return (texts + numbers) | ss.AutoSampler(linear_model.LogisticRegression(), seed=seed)


def hoeffding(seed):
    return ss.AutoSampler(tree.HoeffdingTreeClassifier(), seed=seed)


@contextmanager
def fits_shared():
    """Models with one seed make the same fits of one stream, so each is made once."""
    outcomes, run = {}, PendingFit.run

    def shared_run(pending):
        _, (_, labels, weights), seed = pending._arguments
        key = (seed, labels.tobytes(), weights.tobytes())
        return outcomes.get(key) or outcomes.setdefault(key, run(pending))

    with patch.object(PendingFit, "run", shared_run):
        yield


def constants_loss(y):
    shares = np.unique(y, return_counts=True)[1] / len(y)
    return -(shares * np.log(shares)).sum()


def ours(table, online, seed, judged, **options):
    """The `SCORES` of our three models. Only the first to make a fit pays for it."""
    trees = ss.Refitted(seed=seed)
    stack = ss.Stacked({"trees": ss.Refitted(seed=seed), "online": online(seed)})
    for model in (online(seed), trees, stack):
        began = process_time()
        row = compare({"it": model}, table, label="target", progress=False, **options)["it"]
        rows = sum(trees.fitted.rows) if trees.fitted else 0
        losses = row["log_loss"], row["log_loss"] / constants_loss(judged)
        yield [row["average_precision"], *losses, rows, process_time() - began]


def theirs(replay, y, first):
    """As `compare` scores: over all classes but the largest, of those that come from `first` on."""
    codes = np.unique(y, return_inverse=True)[1][first:]
    probas = replay.probas[first:]
    ranked = set(codes) - {np.bincount(codes).argmax()}
    precision = np.mean([average_precision_score(codes == c, probas[:, c]) for c in ranked])
    loss = -np.log(probas[np.arange(len(codes)), codes].clip(1e-15)).mean()
    return [precision, loss, loss / constants_loss(codes), replay.rows, replay.seconds]


def on_stream(table, online, seed, delay=0, warm_up=0):
    y = table["target"].to_numpy()
    peer = lightgbm_peer.replay(table.drop(columns="target"), y, np.arange(len(y)), delay, seed)
    scores = ours(table, online, seed, y[warm_up:], delay=delay, warm_up=warm_up)
    return [*scores, theirs(peer, y, warm_up)]


def prompt_and_late(path, seed):
    table = pd.read_csv(path, nrows=datasets.LONGEST)
    with fits_shared():
        prompt = on_stream(table, linear, seed)
        return prompt, on_stream(table[:20_000], linear, seed, delay=500, warm_up=1_000)


def several_classes(path, seed):
    with fits_shared():
        return on_stream(pd.read_csv(path, nrows=10_000), hoeffding, seed)


def flights(path, seed):
    table = pd.read_csv(path, parse_dates=["at"])
    y = table["target"].to_numpy()
    first = int((table["at"] < "2013-02-01").sum())
    times = (table["at"] - table["at"].min()).dt.total_seconds().to_numpy()
    peer = lightgbm_peer.replay(table.drop(columns=["at", "target"]), y, times, DAY, seed)
    options = {"time": "at", "delay": timedelta(days=1), "join": Join(timedelta(days=2))}
    with fits_shared():
        scores = list(ours(table, encoded_linear, seed, y[first:], warm_up=first, **options))
    return [*scores, theirs(peer, y, first)]


def commits(path, seed):
    table = pd.read_csv(path).sort_values("commit_time", kind="stable")
    times, found_at, y = (table[name].to_numpy() for name in table.columns[-3:])
    features = table.columns[:-3]
    table[features] = np.sign(table[features]) * np.log1p(table[features].abs())
    table["label_time"] = table["label_time"].where(y == 1)
    first = int(np.searchsorted(times, times[0] + 90 * DAY))
    peer = lightgbm_peer.replay(table[features], y, times, 90 * DAY, seed, found_at)
    join = Join(timedelta(days=90), default_label=0)
    options = {"time": "commit_time", "label_time": "label_time", "join": join, "positive": 1}
    with fits_shared():
        scores = list(ours(table, linear, seed, y[first:], warm_up=first, **options))
    return [*scores, theirs(peer, y, first)]


def measured(job, paths, seeds):
    """The job's results by file, as the mean over the seeds."""
    jobs = (delayed(job)(path, seed) for path in paths for seed in range(seeds))
    results = np.array(Parallel(n_jobs=-1)(jobs))
    return results.reshape(len(paths), seeds, *results.shape[1:]).mean(axis=1)


def report(title, names, results, groups=()):
    rows = [(name, results[place]) for place, name in enumerate(names)]
    rows += [(name, results[chosen].mean(axis=0)) for name, chosen in groups]
    for place, score in enumerate(SCORES):
        shown = [1, 3] if score in SCORES[3:] else range(4)
        form = ",.0f" if score in SCORES[3:] else ".4f"
        cells = [[name, *(format(row[i, place], form) for i in shown)] for name, row in rows]
        print_table(f"{title}: {score}", ["", *(NAMES[i] for i in shown)], cells)


def run(options):
    if not options.data:
        print("Give --data.")
        return
    seeds = 1 if options.quick else 3
    streams = options.data / "streams"
    names = datasets.QUALITY_FILES + datasets.MORE_FILES
    results = measured(prompt_and_late, [streams / f"{name}.csv.gz" for name in names], seeds)
    is_held_out = np.isin(names, HELD_OUT)
    groups = [("tuned on", ~is_held_out), ("held out", is_held_out), ("all", slice(None))]
    report("Prompt labels", names, results[:, 0], groups)
    report("Labels 500 events late, with the fits made already", names, results[:, 1], groups)

    paths = [options.data / "tables" / "flights.csv.gz"]
    report("Flights, a day late", ["flights"], measured(flights, paths, seeds))
    paths = sorted((options.data / "delayed").glob("*.csv.gz"))
    names = [path.name.split(".")[0] for path in paths]
    report("Commits", names, measured(commits, paths, 1), [("all", slice(None))])
    paths = [streams / f"{name}.csv.gz" for name in SEVERAL_CLASSES]
    report("Several classes", SEVERAL_CLASSES, measured(several_classes, paths, 1))
