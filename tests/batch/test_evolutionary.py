import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import gmean

from streamsample.batch import EvolutionaryUnderSampler, RandomUnderSampler
from streamsample.batch.evolution import Fitness
from tests.batch.tables import counts_of, make_table

pytestmark = pytest.mark.usefixtures("two_threads")


def leave_one_out(X, y, kept):
    """The geometric mean of the recalls, by brute force."""
    distances = cdist(X, X[kept])
    distances[kept, np.arange(len(kept))] = np.inf
    is_right = y[kept][distances.argmin(axis=1)] == y
    return gmean([is_right[y == label].mean() for label in np.unique(y)])


@pytest.mark.slow
@given(st.integers(0, 1_000), st.sampled_from([(30, 6), (25, 12, 5)]))
def test_the_fitness_is_that_of_the_nearest_neighbour_rule(seed, counts):
    (X, y), rng = make_table(*counts, seed=seed), np.random.default_rng(seed)
    always = y == y.max()
    near = cdist(X, X).argsort()[:, 1:].T
    choices = np.array([rng.choice(np.flatnonzero(~always), 9, replace=False) for _ in range(50)])
    found = Fitness(near, y, always, judged=np.ones(len(y), bool))(choices)
    kept = [np.append(choice, np.flatnonzero(always)) for choice in choices]
    assert found == pytest.approx([leave_one_out(X, y, rows) for rows in kept])


@pytest.mark.slow
@pytest.mark.parametrize("counts", [(300, 30), (200, 90, 25)])
def test_evolution_beats_as_many_random_choices_as_it_could_have_scored(counts):
    X, y = make_table(*counts)
    sampler = EvolutionaryUnderSampler(n_generations=20, random_state=0).fit(X, y)
    kept = sampler.sample_indices_
    assert len(set(kept)) == len(kept) and set(counts_of(y[kept]).values()) == {counts[-1]}
    at_random = [RandomUnderSampler(random_state=seed).fit(X, y) for seed in range(1_050)]
    best = max(leave_one_out(X, y, each.sample_indices_) for each in at_random)
    assert leave_one_out(X, y, kept) > best


def test_a_search_that_has_settled_starts_again_and_keeps_its_best():
    X, y = make_table(25, 5, gap=0.3)
    short, long = (
        EvolutionaryUnderSampler(n_generations=n, random_state=0).fit(X, y) for n in (3, 150)
    )
    assert len(set(long.sample_indices_)) == 10
    assert leave_one_out(X, y, long.sample_indices_) > leave_one_out(X, y, short.sample_indices_)


def test_a_class_may_be_dropped():
    X, y = make_table(60, 30, 10)
    sampler = EvolutionaryUnderSampler(desired_dist={0: 1, 1: 0, 2: 1}, n_generations=2)
    assert counts_of(sampler.fit_resample(X, y)[1]) == {0: 10, 2: 10}


def test_a_table_past_the_limit_is_refused():
    with pytest.raises(ValueError, match=r"20,100 rows.* 1 in 200\.0.* limit of 1,000,000"):
        EvolutionaryUnderSampler().fit(*make_table(20_000, 100))
