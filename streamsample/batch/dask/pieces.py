"""The partitions of the result, each with its part of the quotas and its own seed.

New rows are spread over as many partitions as they need, so a partition that holds only the rare
class does not grow past what a worker can hold.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd

from streamsample.batch.base import AmountSampler
from streamsample.batch.containers import wrap
from streamsample.batch.dask.partitions import LABEL, Census, Partitions, Tally, read_table
from streamsample.batch.draws import apportion, uses
from streamsample.batch.smote import SMOTE, children, warn_if_few
from streamsample.batch.table import Table
from streamsample.core.labels import Label

MAX_CLASS_ROWS = 1_000_000
MAX_CLASS_VALUES = 50_000_000
"""SMOTE holds a whole class on one worker. The second limit is 400 MB of float64."""
MAX_NEW_PARTITIONS = 100_000
SMALL_PARTITION = 2**20
"""Values that a partition of new rows may hold, however small those of X are."""

Counts = dict[Label, int]


class Piece(NamedTuple):
    """A partition of the result: `work` makes its `n_rows` rows from the delayed `source`."""

    work: Callable[[Any], pd.DataFrame]
    source: Any
    n_rows: int

    def delayed(self, start: int) -> Any:
        """The rows, indexed from `start`."""
        return _task(_indexed, self.source, work=self.work, start=start)


def drawn_pieces(
    sampler: AmountSampler,
    source: Partitions,
    census: Census,
    quotas: Counts,
    rng: np.random.Generator,
) -> list[Piece]:
    """Random under-sampling or over-sampling, partition by partition."""
    room, pieces = _room(source, census, quotas), []
    shares = _share(census, quotas, rng)
    for part, tally, own in zip(source.parts, census.each, shares, strict=True):
        counts = tally.counts
        if (size := sum((counts | own).values())) <= 2 * room:
            pieces.append(Piece(partial(_draw, sampler, tally, own, _seed(rng)), part, size))
            continue
        pieces.append(_unchanged(part, tally))
        for label, quota in own.items():
            for added in _batches(counts[label], quota - counts[label], room):
                more = {label: counts[label] + added}
                work = partial(_draw, sampler, tally, more, _seed(rng), only_new=True)
                pieces.append(Piece(work, part, added))
    return [piece for piece in pieces if piece.n_rows]


def smote_pieces(
    sampler: SMOTE, source: Partitions, census: Census, quotas: Counts, rng: np.random.Generator
) -> list[Piece]:
    """The partitions as they are, then new ones.

    If new rows joined their sources, every partition would wait in memory for the neighbours.
    """
    room = _room(source, census, quotas)
    parts = [pair for pair in zip(source.parts, census.each, strict=True) if pair[1].counts]
    pieces = [_unchanged(part, tally) for part, tally in parts]
    for label, quota in quotas.items():
        if quota == (count := census.totals[label]):
            continue
        if count > MAX_CLASS_ROWS or count * source.width > MAX_CLASS_VALUES:
            raise ValueError(
                f"SMOTE holds all of class {label!r} in memory, but its {count:,} rows of "
                f"{source.width:,} columns are past the limit of {MAX_CLASS_ROWS:,} rows or "
                f"{MAX_CLASS_VALUES:,} values: use RandomOverSampler or RandomUnderSampler"
            )
        warn_if_few(label, count, sampler.k_neighbors)
        rows = [
            _task(_of_class, part, tally=tally, label=label)
            for part, tally in parts
            if label in tally.counts
        ]
        whole = _task(_gather, *rows, sampler=sampler, width=source.width)
        for added in _batches(count, quota - count, room):
            work = partial(_interpolate, sampler, source.width, added, _seed(rng))
            pieces.append(Piece(work, whole, added))
    return pieces


def _share(census: Census, quotas: Counts, rng: np.random.Generator) -> list[Counts]:
    """Each partition's quotas: they sum to the whole, and are within a row of proportional."""
    shares: list[Counts] = [{} for _ in census.each]
    for label, quota in quotas.items():
        holders = [place for place, tally in enumerate(census.each) if label in tally.counts]
        sizes = np.array([census.each[place].counts[label] for place in holders])
        # Only the change is shared out, so rounding cannot move a partition the wrong way.
        change = quota - census.totals[label]
        own = sizes + np.sign(change) * apportion(rng, sizes, abs(change))
        for place, rows in zip(holders, own.tolist(), strict=True):
            shares[place][label] = rows
    return shares


def _room(source: Partitions, census: Census, quotas: Mapping[Label, int]) -> int:
    """How many rows a partition of new rows should hold."""
    largest = max(sum(tally.counts.values()) for tally in census.each)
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


def _unchanged(part: Any, tally: Tally) -> Piece:
    return Piece(partial(_checked, tally=tally), part, sum(tally.counts.values()))


def _indexed(source: Any, work: Callable[[Any], pd.DataFrame], start: int) -> pd.DataFrame:
    rows = work(source)
    return rows.set_axis(pd.RangeIndex(start, start + len(rows)))


def _checked(part: pd.DataFrame, tally: Tally) -> pd.DataFrame:
    read_table(part, tally)
    return part


def _draw(
    sampler: AmountSampler,
    tally: Tally,
    quotas: Counts,
    seed: int,
    part: pd.DataFrame,
    only_new: bool = False,
) -> pd.DataFrame:
    table = read_table(part, tally)
    plan = sampler._draw(table, quotas, np.random.default_rng(seed))
    return table.X.build(plan.only_new() if only_new else plan)


def _of_class(part: pd.DataFrame, tally: Tally, label: Label) -> pd.DataFrame:
    return part.take(read_table(part, tally).classes.rows(label))


def _gather(*parts: pd.DataFrame, sampler: SMOTE, width: int) -> tuple[Any, ...]:
    """A whole class, its columns that are named as categorical, and each row's neighbours."""
    rows = pd.concat(parts, ignore_index=True)
    for name, dtype in parts[0].dtypes.items():
        # Each partition may have categories of its own, which `concat` turns into plain values.
        if isinstance(dtype, pd.CategoricalDtype) and rows[name].dtype != dtype:
            rows[name] = rows[name].astype("category")
    table = Table(rows.iloc[:, :width], rows[LABEL])
    (label,), categorical = table.classes.counts, sampler._categorical(table)
    return rows, categorical, table.class_neighbours(label, sampler.k_neighbors, categorical)


def _interpolate(
    sampler: SMOTE, width: int, total: int, seed: int, whole: tuple[Any, ...]
) -> pd.DataFrame:
    rows, categorical, partners = whole
    rng, size = np.random.default_rng(seed), len(rows)
    repeats = uses(rng, size, total, even=sampler.even)
    plan = children(size, np.arange(size), partners, repeats, rng).only_new()
    X = wrap(rows.iloc[:, :width], "X").build(plan, categorical)
    return pd.concat([X, wrap(rows.iloc[:, width:], "y").build(plan.copying_sources())], axis=1)
