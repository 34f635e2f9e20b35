"""The table of a search's results, its ranking and its plot."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from streamsample._utils.display import axes
from streamsample._utils.extras import require
from streamsample.batch.search.candidates import Candidate
from streamsample.batch.search.trials import Trial

_DIGITS = 12  # means that agree this far differ only by the order of their sums


def ranking(scores: np.ndarray, *ties: np.ndarray) -> np.ndarray:
    """Positions from the best score down, with NaN last. Each of `ties` in turn puts less first.

    >>> ranking(np.array([0.5, np.nan, 0.7, 0.7]), np.array([1, 1, 3, 2])).tolist()
    [3, 2, 0, 1]
    """
    return np.lexsort([*reversed(ties), -scores.round(_DIGITS)])


def tabulate(
    candidates: Sequence[Candidate],
    settings: Sequence[dict[str, Any]],
    trials: Sequence[Mapping[int, Trial]],
    scores: np.ndarray,
) -> dict[str, Any]:
    """Columns with an entry for each candidate and, within it, each setting."""

    def mean(name: str) -> np.ndarray:
        return np.array([np.mean([getattr(t, name) for t in row.values()]) for row in trials])

    rows = list(product(candidates, settings))
    _report_failures([candidate for candidate, _ in rows], trials)
    n_folds = np.array(list(map(len, trials)))
    results: dict[str, Any] = {
        "method": np.array([candidate.method for candidate, _ in rows], object),
        "multiplier": np.array([candidate.multiplier for candidate, _ in rows]),
        "params": [dict(setting) for _, setting in rows],
        "imbalance_ratio": mean("imbalance_ratio"),
        "rows_changed": mean("rows_changed"),
        "n_folds": n_folds,
        "cut_short": n_folds < scores.shape[1],
    }
    complete = scores[~results["cut_short"]]
    if np.isnan(complete.mean(axis=1)).all():
        number = np.isnan(complete).sum(axis=0).argmax() + 1
        raise ValueError(
            f"every candidate scored NaN, most often on fold {number} of {scores.shape[1]}. "
            "Many scorers need each class among a fold's validation rows"
        )
    means, results["std_test_score"] = _means_and_deviations(scores, trials, complete)
    results["mean_test_score"] = means
    order = ranking(means, results["multiplier"], results["rows_changed"])
    order = order[np.lexsort([results["cut_short"][order], np.isnan(means[order])])]
    results["rank_test_score"] = order.argsort() + 1
    results["mean_fit_time"] = mean("fit_time")
    results["mean_score_time"] = mean("score_time")
    for name in sorted({name for setting in settings for name in setting}):
        results[f"param_{name}"] = np.fromiter((row.get(name) for _, row in rows), object)
    return results | {f"split{fold}_test_score": column for fold, column in enumerate(scores.T)}


def _means_and_deviations(
    scores: np.ndarray, trials: Sequence[Mapping[int, Trial]], complete: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Folds differ, so an entry that was cut short gets the best mean less its gap to the best."""
    best = complete[np.nanargmax(complete.mean(axis=1))]
    means = []
    deviations = []
    for row, folds in zip(scores, map(sorted, trials), strict=True):
        means.append(row[folds].mean() + (best.mean() - best[folds].mean()))
        deviations.append(row[folds].std())
    return np.array(means), np.array(deviations)


def _report_failures(
    candidates: Sequence[Candidate], trials: Sequence[Mapping[int, Trial]]
) -> None:
    """Warn of the rows of the results that failed on a fold, or raise if all of them did."""
    reasons = [next((t.failure for t in row.values() if t.failure), None) for row in trials]
    failed = [f"{each}: {why}" for each, why in zip(candidates, reasons, strict=True) if why]
    if len(failed) == len(trials):
        raise ValueError(f"every candidate failed. The first was {failed[0]}")
    if failed:
        warnings.warn(
            f"{len(failed)} of {len(trials)} candidates failed on a fold, and score NaN. "
            f"The first was {failed[0]}",
            FitFailedWarning,
            stacklevel=4,
        )


def plot_results(results: Mapping[str, Any], score_name: str, ax: Any) -> Any:
    """Draw each method's score, at its best setting, against the resulting imbalance ratio."""
    ticker = require("matplotlib.ticker", extra="plot")
    ax = axes(ax)
    ratios = results["imbalance_ratio"]
    scores = results["mean_test_score"]
    is_cut = results["cut_short"]
    order = results["rank_test_score"].argsort()
    for method in dict.fromkeys(results["method"]):
        rows = order[results["method"][order] == method]
        rows = rows[np.unique(results["multiplier"][rows], return_index=True)[1]]
        if method == "none":
            ax.axhline(scores[rows[0]], color="black", linestyle=":", linewidth=1)
            ax.plot(ratios[rows], scores[rows], "s", color="black", label="no resampling")
        else:
            ax.plot(ratios[rows], scores[rows], marker="o", markersize=5, label=method)
            cut = rows[is_cut[rows]]
            ax.plot(ratios[cut], scores[cut], "o", markersize=2.5, color="white")
    ring = {"markersize": 13, "fillstyle": "none", "color": "crimson"}
    ax.plot(ratios[order[:1]], scores[order[:1]], "o", label="best", **ring)
    ax.set(xscale="log", xlabel="imbalance ratio after resampling", ylabel=score_name)
    ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    ax.legend(title="hollow: cut short" if is_cut.any() else None)
    return ax
