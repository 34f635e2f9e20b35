"""The methods beyond the three main ones, beside imbalanced-learn and brute force."""

import warnings

import imblearn.under_sampling
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from streamsample import batch
from streamsample.batch import ResamplingWarning
from tests.batch.tables import CLEANERS, counts_of, make_table, seeded

pytestmark = pytest.mark.usefixtures("two_threads")

tables = st.builds(
    lambda counts, **shape: make_table(*counts, **shape),
    st.lists(st.integers(8, 120), min_size=2, max_size=4, unique=True),
    features=st.sampled_from([1, 3, 20]),
    gap=st.sampled_from([0.3, 1.0]),
    seed=st.integers(0, 1000),
)
strategies = st.sampled_from(["auto", "all", "majority", "not majority", [1]])
sizes = st.integers(1, 6)
DETERMINISTIC = {
    "TomekLinks": {"sampling_strategy": strategies},
    "EditedNearestNeighbours": {
        "sampling_strategy": strategies,
        "n_neighbors": sizes,
        "kind_sel": st.sampled_from(["all", "mode"]),
    },
    "NeighbourhoodCleaningRule": {
        "sampling_strategy": strategies,
        "n_neighbors": sizes,
        "threshold_cleaning": st.sampled_from([0.5, 2.0]),
    },
    "NearMiss": {"version": st.integers(1, 3), "n_neighbors": sizes, "n_neighbors_ver3": sizes},
}


def foreign_shares(X, y, k):
    return (y[cdist(X, X).argsort()[:, 1 : k + 1]] != y[:, None]).mean(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", DETERMINISTIC)
@given(table=tables, data=st.data())
@settings(max_examples=80)
def test_deterministic_methods_keep_the_rows_that_imbalanced_learn_does(name, table, data):
    X, y = table
    parameters = data.draw(st.fixed_dictionaries(DETERMINISTIC[name]))
    # On a line, the sum of distances to an even number of rows is flat between them.
    assume(name != "NearMiss" or X.shape[1] > 1)
    ours, peer = (
        getattr(batch, name)(**parameters),
        getattr(imblearn.under_sampling, name)(**parameters),
    )
    with warnings.catch_warnings(action="ignore"):
        ours.fit(X, y), peer.fit_resample(X, y)
    expected = set(peer.sample_indices_)
    if parameters.get("version") == 3:  # the peer may fall short of the quota
        assert expected <= set(ours.sample_indices_)
        assert set(counts_of(y[ours.sample_indices_]).values()) == {np.bincount(y).min()}
    else:
        wiped_out = ~np.isin(y, y[peer.sample_indices_])
        assert ours.sample_indices_.tolist() == sorted(expected | set(np.flatnonzero(wiped_out)))


def test_cleaning_never_drops_a_whole_class():
    X, y = make_table(200, 10, 8, gap=0)
    with pytest.warns(ResamplingWarning, match="all 10 rows of class 1"):
        _, y_new = batch.EditedNearestNeighbours().fit_resample(X, y)
    assert counts_of(y_new)[1] == 10 and counts_of(y_new)[0] < 200


@pytest.mark.filterwarnings("ignore::streamsample.batch.ResamplingWarning")
@pytest.mark.parametrize("sampler", [*CLEANERS, batch.SMOTEENN, batch.SMOTETomek, batch.ADASYN])
@pytest.mark.parametrize("counts", [(1, 1), (2, 1), (3, 1, 1)])
def test_tiny_tables_keep_every_class(sampler, counts):
    _, y_new = seeded(sampler, sampling_strategy="all").fit_resample(*make_table(*counts))
    assert len(set(y_new)) == len(counts)


@given(st.integers(0, 1000))
@settings(max_examples=15)
def test_one_sided_selection_is_condensing_then_tomek_links(seed):
    X, y = make_table(60, 15, seed=seed)
    distances = cdist(X, X) + np.diag(np.full(75, np.inf))

    def kept_from(seed_row):
        left = np.flatnonzero(
            (y == 1)
            | (np.arange(75) == seed_row)
            | (distances[:, y == 1].min(1) < distances[seed_row])
        )
        near = distances[np.ix_(left, left)].argmin(axis=1)
        linked = (near[near] == np.arange(len(left))) & (y[left][near] != y[left])
        return left[~linked | (y[left] == 1)].tolist()

    kept = batch.OneSidedSelection(random_state=seed).fit(X, y).sample_indices_.tolist()
    assert kept in map(kept_from, np.flatnonzero(y == 0))


@pytest.mark.parametrize("kind", ["borderline-1", "borderline-2"])
def test_borderline_smote_grows_from_the_border(kind):
    X, y = make_table(900, 90)
    sampler = batch.BorderlineSMOTE(kind=kind, random_state=0)
    X_new, y_new = sampler.fit_resample(X, y)
    source, partner = sampler.sample_indices_[990:], sampler.partner_indices_[990:]
    foreign = foreign_shares(X, y, 10)
    assert set(source) == set(np.flatnonzero((y == 1) & (foreign >= 0.5) & (foreign < 1)))
    fractions = (X_new[990:, 0] - X[source, 0]) / (X[partner, 0] - X[source, 0])
    across = y[partner] == 0
    assert across.any() == (kind == "borderline-2") and (y_new[990:] == 1).all()
    assert (fractions[across] < 0.5).all() and fractions[~across].max() > 0.9


def test_adasyn_follows_the_difficulty_of_each_row():
    X, y = make_table(900, 90)
    sampler = batch.ADASYN(random_state=0).fit(X, y)
    weights = foreign_shares(X, y, 5) * (y == 1)
    used = np.bincount(sampler.sample_indices_[990:], minlength=990)
    assert (abs(used - 810 * weights / weights.sum()) < 1).all()
    assert (y[sampler.partner_indices_[990:]] == 1).all()


def test_adasyn_adds_even_a_few_rows():
    assert counts_of(batch.ADASYN().fit_resample(*make_table(100, 95))[1]) == {0: 100, 1: 100}


@pytest.mark.parametrize("sampler", [batch.ADASYN, batch.BorderlineSMOTE])
def test_separated_classes_fall_back_to_smote_and_say_so(sampler):
    X, y = make_table(30, 10, gap=50)
    with pytest.warns(ResamplingWarning, match=r"class 1 .* plain SMOTE"):
        X_new, _ = seeded(sampler).fit_resample(X, y)
    assert np.array_equal(X_new, seeded(batch.SMOTE).fit_resample(X, y)[0])


@pytest.mark.parametrize(
    ("sampler", "cleaner"),
    [(batch.SMOTETomek, "TomekLinks"), (batch.SMOTEENN, "EditedNearestNeighbours")],
)
def test_combined_methods_are_their_two_steps(sampler, cleaner):
    X, y = make_table(200, 40, 30)
    smote = batch.SMOTE(k_neighbors=3, sampling_strategy={1: 150}, random_state=4)
    grown = smote.fit_resample(X, y)
    peer = getattr(imblearn.under_sampling, cleaner)(sampling_strategy="all")
    peer.fit_resample(*grown)
    left, ours = np.sort(peer.sample_indices_), sampler(smote=smote)
    assert np.array_equal(ours.fit_resample(X, y)[0], grown[0][left])
    assert np.array_equal(ours.partner_indices_, smote.partner_indices_[left])


@pytest.mark.parametrize(
    ("sampler", "parameters"),
    [
        (batch.SMOTE, {"k_neighbors": 0}),
        (batch.SMOTE, {"categorical_features": ["nowhere"]}),
        (batch.SMOTE, {"categorical_features": [True]}),
        (batch.SMOTE, {"random_state": -1}),
        (batch.BorderlineSMOTE, {"kind": "svm"}),
        (batch.BorderlineSMOTE, {"m_neighbors": 2.5}),
        (batch.ADASYN, {"n_neighbors": "5"}),
        (batch.TomekLinks, {"sampling_strategy": 0.5}),
        (batch.TomekLinks, {"n_jobs": 0}),
        (batch.EditedNearestNeighbours, {"kind_sel": "most"}),
        (batch.NeighbourhoodCleaningRule, {"threshold_cleaning": -1}),
        (batch.OneSidedSelection, {"n_seeds_S": 0}),
        (batch.NearMiss, {"version": 4}),
        (batch.SMOTETomek, {"tomek": imblearn.under_sampling.TomekLinks()}),
    ],
)
def test_a_bad_parameter_is_named(sampler, parameters):
    with pytest.raises((TypeError, ValueError), match=next(iter(parameters))):
        sampler(**parameters).fit_resample(*make_table(30, 10))


@pytest.mark.parametrize("n_jobs", [1, 2, -1, -2, np.int64(1)])
def test_the_number_of_threads_does_not_change_the_result(n_jobs):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3_000, 20)), rng.random(3_000) < 0.2
    usual = batch.EditedNearestNeighbours().fit(X, y)
    limited = batch.EditedNearestNeighbours(n_jobs=n_jobs).fit(X, y)
    assert limited.sample_indices_.tolist() == usual.sample_indices_.tolist()
