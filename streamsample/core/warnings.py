"""A stream sampler's warnings. It gives each only once."""

from dataclasses import dataclass, field

from streamsample._utils.warnings import warn
from streamsample.core.presence import Tally


class MixWarning(UserWarning):
    """The classes are not coming out in the desired mix."""


class ShortfallWarning(MixWarning):
    """A class needs more repeats than `max_repeats` allows, so it stays under its share."""


@dataclass
class Warner:
    given: set[str] = field(default_factory=set)

    def fall_short(self, tally: Tally, repeats: float) -> None:
        """Count repeats that a cap has cut off."""
        tally.shortfall += repeats
        if "shortfall" not in self.given:
            self.given.add("shortfall")
            warn(
                f"class {tally.label!r} needs more repeats than max_repeats allows for one event, "
                "so it falls short of its share; the sampler's `shortfall` has the count",
                ShortfallWarning,
            )

    def miss(self, tally: Tally, owed: float) -> None:
        if "miss" not in self.given:
            self.given.add("miss")
            warn(
                f"the desired mix is being missed: class {tally.label!r} has had {tally.kept:,.0f} "
                f"uses and is owed {owed:,.0f} more. If the stream is sorted by class, shuffle it, "
                "give its mix as actual_dist, or pass it whole to draw_many",
                MixWarning,
            )
