"""The paths by which earlier pickles know our classes. Today's have the lasting names."""

import sys
from types import ModuleType

from streamsample._utils.state import STORED_CLASSES

_RETIRED = {"counts", "tally", "odds", "class_odds"}
_LASTING_NAMES = {
    "streamsample.core.bursts": {"Bursts": "bursts"},
    "streamsample.online.buffer": {"RecentEvents": "recent_events"},
    "streamsample.online.coordinates": {"StreamSample": "stream_sample"},
    "streamsample.online.last_scoring": {"LastScoring": "last_scoring"},
    "streamsample.online.positive": {"PositiveClass": "positive_class"},
    "streamsample.online.synthesis": {"Neighbourhood": "neighbourhood"},
    "streamsample.core.counts": {"Counts": "counts"},
    "streamsample.core.tally": {"Tally": "tally"},
    "streamsample.core.spread": {"SpreadSampler": "spread_sampler"},
    "streamsample.online.odds": {"Odds": "odds", "ClassOdds": "class_odds"},
}


class Retired:
    """Holds an old object's attributes, until its owner's migration has read them."""


def stored_class(name: str) -> type:
    if name == "spread_sampler":
        return STORED_CLASSES["stream_sampler"]
    return Retired if name in _RETIRED else STORED_CLASSES[name]


def add_old_paths() -> None:
    """Let plain pickles import the modules that they name."""
    for path, classes in _LASTING_NAMES.items():
        module = sys.modules[path] = ModuleType(path)
        vars(module).update({name: stored_class(lasting) for name, lasting in classes.items()})
