"""Timing, peak memory and tables for every suite."""

import gc
import time
import tracemalloc
from collections.abc import Callable, Iterable, Sequence


def best_times(*jobs: Callable[[], object], budget: float = 1.0, rounds: int = 3) -> list[float]:
    """Each job's best time in seconds. Jobs take turns, so that noise hits all alike.

    Runs until both `rounds` and `budget` seconds are spent, or ten budgets whatever the rounds.
    """
    best = [float("inf")] * len(jobs)
    gc.collect()
    began, done = time.perf_counter(), 0
    while True:
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[index] = min(best[index], time.perf_counter() - start)
        done += 1
        spent = time.perf_counter() - began
        if spent >= 10 * budget or (done >= rounds and spent >= budget):
            return best


def peak_bytes(job: Callable[[], object]) -> int:
    """The most memory that Python and numpy held for `job` at one time."""
    gc.collect()
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
