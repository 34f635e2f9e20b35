"""Resampling Parquet on two small Dask workers, beside just reading and writing it."""

import logging
import shutil
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

from benchmarks.measure import print_table
from streamsample.batch import SMOTE, RandomOverSampler, RandomUnderSampler

WORKER_BYTES = 700_000_000
PARTITION_ROWS, FEATURES, RARE = 140_000, 20, 0.002
SAMPLERS = {
    "read and write": None,
    "under, multiplier 10": RandomUnderSampler(multiplier=10, random_state=0),
    "over, multiplier 10": RandomOverSampler(multiplier=10, random_state=0),
    "SMOTE, multiplier 10": SMOTE(multiplier=10, random_state=0),
    "over, to balance": RandomOverSampler(random_state=0),
    "SMOTE, to balance": SMOTE(random_state=0),
}


def run(options):
    partitions = 6 if options.quick else 160
    with tempfile.TemporaryDirectory() as folder, small_cluster() as client:
        source, target = Path(folder, "source"), Path(folder, "target")
        dd.from_map(partition, range(partitions)).to_parquet(source, write_index=False)
        client.run(lambda: SMOTE)  # imports are not part of the job

        def rows():
            times = []
            for name, sampler in SAMPLERS.items():
                with watching_memory(client) as peak:
                    began = time.perf_counter()
                    rewrite(source, target, sampler)
                    times.append(time.perf_counter() - began)
                counts = np.bincount(pd.read_parquet(target, columns=["label"])["label"])
                written = int(counts[0]), int(counts[1]), gigabytes(target)
                yield name, *written, times[-1], times[-1] / times[0], max(peak) / 1e6
                shutil.rmtree(target)

        title = f"{gigabytes(source):.1f} GB of Parquet, two workers of {WORKER_BYTES / 1e6:.0f} MB"
        header = ["job", "common rows", "rare rows", "GB written", "seconds"]
        print_table(title, [*header, "over read and write", "peak of a worker, MB"], rows())


def rewrite(source, target, sampler):
    frame = dd.read_parquet(source)
    if sampler is not None:
        X, y = sampler.fit_resample(frame.drop(columns="label"), frame["label"])
        frame = X.assign(label=y)
    frame.to_parquet(target, write_index=False)


def partition(number):
    rng = np.random.default_rng(number)
    labels = (rng.random(PARTITION_ROWS) < RARE).astype(int)
    values = rng.standard_normal((PARTITION_ROWS, FEATURES)) + labels[:, None]
    return pd.DataFrame(values).add_prefix("x").assign(label=labels)


def gigabytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e9


@contextmanager
def small_cluster():
    """Two worker processes, with everything that listens on loopback."""
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=WORKER_BYTES,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.WARNING,
    )
    with cluster, Client(cluster) as client:
        yield client


@contextmanager
def watching_memory(client):
    """Samples of the workers' resident memory. A worker that is restarted fails the run."""
    workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
    samples, done = [], threading.Event()

    def watch():
        while not done.wait(0.02):
            samples.extend(worker.memory_info().rss for worker in workers)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()
    if not all(worker.is_running() for worker in workers):
        raise RuntimeError("a worker was restarted, most likely for its memory")
