"""scipy sparse matrices and arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from streamsample._utils.threads import run_jobs, spans
from streamsample.batch.containers.base import Block, Container
from streamsample.batch.containers.filling import write_between
from streamsample.batch.containers.values import category_block
from streamsample.batch.plan import Plan
from streamsample.neighbors.interpolation import takes_partner


class Sparse(Container):
    """A sparse matrix of any format. It is never made dense."""

    def __init__(self, matrix: Any) -> None:
        self.native = matrix
        self.shape = matrix.shape
        self.rows = matrix.tocsr()

    def take(self, plan: Plan) -> Any:
        return self.rows[plan.sources()].asformat(self.native.format)

    def blend(self, plan: Plan, categorical: frozenset[int]) -> Any:
        rows, new = plan.among_parents()
        parents = self._canonical(rows)
        values = np.concatenate([np.zeros(1, parents.dtype), parents.data])
        # Adding two matrices of positions in `values` lines up the entries of both parents:
        # the source's position is in the low bits, the partner's in the high bits, 0 if absent.
        positions = np.arange(1, len(values))
        places = csr_array((positions, parents.indices, parents.indptr), parents.shape)
        partner, fraction = new.partners_and_fractions

        def interpolate(span: slice) -> csr_array:
            sources = new.source[span]
            partners = partner[span]
            # Many new rows share both parents, which are lined up only once.
            keys = sources.astype(np.int64) << 32 | partners
            _, firsts, pair = np.unique(keys, return_index=True, return_inverse=True)
            low = places[sources[firsts]]
            high = places[partners[firsts]]
            high.data <<= 32
            both = (low + high)[pair]
            ours = both.data & (2**32 - 1)
            theirs = both.data >> 32
            fractions = np.repeat(fraction[span], np.diff(both.indptr))
            if categorical:  # a value blended with itself stays as it is
                copied = np.isin(both.indices, list(categorical))
                nearer = np.where(takes_partner(fractions), theirs, ours)
                ours[copied] = theirs[copied] = nearer[copied]
            both.data = np.empty(len(ours), values.dtype)
            if len(ours):
                write_between(values, ours, theirs, fractions, both.data)
            both.eliminate_zeros()
            return both

        pieces = spans(len(partner), int(2**17 / max(parents.nnz / len(rows), 1)))
        kept = self.rows if plan.kept is None else self.rows[plan.kept]
        parts = [kept, *run_jobs(interpolate, pieces, threaded=len(pieces) > 1)]
        data = np.concatenate([part.data for part in parts])
        indices = np.concatenate([part.indices for part in parts])
        lengths = np.concatenate([np.diff(part.indptr) for part in parts])
        starts = np.zeros(len(plan) + 1, indices.dtype if len(data) < 2**31 else np.int64)
        lengths.cumsum(out=starts[1:])
        out = type(self.rows)((data, indices, starts), (len(plan), self.shape[1]))
        return out.asformat(self.native.format)

    def blocks(self, rows: np.ndarray | None, categorical: frozenset[int]) -> Iterator[Block]:
        matrix = self._canonical(rows)
        for position in sorted(categorical):
            yield category_block(matrix[:, [position]].toarray().ravel())
        if categorical:
            matrix = matrix[:, np.delete(np.arange(self.shape[1]), sorted(categorical))]
        # A column with missing values needs a mean and a mark, as in a dense table.
        gaps = np.unique(matrix.indices[np.isnan(matrix.data)])
        if len(gaps):
            yield Block("number", matrix[:, gaps].toarray())
            matrix = matrix[:, np.delete(np.arange(matrix.shape[1]), gaps)]
        yield Block("number", matrix)

    def floats(self) -> Iterator[tuple[Sequence[int], Any]]:
        if self.rows.dtype.kind == "f":
            yield range(self.shape[1]), self.rows

    def to_numpy(self) -> np.ndarray:
        return self.rows.toarray()

    def values_per_row(self) -> float:
        return self.rows.nnz / self.shape[0]

    def _canonical(self, rows: np.ndarray | None) -> csr_array:
        """A copy of some rows, with one entry for each place, in order."""
        matrix = csr_array(self.rows.copy() if rows is None else self.rows[rows])
        matrix.sum_duplicates()
        return matrix
