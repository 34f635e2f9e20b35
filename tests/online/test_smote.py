import math
import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import streamsample as ss
from streamsample._utils import threads
from tests.streams import Recorder, train


def children(rare, common, n=1_500, **options):
    """The events made from `rare` ones, once all of those are known."""
    model = ss.SMOTE(Recorder(), seed=1, **options)
    for x in rare:
        train(model, [(common(i), 0) for i in range(3)] + [(x, 1)])
    train(model, [(common(i), 0) for i in range(n)])
    return [x for x, y in model.classifier.events[-n:] if y]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e6, 1e9), (1e-6, 0)])
def test_a_child_lies_between_an_event_and_a_near_neighbour_in_any_units(scale, offset):
    rng = np.random.default_rng(0)
    points, others = rng.normal(size=(30, 2)), rng.normal(size=(1_500, 2))

    def event(point):
        return {"a": float(point[0] * scale + offset), "b": float(point[1])}

    made = children(map(event, points), lambda i: event(others[i]), k_neighbors=2)
    made = np.array([((x["a"] - offset) / scale, x["b"]) for x in made])
    gaps, to_child = cdist(points, points), cdist(made, points)
    near = gaps.argsort()[:, 1:5]  # two to spare, as the scales are estimated
    detour = to_child[:, :, None] + to_child[:, near] - np.take_along_axis(gaps, near, 1)
    assert detour.min(axis=(1, 2)).max() < 1e-6
    assert len(np.unique(made, axis=0)) == len(made) > 500


def test_each_kind_of_value_stays_valid():
    rare = [
        {
            "n": 10,
            "f": 0.0,
            "flag": False,
            "city": "Oslo",
            "nan": math.nan,
            "tags": ["a"],
            "x": 1.0,
        },
        {"n": 20, "f": 1, "flag": True, "city": "Rome", "nan": 5.0, "tags": None, "y": np.int8(3)},
    ]
    made = children(rare, lambda i: {"n": i})
    assert {x["n"] for x in made} == set(range(10, 21))
    assert all(type(x["n"]) is int and 0 <= x["f"] <= 1 for x in made)
    assert {(x["flag"], x["city"], repr(x["nan"]), x.get("x"), x.get("y")) for x in made} == {
        (False, "Oslo", "nan", 1.0, None),
        (True, "Rome", "5.0", None, 3),
    }
    assert np.mean([x["flag"] for x in made]) == pytest.approx(0.5, abs=0.07)


def test_categories_and_sparse_keys_count_in_the_distance():
    rare = [
        {"v": float(topic), "topic": f"t{topic}", f"word{topic}": 1, f"own{topic}-{i}": 1}
        for topic in range(3)
        for i in range(60)
    ]
    assert {x["v"] for x in children(rare, lambda i: {"v": i * 100.0})} == {0.0, 1.0, 2.0}


@pytest.mark.slow
def test_keys_that_never_return_are_forgotten():
    model, sizes = ss.SMOTE(Recorder(), seed=1, buffer_size=20), []
    for start in range(0, 60_000, 20_000):
        train(model, (({f"k{i}": 1.0}, int(i % 5 == 0)) for i in range(start, start + 20_000)))
        model.classifier = Recorder()
        sizes.append(len(pickle.dumps(model)))
    assert sizes[-1] < 1.5 * sizes[0]


def test_events_without_features_do_no_harm():
    made = children([{}, {}, {"a": None}], lambda i: {}, n=200)
    assert len(made) == 100
    assert {tuple(x.items()) for x in made} == {(), (("a", None),)}


def test_blas_is_left_alone(monkeypatch):
    monkeypatch.setattr(threads, "_blas_libraries", lambda: pytest.fail("BLAS was looked up"))
    rows = np.random.default_rng(0).normal(size=(700, 30)).tolist()
    rare = [dict(enumerate(row)) for row in rows]
    assert len(children(rare, lambda i: {}, n=200, buffer_size=700)) == 100
