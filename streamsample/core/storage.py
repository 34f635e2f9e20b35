"""What a pickle or a checkpoint keeps of a controller, as plain data. The rest is rebuilt."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from streamsample.core.controller import Controller
from streamsample.core.presence import Tally

_COUNTS = ("count", "forgotten")
_LEDGER = ("kept", "credit", "shortfall", "preset", "rate", "stale_at")
_PRESENCE = (
    "balanced",
    "present_from",
    "counted_from",
    "away",
    "reviewed",
    "last_at",
    "longest_gap",
)


def state(controller: Controller) -> dict[str, Any]:
    return {
        "classes": {
            label: _fields(tally, *_COUNTS, *_LEDGER, *_PRESENCE)
            for label, tally in controller.tallies.items()
        },
        "stream": _fields(controller.stream, "share", *_COUNTS),
        "pivot": controller.pivot.label,
        "review_at": controller.review_at,
        "n_reviews": controller.n_reviews,
        "n_targets": controller.n_targets,
        "binary_model": controller.target.binary_model,
        "warned": sorted(controller.warner.given),
        "rng": controller.rng.getstate(),
    }


def restore(controller: Controller, state: dict[str, Any]) -> None:
    """Give a new controller, with the same options, a stored state."""
    controller.target = replace(controller.target, binary_model=state["binary_model"])
    controller.tallies = {
        label: Tally(label, controller.target.share(label), **fields)
        for label, fields in state["classes"].items()
    }
    controller.stream = Tally(None, **state["stream"])
    controller.review_at = state["review_at"]
    controller.n_reviews = state["n_reviews"]
    controller.n_targets = state["n_targets"]
    controller.warner.given = set(state["warned"])
    controller.rng.setstate(state["rng"])
    if "pivot" not in state:  # an older release had no ledger like this one, so all start level
        controller.aim(controller.target)
        return
    controller.rebuild()
    # Of classes whose loads are level, the one that got there first is the pivot.
    controller.pivot = controller.tallies.get(state["pivot"], controller.pivot)


def _fields(tally: Tally, *names: str) -> dict[str, Any]:
    return {name: getattr(tally, name) for name in names}
