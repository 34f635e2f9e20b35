"""New rows between given rows and their neighbours."""

import numpy as np

from streamsample.batch.plan import Plan
from streamsample.batch.warnings import warn
from streamsample.core.labels import Label


def children(
    n_rows: int,
    rows: np.ndarray,
    partners: np.ndarray,
    repeats: np.ndarray,
    rng: np.random.Generator,
) -> Plan:
    """New rows: ``repeats[i]`` of them from ``rows[i]``, each towards any of ``partners[i]``."""
    k = partners.shape[1]
    choice = np.arange(0, partners.size, k).repeat(repeats)
    choice += (rng.random(len(choice), np.float32) * k).astype(np.int32)  # `integers` is slower
    # Fractions of 24 bits stay below 1 in every float type, so no value passes its partner.
    fraction = rng.random(len(choice), np.float32)
    source = rows.astype(np.int32).repeat(repeats)
    return Plan(n_rows, None, source, partners.ravel().take(choice), fraction)


def warn_if_few(label: Label, count: int, k: int) -> None:
    """Say what becomes of a class whose `count` rows cannot each have `k` neighbours."""
    if count <= k:
        rows = "1 row" if count == 1 else f"{count} rows"
        instead = "copies of it" if count == 1 else f"made with {count - 1}"
        warn(f"class {label!r} has {rows}, too few for {k} neighbours: new rows are {instead}")
