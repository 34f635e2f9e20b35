"""The classes of a table's rows."""

from dataclasses import dataclass

import numpy as np

from streamsample.batch.containers import Container
from streamsample.core.codes import factorize_labels, merged
from streamsample.core.labels import (
    ContinuousLabel,
    Label,
    MissingLabel,
    as_label,
    check_class_count,
)


@dataclass(frozen=True, eq=False)
class RowClasses:
    """Each row's class as a small whole number."""

    counts: dict[Label, int]
    """Rows by class, with the labels sorted if they can be."""
    code_of: dict[Label, int]
    codes: np.ndarray

    @classmethod
    def read(cls, y: Container) -> RowClasses:
        """Read labels, or one-hot rows of labels, and refuse what cannot be classes."""
        try:
            labels, codes = y.factorize() or factorize_labels(_one_column(y.to_numpy()))
        except TypeError as error:
            raise TypeError(f"y holds a value that cannot be a label: {error}") from None
        labels, codes = merged(_checked(labels, codes), codes)
        check_class_count(len(labels))
        try:
            code_of = dict(sorted(zip(labels, range(len(labels)), strict=True)))
        except TypeError:
            code_of = {label: code for code, label in enumerate(labels)}
        return cls.from_codes(code_of, codes)

    @classmethod
    def from_codes(cls, code_of: dict[Label, int], codes: np.ndarray) -> RowClasses:
        """Count rows whose codes are known."""
        if len(code_of) == 2:
            ones = int(np.count_nonzero(codes))
            sizes = [len(codes) - ones, ones]
        else:
            sizes = np.bincount(codes, minlength=len(code_of)).tolist()
        return cls({label: sizes[code] for label, code in code_of.items()}, code_of, codes)

    @property
    def smallest(self) -> Label:
        """The class with the fewest rows; of several, the first."""
        return min(self.counts, key=self.counts.__getitem__)

    def vote(self, voters: np.ndarray) -> np.ndarray:
        """The code of the commonest class in each line of `voters`; in a tie, of the first."""
        codes = np.array(list(self.code_of.values()))
        rank_of_code = np.argsort(codes).astype(np.int32)
        ranks = rank_of_code.take(self.codes.take(voters.T))  # a line for each voter
        support = sum(ranks == line for line in ranks)  # how many vote as each does
        # More support beats any rank, and a lower rank breaks a tie.
        best = (ranks - len(codes) * support).min(axis=0)
        return codes.take(best % len(codes))

    def mask(self, label: Label) -> np.ndarray:
        """Whether each row is of one class."""
        return self.codes == self.code_of[label]

    def rows(self, label: Label) -> np.ndarray:
        """The positions of one class's rows."""
        return self.mask(label).nonzero()[0]

    def among(self, labels: list[Label]) -> np.ndarray:
        """Whether each row is of any of these classes."""
        chosen = np.zeros(len(self.code_of), bool)
        chosen[[self.code_of[label] for label in labels]] = True
        return chosen.take(self.codes)

    def taking(self, rows: np.ndarray) -> RowClasses:
        """The classes of some rows."""
        return self.from_codes(self.code_of, self.codes.take(rows))


def _checked(values: list[Label], codes: np.ndarray) -> list[Label]:
    labels = []
    for code, value in enumerate(values):
        try:
            labels.append(as_label(value))
        except MissingLabel:
            row = np.argmax(codes == code)
            raise ValueError(f"y has a missing label, {value!r}, in row {row:,}") from None
        except ContinuousLabel:  # in scikit-learn's words, which its checks look for
            message = f"Unknown label type: y is continuous, with labels like {value!r}"
            raise ValueError(message) from None
    return labels


def _one_column(labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 1 or labels.shape[1:] == (1,):
        return labels.reshape(-1)
    ones = labels == 1
    if labels.ndim > 2 or not ((ones | (labels == 0)).all() and (ones.sum(axis=1) == 1).all()):
        raise ValueError(
            "Multilabel and multioutput targets are not supported. "
            f"y has shape {labels.shape}: give one label, or one-hot row, for each row of X"
        )
    return ones.argmax(axis=1)
