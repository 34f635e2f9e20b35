"""pandas frames and series. Their own API keeps dtypes and labels that narwhals cannot name."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np

from streamsample.batch.containers.base import Block, Container
from streamsample.batch.containers.filling import filled, gather
from streamsample.batch.containers.frames import Frame
from streamsample.batch.containers.values import Objects, array_blocks, object_floats
from streamsample.batch.plan import Plan
from streamsample.core.labels import Label
from streamsample.core.threads import spans

_SLAB = 2**21  # values read at a time: a view of one block, or else a copy


class PandasFrame(Container):
    """A frame or a series. The result is indexed from 0."""

    def __init__(self, frame: Any) -> None:
        self.pandas = sys.modules["pandas"]
        self.frame, self.shape = frame, frame.shape
        self.names = frame.columns if frame.ndim == 2 else None

    def take(self, plan: Plan) -> Any:
        frame = self.frame
        if frame.ndim == 1 and _is_plain(frame.dtype):
            out = self.pandas.Series(filled(frame.to_numpy(), plan), name=frame.name, copy=False)
        elif frame.ndim == 2 and len(plan) * self.shape[1] > 2**17 and len(self._groups()) == 1:
            out = self._build(plan, frozenset())
        else:
            out = frame.take(plan.sources())
            out.index = self.pandas.RangeIndex(len(plan))
        return self._with_attrs(out)

    def blend(self, plan: Plan, categorical: frozenset[int]) -> Any:
        return self._with_attrs(self._build(plan, categorical))

    def blocks(self, rows: np.ndarray | None, categorical: frozenset[int]) -> Iterator[Block]:
        for (dtype, is_categorical), positions in self._groups(categorical).items():
            if _is_plain(dtype):
                slabs = [
                    values if rows is None else gather(values, rows)
                    for _, values in self._slabs(positions)
                ]
                values = slabs[0] if len(slabs) == 1 else np.hstack(slabs)
                yield from array_blocks(values, is_categorical)
            else:
                for position in positions:
                    yield from self._column_blocks(self._column(position), rows, is_categorical)

    def floats(self) -> Iterator[tuple[Sequence[int], Any]]:
        for (dtype, _), positions in self._groups().items():
            if _is_plain(dtype) and dtype.kind == "f":
                yield from ((positions[span], values) for span, values in self._slabs(positions))
            elif dtype.kind == "f":
                for position in positions:
                    yield [position], self._column(position).to_numpy(float, na_value=0)[:, None]
            elif _is_object(dtype):
                for position in positions:
                    yield from object_floats(position, self._column(position).to_numpy())

    def to_numpy(self) -> np.ndarray:
        return self.frame.to_numpy()

    def factorize(self) -> tuple[list[Label], np.ndarray] | None:
        if self.frame.ndim == 2 or _is_plain(self.frame.dtype):
            return None
        codes, distinct = self.frame.factorize(use_na_sentinel=False)
        return distinct.tolist(), codes

    def _build(self, plan: Plan, categorical: frozenset[int]) -> Any:
        pandas, parts, order = self.pandas, [], []
        nearer = None
        for (dtype, is_categorical), positions in self._groups(categorical).items():
            order += positions
            copied = is_categorical or not (dtype.kind in "iufmM" or _is_object(dtype))
            if copied or plan.partner is None:
                nearer = nearer or plan.copying_nearer()
            if _is_plain(dtype):
                out = np.empty((len(plan), len(positions)), dtype, "F")
                for span, values in self._slabs(positions):
                    filled(values, nearer if copied and nearer else plan, out[:, span])
                parts.append(pandas.DataFrame(out, copy=False))
            elif nearer and (copied or plan.partner is None):
                parts.append(self._select(positions).take(nearer.sources()).reset_index(drop=True))
            else:
                parts += [self._blend_column(self._column(place), plan) for place in positions]
        frame = parts[0]
        if len(parts) > 1 or frame.ndim == 1:
            frame = pandas.concat(parts, axis=1, ignore_index=True).iloc[:, np.argsort(order)]
        frame.columns = self.names
        return frame

    def _blend_column(self, column: Any, plan: Plan) -> Any:
        """A column of objects, or of numbers or times in one of pandas' own dtypes."""
        pandas, dtype = self.pandas, column.dtype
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

    @cached_property
    def _dtypes(self) -> list[Any]:
        return self.frame.dtypes.tolist()

    def _groups(self, categorical: frozenset[int] = frozenset()) -> dict[Any, list[int]]:
        """Positions by dtype, and by whether they are named as categorical."""
        groups: dict[Any, list[int]] = {}
        for position, dtype in enumerate(self._dtypes):
            groups.setdefault((dtype, position in categorical), []).append(position)
        return groups

    def _slabs(self, positions: list[int]) -> Iterator[tuple[slice, np.ndarray]]:
        for span in spans(len(positions), _SLAB // self.shape[0]):
            yield span, self._select(positions[span]).to_numpy()

    def _select(self, positions: list[int]) -> Any:
        if len(positions) == self.shape[1]:
            return self.frame
        if positions[-1] - positions[0] == len(positions) - 1:
            return self.frame.iloc[:, positions[0] : positions[-1] + 1]
        return self.frame.take(positions, axis=1)

    def _column(self, position: int) -> Any:
        return self.frame.iloc[:, position]

    def _with_attrs(self, out: Any) -> Any:
        if self.frame.attrs:
            out.attrs = self.frame.attrs
        return out


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind != "O"


def _is_object(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "O"


def _as_arrow(column: Any) -> Frame:
    pyarrow = sys.modules["pyarrow"]
    return Frame(nw.from_native(pyarrow.table({"column": pyarrow.array(column.array)})))
