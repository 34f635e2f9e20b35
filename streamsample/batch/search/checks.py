"""What a search refuses before it trains anything."""

from typing import Any

import numpy as np

from streamsample.batch.classes import RowClasses
from streamsample.batch.containers import wrap
from streamsample.batch.search.folds import Fold
from streamsample.batch.training import check_classifier
from streamsample.core.labels import list_labels


def check_known(y: Any, classes: np.ndarray) -> None:
    """Refuse labels of which the search knows none, such as text after a fit on numbers."""
    labels = RowClasses.read(wrap(y, "y")).counts
    known = classes.tolist()
    if not set(labels) & set(known):
        raise ValueError(
            f"y has the labels {list_labels(labels)}, but the search was fitted on "
            f"{list_labels(known)}"
        )


def check_model(model: Any, must_rank: bool, n_classes: int) -> None:
    """Refuse an estimator that cannot be trained on resampled rows, or cannot be scored."""
    check_classifier(model)
    name = type(model).__name__
    if not must_rank or hasattr(model, "predict_proba"):
        return
    shapes = [value for key, value in model.get_params().items() if key.endswith("function_shape")]
    if n_classes > 2 and "ovo" in shapes:
        raise ValueError("average precision needs a score for each class, not for each pair")
    if not hasattr(model, "decision_function"):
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
