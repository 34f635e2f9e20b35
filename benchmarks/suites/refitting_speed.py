"""The reservoir beside river and a Parquet reader, and `Refitted` beside a loop around LightGBM."""

import json
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq

from benchmarks.lightgbm_peer import small_trees
from benchmarks.measure import best_times, print_table
from benchmarks.suites.service import Nothing, as_json, make_events, pairs, rivers
from streamsample import Refitted, Reservoir, Thresholded, service

READERS = {"pandas": pd.read_parquet, "polars": pl.read_parquet, "Arrow": pq.read_table}


def add_rows(sizes):
    for n, size in sizes:
        events = pairs(n)

        def feed(method, events=events):
            for x, y in events:
                method(x, y)

        theirs, ours = best_times(
            lambda feed=feed: feed(rivers(Nothing()).learn_one),
            lambda feed=feed, size=size: feed(Reservoir(size, seed=1).add),
        )
        yield [n, size, theirs / ours]


def parquet_rows(folder, shapes):
    rng = np.random.default_rng(0)
    for n_files, n_rows, as_text in shapes:
        table = pd.DataFrame(rng.normal(size=(n_rows, 10))).add_prefix("f")
        table["shop"] = rng.integers(5_000, size=n_rows).astype(str)
        is_rare = rng.random(n_rows) < 0.01
        table["y"] = np.where(is_rare, "fraud", "ok") if as_text else is_rare.astype(int)
        table.to_parquet(path := folder / "part.parquet")
        ratios = []
        for read in READERS.values():
            parts = [read(path)] * n_files

            def add(parts=parts):
                reservoir = Reservoir(10_000, seed=1, half_life=None)
                for part in parts:
                    reservoir.add_many(part, part["y"])
                reservoir.sample()

            def only_read(read=read, path=path, n_files=n_files):
                for _ in range(n_files):
                    read(path)

            reading, adding = best_times(only_read, add)
            ratios.append(adding / reading)
        yield [n_files, n_rows, "text" if as_text else "numbers", *ratios]


def by_hand(lines, every, most_rows):
    """Scores each event with the booster's own call, and refits on the latest rows."""
    rows, labels, booster = [], [], None
    for line in lines:
        x = json.loads(line)
        y = x.pop("y")
        row = np.array([list(x.values())])
        if booster:
            booster.predict(row, num_threads=1)
        rows.append(row)
        labels.append(y)
        if len(rows) % every == 0:
            booster = small_trees().fit(np.vstack(rows[-most_rows:]), labels[-most_rows:]).booster_


def loop_rows(folder, shapes):
    path = folder / "events.jsonl"
    for n, features, every in shapes:
        path.write_bytes(b"\n".join(as_json(make_events(n, features))))

        def theirs(most_rows, every=every):
            with path.open() as lines:
                by_hand(lines, every, most_rows)

        def ours(estimator, wrap=lambda model: model, every=every):
            service.run(wrap(Refitted(estimator, seed=1, every=every)), path, scores=id)

        whole, window, *times = best_times(
            lambda theirs=theirs, n=n: theirs(n),
            lambda theirs=theirs: theirs(10_000),
            lambda ours=ours: ours(small_trees()),
            lambda ours=ours: ours(small_trees(), lambda m: Thresholded(m, alert_rate=0.03)),
            lambda ours=ours: ours(None),
            budget=6,
        )
        ratios = [f"{whole / seconds:.2f}; {window / seconds:.2f}" for seconds in times]
        yield [n, features, every, round(n / times[0], -3), *ratios]


def single_rows():
    for name, estimator in {"default": None, "LightGBM": small_trees()}.items():
        for features in (10, 100):
            events = pairs(3_000, features)
            model = Refitted(estimator, seed=1, every=10_000)
            for x, y in events:
                model.learn_one(x, y)
            model.refit()
            xs = [x for x, _ in events[:100]]
            rows = model.fitted.transform(xs)[:, None]
            own, ours = best_times(
                lambda rows=rows, m=model: list(map(m.fitted.estimator.predict_proba, rows)),
                lambda xs=xs, m=model: list(map(m.predict_proba_one, xs)),
            )
            yield [name, features, 1e4 * ours, ours / own]


def latency_rows(n):
    """A request every 5 ms, while another thread learns as fast as it can."""
    events = make_events(n)
    x = {name: value for name, value in events[0].items() if name != "y"}
    for name, estimator in {"default": None, "LightGBM": small_trees()}.items():
        shared = service.SharedModel(Refitted(estimator, seed=1, every=2_000))
        service.run(shared, events[:3_000])
        learner = threading.Thread(target=service.run, args=(shared, events))
        learner.start()
        waits = []
        while learner.is_alive():
            time.sleep(0.005)
            began = time.perf_counter()
            shared.predict(x)
            waits.append(1e3 * (time.perf_counter() - began))
        (fit,) = best_times(shared.model.refit)
        yield [name, 1e3 * fit, *np.quantile(waits, [0.5, 0.99, 1]).tolist()]


def run(options):
    usual = 20_000 if options.quick else 200_000
    sizes = [(usual // 10, 10_000), (usual, 2_000), (usual, 10_000), (10 * usual, 10_000)]
    print_table("add, over river's under-sampler", ["events", "size", "ratio"], add_rows(sizes))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shapes = [(1, usual, False), (50, usual // 10, False), (10, 5 * usual, False)]
        shapes.append((10, 5 * usual, True))
        title = "The time of add_many over that of reading the files"
        print_table(title, ["files", "rows", "labels", *READERS], parquet_rows(folder, shapes))
        shapes = [(usual, 10, usual // 10), (usual // 4, 10, 2_000), (usual // 4, 50, usual // 20)]
        header = ["events", "features", "every", "events/s", "LightGBM", "with a budget", "default"]
        title = "The scoring loop, over one by hand that fits on all history; on 10,000 rows"
        print_table(title, header, loop_rows(folder, shapes))
    header = ["estimator", "features", "µs", "time over the estimator's own"]
    print_table("predict_proba_one", header, single_rows())
    header = ["estimator", "a fit", "median", "99th percentile", "longest"]
    print_table("predict while fits run, in ms", header, latency_rows(usual // 5))
