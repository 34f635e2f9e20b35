"""The checkpoint that every later release must open and go on from.

``python -m tests.service.format_1`` made ``format-1.checkpoint``. Once format 1 is released, that
file never changes: a new format gets a file of its own.
"""

from pathlib import Path

from river import base

import streamsample
from streamsample.service import Join, run
from tests.service.helpers import HALF, as_lines, payments, with_late_labels

CHECKPOINT = Path(__file__).with_name("format-1.checkpoint")
SAVED_AFTER = 500
MESSAGES = [{"id": "early", "y": 1}, "junk", *with_late_labels(payments(700, rare=0.1), delay=9)]


class Tallies(base.Classifier):
    """Stands in for a river model, so that the file depends on no version of river."""

    def __init__(self):
        self.counts = {False: [1, 1], True: [1, 1]}

    def learn_one(self, x, y):
        self.counts[x["a"] > 0.75][y] += 1

    def predict_proba_one(self, x):
        counts = self.counts[x["a"] > 0.75]
        return {y: count / sum(counts) for y, count in enumerate(counts)}


class OneOfEach(base.Classifier):
    def __init__(self):
        self.members = [
            streamsample.RandomUnderSampler(Tallies(), HALF, seed=1),
            streamsample.RandomOverSampler(Tallies(), multiplier=3, seed=1),
            streamsample.RandomSampler(Tallies(), seed=1),
            streamsample.ReplayOverSampler(Tallies(), seed=1),
            streamsample.SMOTE(Tallies(), seed=1),
            streamsample.ResampledBagging(Tallies(), n_models=2, seed=1),
            streamsample.AutoSampler(Tallies(), seed=1),
        ]

    def learn_one(self, x, y):
        for member in self.members:
            member.learn_one(x, y)

    def predict_proba_one(self, x):
        return self.members[0].predict_proba_one(x)


def learn(n_messages, file, checkpoint):
    file.write_bytes(as_lines(MESSAGES[:n_messages]))
    join = Join(max_age=30, default_label=0)
    return run(OneOfEach(), file, id="id", join=join, checkpoint=checkpoint)


if __name__ == "__main__":
    import shutil
    import tempfile

    from tests.service import format_1  # so that the file names this module, and not __main__

    with tempfile.TemporaryDirectory() as folder:
        format_1.learn(SAVED_AFTER, Path(folder, "events.jsonl"), Path(folder, "made"))
        shutil.copy(Path(folder, "made"), CHECKPOINT)
