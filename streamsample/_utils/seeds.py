"""Random numbers for the stream samplers."""

import random
from numbers import Integral


def seeded_random(seed: int | None, purpose: str) -> random.Random:
    """Python's own generator, which is the quickest for one number at a time.

    Each purpose gets other numbers from one seed. Else our coins would repeat each other, or
    those with which a user has made up the labels.
    """
    if seed is not None and not isinstance(seed, Integral):
        raise TypeError(f"seed must be a whole number or None, got {seed!r:.80}")
    return random.Random(None if seed is None else f"{purpose} {int(seed)}")
