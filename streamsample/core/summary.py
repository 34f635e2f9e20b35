"""A sampler's mix as a table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

from streamsample._utils.display import align
from streamsample.core.labels import Label

MOST_ROWS = 20


def mix_table(
    seen: Counter[Label],
    desired: Mapping[Label, float],
    kept: Counter[Label],
    absent: Collection[Label],
    shortfall: Mapping[Label, int],
) -> str:
    """The seen, desired and kept shares side by side, a row for each class."""
    labels = list({**desired, **seen})
    n_seen = seen.total() or 1
    n_kept = kept.total() or 1
    rows = [["class", "seen %", "desired %", "kept %", "seen", "kept", ""]]
    for label in labels[:MOST_ROWS]:
        shares = seen[label] / n_seen, desired.get(label, 0), kept[label] / n_kept
        note = f"{shortfall[label]:,} short" if label in shortfall else ""
        counts = f"{seen[label]:,}", f"{kept[label]:,}", "absent" if label in absent else note
        rows.append([repr(label), *(f"{share:.2%}" for share in shares), *counts])
    more = f"\nand {len(labels) - MOST_ROWS:,} more classes" if len(labels) > MOST_ROWS else ""
    return align(rows) + more
