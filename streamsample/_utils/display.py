"""Showing results, as text tables or on axes."""

from collections.abc import Sequence
from typing import Any

from streamsample._utils.extras import require


def align(rows: Sequence[Sequence[str]]) -> str:
    """Rows as lines, the first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = (
        [name.ljust(first), *map(str.rjust, cells, widths, strict=True)] for name, *cells in rows
    )
    return "\n".join("  ".join(line).rstrip() for line in lines)


def axes(ax: Any) -> Any:
    """The matplotlib axes given, or those of a new figure."""
    return ax or require("matplotlib.pyplot", extra="plot").subplots(layout="constrained")[1]
