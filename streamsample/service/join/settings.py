"""What the user says about late labels."""

from dataclasses import dataclass, field
from datetime import timedelta

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label


@dataclass(frozen=True)
class Join:
    """How long an event waits for its label, or a label for its event.

    Events are learned in the order in which they came, not in the order of their labels. So the
    model sees a fair sample, even if the labels of one class come sooner than those of another.

    Parameters
    ----------
    max_age
        A number of later events, or a `datetime.timedelta`. Time is that of the events if they
        have one, or else of their Kafka messages, or else the wall clock.
    max_size
        The most events that wait at once, and the most labels. If more events come, a sample of
        them waits, chosen without regard to their labels. None is no limit but the disk.
    default_label
        Learn an event with this label if it reaches `max_age` without one. None drops it.
    min_age
        Learn no event before this age, even if it has its label. Of the same kind as `max_age`.

    Examples
    --------
    No chargeback in 30 days means no fraud:

    >>> join = Join(max_age=timedelta(days=30), default_label=0)
    """

    max_age: int | timedelta = 100_000
    max_size: int | None = None
    default_label: Label = None
    min_age: int | timedelta | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.is_timed:
            check_number(in_clock_units(self.max_age), "max_age")
        else:
            check_number(self.max_age, "max_age, if not a timedelta,", whole=True)
        if self.max_size is not None:
            check_number(self.max_size, "max_size", whole=True)
        if self.min_age is not None:
            if isinstance(self.min_age, timedelta) != self.is_timed:
                raise TypeError("min_age and max_age must both be timedeltas, or both be numbers")
            check_number(in_clock_units(self.min_age), "min_age", at_least=0)
            if in_clock_units(self.min_age) > in_clock_units(self.max_age):
                raise ValueError(f"min_age {self.min_age} is above max_age {self.max_age}")

    @property
    def is_timed(self) -> bool:
        return isinstance(self.max_age, timedelta)


def in_clock_units(age: int | timedelta) -> float:
    """An age in the units of the join's clock: events, or seconds."""
    return age.total_seconds() if isinstance(age, timedelta) else age
