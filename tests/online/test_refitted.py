"""`Refitted` learns raw events, and gives probabilities for the real stream."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from river import checks
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from streamsample import Refitted, Thresholded
from tests.estimators import Centroids, Gated
from tests.streams import blobs, predictions, train


def scores(model, events):
    return np.array([model.predict_proba_one(x)[1] for x, _ in events])


def purchases(seed, n):
    """The risk is in one of 2,000 shops' ids. Each card is new, and the amount is often missing."""
    rng = np.random.default_rng(seed)
    shops = rng.zipf(1.3, n) % 2_000
    risks = np.where(shops % 5 == 2, 0.2, 0.01)
    events = [
        {"shop": f"s{shop}", "card": f"c{seed}-{i}", "amount": None if i % 3 else i % 11}
        for i, shop in enumerate(shops.tolist())
    ]
    return list(zip(events, (rng.random(n) < risks).astype(int).tolist(), strict=True)), risks


def booster(library, name, **options):
    return lambda: getattr(pytest.importorskip(library), name)(n_estimators=60, **options)


ESTIMATORS = {
    "default": lambda: None,
    "lightgbm": booster("lightgbm", "LGBMClassifier", num_leaves=4, verbose=-1, n_jobs=1),
    "xgboost": booster("xgboost", "XGBClassifier", max_depth=2, learning_rate=0.1, n_jobs=1),
    "catboost": booster(
        "catboost", "CatBoostClassifier", depth=2, verbose=0, allow_writing_files=False
    ),
    "no weights": lambda: make_pipeline(SimpleImputer(), LogisticRegression(C=100)),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
def test_raw_events_with_thousands_of_ids_are_learned(estimator):
    model = train(Refitted(estimator(), 3_000, seed=1, every=10_000), purchases(0, 25_000)[0])
    events, risks = purchases(1, 1_000)
    one_by_one = scores(model, events)
    y = [y for _, y in events]
    assert log_loss(y, one_by_one) < 1.1 * log_loss(y, risks)
    assert one_by_one.mean() == pytest.approx(risks.mean(), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["default", "lightgbm", "xgboost", "catboost"])
def test_a_booster_takes_any_labels_resumes_and_answers_a_block_as_it_does_one_row(name):
    labels = ["ok", 7, ("a", "tuple")]
    events = [(x, labels[y]) for x, y in blobs(0, 460, (0.8, 0.15, 0.05), gap=4)]
    model = train(Refitted(ESTIMATORS[name](), seed=1, every=200), events[:420])
    restored = pickle.loads(pickle.dumps(model))
    assert restored.pending
    restored.expect([x for x, _ in events[420:]], "scoring")
    assert predictions(restored, events[420:]) == predictions(model, events[420:])
    assert [model.predict_one({"a": a, "b": 0}) for a in (0, 4, 8)] == labels


@pytest.mark.slow
def test_refitted_ranks_well_after_three_dozen_rare_events():
    model = train(Refitted(seed=1), blobs(0, 720))
    events = blobs(1, 500)
    assert roc_auc_score([y for _, y in events], scores(model, events)) > 0.85


def test_probabilities_are_the_true_posterior_though_the_sample_is_balanced():
    model = train(Refitted(Centroids(), 600, seed=1), blobs(0, 12_000, (0.97, 0.03)))
    assert model.fitted.rows == pytest.approx([300, 300], abs=30)
    for a in (0, 1, 3):
        log_odds = np.log(0.03 / 0.97) + 2 * a - 2
        p = model.predict_proba_one({"a": a, "b": 0})[1]
        assert np.log(p / (1 - p)) == pytest.approx(log_odds, abs=0.4)
    assert (model.predict_one({"a": 2, "b": 0}), model.predict_balanced_one({"a": 2})) == (0, 1)


def test_a_relays_rate_is_undone():
    model = Refitted(Centroids(), seed=1)
    for x, y in blobs(0, 2_000, (0.5, 0.5)):
        model.learn_one(x, y, rate=1.0 if y else 0.1)
    assert model.predict_proba_one({"a": 1, "b": 0})[1] == pytest.approx(1 / 11, rel=0.2)


@pytest.mark.slow
def test_refitted_follows_a_change_once_the_old_events_have_faded():
    flipped = [({"a": -x["a"], "b": x["b"]}, y) for x, y in blobs(1, 5_000, (0.8, 0.2))]
    stream = blobs(0, 10_000, (0.8, 0.2)) + flipped
    fading, keeping = (
        train(Refitted(Centroids(), 400, seed=1, half_life=half_life), stream)
        for half_life in ("auto", None)
    )
    assert (fading.predict_one({"a": -3}), keeping.predict_one({"a": -3})) == (1, 0)


def test_an_id_that_came_once_does_not_give_its_label_away():
    events = [({"id": f"e{i}"}, y) for i, (_, y) in enumerate(blobs(0, 1_000, (0.8, 0.2)))]
    model = train(Refitted(Centroids(), every=2_000), events)
    model.refit()
    assert np.ptp(model.fitted.estimator.means_, axis=0).max() < 0.005


@pytest.mark.slow
def test_the_fits_come_as_often_as_asked_or_as_the_stream_grows():
    events = blobs(0, 8_000, (0.8, 0.2))
    assert train(Refitted(Centroids(), every=1_000), events[:3_249]).n_fits == 2
    assert train(Refitted(Centroids(), every=1_000), events[:3_250]).n_fits == 3
    model = train(Refitted(Centroids(), half_life=None), events[:4_000])
    before = model.n_fits
    assert train(model, events[4_000:]).n_fits - before == pytest.approx(14, abs=1)  # 1.05^14 = 2


def test_a_class_that_no_fit_knows_yet_has_its_share():
    model = Refitted(Centroids(), every=200)
    assert model.predict_proba_one({}) == {}
    train(model, [({"a": 0}, "x")] * 3 + [({"a": 1}, "y")])
    assert model.predict_proba_one({}) == {"x": 0.75, "y": 0.25}
    with pytest.raises(ValueError, match="two classes"):
        model.refit()
    proba = train(model, blobs(0, 246, (0.5, 0.5))).predict_proba_one({"a": 9})
    assert proba["y"] == pytest.approx(1 / 250, rel=0.05) and proba[1] > 0.9
    assert sum(proba.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "odd",
    [
        *(None, np.nan, pd.NA, np.inf, 10**400, "text", "", True, Decimal("1.5"), np.float32(2)),
        *([1], {"a": 1}, np.ones(2), datetime.date(2024, 1, 1)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_odd_value_is_taken_in_any_feature(odd):
    events = [({**x, "c": "uv"[y]}, y) for x, y in blobs(0, 150, (0.7, 0.3))]
    odd_one = {"a": 0.0, "b": odd, "c": odd, "d": odd}
    model = train(Refitted(Centroids(), every=120), [(odd_one, 0), *events])
    alone = model.predict_proba_one(odd_one)
    model.expect([odd_one, *(x for x, _ in events)], "scoring")
    assert model.predict_proba_one(odd_one) == alone
    assert sum(alone.values()) == pytest.approx(1) and "b" in model.fitted.columns


@pytest.mark.slow
def test_the_default_trees_use_a_feature_that_is_mostly_zero_beside_one_that_is_never_there():
    events = [({"refund": i * (i % 150 == 0), "note": None}, i % 150 == 0) for i in range(12_000)]
    model = train(Refitted(seed=1, every=20_000), events)
    model.refit()
    assert [model.predict_one({"refund": refund}) for refund in (0, 600, 9_000)] == [0, 1, 1]


def test_a_class_that_has_faded_away_is_not_predicted():
    events = [({"a": 5}, 2)] * 400 + blobs(0, 3_000, (0.5, 0.5))
    model = train(Refitted(Centroids(), every=10_000, half_life=100), events)
    model.refit()
    assert model.predict_proba_one({"a": 0})[2] < 1e-4


def test_of_rare_words_only_the_commonest_become_columns():
    events = [({f"word {i}": 1, f"also {i}": 1, "a": y}, y) for i, y in enumerate([0, 1] * 400)]
    columns = train(Refitted(Centroids(), every=640), events).fitted.columns
    assert len(columns) == 1_001 and "a" in columns


@pytest.mark.slow
def test_the_estimator_with_its_columns_and_factors_gives_the_same_probabilities():
    events, _ = purchases(0, 3_000)
    model = train(Refitted(size=500, seed=1, every=2_400), events)
    fit = model.fitted
    assert type(fit.estimator) is HistGradientBoostingClassifier
    X = fit.transform(x for x, _ in events[:20])
    assert np.array_equal(fit.transform(pd.DataFrame([x for x, _ in events[:20]])), X, True)
    odds = fit.estimator.predict_proba(X) * fit.factors
    assert X.shape == (20, len(fit.columns)) and fit.classes == [0, 1]
    assert odds[:, 1] / odds.sum(axis=1) == pytest.approx(scores(model, events[:20]))


def test_a_failed_fit_keeps_the_last_and_a_later_one_takes_over(gate):
    events = blobs(0, 850, (0.8, 0.2))
    model = train(Refitted(Gated(), every=200), events[:300])
    first = model.fitted
    Gated.is_broken.set()
    with pytest.warns(RuntimeWarning, match="the last one: MemoryError: no room"):
        train(model, events[300:500])
    assert (model.fitted, model.n_failures) == (first, 1)
    Gated.is_broken.clear()
    assert train(model, events[500:]).n_fits == 3


def test_a_pickle_resumes_identically_at_any_point_and_a_clone_starts_afresh():
    events = blobs(0, 900, (0.8, 0.2))
    model = Refitted(Centroids(), 100, seed=1)
    expected = predictions(model, events)
    model = model.clone()
    for start in range(0, 900, 15):
        model = pickle.loads(pickle.dumps(model))
        assert predictions(model, events[start : start + 15]) == expected[start : start + 15]


def test_thresholded_leaves_the_probabilities_of_refitted_as_they_are():
    events = blobs(0, 500)
    bare = Refitted(Centroids(), seed=1)
    assert predictions(Thresholded(bare.clone()), events) == predictions(bare, events)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Refitted(LinearSVC()), "with predict_proba"),
        (lambda: Refitted(LogisticRegression), "with predict_proba"),
        (lambda: Refitted(LogisticRegression(class_weight="balanced")), "class_weight="),
        (lambda: Refitted(every=0), "every must be"),
        (lambda: Refitted(half_life="long"), "half_life must be"),
        (lambda: Refitted().learn_one("a text", 1), "dict of features"),
        (lambda: Refitted().learn_one({}, 0.5), "continuous"),
    ],
)
def test_bad_arguments_are_named(act, message):
    with pytest.raises((TypeError, ValueError), match=message):
        act()


@pytest.mark.slow
def test_rivers_checks_pass():
    checks.check_estimator(Refitted(**next(Refitted._unit_test_params())))
