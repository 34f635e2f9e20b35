"""The value of a synthetic row, `fraction` of the way from its source to its partner.

One fraction in [0, 1) serves the whole row. Each rule takes plain numbers, for streams, or
numpy arrays, for tables.
"""

from typing import Any


def between(source: Any, partner: Any, fraction: Any) -> Any:
    """A float on the segment between two parents. Equal parents give exactly their value.

    An array of partners is overwritten with the result, so that nothing is allocated.

    >>> between(10.0, 20.0, 0.25)
    12.5
    """
    partner -= source
    partner *= fraction
    partner += source
    return partner


def whole_between(source: Any, partner: Any, fraction: Any) -> Any:
    """A whole number between two parents, both included.

    A uniform fraction makes each one equally likely, where truncating `between` would favour
    the lower. Parents 0 and 1 switch where `takes_partner` does, so one-hot groups stay valid.

    >>> [whole_between(12, 10, fraction) for fraction in (0.1, 0.5, 0.9)]
    [12, 11, 10]
    """
    sign = 1 - 2 * (partner < source)
    dtype = getattr(source, "dtype", None)
    if dtype is not None:
        # Arithmetic modulo 2**64 holds the gap between any two integers of one numpy type.
        source = source.astype("u8")
        partner = partner.astype("u8")
        sign = sign.astype("u8")
    steps = fraction * ((partner - source) * sign + 1.0)
    if dtype is None:
        return source + sign * int(steps)
    return (source + sign * steps.astype("u8")).astype(dtype)


def takes_partner(fraction: Any) -> Any:
    """Whether the partner is the nearer parent.

    The nearer parent gives every value that cannot be blended: a category, a boolean, a text,
    or a number that either parent lacks. They all come from one real row, so they fit together.

    >>> takes_partner(0.2), takes_partner(0.7)
    (False, True)
    """
    return fraction >= 0.5
