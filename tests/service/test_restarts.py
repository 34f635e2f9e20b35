"""Restarts with another set-up: a new mix, a new model, or a mistake."""

import contextlib

import pytest
from river import compose, ensemble, forest, linear_model, multiclass, naive_bayes

from streamsample import AutoSampler, Calibrated, RandomSampler, RandomUnderSampler
from streamsample.service import (
    CheckpointError,
    Join,
    SharedModel,
    TooManyRejections,
    load,
    replace_model,
    run,
)
from tests.service.helpers import (
    HALF,
    Recorder,
    as_lines,
    fraud_model,
    logistic,
    payments,
    with_late_labels,
)

EVENTS = payments(5_000)
LATE = list(with_late_labels(EVENTS, delay=50))
JOINED = {"id": "id", "join": Join(100, default_label=0)}

WRAPPINGS = {
    "alone": (lambda m: m, lambda m: m),
    "in a pipeline": (lambda m: compose.Select("a") | m, lambda m: m[-1]),
    "calibrated": (Calibrated, lambda m: m.model),
    "one-vs-rest": (multiclass.OneVsRestClassifier, lambda m: m.classifiers[1]),
    "bagging": (lambda m: ensemble.BaggingClassifier(m, 2, seed=1), lambda m: m.models[0]),
}


@pytest.mark.slow_except("target0-alone")
@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("target", [{"desired_dist": {0: 4, 1: 1}}, {"multiplier": 4.75}])
def test_a_restart_applies_a_new_mix(target, wrapping, checkpoint, caplog):
    wrap, unwrap = WRAPPINGS[wrapping]
    first = run(wrap(RandomUnderSampler(logistic(), HALF, 1)), EVENTS, checkpoint=checkpoint)
    changed = wrap(RandomUnderSampler(logistic(), seed=1, **target))
    second = run(changed, payments(10_000, seed=1), checkpoint=checkpoint)
    kept = unwrap(second.model).sampler.kept - unwrap(first.model).sampler.kept
    assert kept[1] / kept.total() == pytest.approx(0.2, abs=0.02)
    assert not caplog.records


def test_a_restart_applies_a_new_sampling_rate_or_mix_for_the_decision(checkpoint, tmp_path):
    for rate in (1, 0.1):
        model = run(RandomSampler(logistic(), sampling_rate=rate), [], checkpoint=checkpoint).model
    assert model.sampling_rate == 0.1
    for mix in (HALF, None):
        model = run(AutoSampler(logistic(), desired_dist=mix), [], checkpoint=tmp_path / "b").model
    assert model.desired_dist is None


def test_the_checkpoints_model_wins_and_says_so_only_if_it_differs(checkpoint, caplog):
    def model(n_models=2):
        return RandomUnderSampler(forest.ARFClassifier(n_models), seed=1)

    for _ in range(2):
        run(model(), EVENTS[:100], checkpoint=checkpoint)
    assert not caplog.records
    for other in (Recorder(), model(3)):
        assert run(other, [], checkpoint=checkpoint).model.sampler.seen.total() == 100
    assert caplog.text.count("another model") == 2


@pytest.mark.slow
@pytest.mark.parametrize("is_trained", [False, True])
def test_a_new_model_takes_over_the_position_and_the_waiting_events(
    is_trained, file, checkpoint, caplog
):
    file.write_bytes(as_lines(LATE[:3_000]))
    before = run(fraud_model(), file, checkpoint=checkpoint, **JOINED).counters
    new = run(Recorder(), EVENTS[: 200 * is_trained]).model
    replace_model(checkpoint, new)
    assert load(checkpoint).counters == before
    assert load(checkpoint).predict({"a": 1, "b": 1}).ready == is_trained

    file.write_bytes(as_lines(LATE))
    examples = run(new, file, checkpoint=checkpoint, **JOINED).model.examples[200 * is_trained :]
    assert [x | {"y": y} for x, y in examples] == EVENTS[before.learned : -101]
    assert "another model" not in caplog.text


def test_a_model_that_no_longer_loads_can_be_replaced(checkpoint, monkeypatch):
    run(Recorder(), EVENTS[:9], checkpoint=checkpoint)
    monkeypatch.delattr("tests.service.helpers.Recorder")
    replace_model(checkpoint, naive_bayes.GaussianNB())
    assert run(naive_bayes.GaussianNB(), EVENTS[:20], checkpoint=checkpoint).learned == 20


def test_a_replacement_that_cannot_work_is_refused(checkpoint):
    with pytest.raises(CheckpointError, match="does not exist"):
        replace_model(checkpoint, logistic())
    with SharedModel(Recorder(), checkpoint) as shared:
        shared.label(1, "fraud")
        with pytest.raises(CheckpointError, match="another writer"):
            replace_model(checkpoint, logistic())
    with pytest.raises(ValueError, match=r"cannot learn the join's labels \['fraud'\]"):
        replace_model(checkpoint, linear_model.LogisticRegression())
    with SharedModel(Recorder(), checkpoint) as shared:
        shared.predict({"city": "Oslo"}, id=2)
    with pytest.raises(ValueError, match="cannot take the waiting event 2"):
        replace_model(checkpoint, RandomUnderSampler(naive_bayes.GaussianNB()))
    assert isinstance(load(checkpoint).model, Recorder)


@pytest.mark.slow
@pytest.mark.parametrize("is_trained", [False, True])
def test_scoring_with_the_wrong_label_field_uses_up_no_event(is_trained, checkpoint, caplog):
    model = run(fraud_model(), EVENTS[: 500 * is_trained]).model
    for label in ("fraud", "fraud", "y"):
        result = run(model, EVENTS, label=label, scores=id, checkpoint=checkpoint)
    assert (result.learned, result.counters.incomplete) == (5_000, 0)
    assert "Are the labels in field 'fraud'?" in caplog.text


def test_events_that_were_rightly_only_scored_are_not_read_again(checkpoint):
    unlabelled = [{"a": 1}] * 10
    run(fraud_model(), unlabelled, scores=id, checkpoint=checkpoint)
    more = [*unlabelled, {"a": 1, "fraud": 1}]
    assert (
        run(fraud_model(), more, label="fraud", scores=id, checkpoint=checkpoint).counters.scored
        == 11
    )


MISTAKES = {
    "label": ({"label": "fraud"}, "'y' could be one"),
    "labels": ({"parse": lambda m: m | {"y": "yes"} if "y" in m else m}, "label 'yes'"),
    "id": ({"id": "key"}, "no id in field 'key'"),
    "time": ({"time": "when"}, "no time in field 'when'"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("n", [300, len(LATE)])
@pytest.mark.slow
def test_a_mistake_with_late_labels_is_named_and_loses_nothing(mistake, n, checkpoint, caplog):
    options, cause = MISTAKES[mistake]
    right = {**JOINED, "checkpoint": checkpoint, "checkpoint_every": 20}
    with (
        contextlib.nullcontext()
        if (mistake, n) == ("id", 300)
        else pytest.raises(TooManyRejections)
    ):
        run(fraud_model(), LATE[:n], **right | options)
    assert cause in caplog.text
    expected = run(fraud_model(), LATE, **JOINED)
    result = run(fraud_model(), LATE, **right)
    assert result.model[-1].sampler.seen == expected.model[-1].sampler.seen


@pytest.mark.slow
def test_a_warm_up_does_not_vouch_for_the_label_field_of_the_stream(checkpoint):
    run(fraud_model(), EVENTS, checkpoint=checkpoint)
    renamed = [{"fraud" if name == "y" else name: v for name, v in m.items()} for m in LATE]
    with pytest.raises(TooManyRejections, match="'fraud' could be one"):
        run(fraud_model(), renamed, checkpoint=checkpoint, **JOINED)
    assert run(fraud_model(), renamed, label="fraud", checkpoint=checkpoint, **JOINED).rejected == 0


def test_a_feature_may_be_named_like_an_earlier_label_field(checkpoint):
    run(logistic(), [({"x": 1, "y": 2}, 0)], checkpoint=checkpoint)
    events = [{"id": 1, "x": 1, "y": 2}]
    assert run(logistic(), events, id="id", label="z", checkpoint=checkpoint).rejected == 0


@pytest.mark.slow
def test_a_restart_that_misses_the_labels_of_whole_events_stops(checkpoint):
    events = [{"id": n, **event} for n, event in enumerate(EVENTS)]
    run(fraud_model(), events[:500], checkpoint=checkpoint, **JOINED)
    with pytest.raises(TooManyRejections, match="but one in 'y', as before"):
        run(fraud_model(), events, label="fraud", checkpoint=checkpoint, **JOINED)
    assert run(fraud_model(), events, checkpoint=checkpoint, **JOINED).learned == 5_000


def test_labels_that_were_learned_as_features_are_not_built_upon(checkpoint):
    events = [{"id": n, **event} for n, event in enumerate(EVENTS[:300])]
    run(fraud_model(), events, label="fraud", checkpoint=checkpoint, **JOINED)
    with pytest.raises(CheckpointError, match="took the labels in field 'y' for a feature"):
        run(fraud_model(), events, checkpoint=checkpoint, **JOINED)


def test_a_stray_message_before_the_first_label_does_not_stop_the_run(checkpoint):
    messages = [LATE[0], {"id": 0, "retry": 1}, *LATE[1:40]]
    assert run(fraud_model(), messages, checkpoint=checkpoint, **JOINED).rejected == 1
    assert load(checkpoint).counters.waiting == 40


def test_a_model_that_refuses_every_waiting_event_stops_the_run(checkpoint):
    model, letters = RandomUnderSampler(compose.FuncTransformer(missing_key) | logistic()), []
    with pytest.raises(TooManyRejections, match="refused 100 waiting events"):
        run(model, LATE, checkpoint=checkpoint, dead_letters=letters.append, **JOINED)
    assert (letters[0].position, checkpoint.exists()) == ("id 0", False)


def missing_key(x):
    return {"c": x["c"]}
