"""numpy arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamsample.batch.containers.base import Block, Container
from streamsample.batch.containers.filling import filled
from streamsample.batch.containers.values import Objects, array_blocks, object_floats
from streamsample.batch.plan import Plan


class Array(Container):
    """An array of any dtype and any number of dimensions."""

    def __init__(self, array: np.ndarray) -> None:
        self.native = array
        self.values = np.asarray(array)
        self.shape = array.shape

    def take(self, plan: Plan) -> Any:
        if type(self.native) is not np.ndarray:  # a mask or a matrix keeps its own behaviour
            return self.native[plan.sources()]
        return filled(self.values, plan)

    def blend(self, plan: Plan, categorical: frozenset[int]) -> Any:
        if self.values.dtype == object:
            return np.column_stack([column.build(plan) for column in self._objects(categorical)])
        out = filled(self.values, plan)
        if categorical:
            nearer = plan.copying_nearer().source
            for position in categorical:
                out[plan.n_kept :, position] = self.values[nearer, position]
        return np.asmatrix(out) if isinstance(self.native, np.matrix) else out

    def blocks(self, rows: np.ndarray | None, categorical: frozenset[int]) -> Iterator[Block]:
        if self.values.dtype == object:
            yield from (column.block(rows) for column in self._objects(categorical))
            return
        values = self.values if rows is None else filled(self.values, Plan(len(self.values), rows))
        if categorical:
            yield from array_blocks(values[:, sorted(categorical)], categorical=True)
            values = np.delete(values, sorted(categorical), axis=1)
        yield from array_blocks(values, categorical=False)

    def floats(self) -> Iterator[tuple[Sequence[int], Any]]:
        if np.ma.is_masked(self.native):
            raise TypeError("X is a masked array: mark missing values with X.filled(numpy.nan)")
        if self.values.dtype.kind == "f":
            yield range(self.shape[1]), self.values
        elif self.values.dtype == object:
            for position, column in enumerate(self.values.T):
                yield from object_floats(position, column)

    def to_numpy(self) -> np.ndarray:
        if np.ma.is_masked(self.native):
            return np.array(self.native.tolist(), object)  # None where masked
        return self.values

    def _objects(self, categorical: frozenset[int]) -> Iterator[Objects]:
        for position, column in enumerate(self.values.T):
            yield Objects(column, position in categorical)
