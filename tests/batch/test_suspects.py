import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamsample.batch import SMOTE, ResamplingWarning, TomekLinks
from tests.batch.tables import make_table

X, Y = make_table(900, 100)
PLAIN = {"a": X[:, 0], "b": X[:, 1], "shop": np.where(X[:, 2] > 0, "x", "y")}
FORMS = [pd.DataFrame, pl.DataFrame, pa.table]


def warnings_of(sampler, table, y=Y):
    with warnings.catch_warnings(record=True, action="always") as caught:
        sampler.fit_resample(table, y)
    assert all(warning.category is ResamplingWarning for warning in caught)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("sampler", [SMOTE(), TomekLinks()])
@pytest.mark.parametrize("odd", [np.arange(1_000), 1e4 * X[:, 2]], ids=["id", "unscaled"])
def test_a_column_that_swamps_the_others_is_named(odd, sampler, form):
    [message] = warnings_of(sampler, form({**PLAIN, "odd": odd}))
    assert message.startswith("column 'odd' varies so much")


@pytest.mark.parametrize("second", [np.arange(1_000) * 7 % 900, 50 * X[:, 2]], ids=["id", "amount"])
def test_a_second_wide_column_does_not_hide_the_first(second):
    [message] = warnings_of(SMOTE(), pd.DataFrame({**PLAIN, "id": np.arange(1_000), "2nd": second}))
    assert message.startswith(("column 'id', '2nd' ", "column '2nd', 'id' "))


def test_a_column_of_ids_is_named_in_an_array_that_is_sorted_by_class():
    [message] = warnings_of(SMOTE(), np.column_stack([X, np.arange(1_000)]), np.sort(Y))
    assert message.startswith("column 3 ")


@pytest.mark.parametrize("form", FORMS)
def test_numbers_as_text_are_named_unless_they_are_declared_categories(form):
    table = form({**PLAIN, "amount": ["", None, *(f"{value:.2f}" for value in X[2:, 2])]})
    [message] = warnings_of(SMOTE(), table)
    assert "column 'amount' looks like numbers" in message
    assert not warnings_of(SMOTE(categorical_features=["amount"]), table)


def test_the_columns_of_a_table_that_is_all_numbers_as_text_are_named():
    for table in (X.astype(str), X.astype(str).tolist()):
        [message] = warnings_of(SMOTE(), table)
        assert "column 0, 1, 2 looks like numbers" in message


@pytest.mark.parametrize(
    "column",
    [
        5 * X[:, 2] + 1e6,
        X[:, 2] / 1_000,
        np.where(np.arange(1_000) == np.flatnonzero(Y)[0], 1e9, X[:, 2]),
        (np.arange(1_000) % 5).astype(str),
        np.arange(1_000).astype("M8[D]").astype("M8[s]"),
    ],
    ids=["a little wider", "one narrow", "an outlier", "a few codes", "times"],
)
def test_ordinary_columns_raise_no_alarm(column):
    assert not warnings_of(SMOTE(), pd.DataFrame({**PLAIN, "c": column}))
