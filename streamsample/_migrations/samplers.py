"""A `StreamSampler` of 0.1.0. Its counts carry over, and its classes start level."""

from typing import Any

_OLD_MEMORY = 16  # the default then
_MEMORY = 256
_MAX_REPEATS = 10_000
_ESTABLISHED = 8


def upgraded_sampler(state: Any) -> dict[str, Any]:
    if isinstance(state, dict):
        return state
    _, old = state
    counts = old["_counts"]
    is_for_replay = "_backlog" in old  # its cap of 1 was no option of the user's
    classes = {label: _class(tally, counts) for label, tally in counts.tallies.items()}
    return {
        "options": {
            "desired_dist": old["_shares"],
            "method": counts.method,
            "multiplier": counts.multiplier,
            "actual_dist": old["_actual"],
            "sampling_rate": counts.sampling_rate,
            "memory": _MEMORY if counts.memory == _OLD_MEMORY else counts.memory,
            "feedback": counts.feedback,
            "max_repeats": _MAX_REPEATS if is_for_replay else int(old["_max_repeats"]),
        },
        "classes": classes,
        "stream": {
            name: sum(fields[name] for fields in classes.values())
            for name in ("count", "forgotten")
        },
        "review_at": 0.0,
        "n_reviews": 0,
        "n_targets": 0,
        "binary_model": None,
        "warned": ["shortfall"] if old["_warned"] else [],
        "array_seed": old["_rng"].getrandbits(64),
        "array_rng": None,
        "rng": old["_rng"].getstate(),
    }


def _class(tally: Any, counts: Any) -> dict[str, Any]:
    seen = tally.check_at - tally.until_check
    count = min(tally.count / counts.unit, seen) if counts.unit else seen
    return {
        "count": float(count),
        "forgotten": float(seen - count),
        "kept": float(tally.kept),
        "shortfall": tally.shortfall,
        "present_from": _ESTABLISHED,
        "away": tally.absent,
        "reviewed": tally.reviewed,
        "last_at": tally.last_at,
        "longest_gap": tally.longest_wait,
    }
