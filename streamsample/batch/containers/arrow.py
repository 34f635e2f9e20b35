"""Arrow tables, record batches and arrays."""

import sys
from functools import cache
from typing import Any

import numpy as np

from streamsample.batch.containers.frames import Column, Frame
from streamsample.batch.plan import Plan


class ArrowTable(Frame):
    """A table or a record batch. It is worked on with distinct names and with stand-in types."""

    def __init__(self, data: Any) -> None:
        self.arrow = arrow = sys.modules["pyarrow"]
        self.is_batch = isinstance(data, arrow.RecordBatch)
        self.schema = data.schema
        table = arrow.Table.from_batches([data]) if self.is_batch else data
        names = self.schema.names
        kinds = [kind.id for kind in self.schema.types]
        self.is_altered = len(set(names)) < len(names) or not _stand_ins().keys().isdisjoint(kinds)
        if self.is_altered:
            columns = list(map(_workable, table.columns))
            table = arrow.Table.from_arrays(columns, list(map(str, range(len(columns)))))
        super().__init__(table, names, kinds)

    def _rows(self, table: Any, rows: np.ndarray) -> Any:
        return table.take(rows)

    def _columns(self, positions: list[int]) -> Any:
        return self.table.select(positions)

    def _matrix(self, table: Any) -> np.ndarray:
        floats = self.arrow.types.is_floating(table.field(0).type)
        nullable = floats or any(column.null_count for column in table.columns)
        (batch,) = table.combine_chunks().to_batches()
        return batch.to_tensor(null_to_nan=nullable, row_major=False).to_numpy()

    def _split(self, values: np.ndarray) -> list[Any]:
        flat = self.arrow.array(values.ravel("F"))
        length = len(values)
        return [flat.slice(start, length) for start in range(0, values.size, length)]

    def _join(self, columns: list[Any]) -> Any:
        return self.arrow.Table.from_arrays(columns, schema=self.table.schema)

    def _stack(self, tables: list[Any]) -> Any:
        table = self.arrow.concat_tables(tables) if len(tables) > 1 else tables[0]
        if self.is_altered:
            table = self.arrow.Table.from_arrays(table.columns, schema=self.schema)
        if self.is_batch:
            columns = [column.combine_chunks() for column in table.columns]
            return self.arrow.RecordBatch.from_arrays(columns, schema=self.schema)
        return table


class ArrowArray(Column):
    """An array, plain or in chunks."""

    def __init__(self, array: Any) -> None:
        arrow = sys.modules["pyarrow"]
        self.type = array.type
        self.is_plain = isinstance(array, arrow.Array)
        super().__init__(_workable(arrow.chunked_array([array]) if self.is_plain else array))

    def take(self, plan: Plan) -> Any:
        array = super().take(plan)
        array = array if array.type == self.type else array.cast(self.type)
        return array.combine_chunks() if self.is_plain else array


def _workable(column: Any) -> Any:
    stand_in = _stand_ins().get(column.type.id)
    return column if stand_in is None else column.cast(stand_in)


@cache
def _stand_ins() -> dict[int, Any]:
    """For each type that Arrow cannot select from or compute with, one that holds its values."""
    arrow = sys.modules["pyarrow"]
    return {
        arrow.string_view().id: arrow.large_string(),
        arrow.binary_view().id: arrow.large_binary(),
        arrow.date64().id: arrow.date32(),
        arrow.float16().id: arrow.float32(),
    }
