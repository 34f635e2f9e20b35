"""Bagged trees as scikit-learn's forest, for the tools that know a model by its class."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier


def as_random_forest(bagging: Any) -> RandomForestClassifier:
    """A fitted forest that shares the members of an ensemble."""
    trees = bagging.estimators_
    if getattr(type(trees[0]), "predict_proba", None) is not DecisionTreeClassifier.predict_proba:
        name = type(trees[0]).__name__
        raise TypeError(f"a random forest is made of plain trees, but the members are {name}")
    if not all(np.array_equal(tree.classes_, bagging.classes_) for tree in trees):
        raise ValueError("a random forest's trees need every class, but the sampler dropped one")
    forest = RandomForestClassifier(len(trees), n_jobs=bagging.n_jobs)
    shared = forest.get_params().keys() & trees[0].get_params().keys() - {"random_state"}
    forest.set_params(**{name: getattr(trees[0], name) for name in shared})
    forest.estimators_ = list(trees)
    forest.classes_ = bagging.classes_
    forest.n_classes_ = len(bagging.classes_)
    forest.n_outputs_ = 1
    forest.n_features_in_ = bagging.n_features_in_
    if hasattr(bagging, "feature_names_in_"):
        forest.feature_names_in_ = bagging.feature_names_in_
    return forest
