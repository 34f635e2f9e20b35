import datetime as dt
import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest
from scipy import sparse

from streamsample.batch import SMOTE, RandomOverSampler, RandomUnderSampler
from tests.batch.tables import RANDOM, SAMPLERS, make_table, seeded

pytestmark = [
    pytest.mark.filterwarnings("ignore::streamsample.batch.ResamplingWarning"),
    pytest.mark.usefixtures("two_threads"),
]

MAIN = [*RANDOM, SMOTE]
X, Y = make_table(90, 30)
ROWS = np.arange(120)
DAYS = np.datetime64("2024-01-01") + ROWS * np.timedelta64(3, "D")
GAPS = ROWS % 5 == 0

FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "objects": lambda X: X.astype(object),
    "lists": np.ndarray.tolist,
    "tuples": lambda X: tuple(map(tuple, X.tolist())),
    "list of arrays": list,
    "csr": sparse.csr_array,
    "csc matrix": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": lambda X: pl.DataFrame(X).to_arrow(),
}


def as_array(values):
    return values.toarray() if sparse.issparse(values) else np.asarray(values, float)


def pandas_frame():
    columns = {
        "float": X[:, 0],
        "id": 2**53 + 1 + 2 * ROWS,
        "float32": X[:, 1].astype("f4"),
        "byte": ROWS.astype("u1"),
        "flag": ROWS % 2 == 0,
        "text": [f"t{row % 4}" for row in ROWS],
        "level": pd.Categorical(ROWS % 3, categories=[2, 1, 0, 9], ordered=True),
        "time": DAYS.astype("M8[ns]"),
        "zoned": pd.to_datetime(DAYS).tz_localize("Europe/Paris"),
        "span": ROWS.astype("m8[s]"),
        "nullable": pd.arrays.IntegerArray(ROWS.astype("i2"), GAPS),
        "nullable float": pd.arrays.FloatingArray(X[:, 2], GAPS),
        "nullable flag": pd.arrays.BooleanArray(ROWS % 2 == 0, GAPS),
        "sparse": pd.arrays.SparseArray(ROWS * GAPS),
        "month": pd.period_range("2020-01", periods=120, freq="M"),
        "arrow date": pd.array(DAYS.tolist(), pd.ArrowDtype(pa.date32())),
        "arrow text": pd.array(list("abc") * 40, pd.ArrowDtype(pa.string())),
        "money": [Decimal(int(row)) / 4 for row in ROWS],
        "tags": [[row % 2] for row in ROWS],
        "float again": X[:, 2],
    }
    return pd.DataFrame(columns).set_axis([f"row {row % 7}" for row in ROWS])


def arrow_table():
    columns = {
        "float": X[:, 0],
        "id": 2**53 + 1 + 2 * ROWS,
        "nullable": pa.array(ROWS.astype("u2"), mask=GAPS),
        "nullable id": pa.array(2**60 + ROWS, mask=GAPS),
        "nullable float": pa.array(np.where(ROWS % 7, X[:, 1], np.nan).astype("f4"), mask=GAPS),
        "flag": pa.array(ROWS % 2 == 0, mask=GAPS),
        "text": pa.array(list("abc") * 40, mask=GAPS),
        "level": pa.array(list("xyz") * 40).dictionary_encode(),
        "date": pa.array(DAYS, mask=GAPS),
        "zoned": pa.array(DAYS.astype("M8[us]"), pa.timestamp("us", "Europe/Paris")),
        "naive": DAYS.astype("M8[ns]"),
        "span": ROWS.astype("m8[ms]"),
        "clock": [dt.time(row % 24) for row in ROWS],
        "money": [Decimal(int(row)) / 4 for row in ROWS],
        "tags": [[int(row % 2)] for row in ROWS],
        "nothing": pa.nulls(120),
        "float again": X[:, 2],
    }
    table = pa.table(columns, metadata={"source": "test"})
    return table.cast(table.schema.set(0, pa.field("float", pa.float64(), nullable=False)))


def assert_from_parents(before, after, sampler, blended):
    """Each value is a parent's or, in a column that can be blended, lies between them."""
    pairs = list(zip(sampler.sample_indices_, sampler.partner_indices_, strict=True))
    for name, old in before.items():
        fresh = 0
        for value, (source, partner) in zip(after[name], pairs, strict=True):
            parents = old[source], old[partner]
            if repr(value) not in map(repr, parents):
                assert min(parents) <= value <= max(parents), name
                fresh += 1
        if type(sampler) is SMOTE:
            assert bool(fresh) == (name in blended), name


@pytest.mark.slow_except("Random", "SMOTETomek")
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("form", FORMS)
def test_every_container_gives_the_rows_that_numpy_does(sampler, form):
    given = FORMS[form](X)
    saved = pickle.dumps(given)
    X_new, y_new = seeded(sampler).fit_resample(given, Y)
    expected = seeded(sampler).fit_resample(X, Y)
    assert type(X_new) is type(given) and np.array_equal(
        as_array(given), as_array(pickle.loads(saved))
    )
    assert np.array_equal(as_array(X_new), expected[0]) and np.array_equal(y_new, expected[1])


@pytest.mark.parametrize("sampler", MAIN)
@pytest.mark.parametrize("form", FORMS)
def test_every_container_comes_back_whole_when_nothing_is_to_do(sampler, form):
    X_new, _ = sampler(multiplier=1).fit_resample(FORMS[form](X), Y)
    assert np.array_equal(as_array(X_new), X)


@pytest.mark.slow_except("Random", "SMOTETomek")
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_pandas_keeps_every_dtype(sampler):
    frame, fitted = pandas_frame(), seeded(sampler)
    frame.attrs["source"] = "test"
    labels = pd.Series(pd.Categorical.from_codes(Y, ["no", "yes"]), frame.index, name="label")
    X_new, y_new = fitted.fit_resample(frame, labels)
    pd.testing.assert_frame_equal(frame, pandas_frame())
    pd.testing.assert_series_equal(X_new.dtypes, frame.dtypes)
    sources = labels.iloc[fitted.sample_indices_]
    adds_rows = len(set(fitted.sample_indices_)) < len(sources)
    pd.testing.assert_series_equal(y_new, sources.reset_index(drop=True) if adds_rows else sources)
    assert X_new.index.equals(y_new.index) and X_new.attrs == frame.attrs
    copied = {"flag", "text", "level", "nullable flag", "month", "arrow text", "money", "tags"}
    before, after = ({name: list(table[name]) for name in table} for table in (frame, X_new))
    assert_from_parents(before, after, fitted, blended=set(frame) - copied)


@pytest.mark.slow_except("Random", "SMOTETomek")
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("library", ["arrow", "polars"])
def test_arrow_and_polars_keep_their_schema(sampler, library):
    table, labels, fitted = (
        arrow_table(),
        pa.chunked_array([np.array(["no", "yes"])[Y]]),
        seeded(sampler),
    )
    if library == "polars":
        table, labels = (
            pl.from_arrow(table),
            pl.Series("label", labels).cast(pl.Enum(["no", "yes"])),
        )
    X_new, y_new = fitted.fit_resample(table, labels)
    assert type(X_new) is type(table) and X_new.schema == table.schema
    if library == "polars":
        polars.testing.assert_series_equal(y_new, labels[fitted.sample_indices_])
        table, X_new = table.to_arrow(), X_new.to_arrow()
    else:
        assert X_new.schema.metadata == table.schema.metadata
        assert y_new.equals(labels.take(fitted.sample_indices_))
    copied = {"flag", "text", "level", "clock", "money", "tags", "nothing"}
    blended = set(table.column_names) - copied
    assert_from_parents(table.to_pydict(), X_new.to_pydict(), fitted, blended)


def test_columns_of_python_objects_keep_their_types():
    rows = [
        [
            float(x),
            2**53 + 1 + int(row),
            f"t{row % 3}",
            bool(row % 2),
            day,
            None if gap else 1.5 * x,
        ]
        for x, row, day, gap in zip(X[:, 0].tolist(), ROWS, DAYS.tolist(), GAPS, strict=True)
    ]
    smote = SMOTE(random_state=0)
    X_new, _ = smote.fit_resample(rows, Y.tolist())
    assert X_new[:120] == rows
    assert {tuple(map(type, row)) for row in X_new} == {tuple(map(type, row)) for row in rows}
    before, after = (dict(enumerate(zip(*table, strict=True))) for table in (rows, X_new))
    assert_from_parents(before, after, smote, blended={0, 1, 4, 5})


@pytest.mark.parametrize("dtype", ["f4", "i2", "u1", bool])
def test_sparse_rows_with_different_entries_blend_as_dense_ones(dtype):
    dense = ((X > 0) * X * 30).astype(dtype)
    X_new, _ = SMOTE(random_state=0).fit_resample(sparse.csr_array(dense), Y)
    assert X_new.dtype == dtype and X_new.data.all()
    assert np.array_equal(X_new.toarray(), SMOTE(random_state=0).fit_resample(dense, Y)[0])


@pytest.mark.slow_except("mixed")
@pytest.mark.parametrize("sampler", MAIN)
@pytest.mark.parametrize("form", ["pandas", "columns", "mixed", "polars", "arrow", "csr"])
def test_tables_large_enough_for_threads_give_the_rows_that_numpy_does(sampler, form):
    X, y = make_table(26_000, 4000, features=36)
    given = FORMS.get(form, pd.DataFrame)(X)
    if form in ("columns", "mixed"):
        given = pd.DataFrame(dict(enumerate(X.T.copy())), copy=False)
    if form == "mixed":
        given.insert(3, "zero", np.zeros(len(X), "i1"))
    fitted = seeded(sampler, multiplier=1.05 if sampler is SMOTE else None)
    X_new = fitted.fit_resample(given, y)[0]
    values = as_array(X_new.drop(columns="zero") if form == "mixed" else X_new)
    copies = ~fitted.is_synthetic_
    assert np.array_equal(values[copies], X[fitted.sample_indices_[copies]])
    assert np.array_equal(values, fitted.fit_resample(X, y)[0])


@pytest.mark.parametrize("sampler", MAIN)
def test_odd_column_labels_survive(sampler):
    for names in (
        pd.Index(["a", "a", 3]),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
    ):
        frame = pd.DataFrame(X).astype({1: "f4"}).set_axis(names, axis=1)
        pd.testing.assert_series_equal(sampler().fit_resample(frame, Y)[0].dtypes, frame.dtypes)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", MAIN)
@pytest.mark.parametrize("convert", [np.array, pd.DataFrame])
def test_peak_memory_is_little_more_than_the_output(sampler, convert):
    X, y = make_table(200_000, 1000, features=10)
    X = convert(X)
    resample = sampler(multiplier=1.2 if sampler is RandomUnderSampler else None).fit_resample
    tracemalloc.start()
    X_new, y_new = resample(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * (np.asarray(X_new).nbytes + y_new.nbytes) + 8e6


@pytest.mark.parametrize(
    "labels",
    [
        Y == 1,
        Y.astype(float),
        np.array(["b", "a"], object)[Y],
        [("x", 1)[label] for label in Y],
        Y[:, None],
        np.eye(2, dtype=int)[Y],
        pd.array(Y, "Int8"),
        pd.DataFrame({"label": Y}),
        pl.DataFrame({"label": Y}),
        pa.array(Y),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_labels_of_any_form_follow_their_rows(labels):
    sampler = RandomOverSampler(random_state=0)
    y_new = sampler.fit_resample(X, labels)[1]
    assert len(y_new) == 180 and type(y_new) is type(labels)
    assert np.array_equal(np.asarray(y_new), np.asarray(labels)[sampler.sample_indices_])


@pytest.mark.parametrize("n_rows", [300, 150_000])
def test_rows_that_are_kept_can_be_looked_up_by_their_index(n_rows):
    X, y = make_table(n_rows * 2 // 3, n_rows // 3)
    frame = pd.DataFrame(X, index=np.arange(n_rows)[::-1] + 7)
    labels = pd.Series(y, frame.index)
    X_new, y_new, weights = seeded(RandomUnderSampler).fit_resample(frame, labels, w=frame[0])
    assert frame.loc[X_new.index].equals(X_new)
    assert labels.loc[y_new.index].equals(y_new) and weights.equals(X_new[0])
