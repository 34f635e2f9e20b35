"""A service fits in the background and asks about blocks, and neither changes a result."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from river import naive_bayes

from streamsample import Refitted, Stacked, Thresholded
from streamsample.evaluate import compare
from streamsample.service import Join, SharedModel, load, replace_model, run
from tests.estimators import Centroids, Gated
from tests.service.helpers import payments, with_late_labels

JOIN = Join(60, default_label=0)
MODELS = {
    "bare": lambda trees: trees,
    "thresholded": Thresholded,
    "stacked": lambda trees: Stacked({"trees": trees, "bayes": naive_bayes.GaussianNB()}),
}


class Slow(Centroids):
    def fit(self, X, y, sample_weight=None):
        time.sleep(0.03)
        return super().fit(X, y, sample_weight)


def untidy(n):
    """With values that the checks change on their way to the model."""
    events = payments(n, rare=0.2)
    return [
        event | {"b": [str(event["b"]), float("nan"), 3][i % 3]} for i, event in enumerate(events)
    ]


def scores_of(model, messages, **options):
    scores = []
    run(model, messages, scores=scores.append, **options)
    return [(score.decision, score.probabilities) for score in scores]


@pytest.mark.slow_except("False-thresholded", "True-bare")
@pytest.mark.parametrize("wrap", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("is_late", [False, True])
def test_blocks_and_slow_fits_give_the_scores_of_single_events_in_few_calls(wrap, is_late):
    messages, options = untidy(900), {}
    if is_late:
        messages, options = list(with_late_labels(messages, 20)), {"id": "id", "join": JOIN}
    # A generator's next event may be long in coming, so the loop does not look ahead in it.
    live = (message for message in messages)
    expected = scores_of(wrap(Refitted(Centroids(), seed=1, every=200)), live, **options)
    Centroids.calls.clear()
    assert scores_of(wrap(Refitted(Slow(), seed=1, every=200)), messages, **options) == expected
    assert len(Centroids.calls) < 60


@pytest.mark.slow_except("bare")
@pytest.mark.parametrize("wrap", MODELS.values(), ids=MODELS)
def test_compare_gives_the_scores_of_single_events_in_few_calls(wrap):
    events = [({"a": event["a"]}, event["y"]) for event in payments(1_300, rare=0.2)]
    for x, _ in events[::2]:
        x["b"] = 1.0 if x["a"] > 0 else float("nan")
    model = wrap(Refitted(Centroids(), seed=1, every=300))
    by_hand, expected = model.clone(), []
    for i, (x, _) in enumerate(events):
        expected.append(by_hand.predict_proba_one(x).get(1, 0.0))
        if i >= 50:
            by_hand.learn_one(*events[i - 50])
    Centroids.calls.clear()
    frame = compare({"it": model}, events, delay=50).to_frame()
    assert frame["it score"].fillna(0.0).tolist() == expected
    assert len(Centroids.calls) < 20


@pytest.mark.parametrize("id", [None, "new"])
def test_predictions_and_saves_go_on_while_the_learner_waits_for_a_fit(id, gate, tmp_path):
    events = payments(600, rare=0.2)
    model = Refitted(Gated(), seed=1, every=200)
    messages = list(with_late_labels(events, 20))
    with SharedModel(model, tmp_path / "model", join=JOIN) as shared, ThreadPoolExecutor() as pool:
        run(shared, messages[:400], id="id")
        gate.clear()
        learning = pool.submit(run, shared, iter(messages), id="id")
        while shared.counters.learned < 449:  # the second fit takes over with the next
            assert not learning.done()
            time.sleep(0.01)
        assert pool.submit(shared.predict, {"a": 5, "b": 1}, id).result(10).decision == 1
        assert pool.submit(shared.snapshot).result(10).n_fits == 1
        gate.set()
        assert learning.result().model.n_fits == 2


@pytest.mark.filterwarnings("ignore:A fit has failed")
def test_a_failed_fit_is_logged_and_counted_and_the_last_goes_on(gate, tmp_path, caplog):
    events = payments(700, rare=0.2)
    path = tmp_path / "model"
    run(Refitted(Gated(), seed=1, every=200), events[:300], checkpoint=path)
    before = load(path).predict({"a": 2, "b": 1})
    Gated.is_broken.set()
    counters = run(Refitted(Gated(), seed=1, every=200), events, checkpoint=path).counters
    assert (counters.failed_fits, counters.learned, counters.rejected) == (2, 700, 0)
    assert caplog.text.count("MemoryError: no room") == 2
    assert load(path).predict({"a": 2, "b": 1}) == before


@pytest.mark.slow_except("bare")
@pytest.mark.parametrize("wrap", MODELS.values(), ids=MODELS)
def test_a_restart_in_the_middle_of_a_fit_changes_no_score(wrap, tmp_path):
    messages = list(with_late_labels(payments(700, rare=0.2), 20))

    def scores(n, **options):
        model = wrap(Refitted(Slow(), seed=1, every=200))
        return scores_of(model, messages[:n], id="id", join=JOIN, **options)

    first = scores(575, checkpoint=tmp_path / "model")
    assert 400 < load(tmp_path / "model").counters.learned < 450
    assert first + scores(None, checkpoint=tmp_path / "model") == scores(None)


@pytest.mark.slow
def test_another_stack_ignores_the_forecasts_of_the_one_that_it_replaces(tmp_path):
    messages = list(with_late_labels(payments(300, rare=0.2), 20))
    options = {"id": "id", "join": JOIN, "checkpoint": tmp_path / "model"}
    scores_of(MODELS["stacked"](Refitted(Centroids())), messages[:200], **options)
    smaller = Stacked({"bayes": naive_bayes.GaussianNB()})
    at_first = smaller._blend.weights
    replace_model(tmp_path / "model", smaller)
    before = load(tmp_path / "model").counters.learned
    result = run(smaller, messages[:230], **options)  # too few for a new event to be learned
    assert result.rejected == 0 and result.learned > before + 10
    assert result.model._blend.weights == at_first
