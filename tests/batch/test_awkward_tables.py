import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from streamsample.batch import SMOTE, RandomOverSampler, RandomUnderSampler
from tests.batch.tables import RANDOM, seeded

pytestmark = pytest.mark.filterwarnings("ignore::streamsample.batch.ResamplingWarning")

Y = [0] * 100 + [1] * 2


def column(common, first, second):
    """Values for `Y`: every new row lies between the last two."""
    return [common] * 100 + [first, second]


def new_rows(X, **parameters):
    return SMOTE(random_state=0, **parameters).fit_resample(X, Y)[0][len(Y) :]


@pytest.mark.parametrize(("low", "kind"), [(10, pa.int8()), (2**53 + 1, pa.int64())])
@pytest.mark.parametrize(
    "convert", [pa.table, pl.from_arrow, lambda table: table.to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_a_null_in_another_class_leaves_integers_whole(convert, low, kind):
    table = pa.table({"n": pa.array(column(None, low, low + 2), kind)})
    values = pa.table(new_rows(convert(table)))["n"]
    assert values.type == kind and set(values.to_pylist()) == {low, low + 1, low + 2}


@pytest.mark.parametrize("sampler", [*RANDOM, SMOTE])
@pytest.mark.parametrize("container", [pa.Table, pa.RecordBatch])
@pytest.mark.parametrize("names", ["abc", "aab"])
def test_arrow_views_batches_and_repeated_names_keep_their_schema(sampler, container, names):
    labels = pa.array(map(str, Y), pa.string_view())
    columns = [pa.array(np.arange(102.0)), labels, labels.cast(pa.binary_view())]
    table, fitted = (
        container.from_arrays(columns, list(names), metadata={"k": "v"}),
        seeded(sampler),
    )
    X_new, y_new = fitted.fit_resample(table, labels)
    assert type(X_new) is container and X_new.schema.equals(table.schema, check_metadata=True)
    assert y_new.type == labels.type
    expected = [str(Y[row]) for row in fitted.sample_indices_]
    assert X_new.column(1).to_pylist() == y_new.to_pylist() == expected


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow])
@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [(1.0, 2.0, pa.float16()), (dt.date(2024, 1, 1), dt.date(2024, 3, 1), pa.date64())],
)
def test_half_floats_and_long_dates_are_blended(convert, first, second, kind):
    table = pa.table({"": pa.array(column(None, first, second), kind)})
    values = pa.table(new_rows(convert(table))).column(0).cast(kind, safe=False).to_pylist()
    assert len(set(values)) > 20 and first <= min(values) <= max(values) <= second


def test_a_slice_of_an_arrow_table_is_blended_from_its_own_rows_even_in_chunks():
    whole = pa.table({"x": [5.0, None, *column(None, 1.0, 2.0)], "n": [None, 7, *column(0, 3, 3)]})
    for table in whole[2:], pa.concat_tables([whole[2:101], whole[101:]]):
        new = new_rows(table).to_pydict()
        assert set(new["n"]) == {3} and all(1 <= x <= 2 for x in new["x"])


def test_whole_numbers_stay_whole_after_a_gap_in_the_first_row():
    rows = [[value] for value in column(float("nan"), 10, 12)]
    assert {repr(value) for (value,) in new_rows(rows)} == {"10", "11", "12"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 2)),
        (dt.timedelta(1), dt.timedelta(2)),
        (pd.Timestamp("2024-01-01 00:00:00.000000001"), pd.Timestamp("2024-01-02")),
        (pd.Timestamp("2024-01-01", tz="UTC"), pd.Timestamp("2024-01-02", tz="UTC")),
        (pd.Timedelta(days=1), pd.Timedelta(days=2)),
    ],
)
def test_time_objects_are_blended_and_keep_their_type(first, second):
    values = [value for (value,) in new_rows([[value] for value in column(None, first, second)])]
    assert set(map(type, values)) == {type(first)}
    assert len(set(values)) > 90 and first <= min(values) <= max(values) <= second


def test_no_new_time_falls_in_the_hour_that_the_clocks_skip():
    zone = ZoneInfo("Europe/Paris")
    ends = (dt.datetime(2024, 3, 31, hour, tzinfo=zone) for hour in (1, 4))
    new = new_rows([[value] for value in column(None, *ends)])
    assert {(time.hour, time.minute >= 30, time.tzinfo) for (time,) in new} == {
        (hour, late, zone) for hour in (1, 3) for late in (False, True)
    }


def test_cells_that_are_arrays_are_copied():
    frame = pd.DataFrame({"embedding": column(np.zeros(2), np.ones(2), np.full(2, 2.0))})
    assert set(map(tuple, new_rows(frame)["embedding"])) == {(1, 1), (2, 2)}


def test_a_repeated_name_marks_all_its_columns_as_categorical():
    frame = pd.DataFrame(column([0, 0], [10, 10], [20, 20]), columns=["a", "a"])
    assert set(new_rows(frame, categorical_features=["a"]).to_numpy().ravel()) == {10, 20}


@pytest.mark.parametrize("sampler", [RandomOverSampler, SMOTE])
def test_a_frame_that_forbids_duplicate_labels_is_over_sampled_and_keeps_its_flag(sampler):
    frame = pd.DataFrame({"text": column("a", "b", "c")}).set_flags(allows_duplicate_labels=False)
    assert set(seeded(sampler).fit_resample(frame, Y)[0]["text"][102:]) == {"b", "c"}
    assert not frame.flags.allows_duplicate_labels


def test_a_multi_index_follows_its_rows():
    index, sampler = pd.MultiIndex.from_product([range(51), ["a", "b"]]), seeded(RandomUnderSampler)
    *_, followed = sampler.fit_resample(np.zeros(102), Y, index=index)
    pd.testing.assert_index_equal(followed, index[sampler.sample_indices_])


def test_a_sparse_class_without_any_entry_gets_empty_rows():
    y = np.repeat([0, 1], [300, 200])
    X_new, _ = seeded(SMOTE).fit_resample(sparse.csr_array(1.0 - y[:, None]), y)
    assert X_new.shape == (600, 1) and X_new.nnz == 300
