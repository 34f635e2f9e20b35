"""Writing a plan's rows into one preallocated array, a cache-sized piece at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from streamsample._utils.threads import run_jobs, spans
from streamsample.batch.plan import Plan
from streamsample.neighbors.interpolation import between, takes_partner, whole_between

_PIECE = 2**17  # values at a time; half as many share a small table better
_THREADED = 2**18  # values of output that repay waking a thread


def blend(
    values: np.ndarray,
    source: np.ndarray,
    partner: np.ndarray,
    fraction: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write rows that lie between rows of `values`, by the rule for their dtype."""

    def nearer() -> np.ndarray:
        return gather(values, np.where(takes_partner(fraction), partner, source))

    kind, along = values.dtype.kind, fraction if values.ndim == 1 else fraction[:, None]
    if kind == "f":
        in_place = out.flags.forc and values.itemsize > 2  # half floats would overflow
        wide = np.promote_types(values.dtype, np.float32)
        new = (
            gather(values, partner, out)
            if in_place
            else gather(values, partner).astype(wide, copy=False)
        )
        with np.errstate():  # which also restores the buffer size
            if new.shape[0 if new.flags.f_contiguous else -1] >= 128:
                np.setbufsize(128)  # a larger buffer has numpy copy the fractions out for each line
            between(gather(values, source), new, along.astype(wide, copy=False))
        if math.isnan(np.vdot(flat := new.ravel("K"), flat)):
            np.copyto(new, nearer(), where=np.isnan(new))
        if not in_place:
            out[:] = new
    elif kind in "iu":
        out[:] = whole_between(gather(values, source), gather(values, partner), along)
    elif kind in "mM":
        ends = gather(values, source), gather(values, partner)
        ticks = whole_between(ends[0].view(np.int64), ends[1].view(np.int64), along)
        out[:] = np.where(np.isnat(ends[0]) | np.isnat(ends[1]), nearer(), ticks.view(out.dtype))
    else:
        out[:] = nearer()


def filled(values: np.ndarray, plan: Plan) -> np.ndarray:
    """The rows of `plan` from `values`, in an array with the same memory order."""
    size = len(plan) * math.prod(values.shape[1:])
    if plan.partner is None and size < _THREADED and (len(plan) < 4096 or plan.kept is not None):
        return gather(values, plan.sources())
    order: Literal["C", "F"] = "F" if _lies_by_column(values) else "C"
    out = np.empty((len(plan), *values.shape[1:]), values.dtype, order)
    fill([(values, out)], plan)
    return out


def fill(pairs: Sequence[tuple[np.ndarray, np.ndarray]], plan: Plan) -> None:
    """Write the rows of `plan` from the first array of each pair into the second."""
    by_column = _lies_by_column(pairs[0][0])
    if by_column and sum(out.shape[1] for _, out in pairs) > 16:
        plan = plan.widened(pairs[0][0].dtype)  # once, and not again for each column
    pieces = [piece for values, out in pairs for piece in _pieces(values, out, plan, by_column)]

    def write(run: slice) -> None:
        for values, out, rows, is_new in pieces[run]:
            copied = plan.source if is_new else plan.kept
            if copied is None:
                out[rows] = values[rows]
            elif not is_new or plan.partner is None:
                gather(values, copied[rows], out[rows])
            else:
                partner, fraction = plan.blend
                blend(values, plan.source[rows], partner[rows], fraction[rows], out[rows])

    # A thread takes a long run of pieces, so that no two wait for the same new page of memory.
    size = sum(out.size for _, out in pairs if not out.dtype.hasobject)
    runs = spans(len(pieces), len(pieces) // 24 if size >= _THREADED else len(pieces))
    run_jobs(write, runs, threaded=size > 10_000)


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
    values: np.ndarray, out: np.ndarray, plan: Plan, by_column: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, slice, bool]]:
    """Input, output, rows of that output, and whether they are new. A column is done at once."""
    groups = [(values, out)]
    if by_column:
        columns = spans(out.shape[1], _PIECE // max(len(out), 1))
        groups = [(values[:, span], out[:, span]) for span in columns]
    for part, target in groups:
        size = _PIECE if by_column or out.size > 6 * _PIECE else _PIECE // 2
        step = size // max(math.prod(part.shape[1:]), 1)
        old, new = target[: plan.n_kept], target[plan.n_kept :]
        yield from ((part, old, rows, False) for rows in spans(len(old), 2 * step))
        yield from ((part, new, rows, True) for rows in spans(len(new), step))


def _lies_by_column(values: np.ndarray) -> bool:
    if values.ndim != 2:
        return False
    return values.shape[1] == 1 or abs(values.strides[0]) < abs(values.strides[1])
