"""The result of `compare`: scores, as a table and as plots."""

import html
import math
from collections.abc import Iterator, Mapping
from importlib import import_module
from itertools import pairwise
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn import metrics

from streamsample._utils.checks import check_number
from streamsample._utils.display import align, axes
from streamsample.evaluate.history import Truth
from streamsample.evaluate.recording import NO_CLASS, SNAPSHOT_EVERY, Run

_SCORES = {
    "average_precision": "avg precision",
    "roc_auc": "ROC AUC",
    "log_loss": "log loss",
}
_DECISION_SCORES = {
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "flagged": "flagged",
    "cost": "cost",
    "balanced_accuracy": "balanced acc",
    "g_mean": "G-mean",
}


class Comparison(Mapping[str, dict[str, Any]]):
    """Each model's scores by its name. Prints as two tables, in a terminal or a notebook.

    For the probabilities, a row has ``average_precision``, ``roc_auc`` and ``log_loss``. For the
    decisions it has ``precision``, ``recall``, ``f1``, ``flagged`` (a share of the events),
    ``cost`` (in false alarms, for each event), ``balanced_accuracy`` and ``g_mean``. Last come
    ``trained_mix`` (shares by class), ``updates`` and ``seconds``. The mix and the updates are None
    for an ensemble that does not tell. ``pandas.DataFrame(dict(table)).T`` makes a frame.

    With an `audit_rate`, a row also has ``audited`` (a share of the events) and
    ``reported_recall``, which is what the service would report at the end.
    """

    def __init__(self, runs: dict[str, Run], truth: Truth, miss_cost: float) -> None:
        self._runs = runs
        self._classes = list(truth.classes)
        self._of_all = np.array(truth.codes)
        self._stream_rows = np.array(truth.rows)
        self._times = (np.array(truth.times) * 1e6).round().astype("datetime64[us]")
        self._n_warm_up = truth.n_warm_up
        self._miss_cost = miss_cost
        self._is_labelled = self._of_all != NO_CLASS
        self._is_judged = self._is_labelled & (np.arange(len(self._of_all)) >= self._n_warm_up)
        self._truth = self._of_all[self._is_judged]
        self._sizes = np.bincount(self._truth, minlength=len(self._classes))
        # Tables and plots show one class; the ranking scores may average over all but the largest.
        (present,) = self._sizes.nonzero()
        if truth.positive is None:
            self._shown = int(present[self._sizes[present].argmin()])
        else:
            self._shown = self._classes.index(truth.positive)
        self._ranked = [self._shown]
        if truth.positive is None and len(present) > 2:
            self._ranked = present[present != self._sizes.argmax()].tolist()
        self._rows = {name: self._row(run) for name, run in runs.items()}

    def _row(self, run: Run) -> dict[str, Any]:
        row: dict[str, Any] = self._scores(run, slice(self._n_warm_up, None))
        row.update(run.of_audit, trained_mix=None, updates=None, seconds=run.seconds)
        if run.trained is not None:
            row["updates"] = updates = int(run.trained[-1].sum())
            shares = (run.trained[-1] / (updates or 1)).tolist()
            row["trained_mix"] = dict(zip(self._classes, shares, strict=True))
        return row

    def _scores(self, run: Run, period: slice) -> dict[str, float]:
        """A score that the period's events cannot give is NaN."""
        is_labelled = self._is_labelled[period]
        truth = self._of_all[period][is_labelled]
        decisions = run.decisions[period]
        scores = dict.fromkeys([*_SCORES, *_DECISION_SCORES], math.nan)
        scores["flagged"] = np.mean(decisions == self._shown)
        if len(truth):
            scores |= self._of_probabilities(truth, np.nan_to_num(run.probas[period][is_labelled]))
            with np.errstate(invalid="ignore"):
                scores |= self._of_decisions(truth, decisions[is_labelled])
        return {name: float(score) for name, score in scores.items()}

    def _probas(self, run: Run) -> np.ndarray:
        return np.nan_to_num(run.probas[self._is_judged], copy=False)

    def _of_probabilities(self, truth: np.ndarray, probas: np.ndarray) -> dict[str, Any]:
        answered = probas.any(axis=1)
        of_truth = np.where(answered, probas[np.arange(len(truth)), truth], 1 / len(self._classes))
        scores = {"log_loss": -np.log(of_truth.clip(1e-15)).mean()}
        rankings = [(truth == code, probas[:, code]) for code in self._ranked]
        if rankings := [(hits, p) for hits, p in rankings if hits.any() and not hits.all()]:
            precisions = [metrics.average_precision_score(*ranking) for ranking in rankings]
            scores["average_precision"] = np.mean(precisions)
            scores["roc_auc"] = np.mean([metrics.roc_auc_score(*ranking) for ranking in rankings])
        return scores

    def _of_decisions(self, truth: np.ndarray, decisions: np.ndarray) -> dict[str, Any]:
        sizes = np.bincount(truth, minlength=len(self._classes))
        n_right = np.bincount(truth, decisions == truth, minlength=len(self._classes))
        recalls = n_right[sizes > 0] / sizes[sizes > 0]
        hits = n_right[self._shown]
        positives = sizes[self._shown]
        alerts = np.count_nonzero(decisions == self._shown)
        return {
            "precision": hits / max(alerts, 1),
            "recall": hits / positives,
            "f1": 2 * hits / (positives + alerts),
            "cost": (self._miss_cost * (positives - hits) + alerts - hits) / len(truth),
            "balanced_accuracy": recalls.mean(),
            "g_mean": math.prod(recalls ** (1 / len(recalls))),
        }

    def __getitem__(self, name: str) -> dict[str, Any]:
        return self._rows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def _tables(self) -> list[list[list[str]]]:
        shown = self._classes[self._shown]
        first = [["model", *_SCORES.values(), f"trained on {shown!r}", "updates", "seconds"]]
        of_audit = next(iter(self._runs.values())).of_audit
        titles = _DECISION_SCORES | {score: score.replace("_", " ") for score in of_audit}
        second = [[f"flagging {shown!r}", *titles.values()]]
        for name, row in self._rows.items():
            training = ["?", "?"]
            if row["updates"] is not None:
                training = [f"{row['trained_mix'][shown]:.1%}", f"{row['updates']:,}"]
            scores = [f"{row[score]:.3f}" for score in _SCORES]
            first.append([str(name), *scores, *training, f"{row['seconds']:.2f}"])
            forms = {"flagged": ".2%", "audited": ".2%", "cost": "#.3g"}
            scores = [format(row[score], forms.get(score, ".3f")) for score in titles]
            second.append([str(name), *scores])
        return [first, second]

    def __repr__(self) -> str:
        return "\n\n".join(map(align, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(map(_html_table, self._tables()))

    def to_frame(self, backend: str = "pandas") -> Any:
        """Each event's score and decision, as a frame of "pandas", "polars" or "pyarrow".

        The rows are in the order that they were scored. The columns are ``row`` (the event's
        place in the stream, from 0), ``time`` (in UTC, if the events have one), ``warm_up`` and
        ``label``. Then each model has ``NAME score``, its probability for the positive class, and
        ``NAME decision``. What is not known is null.
        """
        labels = np.fromiter([*self._classes, None], object)  # `NO_CLASS` is the last
        columns: dict[str, Any] = {"row": self._stream_rows}
        if len(self._times):
            columns["time"] = self._times
        columns["warm_up"] = np.arange(len(self._of_all)) < self._n_warm_up
        columns["label"] = _label_column(labels[self._of_all], backend)
        for name, run in self._runs.items():
            scores = np.where(run.probas.any(axis=1), run.probas[:, self._shown], None)  # type: ignore[call-overload]
            columns[f"{name} score"] = scores.tolist()
            columns[f"{name} decision"] = _label_column(labels[run.decisions], backend)
        return nw.from_dict(columns, backend=backend).to_native()  # type: ignore[arg-type]

    def plot_over_time(
        self, score: str = "log_loss", ax: Any = None, *, windows: int | None = None
    ) -> Any:
        """Plot one of the scores in `windows` equal periods, since a total hides a bad week.

        The warm-up is shaded. Like the other plots, it needs the ``plot`` extra and returns the
        matplotlib axes.
        """
        titles = _SCORES | _DECISION_SCORES
        if score not in titles:
            raise ValueError(f"score must be one of {list(titles)}, got {score!r:.80}")
        n_windows = _n_windows(windows, self._sizes[self._ranked].sum(), fewest=5)
        ax = axes(ax)
        moments = self._times if len(self._times) else np.arange(len(self._of_all))
        edges = moments[0] + (moments[-1] - moments[0]) * np.linspace(0, 1, n_windows + 1)
        cuts = [*moments.searchsorted(edges[:-1]), len(moments)]
        lines = {}
        for index, (name, run) in enumerate(self._runs.items()):
            values = [
                self._scores(run, slice(start, end))[score] if start < end else math.nan
                for start, end in pairwise(cuts)
            ]
            lines[name] = ax.stairs(values, edges, baseline=None, color=f"C{index}", lw=1.5)
        if len(self._times):  # whole dates would overlap
            dates = import_module("matplotlib.dates")
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
        if self._n_warm_up:
            ax.axvspan(moments[0], moments[self._n_warm_up], color="0.92", zorder=0)
        return _labelled(ax, lines, "time" if len(self._times) else "events", titles[score])

    def plot_mix(self, ax: Any = None, *, windows: int | None = None) -> Any:
        """Plot the positive class's share over time, in the stream and in each training."""
        ax = axes(ax)
        n_events = len(self._of_all)
        windows = _n_windows(windows, self._sizes[self._shown], fewest=1)
        taken_at = np.append(np.arange(0, n_events, SNAPSHOT_EVERY), n_events)
        cuts = np.unique(np.linspace(0, len(taken_at) - 1, windows + 1).round().astype(int))
        edges = taken_at[cuts]
        n_labelled = np.add.reduceat(self._is_labelled, edges[:-1], dtype=int).clip(1)
        seen = np.add.reduceat(self._of_all == self._shown, edges[:-1], dtype=int) / n_labelled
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
            scores = self._probas(run)[:, self._shown]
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
            scores = self._probas(run)[:, self._shown]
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


def _label_column(labels: np.ndarray, backend: str) -> Any:
    if backend != "pandas":
        return labels.tolist()
    # From a list, pandas would make floats of whole numbers with a null among them.
    return import_module("pandas").Series(labels).convert_dtypes()


def _n_windows(asked: int | None, n_rare: np.integer, fewest: int) -> int:
    if asked is None:
        return int(np.clip(n_rare // 30, fewest, 40))  # enough events for a share
    check_number(asked, "windows", whole=True)
    return asked


def _html_table(cells: list[list[str]]) -> str:
    def line(tag: str, row: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

    header, *rows = cells
    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def _labelled(ax: Any, lines: dict[str, Any], xlabel: str, ylabel: str) -> Any:
    """Names are the user's text, so none is read as mathematics or hidden for an underscore."""
    legend = ax.legend(list(lines.values()), [" "] * len(lines))
    for text, name in zip(legend.get_texts(), lines, strict=True):
        text.set(text=str(name), parse_math=False)
    ax.set_xlabel(xlabel)
    ax.set_ylabel(ylabel, parse_math=False)
    return ax
