"""The user's containers behind one interface: read columns, and turn a plan into rows."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Set
from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import issparse

from streamsample.batch.containers.arrays import Array
from streamsample.batch.containers.base import Container
from streamsample.batch.containers.frames import Frame
from streamsample.batch.containers.lists import Rows
from streamsample.batch.containers.pandas import PandasFrame
from streamsample.batch.containers.sparse import Sparse

__all__ = ["Container", "wrap"]


def wrap(data: Any, name: str) -> Container:
    """The container for `data`, which messages call `name`."""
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
            return PandasFrame(pandas.Series(data))
    if (pyarrow := sys.modules.get("pyarrow")) and isinstance(data, pyarrow.Array):
        data = pyarrow.chunked_array([data])
    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.Series):
        return Frame(frame)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame: collect it first")
    if not isinstance(data, Mapping | Set) and (array := np.asarray(data)).ndim:
        return Array(array)
    raise TypeError(
        f"{name} must be an array, a sparse matrix, a data frame or a list, "
        f"got {type(data).__name__}"
    )
