"""Taking and joining rows in the form that they came in: a list, an array or a data frame."""

import pickle
from collections.abc import Mapping, Sequence, Set
from copy import copy
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import get_pyarrow, is_into_dataframe

from streamsample.core.labels import list_labels

type Rows = Any


def as_rows(X: Any) -> Rows:
    if isinstance(X, list | tuple):
        return list(X)
    if is_into_dataframe(X := _as_table(X)):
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
    # What is taken from a table must not keep the text of all its other rows alive.
    taken = _frame(rows)[places]
    if taken.implementation.is_polars():
        table = taken.to_native()
        texts = [name for name, kind in taken.schema.items() if kind in (nw.String, nw.Binary)]
        return (
            table.with_columns(pickle.loads(pickle.dumps(table.select(texts)))) if texts else table
        )
    if taken.implementation.is_pyarrow():
        return _with_own_dictionaries(taken.to_native())
    return taken.to_native()


def _with_own_dictionaries(table: Any) -> Any:
    arrow = get_pyarrow()
    for place, field in enumerate(table.schema):
        if arrow.types.is_dictionary(kind := field.type):
            # A narrow index could overflow when tables are joined.
            wide = arrow.dictionary(arrow.int32(), kind.value_type, kind.ordered)
            column = table.column(place).cast(wide)
            if kind.value_type in (arrow.string(), arrow.large_string()) and not kind.ordered:
                column = column.cast(kind.value_type).dictionary_encode()
            table = table.set_column(place, field.name, column)
    return table


def own_rows(rows: Rows) -> Rows:
    """Rows from `take`, so that changing one changes no other's."""
    return list(map(copy, rows)) if isinstance(rows, list) else rows


def joined(pieces: Sequence[Rows]) -> Rows:
    """One piece after the other. If any is a list, so is the result."""
    if len(pieces) == 1:
        return pieces[0]
    if any(isinstance(piece, list) for piece in pieces):
        return [row for piece in pieces for row in one_by_one(piece)]
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    frames = list(map(_frame, pieces))
    if frames[0].implementation.is_pyarrow():  # whose files differ in such as large_string
        return get_pyarrow().concat_tables(pieces, promote_options="permissive")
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
        kinds = {rows.dtype.kind, earlier.dtype.kind}
        if len(kinds) > 1 and not kinds <= set("biufO"):
            raise ValueError(f"X holds {rows.dtype}, but has held {earlier.dtype}")
        np.result_type(rows, earlier)  # it refuses records with other fields
        return
    before, now = _frame(earlier), _frame(rows)
    if before.columns != now.columns:
        odd = list_labels({*before.columns} ^ {*now.columns} or now.columns)
        raise ValueError(f"X must have the same columns in the same order as before; see {odd}")
    if not now.implementation.is_pandas():  # which alone finds a common type
        for (name, old), new in zip(before.schema.items(), now.schema.values(), strict=True):
            if old != new:
                raise ValueError(f"column {name!r:.80} is {new}, but has been {old}; cast it")
    if now.implementation.is_pyarrow() and rows.schema != earlier.schema:
        joined([take(table, np.zeros(0, int)) for table in (earlier, rows)])  # it names the field


def _describe(rows: Rows) -> str:
    if isinstance(rows, np.ndarray):
        return f"an array with rows of shape {rows.shape[1:]}"
    return f"a {_frame(rows).implementation.value} table"


def one_by_one(rows: Any) -> Any:
    """The rows of a data frame, as dicts. Anything else comes back as it is."""
    rows = _as_table(rows)
    return _frame(rows).iter_rows(named=True) if is_into_dataframe(rows) else rows


def _as_table(rows: Any) -> Any:
    """narwhals does not know Arrow's record batches."""
    arrow = get_pyarrow()
    return arrow.table(rows) if arrow and isinstance(rows, arrow.RecordBatch) else rows


def _frame(rows: Rows) -> nw.DataFrame[Any]:
    return nw.from_native(rows, eager_only=True)
