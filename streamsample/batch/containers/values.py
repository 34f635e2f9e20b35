"""Columns of numpy values or Python objects, as numbers or as codes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np

from streamsample.batch.containers.base import Block
from streamsample.batch.containers.filling import filled
from streamsample.batch.plan import Plan
from streamsample.core.codes import factorize
from streamsample.core.labels import is_missing


def category_block(values: np.ndarray) -> Block:
    """A column in which values are only equal or different. All missing values are equal."""
    try:
        distinct, codes = factorize(values)
    except TypeError:  # lists and dicts have no hash
        distinct, codes = factorize(np.fromiter(map(repr, values), object))
    missing = np.fromiter(map(is_missing, distinct), bool)
    return Block("category", np.where(missing[codes], np.intp(-1), codes))


def array_blocks(values: np.ndarray, categorical: bool) -> Iterator[Block]:
    """The columns of a 2-D array that is not of objects."""
    if categorical or values.dtype.kind not in "biufmM":
        yield from map(category_block, values.T)
    elif values.dtype.kind in "mM":
        yield Block("time", np.where(np.isnat(values), np.nan, values.view(np.int64)))
    else:
        yield Block("number", values)


class Objects:
    """A column of Python objects, which are numbers or dates if all present ones are."""

    def __init__(self, values: np.ndarray, categorical: bool = False) -> None:
        self.values = values
        self.dtype = None if categorical or isinstance(values[0], str) else self._infer()

    def block(self, rows: np.ndarray | None) -> Block:
        """The column for measuring distances."""
        rows_or_all = slice(None) if rows is None else rows
        if self.dtype is None:
            return category_block(self.values[rows_or_all])
        (block,) = array_blocks(self._numbers()[rows_or_all, None], categorical=False)
        missing = self.missing[rows_or_all, None]
        return Block(block.kind, np.where(missing, np.nan, block.values))

    def build(self, plan: Plan) -> np.ndarray:
        """The column's rows in a plan with partners."""
        column = filled(self.values, plan.copying_nearer())
        if self.dtype is not None and self.blends:
            partner, _ = plan.blend
            both = ~(self.missing[plan.source] | self.missing[partner])
            column[plan.n_kept :][both] = filled(self._numbers(), plan.only_new(both)).astype(
                object
            )
        return column

    def _infer(self) -> np.dtype | None:
        types = set(map(type, self.values))
        self.missing = np.zeros(len(self.values), bool)
        if not types <= {int, bool, float}:
            self.missing = np.fromiter(map(is_missing, self.values), bool)
        elif float in types:
            self.missing = self.values != self.values
        if self.missing.any():
            types = set(map(type, self.values[~self.missing]))

        def all_are(*kinds: type) -> bool:
            return bool(types) and all(issubclass(kind, kinds) for kind in types)

        # Booleans and decimals count in distances, but a blend would not be of their type.
        self.blends = not types & {bool, np.bool_, Decimal}
        if all_are(int, np.integer):
            present = self.values[~self.missing]
            return (
                np.dtype(np.int64) if -(2**63) <= present.min() <= present.max() < 2**63 else None
            )
        if all_are(int, float, np.integer, np.floating, np.bool_, Decimal):
            return np.dtype(float)
        if types == {datetime} and any(value.tzinfo for value in self.values[~self.missing]):
            return None
        times = {date: "M8[D]", datetime: "M8[us]", timedelta: "m8[us]"}
        return np.dtype(times[kind]) if len(types) == 1 and (kind := types.pop()) in times else None

    def _numbers(self) -> np.ndarray:
        numbers = np.zeros(len(self.values), self.dtype)
        numbers[~self.missing] = self.values[~self.missing]
        return numbers


def object_floats(position: int, values: np.ndarray) -> Iterator[tuple[Sequence[int], np.ndarray]]:
    """A column of objects as floats, if that is what it holds."""
    column = Objects(values)
    if column.dtype is not None and column.dtype.kind == "f":
        yield [position], column.block(None).values
