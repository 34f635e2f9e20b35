"""Plain pickles of earlier releases, with river's own models inside, open and go on."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.naive_bayes import GaussianNB

from streamsample import batch
from tests.drifts import regret
from tests.stored.make import PROBES, events, facts, two_class_models
from tests.streams import train

each_model = pytest.mark.parametrize("name", two_class_models())


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.pickle")), ids=lambda path: path.stem)
def stored(request):
    return pickle.loads(request.param.read_bytes())


def test_the_counts_and_probabilities_are_as_they_were_also_once_stored_again(stored):
    for name, model in stored["models"].items():
        expected = stored["facts"][name]
        for opened in (model, pickle.loads(pickle.dumps(model))):
            assert facts(opened)["counts"] == expected["counts"]
            pairs = zip(facts(opened)["probabilities"], expected["probabilities"], strict=True)
            assert all(now == pytest.approx(then, abs=1e-6) for now, then in pairs), name


@each_model
def test_the_parameters_are_those_of_a_model_built_today(stored, name):
    assert repr(stored["models"][name]) == repr(two_class_models()[name])


@pytest.mark.slow_except("under", "over")
@each_model
def test_a_stored_model_goes_on_as_one_that_was_never_stored(stored, name):
    """The signal moves to the other feature, so a model that stood still is far off."""
    opened, unbroken = stored["models"][name], train(two_class_models()[name], events(0, 1_500))
    probe = PROBES[2]
    stood_still = opened.predict_proba_one(probe)[1]
    for model in (opened, unbroken):
        train(model, events(1, 6_000, feature="b"))
    expected = unbroken.predict_proba_one(probe)[1]
    assert abs(opened.predict_proba_one(probe)[1] - expected) < abs(stood_still - expected) / 4
    assert opened.sampler.seen == unbroken.sampler.seen
    assert opened.sampler.kept == pytest.approx(unbroken.sampler.kept, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "shares"), [("auto", (0.6, 0.25, 0.15)), ("one class", (9, 1))])
def test_a_young_calibration_goes_on_to_the_true_probabilities(stored, name, shares):
    model = train(stored["models"][name], events(1, 6_000, shares))
    probes, classes = [x for x, _ in events(2, 1_000, shares)], np.arange(len(shares))
    probas = np.array([[p[y] for y in classes] for p in map(model.predict_proba_one, probes)])
    truth = shares * np.exp(-(np.subtract.outer([x["a"] for x in probes], 2 * classes) ** 2) / 2)
    truth /= truth.sum(axis=1, keepdims=True)
    prior = np.divide(shares, sum(shares))
    assert probas.mean(axis=0) == pytest.approx(prior, rel=0.1)
    # The models as they were stored have 1.06 and 2.6, so one that stood still fails too.
    assert regret(probas, truth) < 1.04 < 1.5 < regret(np.tile(prior, (1_000, 1)), truth)


def test_what_was_fitted_on_a_table_answers_as_it_did(stored):
    smote, followed = stored["smote"]
    assert smote.follow(list(range(150))) == followed
    search, probabilities = stored["search"]
    assert search.predict_proba([[1.0, 0.5]]) == pytest.approx(probabilities)


def test_a_stored_search_decides_as_it_was_scored_until_it_is_fitted_again(stored):
    search, _ = stored["search"]
    rows, y = zip(*events(0, 150), strict=True)
    X = [list(row.values()) for row in rows]
    own = search.best_estimator_.predict(X)
    for opened in (search, pickle.loads(pickle.dumps(search))):
        assert (opened.predict(X) == opened.predict_proba(X).argmax(axis=1)).all()
        assert (opened.predict(X) != own).any()
    assert search.plot(Figure().subplots()).lines
    assert (search.fit(X, y).predict(X) == own).all()


def test_a_plain_pickle_names_our_classes_by_their_lasting_names_alone(stored):
    X = [[x["a"], x["b"]] for x, _ in events(0, 300)]
    y = [y for _, y in events(0, 300)]
    kinds = [getattr(batch, name) for name in batch.__all__]
    fitted = [kind().fit(X, y) for kind in kinds if hasattr(kind, "fit_resample")]
    for kind in (batch.Resampled, batch.ResampledBagging, batch.ResampledBoosting):
        fitted.append(kind(batch.RandomUnderSampler(), GaussianNB()).fit(X, y))
    fitted.append(batch.ResamplingSearchCV(GaussianNB()).fit(X, y))
    paths = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            paths.add((module, name))
            return super().find_class(module, name)

    Listing(io.BytesIO(pickle.dumps([stored, fitted, two_class_models()]))).load()
    ours = {path for path in paths if path[0].startswith("streamsample")}
    assert ours == {("streamsample._utils.state", "new")}


@pytest.mark.slow
def test_a_pickled_table_sampler_opens_in_a_process_that_has_imported_nothing():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    stored = pickle.dumps(batch.SMOTE(k_neighbors=3))
    shown = subprocess.check_output([sys.executable, "-c", program], input=stored)
    assert shown.strip() == b"SMOTE(k_neighbors=3)"
