"""Resample a folder of Parquet files with Dask, a partition at a time."""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

from streamsample.batch import SMOTE


def payments(day):
    rng = np.random.default_rng(day)
    fraud = rng.random(20_000) < 0.005
    log_amount, items = rng.normal(3 + fraud), rng.integers(1, 5, size=len(fraud))
    return pd.DataFrame({"log_amount": log_amount, "items": items, "fraud": fraud})


with tempfile.TemporaryDirectory() as folder:
    source, target = Path(folder, "payments"), Path(folder, "resampled")
    dd.from_map(payments, range(7)).to_parquet(source, write_index=False)

    frame = dd.read_parquet(source)
    smote = SMOTE(multiplier=10, random_state=0)
    X, y = smote.fit_resample(frame.drop(columns="fraud"), frame["fraud"])  # reads only the labels
    X.assign(fraud=y).to_parquet(target, write_index=False)

    for path in (source, target):
        counts = dd.read_parquet(path)["fraud"].value_counts().compute()
        print(f"{path.name}: {counts[False]:,} good payments and {counts[True]:,} frauds")
