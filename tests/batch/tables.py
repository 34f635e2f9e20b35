"""Tables and samplers for the tests of this folder."""

from collections import Counter

import numpy as np

from streamsample import batch

RANDOM = [batch.RandomUnderSampler, batch.RandomOverSampler]
INTERPOLATORS = [batch.SMOTE, batch.BorderlineSMOTE, batch.ADASYN]
CLEANERS = [
    batch.TomekLinks,
    batch.EditedNearestNeighbours,
    batch.NeighbourhoodCleaningRule,
    batch.OneSidedSelection,
]
COMBINED = [batch.SMOTETomek, batch.SMOTEENN]
EXACT = [*RANDOM, *INTERPOLATORS, batch.NearMiss, batch.EvolutionaryUnderSampler]
SAMPLERS = [*EXACT, *CLEANERS, *COMBINED]


def seeded(sampler, **parameters):
    """A sampler with a fixed seed and a short search, if it takes those."""
    known = sampler().get_params()
    quick = {"random_state": 0, "n_generations": 2}
    return sampler(**{name: value for name, value in quick.items() if name in known} | parameters)


def make_table(*counts, features=3, gap=1.0, seed=0):
    """Gaussian classes of the given sizes, `gap` apart, in random order."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(len(counts)).repeat(counts))
    return rng.standard_normal((len(y), features)) + gap * y[:, None], y


def counts_of(y):
    return dict(Counter(np.asarray(y).tolist()))


def unlike_repeated_rows(model):
    """scikit-learn's checks that fail if rows are drawn at random, as they do for its forests."""
    if isinstance(model, batch.Resampled) and model.sampler is None:
        return {}
    names = (f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse"))
    return dict.fromkeys(names, "a row with weight 2 is drawn once, and its two copies apart")
