"""Rows as points in Euclidean space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from streamsample._utils.threads import run_jobs, spans

_DENSE_SHARE = 1 / 32  # a fuller column is faster in a matrix product than in a sparse one


@dataclass(frozen=True, eq=False)
class Points:
    """Coordinates in two blocks of columns, so that rare words and categories stay sparse."""

    dense: np.ndarray
    sparse: csr_array | None = None

    @classmethod
    def from_blocks(cls, dense: np.ndarray, sparse: csr_array) -> Points:
        """Points with the fuller columns of `sparse` made dense. It has no duplicate entries."""
        columns, place, filled = np.unique(sparse.indices, return_inverse=True, return_counts=True)
        full = filled >= (0 if len(columns) <= 64 else _DENSE_SHARE * len(dense))
        moves = full[place]
        values = sparse.data.astype(float)
        wider = np.zeros((len(dense), dense.shape[1] + np.count_nonzero(full)))
        wider[:, : dense.shape[1]] = dense
        owners = np.arange(len(dense)).repeat(np.diff(sparse.indptr))
        dense_column = dense.shape[1] - 1 + full.cumsum()
        wider[owners[moves], dense_column[place[moves]]] = values[moves]
        if full.all():
            return cls(wider)
        starts = np.searchsorted(owners[~moves], np.arange(len(dense) + 1))
        rest = csr_array((values[~moves], place[~moves], starts), (len(dense), len(full)))
        return cls(wider, rest)

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Any) -> Points:
        return Points(self.dense[rows], None if self.sparse is None else self.sparse[rows])


def squared_distances(
    left: Points, left_rows: np.ndarray, right: Points, right_rows: np.ndarray
) -> np.ndarray:
    """The squared distance of each pair of rows, from differences in double precision."""
    distances = np.empty(len(left_rows))
    width = left.dense.shape[1] + 1

    def measure(span: slice) -> None:
        ours = left[left_rows[span]]
        theirs = right[right_rows[span]]
        gaps = np.subtract(ours.dense, theirs.dense, dtype=float)
        distances[span] = np.einsum("ij,ij->i", gaps, gaps)
        if ours.sparse is not None:
            distances[span] += squared_norms(ours.sparse - theirs.sparse)

    step = 2**16 // width if left.sparse is None else 2**19 // width
    run_jobs(measure, spans(len(distances), step), threaded=len(distances) * width > 2**19)
    return distances


def distances_to(references: Points, queries: Points, chosen: np.ndarray) -> np.ndarray:
    """The distance from each query to each of the references in its line of `chosen`."""
    asking = np.arange(len(chosen)).repeat(chosen.shape[1])
    squares = squared_distances(queries, asking, references, chosen.ravel())
    return np.sqrt(squares).reshape(chosen.shape)


def squared_norms(rows: csr_array) -> np.ndarray:
    """The squared length of each sparse row."""
    squares = csr_array((rows.data**2, rows.indices, rows.indptr), shape=rows.shape)
    return squares @ np.ones(rows.shape[1])
