"""The speed of the stream samplers through each interface, beside river's."""

import asyncio
import subprocess
import sys
from collections import deque
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from river import base, imblearn, linear_model, tree

import streamsample
from benchmarks.measure import best_times, peak_bytes, print_table
from streamsample import StreamSampler

SAMPLERS = {"under": "RandomUnderSampler", "over": "RandomOverSampler", "hybrid": "RandomSampler"}
times = partial(best_times, budget=0.2)


class Idle(base.Classifier):
    """A model that does nothing, so that only the sampler is timed."""

    def learn_one(self, x, y):
        pass


def rare(share, n):
    return (np.random.default_rng(n).random(n) < share).astype(int)


def learner(library, method, model, labels, rows=None):
    """A job that trains a new wrapper on the stream, event by event."""
    classes = np.unique(labels).tolist()
    desired = dict.fromkeys(classes, 1 / len(classes))
    events = list(zip(rows or [{}] * len(labels), labels.tolist(), strict=True))

    def job():
        wrapper = getattr(library, SAMPLERS[method])(model(), desired, seed=1)
        for x, y in events:
            wrapper.learn_one(x, y)

    return job


def speed_ups(model, labels, rows=None, river_events=None):
    for method in SAMPLERS:
        fewer = labels[:river_events]
        jobs = (learner(streamsample, method, model, labels, rows),)
        ours, theirs = times(*jobs, learner(imblearn, method, model, fewer, rows))
        ours, theirs = ours / len(labels), theirs / len(fewer)
        yield f"{theirs / ours:.1f}x ({ours * 1e9:,.0f} ns)"


def per_event(sizes):
    for share, n in [(0.01, n) for n in sizes] + [(s, sizes[1]) for s in (0.001, 0.05, 0.1, 0.3)]:
        yield f"{share:.1%} rare, {n:,} events", *speed_ups(Idle, rare(share, n))
    for n in (20_000, 3 * sizes[1]):
        labels = np.random.default_rng(0).integers(1_000, size=n)
        yield f"1,000 classes, {n:,} events", *speed_ups(Idle, labels, river_events=20_000)


def table(n):
    labels = rare(0.01, n)
    values = np.random.default_rng(0).normal(size=(n, 10)) + labels[:, None]
    return pd.DataFrame(values).add_prefix("f"), labels


def end_to_end(n):
    frame, labels = table(n)
    for model in (linear_model.LogisticRegression, tree.HoeffdingTreeClassifier):
        yield model.__name__, *speed_ups(model, labels, frame.to_dict("records"))


def in_batches(n):
    frame, labels = table(n)
    model, rows = linear_model.LogisticRegression, frame.to_dict("records")
    peers = times(*(learner(imblearn, method, model, labels, rows) for method in SAMPLERS))
    for library, X in ((pd, frame), (pl, pl.from_pandas(frame))):
        y = library.Series(labels)
        for size in (100, 1_000, 10_000):
            batches = [(X[i : i + size], y[i : i + size]) for i in range(0, n, size)]

            def job(name, batches=batches):
                wrapper = getattr(streamsample, name)(model(), seed=1) if name else model()
                for batch in batches:
                    wrapper.learn_many(*batch)

            *ours, bare = times(*(partial(job, name) for name in [*SAMPLERS.values(), None]))
            ratios = (f"{peer / time:.1f}x" for peer, time in zip(peers, ours, strict=True))
            yield f"{library.__name__}, {size:,} rows", *ratios, f"{peers[0] / bare:.1f}x"


def model_free(n):
    """Against river's under-sampler around the idle model, as river has no model-free one."""
    labels = rare(0.01, n)
    pairs = [(None, y) for y in labels.tolist()]

    async def from_async():
        async def source():
            for pair in pairs:
                yield pair

        async for _ in StreamSampler().resample(source()):
            pass

    def many(values, size=n):
        batches = [values[i : i + size] for i in range(0, n, size)]
        return lambda: deque(map(StreamSampler(seed=1).draw_many, batches), 0)

    def cut(method):
        deque(StreamSampler(method=method).batches(pairs, 64), 0)

    texts = np.where(labels, "fraud", "ok").tolist()
    jobs = {
        "draw": lambda: deque(map(StreamSampler().draw, (y for _, y in pairs)), 0),
        "resample, iterator": lambda: deque(StreamSampler().resample(pairs), 0),
        "resample, async": lambda: asyncio.run(from_async()),
        **{f"batches of 64, {method}": partial(cut, method) for method in ("under", "over")},
        **{f"draw_many, numpy, {s:,} a call": many(labels, s) for s in (100, 1_000, 10_000, n)},
        "draw_many, pandas": many(pd.Series(labels)),
        "draw_many, polars": many(pl.Series(labels)),
        "draw_many, Arrow": many(pa.array(labels)),
        "draw_many, list": many(labels.tolist()),
        "draw_many, list of text": many(texts),
    }
    (peer,) = times(learner(imblearn, "under", Idle, labels))
    for name, job in jobs.items():
        (ours,) = times(job)
        yield name, f"{peer / ours:.1f}x", ours / n * 1e9, peak_bytes(job) / n


def import_times():
    modules = ["sys", "streamsample", "river.imblearn", "streamsample.batch", "imblearn"]
    commands = ([sys.executable, "-c", f"import {module}"] for module in modules)
    python, *seconds = times(*(partial(subprocess.run, c, check=True) for c in commands), budget=1)
    return [(name, (time - python) * 1e3) for name, time in zip(modules[1:], seconds, strict=True)]


def run(options):
    sizes = (2_000, 20_000) if options.quick else (10_000, 100_000, 1_000_000)
    n, methods = sizes[1], list(SAMPLERS)
    print_table("learn_one around an idle model", ["stream", *methods], per_event(sizes))
    print_table("learn_one, 1% rare, 10 features", ["model", *methods], end_to_end(n // 2))
    header = ["batches", *methods, "no sampler"]
    print_table("learn_many against river's wrapper, event by event", header, in_batches(n // 2))
    header = ["interface", "speed-up", "ns an event", "peak bytes an event"]
    print_table(f"Without a model, 1% rare, {5 * n:,} events", header, model_free(5 * n))
    print_table("Import time", ["module", "ms"], import_times())
