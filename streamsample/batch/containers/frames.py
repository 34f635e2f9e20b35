"""polars frames, Arrow tables and their series, through narwhals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np

from streamsample.batch.containers.base import Block, Container
from streamsample.batch.containers.filling import filled, gather
from streamsample.batch.containers.values import category_block
from streamsample.batch.plan import Plan
from streamsample.core.labels import Label
from streamsample.core.threads import spans

_NUMBERS = (
    *(nw.Float64, nw.Float32, nw.Int64, nw.Int32, nw.Int16, nw.Int8),
    *(nw.UInt64, nw.UInt32, nw.UInt16, nw.UInt8),
)
_TICKS: dict[Any, Any] = {nw.Datetime: nw.Int64, nw.Duration: nw.Int64, nw.Date: nw.Int32}
_TEXTS = (nw.String, nw.Categorical, nw.Enum)
_SLAB = 2**22  # values converted at a time


class Frame(Container):
    """A frame or a series. Rows that all stay share their memory with the input."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.shape = frame, frame.shape
        self.is_series = isinstance(frame, nw.Series)
        self.names = None if self.is_series else frame.columns
        self._read: dict[tuple[int, ...], np.ndarray] = {}

    def take(self, plan: Plan) -> Any:
        if self.is_series or plan.kept is not None:
            return self.frame[plan.sources()].to_native()
        return _stack(self.frame, self.frame[plan.source])

    def blend(self, plan: Plan, categorical: frozenset[int]) -> Any:
        rows, new = plan.among_parents()
        parts: list[Any] = []
        copied = []
        for dtype, positions in self._groups(categorical):
            if dtype not in _NUMBERS and dtype not in _TICKS:
                copied += positions
            elif dtype in _NUMBERS and not np.isnan(values := self._numbers(positions, rows)).any():
                names, backend = self._names(positions), self.frame.implementation
                parts.append(nw.from_numpy(filled(values, new), names, backend=backend))
            else:
                columns = self._select(positions)[rows].iter_columns()
                parts += [_blend_column(column, new) for column in columns]
        if copied:
            parts.append(self._select(sorted(copied))[plan.copying_nearer().source])
        added = parts[0] if len(parts) == 1 else nw.concat(parts, how="horizontal")
        if added.columns != self.names:
            added = added[:, list(map(added.columns.index, self.names or []))]
        return _stack(self.frame if plan.kept is None else self.frame[plan.kept], added)

    def blocks(self, rows: np.ndarray | None, categorical: frozenset[int]) -> Iterator[Block]:
        for dtype, positions in self._groups(categorical):
            if dtype in _NUMBERS:
                yield Block("number", self._numbers(positions, rows))
                continue
            group = self._select(positions) if rows is None else self._select(positions)[rows]
            if dtype in _TICKS:
                yield Block("time", group.select(nw.all().cast(_TICKS[dtype])).to_numpy())
            elif dtype is not None and (dtype is nw.Boolean or dtype.is_numeric()):
                yield Block("number", group.select(nw.all().cast(nw.Float64)).to_numpy())
            else:
                yield from map(_category_block, group.iter_columns())

    def floats(self) -> Iterator[tuple[Sequence[int], Any]]:
        for dtype, positions in self._groups(frozenset()):
            if dtype.is_float():
                for span in spans(len(positions), _SLAB // self.shape[0]):
                    yield positions[span], self._numbers(positions[span], None)

    def to_numpy(self) -> np.ndarray:
        if self.is_series and self.frame.null_count():
            return np.fromiter(self.frame.to_list(), object)
        return self.frame.to_numpy()

    def factorize(self) -> tuple[list[Label], np.ndarray] | None:
        if self.is_series and self.frame.dtype in _TEXTS and not self.frame.null_count():
            return _factorize_texts(self.frame)
        return None

    @cached_property
    def _dtypes(self) -> list[Any]:
        return [type(dtype) for dtype in self.frame.schema.values()]

    def _groups(self, categorical: frozenset[int]) -> Iterator[tuple[Any, list[int]]]:
        """Positions by dtype, which is None for the columns named as categorical."""
        groups: dict[Any, list[int]] = {}
        for position, dtype in enumerate(self._dtypes):
            groups.setdefault(None if position in categorical else dtype, []).append(position)
        return iter(groups.items())

    def _names(self, positions: list[int]) -> list[str]:
        assert self.names is not None
        return [self.names[position] for position in positions]

    def _select(self, positions: list[int]) -> Any:
        return self.frame if len(positions) == self.shape[1] else self.frame[:, positions]

    def _numbers(self, positions: list[int], rows: np.ndarray | None) -> np.ndarray:
        """Columns of one dtype, with NaN for null. A small frame is converted only once."""
        if self.shape[0] * self.shape[1] > _SLAB:
            group = self._select(positions)
            return _by_column(group if rows is None else group[rows])
        if (key := tuple(positions)) not in self._read:
            self._read[key] = _by_column(self._select(positions))
        return self._read[key] if rows is None else gather(self._read[key], rows)


class ArrowArray(Frame):
    """A plain Arrow array, which narwhals only knows in chunks."""

    def take(self, plan: Plan) -> Any:
        return super().take(plan).combine_chunks()


def _by_column(frame: Any) -> np.ndarray:
    if frame.implementation.is_pyarrow():  # narwhals would lay it out by row
        return np.array([column.to_numpy() for column in frame.to_native().columns]).T
    return np.asfortranarray(frame.to_numpy())


def _blend_column(column: Any, plan: Plan) -> Any:
    """New rows for a column of times, or of numbers with nulls, as a frame."""
    numbers = column.cast(_TICKS.get(type(column.dtype), column.dtype))
    missing = column.is_null().to_numpy()
    plan = plan.avoiding(missing)
    values = filled(numbers.fill_null(0).to_numpy(), plan)
    columns = {"value": values, "present": ~missing[plan.source]}
    new = nw.from_dict(columns, backend=column.implementation)
    return new.select(nw.when("present").then("value").cast(column.dtype).alias(column.name))


def _stack(old: Any, new: Any) -> Any:
    if not old.implementation.is_pyarrow():
        return nw.concat([old, new]).to_native()
    # narwhals has no name for a field's nullability or metadata.
    top, bottom = old.to_native(), new.to_native()
    bottom = bottom if bottom.schema == top.schema else bottom.cast(top.schema)
    return nw.get_native_namespace(old).concat_tables([top, bottom])


def _factorize_texts(column: Any) -> tuple[list[Label], np.ndarray]:
    texts = column.cast(nw.String)
    distinct = texts.drop_nulls().unique(maintain_order=True).to_list()
    if not distinct:
        return [], np.full(len(texts), -1)
    codes = texts.replace_strict(distinct, list(range(len(distinct))), return_dtype=nw.Int32)
    return distinct, codes.fill_null(-1).to_numpy()


def _category_block(column: Any) -> Block:
    if column.dtype == nw.String:
        return Block("category", _factorize_texts(column)[1])
    return category_block(np.fromiter(column.to_list(), object))
