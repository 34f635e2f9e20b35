"""The river classifiers of 0.1.0, which kept a copy of each of their sampler's options."""

from typing import Any

from streamsample._migrations.calibrators import upgraded_calibrator
from streamsample._utils.state import STORED_CLASSES

_NOW_IN_THE_SAMPLER = {"_target", "method", "seed", "actual_dist", "memory", "feedback"}


def upgraded_wrapper(old: dict[str, Any]) -> dict[str, Any]:
    if "_target" not in old and "_odds" not in old:
        return old
    sampler = old["sampler"]
    # The old sampler knew these only as scaled shares, and its seed not at all.
    sampler._options.update(old.get("_target", {}))
    if "_odds" in old:
        public = {name: value for name, value in old.items() if not name.startswith("_")}
        return public | {"_calibrator": upgraded_calibrator(old)}
    sampler._options.update({name: old[name] for name in ("seed", "actual_dist") if name in old})

    state = {name: value for name, value in old.items() if name not in _NOW_IN_THE_SAMPLER}
    if "_buffers" in state:
        state["_schedule"] = STORED_CLASSES["replay_schedule"]()
        state["_schedule"].leader = sampler.pivot
    else:
        state.pop("max_repeats", None)
    if "n_models" in state:
        state["data"] = state.pop("models")
    return state
