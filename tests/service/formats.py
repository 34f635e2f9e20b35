"""The checkpoints that every later release must open and go on from.

``python -m tests.service.formats`` makes the newest. Once a format is released, its file never
changes: a new format gets a file of its own.
"""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from streamsample.online import calibrated
from streamsample.service import Join, run
from tests.service.format_1 import OneOfEach
from tests.service.helpers import as_lines, payments, with_late_labels

FORMAT_1 = Path(__file__).with_name("format-1.checkpoint")
FORMAT_2 = Path(__file__).with_name("format-2.checkpoint")
FORMAT_3 = Path(__file__).with_name("format-3.checkpoint")
SAVED_AFTER = 500
EVENTS = payments(700, rare=0.1)
MESSAGES = [{"id": "early", "y": 1}, "junk", *with_late_labels(EVENTS, delay=9)]


def learn(n_messages, file, checkpoint):
    file.write_bytes(as_lines(MESSAGES[:n_messages]))
    join = Join(max_age=30, default_label=0)
    return run(OneOfEach(), file, id="id", join=join, checkpoint=checkpoint)


def state_in(checkpoint):
    """The pickle of the state in a database, read as the manual describes it."""
    with closing(sqlite3.connect(f"{checkpoint.as_uri()}?immutable=1", uri=True)) as database:
        return b"".join(data for (data,) in database.execute("SELECT data FROM state"))[4:]


if __name__ == "__main__":
    calibrated.LEAST_RARE = 10  # so that the file holds the levels too
    with tempfile.TemporaryDirectory() as folder:
        learn(SAVED_AFTER, Path(folder, "events.jsonl"), Path(folder, "made"))
        shutil.copy(Path(folder, "made"), FORMAT_3)
