"""A source and a sink of your own: two tables of an SQLite database, as a queue and an outbox."""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from river import datasets, linear_model, preprocessing

from streamsample import RandomUnderSampler
from streamsample.service import Sink, Source, run


class EventTable(Source):
    """Its position is the number of the last row that it has given out."""

    name = "events"

    def __init__(self, database):
        self.database = database

    def open(self, position):
        self.last = position or 0

    def read(self, most):
        query = "SELECT number, event FROM events WHERE number > ? ORDER BY number LIMIT ?"
        rows = self.database.execute(query, (self.last, most)).fetchall()
        if not rows:
            return None  # the end; an empty list would wait for more
        self.last = rows[-1][0]
        return [event for _, event in rows]

    def position(self):
        return self.last

    def committed(self, position):
        with self.database:
            self.database.execute("DELETE FROM events WHERE number <= ?", (position,))


class ScoreTable(Sink):
    def __init__(self, database):
        self.database = database

    def write(self, records):
        rows = [(json.dumps(record.to_dict()),) for record in records]
        self.database.executemany("INSERT INTO scores VALUES (?)", rows)

    def flush(self):
        self.database.commit()


def serve(database, checkpoint):
    sampled = RandomUnderSampler(linear_model.LogisticRegression(), seed=1)
    model = preprocessing.StandardScaler() | sampled
    return run(model, EventTable(database), checkpoint=checkpoint, scores=ScoreTable(database))


with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(":memory:")) as database:
    database.execute("CREATE TABLE events (number INTEGER PRIMARY KEY AUTOINCREMENT, event TEXT)")
    database.execute("CREATE TABLE scores (score TEXT)")
    events = [(json.dumps(x | {"y": y}),) for x, y in datasets.Shuttle().take(3_000)]
    for part in (events[:1_000], events[1_000:]):
        database.executemany("INSERT INTO events (event) VALUES (?)", part)
        result = serve(database, Path(folder, "model.checkpoint"))
        [(n_scores,)] = database.execute("SELECT count(*) FROM scores")
        print(f"{result.learned:,} learned, {n_scores:,} scores")
