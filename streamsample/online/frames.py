"""Mini-batches, in whichever data frame library they come."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np


def check_batch(X: Any, y: Any, keywords: Mapping[str, Any]) -> None:
    """Refuse a batch that a river model could not take."""
    n_rows = len(nw.from_native(X, eager_only=True))
    nw.from_native(y, series_only=True)
    for name, values in {"y": y, **keywords}.items():
        if np.ndim(values) and len(values) != n_rows:
            raise ValueError(f"X has {n_rows:,} rows, but {name} has {len(values):,}")


def take(values: Any, rows: np.ndarray) -> Any:
    """Rows of a frame, series or array. A single value, such as one weight for all, stays."""
    table = nw.from_native(values, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(table, nw.DataFrame | nw.Series):
        return nw.maybe_reset_index(table[rows]).to_native()
    return np.asarray(values)[rows] if np.ndim(values) else values


def series_like(X: Any, values: np.ndarray) -> Any:
    """A series in the library of `X`."""
    backend = nw.from_native(X, eager_only=True).implementation
    return nw.new_series("", values, backend=backend).to_native()
