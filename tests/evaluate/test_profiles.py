from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from streamsample.evaluate import dolan_more

tenths = st.none() | st.integers(0, 10).map(lambda n: Fraction(n, 10))
tables = st.integers(1, 4).flatmap(
    lambda width: st.lists(st.lists(tenths, min_size=width, max_size=width), min_size=1)
)


@given(tables, st.integers(10, 60).map(lambda n: Fraction(n, 10)))
def test_shares_are_the_papers_formula_in_exact_arithmetic(table, beta):
    rows = [row for row in table if any(score is not None for score in row)]
    assume(rows)
    bests = [max(score for score in row if score is not None) for row in rows]
    expected = {
        method: np.mean(
            [q is not None and q >= best / beta for q, best in zip(own, bests, strict=True)]
        )
        for method, own in enumerate(zip(*rows, strict=True))
    }
    floats = [[None if score is None else float(score) for score in row] for row in table]
    assert dolan_more(floats).at(float(beta)) == pytest.approx(expected)


def test_ties_are_all_best_even_at_zero_or_after_rounding():
    assert dolan_more({"a": [0, 0.1 + 0.2], "b": [0, 0.3]}).at(1) == {"a": 1, "b": 1}


def test_a_zero_or_a_missing_result_is_never_close_to_a_better_one():
    profiles = dolan_more({"a": [0, np.nan, None, 0], "b": [1e-9, 0.5, 0, None]})
    assert profiles.at(1e300) == {"a": 0.25, "b": 0.75}


@pytest.mark.parametrize(
    "scores",
    [
        pd.DataFrame({"a": [0.2, None], "b": [0.4, 0.1]}, dtype="Float64"),
        pl.DataFrame({"a": [0.2, None], "b": [0.4, 0.1]}),
        {"a": {"iris": 0.2}, "b": {"wine": 0.1, "iris": 0.4}},
        {"a": pd.Series({"iris": 0.2}), "b": pd.Series({"wine": 0.1, "iris": 0.4})},
        {"a": np.array([0.2, np.nan]), "b": (0.4, 0.1)},
    ],
)
def test_every_form_of_a_table_of_scores_gives_the_same_ratios(scores):
    ratios = dolan_more(scores).ratios
    assert {method: list(own) for method, own in ratios.items()} == {"a": [2, np.inf], "b": [1, 1]}


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({"a": [0.5, -0.1]}, "score 1 of method 'a' must be a finite number of at least 0"),
        ({"a": [np.inf]}, "finite"),
        ({"name": ["iris"], "a": [0.5]}, "method 'name'"),
        ({"a": [0.5], "b": [0.5, 0.6]}, "'a': 1, 'b': 2"),
        ({"a": pd.Series([0.5, 0.6], ["iris", "iris"])}, "more than one score"),
        ({"a": 0.5}, "needs a list"),
        ({"a": [None]}, "no result"),
        ({}, "no result"),
        ([0.5, 0.6], "shape"),
    ],
)
def test_bad_scores_are_named(scores, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dolan_more(scores)


def test_beta_below_one_is_refused():
    with pytest.raises(ValueError, match="beta"):
        dolan_more({"a": [1]}).at(0.5)


def test_the_plot_steps_up_at_each_ratio_and_runs_to_the_edge():
    profiles = dolan_more({"a": [0.5, 0.25, 0], "b": [1, 1, 1]})
    ax = profiles.plot(Figure().subplots(), max_beta=5, styles={"b": {"color": "red"}})
    a, b = ax.lines
    assert a.get_drawstyle() == "steps-post"
    assert a.get_xydata().tolist() == [[1, 0], [2, 1 / 3], [4, 2 / 3], [5, 2 / 3]]
    assert (b.get_label(), b.get_color(), b.get_xydata().tolist()) == ("b", "red", [[1, 1], [5, 1]])
