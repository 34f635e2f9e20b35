"""The three main samplers on sparse input, polars, Arrow, lists, text labels and mixed frames."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from imblearn.over_sampling import SMOTENC
from scipy import sparse

from benchmarks.measure import print_table
from benchmarks.suites.tables import METHODS, as_pandas, make_table, race, samplers, times
from streamsample.batch import SMOTE

SIZES = ((1_000, 10), (20_000, 30), (200_000, 30), (1_000, 300), (10_000, 300))
RARE = 0.05


def run(options):
    sizes = SIZES[:2] if options.quick else SIZES
    rows = (
        (name, rows, features, *(_ratio(form, method, rows, features) for method in METHODS))
        for name, form in FORMS.items()
        for rows, features in sizes
    )
    print_table("Times faster than imbalanced-learn", ["input", "rows", "features", *METHODS], rows)
    header = ["rows", "columns", "values a row", *METHODS]
    print_table("Sparse CSR input", header, (_sparse(rows) for rows, _ in sizes[:3]))
    header = ["table", "rows", "container", "ms", "SMOTENC on pandas, ms", "times faster"]
    print_table("SMOTE on mixed columns", header, _mixed(options))


def _ratio(form, method, rows, features):
    convert, through_numpy = form
    X, y = convert(*make_table(rows, features, RARE))
    if through_numpy:
        # The peer refuses these or returns an array, so its user converts there and back.
        ours, peer = samplers(method)
        mine, theirs = times(
            lambda: ours.fit_resample(X, y),
            lambda: convert(*peer.fit_resample(np.asarray(X), np.asarray(y))),
        )
    else:
        mine, theirs = race(method, X, y)
    return theirs / mine


def _as_arrow(X, y):
    columns = {f"x{place}": column for place, column in enumerate(X.T)}
    return pa.table(columns), pa.chunked_array([y])


def _with_text_labels(X, y):
    return X, np.array(["genuine", "fraud"])[y]


def _as_read_from_csv(X, y):
    """One array for each column, and text labels."""
    columns = {f"x{place}": column.copy() for place, column in enumerate(X.T)}
    return pd.DataFrame(columns, copy=False), pd.Series(_with_text_labels(X, y)[1], name="label")


FORMS = {
    "polars": (lambda X, y: (pl.from_numpy(X), pl.Series(y)), True),
    "Arrow": (_as_arrow, True),
    "numpy, text labels": (_with_text_labels, False),
    "pandas, text labels": (_as_read_from_csv, False),
    "pandas, float32": (lambda X, y: as_pandas(X.astype(np.float32), y), False),
    "lists": (lambda X, y: (X.tolist(), y.tolist()), False),
}


def _sparse(rows, columns=20_000, words=40):
    """Word counts with Zipf's law, each row scaled to length 1."""
    rng = np.random.default_rng(0)
    places = (columns ** rng.random(rows * words)).astype(np.int32) - 1
    owners = np.arange(rows, dtype=np.int32).repeat(words)
    X = sparse.csr_matrix((rng.random(rows * words), (owners, places)), (rows, columns))
    X.data /= sparse.linalg.norm(X, axis=1).repeat(np.diff(X.indptr))
    y = make_table(rows, 1, RARE)[1]
    races = (race(method, X, y) for method in METHODS)
    return rows, columns, X.nnz // rows, *(peer / ours for ours, peer in races)


def _mixed(options):
    tables = {"made": _made_frame(2_000 if options.quick else 20_000)}
    if options.data:
        bank = pd.read_csv(options.data / "tables" / "bank-full.csv.gz", sep=";")
        tables["bank, a sample"] = bank.sample(2_000, random_state=0)
        if not options.quick:
            tables["bank"] = bank
    for name, table in tables.items():
        X, y = table.drop(columns="y"), table["y"]
        peer = SMOTENC(list(X.select_dtypes(exclude="number")), random_state=0)
        with warnings.catch_warnings(action="ignore"):
            (theirs,) = times(lambda X=X, y=y, peer=peer: peer.fit_resample(X, y))
        forms = {
            "pandas": (X, y),
            "polars": (pl.from_pandas(X), pl.from_pandas(y)),
            "Arrow": (pa.Table.from_pandas(X, preserve_index=False), pa.array(y)),
        }
        for container, data in forms.items():
            with warnings.catch_warnings(action="ignore"):  # the bank's columns are not scaled
                (ours,) = times(lambda data=data: SMOTE(random_state=0).fit_resample(*data))
            yield name, len(X), container, ours * 1e3, theirs * 1e3, theirs / ours


def _made_frame(rows):
    X, y = as_pandas(*make_table(rows, 6, RARE))
    rng = np.random.default_rng(0)
    texts = {
        f"of {levels}": [f"level {level}" for level in rng.integers(levels, size=rows)]
        for levels in (3, 12, 200)
    }
    return X.assign(**texts, y=y)
