"""Scoring fold by fold, and dropping the candidates that fall behind.

An *entry* is a candidate with one setting of the estimator. Of n entries, only the best

    3 n / k^2

go on after k folds: three in four after two, a third after three, an eighth after five. That takes
0.42 of the fits of ten full folds, and on the KEEL sets it costs no average precision that can be
measured. Two thirds of that allowance cost about 0.005.
"""

import math
from collections.abc import Sequence
from itertools import groupby, product
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from streamsample.batch.jobs import in_parallel
from streamsample.batch.search.candidates import Candidate
from streamsample.batch.search.results import ranking
from streamsample.batch.search.scoring import FoldScorer
from streamsample.batch.search.trials import Trial

ALLOWANCE = 3
FINALISTS = 2


class Race:
    """`trials[entry][fold]` and `scores[entry, fold]` fill in as it runs."""

    def __init__(self, scorer: FoldScorer, candidates: Sequence[Candidate], racing: Any) -> None:
        if racing not in (True, False, "auto"):
            raise ValueError(f"racing must be True, False or 'auto', got {racing!r}")
        self._scorer = scorer
        self._racing = racing
        self._entries = list(product(candidates, range(len(scorer.trainer.models))))
        self._running = list(range(len(self._entries)))
        self.trials: list[dict[int, Trial]] = [{} for _ in self._entries]
        self.scores = np.full((len(self._entries), len(scorer.folds)), np.nan)

    def run(self, n_jobs: int | None, progress: bool | None) -> None:
        # In a time series, the folds with the longest past say most about the final model.
        sizes = np.array([len(fold.training) for fold in self._scorer.folds])
        waiting = np.argsort(-(sizes / sizes.max()).round(1), kind="stable").tolist()
        done: list[int] = []
        hidden = None if progress is None else not progress
        with (
            tqdm(desc="Searching", total=self.scores.size, unit="fit", disable=hidden) as bar,
            in_parallel(n_jobs, batch_size=1, pre_dispatch="all") as parallel,
        ):
            while waiting:
                is_open = self._may_drop() and len(self._running) > FINALISTS + 1
                count = (1 if done else 2) if is_open else len(waiting)
                self._train(waiting[:count], parallel, bar)
                done += waiting[:count]
                waiting = waiting[count:]
                if waiting and self._may_drop():
                    self._drop(done)
                    bar.total = bar.n + len(self._running) * len(waiting)
        self._score(self._running)

    def _may_drop(self) -> bool:
        if self._racing != "auto":
            return bool(self._racing)
        return not any("predict" in t.asked for row in self.trials for t in row.values())

    def _train(self, folds: list[int], parallel: Parallel, bar: tqdm) -> None:
        # A job holds all the multipliers of a method, so that they share their neighbours.
        by_method = groupby(self._running, lambda entry: self._entries[entry][0].method)
        jobs = list(product(folds, [list(group) for _, group in by_method]))
        run = delayed(self._scorer.trainer.run)
        results = parallel(
            run(self._scorer.folds[fold], [self._entries[entry] for entry in entries])
            for fold, entries in jobs
        )
        for (fold, entries), trials in zip(jobs, results, strict=True):
            for entry, trial in zip(entries, trials, strict=True):
                self.trials[entry][fold] = trial
            bar.update(len(trials))

    def _score(self, entries: list[int]) -> None:
        for entry in entries:
            self.scores[entry] = self._scorer.scores(self.trials[entry])

    def _drop(self, folds: list[int]) -> None:
        """The best entry with no resampling always stays: it is what the others are judged by."""
        running = self._running
        places = max(math.ceil(ALLOWANCE * len(self._entries) / len(folds) ** 2), FINALISTS)
        if len(running) <= places:
            return
        self._score(running)
        candidates = [self._entries[entry][0] for entry in running]
        multipliers = np.array([candidate.multiplier for candidate in candidates])
        order = ranking(self.scores[np.ix_(running, folds)].mean(axis=1), multipliers).tolist()
        baseline = [place for place in order if candidates[place].sampler is None][:1]
        self._running = sorted({running[place] for place in order[:places] + baseline})
