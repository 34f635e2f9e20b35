import json
import logging
import math
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import compose, linear_model, multiclass, neighbors, preprocessing, tree

from streamsample import AutoSampler, RandomUnderSampler, ReplayOverSampler
from streamsample.service import TooManyRejections, load, run
from streamsample.service.events import MAX_BYTES, MAX_DEPTH
from tests.service.helpers import HALF, Recorder, fraud_model, logistic, payments, predictions

GOOD = payments(200, rare=0.2)

BAD = [
    (b'{"a": 1, "y"', "not a JSON object"),
    (b'{"a": "\xff", "y": 1}', "UTF-8"),
    (b'\xbb{"a": 1, "y": 1}', "on one line of UTF-8"),  # a byte of a byte-order mark is none
    (b"[1, 2]", "not a JSON object but list"),
    (b"null", "not a JSON object"),
    (None, "not a JSON object"),
    ('"text"', "not a JSON object but str"),
    (b'{"a": NaN, "y": 1}', "NaN"),
    (b'{"a": -Infinity, "y": 1}', "infinity"),
    (b'{"a": 1e999, "y": 1}', "out of range"),
    (b'{"a": 1e200, "b": -1e200, "y": 1}', "'a' is infinite or beyond"),
    (b'{"a": 1%s, "y": 1}' % (b"0" * 400), "'a' is infinite or beyond"),
    ({"a": np.float32("inf"), "y": 1}, "'a' is infinite"),
    ({"new": math.inf, "y": 1}, "'new' is infinite"),
    ({"b": 1, "a": "1,2", "y": 1}, "'a' has been numeric, but is '1,2'"),
    ({"a": 1, "note": "hello", "y": 0}, "the model cannot take {'note': 'hello'}"),
    ({"a": 1, "c": [1], "y": 1}, "'c' is nested"),
    ({"a": 1, "y": 2}, "label 2 (int) is not in desired_dist {0, 1}"),
    ({"a": 1, "y": "fraud"}, "label 'fraud'"),
    ({"a": 1, "y": [1]}, "not hashable"),
    ({"a": 1, "y": math.nan}, "no label in field"),
    ({"a": 1, "y": None}, "no label in field 'y'"),
    (b'{"a": 1, "y": 1%s}' % (b" " * MAX_BYTES), "longer than 1,048,576 bytes"),
    (b'{"a": 1%s, "y": 1}' % (b"0" * 5_000), "not a JSON object"),
    (("a text", 1), "the model needs features, not a text"),
    ({f"f{i}": 1 for i in range(200_000)} | {"y": 1}, "has 200,000 features"),
    (b"[" * 100_000, "nested more than"),
]


@pytest.mark.parametrize(("bad", "reason"), BAD, ids=[reason for _, reason in BAD])
def test_a_bad_event_is_reported_and_leaves_no_trace(bad, reason, caplog):
    letters = []
    result = run(fraud_model(), [*GOOD[:99], bad, *GOOD[99:]], dead_letters=letters.append)
    [letter] = letters
    assert reason in letter.reason
    assert (letter.position, letter.event) == ("item 99", bad)
    assert (result.learned, result.rejected) == (200, 1)
    assert predictions(result.model) == predictions(run(fraud_model(), GOOD).model)
    assert [r.levelno for r in caplog.records if reason in r.getMessage()] == [logging.WARNING]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists
)
json_objects = st.dictionaries(st.sampled_from("abcy"), json_values).map(json.dumps)


@pytest.mark.slow
@given(st.lists(json_objects | st.binary(max_size=9), max_size=20))
def test_the_model_is_as_if_the_rejected_had_never_come(messages):
    letters, events = [], [*GOOD[:5], *messages, *GOOD[:20]]
    result = run(fraud_model(), events, dead_letters=letters.append)
    rejected = {letter.position for letter in letters}
    rest = run(fraud_model(), [e for i, e in enumerate(events) if f"item {i}" not in rejected])
    assert rest.rejected == 0
    assert predictions(result.model) == predictions(rest.model)  # NaN would not be equal


def test_text_in_the_very_first_event_does_not_spoil_a_numeric_feature():
    result = run(fraud_model(), [{"a": "n/a", "y": 0}, *GOOD])
    assert (result.learned, result.rejected) == (200, 1)


def test_text_that_the_model_cannot_take_stays_out_of_a_replay_buffer():
    model = ReplayOverSampler(logistic(), HALF, seed=1)
    result = run(model, [*GOOD[:50], {"a": 1, "note": "x", "y": 1}, *GOOD[50:]])
    assert (result.learned, result.rejected) == (200, 1)


def test_text_stays_out_of_a_model_that_would_fail_only_when_it_predicts():
    result = run(neighbors.KNNClassifier(), [{"a": "n/a", "y": 0}, *GOOD[:9]], scores=id)
    assert (result.learned, result.rejected) == (9, 1)


def test_a_model_that_cannot_be_cloned_gets_text():
    class Named(Recorder):
        def __init__(self, name):
            super().__init__()

    assert run(Named("mine"), [{"city": "Oslo", "y": 0}]).learned == 1


def test_a_model_that_takes_text_gets_it_and_a_stray_number_does_not_end_that():
    cities = ["Oslo", 5, "Rome"]
    events = [{"city": city, "y": 0} for city in cities]
    assert [x["city"] for x, _ in run(Recorder(), events).model.examples] == cities
    encoded = preprocessing.OneHotEncoder() | linear_model.LogisticRegression()
    for model in (tree.HoeffdingTreeClassifier(nominal_attributes=["city"]), encoded):
        assert run(model, events).learned == 3


def test_pairs_may_hold_other_objects():
    pair = ({"at": datetime(2020, 1, 1), "n": np.int64(3)}, np.True_)
    assert run(Recorder(), [pair]).model.examples == [pair]


def test_a_pair_may_have_a_feature_named_like_the_label():
    pair = ({"x": 0.5, "y": 2.5}, 1)
    assert run(Recorder(), [pair]).model.examples == [pair]


def test_a_null_feature_is_a_missing_one_and_the_callers_event_is_untouched():
    events = [{"a": 1, "b": 2, "y": 0}, {"a": None, "b": 3, "y": 1}]
    assert run(Recorder(), events).model.examples == [({"a": 1, "b": 2}, 0), ({"b": 3}, 1)]
    assert events[1] == {"a": None, "b": 3, "y": 1}


def labels_learned(model, labels, **options):
    result = run(model, [{"a": 1, "y": y} for y in labels], **options)
    return [y for _, y in getattr(result.model, "classifier", result.model).examples]


def test_spellings_of_a_label_are_one_class():
    labels = ["1", 1, True, "true", "True", 1.0, "1.0", 0, "0", False, "false"]
    assert repr(labels_learned(Recorder(), labels, classes=[0, 1])) == repr([1] * 7 + [0] * 4)
    assert labels_learned(Recorder(), labels) == ["1"] * 7 + [0] * 4  # as they were first spelled
    sampled = RandomUnderSampler(Recorder(), {"0": 1, "1": 1})
    assert labels_learned(sampled, [1, False]) == ["1", "0"]


def test_case_and_spaces_do_not_make_a_label_another():
    labels = ["fraud", "ok", "Fraud", " FRAUD ", "OK"]
    assert labels_learned(Recorder(), labels) == ["fraud", "ok", "fraud", "fraud", "ok"]
    assert labels_learned(Recorder(), "aA", classes=["a", "A"]) == ["a", "A"]


def test_ids_as_labels_stop_the_run_long_before_the_limit_of_classes():
    events = [{"a": 1, "y": f"order {n}"} for n in range(1_500)]
    with pytest.raises(TooManyRejections, match="are they ids"):
        run(Recorder(), events)
    assert run(Recorder(), events, classes=[event["y"] for event in events]).learned == 1_500


def test_spellings_that_are_ambiguous_or_distinct_are_not_merged():
    letters = []
    options = {"classes": [1, "1"], "dead_letters": letters.append}
    assert labels_learned(Recorder(), [1, "1", "true"], **options) == [1, "1"]
    assert "could be any of" in letters[0].reason
    assert labels_learned(Recorder(), [7, "007", "", 0.5]) == [7, "007"]


@pytest.mark.parametrize("make", [logistic, lambda: RandomUnderSampler(logistic(), seed=1)])
def test_a_binary_model_knows_its_labels_without_being_told(make):
    spelled = [{**event, "y": str(event["y"])} for event in GOOD]
    result = run(make(), [{"a": 1, "y": 7}, *spelled])
    assert result.rejected == 1
    assert predictions(result.model) == predictions(run(make(), GOOD).model)


@pytest.mark.parametrize("labels", [("ok", "fraud"), ("0", "1"), (1, 2)])
def test_a_binary_model_is_refused_classes_that_it_would_misread(labels):
    with pytest.raises(ValueError, match="model is binary"):
        run(RandomUnderSampler(logistic(), dict.fromkeys(labels, 0.5)), GOOD)
    with pytest.raises(ValueError, match="model is binary"):
        run(logistic(), GOOD, classes=labels)


@pytest.mark.parametrize("wrap", [multiclass.OneVsRestClassifier, multiclass.OneVsOneClassifier])
def test_a_binary_model_made_multi_class_takes_any_labels(wrap):
    events, scores = [{"a": i % 3, "y": "abc"[i % 3]} for i in range(60)], []
    result = run(RandomUnderSampler(wrap(logistic()), seed=1), events, scores=scores.append)
    assert (result.learned, result.rejected) == (60, 0)
    assert scores[-1].decision == "c"


def test_a_rejected_event_teaches_neither_a_class_nor_a_kind():
    events = [{"a": 1, "b": math.inf, "y": "1"}, {"a": "text", "y": 1}]
    assert repr(run(Recorder(), events).model.examples) == repr([({"a": "text"}, 1)])


def test_an_error_from_the_model_about_one_event_rejects_it():
    model = compose.FuncTransformer(lambda x: {"ratio": x["a"] / x["b"]}) | logistic()
    result = run(model, GOOD)
    assert result.rejected == sum(event["b"] == 0 for event in GOOD) > 0


def test_a_missing_attribute_is_the_events_fault_only_if_a_value_lacks_it():
    lengths = compose.FuncTransformer(lambda x: {"n": len(x["name"].strip())}) | logistic()
    assert run(lengths, [{"name": 5, "y": 0}]).rejected == 1
    stale = Recorder()  # as a model is that another version of its library has pickled
    del stale.counts
    with pytest.raises(AttributeError, match="counts"):
        run(stale, GOOD)


def test_parse_reshapes_skips_and_may_fail():
    def parse(message):
        return None if message == "ping" else {**message["data"], "y": message["fraud"]}

    deep = '{"data": {}, "fraud": 1, "more": %s}'
    lists = ["[" * depth + "]" * depth for depth in (MAX_DEPTH - 1, MAX_DEPTH)]
    messages = ['{"data": {"a": 1}, "fraud": 0}', '"ping"', "{}", *(deep % v for v in lists)]
    letters = []
    result = run(Recorder(), messages, parse=parse, dead_letters=letters.append)
    assert result.model.examples == [({"a": 1}, 0), ({}, 1)]
    assert [d.reason for d in letters] == [
        "parse raised KeyError('data')",
        "nested more than 32 deep",
    ]


@pytest.mark.parametrize("n", [50, 1_500])
def test_a_wrong_set_up_skips_no_event_once_it_is_put_right(n, checkpoint, caplog):
    events, options = payments(n), {"checkpoint": checkpoint, "checkpoint_every": 10}
    if n < 1_000:
        run(Recorder(), events, label="fraud", **options)
        assert "Nothing was learned" in caplog.text
    else:
        with pytest.raises(
            TooManyRejections, match=r"1,000 .* item 999: no label in field 'fraud'"
        ):
            run(Recorder(), events, label="fraud", **options)
    assert run(Recorder(), events, checkpoint=checkpoint).learned == n


def test_a_restart_with_a_wrong_label_field_skips_no_event_once_it_is_put_right(checkpoint):
    run(Recorder(), GOOD[:50], checkpoint=checkpoint)
    assert run(Recorder(), GOOD, checkpoint=checkpoint, label="fraud").rejected == 150
    assert run(Recorder(), GOOD, checkpoint=checkpoint).learned == 200


def test_the_quick_check_of_a_mixed_event_lets_nothing_bad_through():
    good = {"a": 1.0, "city": "Oslo", "y": 0}
    changes = [{"a": math.inf}, {"a": "one"}, {"city": math.inf}, {"city": []}, {"more": math.inf}]
    bad = [*({**good, **change} for change in changes), {"a": 1, "town": [], "y": 0}]
    result = run(
        tree.HoeffdingTreeClassifier(nominal_attributes=["city"]), [*[good] * 50, *bad, good]
    )
    assert (result.learned, result.rejected) == (51, 6)


def test_only_an_unbroken_run_of_rejections_stops_the_loop():
    assert run(Recorder(), ["x", "x", GOOD[0]] * 5, max_rejections=3).rejected == 10
    assert run(Recorder(), ["x"] * 1_001, max_rejections=None).rejected == 1_001


def test_a_sampler_inside_one_vs_rest_does_not_limit_the_classes():
    model = multiclass.OneVsRestClassifier(RandomUnderSampler(logistic(), {False: 1, True: 1}))
    assert run(model, [{"a": i % 3, "y": i % 3} for i in range(60)]).learned == 60


@pytest.mark.parametrize("make", [logistic, lambda: AutoSampler(logistic(), seed=1)])
@pytest.mark.parametrize(
    ("spell", "keys"), [(int, ["0", "1"]), (str, ["0", "1"]), (bool, ["false", "true"])]
)
def test_a_binary_models_scores_spell_labels_as_the_stream_does(make, spell, keys, checkpoint):
    events, scores = [event | {"y": spell(event["y"])} for event in GOOD], []
    run(make(), events, scores=scores.append, checkpoint=checkpoint)
    scores.append(load(checkpoint).predict({"a": 1}))
    assert all(sorted(score.to_dict()["probabilities"]) == keys for score in scores)
    assert {json.dumps(score.decision) for score in scores if score.ready} <= set(keys)
