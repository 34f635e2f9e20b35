"""Sharing numpy work among the cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_UNTHREADED = 0
_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)
_cores = threading.Lock()  # BLAS's thread count belongs to the process: one caller sets it


@contextmanager
def thread_limit(n_jobs: int | None) -> Iterator[None]:
    """Use at most `n_jobs` threads inside the block: -1 is all, -2 all but one, and so on."""
    token = _n_jobs.set(_n_jobs.get() if n_jobs is None else n_jobs)
    try:
        yield
    finally:
        _n_jobs.reset(token)


@contextmanager
def unthreaded() -> Iterator[None]:
    """Start no threads inside the block, and leave BLAS, which the whole process shares, alone."""
    with thread_limit(_UNTHREADED):
        yield


def run_jobs[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], *, threaded: bool
) -> list[Result]:
    """Each job's result, in order.

    Takes as many threads as BLAS may, so it obeys ``threadpool_limits`` and joblib's workers,
    and holds BLAS to one thread meanwhile.
    """
    if not threaded or _n_jobs.get() == _UNTHREADED or not _cores.acquire(blocking=False):
        return [work(job) for job in jobs]
    allowed: dict[Any, int] = {}
    try:
        for blas in _blas_libraries():
            allowed[blas] = blas.get_num_threads()
            blas.set_num_threads(1)
        most = min(allowed.values(), default=0) or os.cpu_count() or 1  # Apple's BLAS is not listed
        n_jobs = _n_jobs.get() or -1
        threads = min(most + 1 + n_jobs if n_jobs < 0 else n_jobs, most, len(jobs))
        return _share(work, jobs, threads) if threads > 1 else [work(job) for job in jobs]
    finally:
        for blas, count in allowed.items():
            blas.set_num_threads(count)
        _cores.release()


def spans(length: int, step: int) -> list[slice]:
    """Slices of about `step` that cover `length`.

    >>> spans(5, 3)
    [slice(0, 3, None), slice(3, 5, None)]
    """
    step = max(step, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _share[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], threads: int
) -> list[Result]:
    """The caller works too. With the pool's own `map`, over-sampling takes a tenth longer."""
    results: list[Any] = [None] * len(jobs)
    waiting = list(enumerate(jobs))[::-1]

    def drain() -> None:
        try:
            while True:
                try:
                    place, job = waiting.pop()
                except IndexError:
                    return
                results[place] = work(job)
        finally:
            waiting.clear()  # an error or Ctrl-C stops the other threads too

    helpers = [_pool(os.getpid()).submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Starting threads takes longer than a small job. A forked process needs its own."""
    return ThreadPoolExecutor(thread_name_prefix="streamsample")


@cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers
