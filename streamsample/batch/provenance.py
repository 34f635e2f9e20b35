"""What a fitted sampler tells about its result: where each row is from, and how the mix moved."""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from streamsample.batch.containers import wrap
from streamsample.batch.plan import Plan
from streamsample.core.labels import Label, list_labels

_MADE_WHEN_ASKED = ("sample_indices_", "partner_indices_", "is_synthetic_")


class Provenance:
    """Reads the last plan. Arrays as long as the result are only made when asked for."""

    _pickles_plan = True

    def follow(self, values: Any) -> Any:
        """Resample an array that has an entry for each row of X. New rows take their source's."""
        plan = self._fitted_plan
        return wrap(values, "values", plan.n_rows).build(plan.copying_sources())

    def correct_proba(self, proba: Any) -> np.ndarray:
        """Turn the probabilities of a model trained on the result into ones for the original mix.

        Parameters
        ----------
        proba : array of shape (rows, classes)
            As from ``predict_proba``, with a column for each of `classes_`.
        """
        weights = list(self.class_weight_.values())
        proba = np.asarray(proba, float)
        if proba.ndim != 2 or proba.shape[1] != len(weights):
            raise ValueError(
                f"proba needs a column for each of the classes {list_labels(self.class_weight_)}, "
                f"but has shape {proba.shape}"
            )
        weighted = proba * weights
        return weighted / weighted.sum(axis=1, keepdims=True)

    @cached_property
    def sample_indices_(self) -> np.ndarray:
        """For each output row, the position in X of the row that it is, copies or grew from."""
        return self._fitted_plan.sources().copy()

    @cached_property
    def partner_indices_(self) -> np.ndarray:
        """For each output row, the position of its other parent; of its source if it has none."""
        return self._fitted_plan.partners().copy()

    @cached_property
    def is_synthetic_(self) -> np.ndarray:
        """Whether each output row was interpolated. Originals and copies were not."""
        return self._fitted_plan.sources() != self._fitted_plan.partners()

    @property
    def class_weight_(self) -> dict[Label, float]:
        """Each class's share before over its share after: weights that undo the change of mix."""
        self._check_fitted()
        before, after = self._counts
        growth = sum(after.values()) / sum(before.values())
        return {label: growth * before[label] / count for label, count in after.items() if count}

    @property
    def classes_(self) -> np.ndarray:
        """The labels in the output, sorted."""
        labels = list(self.class_weight_)
        return np.array(labels, None if len(set(map(type, labels))) == 1 else object)

    def _keep(self, plan: Plan | None, before: dict[Label, int], after: dict[Label, int]) -> None:
        for name in _MADE_WHEN_ASKED:
            self.__dict__.pop(name, None)
        self._last_plan = plan
        self._pickles_plan = True
        self._counts = (before, after)

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        state = {name: value for name, value in state.items() if name not in _MADE_WHEN_ASKED}
        return state if self._pickles_plan else state | {"_last_plan": None}

    def _check_fitted(self) -> None:
        if "_last_plan" not in vars(self):
            raise NotFittedError(f"this {type(self).__name__} has not resampled a table yet")

    @property
    def _fitted_plan(self) -> Plan:
        self._check_fitted()
        if self._last_plan is None and not self._pickles_plan:
            raise AttributeError(
                "a classifier's copy or pickle leaves out its sampler's row positions: "
                "read them after fit"
            )
        if self._last_plan is None:
            raise AttributeError(
                "row positions are not kept for a Dask DataFrame: "
                "pass a series along instead, as in fit_resample(X, y, row_id=ids)"
            )
        return self._last_plan
