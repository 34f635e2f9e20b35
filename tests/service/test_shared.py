import asyncio
import copy
import math
import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import pytest
from river import anomaly, base, linear_model, preprocessing, tree

from streamsample import AutoSampler, Calibrated, RandomUnderSampler
from streamsample.service import BadEvent, CheckpointError, SharedModel, load, loop, run
from tests.service.helpers import HALF, Recorder, fraud_model, logistic, payments, start, wait_until


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.slow
def test_threads_predict_label_snapshot_and_save_at_once(checkpoint, frequent_switches):
    events = payments(2_000, rare=0.4)
    model = RandomUnderSampler(tree.HoeffdingTreeClassifier(grace_period=20), HALF, seed=1)

    def predict():
        for i, event in enumerate(events):
            shared.predict({"a": event["a"], "b": event["b"]}, id=i)

    def label():
        for i, event in enumerate(events):
            shared.label(i, event["y"])

    def save():
        for _ in range(10):
            shared.snapshot().predict_one({"a": 0, "b": 0})
            shared.save()
            saved = load(checkpoint)
            assert saved.model.sampler.seen.total() == saved.counters.learned

    with SharedModel(model, checkpoint) as shared, ThreadPoolExecutor(6) as pool:
        for job in [pool.submit(job) for job in (predict, label, save) * 2]:
            job.result()
    counters = load(checkpoint).counters
    assert (counters.learned, counters.scored, counters.repeated) == (2_000, 2_000, 4_000)
    assert model.sampler.seen[1] == sum(event["y"] for event in events)


def test_asyncio_tasks_predict_and_label_while_a_thread_saves(checkpoint):
    async def handle(i):
        shared.predict({"n": i}, id=i)
        await asyncio.sleep(0)
        shared.label(i, i % 2)

    async def main():
        await asyncio.gather(*map(handle, range(50)), asyncio.to_thread(shared.save))

    with SharedModel(Recorder(), checkpoint) as shared:
        asyncio.run(main())
    assert load(checkpoint).model.examples == [({"n": i}, i % 2) for i in range(50)]


def test_other_threads_predict_and_count_while_a_loop_learns_but_cannot_save(checkpoint):
    go_on = threading.Event()

    def source():
        yield from payments(30)
        go_on.wait(30)

    with SharedModel(fraud_model(), checkpoint) as shared, ThreadPoolExecutor() as pool:
        job = pool.submit(run, shared, source())
        wait_until(lambda: shared.counters.learned == 30)
        assert shared.predict({"a": 1, "b": 1}).probabilities.keys() == {0, 1}
        with pytest.raises(CheckpointError, match="only the loop"):
            shared.save()
        go_on.set()
        assert job.result().learned == 30


def sampled(model):
    return RandomUnderSampler(model, HALF, seed=1)


ARRANGEMENTS = {
    "sampler around a pipeline": lambda: sampled(logistic()),
    "sampler in a pipeline": fraud_model,
    "calibrated around": lambda: Calibrated(fraud_model(), seed=1),
    "calibrated inside": lambda: (
        preprocessing.StandardScaler()
        | Calibrated(sampled(linear_model.LogisticRegression()), seed=1)
    ),
    "auto": lambda: AutoSampler(logistic(), seed=1, desired_dist=HALF),
}


@pytest.mark.slow_except("sampler in a pipeline")
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_a_score_has_the_balanced_decision_and_the_real_probability(arrangement):
    events, scores = payments(8_000), []
    model = ARRANGEMENTS[arrangement]()
    assert run(model, events, scores=scores.append).model is model
    pairs = list(zip(scores, events, strict=True))[2_000:]
    true_rate = fmean(event["y"] for _, event in pairs)
    assert fmean(s.probabilities[1] for s, _ in pairs) == pytest.approx(true_rate, rel=0.25)
    assert fmean(s.decision for s, event in pairs if event["y"]) > 0.6
    assert fmean(s.probabilities[1] > 0.5 for s, event in pairs if event["y"]) < 0.4


def test_a_model_without_probabilities_still_decides():
    class Contrary(base.Classifier):
        def learn_one(self, x, y):
            self.answer = not y

        def predict_one(self, x):
            return self.answer

    shared = SharedModel(sampled(Contrary()))
    shared.learn({"a": 1}, 0)
    shared.learn({"a": 1}, 1)
    score = shared.predict({"a": 1})
    assert (score.decision, score.probabilities) == (0, {})


def test_bad_calls_raise_and_are_counted():
    shared = SharedModel(fraud_model())
    calls = [
        lambda: shared.predict({"a": math.inf}, id=1),
        lambda: shared.predict([1, 2]),
        lambda: shared.learn({"a": 1}, None),
        lambda: shared.label(1, "maybe"),
        lambda: shared.label(None, 1),
    ]
    for call in calls:
        with pytest.raises(BadEvent):
            call()
    assert str(shared.counters) == "5 rejected"


def test_a_waiting_event_and_a_snapshot_are_copies():
    shared, x = SharedModel(Recorder()), {"a": 1}
    shared.predict(x, id=1)
    x["a"] = 2
    before = shared.snapshot()
    shared.label(1, 0)
    assert (before.examples, shared.model.examples) == ([], [({"a": 1}, 0)])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_shared_model_says_why_it_cannot_be_copied(duplicate):
    with pytest.raises(TypeError, match=r"cannot be copied or pickled.*snapshot"):
        duplicate(SharedModel(Recorder()))


def test_a_converted_model_without_probabilities_decides():
    from river import compat  # not at the top, since child processes import this module
    from sklearn.linear_model import SGDClassifier

    hinge, scores = compat.convert_sklearn_to_river(SGDClassifier(random_state=0), [0, 1]), []
    events = [{"a": 2 * (i % 2) - 1, "y": i % 2} for i in range(40)]
    assert run(sampled(hinge), events, scores=scores.append).rejected == 0
    assert [(s.decision, s.probabilities) for s in scores[-2:]] == [(0, {}), (1, {})]


def test_an_anomaly_detector_is_refused_at_once():
    for detector in (anomaly.HalfSpaceTrees(), anomaly.QuantileFilter(anomaly.OneClassSVM(), 0.9)):
        with pytest.raises(TypeError, match="must be a classifier"):
            SharedModel(preprocessing.MinMaxScaler() | detector)


@pytest.mark.parametrize("make", [fraud_model, logistic, tree.HoeffdingTreeClassifier])
def test_a_score_says_when_the_model_knows_two_classes(make, checkpoint):
    with SharedModel(make(), checkpoint) as shared:
        for _ in range(50):
            shared.learn({"a": 1}, 1)
    with SharedModel(make(), checkpoint) as shared:
        cold = shared.predict({"a": 1})
        shared.learn({"a": 0}, 0)
    assert (cold.ready, cold.decision, cold.to_dict()["ready"]) == (False, None, False)
    assert load(checkpoint).predict({"a": 1}).ready


@pytest.mark.parametrize("make", [fraud_model, logistic, tree.HoeffdingTreeClassifier])
def test_a_model_that_was_trained_elsewhere_is_ready_at_once(make):
    assert not SharedModel(make()).predict({"a": 1, "b": 1}).ready
    assert SharedModel(run(make(), payments(300)).model).predict({"a": 1, "b": 1}).ready
    shared = SharedModel(run(make(), payments(300)).model)
    shared.learn({"a": 1, "b": 1}, 0)
    assert shared.predict({"a": 1, "b": 1}).ready


def use_after_a_fork(checkpoint):
    with SharedModel(fraud_model(), checkpoint) as shared:
        shared.predict({"a": 1}, id=1)
        shared.save()
        loaded = load(checkpoint)
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
            shared.label(1, 1)
            return
        try:
            for call in (lambda: shared.predict({"a": 1}), shared.save, shared.close):
                with pytest.raises(CheckpointError, match="after a fork"):
                    call()
            loaded.predict({"a": 1})
            os._exit(0)
        finally:
            os._exit(1)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_is_refused_at_first_use_but_may_use_a_loaded_copy(checkpoint):
    child = start(use_after_a_fork, checkpoint)
    child.join(60)
    assert child.exitcode == 0
    assert load(checkpoint).counters.learned == 1


def test_the_loop_pauses_for_other_threads_within_a_batch_while_the_model_is_free(monkeypatch):
    class Slow(Recorder):
        def learn_one(self, x, y):
            time.sleep(0.005)  # the interval at which Python switches threads
            super().learn_one(x, y)

    shared, learned_at_pauses = SharedModel(Slow()), []
    monkeypatch.setattr(loop, "sleep", lambda _: learned_at_pauses.append(shared.counters.learned))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run, shared, payments(30, rare=0.4)).result(timeout=30)
    assert learned_at_pauses == list(range(30))
