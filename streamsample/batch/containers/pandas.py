"""pandas frames and series. Their own API keeps dtypes and labels that narwhals cannot name."""

import sys
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from streamsample.batch.containers.arrow import ArrowTable
from streamsample.batch.containers.base import Block, Container
from streamsample.batch.containers.filling import fill, filled
from streamsample.batch.containers.values import Objects, array_blocks, object_floats
from streamsample.batch.plan import Plan
from streamsample.core.labels import Label

_SMALL = 2**21  # values; up to here one copy costs less than handling each column by itself


class PandasFrame(Container):
    """A frame or a series. The result is indexed from 0, unless the plan only drops rows."""

    def __init__(self, frame: Any) -> None:
        if not frame.flags.allows_duplicate_labels:  # copies have them
            frame = frame.set_flags(allows_duplicate_labels=True)
        self.frame = frame
        self.shape = frame.shape
        self.names = frame.columns if frame.ndim == 2 else None
        self._read: dict[tuple[int, ...], list[tuple[slice, np.ndarray]]] = {}

    @property
    def pandas(self) -> Any:
        """Not an attribute, as Dask sends a table to other workers, and a module has no pickle."""
        return sys.modules["pandas"]

    def take(self, plan: Plan) -> Any:
        frame = self.frame
        if frame.ndim == 1 and _is_plain(frame.dtype):
            out = self.pandas.Series(filled(frame.to_numpy(), plan), name=frame.name, copy=False)
        elif frame.ndim == 2 and self._is_worth_threads(plan):
            out = self._build(plan, frozenset())
        else:
            out = frame.take(plan.sources())
            if not plan.only_drops:
                out.index = self.pandas.RangeIndex(len(plan))
            return self._with_attrs(out)
        if plan.only_drops:
            out.index = frame.index.take(plan.kept)
        return self._with_attrs(out)

    def blend(self, plan: Plan, categorical: frozenset[int]) -> Any:
        return self._with_attrs(self._build(plan, categorical))

    def blocks(self, rows: np.ndarray | None, categorical: frozenset[int]) -> Iterator[Block]:
        for (dtype, is_categorical), positions in self._groups(categorical).items():
            if _is_plain(dtype):
                some = Plan(self.shape[0], rows)
                arrays = self._arrays(positions)
                if rows is None and len(arrays) == 1:
                    values = arrays[0][1]
                else:
                    values = _filled(arrays, some)
                yield from array_blocks(values, is_categorical)
            else:
                for position in positions:
                    yield from self._column_blocks(self._columns[position], rows, is_categorical)

    def floats(self) -> Iterator[tuple[Sequence[int], Any]]:
        for (dtype, _), positions in self._groups().items():
            if _is_plain(dtype) and dtype.kind == "f":
                yield from ((positions[span], values) for span, values in self._arrays(positions))
            elif dtype.kind == "f":
                for position in positions:
                    yield [position], self._columns[position].to_numpy(float, na_value=0)[:, None]
            elif _is_object(dtype):
                for position in positions:
                    yield from object_floats(position, self._columns[position].to_numpy())

    def to_numpy(self) -> np.ndarray:
        return self.frame.to_numpy()

    def factorize(self) -> tuple[list[Label], np.ndarray] | None:
        if self.frame.ndim == 2 or _is_plain(self.frame.dtype):
            return None
        codes, distinct = self.frame.factorize(use_na_sentinel=False)
        return distinct.tolist(), codes

    def _build(self, plan: Plan, categorical: frozenset[int]) -> Any:
        pandas = self.pandas
        parts = []
        order = []
        nearer = cache(plan.copying_nearer)
        nearer_rows = cache(lambda: nearer().sources())
        for (dtype, is_categorical), positions in self._groups(categorical).items():
            order += positions
            blends = dtype.kind in "iufmM" or _is_object(dtype)
            copied = plan.partner is None or is_categorical or not blends
            if _is_plain(dtype):
                out = _filled(self._arrays(positions), nearer() if copied else plan)
                parts.append(pandas.DataFrame(out, copy=False))
            elif copied:
                parts.append(self._select(positions).take(nearer_rows()).reset_index(drop=True))
            else:
                parts += [self._blend_column(self._columns[place], plan) for place in positions]
        frame = parts[0]
        if len(parts) > 1 or frame.ndim == 1:
            frame = pandas.concat(parts, axis=1, ignore_index=True)
        if order != sorted(order):
            frame = frame.iloc[:, np.argsort(order)]
        frame.columns = self.names
        return frame

    def _blend_column(self, column: Any, plan: Plan) -> Any:
        """A column of objects, or of numbers or times in one of pandas' own dtypes."""
        pandas = self.pandas
        dtype = column.dtype
        if _is_object(dtype):
            return pandas.Series(Objects(column.to_numpy()).build(plan), dtype=object, copy=False)
        if isinstance(dtype, pandas.ArrowDtype):
            return pandas.Series(_as_arrow(column).blend(plan, frozenset())[0], dtype=dtype)
        missing = column.isna().to_numpy(bool)
        new = plan.only_new().avoiding(missing)
        values = filled(self._numbers(column), new)
        if isinstance(dtype, pandas.DatetimeTZDtype):
            added = pandas.Series(values).dt.tz_localize("UTC").dt.tz_convert(dtype.tz)
        else:
            added = pandas.Series(values, dtype=dtype)
            if not isinstance(dtype, pandas.SparseDtype):
                added[missing[new.source]] = pandas.NA
        kept = column if plan.kept is None else column.take(plan.kept)
        return pandas.concat([kept, added], ignore_index=True)

    def _column_blocks(self, column: Any, rows: Any, categorical: bool) -> Iterator[Block]:
        dtype = column.dtype
        if _is_object(dtype):
            yield Objects(column.to_numpy(), categorical).block(rows)
        elif isinstance(dtype, self.pandas.ArrowDtype):
            yield from _as_arrow(column).blocks(rows, frozenset([0] if categorical else []))
        else:
            column = column if rows is None else column.take(rows)
            if categorical or dtype.kind not in "biufmM":
                yield Block("category", column.array.factorize()[0])
            elif dtype.kind in "mM":
                yield from array_blocks(self._numbers(column)[:, None], categorical=False)
            else:
                yield Block("number", column.to_numpy(float, na_value=np.nan)[:, None])

    def _numbers(self, column: Any) -> np.ndarray:
        if isinstance(column.dtype, self.pandas.DatetimeTZDtype):
            return column.dt.tz_convert(None).to_numpy()
        if isinstance(column.dtype, self.pandas.SparseDtype):
            return column.array.to_dense()
        return column.to_numpy(column.dtype.numpy_dtype, na_value=0)

    def _is_worth_threads(self, plan: Plan) -> bool:
        """Whether a plan of copies is large, and numpy can write it: up to 1.8 times as quick."""
        if len(plan) * self.shape[1] < 2**18 or (plan.kept is not None and len(plan) < 1000):
            return False
        large = len(self._by_dtype) == 1 or len(plan) * self.shape[1] > _SMALL
        return large and all(map(_is_plain, self._by_dtype))

    @cached_property
    def _by_dtype(self) -> dict[Any, list[int]]:
        groups: dict[Any, list[int]] = {}
        for position, dtype in enumerate(self.frame.dtypes.tolist()):
            groups.setdefault(dtype, []).append(position)
        return groups

    def _groups(self, categorical: frozenset[int] = frozenset()) -> dict[Any, list[int]]:
        """Positions by dtype, and by whether they are named as categorical."""
        if not categorical:
            return {(dtype, False): positions for dtype, positions in self._by_dtype.items()}
        groups: dict[Any, list[int]] = {}
        for dtype, positions in self._by_dtype.items():
            for position in positions:
                groups.setdefault((dtype, position in categorical), []).append(position)
        return groups

    def _arrays(self, positions: list[int]) -> list[tuple[slice, np.ndarray]]:
        """Columns of one numpy dtype as 2-D arrays, with the part of `positions` in each."""
        key = tuple(positions)
        if key not in self._read:
            self._read[key] = self._read_arrays(positions)
        return self._read[key]

    def _read_arrays(self, positions: list[int]) -> list[tuple[slice, np.ndarray]]:
        small = self.shape[0] * len(positions) <= _SMALL
        # Selecting from a frame of several dtypes is slow if it has an array for each column.
        whole = len(positions) == self.shape[1] or self.shape[1] > 64
        if whole and (small or self._is_one_array(positions)):
            return [(slice(None), self._select(positions).to_numpy())]
        # For a long frame, reading each column where it lies is up to 1.5 times as quick.
        columns = [self._columns[position].to_numpy() for position in positions]
        if small:
            return [(slice(None), np.array(columns).T)]
        return [(slice(place, place + 1), column[:, None]) for place, column in enumerate(columns)]

    def _is_one_array(self, positions: list[int]) -> bool:
        """Whether pandas holds them as one. At 300 columns, using that is 1.6 times as quick."""
        if positions[-1] - positions[0] >= len(positions):
            return False
        head = self._select(positions).iloc[:1]
        return np.may_share_memory(head.to_numpy(), head.to_numpy())  # both are views, not copies

    def _select(self, positions: list[int]) -> Any:
        if len(positions) == self.shape[1]:
            return self.frame
        if positions[-1] - positions[0] == len(positions) - 1:  # a slice is a view, with no copy
            return self.frame.iloc[:, positions[0] : positions[-1] + 1]
        return self.frame.take(positions, axis=1)

    @cached_property
    def _columns(self) -> list[Any]:
        return [column for _, column in self.frame.items()]

    def _with_attrs(self, out: Any) -> Any:
        if self.frame.attrs:
            out.attrs = self.frame.attrs
        return out


class PandasArray(PandasFrame):
    """An index, or an array of one of pandas' own dtypes."""

    def __init__(self, array: Any) -> None:
        pandas = sys.modules["pandas"]
        flat = array.to_flat_index() if isinstance(array, pandas.Index) else array
        super().__init__(pandas.Series(flat))
        self.array = array

    def take(self, plan: Plan) -> Any:
        return self.array.take(plan.sources())


def _filled(arrays: list[tuple[slice, np.ndarray]], plan: Plan) -> np.ndarray:
    first = arrays[0][1]
    if len(arrays) == 1:
        return filled(first, plan)
    out = np.empty((len(plan), len(arrays)), first.dtype, "F")
    fill([(values, out[:, span]) for span, values in arrays], plan)
    return out


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind != "O"


def _is_object(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "O"


def _as_arrow(column: Any) -> ArrowTable:
    pyarrow = sys.modules["pyarrow"]
    return ArrowTable(pyarrow.table({"column": pyarrow.array(column.array)}))
