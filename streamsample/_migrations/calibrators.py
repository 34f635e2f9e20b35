"""The calibration of 0.1.0. Its regression carries over, and its priors become counts."""

from typing import Any

import numpy as np

from streamsample._utils.state import STORED_CLASSES

_OLD_MEMORY = 16  # rare events behind its priors
_TINY = 1e-12


def upgraded_calibrator(wrapper: dict[str, Any]) -> Any:
    odds = wrapper["_odds"]
    state = {
        "n_models": odds.n_models,
        "least_chance": 0.5 if "candidates" in wrapper else 0.2,
        "priors": _priors(wrapper),
        "by_class": {label: _platt(old) for label, old in odds.by_class.items()},
        "n_scored": wrapper["_n_scored"],
        "refresh_at": wrapper["_refresh_at"],
        "n_targets": sum(s.n_targets for s in wrapper["_samplers"] if s),
        "rng": wrapper["_rng"],
    }
    return _made("calibrator", state)


def upgraded_priors(state: dict[str, Any]) -> dict[str, Any]:
    renamed = {"window_classes" if name == "pacers" else name: v for name, v in state.items()}
    return renamed | {"discounts": state.get("discounts", {})}


def upgraded_platt(state: dict[str, Any]) -> dict[str, Any]:
    moments = [(0.0, 0.0)] * (len(state["coefficients"]) // 2)
    return (
        state if "spreads" in state else state | {"spreads": [], "moments": moments, "n_sampled": 0}
    )


def _platt(old: Any) -> Any:
    intercept, *slopes = old.weights
    state = {
        "label": old.label,
        "coefficients": [intercept + old.trim, *slopes],
        "covariance": old.covariance,
        "n_rare": round(old.n_rare),
        "n_drifted": round(old.n_rare),
        "steps_due": old.steps_due,
    }
    return _made("platt", state)


def _priors(wrapper: dict[str, Any]) -> Any:
    odds = wrapper["_odds"]
    mean_weights = wrapper["_stands_for"]
    priors = STORED_CLASSES["priors"](odds.n_models)
    if not odds.real:
        return priors
    priors._lay_out(list(odds.real))
    priors.extra_weights = dict.fromkeys(mean_weights, 0.0)
    priors.update(wrapper["sampler"], wrapper["_samplers"])
    if len(odds.real) == 1:
        return priors

    def as_counts(mix: dict[Any, float]) -> np.ndarray:
        shares = np.array([mix.get(label, 0.0) for label in priors.labels])
        in_window = shares[priors.window_classes]
        return shares * _OLD_MEMORY / in_window.min(where=in_window > _TINY, initial=1.0)

    events = as_counts({c: p / mean_weights.get(c, 1.0) for c, p in odds.real.items()})
    weights = events * [mean_weights.get(label, 1.0) for label in priors.labels]
    uses = np.array([as_counts(mix) for mix in _training_priors(odds)])
    if len(odds.real) == 2:  # one with a share of 0 had a prior near 0, which takes large counts
        uses /= np.minimum(2 * uses.min(axis=1, keepdims=True), 1).clip(_TINY**2)
    uses = (uses - 0.5).clip(0)  # the priors add that half again
    priors.quick = priors.slow = np.array([events, weights, *uses])
    return priors


def _training_priors(odds: Any) -> list[dict[Any, float]]:
    if odds.factors:
        return [{c: odds.real[c] / f for c, f in factors.items()} for factors in odds.factors]
    first, second = odds.real
    shares = 1 / (1 + np.exp(-np.array(odds.by_class[second].trained)))
    return [{first: 1 - share, second: share} for share in shares.tolist()]


def _made(name: str, state: dict[str, Any]) -> Any:
    made: Any = object.__new__(STORED_CLASSES[name])
    made.__setstate__(state)
    return made
