"""The thresholds of checkpoint format 2, which guessed their class and had no horizon."""

from heapq import nlargest
from typing import Any

from streamsample._utils.state import STORED_CLASSES


def upgraded_share(old: dict[str, Any], kind: type) -> dict[str, Any]:
    """Its scores were a ring. An alert rate takes the default horizon, which grows from now on."""
    if "slack" in old:
        return old
    oldest = old["n_seen"] % old["size"]
    new = vars(kind(old["share"]))
    recent = old["recent"][oldest:] + old["recent"][:oldest]
    return new | old | {"recent": recent, "size": new["size"]}


def upgraded_positive(old: dict[str, Any]) -> dict[str, Any]:
    """A class that was guessed stays, as if it had been named."""
    if "is_named" not in old:
        return old
    counts = old["counts"]
    is_usual = old["label"] == 1 and {0, 1, -1}.issuperset(nlargest(2, counts, key=counts.get))
    if old["is_named"] or not (is_usual or old["label"] is None):
        return {"label": old["label"], "is_by_custom": False, "counts": counts}
    return {"label": old["label"] or 1, "is_by_custom": True, "counts": counts}


def upgraded_thresholded(old: dict[str, Any]) -> dict[str, Any]:
    if "_goals_by_value" in old:
        return old
    meter = STORED_CLASSES["lag_meter"]()
    return old | {"horizon": None, "by": None, "_goals_by_value": {}, "_lag_meter": meter}
