"""polars frames, Arrow tables and their series, through narwhals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np

from streamsample.batch.containers.base import Block, Container
from streamsample.batch.containers.filling import filled
from streamsample.batch.containers.values import category_block
from streamsample.batch.plan import Plan
from streamsample.core.labels import Label
from streamsample.core.threads import spans

_NUMBERS = (
    *(nw.Float64, nw.Float32, nw.Int64, nw.Int32, nw.Int16, nw.Int8),
    *(nw.UInt64, nw.UInt32, nw.UInt16, nw.UInt8),
)
_TICKS = {nw.Datetime: nw.Int64, nw.Duration: nw.Int64, nw.Date: nw.Int32}
_TEXTS = (nw.String, nw.Categorical, nw.Enum)
_SLAB = 2**20  # values converted at a time


class Frame(Container):
    """A frame or a series. Rows that all stay share their memory with the input."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.shape = frame, frame.shape
        self.is_series = isinstance(frame, nw.Series)
        self.names = None if self.is_series else frame.columns

    def take(self, plan: Plan) -> Any:
        if self.is_series or plan.kept is not None:
            return self.frame[plan.sources()].to_native()
        return _stack(self.frame, self.frame[plan.source]).to_native()

    def blend(self, plan: Plan, categorical: frozenset[int]) -> Any:
        rows, new = plan.among_parents()
        parents, backend = self.frame[rows], self.frame.implementation
        parts, copied = [], []
        for dtype, positions in self._groups(categorical):
            names = self._names(positions)
            if dtype not in _NUMBERS and dtype not in _TICKS:
                copied += names
                continue
            group = self._select(parents, positions)
            if dtype in _NUMBERS and not any(group.null_count().row(0)):
                values = filled(np.asfortranarray(group.to_numpy()), new)
                parts.append(nw.from_dict(dict(zip(names, values.T, strict=True)), backend=backend))
            else:
                parts += [_blend_column(column, new) for column in group.iter_columns()]
        if copied:
            parts.append(parents[:, copied][new.copying_nearer().source])
        added = parts[0] if len(parts) == 1 else nw.concat(parts, how="horizontal")
        if added.columns != self.names:
            added = added[:, self.names]
        return _stack(self.frame if plan.kept is None else self.frame[plan.kept], added).to_native()

    def blocks(self, rows: np.ndarray | None, categorical: frozenset[int]) -> Iterator[Block]:
        frame = self.frame if rows is None else self.frame[rows]
        for dtype, positions in self._groups(categorical):
            group = self._select(frame, positions)
            if dtype in _NUMBERS:
                yield Block("number", group.to_numpy())
            elif dtype in _TICKS:
                yield Block("time", group.select(nw.all().cast(_TICKS[dtype])).to_numpy())
            elif dtype is not None and (dtype is nw.Boolean or dtype.is_numeric()):
                yield Block("number", group.select(nw.all().cast(nw.Float64)).to_numpy())
            else:
                yield from map(_category_block, group.iter_columns())

    def floats(self) -> Iterator[tuple[Sequence[int], Any]]:
        for dtype, positions in self._groups(frozenset()):
            if dtype is not None and dtype.is_float():
                for span in spans(len(positions), _SLAB // self.shape[0]):
                    yield positions[span], self._select(self.frame, positions[span]).to_numpy()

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

    def _select(self, frame: Any, positions: list[int]) -> Any:
        return frame if len(positions) == self.shape[1] else frame[:, positions]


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
    if old.implementation.is_pyarrow():
        # narwhals has no name for a field's nullability or metadata.
        schema, table = old.to_native().schema, new.to_native()
        new = nw.from_native(table if table.schema == schema else table.cast(schema))
    return nw.concat([old, new])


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
