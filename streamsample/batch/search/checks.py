"""What a search refuses before it trains anything."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from streamsample.batch.classes import RowClasses
from streamsample.batch.containers import wrap
from streamsample.batch.search.folds import Fold
from streamsample.batch.table import Table
from streamsample.core.labels import list_labels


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
        raise ValueError(f"a search needs two classes, but y has 1 class: {list_labels(counts)}")
    for name, values in aligned.items():
        if values is not None:
            wrap(values, name, table.n_rows)
    return y, table.classes


def check_known(y: Any, classes: np.ndarray) -> None:
    """Refuse labels of which the search knows none, such as text after a fit on numbers."""
    labels = RowClasses.read(wrap(y, "y")).counts
    known = classes.tolist()
    if not set(labels) & set(known):
        raise ValueError(
            f"y has the labels {list_labels(labels)}, but the search was fitted on "
            f"{list_labels(known)}"
        )


def check_model(model: Any, must_rank: bool) -> None:
    """Refuse an estimator that cannot be trained on resampled rows, or cannot be scored."""
    tags = get_tags(model)
    name = type(model).__name__
    if tags.estimator_type != "classifier":
        raise TypeError(f"estimator must be a classifier, got {name}")
    if tags.input_tags.pairwise:
        raise ValueError(f"{name} takes a precomputed matrix, which cannot be resampled by rows")
    if must_rank and not (hasattr(model, "predict_proba") or hasattr(model, "decision_function")):
        raise TypeError(
            f"average precision needs predict_proba or decision_function, and {name} has "
            "neither: set scoring to a scorer of labels, such as 'balanced_accuracy'"
        )


def check_folds(folds: list[Fold], classes: RowClasses, sides: tuple[str, ...]) -> None:
    """Refuse folds that validate on a training row, or whose named sides lack a class."""
    for number, fold in enumerate(folds, 1):
        if shared := np.isin(fold.validation, fold.training).sum():
            raise ValueError(
                f"fold {number} of {len(folds)} trains on {shared:,} of its "
                f"{len(fold.validation):,} validation rows: cv must keep the two apart"
            )
        for side in sides:
            rows = getattr(fold, side)
            for label, count in classes.taking(rows).counts.items():
                if not count:
                    raise ValueError(
                        f"class {label!r} has {classes.counts[label]:,} rows, but none is among "
                        f"the {len(rows):,} {side} rows of fold {number} of {len(folds)}: "
                        "use fewer folds, or folds that each hold every class"
                    )
