"""What `fit` is given, in the classifiers and the search: its checks, and its parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from streamsample.batch.classes import RowClasses
from streamsample.batch.containers import wrap
from streamsample.batch.plan import Plan
from streamsample.batch.table import Table
from streamsample.core.labels import list_labels

VALIDATION_WORDS = frozenset({"val", "eval", "valid", "validation"})


def check_data(X: Any, y: Any, **aligned: Any) -> tuple[np.ndarray, RowClasses]:
    """The labels as scikit-learn's classifiers read them, and their classes."""
    table = Table(X, y)
    if table.X.shape[1:] == (0,):
        raise ValueError(
            f"X has 0 feature(s) (shape={table.X.shape}) while a minimum of 1 is required."
        )
    y = column_or_1d(y, warn=True)
    check_classification_targets(y)
    counts = table.classes.counts
    if len(counts) < 2:
        raise ValueError(f"y needs at least two classes, but has 1 class: {list_labels(counts)}")
    for name, values in aligned.items():
        if values is not None:
            wrap(values, name, table.n_rows)
    return y, table.classes


def weights_as_params(sample_weight: Any) -> dict[str, np.ndarray]:
    """Nothing if there are no weights, since not every estimator takes the argument."""
    if sample_weight is None:
        return {}
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.ndim != 1 or not weights.any():
        raise ValueError("sample_weight needs one number for each row, and not all zero")
    return {"sample_weight": weights}


def weighted_rows(fit_params: Mapping[str, Any], y: np.ndarray) -> np.ndarray:
    """Which rows a sampler may see: those with a weight, and any class that has no other rows.

    A weight of 0 is how scikit-learn's bagging holds a row out, and SMOTE would let it back in
    through its children.
    """
    weights = fit_params.get("sample_weight")
    if weights is None or np.all(weights):
        return np.ones(len(y), bool)
    has_weight = np.asarray(weights) != 0
    return has_weight | ~np.isin(y, np.unique(y[has_weight]))


def check_classifier(model: Any) -> None:
    """Refuse an estimator that cannot be trained on resampled rows."""
    name = type(model).__name__
    if not hasattr(model, "__sklearn_tags__") or get_tags(model).estimator_type != "classifier":
        raise TypeError(f"estimator must be a classifier, got {name}")
    if get_tags(model).input_tags.pairwise:
        raise ValueError(f"{name} takes a precomputed matrix, which cannot be resampled by rows")


def described(value: Any) -> str:
    """A sampler of imbalanced-learn prints as ours does, so its package is named."""
    package = type(value).__module__.partition(".")[0]
    return f"{value!r:.80}" + ("" if package == "builtins" else f" from {package}")


def following(fit_params: Mapping[str, Any], n_rows: int, plan: Plan | None) -> dict[str, Any]:
    """The fit parameters for a resample of `n_rows` rows, whose plan may not be known.

    Those with an entry for each row follow their rows, unless they are named as validation data.

    >>> following({"init_score": [7, 8], "y_val": [0, 1]}, 2, Plan.copying(2, np.array([1, 1, 0])))
    {'init_score': [8, 8, 7], 'y_val': [0, 1]}
    """
    followed = dict(fit_params)
    for name, value in fit_params.items():
        words = name.rpartition("__")[2].lower().split("_")  # after a pipeline's step
        if _length(value) != n_rows or VALIDATION_WORDS.intersection(words):
            continue
        if plan is None:
            raise ValueError(
                f"{name} cannot follow its rows, since the sampler does not say where its rows "
                "come from: it needs sample_indices_, with a position in X for each"
            )
        followed[name] = wrap(value, name).build(plan.copying_sources())
    return followed


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)
