"""``fit_resample`` for a Dask DataFrame: count once, share the quotas, resample lazily."""

from collections.abc import Mapping
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
from sklearn.base import clone

from streamsample.batch.containers import wrap
from streamsample.batch.dask.partitions import Partitions
from streamsample.batch.dask.pieces import drawn_pieces, smote_pieces
from streamsample.batch.draws import as_generator
from streamsample.batch.table import Table


def resample(sampler: Any, X: Any, y: Any, aligned: Mapping[str, Any]) -> tuple[Any, ...]:
    """X, y and the aligned series, resampled and lazy. Only the labels are read now."""
    if sampler._on_dask is None:
        raise TypeError(
            f"{type(sampler).__name__} needs all rows in memory: compute X and y first, "
            "or use RandomUnderSampler, RandomOverSampler or SMOTE"
        )
    rng = as_generator(sampler.random_state)
    series = {name: values for name, values in aligned.items() if values is not None}
    source = Partitions(X, y, series)
    columns = source.meta.iloc[:, : source.width]
    if sampler._on_dask == "by class":  # refuse bad parameters before anything is computed
        sampler._check_parameters()
        sampler._categorical(Table(columns.reindex([0]), [0]))

    census = source.count()
    sampler._check_classes(census.totals)
    quotas = sampler._quotas(census.totals, y)
    # The result must not change if the sampler does, and its seed stays on this side.
    method = clone(sampler).set_params(random_state=None, sampling_strategy="auto")
    if sampler._on_dask == "by class":
        pieces = smote_pieces(method, source, census, quotas, rng)
    else:
        pieces = drawn_pieces(method, source, census, quotas, rng)
    if not pieces:
        raise ValueError("the result would have no rows: every class has a quota of 0")

    meta = source.meta
    divisions = None
    starts = [None] * len(pieces)
    if sampler._sampling_type != "under-sampling":  # new rows have no place in the old index
        *starts, end = np.cumsum([0, *(piece.n_rows for piece in pieces)]).tolist()
        meta = meta.reset_index(drop=True)
        divisions = (*starts, end - 1)
    parts = [piece.delayed(start) for piece, start in zip(pieces, starts, strict=True)]
    with dask.config.set({"dataframe.convert-string": False}):  # objects stay objects
        result = dd.from_delayed(parts, meta, divisions, verify_meta=False)
    X_new, y_new, *others = source.separate(result)
    sampler._record_counts(None, quotas, census.totals, census.totals | quotas, wrap(columns, "X"))
    followers = dict(zip(series, others, strict=True))
    return X_new, y_new, *map(followers.get, aligned)
