"""Mini-batches, in whichever data frame library they come."""

from __future__ import annotations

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


def check_batch(X: Any, y: Any, keywords: Mapping[str, Any]) -> None:
    """Refuse a batch that a river model could not take."""
    if not (is_into_dataframe(X) or is_into_series(X)) or not is_into_series(y):
        raise TypeError(
            "learn_many takes a data frame, or a series of texts, and a series of labels, all in "
            f"memory; got {type(X).__name__} and {type(y).__name__}"
        )
    for name, values in {"y": y, **keywords}.items():
        if isinstance(values, Sized) and len(values) != len(X):
            raise ValueError(f"X has {len(X):,} rows, but {name} has {len(values):,}")


def take(values: Any, rows: np.ndarray) -> Any:
    """Rows of a frame, series or array. A single value, such as one weight for all, stays.

    Through narwhals, this would take longer than a model needs to learn the rows.
    """
    if not hasattr(values, "__len__"):
        return values
    if is_pandas_like_dataframe(values) or is_pandas_like_series(values):
        return values.take(rows).reset_index(drop=True)  # river would align on a repeated index
    if is_polars_dataframe(values) or is_polars_series(values):
        return values[rows]
    if hasattr(values, "take"):  # Arrow and numpy
        return values.take(rows)
    return np.asarray(values)[rows]


def series_like(X: Any, values: np.ndarray) -> Any:
    """A series in the library of `X`."""
    backend = nw.from_native(X, eager_only=True, allow_series=True).implementation
    return nw.new_series("", values, backend=backend).to_native()
