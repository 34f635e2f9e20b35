"""The user's containers behind one interface: read columns, and turn a plan into rows."""

import sys
from collections.abc import Mapping, Set
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from streamsample.batch.containers.arrays import Array
from streamsample.batch.containers.arrow import ArrowArray, ArrowTable
from streamsample.batch.containers.base import Container
from streamsample.batch.containers.frames import Column
from streamsample.batch.containers.lists import Rows
from streamsample.batch.containers.pandas import PandasArray, PandasFrame
from streamsample.batch.containers.polars import PolarsFrame
from streamsample.batch.containers.sparse import Sparse

__all__ = ["Container", "wrap"]


def wrap(data: Any, name: str, n_rows: int | None = None) -> Container:
    """The container for `data`, which messages call `name`. It must have X's `n_rows`, if given."""
    container = _container(data, name)
    if n_rows is not None and container.shape[0] != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but {name} has {container.shape[0]:,}")
    return container


def _container(data: Any, name: str) -> Container:
    if isinstance(data, np.ndarray) and data.ndim:
        return Array(data)
    if isinstance(data, list | tuple):
        return Rows(data)
    if issparse(data):
        return Sparse(data)
    if pandas := sys.modules.get("pandas"):
        if isinstance(data, pandas.DataFrame | pandas.Series):
            return PandasFrame(data)
        if isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray):
            return PandasArray(data)
    if polars := sys.modules.get("polars"):
        if isinstance(data, polars.DataFrame):
            return PolarsFrame(data)
        if isinstance(data, polars.Series):
            return Column(data)
    if arrow := sys.modules.get("pyarrow"):
        if isinstance(data, arrow.Table | arrow.RecordBatch):
            return ArrowTable(data)
        if isinstance(data, arrow.Array | arrow.ChunkedArray):
            return ArrowArray(data)
    if isinstance(nw.from_native(data, pass_through=True), nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame: collect it first")
    if not isinstance(data, Mapping | Set):
        array = np.asarray(data)
        if array.ndim:
            return Array(array)
    raise TypeError(
        f"{name} must be an array, a sparse matrix, a data frame or a list, "
        f"got {type(data).__name__}"
    )
