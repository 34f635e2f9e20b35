import logging
import math
import random
from contextlib import suppress
from decimal import Decimal
from functools import cache

import numpy as np
import pytest
from river import compose, feature_extraction, linear_model, naive_bayes, preprocessing, tree

from streamsample.service import BadEvent, SharedModel, load, replace_model, run
from tests.service.formats import state_in
from tests.service.helpers import Recorder, as_lines, fraud_model, logistic, payments, predictions

GOOD = payments(300, rare=0.2)


@pytest.mark.parametrize("spell", [str, lambda v: f" {v} ", lambda v: Decimal(str(v)), np.float64])
def test_numbers_in_another_form_give_the_same_model(spell, checkpoint):
    events = [event | {"a": spell(event["a"]), "b": spell(event["b"])} for event in GOOD]
    run(fraud_model(), events[:100], checkpoint=checkpoint)
    result = run(fraud_model(), events, checkpoint=checkpoint)
    assert result.rejected == 0
    assert predictions(result.model) == predictions(run(fraud_model(), GOOD).model)


def test_a_feature_that_has_grown_to_the_limit_gets_no_further():
    values = [*(10.0**power for power in range(100)), 1e100, 1e100, 1.05e100]
    result = run(Recorder(), [{"a": value, "y": 0} for value in values])
    assert (result.learned, result.rejected) == (102, 1)


def test_a_tree_that_has_had_numbers_gets_a_number_for_its_text():
    events = [*GOOD[:50], *(event | {"a": str(event["a"])} for event in GOOD[50:])]
    trained = (run(tree.HoeffdingTreeClassifier(), e).model for e in (events, GOOD))
    assert predictions(next(trained)) == predictions(next(trained))


def test_of_two_texts_only_the_one_that_must_be_a_number_becomes_one():
    amount = compose.Select("amount") | preprocessing.StandardScaler()
    zip_code = compose.Select("zip") | preprocessing.OneHotEncoder()
    model = (amount + zip_code) | linear_model.LogisticRegression()
    assert run(model, [{"amount": "12.5", "zip": "01234", "y": 1}] * 3).learned == 3
    assert model[-1].weights.keys() == {"amount", "zip_01234"}


@pytest.mark.parametrize("id", [None, "first"])
def test_one_number_does_not_shut_out_the_texts_of_a_feature(id, checkpoint):
    def model():
        return preprocessing.OneHotEncoder() | linear_model.LogisticRegression()

    with SharedModel(model(), checkpoint) as shared:
        shared.predict({"zip": 10115}, id=id)
    events = [{"zip": zip_code, "y": 1} for zip_code in ("01234", "SW1A")]
    trained = run(model(), events, checkpoint=checkpoint).model
    assert {"zip_01234", "zip_SW1A"} <= trained[-1].weights.keys()


class OneKindEach(Recorder):
    def learn_one(self, x, y):
        if self.examples and type(x["zip"]) is not type(self.examples[0][0]["zip"]):
            raise TypeError
        super().learn_one(x, y)


def test_what_is_only_scored_does_not_set_what_may_be_learned():
    shared = SharedModel(OneKindEach(), max_features=60)
    for n in range(50):
        shared.predict({"zip": 10115, n: 1})
    assert run(shared, [{"zip": "SW1A", f"f{n}": 1, "y": 1} for n in range(40)]).learned == 40
    for n in range(50):
        shared.predict({"zip": "SW1A", n: 1})
    assert run(shared, [{"zip": "SW1A", "new": 1, "y": 1}]).rejected == 0


def test_a_pandas_row_has_missing_features_and_a_blank_text_is_one_too():
    import pandas as pd

    frame = pd.DataFrame({"a": [1.0, math.nan], "b": pd.array([None, 2]), "y": [0, 1]})
    for rows in (frame.to_dict("records"), (row for _, row in frame.iterrows())):
        assert run(Recorder(), rows).model.examples == [({"a": 1}, 0), ({"b": 2}, 1)]
    assert run(logistic(), [{"a": "1", "y": 0}, {"a": "", "y": 1}]).learned == 2


def test_texts_go_to_a_text_pipeline():
    shared = SharedModel(feature_extraction.BagOfWords() | naive_bayes.MultinomialNB())
    assert run(shared, [("cheap pills", "spam"), ("lunch today", "ham")] * 30).learned == 60
    assert shared.predict("pills", id=1).decision == "spam"
    shared.label(1, "spam")
    assert shared.counters.learned == 61


def amounts(n, seed=0):
    return [{"a": 50 + 15 * event["a"], "y": event["y"]} for event in payments(n, seed=seed)]


@cache
def clean_probabilities(n):
    return at_low_and_high_amounts(run(fraud_model(), amounts(n)).model)


def at_low_and_high_amounts(model):
    return [model.predict_proba_one({"a": a})[1] for a in (30, 90)]


@pytest.mark.parametrize("wild", [1e9, -1e30])
@pytest.mark.parametrize("form", ["list", "iterator", "file"])
def test_a_wild_first_value_does_not_ruin_the_model_from_any_source(form, wild, file):
    events = amounts(2_000)
    events[0]["a"] = wild
    file.write_bytes(as_lines(events))
    result = run(fraud_model(), {"list": events, "iterator": iter(events), "file": file}[form])
    assert (result.learned, result.counters.clipped) == (2_000, 1)
    low, high = clean_probabilities(2_000)
    assert high - low > 0.5  # a flattened scaler gives both the same
    assert at_low_and_high_amounts(result.model) == pytest.approx([low, high], abs=0.02)


WILD_PLACES = [[0], [3], range(11), range(500, 511), range(500, 20_000, 66)]


@pytest.mark.parametrize("places", WILD_PLACES, ids=repr)
@pytest.mark.parametrize("wild", [999_999_999, -1e30])
@pytest.mark.slow
def test_a_wild_value_is_scored_but_does_not_ruin_the_model(places, wild, caplog):
    events, scores = amounts(20_000), []
    for place in places:
        events[place]["a"] = wild
    result = run(fraud_model(), iter(events), scores=scores.append)
    assert (len(scores), result.learned, result.counters.clipped) == (20_000, 20_000, len(places))
    assert caplog.text.count("an outlier") == 1
    expected = clean_probabilities(20_000)
    assert at_low_and_high_amounts(result.model) == pytest.approx(expected, abs=0.1)


VALUES = {
    "alike at first": lambda rng, i: 50 + i / 100 if i < 4 else rng.gauss(50, 15),
    "lognormal": lambda rng, i: rng.lognormvariate(0, 2),
    "pareto": lambda rng, i: rng.paretovariate(1),
    "mostly zero": lambda rng, i: rng.lognormvariate(5, 2) * (rng.random() < 0.01),
    "rain": lambda rng, i: rng.choice([0.01, 0.01, 0.02, 0.19 * (i > 5_000)]) * (i % 20 == 0),
    "growing": lambda rng, i: 1.001**i,
    "to cents": lambda rng, i: rng.gauss(50, 15) * (100 if i > 5_000 else 1),
    "a shift far from 0": lambda rng, i: rng.gauss(1e6, 1) + 1e3 * (i > 5_000),
}


@pytest.mark.slow_except("lognormal", "to cents", "mostly zero")
@pytest.mark.parametrize("name", VALUES)
def test_heavy_tails_and_real_shifts_get_through(name):
    rng = random.Random(0)
    values = [VALUES[name](rng, i) for i in range(10_000)]
    examples = run(Recorder(), [({"a": value}, 0) for value in values]).model.examples
    changed = sum(x.get("a") != value for (x, _), value in zip(examples, values, strict=True))
    assert changed <= (10 if name in ("to cents", "a shift far from 0") else 3)


def learned_values(model, values, **options):
    seen = []
    learn = model.learn_one
    model.learn_one = lambda x, y: seen.append(x.get("a")) or learn(x, y)
    run(model, [({"a": value}, 0) for value in values], **options)
    return seen


def test_an_outlier_is_learned_as_missing_unless_a_tree_or_limits_take_it():
    values = [*range(1, 50), 10**9, -(10**9)]
    assert learned_values(Recorder(), values)[-2:] == [None, None]
    assert learned_values(Recorder(), [50, 40, 60, 99_999, 45]) == [50, 40, 60, None, 45]
    assert learned_values(tree.HoeffdingTreeClassifier(), values) == values
    assert learned_values(Recorder(), values, features={"a": (0, 10**9)}) == values[:-1]


def test_a_model_that_needs_each_feature_gets_the_nearest_value_or_a_first_one_as_it_is():
    model = compose.FuncTransformer(lambda x: {"at": x["at"]}) | Recorder()
    result = run(model, [{"at": at, "y": 0} for at in (1.7e9, 1.8e9, 1e30)])
    assert [x["at"] for x, _ in result.model[-1].examples] == [1.7e9, 1.8e9, 1.8e9]


@pytest.mark.parametrize("make", [Recorder, logistic])
def test_text_that_reads_as_a_number_is_one_whatever_the_model_and_the_log_says_so(make, caplog):
    shared = SharedModel(make())
    run(shared, [({"a": str(n)}, 0) for n in range(10)])
    assert "'a' is number from now on" in caplog.text
    with pytest.raises(BadEvent, match="has been numeric"):
        shared.predict({"a": "SW1A"})


def test_digits_stay_text_for_a_model_that_takes_no_number_there():
    model = feature_extraction.BagOfWords(on="note") | naive_bayes.MultinomialNB()
    notes = ["2024"] * 12 + ["cheap pills"]
    assert run(model, [{"note": note, "y": 0} for note in notes]).learned == 13


def test_a_huge_whole_number_is_a_dead_letter_also_beside_limits():
    assert run(Recorder(), [({"a": 10**5_000}, 0)], features={"a": (0, 1)}).rejected == 1


def test_a_sparse_feature_with_one_large_value_gets_through_and_two_signs_of_a_code_do_not():
    fees = [15_024 * (n % 2_000 == 25) for n in range(10_000)]
    assert learned_values(Recorder(), fees).count(15_024) == 4
    assert learned_values(Recorder(), [10**9, -(10**9), 50]) == [None, None, 50]


def test_a_leading_zero_does_not_keep_a_number_from_a_model_that_needs_it():
    assert run(logistic(), [({"hour": "07"}, 0)] * 12).learned == 12


@pytest.mark.parametrize("odd", [np.datetime64("2024-01-01"), "\ud800", Decimal("inf")], ids=repr)
def test_odd_values_among_usual_ones_are_dead_letters_and_decimals_are_floats(odd):
    values = [1.5] * 300 + [odd, Decimal("1.5"), Decimal("sNaN")]
    result = run(Recorder(), [({"a": value}, 0) for value in values])
    assert (result.rejected, repr(result.model.examples[-2:])) == (1, "[({'a': 1.5}, 0), ({}, 0)]")


def test_a_rejected_first_event_to_learn_leaves_the_types_of_those_scored():
    shared = SharedModel(Recorder())
    for _ in range(10):
        shared.predict({"a": 1})
    for call in (lambda: shared.learn({"a": [1]}, 0), lambda: shared.predict({"a": "twelve"})):
        with pytest.raises(BadEvent):
            call()


def encoded():
    texts = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
    numbers = compose.SelectType(int, float) | preprocessing.StandardScaler()
    return (texts + numbers) | linear_model.LogisticRegression()


@pytest.mark.parametrize("make", [encoded, logistic, tree.HoeffdingTreeClassifier, Recorder])
def test_a_feature_keeps_its_type_in_the_checkpoint_whatever_the_model(make, checkpoint):
    run(make(), amounts(100), checkpoint=checkpoint)
    shared = load(checkpoint)
    assert shared.predict({"a": "120"}) == shared.predict({"a": 120})
    with pytest.raises(BadEvent, match="'a' has been numeric, but is 'twelve'"):
        shared.predict({"a": "twelve"})


def test_a_text_feature_takes_a_whole_number_as_its_digits_and_names_any_other():
    letters, zips = [], ["01234"] * 10 + [10115, 10115.0, "1.5", 1.5]
    result = run(Recorder(), [({"zip": z}, 0) for z in zips], dead_letters=letters.append)
    assert [x["zip"] for x, _ in result.model.examples] == ["01234"] * 10 + ["10115"] * 2 + ["1.5"]
    assert [letter.reason for letter in letters] == ["feature 'zip' has been text, but is 1.5"]


def test_one_odd_first_value_does_not_fix_the_type(caplog):
    result = run(encoded(), [{"a": "#VALUE!", "y": 0}, *amounts(100), {"a": "#VALUE!", "y": 0}])
    assert (result.learned, result.rejected) == (101, 1)
    assert "The type of feature 'a' is number" in caplog.text


def test_declared_types_hold_from_the_first_event_and_after_a_restart(checkpoint):
    declared, letters = {"amount": (0, 100), "n": float, "version": str}, []
    events = [{"n": "twelve"}, {"amount": 101}, {"amount": "12", "n": "007", "version": "1.10"}]
    run(Recorder(), [], features=declared, checkpoint=checkpoint)
    replace_model(checkpoint, Recorder())
    pairs = [(x, 0) for x in events]
    result = run(Recorder(), pairs, checkpoint=checkpoint, dead_letters=letters.append)
    assert result.model.examples == [({"amount": 12, "n": 7, "version": "1.10"}, 0)]
    assert "'amount' is 101, not from 0 to 100" in letters[1].reason
    with pytest.raises(TypeError, match="must be float, str or a pair"):
        SharedModel(Recorder(), features={"n": "number"})


def test_a_call_has_the_limit_of_a_message():
    shared, long = SharedModel(Recorder()), "x" * 2**21
    run(shared, [({"city": "Oslo"}, 0)] * 50)
    for x, y in [({long: 1}, 0), ({"city": long}, 0), (long, 0), ({"city": "Oslo"}, long)]:
        with pytest.raises(BadEvent, match="longer than 1,048,576 bytes"):
            shared.learn(x, y)


@pytest.mark.parametrize(
    "form", [dict, lambda x: {i: np.float64(v) for i, v in enumerate(x.values())}]
)
def test_the_quick_check_lets_no_wild_value_or_extra_feature_through(form):
    rows = [{"a": event["a"], "b": event["b"]} for event in GOOD]
    rows += [{"a": 1e9, "b": 1}, {"a": 1, "b": 1, "c": math.inf}, {"a": math.nan, "b": 1}]
    result = run(Recorder(), [(form(x), 0) for x in rows])
    assert (result.counters.clipped, result.rejected) == (1, 1)
    assert len(result.model.examples[-1][0]) == 1


@pytest.mark.parametrize("is_learned", [True, False])
def test_a_renamed_feature_shows_in_the_log_and_the_counters(is_learned, caplog):
    events = [{"amount" if i < 200 else "Amount": e["a"], "y": e["y"]} for i, e in enumerate(GOOD)]
    events = [event if is_learned else event | {"y": None} for event in events]
    counters = run(fraud_model(), [events[0] | {"amount": None}, *events], scores=id).counters
    assert (counters.incomplete, counters.new_features) == (100, 1)
    [warning] = [r for r in caplog.records if "{'amount'}, and has the new {'Amount'}" in r.message]
    assert warning.levelno == logging.WARNING


def test_new_names_stop_at_the_limit_and_known_ones_go_on(checkpoint):
    events = [*GOOD[:9], *({f"id_{n}": 1, "y": 0} for n in range(200)), *GOOD[:9]]
    result = run(logistic(), events, max_features=50, checkpoint=checkpoint)
    assert (result.learned, len(result.model[-1].weights)) == (66, 50)
    with pytest.raises(BadEvent, match=r"\{'more'\} would make more than max_features=50"):
        load(checkpoint).learn({"more": 1}, 0)


@pytest.mark.parametrize("value", [1.5, "2.5"])
def test_new_feature_names_in_requests_do_not_make_the_checkpoint_grow(value, checkpoint):
    sizes = []
    with SharedModel(fraud_model(), checkpoint, max_features=20) as shared:
        run(shared, GOOD)
        for n in range(600):
            with suppress(BadEvent):
                shared.predict({f"name_{n}": value})
            if n % 300 == 299:
                shared.save()
                sizes.append(len(state_in(checkpoint)))
    assert sizes[1] < sizes[0] + 1_000
