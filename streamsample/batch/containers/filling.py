"""Writing a plan's rows into one preallocated array, a cache-sized piece at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from streamsample.batch.plan import Plan
from streamsample.core.interpolation import between, takes_partner, whole_between
from streamsample.core.threads import run_jobs, spans

_PIECE = 2**15  # values blended at a time
_COPY = 2**18  # values copied at a time
_THREADED = 2**21  # bytes of output that repay starting threads


def blend(source: np.ndarray, partner: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    """Values between two arrays of parents, by the rule for their dtype."""
    kind = source.dtype.kind
    if kind in "iu":
        return whole_between(source, partner, fraction)
    if kind == "f":
        wide = np.promote_types(source.dtype, np.float32)
        parents = source.astype(wide, copy=False), partner.astype(wide, copy=False)
        values = between(*parents, fraction.astype(wide, copy=False))
        missing = np.isnan(values)
    elif kind in "mM":
        ticks = whole_between(source.view(np.int64), partner.view(np.int64), fraction)
        values, missing = ticks.view(source.dtype), np.isnat(source) | np.isnat(partner)
    else:
        return np.where(takes_partner(fraction), partner, source)
    if missing.any():
        values = np.where(missing, np.where(takes_partner(fraction), partner, source), values)
    return values.astype(source.dtype, copy=False)


def filled(values: np.ndarray, plan: Plan, out: np.ndarray | None = None) -> np.ndarray:
    """The rows of `plan` from `values`, in `out` or a new array with the same memory order."""
    by_column = values.ndim == 2 and abs(values.strides[0]) < abs(values.strides[1])
    if out is None:
        out = np.empty((len(plan), *values.shape[1:]), values.dtype, "F" if by_column else "C")
    old, new = out[: plan.n_kept], out[plan.n_kept :]

    def keep(rows: slice, columns: tuple[slice, ...]) -> None:
        if plan.kept is None:
            old[rows, *columns] = values[rows, *columns]
        else:
            gather(values[:, *columns], plan.kept[rows], old[rows, *columns])

    def copy(rows: slice, columns: tuple[slice, ...]) -> None:
        gather(values[:, *columns], plan.source[rows], new[rows, *columns])

    def interpolate(rows: slice, columns: tuple[slice, ...]) -> None:
        partner, fraction = plan.blend
        part = values[:, *columns]
        parents = gather(part, plan.source[rows]), gather(part, partner[rows])
        new[rows, *columns] = blend(*parents, fraction[rows].reshape(-1, *[1] * (part.ndim - 1)))

    add, size = (copy, _COPY) if plan.partner is None else (interpolate, _PIECE)
    jobs = _pieces(add, new, size, by_column) + _pieces(keep, old, _COPY, by_column)
    run_jobs(lambda job: job(), jobs, threaded=out.nbytes > _THREADED and out.dtype != object)
    return out


def gather(values: np.ndarray, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """``values[rows]``, read along memory whichever way the array lies."""
    # `take` copies all of a strided input first, and buffers `out` unless it may clip.
    if values.flags.c_contiguous:
        return values.take(rows, axis=0, out=out, mode="clip")
    if values.ndim == 2 and values.flags.f_contiguous:
        if out is None or out.flags.f_contiguous:
            return values.T.take(rows, axis=1, out=None if out is None else out.T, mode="clip").T
        out[:] = gather(values, rows)
    elif out is None:
        return values[rows]
    else:
        out[:] = values[rows]
    return out


def _pieces(
    write: Callable[[slice, tuple[slice, ...]], None], out: np.ndarray, size: int, by_column: bool
) -> list[Callable[[], None]]:
    if not out.size:
        return []
    if not by_column:
        return [
            partial(write, rows, ()) for rows in spans(len(out), size // math.prod(out.shape[1:]))
        ]
    return [
        partial(write, rows, (columns,))
        for columns in spans(out.shape[1], size // len(out))
        for rows in spans(len(out), size)
    ]
