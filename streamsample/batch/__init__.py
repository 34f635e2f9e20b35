"""Resampling for tables, with imbalanced-learn's ``fit_resample`` interface."""

from streamsample.batch.adaptive import ADASYN, BorderlineSMOTE
from streamsample.batch.classifiers import Resampled, ResampledBagging, ResampledBoosting
from streamsample.batch.cleaning import EditedNearestNeighbours, TomekLinks
from streamsample.batch.combined import SMOTEENN, SMOTETomek
from streamsample.batch.evolutionary import EvolutionaryUnderSampler
from streamsample.batch.nearmiss import NearMiss
from streamsample.batch.random import RandomOverSampler, RandomUnderSampler
from streamsample.batch.search import ResamplingSearchCV
from streamsample.batch.selection import NeighbourhoodCleaningRule, OneSidedSelection
from streamsample.batch.smote import SMOTE
from streamsample.batch.warnings import ResamplingWarning

__all__ = [
    "ADASYN",
    "SMOTE",
    "SMOTEENN",
    "BorderlineSMOTE",
    "EditedNearestNeighbours",
    "EvolutionaryUnderSampler",
    "NearMiss",
    "NeighbourhoodCleaningRule",
    "OneSidedSelection",
    "RandomOverSampler",
    "RandomUnderSampler",
    "Resampled",
    "ResampledBagging",
    "ResampledBoosting",
    "ResamplingSearchCV",
    "ResamplingWarning",
    "SMOTETomek",
    "TomekLinks",
]
