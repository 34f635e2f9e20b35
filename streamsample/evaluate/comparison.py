"""The result of `compare`: scores, as a table and as plots."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import metrics

from streamsample._utils.display import align, axes
from streamsample.core.labels import Label

_SCORES = {
    "average_precision": "avg precision",
    "roc_auc": "ROC AUC",
    "balanced_accuracy": "balanced acc",
    "g_mean": "G-mean",
    "log_loss": "log loss",
}


@dataclass(frozen=True)
class Run:
    """What one model did. Columns are classes."""

    probas: np.ndarray  # a row for each event; all 0 where the model had no answer
    trained: np.ndarray | None  # updates so far, a row for each snapshot
    seconds: float


class Comparison(Mapping[str, dict[str, Any]]):
    """Each model's scores by its name. Prints as a table, in a terminal or a notebook.

    A row has ``average_precision``, ``roc_auc``, ``balanced_accuracy``, ``g_mean``, ``log_loss``,
    ``trained_mix`` (shares by class), ``updates`` and ``seconds``. The mix and the updates are
    None for an ensemble that does not tell. ``pandas.DataFrame(dict(table)).T`` makes a frame.
    """

    def __init__(
        self,
        runs: dict[str, Run],
        classes: list[Label],
        truth: np.ndarray,
        positive: Label,
        snapshot_every: int,
    ) -> None:
        self._runs = runs
        self._classes = classes
        self._truth = truth
        self._snapshot_every = snapshot_every
        self._sizes = np.bincount(truth)
        # Tables and plots show one class; the ranking scores may average over all.
        self._shown = int(self._sizes.argmin()) if positive is None else classes.index(positive)
        averaged = positive is None and len(classes) > 2
        self._ranked = range(len(classes)) if averaged else [self._shown]
        self._rows = {name: self._score(run) for name, run in runs.items()}

    def _score(self, run: Run) -> dict[str, Any]:
        truth = self._truth
        probas = np.nan_to_num(run.probas)
        answered = probas.any(axis=1)
        right = answered & (probas.argmax(axis=1) == truth)
        recalls = np.bincount(truth, right) / self._sizes
        of_truth = np.where(answered, probas[np.arange(len(truth)), truth], 1 / len(self._classes))
        rankings = [(truth == code, probas[:, code]) for code in self._ranked]
        row: dict[str, Any] = {
            "average_precision": np.mean([metrics.average_precision_score(*r) for r in rankings]),
            "roc_auc": np.mean([metrics.roc_auc_score(*r) for r in rankings]),
            "balanced_accuracy": recalls.mean(),
            "g_mean": math.prod(recalls ** (1 / len(recalls))),
            "log_loss": -np.log(of_truth.clip(1e-15)).mean(),
        }
        row = {name: float(score) for name, score in row.items()}
        row.update(trained_mix=None, updates=None, seconds=run.seconds)
        if run.trained is not None:
            row["updates"] = updates = int(run.trained[-1].sum())
            shares = (run.trained[-1] / (updates or 1)).tolist()
            row["trained_mix"] = dict(zip(self._classes, shares, strict=True))
        return row

    def __getitem__(self, name: str) -> dict[str, Any]:
        return self._rows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def _cells(self) -> list[list[str]]:
        shown = self._classes[self._shown]
        cells = [["model", *_SCORES.values(), f"trained on {shown!r}", "updates", "seconds"]]
        for name, row in self._rows.items():
            training = ["?", "?"]
            if row["updates"] is not None:
                training = [f"{row['trained_mix'][shown]:.1%}", f"{row['updates']:,}"]
            scores = [f"{row[score]:.3f}" for score in _SCORES]
            cells.append([str(name), *scores, *training, f"{row['seconds']:.2f}"])
        return cells

    def __repr__(self) -> str:
        return align(self._cells())

    def _repr_html_(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in cells) + "</tr>"

        header, *rows = self._cells()
        body = "".join(line("td", row) for row in rows)
        return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"

    def plot_mix(self, ax: Any = None, *, windows: int | None = None) -> Any:
        """Plot the positive class's share over time: in the stream, and in each model's training.

        Like the other plots, it needs the ``plot`` extra and returns the matplotlib axes.
        """
        ax = axes(ax)
        n_events = len(self._truth)
        windows = windows or int(np.clip(self._sizes.min() // 30, 1, 40))  # not too few for a share
        taken_at = np.append(np.arange(0, n_events + 1, self._snapshot_every), n_events)
        cuts = np.unique(np.linspace(0, len(taken_at) - 1, windows + 1).round().astype(int))
        cuts = cuts[np.append(np.diff(taken_at[cuts]) > 0, True)]
        edges = taken_at[cuts]
        seen = np.add.reduceat(self._truth == self._shown, edges[:-1], dtype=int) / np.diff(edges)
        lines = {
            "stream": ax.stairs(seen, edges, baseline=None, color="0.2", linestyle=":", zorder=3)
        }
        for index, (name, run) in enumerate(self._runs.items()):
            if run.trained is not None:
                trained = np.diff(np.pad(run.trained, ((1, 0), (0, 0)))[cuts], axis=0)
                with np.errstate(invalid="ignore"):  # a window without updates leaves a gap
                    shares = trained[:, self._shown] / trained.sum(axis=1)
                lines[name] = ax.stairs(shares, edges, baseline=None, color=f"C{index}", lw=1.5)
        ax.set_ylim(-0.02, 1.02)
        return _labelled(ax, lines, "events", f"share of class {self._classes[self._shown]!r}")

    def plot_precision_recall(self, ax: Any = None) -> Any:
        """Plot each model's precision against its recall, for the positive class."""
        ax = axes(ax)
        lines = {}
        for name, run in self._runs.items():
            scores = np.nan_to_num(run.probas[:, self._shown])
            precision, recall, _ = metrics.precision_recall_curve(
                self._truth == self._shown, scores
            )
            (lines[name],) = ax.step(recall, precision, where="post")
        ax.set_ylim(0, 1.02)
        return _labelled(ax, lines, "recall", "precision")

    def plot_calibration(self, ax: Any = None) -> Any:
        """Plot how often the positive class came against its predicted probability, in log odds."""
        ax = axes(ax)
        hits = self._truth == self._shown
        edges = 1 / (1 + np.exp(-np.arange(-9.0, 6.0)))
        lines = {"perfect": ax.plot(edges, edges, ":", color="0.4")[0]}
        for name, run in self._runs.items():
            scores = np.nan_to_num(run.probas[:, self._shown])
            bins = np.searchsorted(edges, scores)
            sizes = np.bincount(bins)
            n_hits = np.bincount(bins, hits)
            telling = (n_hits >= 3) & (n_hits < sizes)  # others are noise, or off the scale
            predicted = np.bincount(bins, scores)[telling] / sizes[telling]
            observed = n_hits[telling] / sizes[telling]
            (lines[name],) = ax.plot(predicted.clip(edges[0], edges[-1]), observed, ".-")
        ticks = [0.001, 0.01, 0.1, 0.5, 0.9, 0.99]
        ax.set(xscale="logit", yscale="logit")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_ticks(ticks, list(map(str, ticks)))
        ax.minorticks_off()
        return _labelled(ax, lines, "predicted probability", "observed share")


def _labelled(ax: Any, lines: dict[str, Any], xlabel: str, ylabel: str) -> Any:
    """Names are the user's text, so none is read as mathematics or hidden for an underscore."""
    legend = ax.legend(list(lines.values()), [" "] * len(lines))
    for text, name in zip(legend.get_texts(), lines, strict=True):
        text.set(text=str(name), parse_math=False)
    ax.set_xlabel(xlabel)
    ax.set_ylabel(ylabel, parse_math=False)
    return ax
