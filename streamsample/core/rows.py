"""Taking and joining rows in the form that they came in: a list, an array or a data frame."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe

from streamsample.core.labels import list_labels

type Rows = Any


def as_rows(X: Any) -> Rows:
    if isinstance(X, list | tuple):
        return list(X)
    if is_into_dataframe(X):
        return X
    if isinstance(nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise TypeError("X is a lazy frame: collect it first, or add its parts one by one")
    if isinstance(X, Mapping | Set) or not (array := np.asarray(X)).ndim:
        raise TypeError(f"X must be an array, a data frame or a list, got {type(X).__name__}")
    return array


def take(rows: Rows, places: np.ndarray) -> Rows:
    if isinstance(rows, list):
        return list(map(rows.__getitem__, places.tolist()))
    if isinstance(rows, np.ndarray):
        return rows[places]
    return _frame(rows)[places].to_native()


def joined(pieces: Sequence[Rows]) -> Rows:
    """One piece after the other. If any is a list, so is the result."""
    if len(pieces) == 1:
        return pieces[0]
    if not pieces or any(isinstance(piece, list) for piece in pieces):
        return [row for piece in pieces for row in _one_by_one(piece)]
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    frames = list(map(_frame, pieces))
    whole = nw.concat(frames)
    if whole.implementation.is_pandas():  # which makes plain text of categories that differ
        names = [name for name, kind in frames[0].schema.items() if kind == nw.Categorical]
        return whole.to_native().astype(dict.fromkeys(names, "category"))
    return whole.to_native()


def check_joins(earlier: Rows, rows: Rows) -> None:
    """Refuse rows that could not be joined with earlier ones."""
    if isinstance(earlier, list) or isinstance(rows, list):
        return
    if _describe(rows) != _describe(earlier):
        raise ValueError(f"X is {_describe(rows)}, but has been {_describe(earlier)}")
    if isinstance(rows, np.ndarray):
        if (rows.dtype.kind in "SU") != (earlier.dtype.kind in "SU"):
            raise ValueError(f"X holds {rows.dtype}, but has held {earlier.dtype}")
        return
    before, now = _frame(earlier), _frame(rows)
    if before.columns != now.columns:
        odd = list_labels({*before.columns} ^ {*now.columns} or now.columns)
        raise ValueError(f"X must have the same columns in the same order as before; see {odd}")
    if not now.implementation.is_pandas():  # which alone finds a common type
        for (name, old), new in zip(before.schema.items(), now.schema.values(), strict=True):
            if old != new:
                raise ValueError(f"column {name!r:.80} is {new}, but has been {old}; cast it")


def _describe(rows: Rows) -> str:
    if isinstance(rows, np.ndarray):
        return f"an array with rows of shape {rows.shape[1:]}"
    return f"a {_frame(rows).implementation.value} table"


def _one_by_one(rows: Rows) -> Any:
    return rows if isinstance(rows, list | np.ndarray) else _frame(rows).iter_rows(named=True)


def _frame(rows: Rows) -> nw.DataFrame[Any]:
    return nw.from_native(rows, eager_only=True)
