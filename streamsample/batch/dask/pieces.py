"""The partitions of the result, each with its part of the quotas and its own seed.

New rows are spread over as many partitions as they need, so a partition that holds only the rare
class does not grow past what a worker can hold.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd

from streamsample.batch.children import warn_if_few
from streamsample.batch.containers import wrap
from streamsample.batch.dask.partitions import (
    LABEL,
    Census,
    PartitionCounts,
    Partitions,
    read_table,
)
from streamsample.batch.draws import apportion
from streamsample.batch.table import Table
from streamsample.core.labels import Label

MAX_CLASS_ROWS = 1_000_000
MAX_CLASS_VALUES = 50_000_000
"""SMOTE holds a whole class on one worker. The second limit is 400 MB of float64."""
MAX_NEW_PARTITIONS = 100_000
SMALL_PARTITION = 2**20
"""Values that a partition of new rows may hold, however small those of X are."""

RowCounts = dict[Label, int]
WholeClass = tuple[Table, pd.DataFrame]


class Piece(NamedTuple):
    """A partition of the result: `work` makes its `n_rows` rows from the delayed `source`."""

    work: Callable[[Any], pd.DataFrame]
    source: Any
    n_rows: int

    def delayed(self, start: int | None) -> Any:
        """The rows, indexed from `start`, or as they were if that is None."""
        return _task(_indexed, self.source, work=self.work, start=start)


def drawn_pieces(
    sampler: Any,
    source: Partitions,
    census: Census,
    quotas: RowCounts,
    rng: np.random.Generator,
) -> list[Piece]:
    """Random under-sampling or over-sampling, partition by partition."""
    room = _room(source, census, quotas)
    pieces = []
    shares = _share(census, quotas, rng)
    for part, counted, own in zip(source.parts, census.each, shares, strict=True):
        counts = counted.counts
        size = sum((counts | own).values())
        if size <= 2 * room:
            pieces.append(Piece(partial(_draw, sampler, counted, own, _seed(rng)), part, size))
            continue
        pieces.append(_unchanged(part, counted))
        for label, quota in own.items():
            for added in _batches(counts[label], quota - counts[label], room):
                more = {label: counts[label] + added}
                work = partial(_draw, sampler, counted, more, _seed(rng), only_new=True)
                pieces.append(Piece(work, part, added))
    return [piece for piece in pieces if piece.n_rows]


def smote_pieces(
    sampler: Any, source: Partitions, census: Census, quotas: RowCounts, rng: np.random.Generator
) -> list[Piece]:
    """The partitions as they are, then new ones.

    If new rows joined their sources, every partition would wait in memory for the neighbours.
    """
    room = _room(source, census, quotas)
    pairs = zip(source.parts, census.each, strict=True)
    parts = [(part, counted) for part, counted in pairs if counted.counts]
    pieces = [_unchanged(part, counted) for part, counted in parts]
    for label, quota in quotas.items():
        count = census.totals[label]
        if quota == count:
            continue
        if count > MAX_CLASS_ROWS or count * source.width > MAX_CLASS_VALUES:
            raise ValueError(
                f"SMOTE holds all of class {label!r} in memory, but its {count:,} rows of "
                f"{source.width:,} columns are past the limit of {MAX_CLASS_ROWS:,} rows or "
                f"{MAX_CLASS_VALUES:,} values: use RandomOverSampler or RandomUnderSampler"
            )
        warn_if_few(label, count, sampler._check_parameters())
        rows = [
            _task(_of_class, part, counted=counted, label=label)
            for part, counted in parts
            if label in counted.counts
        ]
        whole = _task(_gather, *rows, sampler=sampler, width=source.width)
        for added in _batches(count, quota - count, room):
            work = partial(_interpolate, sampler, added, _seed(rng))
            pieces.append(Piece(work, whole, added))
    return pieces


def _share(census: Census, quotas: RowCounts, rng: np.random.Generator) -> list[RowCounts]:
    """Each partition's quotas: they sum to the whole, and are within a row of proportional."""
    shares: list[RowCounts] = [{} for _ in census.each]
    for label, quota in quotas.items():
        holders = [place for place, counted in enumerate(census.each) if label in counted.counts]
        sizes = np.array([census.each[place].counts[label] for place in holders])
        # Only the change is shared out, so rounding cannot move a partition the wrong way.
        change = quota - census.totals[label]
        own = sizes + np.sign(change) * apportion(rng, sizes, abs(change))
        for place, rows in zip(holders, own.tolist(), strict=True):
            shares[place][label] = rows
    return shares


def _room(source: Partitions, census: Census, quotas: Mapping[Label, int]) -> int:
    """How many rows a partition of new rows should hold."""
    largest = max(sum(counted.counts.values()) for counted in census.each)
    room = max(largest, SMALL_PARTITION // source.meta.shape[1])
    added = sum(quota - census.totals[label] for label, quota in quotas.items())
    if added > room * MAX_NEW_PARTITIONS:
        raise ValueError(
            f"adding {added:,} rows would take more than the limit of {MAX_NEW_PARTITIONS:,} "
            f"new partitions of {room:,} rows"
        )
    return room


def _batches(size: int, total: int, room: int) -> list[int]:
    """`total` in parts. All but the last are whole turns of `size` rows, for ``even=True``.

    >>> _batches(size=4, total=23, room=10)
    [8, 8, 7]
    """
    step = size * max(room // size, 1)
    return [min(step, total - done) for done in range(0, total, step)]


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def _task(work: Callable[..., Any], /, *inputs: Any, **constants: Any) -> Any:
    # Dask searches arguments for tasks and keys, but leaves a partial's alone.
    return dask.delayed(partial(work, **constants))(*inputs)


def _unchanged(part: Any, counted: PartitionCounts) -> Piece:
    return Piece(partial(_checked, counted=counted), part, sum(counted.counts.values()))


def _indexed(source: Any, work: Callable[[Any], pd.DataFrame], start: int | None) -> pd.DataFrame:
    rows = work(source)
    return rows if start is None else rows.set_axis(pd.RangeIndex(start, start + len(rows)))


def _checked(part: pd.DataFrame, counted: PartitionCounts) -> pd.DataFrame:
    read_table(part, counted)
    return part


def _draw(
    sampler: Any,
    counted: PartitionCounts,
    quotas: RowCounts,
    seed: int,
    part: pd.DataFrame,
    only_new: bool = False,
) -> pd.DataFrame:
    table = read_table(part, counted)
    plan = sampler._draw(table, quotas, np.random.default_rng(seed))
    return table.X.build(plan.only_new() if only_new else plan)


def _of_class(part: pd.DataFrame, counted: PartitionCounts, label: Label) -> pd.DataFrame:
    return part.take(read_table(part, counted).classes.rows(label))


def _gather(*parts: pd.DataFrame, sampler: Any, width: int) -> WholeClass:
    """A whole class as a table that knows its neighbours, and the columns that follow X."""
    rows = pd.concat(parts, ignore_index=True)
    for name, dtype in parts[0].dtypes.items():
        # Each partition may have categories of its own, which `concat` turns into plain values.
        if isinstance(dtype, pd.CategoricalDtype) and rows[name].dtype != dtype:
            rows[name] = rows[name].astype("category")
    table = Table(rows.iloc[:, :width], rows[LABEL])
    (label,) = table.classes.counts
    table.class_neighbours(label, sampler._check_parameters(), sampler._categorical(table))
    return table, rows.iloc[:, width:]


def _interpolate(sampler: Any, total: int, seed: int, whole: WholeClass) -> pd.DataFrame:
    table, followers = whole
    (label,) = table.classes.counts
    plan = sampler._grow(table, label, total, np.random.default_rng(seed)).only_new()
    X = table.X.build(plan, sampler._categorical(table))
    return pd.concat([X, wrap(followers, "y").build(plan.copying_sources())], axis=1)
