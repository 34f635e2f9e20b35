"""Writing a plan's rows into one preallocated array, a cache-sized piece at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from streamsample._utils.threads import run_jobs, spans
from streamsample.batch.plan import Plan
from streamsample.neighbors.interpolation import between, takes_partner, whole_between

_PIECE = 2**17  # values at a time
_THREADED = 2**18  # values of output that repay waking a thread

_Piece = tuple[np.ndarray, np.ndarray, slice, bool]
"""The input, the output, rows of that output, and whether they are new."""


def write_between(
    values: np.ndarray,
    source: np.ndarray,
    partner: np.ndarray,
    fraction: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write rows that lie between rows of `values`, by the rule for their dtype."""

    def nearer() -> np.ndarray:
        return gather(values, np.where(takes_partner(fraction), partner, source))

    kind = values.dtype.kind
    along = fraction if values.ndim == 1 else fraction[:, None]
    if kind == "f":
        wide = np.promote_types(values.dtype, np.float32)  # half floats would overflow
        in_place = out.flags.forc and values.itemsize > 2
        new = gather(values, partner, out if in_place else None)
        if not in_place:
            new = new.astype(wide, copy=False)
        between(gather(values, source), new, along.astype(wide, copy=False))
        flat = new.ravel("K")
        if math.isnan(np.vdot(flat, flat)):  # the quickest way to learn whether any is NaN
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
    pieces = [piece for values, out in pairs for piece in _pieces(values, out, plan, by_column)]

    def write(piece: _Piece) -> None:
        values, out, rows, is_new = piece
        copied = plan.source if is_new else plan.kept
        if copied is None:
            out[rows] = values[rows]
        elif not is_new or plan.partner is None:
            gather(values, copied[rows], out[rows])
        else:
            partner, fraction = plan.partners_and_fractions
            write_between(values, plan.source[rows], partner[rows], fraction[rows], out[rows])

    size = sum(out.size for _, out in pairs if not out.dtype.hasobject)
    run_jobs(write, pieces, threaded=size >= _THREADED)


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


def _pieces(values: np.ndarray, out: np.ndarray, plan: Plan, by_column: bool) -> Iterator[_Piece]:
    """An array that lies by column is cut into columns first, so that each is read only once."""
    groups = [(values, out)]
    if by_column:
        columns = spans(out.shape[1], _PIECE // max(len(out), 1))
        groups = [(values[:, span], out[:, span]) for span in columns]
    for part, target in groups:
        step = _PIECE // max(math.prod(part.shape[1:]), 1)
        old = target[: plan.n_kept]
        new = target[plan.n_kept :]
        yield from ((part, old, rows, False) for rows in spans(len(old), 2 * step))
        yield from ((part, new, rows, True) for rows in spans(len(new), step))


def _lies_by_column(values: np.ndarray) -> bool:
    if values.ndim != 2:
        return False
    return values.shape[1] == 1 or abs(values.strides[0]) < abs(values.strides[1])
