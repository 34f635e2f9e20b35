"""Running the study's jobs, each saved as it ends so that a stopped run can go on."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from benchmarks.study.pools import load
from benchmarks.study.protocols import CLASSIFIERS, inner_scores, outer_scores

STAGES = {"outer": outer_scores, "inner": inner_scores}


class Job(NamedTuple):
    stage: str
    pool: str
    name: str
    classifier: str

    def path(self, folder):
        return folder / self.pool / f"{self.name}.{self.classifier}.{self.stage}.npz"


def list_jobs(sets):
    """The jobs for the names of each pool's sets. Only the real pool is nested."""
    stages = [("outer", pool) for pool in sets] + [("inner", "real")]
    return [
        Job(stage, pool, name, classifier)
        for stage, pool in stages
        for name in sets[pool]
        for classifier in CLASSIFIERS
    ]


def run_missing(jobs, folder, n_jobs):
    """Run the jobs that have no result in `folder`."""
    missing = [job for job in jobs if not job.path(folder).exists()]
    done = Parallel(n_jobs, return_as="generator_unordered")(
        delayed(run)(job, folder) for job in missing
    )
    for _ in tqdm(done, "Study", len(jobs), initial=len(jobs) - len(missing), unit="job"):
        pass


def run(job, folder):
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        arrays = STAGES[job.stage](job.classifier, *load(job.pool, job.name))
    path = job.path(folder)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez(file, **arrays)
    partial.replace(path)


def read_results(jobs, folder):
    """The saved arrays, as ``results[pool, classifier][name]``."""
    results = {}
    for job in jobs:
        with np.load(job.path(folder)) as arrays:
            results.setdefault((job.pool, job.classifier), {}).setdefault(job.name, {}).update(
                arrays
            )
    return results
