"""Steady class priors, from the sampler's quick counts.

Those counts reach back over only 16 rare events, so that the mix recovers at once from a change.
As a prior they are noisy, and every prediction would swing with them. So the calibrator keeps slow
averages. A model takes that long to follow a new mix, so the slow one is its training prior. The
stream's prior must follow a real change at once. With d = log(quick / slow), it is

    prior = slow * exp(d * max(0, 1 - (NOISE / d)^2))

This is the non-negative garrote (Breiman 1995). It ignores a deviation that chance explains, and
follows a larger one almost in full.
"""

from __future__ import annotations

from math import exp, log, sqrt

from streamsample.core.labels import Label
from streamsample.online.odds import Proba, normalised

SLOW_MEMORY = 256  # rare events
NOISE = 0.6  # three standard deviations of the rarest class's log share in the quick counts


def slow_step(new_rare: float, all_rare: float) -> float:
    """The weight of the newest rare events in a slow average. It soon forgets the first ones."""
    memory = min(SLOW_MEMORY, all_rare / 3)
    return new_rare / memory if new_rare < memory else 1.0


def averaged(slow: Proba, quick: Proba, step: float) -> dict[Label, float]:
    return normalised({c: (1 - step) * slow.get(c, p) + step * p for c, p in quick.items()})


def stream_prior(slow: Proba, quick: Proba, counted: Proba, rarest: float) -> dict[Label, float]:
    """`counted` has the shares in the sampler's counts. They differ from `quick` behind a relay."""
    noise = {c: NOISE * sqrt(rarest / share) for c, share in counted.items()}
    return normalised({c: slow[c] * exp(_garrote(quick[c], slow[c], noise[c])) for c in quick})


def lag(slow: Proba, quick: Proba) -> float:
    """How far a model may be from its training prior, in log odds, while it follows a new mix."""
    return max(
        abs(_garrote(share, slow[c], NOISE)) for c, share in quick.items() if share and slow[c]
    )


def _garrote(quick: float, slow: float, noise: float) -> float:
    deviation = log(quick / slow)
    return deviation - noise**2 / deviation if abs(deviation) > noise else 0.0
