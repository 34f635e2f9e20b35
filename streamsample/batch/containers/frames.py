"""What polars and Arrow share. narwhals reads their dtypes and works on single columns."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from streamsample._utils.threads import spans
from streamsample.batch.containers.base import Block, Container
from streamsample.batch.containers.filling import filled, gather
from streamsample.batch.containers.values import category_block
from streamsample.batch.plan import Plan
from streamsample.core.codes import TEXT_TYPES
from streamsample.core.labels import Label

_INTEGERS = (nw.Int64, nw.Int32, nw.Int16, nw.Int8, nw.UInt64, nw.UInt32, nw.UInt16, nw.UInt8)
_TICKS: dict[Any, Any] = {nw.Datetime: nw.Int64, nw.Duration: nw.Int64, nw.Date: nw.Int32}
_SLAB = 2**22  # values converted at a time


class Frame(Container):
    """A table of immutable columns. Rows that all stay share their memory with the input.

    Whole tables go through their own library, since narwhals would visit each column in Python.
    """

    def __init__(self, table: Any, names: list[str], kinds: Sequence[Hashable]) -> None:
        """Columns whose `kinds` are equal have dtypes of one class."""
        self.table = table
        self.shape = table.shape
        self.names = names
        self._kinds = kinds
        self._read: dict[tuple[int, ...], np.ndarray] = {}

    def take(self, plan: Plan) -> Any:
        if plan.kept is None:
            return self._stack([self.table, self._rows(self.table, plan.source)])
        return self._stack([self._rows(self.table, plan.sources())])

    def blend(self, plan: Plan, categorical: frozenset[int]) -> Any:
        rows, new = plan.among_parents()
        columns: dict[int, Any] = {}
        for dtype, positions in self._groups(categorical):
            values = self._complete(dtype, positions, rows)
            if values is not None:
                made = self._split(filled(values, new))
            elif _is_number(dtype) or dtype in _TICKS:
                parents = self._narwhals(positions, rows).iter_columns()
                made = [_blend_column(column, new) for column in parents]
            else:
                nearer = self._narwhals(positions, plan.copying_nearer().source)
                made = [column.to_native() for column in nearer.iter_columns()]
            columns.update(zip(positions, made, strict=True))
        added = self._join([columns[position] for position in range(self.shape[1])])
        kept = self.table if plan.kept is None else self._rows(self.table, plan.kept)
        return self._stack([kept, added])

    def blocks(self, rows: np.ndarray | None, categorical: frozenset[int]) -> Iterator[Block]:
        for dtype, positions in self._groups(categorical):
            if _is_number(dtype):
                yield Block("number", self._numbers(positions, rows))
                continue
            group = self._narwhals(positions, rows)
            if dtype in _TICKS:
                yield Block("time", group.select(nw.all().cast(_TICKS[dtype])).to_numpy())
            elif dtype is nw.Boolean or dtype.is_numeric():
                yield Block("number", group.select(nw.all().cast(nw.Float64)).to_numpy())
            else:
                yield from map(_category_block, group.iter_columns())

    def floats(self) -> Iterator[tuple[Sequence[int], Any]]:
        for dtype, positions in self._by_dtype:
            if dtype.is_float():
                for span in spans(len(positions), _SLAB // self.shape[0]):
                    yield positions[span], self._numbers(positions[span], None)

    def to_numpy(self) -> np.ndarray:
        return nw.from_native(self.table).to_numpy()

    def plain_columns(self) -> Iterator[tuple[int, list[Any]]]:
        for dtype, positions in self._by_dtype:
            if dtype is nw.String or dtype.is_numeric():
                columns = self._narwhals(positions, None).iter_columns()
                yield from zip(positions, (column.to_list() for column in columns), strict=True)

    @abstractmethod
    def _rows(self, table: Any, rows: np.ndarray) -> Any:
        """Some rows of a table."""

    @abstractmethod
    def _columns(self, positions: list[int]) -> Any:
        """Some columns, as a table."""

    @abstractmethod
    def _matrix(self, table: Any) -> np.ndarray:
        """Numbers of one dtype, laid out by column. Any null makes them floats, with NaN."""

    @abstractmethod
    def _split(self, values: np.ndarray) -> list[Any]:
        """The columns of a matrix."""

    @abstractmethod
    def _join(self, columns: list[Any]) -> Any:
        """A table with this one's schema."""

    @abstractmethod
    def _stack(self, tables: list[Any]) -> Any:
        """Tables one below the other, in the user's form."""

    @cached_property
    def _by_dtype(self) -> list[tuple[Any, list[int]]]:
        groups: dict[Hashable, list[int]] = {}
        for position, kind in enumerate(self._kinds):
            groups.setdefault(kind, []).append(position)
        firsts = self._narwhals([positions[0] for positions in groups.values()], None)
        return list(zip(map(type, firsts.schema.dtypes()), groups.values(), strict=True))

    def _groups(self, categorical: frozenset[int]) -> Iterator[tuple[Any, list[int]]]:
        """Positions by dtype, which is Object for the columns named as categorical."""
        for dtype, positions in self._by_dtype:
            if others := [position for position in positions if position not in categorical]:
                yield dtype, others
        if categorical:
            yield nw.Object, sorted(categorical)

    def _select(self, positions: list[int], rows: np.ndarray | None) -> Any:
        table = self.table if len(positions) == self.shape[1] else self._columns(positions)
        return table if rows is None else self._rows(table, rows)

    def _narwhals(self, positions: list[int], rows: np.ndarray | None) -> Any:
        return nw.from_native(self._select(positions, rows))

    def _numbers(self, positions: list[int], rows: np.ndarray | None) -> np.ndarray:
        """Columns of one dtype as a matrix. A small table is converted only once."""
        if self.shape[0] * self.shape[1] > _SLAB:
            return self._matrix(self._select(positions, rows))
        key = tuple(positions)
        if key not in self._read:
            self._read[key] = self._matrix(self._select(positions, None))
        return self._read[key] if rows is None else gather(self._read[key], rows)

    def _complete(self, dtype: Any, positions: list[int], rows: np.ndarray) -> np.ndarray | None:
        """The columns as a matrix of their own dtype, if they are numbers and none is missing."""
        if not _is_number(dtype):
            return None
        values = self._numbers(positions, rows)
        # Integers come as floats even if their only null is in another row.
        lossy = values.dtype.kind == "f" and (dtype in _INTEGERS or np.isnan(values).any())
        return None if lossy else values


class Column(Container):
    """A series."""

    def __init__(self, series: Any) -> None:
        self.series = nw.from_native(series, series_only=True)
        self.shape = (len(series),)

    def take(self, plan: Plan) -> Any:
        return self.series[plan.sources()].to_native()

    def to_numpy(self) -> np.ndarray:
        if self.series.null_count():
            return np.fromiter(self.series.to_list(), object)
        return self.series.to_numpy()

    def factorize(self) -> tuple[list[Label], np.ndarray] | None:
        if self.series.dtype in TEXT_TYPES and not self.series.null_count():
            return _factorize_texts(self.series)
        return None


def _is_number(dtype: Any) -> bool:
    """Whether numpy has this dtype of number."""
    return dtype.is_float() or dtype in _INTEGERS


def _blend_column(column: Any, plan: Plan) -> Any:
    """New rows for a column of times, or of numbers with nulls."""
    numbers = column.cast(_TICKS.get(type(column.dtype), column.dtype))
    missing = column.is_null().to_numpy()
    plan = plan.avoiding(missing)
    values = filled(numbers.fill_null(0).to_numpy(), plan)
    columns = {"value": values, "present": ~missing[plan.source]}
    new = nw.from_dict(columns, backend=column.implementation)
    return new.select(nw.when("present").then("value").cast(column.dtype))["value"].to_native()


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
