"""The classifiers for tables, and the search."""

from typing import Any

import numpy as np


def upgraded_classifier(state: dict[str, Any]) -> dict[str, Any]:
    if "methods" in state and "racing" not in state:
        state = _upgraded_search(state)
    if "bootstrap" in state:
        state = {"oob_score": False} | state
    # An ensemble kept the names of the columns, but left it to its members to check them.
    if "feature_names_in_" in state and not hasattr(state["estimator"], "steps"):
        state = {"_columns": list(state["feature_names_in_"])} | state
    return state


def _upgraded_search(state: dict[str, Any]) -> dict[str, Any]:
    """That of 0.1.0 scored every fold, and decided by its corrected probabilities."""
    state = state | {"racing": False}
    if results := state.get("cv_results_"):
        n_folds = np.full(len(results["method"]), state["n_splits_"])
        cut_short = np.zeros_like(n_folds, bool)
        state["cv_results_"] = results | {"n_folds": n_folds, "cut_short": cut_short}
        state["_decides_by_proba"] = hasattr(state["best_estimator_"], "predict_proba")
    return state
