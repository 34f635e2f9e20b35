"""Flag flights that will be cancelled: from a raw table, through a backtest, to a service.

    python examples/flights.py [flights.csv]

The table has the time `at`, any features, and `target`, which is known a day later. Without a file,
it makes one up. The service is killed half-way, and its scores still equal the backtest's.
"""

import multiprocessing
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from streamsample import Refitted, Thresholded
from streamsample.evaluate import compare
from streamsample.service import Join, load, run

DAY = timedelta(days=1)
JOIN = Join(max_age=2 * DAY)


def new_model():
    return Thresholded(Refitted(seed=1), alert_rate=0.03)


def made_up_flights(n=1_500):
    rng = np.random.default_rng(0)
    carrier = rng.choice(["north", "south", "east", "west"], n)
    gust = np.where(rng.random(n) < 0.7, np.nan, rng.gamma(4, 6, n))
    risk = 0.01 + 0.1 * (carrier == "east") + 0.5 * (gust > 35)
    at = pd.date_range("2024-01-01", periods=n, freq="h")
    target = (rng.random(n) < risk).astype(int)
    return pd.DataFrame({"at": at, "carrier": carrier, "wind_gust": gust, "target": target})


def write_messages(flights, path):
    """Each flight under an id, and a day later its label, as a topic would have them."""
    flights = flights.assign(id=range(len(flights)))
    labels = flights[["id", "target"]].astype("Int64").assign(at=flights["at"] + DAY)
    messages = pd.concat([labels, flights.drop(columns="target")])  # at a tie, labels come first
    messages = messages.sort_values("at", kind="stable")
    messages.to_json(path, orient="records", lines=True, date_format="iso")


def serve(folder, checkpoint_every):
    run(
        new_model(),
        folder / "messages.jsonl",
        label="target",
        id="id",
        time="at",
        join=JOIN,
        scores=folder / "scores.jsonl",
        checkpoint=folder / "model.checkpoint",
        checkpoint_every=checkpoint_every,
    )


def n_scores(folder):
    path = folder / "scores.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def main(flights, folder):
    table = compare(
        {"trees": new_model()},
        flights,
        label="target",
        time="at",
        delay=DAY,
        join=JOIN,
        warm_up=31 * DAY,
    )
    print(table)

    write_messages(flights, folder / "messages.jsonl")
    job = (folder, len(flights) // 5)
    service = multiprocessing.Process(target=serve, args=job)
    service.start()
    while service.is_alive() and n_scores(folder) < len(flights) / 2:
        time.sleep(0.1)
    service.kill()
    service.join()
    print(f"\nKilled after {n_scores(folder):,} scores of {len(flights):,}")
    serve(*job)

    scores = pd.read_json(folder / "scores.jsonl", lines=True, precise_float=True)
    published = scores.drop_duplicates("id").set_index("id")["probabilities"].str["1"]
    backtest = table.to_frame().set_index("row")["trees score"]
    assert published.fillna(0).tolist() == backtest.fillna(0).tolist()  # no class 1 at first
    print(f"{len(published):,} flights were scored, each as in the backtest")
    print("The columns:", load(folder / "model.checkpoint").model.model.fitted.columns)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        real = [pd.read_csv(path, parse_dates=["at"]) for path in sys.argv[1:]]
        main(real[0] if real else made_up_flights(), Path(temporary))
