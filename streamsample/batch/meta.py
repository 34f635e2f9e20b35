"""What the classifiers and the search share towards scikit-learn."""

from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from streamsample._migrations.classifiers import upgraded_classifier
from streamsample.batch.estimators import cloned, is_routing


class MetaClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier that trains copies of its `estimator`."""

    # With metadata routing, the estimator asks for the weights.
    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED}

    estimator: Any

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

    def _keep_columns(self, X: Any) -> None:
        self.__dict__.pop("n_features_in_", None)  # texts have none to replace it
        validate_data(self, X, skip_check_array=True)
        # A pipeline may pick its columns by name, and then takes them in any order.
        self._checks_columns = not isinstance(self.estimator, Pipeline)

    def _check_columns(self, X: Any) -> None:
        """Some estimators would take them in the wrong order without a word."""
        check_is_fitted(self)
        is_flat = getattr(X, "ndim", 2) == 1  # the estimator has the better message for that
        if self._checks_columns and not is_flat:
            validate_data(self, X, reset=False, skip_check_array=True)


def estimator_has(method: str, fitted: str = "estimator_") -> Any:
    """Offer a method only if the estimator does."""
    return available_if(lambda self: hasattr(getattr(self, fitted, self.estimator), method))


def passed_on(attribute: str, fitted: str = "estimator_") -> property:
    """An attribute of the fitted estimator, as one's own."""

    def get(self: MetaClassifier) -> Any:
        check_is_fitted(self)
        return getattr(getattr(self, fitted), attribute)

    return property(get, doc=f"That of `{fitted}`, if it has one.")
