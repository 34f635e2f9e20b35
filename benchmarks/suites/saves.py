"""Saving a large model, beside a plain pickle of it."""

import os
import pickle
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from river import forest, neighbors

from benchmarks.measure import best_times, print_table
from streamsample.service import SharedModel


def trained(model, events):
    rng = random.Random(0)
    for _ in range(events):
        x = {f"x{n}": rng.random() for n in range(20)}
        model.learn_one(x, int(x["x0"] + rng.random() > 1))
    return model


def longest_prediction(shared, x):
    """During a save in another thread."""
    with ThreadPoolExecutor() as pool:
        longest, began = 0, time.perf_counter()
        saving = pool.submit(shared.save)
        while not saving.done():
            time.sleep(0.001)
            shared.predict(x)
            longest, began = max(longest, time.perf_counter() - began), time.perf_counter()
    return longest


def row(model, folder):
    plain = folder / "pickle"

    def to_disk():
        with plain.open("wb") as file:
            pickle.dump(model, file)
            file.flush()
            os.fsync(file.fileno())

    with SharedModel(model, folder / type(model).__name__) as shared:
        shared.save()
        memory, disk, save = best_times(lambda: pickle.dumps(model), to_disk, shared.save, budget=9)
        x = {f"x{n}": 0.5 for n in range(20)}
        pause = median(longest_prediction(shared, x) for _ in range(3))
    megabytes = plain.stat().st_size / 1e6
    return [type(model).__name__, megabytes, memory, disk, save, pause, disk / save, memory / pause]


def run(options):
    scale = 1 if options.quick else 10
    window = neighbors.LazySearch(window_size=20_000 * scale)
    models = [
        trained(forest.AMFClassifier(seed=1), 4_900 * scale),  # a few large blocks of bytes
        trained(neighbors.KNNClassifier(engine=window), 20_000 * scale),  # many small objects
    ]
    header = ["model", "MB", "pickle, s", "synced to disk", "save", "pause of predict"]
    with tempfile.TemporaryDirectory() as folder:
        rows = (row(model, Path(folder)) for model in models)
        print_table("A large model", [*header, "synced / save", "pickle / pause"], rows)
