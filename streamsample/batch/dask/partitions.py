"""The partitions of a Dask DataFrame with its labels, and the classes that each holds."""

import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta
from dask.utils import get_default_shuffle_method

from streamsample.batch.classes import RowClasses
from streamsample.batch.containers import wrap
from streamsample.batch.table import Table
from streamsample.core.labels import Label

LABEL = "__resampled_y__"
"""The column of a joined partition that holds y."""
_ADVICE = (
    "If the data has changed, resample it again; if its partitions differ from one computation "
    "to the next, as with shuffle_method='disk', persist it first"
)


class PartitionCounts(NamedTuple):
    """A partition's rows by class, and a checksum of its labels in their order."""

    counts: dict[Label, int]
    order: int = 0

    @classmethod
    def of(cls, classes: RowClasses) -> Self:
        return cls(classes.counts, zlib.crc32(classes.codes.tobytes()))


@dataclass(frozen=True)
class Census:
    """Rows by class, in each partition and in all."""

    each: list[PartitionCounts]
    totals: dict[Label, int]


class Partitions:
    """X, y and the aligned series as one frame: the `width` columns of X, then one for each.

    Computed apart, X and y would each repeat the work behind them, and after a shuffle their
    rows could come in different orders.
    """

    def __init__(self, X: Any, y: Any, aligned: Mapping[str, Any]) -> None:
        if not isinstance(X, dd.DataFrame):
            raise TypeError(
                f"X is a Dask {type(X).__name__}: give a DataFrame, as from X.to_frame()"
            )
        series = {"y": y, **aligned}
        for name, values in series.items():
            if not isinstance(values, dd.Series):
                raise TypeError(
                    f"X is a Dask DataFrame, so {name} must be a Dask Series, such as a column "
                    f"of the frame that X came from; got {type(values).__name__}"
                )
            if values.npartitions != X.npartitions:
                raise ValueError(
                    f"X has {X.npartitions:,} partitions, but {name} has {values.npartitions:,}: "
                    "take both from one frame"
                )
        self.y = y
        self.width = len(X.columns)
        self.names = [values.name for values in series.values()]
        roles = tuple(series)
        self.meta = _join(*map(make_meta, [X, *series.values()]), roles=roles)
        options = {"meta": self.meta, "enforce_metadata": False, "roles": roles}
        self.parts = _as_delayed(dd.map_partitions(_join, X, *series.values(), **options))
        self.columns = X.columns

    def count(self) -> Census:
        """Count the classes of each partition. If each is one task, only y is computed."""
        tasks = []
        # Once rows move between partitions, as in a sort, y on its own may be cut elsewhere.
        if len(self.parts[0].dask) == len(self.parts):
            tasks = _as_delayed(self.y.map_partitions(_count, meta=self.y, enforce_metadata=False))
        if len(tasks) != len(self.parts):
            count = dask.delayed(_count)
            tasks = [count(part[LABEL], {"number": n}) for n, part in enumerate(self.parts)]
        each = dask.compute(*tasks)
        totals: Counter[Label] = Counter()
        for counted in each:
            totals.update(counted.counts)
        if not totals:
            raise ValueError("X has 0 rows")
        in_order = RowClasses.read(wrap(np.fromiter(totals, object), "y")).counts
        return Census(list(each), {label: totals[label] for label in in_order})

    def separate(self, joined: Any) -> list[Any]:
        """X and each series from a joined frame, under their own names."""
        others = zip(self.meta.columns[self.width :], self.names, strict=True)
        return [joined[list(self.columns)], *(joined[key].rename(name) for key, name in others)]


def read_table(part: pd.DataFrame, counted: PartitionCounts) -> Table:
    """A joined partition as a table, if it still holds what was counted."""
    table = Table(part, part[LABEL]) if len(part) else None
    if table is None or table.classes.counts != counted.counts:
        raise RuntimeError(
            f"a partition had these rows by class when it was counted, {counted.counts}, and now "
            f"has {table.classes.counts if table else {}}. {_ADVICE}"
        )
    if PartitionCounts.of(table.classes) != counted:
        raise RuntimeError(
            "a partition's labels are in another order than when it was counted, so X and y "
            f"might not match. {_ADVICE}"
        )
    return table


def _as_delayed(collection: Any) -> list[Any]:
    # Dask merges the partitions of a Parquet file when it reads only some of their columns.
    config: dict[str, Any] = {"optimization.tune.active": False}
    # Its shuffle on disk orders rows anew each time, and the result has no index to match them by.
    if get_default_shuffle_method() == "disk":
        config["dataframe.shuffle.method"] = "tasks"
    with dask.config.set(config):
        return collection.to_delayed()


def _join(X: pd.DataFrame, *series: pd.Series, roles: tuple[str, ...]) -> pd.DataFrame:
    joined = X.copy(deep=False)
    for role, values in zip(roles, series, strict=True):
        if not values.index.equals(X.index):
            raise ValueError(
                f"a partition of X and its partition of {role} have different indexes "
                f"({len(X):,} and {len(values):,} rows): take both from one frame"
            )
        joined[f"__resampled_{role}__"] = values
    return joined


def _count(labels: pd.Series, partition_info: dict[str, Any]) -> PartitionCounts:
    if not len(labels):
        return PartitionCounts({})
    try:
        return PartitionCounts.of(RowClasses.read(wrap(labels, "y")))
    except (TypeError, ValueError) as error:
        raise type(error)(f"in partition {partition_info['number']:,}: {error}") from None
