"""Which class is flagged: the one that the user names, or else 1, as is the custom."""

from collections.abc import Collection, Mapping

from streamsample.core.labels import Label, list_labels
from streamsample.core.presence import ESTABLISHED


class PositiveInDoubt(ValueError):
    """A fault of the set-up, not of the event that shows it."""


def are_customary(labels: Collection[Label]) -> bool:
    """Whether the labels are 0 and 1, -1 and 1, or booleans.

    >>> are_customary([False, True]), are_customary([-1]), are_customary([1, 2])
    (True, True, False)
    """
    return {0, 1}.issuperset(labels) or {-1, 1}.issuperset(labels)


def negative_in(counts: Mapping[Label, float]) -> int:
    return -1 if counts.get(-1, -1) > counts.get(0, -1) else 0


def is_stray(y: Label, counts: Mapping[Label, float], positive: Label) -> bool:
    """Whether a class has had under 8 events, or under a tenth as many as the positive one."""
    return counts.get(y, 0) < max(ESTABLISHED, counts.get(positive, 0) / 10)


def positive_among_strays(labels: Collection[Label], counts: Mapping[Label, float]) -> Label:
    """1 if the labels are a customary pair and a few strays. Otherwise None."""
    negative = negative_in(counts)
    others = (y for y in labels if y not in (negative, 1))
    has_both = negative in labels and 1 in labels
    return 1 if has_both and all(is_stray(y, counts, 1) for y in others) else None


def check_customary(labels: Collection[Label]) -> None:
    if not are_customary(labels):
        raise PositiveInDoubt(
            f"the labels {list_labels(labels)} are not 0 and 1, -1 and 1, or booleans; "
            "name one to flag in positive"
        )
