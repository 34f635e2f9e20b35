"""The three classifiers and the search, each built from a sampler and an estimator."""

import pytest

from streamsample.batch import Resampled, ResampledBagging, ResampledBoosting, ResamplingSearchCV


def resampled(sampler, estimator):
    return Resampled(sampler, estimator)


def bagging(sampler, estimator):
    return ResampledBagging(sampler, estimator, n_estimators=3, random_state=0)


def boosting(sampler, estimator):
    return ResampledBoosting(sampler, estimator, n_estimators=3, random_state=0)


def search(sampler, estimator):
    options = {"multipliers": ["balance"], "cv": 2, "scoring": "balanced_accuracy"}
    return ResamplingSearchCV(estimator, methods=[sampler], random_state=0, **options)


each_kind = pytest.mark.parametrize("kind", [resampled, bagging, boosting, search])


def members(model):
    if hasattr(model, "estimators_"):
        return model.estimators_
    return [model.estimator_ if hasattr(model, "estimator_") else model.best_estimator_]
