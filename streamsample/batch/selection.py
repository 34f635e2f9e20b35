"""Cleaning in two steps, around the smallest class."""

from typing import Any

import numpy as np

from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.batch.classes import RowClasses
from streamsample.batch.cleaning import Cleaner, in_tomek_link
from streamsample.batch.draws import subset
from streamsample.core.labels import Label
from streamsample.neighbors.points import Points, distances_to
from streamsample.neighbors.search import nearest, neighbours


@stored_as("batch.neighbourhood_cleaning_rule")
class NeighbourhoodCleaningRule(Cleaner):
    """Drop rows that their neighbours outvote, and those that outvote a row of the smallest class.

    The method of Laurikkala (2001). As in imbalanced-learn, a row of the smallest class has a
    vote of its own, in place of its farthest neighbour's.

    Parameters
    ----------
    n_neighbors : int
        How many rows vote.
    threshold_cleaning : float
        The second step only drops rows of classes larger than this times the smallest.
    sampling_strategy : str, list or callable
        The classes that may lose rows. By default, all but the smallest.
    categorical_features : list of names, positions or booleans, optional
        Columns that are categories although their dtype is numeric.
    n_jobs : int, optional
        At most this many threads. By default, as many as BLAS uses.

    Examples
    --------
    >>> X = [[0.0], [1.0], [2.1], [3.3], [20.0], [20.4], [21.0], [22.0]]
    >>> NeighbourhoodCleaningRule().fit_resample(X, [0, 0, 0, 0, 1, 0, 1, 1])[1]
    [0, 0, 0, 0, 1, 1, 1]
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 3,
        threshold_cleaning: float = 0.5,
        sampling_strategy: Any = "auto",
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.threshold_cleaning = threshold_cleaning
        self.sampling_strategy = sampling_strategy
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_number(self.n_neighbors, "n_neighbors", whole=True)
        check_number(self.threshold_cleaning, "threshold_cleaning", at_least=0)

    def _unwanted(
        self, points: Points, classes: RowClasses, labels: list[Label], rng: np.random.Generator
    ) -> np.ndarray:
        near = neighbours(points, self.n_neighbors)
        unwanted = classes.vote(near) != classes.codes

        rare = classes.rows(classes.smallest)
        voters = near[rare]
        farthest = distances_to(points, points[rare], voters).argmax(axis=1)
        if self.n_neighbors < len(points):
            voters[np.arange(len(rare)), farthest] = rare
        else:
            voters = np.column_stack([voters, rare])
        is_outvoted = classes.vote(voters) != classes.codes[rare]
        outvoted = rare[is_outvoted]
        around = near[outvoted].ravel()
        least = self.threshold_cleaning * len(rare)
        large = classes.among([label for label in labels if classes.counts[label] > least])
        unwanted[around] |= large[around]
        return unwanted


@stored_as("batch.one_sided_selection")
class OneSidedSelection(Cleaner):
    """Drop rows that are far from the smallest class, then those in Tomek links.

    The method of Kubat and Matwin (1997). Of each class it keeps a few random seeds, and the rows
    that the seeds and the smallest class together would misclassify.

    Parameters
    ----------
    n_neighbors : int, optional
        How many nearest rows classify a row. By default, one.
    n_seeds_S : int
        Seeds for each class.
    random_state : int, Generator or RandomState, optional
        The seed of the draw.
    sampling_strategy : str, list or callable
        The classes that may lose rows. By default, all but the smallest.
    categorical_features : list of names, positions or booleans, optional
        Columns that are categories although their dtype is numeric.
    n_jobs : int, optional
        At most this many threads. By default, as many as BLAS uses.

    Examples
    --------
    >>> X = [[0.0], [0.1], [0.2], [0.3], [9.0], [9.5]]
    >>> OneSidedSelection(random_state=0).fit_resample(X, [0, 0, 0, 0, 1, 1])[1]
    [0, 1, 1]
    """

    def __init__(
        self,
        *,
        n_neighbors: int | None = None,
        n_seeds_S: int = 1,
        sampling_strategy: Any = "auto",
        categorical_features: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_seeds_S = n_seeds_S
        self.sampling_strategy = sampling_strategy
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        if self.n_neighbors is not None:
            check_number(self.n_neighbors, "n_neighbors", whole=True)
        check_number(self.n_seeds_S, "n_seeds_S", whole=True)

    def _unwanted(
        self, points: Points, classes: RowClasses, labels: list[Label], rng: np.random.Generator
    ) -> np.ndarray:
        unwanted = np.zeros(len(points), bool)
        for label in labels:
            if label == classes.smallest:
                continue
            members = classes.mask(label)
            seeds = subset(rng, members, min(self.n_seeds_S, classes.counts[label]))
            known = (seeds | classes.mask(classes.smallest)).nonzero()[0]
            rest = (members & ~seeds).nonzero()[0]
            near = nearest(points[known], points[rest], self.n_neighbors or 1)
            unwanted[rest] = classes.vote(known[near]) == classes.code_of[label]
        left = (~unwanted).nonzero()[0]
        unwanted[left] = in_tomek_link(points[left], classes.taking(left))
        return unwanted
