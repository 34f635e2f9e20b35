"""The classes of 0.1.0 that are gone, under the names and paths by which files know them."""

from __future__ import annotations

import sys
from types import ModuleType

from streamsample._utils.state import STORED_CLASSES

_LASTING_NAMES = {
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
    if any(name in classes.values() for classes in _LASTING_NAMES.values()):
        return Retired
    return STORED_CLASSES[name]


def add_old_paths() -> None:
    """Let plain pickles import the modules that they name."""
    for path, classes in _LASTING_NAMES.items():
        module = sys.modules[path] = ModuleType(path)
        vars(module).update({name: stored_class(lasting) for name, lasting in classes.items()})
