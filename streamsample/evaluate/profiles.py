"""Dolan-Moré curves: how often each method comes close to the best one."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from streamsample._utils.checks import check_number
from streamsample._utils.display import axes
from streamsample.core.labels import is_missing

_ROUNDING = 1 + 1e-12  # 0.1 + 0.2 ties with 0.3


@dataclass(frozen=True, eq=False)
class Profiles:
    """The curves that `dolan_more` returns.

    Attributes
    ----------
    ratios : dict
        For each method, the best score over its own on each data set: 1 where it is the best,
        and infinite where it has no result, or 0 beside a better one.
    """

    ratios: dict[Hashable, np.ndarray]

    def at(self, beta: float) -> dict[Hashable, float]:
        """Each method's share of the data sets where it is within a factor `beta` of the best."""
        check_number(beta, "beta", at_least=1)
        return {method: float(self._shares(method, beta)) for method in self.ratios}

    def curve(self, method: Hashable) -> tuple[np.ndarray, np.ndarray]:
        """The values of beta where a method's curve steps, from 1 up, and its height from each."""
        ratios = self.ratios[method]
        betas = np.unique(np.append(ratios[np.isfinite(ratios)], 1))
        return betas, self._shares(method, betas)

    def plot(
        self,
        ax: Any = None,
        *,
        max_beta: float | None = None,
        styles: Mapping[Hashable, Mapping[str, Any]] | None = None,
    ) -> Any:
        """Draw the curves. The higher, the better. Needs matplotlib.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure. It is returned.
        max_beta : float, optional
            The right edge. By default, just past the last step.
        styles : dict, optional
            matplotlib's line properties by method, such as ``{"smote": {"color": "red"}}``.
        """
        curves = {method: self.curve(method) for method in self.ratios}
        if max_beta is None:
            max_beta = 1 + max(1.05 * (max(betas[-1] for betas, _ in curves.values()) - 1), 0.01)
        check_number(max_beta, "max_beta", at_least=_ROUNDING)
        ax = axes(ax)
        for method, (betas, shares) in curves.items():
            style = {"label": str(method), **(styles or {}).get(method, {})}
            to_the_edge = np.append(betas, max(max_beta, betas[-1])), np.append(shares, shares[-1])
            ax.step(*to_the_edge, where="post", **style)
        ax.set(xlim=(1, max_beta), xlabel="β", ylim=(0, 1.02))
        ax.set_ylabel("share of data sets within β of the best")
        ax.legend(loc="lower right")
        return ax

    def _shares(self, method: Hashable, betas: Any) -> Any:
        ratios = np.sort(self.ratios[method])
        return np.searchsorted(ratios / _ROUNDING, betas, side="right") / len(ratios)


def dolan_more(scores: Any) -> Profiles:
    """Compare methods over many data sets, by performance profiles (Dolan and Moré 2002).

    A method's curve at beta is the share of data sets on which it scores at least the best
    score over beta. Methods that tie are all the best, even at 0. A missing result is never
    close to the best, and a data set with no result at all is left out.

    Parameters
    ----------
    scores : dict, data frame or 2-D array
        A column for each method, with a score for each data set: 0 or more, higher for better,
        and None or NaN if missing. A dict may also hold a dict by data set for each method.

    Examples
    --------
    >>> profiles = dolan_more({"none": [0.5, 0.8, 0.0, 0.3], "smote": [0.6, 0.8, 0.1, None]})
    >>> profiles.at(1)
    {'none': 0.5, 'smote': 0.75}
    >>> profiles.at(1.2)
    {'none': 0.75, 'smote': 0.75}
    """
    columns = {method: _read(method, column) for method, column in _columns(scores).items()}
    lengths = {method: len(column) for method, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"each method needs a score, or None, for each data set, but they have {lengths}"
        )
    table = np.array(list(columns.values()))
    if np.isnan(table).all():
        raise ValueError("scores holds no result")
    table = table[:, ~np.isnan(table).all(axis=0)]
    best = np.nanmax(table, axis=0)
    with np.errstate(over="ignore"):
        ratios = np.divide(best, table, out=np.full(table.shape, np.inf), where=table > 0)
    ratios[table * _ROUNDING >= best] = 1
    return Profiles(dict(zip(columns, ratios, strict=True)))


def _columns(scores: Any) -> Mapping[Any, Any]:
    frame = nw.from_native(scores, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame.to_dict(as_series=False)
    if not isinstance(scores, Mapping):
        table = np.asarray(scores, object)
        if table.ndim != 2:
            raise ValueError(
                "scores needs a row for each data set and a column for each method, "
                f"but has shape {table.shape}"
            )
        return dict(enumerate(table.T))
    if not all(hasattr(column, "keys") for column in scores.values()):
        return scores
    # Dicts and pandas series are matched by data set, not by position.
    for method, column in scores.items():
        if len(set(column.keys())) < len(column):
            raise ValueError(f"method {method!r} has more than one score for a data set")
    keyed = {method: dict(column.items()) for method, column in scores.items()}
    names = dict.fromkeys(name for column in keyed.values() for name in column)
    return {method: list(map(column.get, names)) for method, column in keyed.items()}


def _read(method: Hashable, column: Any) -> np.ndarray:
    if np.ndim(column) != 1:
        raise TypeError(f"method {method!r} needs a list of scores, got {column!r:.80}")
    values = np.full(len(column), np.nan)
    for place, score in enumerate(column):
        if not is_missing(score):
            check_number(score, f"score {place} of method {method!r}", at_least=0)
            values[place] = score
    return values
