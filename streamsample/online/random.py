"""Random under-, over- and hybrid sampling around a river classifier."""

from collections.abc import Mapping, Sized
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import (
    is_into_dataframe,
    is_into_series,
    is_pandas_like_dataframe,
    is_pandas_like_series,
    is_polars_dataframe,
    is_polars_series,
)

from streamsample._utils.state import stored_as
from streamsample.core.labels import SCALAR_TYPES, Label, as_label
from streamsample.core.sampler import MAX_REPEATS, MEMORY, StreamSampler
from streamsample.online.models import accepted, check_uses_weight, own_copy
from streamsample.online.wrapper import Wrapper, if_model_has


class RandomWrapper(Wrapper):
    """Trains the model on each event as many times as the sampler draws it."""

    weighted: bool
    _fixed = frozenset({"weighted"})

    def __init__(self, classifier: Any, sampler: StreamSampler, weighted: bool = False) -> None:
        super().__init__(classifier, sampler)
        if weighted:
            check_uses_weight(classifier, "learn_one")
        self._fix(weighted=weighted)

    def learn_one(self, x: Any, y: Label, **kwargs: Any) -> None:
        """Count the event, and train the model on it zero or more times."""
        repeats = self.sampler.draw(y)
        if not repeats:
            return
        if type(y) not in SCALAR_TYPES:
            y = as_label(y)
        if kwargs or self.weighted:
            self._learn_with_keywords(x, y, repeats, accepted(self.classifier, "learn_one", kwargs))
            return
        if repeats > 1:
            classifier = self.classifier
            copy = dict.copy if type(x) is dict else own_copy
            while repeats > 1:
                classifier.learn_one(copy(x), y)
                repeats -= 1
        self.classifier.learn_one(x, y)

    def _learn_with_keywords(self, x: Any, y: Label, repeats: int, kwargs: dict[str, Any]) -> None:
        if self.weighted:
            kwargs["w"] = kwargs.get("w", 1) * repeats
            repeats = 1
        for _ in range(repeats):
            self.classifier.learn_one(own_copy(x), y, **kwargs)

    @if_model_has
    def learn_many(self, X: Any, y: Any, **kwargs: Any) -> None:
        """Resample a data frame, and train the model on it in one call, if it has this method."""
        kwargs = accepted(self.classifier, "learn_many", kwargs)
        _check_batch(X, y, kwargs)
        if self.weighted:
            check_uses_weight(self.classifier, "learn_many")
        repeats = self.sampler.draw_many(y)
        rows = repeats.nonzero()[0]
        if not len(rows):  # an empty batch turns river's linear models into NaN
            return
        if self.weighted:
            kwargs["w"] = _series_like(X, repeats * np.asarray(kwargs.get("w", 1.0)))
        else:
            rows = rows.repeat(repeats[rows])
        kwargs = {name: _take(values, rows) for name, values in kwargs.items()}
        self.classifier.learn_many(_take(X, rows), _take(y, rows), **kwargs)


@stored_as("random_under_sampler")
class RandomUnderSampler(RandomWrapper):
    """Trains a classifier on every event of the scarcest class, and on a sample of the others.

    This is rejection sampling at the rates of https://maxhalford.github.io/blog/undersampling-ratios.

    Parameters
    ----------
    classifier
        A river classifier, or a pipeline that ends in one.
    desired_dist
        Each class's share of the training, in any scale. By default, equal shares.
    seed
        Makes the training repeatable.
    multiplier
        Instead of `desired_dist`: divide each class's imbalance ratio by this, stopping at balance.
    actual_dist
        The stream's mix, if it is known. The rates are then fixed.
    memory
        The counts reach back over about this many events of the rarest class. None never forgets.
    feedback
        Correct each class's rate for the uses that it is owed, so that the mix follows a change.

    Attributes
    ----------
    sampler
        The `StreamSampler`, with the counts and rates.

    Examples
    --------
    >>> from river import datasets, linear_model, preprocessing
    >>> sampled = RandomUnderSampler(linear_model.LogisticRegression(), {0: 0.6, 1: 0.4}, seed=1)
    >>> model = preprocessing.StandardScaler() | sampled
    >>> for x, y in datasets.Shuttle().take(10_000):
    ...     model.learn_one(x, y)
    >>> kept = sampled.sampler.kept
    >>> round(kept[1] / kept.total(), 1)
    0.4
    """

    def __init__(
        self,
        classifier: Any,
        desired_dist: Mapping[Label, float] | None = None,
        seed: int | None = None,
        *,
        multiplier: float | None = None,
        actual_dist: Mapping[Label, float] | None = None,
        memory: float | None = MEMORY,
        feedback: bool = True,
    ) -> None:
        sampler = StreamSampler(
            desired_dist,
            method="under",
            seed=seed,
            multiplier=multiplier,
            actual_dist=actual_dist,
            memory=memory,
            feedback=feedback,
        )
        super().__init__(classifier, sampler)


@stored_as("random_over_sampler")
class RandomOverSampler(RandomWrapper):
    """Trains a classifier on every event, and on those of the rare classes several times over.

    `ReplayOverSampler` spreads the repeats over the stream, which usually gives a better model.

    Parameters
    ----------
    classifier
        A river classifier, or a pipeline that ends in one.
    desired_dist
        Each class's share of the training, in any scale. By default, equal shares.
    seed
        Makes the training repeatable.
    multiplier
        Instead of `desired_dist`: divide each class's imbalance ratio by this, stopping at balance.
    actual_dist
        The stream's mix, if it is known. The rates are then fixed.
    memory
        The counts reach back over about this many events of the rarest class. None never forgets.
    feedback
        Correct each class's rate for the uses that it is owed, so that the mix follows a change.
    max_repeats
        The most times that one event is used.
    weighted
        Make one call with the number of repeats as the weight ``w``. This is quicker, but for a
        gradient model one large step is not the same as many small ones.

    Attributes
    ----------
    sampler
        The `StreamSampler`, with the counts and rates.

    Examples
    --------
    >>> from river import datasets, naive_bayes
    >>> model = RandomOverSampler(naive_bayes.GaussianNB(), multiplier=3, seed=1)
    >>> for x, y in datasets.Shuttle().take(2_000):
    ...     model.learn_one(x, y)
    >>> round(model.sampler.kept[1] / model.sampler.seen[1], 1)
    3.0
    """

    def __init__(
        self,
        classifier: Any,
        desired_dist: Mapping[Label, float] | None = None,
        seed: int | None = None,
        *,
        multiplier: float | None = None,
        actual_dist: Mapping[Label, float] | None = None,
        memory: float | None = MEMORY,
        feedback: bool = True,
        max_repeats: int = MAX_REPEATS,
        weighted: bool = False,
    ) -> None:
        sampler = StreamSampler(
            desired_dist,
            method="over",
            seed=seed,
            multiplier=multiplier,
            actual_dist=actual_dist,
            memory=memory,
            feedback=feedback,
            max_repeats=max_repeats,
        )
        super().__init__(classifier, sampler, weighted)


@stored_as("random_sampler")
class RandomSampler(RandomWrapper):
    """Drops common events and repeats rare ones, for a chosen amount of training.

    Parameters
    ----------
    classifier
        A river classifier, or a pipeline that ends in one.
    sampling_rate
        Model updates for each event, on average.
    desired_dist
        Each class's share of the training, in any scale. By default, equal shares.
    seed
        Makes the training repeatable.
    multiplier
        Instead of `desired_dist`: divide each class's imbalance ratio by this, stopping at balance.
    actual_dist
        The stream's mix, if it is known. The rates are then fixed.
    memory
        The counts reach back over about this many events of the rarest class. None never forgets.
    feedback
        Correct each class's rate for the uses that it is owed, so that the mix follows a change.
    max_repeats
        The most times that one event is used.
    weighted
        Make one call with the number of repeats as the weight ``w``.

    Attributes
    ----------
    sampler
        The `StreamSampler`, with the counts and rates.

    Examples
    --------
    >>> from river import datasets, naive_bayes
    >>> model = RandomSampler(naive_bayes.GaussianNB(), sampling_rate=0.2, seed=1)
    >>> for x, y in datasets.Shuttle().take(5_000):
    ...     model.learn_one(x, y)
    >>> round(model.sampler.kept.total() / 5_000, 1)
    0.2
    """

    def __init__(
        self,
        classifier: Any,
        desired_dist: Mapping[Label, float] | None = None,
        sampling_rate: float = 1.0,
        seed: int | None = None,
        *,
        multiplier: float | None = None,
        actual_dist: Mapping[Label, float] | None = None,
        memory: float | None = MEMORY,
        feedback: bool = True,
        max_repeats: int = MAX_REPEATS,
        weighted: bool = False,
    ) -> None:
        sampler = StreamSampler(
            desired_dist,
            method="hybrid",
            sampling_rate=sampling_rate,
            seed=seed,
            multiplier=multiplier,
            actual_dist=actual_dist,
            memory=memory,
            feedback=feedback,
            max_repeats=max_repeats,
        )
        super().__init__(classifier, sampler, weighted)


def _check_batch(X: Any, y: Any, keywords: Mapping[str, Any]) -> None:
    """Refuse a batch that a river model could not take."""
    if not (is_into_dataframe(X) or is_into_series(X)) or not is_into_series(y):
        raise TypeError(
            "learn_many takes a data frame, or a series of texts, and a series of labels, all in "
            f"memory; got {type(X).__name__} and {type(y).__name__}"
        )
    for name, values in {"y": y, **keywords}.items():
        if isinstance(values, Sized) and len(values) != len(X):
            raise ValueError(f"X has {len(X):,} rows, but {name} has {len(values):,}")


def _take(values: Any, rows: np.ndarray) -> Any:
    """Rows of a frame, series or array. A single value, such as one weight for all, stays.

    Through narwhals, this would take longer than a model needs to learn the rows.
    """
    if not hasattr(values, "__len__"):
        return values
    if is_pandas_like_dataframe(values) or is_pandas_like_series(values):
        taken = values.take(rows)
        taken.index = range(len(rows))  # river would align on a repeated index
        return taken
    if is_polars_dataframe(values) or is_polars_series(values):
        return values[rows]
    if hasattr(values, "take"):  # Arrow and numpy
        return values.take(rows)
    return np.asarray(values)[rows]


def _series_like(X: Any, values: np.ndarray) -> Any:
    """A series in the library of `X`."""
    backend = nw.from_native(X, eager_only=True, allow_series=True).implementation
    return nw.new_series("", values, backend=backend).to_native()
