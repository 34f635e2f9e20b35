"""The audit sample: a random share of the unflagged events, which are reviewed like the alerts.

An alert is sure to be reviewed, and any other event has the chance `audit_rate`. So an audited
event stands for 1 / `audit_rate` alerts (Horvitz and Thompson 1952).
"""

from streamsample._utils.checks import check_number


def check_audit_rate(audit_rate: float) -> None:
    check_number(audit_rate, "audit_rate")
    if audit_rate > 1:
        raise ValueError(f"audit_rate is a share, such as 0.02, and at most 1, got {audit_rate!r}")


def is_drawn(key: int, audit_rate: float) -> bool:
    """By the hash of the id, so that a replica and a rerun draw alike.

    The join's `Admission` has the lower half of the bits.
    """
    return (key >> 32) % 2**32 < audit_rate * 2**32
