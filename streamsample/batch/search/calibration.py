"""From the probabilities of a model trained on resampled rows to those of the original mix.

Dividing by the sampling rates is right only for a model that follows the class mix as a logistic
regression does. A forest hardly moves when rows are repeated, and a full tree says 0 or 1 whatever
the mix. So the correction is learned, from predictions for rows that the model had not seen.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from streamsample._utils.state import stored_as

_PULL = 0.05  # towards no correction, in rows: keeps the fit finite when the classes separate
_LEAST_SLOPE = 1e-3  # above 0, so that the order of the rows is kept


@stored_as("batch.calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """``softmax(slope * log(proba + floor) + intercepts)``: Platt scaling, for any classes."""

    floor: float
    slope: float
    intercepts: np.ndarray

    @classmethod
    def fit(cls, proba: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> Self:
        """The most likely correction, given the column of each row's true class."""
        # A vote of 0 in 5 means "under 1 in 5", not "never".
        floor = max(float(proba.min(where=proba > 0, initial=1)) / 2, 1e-300)
        logs = _logs(proba, floor)
        weights = weights / weights.mean()
        truths = codes, np.arange(len(codes))
        start = np.append(1.0, np.zeros(len(logs)))  # the slope, then the intercepts

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            log_proba = log_softmax(point[0] * logs + point[1:, None], axis=0)
            errors = np.exp(log_proba)
            errors[truths] -= 1
            gradient = np.append((errors * logs).sum(axis=0) @ weights, errors @ weights)
            moved = point - start
            return _PULL * moved @ moved / 2 - log_proba[truths] @ weights, gradient + _PULL * moved

        bounds = [(_LEAST_SLOPE, None)] + [(None, None)] * len(logs)
        best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(floor, float(best[0]), best[1:])

    def apply(self, proba: np.ndarray) -> np.ndarray:
        """Corrected probabilities."""
        return softmax(self.slope * _logs(proba, self.floor) + self.intercepts[:, None], axis=0).T


def _logs(proba: np.ndarray, floor: float) -> np.ndarray:
    """A row for each class, since numpy is slow along a short last axis."""
    return np.log(np.ascontiguousarray(proba.T, float) + floor)
