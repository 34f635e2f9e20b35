"""Mini-batches, in whichever data frame library they come."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from typing import Any

import narwhals as nw
import numpy as np


def check_batch(X: Any, y: Any, keywords: Mapping[str, Any]) -> None:
    """Refuse a batch that a river model could not take."""
    if not (hasattr(type(X), "columns") and isinstance(X, Sized) and hasattr(y, "to_numpy")):
        kinds = f"{type(X).__name__} and {type(y).__name__}"
        raise TypeError(f"learn_many takes a data frame and a series in memory, got {kinds}")
    for name, values in {"y": y, **keywords}.items():
        if isinstance(values, Sized) and len(values) != len(X):
            raise ValueError(f"X has {len(X):,} rows, but {name} has {len(values):,}")


def take(values: Any, rows: np.ndarray) -> Any:
    """Rows of a frame, series or array. A single value, such as one weight for all, stays.

    Through narwhals, this would take longer than a model needs to learn the rows.
    """
    if not hasattr(values, "__len__"):
        return values
    if hasattr(values, "reset_index"):  # pandas, where river would align on a repeated index
        return values.take(rows).reset_index(drop=True)
    if hasattr(values, "take"):  # Arrow and numpy
        return values.take(rows)
    if hasattr(values, "gather_every"):  # polars
        return values[rows]
    return np.asarray(values)[rows]


def series_like(X: Any, values: np.ndarray) -> Any:
    """A series in the library of `X`."""
    backend = nw.from_native(X, eager_only=True).implementation
    return nw.new_series("", values, backend=backend).to_native()
