"""The study's tables and its Dolan-Moré curves."""

import re

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.measure import print_table
from benchmarks.study.protocols import CLASSIFIERS, SAMPLERS, nested, same_folds, strategies
from streamsample.evaluate import dolan_more

VIEWS = {
    "artificial, same folds": ("artificial", same_folds),
    "real, same folds": ("real", same_folds),
    "real, nested": ("real", nested),
}
NONE, FULL = "no resampling", "full search"
SEARCHED = [f"{name}, searched" for name in SAMPLERS]
EQUALISED = [f"{name}, equalised" for name in SAMPLERS]
PAPERS = [NONE, *SEARCHED, *EQUALISED]
"""The strategies of the paper's figure 1."""
TIE = 1e-12


def score_tables(results):
    """Scores by view and classifier, with a row for each set and a column for each strategy."""
    return {
        (view, classifier): pd.DataFrame.from_dict(
            {
                name: {key: protocol(found, among) for key, among in strategies(found).items()}
                for name, found in results[pool, classifier].items()
            },
            orient="index",
        )
        for view, (pool, protocol) in VIEWS.items()
        for classifier in CLASSIFIERS
    }


def print_report(tables):
    """The figures behind each of the paper's claims, then what the whole search gains."""

    def show(title, header, cells):
        rows = ((*key, *cells(table)) for key, table in tables.items())
        print_table(title, ["pool and protocol", "classifier", *header], rows)

    def beside_none(columns):
        return lambda table: [wins_and_losses(table[column] - table[NONE]) for column in columns]

    def equalising_costs(table):
        pairs = zip(EQUALISED, SEARCHED, strict=True)
        return [
            f"{(table[equalised] - table[searched]).mean():+.3f}" for equalised, searched in pairs
        ]

    def means(table):
        return [f"{mean:.3f}" for mean in table[[*PAPERS, FULL]].mean()]

    def best_shares(table):
        return [f"{share:.0%}" for share in dolan_more(table[PAPERS]).at(1).values()]

    def alone_best(table):
        return f"{(table[NONE] > table[PAPERS[1:]].max(axis=1) + TIE).mean():.0%}"

    def full_search(table):
        gains = table[FULL] - table[NONE]
        low, high = interval(gains)
        return (
            len(gains),
            wins_and_losses(gains),
            f"{gains.mean():+.3f}",
            f"{low:+.3f} to {high:+.3f}",
        )

    show("Mean average precision", [*PAPERS, FULL], means)
    both = SEARCHED + EQUALISED
    show("Sets where a strategy is better / worse than no resampling", both, beside_none(both))
    show("Equalised less searched, mean", SAMPLERS, equalising_costs)
    header = [*PAPERS, f"{NONE}, without ties"]
    show("Sets where a strategy is best", header, lambda t: [*best_shares(t), alone_best(t)])
    header = ["sets", "better / worse", "mean gain", "95% interval"]
    show("The full search beside no resampling", header, full_search)


def wins_and_losses(gains):
    return f"{(gains > TIE).mean():.0%} / {(gains < -TIE).mean():.0%}"


def interval(gains):
    """A bootstrap interval of the mean. Sets cut from one source, such as yeast, go together."""
    sources = gains.groupby(lambda name: re.match(r"[a-z]+|\d+", str(name))[0]).agg(["sum", "size"])
    drawn = np.random.default_rng(0).integers(len(sources), size=(10_000, len(sources)))
    sums, sizes = sources.to_numpy()[drawn].sum(axis=1).T
    return np.percentile(sums / sizes, [2.5, 97.5])


def draw_curves(tables):
    """The paper's figure 1, with a row more for the nested protocol."""
    styles = {NONE: {"color": "black", "linewidth": 2, "zorder": 3}}
    for number, (searched, equalised) in enumerate(zip(SEARCHED, EQUALISED, strict=True)):
        styles[searched] = {"color": f"C{number}"}
        styles[equalised] = {"color": f"C{number}", "linestyle": "--", "linewidth": 1}
    figure = Figure(figsize=(10, 9), layout="constrained")
    axes = figure.subplots(len(VIEWS), len(CLASSIFIERS), sharey=True)
    for ax, ((view, classifier), table) in zip(axes.flat, tables.items(), strict=True):
        max_beta = 1.15 if classifier == "logistic" else 1.5
        dolan_more(table[PAPERS]).plot(ax, max_beta=max_beta, styles=styles)
        ax.get_legend().remove()
        ax.set(title=f"{classifier}: {view}", ylabel="")
        ax.grid(alpha=0.25)
        ax.locator_params("x", nbins=5)
    figure.supylabel("share of data sets within a factor β of the best average precision")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure
