"""The rows of each member of an ensemble, in little memory.

As plain positions, those of 100 over-sampled members would take 800 bytes for each row of X. The
gaps between sorted positions are small numbers, and compress to about a tenth.
"""

import zlib

import numpy as np


def packed(positions: np.ndarray) -> bytes:
    gaps = np.diff(np.sort(positions), prepend=0).astype(np.int32)
    return zlib.compress(gaps.tobytes(), level=1)


def unpacked(data: bytes) -> np.ndarray:
    """
    >>> unpacked(packed(np.array([7, 2, 7]))).tolist()
    [2, 7, 7]
    """
    return np.frombuffer(zlib.decompress(data), np.int32).cumsum()
