"""Random numbers for the stream samplers."""

import multiprocessing
import os
import random
from numbers import Integral
from typing import Protocol
from weakref import WeakSet


class Unseeded(Protocol):
    def reseed(self) -> None: ...


_unseeded: WeakSet[Unseeded] = WeakSet()


def seeded_random(seed: int | None, purpose: str) -> random.Random:
    """Python's own generator, which is the quickest for one number at a time.

    Each purpose gets other numbers from one seed. Else our coins would repeat each other, or
    those with which a user has made up the labels.
    """
    if seed is not None and not isinstance(seed, Integral):
        raise TypeError(f"seed must be a whole number or None, got {seed!r:.80}")
    return random.Random(None if seed is None else f"{purpose} {int(seed)}")


def reseed_in_workers(owner: Unseeded) -> None:
    """Give `owner` new random numbers if it is now in a worker process, and after each fork.

    Otherwise all its copies would toss the same coins, as in each epoch of a data loader.
    """
    _unseeded.add(owner)
    # A worker has its name before it unpickles its arguments, but no `parent_process` yet.
    if multiprocessing.current_process().name != "MainProcess":
        owner.reseed()


def _reseed_all() -> None:
    for owner in _unseeded:
        owner.reseed()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed_all)
