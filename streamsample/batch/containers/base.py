"""What every container offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from streamsample.batch.plan import Plan
from streamsample.core.labels import Label


@dataclass(frozen=True, eq=False)
class Block:
    """Columns as distances see them: numbers or times with NaN for missing, or category codes."""

    kind: Literal["number", "time", "category"]
    values: Any


class Container(ABC):
    """Rows in the form that the user gave them. Columns go by position.

    Only rows of two dimensions need `blend`, `blocks` and `floats`.
    """

    shape: tuple[int, ...]
    names: Sequence[Any] | None = None
    """The names of the columns, if they have any."""

    @abstractmethod
    def take(self, plan: Plan) -> Any:
        """The rows of a plan without partners, in the user's form."""

    def blend(self, plan: Plan, categorical: frozenset[int]) -> Any:
        """The rows of a plan with partners, in the user's form."""
        raise NotImplementedError

    def blocks(self, rows: np.ndarray | None, categorical: frozenset[int]) -> Iterator[Block]:
        """Every column of `rows`, or of all rows, for measuring distances."""
        raise NotImplementedError

    def floats(self) -> Iterator[tuple[Sequence[int], Any]]:
        """The columns that could hold an infinite value: positions, and a 2-D array or matrix."""
        raise NotImplementedError

    @abstractmethod
    def to_numpy(self) -> np.ndarray:
        """The values as one array, for labels."""

    def plain_columns(self) -> Iterator[tuple[int, list[Any]]]:
        """The position and Python values of each column that may be numbers or text."""
        return enumerate(self.to_numpy().T.tolist())

    def factorize(self) -> tuple[list[Label], np.ndarray] | None:
        """The distinct values and each row's code, if there is a faster way than `to_numpy`."""
        return None

    def values_per_row(self) -> float:
        """How many values a row stores."""
        return math.prod(self.shape[1:])

    def build(self, plan: Plan, categorical: frozenset[int] = frozenset()) -> Any:
        """Turn a plan into the user's container."""
        if plan.partner is None or not len(plan.source):
            return self.take(plan.copying_sources())
        return self.blend(plan, categorical)
