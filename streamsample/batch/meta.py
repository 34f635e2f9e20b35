"""What the classifiers and the search share towards scikit-learn."""

from abc import abstractmethod
from copy import copy
from dataclasses import replace
from itertools import zip_longest
from typing import Any, ClassVar, Self

import numpy as np
from narwhals.dependencies import is_into_dataframe
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.compose import ColumnTransformer
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from streamsample._migrations.classifiers import upgraded_classifier
from streamsample.batch.containers import wrap
from streamsample.batch.estimators import cloned, is_routing


class MetaClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier that trains copies of its `estimator`."""

    # With metadata routing, the estimator asks for the weights.
    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED}

    estimator: Any
    _columns: list[str] | None = None  # the names that a frame must have

    def get_metadata_routing(self) -> Any:
        to_fit = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self._estimator(), method_mapping=to_fit)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(get_tags(self._estimator()).input_tags)
        return tags

    def __sklearn_clone__(self) -> Self:
        """So that cross-validation also takes the estimators that only `cloned` can copy."""
        shell = copy(self)
        shell.estimator = None
        twin = BaseEstimator.__sklearn_clone__(shell)
        twin.estimator = cloned(self.estimator)
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_classifier(state))

    def _estimator(self) -> Any:
        """The estimator, or else the default one."""
        return self.estimator

    def _routed(self, fit_params: dict[str, Any]) -> dict[str, Any]:
        """The estimator's share of the parameters. Without metadata routing, that is all."""
        if is_routing():
            return dict(process_routing(self, "fit", **fit_params).estimator.fit)
        return fit_params

    def _keep_columns(self, X: Any, model: Any) -> None:
        names = _column_names(X)
        self._columns = None if names and _picks_by_name(model) else names

    def _check_columns(self, X: Any) -> None:
        """Some estimators would take them in the wrong order without a word."""
        check_is_fitted(self)
        if self._columns and (names := _column_names(X)) and names != self._columns:
            found, wanted = next((a, b) for a, b in zip_longest(names, self._columns) if a != b)
            raise ValueError(
                "The feature names should match those that were passed during fit, and must be in "
                f"the same order, but X has {found!r} in place of {wanted!r}"
            )


class AroundOneModel(MetaClassifier):
    """It ends up with one fitted estimator, whose attributes it passes on."""

    @abstractmethod
    def _model(self) -> Any:
        """The fitted estimator."""

    @property
    def feature_importances_(self) -> np.ndarray:
        """The fitted estimator's, if it has them."""
        return self._model().feature_importances_

    @property
    def coef_(self) -> np.ndarray:
        """The fitted estimator's, if it has them."""
        return self._model().coef_

    @property
    def intercept_(self) -> np.ndarray:
        """The fitted estimator's, if it has one."""
        return self._model().intercept_

    @property
    def n_features_in_(self) -> int:
        return self._model().n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        # An estimator's own may be missing, or have lost their spaces.
        return np.array(self._columns, object) if self._columns else self._model().feature_names_in_


def estimator_has(method: str, fitted: str = "estimator_") -> Any:
    """Offer a method only if the estimator does."""
    return available_if(lambda self: hasattr(getattr(self, fitted, self.estimator), method))


def _column_names(X: Any) -> list[str] | None:
    """As in scikit-learn, names count only if all are text."""
    columns = wrap(X, "X").names if is_into_dataframe(X) else None
    if columns is None:
        return None
    names = np.asarray(columns, object).tolist()  # pandas is slow to give them one by one
    return names if all(isinstance(name, str) for name in names) else None


def _picks_by_name(model: Any) -> bool:
    """Whether a fitted model saw the names, and has a `ColumnTransformer` to go by them."""
    has_picker = any(isinstance(part, ColumnTransformer) for part in model.get_params().values())
    return has_picker and hasattr(model, "feature_names_in_")
