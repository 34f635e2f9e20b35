"""Jobs on whichever of joblib's backends the user has chosen."""

from typing import Any

from sklearn.utils.parallel import Parallel


def in_parallel(n_jobs: int | None, **options: Any) -> Parallel:
    """It yields results as they come, so that few are held, if the backend can do that."""
    try:
        return Parallel(n_jobs, return_as="generator", **options)
    except ValueError:
        return Parallel(n_jobs, **options)
