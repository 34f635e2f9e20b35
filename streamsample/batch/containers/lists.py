"""Lists and tuples."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, starmap
from typing import Any

import numpy as np

from streamsample.batch.containers.arrays import Array
from streamsample.batch.containers.base import Block, Container
from streamsample.batch.plan import Plan

_ROW_TYPES = (list, tuple, np.ndarray)


class Rows(Container):
    """A list of anything. Original rows and their copies are the user's own objects."""

    def __init__(self, rows: list[Any] | tuple[Any, ...]) -> None:
        self.rows = rows
        self.nested = bool(rows) and isinstance(rows[0], _ROW_TYPES)
        self.shape = (len(rows), len(rows[0])) if self.nested else (len(rows),)

    def take(self, plan: Plan) -> Any:
        rows = [self.rows[row] for row in plan.sources().tolist()]
        return tuple(rows) if isinstance(self.rows, tuple) else rows

    def blend(self, plan: Plan, categorical: frozenset[int]) -> Any:
        new = self._array.blend(plan.only_new(), categorical)
        first = self.rows[0]
        if isinstance(first, np.ndarray):
            rows = list(new)
        elif isinstance(first, tuple):
            rows = list(map(getattr(first, "_make", tuple), new.tolist()))
        else:
            rows = new.tolist()
        kept = self.rows if plan.kept is None else self.take(Plan(plan.n_rows, plan.kept))
        return (*kept, *rows) if isinstance(self.rows, tuple) else [*kept, *rows]

    def blocks(self, rows: np.ndarray | None, categorical: frozenset[int]) -> Iterator[Block]:
        return self._array.blocks(rows, categorical)

    def floats(self) -> Iterator[tuple[Sequence[int], Any]]:
        return self._array.floats()

    def to_numpy(self) -> np.ndarray:
        return self._array.values if self.nested else np.fromiter(self.rows, object, len(self.rows))

    @cached_property
    def _array(self) -> Array:
        width = self.shape[1]
        if not set(map(type, self.rows)) <= set(_ROW_TYPES) or set(map(len, self.rows)) != {width}:
            for position, row in enumerate(self.rows):
                if not isinstance(row, _ROW_TYPES) or len(row) != width:
                    raise ValueError(f"row 0 has {width} values, but row {position} is {row!r:.80}")
        if isinstance(self.rows[0], np.ndarray):
            return Array(np.array(self.rows))
        # NaN does not show that a column is of floats: it also marks gaps among whole numbers.
        if all(type(value) is float and value == value for value in self.rows[0]):
            # Unlike numpy, struct takes neither text nor None. It makes SMOTE 4 times as quick.
            with suppress(struct.error):
                packed = b"".join(starmap(struct.Struct(f"{width}d").pack, self.rows))
                return Array(np.frombuffer(packed).reshape(self.shape))
        # As objects, the columns keep their own types.
        values = np.fromiter(chain.from_iterable(self.rows), object, len(self.rows) * width)
        return Array(values.reshape(self.shape))
