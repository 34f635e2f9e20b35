"""The three ways to give an amount, each turned into rows by class."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label, list_labels, unknown_label
from streamsample.core.quotas import Direction, row_quotas
from streamsample.core.rates import as_shares
from streamsample.core.targets import check_one_target, multiplier_shares

MAX_NEW_ROWS = 200_000_000
MAX_NEW_VALUES = 2_000_000_000
"""Over-sampling past either limit is refused. The second is 16 GB of float64."""


def amount_quotas(
    counts: Mapping[Label, int],
    method: Direction,
    desired_dist: Mapping[Label, float] | None,
    multiplier: float | None,
    sampling_strategy: Any,
) -> dict[Label, int]:
    """The final number of rows of each class that is resampled. The others stay as they are.

    >>> amount_quotas({"ok": 90, "fraud": 10}, "over", None, 3, "auto")
    {'fraud': 30}
    """
    check_one_target(desired_dist, multiplier)
    if desired_dist is not None:
        as_shares(desired_dist)  # refuses malformed ones, before they are compared with y
        _check_keys(desired_dist, counts, "desired_dist")
    if multiplier is not None:
        desired_dist = multiplier_shares(counts, multiplier)
    if desired_dist is not None:
        if not (isinstance(sampling_strategy, str) and sampling_strategy == "auto"):
            raise ValueError("give one of desired_dist, multiplier and sampling_strategy, not two")
        quotas = row_quotas(counts, desired_dist, method)
        return {label: quota for label, quota in quotas.items() if quota != counts[label]}
    if isinstance(sampling_strategy, str):
        balanced = row_quotas(counts, dict.fromkeys(counts, 1), method)
        return {
            label: balanced[label] for label in named_classes(counts, sampling_strategy, method)
        }
    if isinstance(sampling_strategy, Mapping):
        return _given_quotas(counts, sampling_strategy, method)
    if isinstance(sampling_strategy, Real):
        return _ratio_quotas(counts, sampling_strategy, method)
    raise TypeError(
        "sampling_strategy must be a string, a ratio, a dict of counts or a function that "
        f"returns one, got {sampling_strategy!r:.80}"
    )


def named_classes(counts: Mapping[Label, int], name: str, method: Direction) -> list[Label]:
    """The classes that one of imbalanced-learn's strings stands for."""
    smallest = min(counts, key=counts.__getitem__)
    largest = max(counts, key=counts.__getitem__)
    choices = {
        "all": list(counts),
        "not minority": [label for label in counts if label != smallest],
        "not majority": [label for label in counts if label != largest],
    }
    if method == "over":
        choices |= {"minority": [smallest], "auto": choices["not majority"]}
    else:
        choices |= {"majority": [largest], "auto": choices["not minority"]}
    if name not in choices:
        raise ValueError(
            f"sampling_strategy for {method}-sampling must be one of {list_labels(choices)}, "
            f"got {name!r}"
        )
    return choices[name]


def check_size(counts: Mapping[Label, int], quotas: Mapping[Label, int], width: float) -> None:
    """Refuse to add more than a machine is likely to hold."""
    added = sum(quota - counts[label] for label, quota in quotas.items())
    if added > MAX_NEW_ROWS or added * width > MAX_NEW_VALUES:
        label = max(quotas, key=lambda label: quotas[label] - counts[label])
        raise ValueError(
            f"bringing class {label!r} from {counts[label]:,} rows to {quotas[label]:,} would add "
            f"{added:,} rows of {width:,.0f} values, past the limit of {MAX_NEW_ROWS:,} new rows "
            f"or {MAX_NEW_VALUES:,} new values"
        )


def _check_keys(given: Mapping[Label, Any], counts: Mapping[Label, int], name: str) -> None:
    """Refuse a class that y lacks. If y is numbered from 0, a tool may have done that unseen."""
    for label in given:
        if label not in counts:
            error = unknown_label(label, counts, "the classes of y")
            if counts.keys() != set(range(len(counts))):
                raise error
            raise ValueError(
                f"{error} (cross_val_predict, VotingClassifier and their like renumber the "
                f"classes in sorted order: inside one, key {name} by 0, 1, ...)"
            )


def _ratio_quotas(counts: Mapping[Label, int], ratio: Any, method: Direction) -> dict[Label, int]:
    check_number(ratio, "sampling_strategy")
    if ratio > 1:
        raise ValueError(f"sampling_strategy as a ratio must be at most 1, got {ratio!r}")
    if len(counts) != 2:
        raise ValueError(
            f"sampling_strategy as a ratio needs two classes, but y has {len(counts)}: "
            "give desired_dist instead"
        )
    rare, common = sorted(counts, key=counts.__getitem__)
    # Rounded down, for the counts that imbalanced-learn gives.
    quotas = row_quotas(counts, {rare: ratio, common: 1}, method, round_down=True)
    moved, fixed = (rare, common) if method == "over" else (common, rare)
    if quotas[fixed] != counts[fixed]:
        now = counts[rare] / counts[common]
        # The ratio is met as nearly as whole rows allow if the class would not move by one.
        exact = counts[common] * ratio if method == "over" else counts[rare] / ratio
        if abs(exact - counts[moved]) >= 1:
            raise ValueError(
                f"{method}-sampling cannot lower the ratio to {ratio}: class {rare!r} has "
                f"{counts[rare]:,} rows and class {common!r} has {counts[common]:,}, "
                f"a ratio of {now:.4g}"
            )
    return {moved: quotas[moved]}


def _given_quotas(
    counts: Mapping[Label, int], given: Mapping[Label, Any], method: Direction
) -> dict[Label, int]:
    _check_keys(given, counts, "sampling_strategy")
    for label, quota in given.items():
        check_number(quota, f"the count of class {label!r} in sampling_strategy", at_least=0)
        if quota != int(quota):
            raise ValueError(
                f"sampling_strategy asks for {quota} rows of class {label!r}: "
                "give whole counts, or shares as desired_dist"
            )
        is_wrong_way = quota < counts[label] if method == "over" else quota > counts[label]
        if is_wrong_way:
            raise ValueError(
                f"{method}-sampling cannot bring class {label!r} "
                f"from {counts[label]:,} rows to {quota:,}"
            )
    return {label: int(given[label]) for label in counts if label in given}
