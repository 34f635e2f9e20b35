"""Mini-batches, in whichever data frame library they come."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

from streamsample.core.labels import Label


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


def series_like(X: Any, values: Any, name: str = "") -> Any:
    """A series in the library of `X`, and with its index if it has one."""
    frame = nw.from_native(X, eager_only=True)
    return _indexed(nw.new_series(name, values, backend=frame.implementation), frame)


def frame_like(X: Any, columns: Mapping[Label, Any]) -> Any:
    """`series_like` for several columns. Only pandas can name them by other things than text."""
    frame = nw.from_native(X, eager_only=True)
    if not frame.implementation.is_pandas_like():
        columns = {str(label): values for label, values in columns.items()}
    return _indexed(nw.from_dict(columns, backend=frame.implementation), frame)


def _indexed(result: Any, like: Any) -> Any:
    native = result.to_native()
    if (index := nw.maybe_get_index(like)) is not None:
        native.index = index
    return native
