"""Which class is flagged: the one that the user names, or else 1, as is the custom."""

from collections.abc import Collection

from streamsample.core.labels import Label, list_labels


class PositiveInDoubt(ValueError):
    """A fault of the set-up, not of the event that shows it."""


def are_customary(labels: Collection[Label]) -> bool:
    """Whether the labels are 0 and 1, -1 and 1, or booleans.

    >>> are_customary([False, True]), are_customary([-1]), are_customary([1, 2])
    (True, True, False)
    """
    return {0, 1}.issuperset(labels) or {-1, 1}.issuperset(labels)


def check_customary(labels: Collection[Label]) -> None:
    if not are_customary(labels):
        raise PositiveInDoubt(
            f"the labels {list_labels(labels)} are not 0 and 1, -1 and 1, or booleans; "
            "name one to flag in positive"
        )
