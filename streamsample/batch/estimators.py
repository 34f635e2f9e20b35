"""The user's classifier, from whichever library: how to copy, seed, fit and ask it.

The boosters follow scikit-learn's conventions only in part. The rest of this package calls a
classifier through these functions, and so need not know where they differ.
"""

import sys
from collections.abc import Mapping
from inspect import signature
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelEncoder


def is_routing() -> bool:
    return get_config()["enable_metadata_routing"]


def cloned(value: Any) -> Any:
    """`clone`, also for an estimator whose `get_params` returns copies, which that refuses."""
    try:
        return clone(value, safe=False)
    except RuntimeError:
        if isinstance(value, list | tuple):
            return type(value)(map(cloned, value))
        if isinstance(value, dict):
            return {name: cloned(each) for name, each in value.items()}
        given = cloned(value.get_params(deep=False))
        twin = type(value)(**given)
        kept, again = twin.get_params(deep=False), twin.get_params(deep=False)
        if any(kept[name] is again[name] is not given[name] for name in given):
            raise  # it is no copy: the constructor changes its arguments
        return twin


def seed_names(estimator: Any) -> list[str]:
    """The names by which `set_params` reaches the seeds of an estimator and of its parts."""
    nested = {f"{name}__": value for name, value in estimator.get_params().items()}
    names = []
    for prefix, part in {"": estimator, **nested}.items():
        if hasattr(type(part), "get_params"):
            own = [name for name in part.get_params(deep=False) if _is_seed(name)]
            # Some estimators list only the parameters that they were given.
            if not own and "random_state" in signature(type(part)).parameters:
                own = ["random_state"]
            names += [prefix + name for name in own]
    return names


def last_step(model: Any) -> tuple[str, Any]:
    """The classifier at the end of a pipeline, after the prefix of its fit parameters."""
    prefix = ""
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    return "" if is_routing() else prefix, model


def train(model: Any, X: Any, y: np.ndarray, fit_params: Mapping[str, Any]) -> Any:
    """Fit a model and return it. A pipeline's `sample_weight` is for its last step."""
    prefix, classifier = last_step(model)
    params = dict(fit_params)
    weights = {}
    if "sample_weight" in params:
        weights[f"{prefix}sample_weight"] = params.pop("sample_weight")
    if _is_a(classifier, "xgboost", "XGBClassifier"):
        # It takes only 0, 1, 2 and so on, and has no tag that says so. To number the classes for
        # every estimator would break a `class_weight` that names them.
        encoder = LabelEncoder()
        y = encoder.fit_transform(y)
        if pairs := params.get(f"{prefix}eval_set"):
            params[f"{prefix}eval_set"] = [(rows, encoder.transform(true)) for rows, true in pairs]
        model.original_classes_ = encoder.classes_
    elif _is_a(classifier, "lightgbm", "LGBMClassifier"):
        _as_eval_set(params, prefix, y)
    model.fit(X, y, **params, **weights)
    return model


def classes_of(model: Any) -> np.ndarray:
    """The labels that a model was trained on, in the order of its own probabilities."""
    is_numbered = hasattr(model, "original_classes_")
    return np.asarray(model.original_classes_ if is_numbered else model.classes_)


def decisions(model: Any, X: Any, **options: Any) -> np.ndarray:
    """A label for each row."""
    decided = np.ravel(model.predict(X, **options))  # some give a column
    return model.original_classes_[decided] if hasattr(model, "original_classes_") else decided


def probabilities(model: Any, X: Any, classes: np.ndarray, **options: Any) -> np.ndarray:
    """A column for each of `classes`. The model may lack some, or have them in another order."""
    own = model.predict_proba(X, **options)
    labels, wanted = classes_of(model).tolist(), np.asarray(classes).tolist()
    if labels == wanted:
        return own
    proba = np.zeros((len(own), len(wanted)))
    proba[:, [wanted.index(label) for label in labels]] = own
    return proba


def _is_seed(name: str) -> bool:
    return name.endswith("random_state") or name in ("random_seed", "seed")


def _is_a(classifier: Any, library: str, name: str) -> bool:
    return library in sys.modules and isinstance(classifier, getattr(sys.modules[library], name))


def _are_numbered(y: np.ndarray) -> bool:
    labels = set(y.tolist())
    return labels == set(range(len(labels)))


def _as_eval_set(params: dict[str, Any], prefix: str, labels: np.ndarray) -> None:
    """LightGBM 4.7 numbers the labels of `eval_set`, but misreads those of `eval_y`."""
    X, y = params.get(f"{prefix}eval_X"), params.get(f"{prefix}eval_y")
    if X is not None and y is not None and not _are_numbered(labels):
        del params[f"{prefix}eval_X"], params[f"{prefix}eval_y"]
        pairs = zip(X, y, strict=True) if isinstance(X, tuple) else [(X, y)]
        params[f"{prefix}eval_set"] = list(pairs)
