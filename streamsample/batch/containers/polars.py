"""polars frames."""

import sys
from functools import reduce
from typing import Any

import numpy as np

from streamsample.batch.containers.frames import Frame


class PolarsFrame(Frame):
    """An eager frame."""

    def __init__(self, frame: Any) -> None:
        self.polars = sys.modules["polars"]
        super().__init__(frame, frame.columns, list(map(type, frame.dtypes)))

    def _rows(self, table: Any, rows: np.ndarray) -> Any:
        return table[rows]

    def _columns(self, positions: list[int]) -> Any:
        return self.table[:, positions]

    def _matrix(self, table: Any) -> np.ndarray:
        return np.asfortranarray(table.to_numpy())

    def _split(self, values: np.ndarray) -> list[Any]:
        flat = self.polars.Series(values.ravel("F"))
        length = len(values)
        return [flat.slice(start, length) for start in range(0, values.size, length)]

    def _join(self, columns: list[Any]) -> Any:
        first, *others = map(self.polars.Series.alias, columns, self.table.columns, strict=True)
        return first.to_frame().hstack(others)

    def _stack(self, tables: list[Any]) -> Any:
        return reduce(self.polars.DataFrame.vstack, tables)
