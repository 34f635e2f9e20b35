"""Random numbers for the stream samplers."""

from __future__ import annotations

import random
from numbers import Integral


def generator(seed: int | None) -> random.Random:
    """Python's own generator, which is the quickest for one number at a time."""
    if seed is not None and not isinstance(seed, Integral):
        raise TypeError(f"seed must be a whole number or None, got {seed!r:.80}")
    return random.Random(None if seed is None else int(seed))
