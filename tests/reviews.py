"""A service whose labels depend on its own scores, as when a team reviews its alerts."""

from typing import NamedTuple

import numpy as np

from streamsample.service import Join, SharedModel

DELAY = 50  # events, until a label comes
MAX_AGE = 500

# Which events get a label, by their score and their class.
LABELLED = {
    "all": lambda score, y: True,
    "frauds": lambda score, y: y == 1,
    "good ones": lambda score, y: y == 0,
    "alerts": lambda score, y: score.decision == 1,
    "reviewed": lambda score, y: score.decision == 1 or score.audit,
    "two in three": lambda score, y: score.id % 3,
    "one in five": lambda score, y: score.id % 5 == 0,
}


class Served(NamedTuple):
    flagged: np.ndarray
    p: np.ndarray
    y: np.ndarray

    @property
    def recall(self):
        return self.flagged[self.y == 1].mean()

    def after(self, n):
        return Served(*(column[n:] for column in self))


def warm(model, history, default_label=None, **options):
    shared = SharedModel(model, join=Join(MAX_AGE, default_label=default_label), **options)
    for x, y in history:
        shared.learn(x, y)
    return shared


def serve(shared, events, labelled, first_id=0):
    scores = []
    for id, (x, _) in enumerate(events, first_id):
        scores.append(shared.predict(x, id))
        if len(scores) > DELAY:
            score, y = scores[-1 - DELAY], events[len(scores) - 1 - DELAY][1]
            if LABELLED[labelled](score, y):
                shared.label(score.id, y)
    return Served(
        np.array([score.decision == 1 for score in scores]),
        np.array([score.probabilities.get(1, 0.0) for score in scores]),
        np.array([y for _, y in events]),
    )
