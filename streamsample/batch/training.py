"""What the classifiers and the search share: checks of their input, and the fit parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from streamsample.batch.classes import RowClasses
from streamsample.batch.containers import wrap
from streamsample.batch.plan import Plan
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
        raise ValueError(f"y needs at least two classes, but has 1 class: {list_labels(counts)}")
    for name, values in aligned.items():
        if values is not None:
            wrap(values, name, table.n_rows)
    return y, table.classes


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


def following(fit_params: Mapping[str, Any], plan: Plan) -> dict[str, Any]:
    """The fit parameters for a plan's rows. Those with an entry for each row follow their rows."""
    followed = dict(fit_params)
    for name, value in fit_params.items():
        if _length(value) == plan.n_rows:
            followed[name] = wrap(value, name).build(plan.copying_sources())
    return followed


def estimator_has(method: str, fitted: str = "estimator_") -> Any:
    """Offer a method only if the estimator does."""
    return available_if(lambda self: hasattr(getattr(self, fitted, self.estimator), method))


def is_routing() -> bool:
    return get_config()["enable_metadata_routing"]


def fit_router(owner: Any, estimator: Any) -> MetadataRouter:
    """For scikit-learn's metadata routing: `fit` passes on what the estimator asks for."""
    to_fit = MethodMapping().add(caller="fit", callee="fit")
    router = MetadataRouter(owner=type(owner).__name__).add_self_request(owner)
    return router.add(estimator=estimator, method_mapping=to_fit)


def routed(owner: Any, fit_params: dict[str, Any]) -> dict[str, Any]:
    """The estimator's share of the parameters. Without metadata routing, that is all of them."""
    return process_routing(owner, "fit", **fit_params).estimator.fit if is_routing() else fit_params


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)
