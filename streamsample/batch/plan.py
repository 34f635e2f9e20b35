"""What a sampler decides: which rows stay, and where each new row comes from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streamsample._utils.state import stored_as
from streamsample.neighbors.interpolation import takes_partner


def no_rows() -> np.ndarray:
    """An empty array of row positions."""
    return np.empty(0, np.int32)


@stored_as("batch.plan")
@dataclass(eq=False)
class Plan:
    """The rows of a resampled table, as positions in the original: `kept`, then new rows.

    A new row lies `fraction` of the way from its `source` to its `partner`. Without partners,
    new rows are copies of their sources.
    """

    n_rows: int
    """Rows in the original table."""
    kept: np.ndarray | None = None
    """In ascending order. None keeps every row."""
    source: np.ndarray = field(default_factory=no_rows)
    partner: np.ndarray | None = None
    fraction: np.ndarray | None = None

    @classmethod
    def adding(cls, n_rows: int, parts: Sequence[Plan]) -> Plan:
        """One plan from several that each keep every row."""
        if len(parts) < 2:
            return parts[0] if parts else cls(n_rows)
        source = np.concatenate([part.source for part in parts])
        if parts[0].partner is None:
            return cls(n_rows, None, source)
        partners, fractions = zip(*(part.partners_and_fractions for part in parts), strict=True)
        return cls(n_rows, None, source, np.concatenate(partners), np.concatenate(fractions))

    @classmethod
    def copying(cls, n_rows: int, sources: np.ndarray) -> Plan:
        """A plan for copies of some rows, in any order."""
        return cls(n_rows, no_rows(), sources)

    @property
    def n_kept(self) -> int:
        """How many output rows are originals."""
        return self.n_rows if self.kept is None else len(self.kept)

    @property
    def only_drops(self) -> bool:
        """Whether it is a choice among the original rows."""
        return self.kept is not None and not len(self.source)

    def __len__(self) -> int:
        return self.n_kept + len(self.source)

    @property
    def partners_and_fractions(self) -> tuple[np.ndarray, np.ndarray]:
        """The partners and fractions of a plan that has them."""
        assert self.partner is not None and self.fraction is not None
        return self.partner, self.fraction

    def sources(self) -> np.ndarray:
        """The source of every output row. An original is its own."""
        return self._after_kept(self.source)

    def partners(self) -> np.ndarray:
        """The partner of every output row. An original or a copy has its source."""
        return self._after_kept(self.source if self.partner is None else self.partner)

    def copying_sources(self) -> Plan:
        """The plan for labels and weights, which new rows take from their sources."""
        return self if self.partner is None else Plan(self.n_rows, self.kept, self.source)

    def copying_nearer(self) -> Plan:
        """The plan for columns that cannot be blended."""
        if self.partner is None:
            return self
        nearer = np.where(takes_partner(self.fraction), self.partner, self.source)
        return Plan(self.n_rows, self.kept, nearer)

    def avoiding(self, missing: np.ndarray) -> Plan:
        """The plan for a column with `missing` rows: their children copy the nearer parent."""
        partner, _ = self.partners_and_fractions
        copies = missing[self.source] | missing[partner]
        nearer = self.copying_nearer().source
        source = np.where(copies, nearer, self.source)
        partner = np.where(copies, nearer, partner)
        return replace(self, source=source, partner=partner)

    def only_new(self, which: np.ndarray | slice = slice(None)) -> Plan:
        """The plan for the new rows alone, or for some of them."""
        if self.partner is None:
            return Plan(self.n_rows, no_rows(), self.source[which])
        partner, fraction = self.partners_and_fractions
        return Plan(self.n_rows, no_rows(), self.source[which], partner[which], fraction[which])

    def among_parents(self) -> tuple[np.ndarray, Plan]:
        """The rows that are parents, and the plan for the new rows from a table of just those."""
        partner, fraction = self.partners_and_fractions
        is_parent = np.zeros(self.n_rows, bool)
        is_parent[self.source] = is_parent[partner] = True
        parents = np.flatnonzero(is_parent)
        place = np.empty(self.n_rows, np.int32)
        place[parents] = np.arange(len(parents))
        return parents, Plan(len(parents), no_rows(), place[self.source], place[partner], fraction)

    def _after_kept(self, new: np.ndarray) -> np.ndarray:
        if self.kept is not None:
            return np.concatenate([self.kept, new], dtype=np.intp) if len(new) else self.kept
        rows = np.arange(len(self))
        rows[self.n_rows :] = new
        return rows
