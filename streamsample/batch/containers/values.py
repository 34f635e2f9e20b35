"""Columns of numpy values or Python objects, as numbers or as codes."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import starmap
from typing import Any

import numpy as np

from streamsample.batch.containers.base import Block
from streamsample.batch.containers.filling import filled
from streamsample.batch.plan import Plan
from streamsample.core.codes import factorize
from streamsample.core.labels import is_missing
from streamsample.neighbors.interpolation import between

_MICROSECONDS = np.dtype("m8[us]")
_TICK = timedelta(microseconds=1)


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
    """A column of Python objects, which are numbers or times if all present ones are."""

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
            partner, _ = plan.partners_and_fractions
            both = ~(self.missing[plan.source] | self.missing[partner])
            column[plan.n_kept :][both] = self._blended(plan.only_new(both))
        return column

    def _blended(self, plan: Plan) -> np.ndarray:
        if self.dtype != _MICROSECONDS:
            return filled(self._numbers(), plan).astype(object)
        # Their own arithmetic keeps the class, zone and resolution that numpy would lose.
        partner, fraction = plan.partners_and_fractions
        parents = zip(
            self.values[plan.source], self.values[partner], fraction.tolist(), strict=True
        )
        return np.fromiter(starmap(_time_between, parents), object)

    def _infer(self) -> np.dtype | None:
        types = set(map(type, self.values))
        if np.ndarray in types:
            return None
        self.missing = np.zeros(len(self.values), bool)
        if not types <= {int, bool, float}:
            self.missing = np.fromiter(map(is_missing, self.values), bool)
        elif float in types:
            self.missing = self.values != self.values
        present = self.values
        if self.missing.any():
            present = self.values[~self.missing]
            types = set(map(type, present))

        def all_are(*kinds: type) -> bool:
            return bool(types) and all(issubclass(kind, kinds) for kind in types)

        # Booleans and decimals count in distances, but a blend would not be of their type.
        self.blends = not types & {bool, np.bool_, Decimal}
        if all_are(int, np.integer):
            fits = -(2**63) <= present.min() <= present.max() < 2**63
            return np.dtype(np.int64) if fits else None
        if all_are(int, float, np.integer, np.floating, np.bool_, Decimal):
            return np.dtype(float)
        if all_are(datetime):  # times with and without a zone cannot be compared
            return _MICROSECONDS if len({value.tzinfo is None for value in present}) == 1 else None
        if all_are(timedelta):
            return _MICROSECONDS
        return np.dtype("M8[D]") if types == {date} else None

    def _numbers(self) -> np.ndarray:
        numbers = np.zeros(len(self.values), self.dtype)
        present = self.values[~self.missing]
        if self.dtype == _MICROSECONDS:
            origin = _in_utc(present[0])
            present = np.fromiter(((value - origin) // _TICK for value in present), np.int64)
        numbers[~self.missing] = present
        return numbers


def object_floats(position: int, values: np.ndarray) -> Iterator[tuple[Sequence[int], np.ndarray]]:
    """A column of objects as floats, if that is what it holds."""
    column = Objects(values)
    if column.dtype is not None and column.dtype.kind == "f":
        yield [position], column.block(None).values


def _time_between(source: Any, partner: Any, fraction: float) -> Any:
    time = between(_in_utc(source), partner, fraction)
    return time.astimezone(source.tzinfo) if getattr(source, "tzinfo", None) else time


def _in_utc(time: Any) -> Any:
    """Within one zone, Python subtracts clock readings, and so ignores a change of the clocks."""
    return time.astimezone(UTC) if getattr(time, "tzinfo", None) else time
