"""The folds of a search."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv

from streamsample._utils.checks import check_number
from streamsample.batch.classes import RowClasses
from streamsample.batch.warnings import warn


class Fold(NamedTuple):
    """Positions of rows, in ascending order."""

    training: np.ndarray
    validation: np.ndarray


def make_folds(
    cv: Any, X: Any, y: Any, classes: RowClasses, seed: int, split_params: Mapping[str, Any]
) -> list[Fold]:
    """The folds of a splitter or a list. A number means shuffled, stratified folds."""
    if not hasattr(cv, "split") and not np.iterable(cv):
        check_number(cv, "cv", at_least=2, whole=True)
        rare = classes.smallest
        count = classes.counts[rare]
        if count < cv:
            few = f"class {rare!r} has {count:,} of the {len(y):,} rows, too few for {cv} folds"
            if count < 2:
                raise ValueError(f"{few}: a search needs at least 2 of each class")
            warn(f"{few}: the search uses {count}")
            cv = count
        splitter = StratifiedKFold if split_params.get("groups") is None else StratifiedGroupKFold
        cv = splitter(cv, shuffle=True, random_state=seed)
    rows = np.arange(len(y))
    splits = check_cv(cv).split(X, y, **split_params)
    folds = [Fold(*(np.sort(rows[part]) for part in split)) for split in splits]
    if not folds:
        raise ValueError("cv gave no folds. If it is a generator, it may have been used already")
    return folds
