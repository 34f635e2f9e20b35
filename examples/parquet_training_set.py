"""Make a balanced training set from many Parquet files on a Dask cluster, reading each once."""

import tempfile
from pathlib import Path

import dask.bag
import numpy as np
import pandas as pd
from dask.distributed import Client

from streamsample import Reservoir


def write_payments(day, folder):
    rng = np.random.default_rng(day)
    fraud = rng.random(50_000) < 0.002
    amount, hour = rng.lognormal(3 + fraud), rng.integers(24, size=len(fraud))
    payments = pd.DataFrame({"amount": amount, "hour": hour, "fraud": fraud})
    payments.to_parquet(Path(folder, f"{day:02}.parquet"))


def reservoir_of(path):
    payments = pd.read_parquet(path)
    reservoir = Reservoir(4_000, seed=int(path.stem), half_life=None)
    reservoir.add_many(payments.drop(columns="fraud"), payments["fraud"])
    return reservoir


if __name__ == "__main__":
    # Give Client your scheduler's address instead.
    with tempfile.TemporaryDirectory() as folder, Client(n_workers=2, dashboard_address=None):
        for day in range(30):
            write_payments(day, folder)
        files = dask.bag.from_sequence(sorted(Path(folder).glob("*.parquet")))
        X, y, weights = files.map(reservoir_of).fold(Reservoir.merge).compute().sample()

        mean = np.average(X["amount"], weights=weights)
        true_mean = pd.read_parquet(folder)["amount"].mean()
        print(f"{len(X):,} rows, {y.sum():,} of them frauds, stand for {weights.sum():,.0f}")
        print(
            f"Their weighted mean amount is {mean:.1f}, and that of all the files {true_mean:.1f}"
        )
