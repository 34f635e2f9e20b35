"""The ways to resample that a search compares."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from streamsample._utils.checks import check_number
from streamsample.batch.base import AmountSampler, Sampler
from streamsample.batch.random import RandomOverSampler, RandomUnderSampler
from streamsample.batch.samples import Planned, Returned, is_no_sampler, is_sampler, outcome_of
from streamsample.batch.smote import SMOTE
from streamsample.batch.table import Table
from streamsample.batch.training import described
from streamsample.core.labels import Label, list_labels

SAMPLERS = {
    "none": None,
    "under": RandomUnderSampler(),
    "over": RandomOverSampler(),
    "smote": SMOTE(),
}
METHODS = tuple(SAMPLERS)
MULTIPLIERS = (1.25, 1.5, 2, 3, 5, 7, 10, "balance")


@dataclass(frozen=True)
class Candidate:
    """One method at one multiplier. The sampler is None for no resampling."""

    method: str
    multiplier: float
    sampler: Any

    def outcome(self, table: Table) -> Planned | Returned:
        """Folds may run in threads, and only our samplers stay as they are while they work."""
        is_ours = isinstance(self.sampler, Sampler)
        return outcome_of(self.sampler if is_ours else clone(self.sampler, safe=False), table)

    def __str__(self) -> str:
        return f"method {self.method!r} at multiplier {self.multiplier:.4g}"


def imbalance_ratio(counts: Mapping[Label, int]) -> float:
    """The rows of the largest class over those of the smallest."""
    return max(counts.values()) / min(counts.values())


def list_candidates(
    methods: Any, multipliers: Any, counts: Mapping[Label, int], seed: int
) -> list[Candidate]:
    """Every distinct candidate for a table with these rows by class, method by method.

    A multiplier stops at balance, so all those from the imbalance ratio up are one candidate.

    >>> found = list_candidates(["none", "over"], [2, 5, 10], {"ok": 80, "fraud": 20}, seed=0)
    >>> [(candidate.method, candidate.multiplier) for candidate in found]
    [('none', 1.0), ('over', 2.0), ('over', 4.0)]
    """
    ratio = imbalance_ratio(counts)
    balanced = {"desired_dist": dict.fromkeys(counts, 1)}  # whatever a fold's own ratio
    amounts = sorted({min(_amount(value), ratio) for value in _listed(multipliers, "multipliers")})
    candidates = []
    for name, sampler in _by_name(_listed(methods, "methods")).items():
        sampler = clone(sampler, safe=False)
        if hasattr(sampler, "get_params") and sampler.get_params().get("random_state", 0) is None:
            sampler.set_params(random_state=seed)
        if not isinstance(sampler, AmountSampler):
            candidates.append(Candidate(name, 1.0, sampler))
            continue
        for amount in amounts:
            target = {"multiplier": amount} if amount < ratio else balanced
            candidates.append(Candidate(name, amount, clone(sampler).set_params(**target)))
    return candidates


def _listed(values: Any, name: str) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, got {values!r:.80}")
    values = list(values)
    if not values:
        raise ValueError(f"{name} is empty")
    return values


def _amount(multiplier: Any) -> float:
    if isinstance(multiplier, str) and multiplier == "balance":
        return math.inf
    check_number(multiplier, "a multiplier other than 'balance'", at_least=1)
    return float(multiplier)


def _by_name(methods: list[Any]) -> dict[str, Any]:
    """Ours are the same if their names are. Others, such as two lambdas, get a number."""
    named: dict[str, Any] = {}
    for number, (name, sampler) in enumerate(map(_named, methods), 1):
        is_another = name in named and not isinstance(sampler, Sampler | None)
        named[f"{name} ({number})" if is_another else name] = sampler
    return named


def _named(method: Any) -> tuple[str, Any]:
    if is_no_sampler(method):
        return "none", None
    if isinstance(method, str) and method in SAMPLERS:
        return method, SAMPLERS[method]
    if not is_sampler(method):
        raise ValueError(
            f"a method must be one of {list_labels(METHODS)}, an object with fit_resample, such "
            f"as SMOTE(k_neighbors=3), or a function of X and y; got {described(method)}"
        )
    if not hasattr(method, "get_params"):
        return getattr(method, "__name__", type(method).__name__), method
    name = " ".join((repr(method) if isinstance(method, Sampler) else described(method)).split())
    if isinstance(method, AmountSampler):
        amount = method.desired_dist, method.multiplier, method.sampling_strategy
        if amount != (None, None, "auto"):
            raise ValueError(f"{name} has an amount of its own: give amounts in multipliers")
    return name, method
