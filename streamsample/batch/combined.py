"""SMOTE followed by cleaning (Batista, Prati and Monard, 2004)."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from streamsample._utils.state import stored_as
from streamsample.batch.base import AmountSampler
from streamsample.batch.cleaning import Cleaner, EditedNearestNeighbours, TomekLinks
from streamsample.batch.draws import as_generator, subset, uses
from streamsample.batch.plan import Plan
from streamsample.batch.smote import SMOTE, Interpolator
from streamsample.batch.table import Table
from streamsample.core.labels import Label
from streamsample.core.quotas import row_quotas
from streamsample.core.targets import multiplier_shares


class Combined(AmountSampler):
    """An interpolator, then a cleaner."""

    _sampling_type = "over-sampling"
    _method = "over"
    smote: Any

    @abstractmethod
    def _cleaner(self) -> Cleaner:
        """The second step."""

    def _interpolator(self) -> Any:
        smote = _step(self.smote, SMOTE, Interpolator, "smote")
        if self.categorical_features is not None:
            smote.categorical_features = self.categorical_features
        return smote

    def _categorical(self, table: Table) -> frozenset[int]:
        return self._interpolator()._categorical(table)

    def _quotas(self, counts: Mapping[Label, int], y: Any = None) -> dict[Label, int]:
        given = self.desired_dist is not None or self.multiplier is not None
        has_amount = given or self.sampling_strategy != "auto"
        return super()._quotas(counts, y) if has_amount else self._interpolator()._quotas(counts, y)

    def _labels_for_strategy(self, table: Table) -> Any:
        own = super()._labels_for_strategy(table)
        return self._interpolator()._labels_for_strategy(table) if own is None else own

    def _shares(self, counts: Mapping[Label, int]) -> Mapping[Label, float] | None:
        """The mix to hold after cleaning, if one was asked for."""
        if self.multiplier is not None:
            return multiplier_shares(counts, self.multiplier)
        return self.desired_dist

    def _draw(self, table: Table, quotas: dict[Label, int], rng: np.random.Generator) -> Plan:
        smote = self._interpolator()
        cleaner = self._cleaner()
        if self.random_state is None and smote.random_state is not None:
            rng = as_generator(smote.random_state)
        if cleaner.random_state is None:
            cleaner.set_params(random_state=rng)
        if cleaner.categorical_features is None:
            cleaner.set_params(categorical_features=smote.categorical_features)
        grown = smote._draw(table, quotas, rng)
        grown_table = Table(*smote._build(table, grown))
        left = cleaner._plan(grown_table).sources()
        originals, new = np.split(left, [np.searchsorted(left, table.n_rows)])
        plan = replace(grown.only_new(new - table.n_rows), kept=originals)
        shares = self._shares(table.classes.counts)
        return plan if shares is None else _restored(table, plan, shares, smote, rng)

    def _counts_after(self, table: Table, quotas: dict[Label, int], plan: Plan) -> dict[Label, int]:
        return table.classes.taking(plan.sources()).counts


@stored_as("batch.smote_tomek")
class SMOTETomek(Combined):
    """SMOTE, then drop both ends of every Tomek link (Batista, Prati and Monard, 2004).

    `sampling_strategy` sets the amount before cleaning, as in imbalanced-learn. `desired_dist`
    and `multiplier` set the mix of the result: after cleaning, synthetic rows are dropped, or
    added from the sources that survived, until it is met.

    Parameters
    ----------
    desired_dist : dict, optional
        Each class's share of the result, after cleaning.
    multiplier : float, optional
        Divides each class's imbalance ratio in the result, stopping at balance.
    sampling_strategy : str, float, dict or callable
        The amount before cleaning, as `SMOTE` takes it.
    categorical_features : list of names, positions or booleans, optional
        Columns that are categories although their dtype is numeric.
    random_state : int, Generator or RandomState, optional
        The seed.
    smote : SMOTE, BorderlineSMOTE or ADASYN, optional
        The first step. An amount, columns or a seed given here override its own.
    tomek : TomekLinks, optional
        The second step. By default it cleans all classes.
    n_jobs : int, optional
        At most this many threads. By default, as many as BLAS uses.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, weights=[0.9], random_state=0)
    >>> _, y_new = SMOTETomek(random_state=0).fit_resample(X, y)
    >>> float(y_new.mean())
    0.5
    """

    def __init__(
        self,
        *,
        desired_dist: Mapping[Label, float] | None = None,
        multiplier: float | None = None,
        sampling_strategy: Any = "auto",
        smote: Any = None,
        tomek: Any = None,
        categorical_features: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.desired_dist = desired_dist
        self.multiplier = multiplier
        self.sampling_strategy = sampling_strategy
        self.smote = smote
        self.tomek = tomek
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _cleaner(self) -> Cleaner:
        return _step(self.tomek, TomekLinks, Cleaner, "tomek", sampling_strategy="all")


@stored_as("batch.smoteenn")
class SMOTEENN(Combined):
    """SMOTE, then drop rows of any class whose nearest rows are of another.

    The method of Batista, Prati and Monard (2004). To meet `desired_dist` or `multiplier` after
    cleaning, synthetic rows are dropped, or added from the sources that survived.

    Parameters
    ----------
    enn : EditedNearestNeighbours, optional
        The second step. By default it cleans all classes.
    desired_dist : dict, optional
        Each class's share of the result, after cleaning.
    multiplier : float, optional
        Divides each class's imbalance ratio in the result, stopping at balance.
    sampling_strategy : str, float, dict or callable
        The amount before cleaning, as `SMOTE` takes it.
    smote : SMOTE, BorderlineSMOTE or ADASYN, optional
        The first step. An amount, columns or a seed given here override its own.
    categorical_features : list of names, positions or booleans, optional
        Columns that are categories although their dtype is numeric.
    random_state : int, Generator or RandomState, optional
        The seed.
    n_jobs : int, optional
        At most this many threads. By default, as many as BLAS uses.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, weights=[0.9], random_state=0)
    >>> _, y_new = SMOTEENN(desired_dist={0: 1, 1: 1}, random_state=0).fit_resample(X, y)
    >>> float(y_new.mean())
    0.5
    """

    def __init__(
        self,
        *,
        desired_dist: Mapping[Label, float] | None = None,
        multiplier: float | None = None,
        sampling_strategy: Any = "auto",
        smote: Any = None,
        enn: Any = None,
        categorical_features: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.desired_dist = desired_dist
        self.multiplier = multiplier
        self.sampling_strategy = sampling_strategy
        self.smote = smote
        self.enn = enn
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _cleaner(self) -> Cleaner:
        return _step(self.enn, EditedNearestNeighbours, Cleaner, "enn", sampling_strategy="all")


def _step(given: Any, default: type, kind: type, name: str, **parameters: Any) -> Any:
    if given is None:
        return default(**parameters)
    if not isinstance(given, kind):
        raise TypeError(
            f"{name} must be a sampler like streamsample.batch.{default.__name__}, "
            f"got {type(given).__module__}.{type(given).__name__}"
        )
    return clone(given)


def _restored(
    table: Table,
    plan: Plan,
    shares: Mapping[Label, float],
    smote: Interpolator,
    rng: np.random.Generator,
) -> Plan:
    """A cleaned plan with the asked shares again. Only synthetic rows come or go."""
    classes = table.classes
    survivors = plan.sources()
    real = classes.taking(survivors[: plan.n_kept]).counts
    quotas = row_quotas({label: max(count, 1) for label, count in real.items()}, shares, "over")
    parts = []
    for label, quota in quotas.items():
        members = classes.mask(label)
        ours = members[plan.source]
        wanted = quota - real[label]
        short = wanted - int(np.count_nonzero(ours))
        if wanted and short < wanted:
            staying = ours if short >= 0 else subset(rng, ours, wanted)
            parts.append(plan.only_new(staying))
        if short > 0:
            seeds = survivors[members[survivors]]
            drawn = seeds.repeat(uses(rng, len(seeds), short))
            repeats = np.bincount(drawn, minlength=table.n_rows)[members]
            parts.append(smote._children(table, label, repeats, rng))
    return replace(Plan.adding(table.n_rows, parts), kept=plan.kept)
