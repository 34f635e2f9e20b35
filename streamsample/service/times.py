"""An event's time, however it is written, as seconds since 1970."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from math import inf
from numbers import Real
from time import time as wall_clock
from typing import Any

import numpy as np
from dateutil import parser

from streamsample.service.errors import BadEvent

UNDATED = -inf
"""The time of a label that has none. It leaves the clock alone."""

CLOCK_SKEW = 86_400  # seconds that an event's time may lie ahead
SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2050
YEAR_1980 = 315_532_800  # earlier milliseconds could be digits such as 202401011200

_NUMBER = re.compile(r"(?!\d{8}$)\d+(\.\d*)?")  # eight digits are an ISO 8601 date
_YEAR_FIRST = re.compile(r"(?<![\d:/.+-])\d{4}([/. -]\d\d?[/. -]\d|\d{4})")
_MONTH_NAME = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
# dateutil reads UTC+3 as POSIX does, three hours behind. With an offset, the zone needs no name.
_NAMED_OFFSET = re.compile(
    r"(?:UTC|GMT|(:\d\d(?:[.,]\d+)?\s*(?:[AP]M\s*)?)(?![AP]M)[A-Z]{1,5})"
    r"\s*([+-])(\d\d?)(?::?(\d\d))?(?![\d/.-])(?:\s*\(.*\))?",
    re.IGNORECASE,
)
_DATE_DIGITS = re.compile(r"(19[7-9]\d|20\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


def seconds(time: Any) -> float:
    """Read a number, a date, a datetime or text. It is UTC unless it says otherwise.

    >>> {seconds(t) for t in (1709251200, 1709251200000, "2024-03-01", "2024/03/01", "1 Mar 2024")}
    {1709251200.0}
    """
    try:
        moment = _read(time)
    except (ValueError, OverflowError) as error:
        raise BadEvent(f"time {time!r:.80} cannot be read: {error!s:.200}") from None
    if not 0 <= moment <= wall_clock() + CLOCK_SKEW:
        raise BadEvent(f"time {time!r:.80} is not between 1970 and tomorrow")
    return moment


def check_not_a_date(moment: float) -> None:
    """Refuse seconds that could be the digits of a date, or a spreadsheet's number for a day."""
    first, last = SPREADSHEET_DAYS
    has_digits = 0 < moment < 1e8 and moment % 1 == 0 and _DATE_DIGITS.fullmatch(f"{moment:.0f}")
    if has_digits or first <= moment <= last:
        raise BadEvent(
            f"time {moment:.10g} could be a date or seconds since 1970; "
            "write a date as text, such as '2024-01-01'"
        )


def _read(time: Any) -> float:
    if isinstance(time, (float, int, Real)) and not isinstance(time, (bool, np.timedelta64)):
        return _from_number(float(time))
    if isinstance(time, str):
        time = time.strip()
        if _NUMBER.fullmatch(time):
            return _from_number(float(time))
        time = _from_text(time)
    elif isinstance(time, np.datetime64):
        time = time.astype("datetime64[us]").item()
    if not isinstance(time, date):
        raise ValueError("it is not a number, a date or text")
    if not isinstance(time, datetime):
        time = datetime(time.year, time.month, time.day)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _from_number(number: float) -> float:
    """Seconds, milliseconds, microseconds or nanoseconds: only one gives a time in our years."""
    moment = number
    while 1000 * YEAR_1980 <= moment < inf:
        moment /= 1000
    return moment


def _from_text(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text.replace("/", "-"))
    text = _NAMED_OFFSET.sub(lambda m: f"{m[1] or ''} {m[2]}{m[3]:0>2}:{m[4] or '00'}", text[:100])
    # The parser takes what a text leaves out from its default, so two defaults show a gap.
    readings = {
        parser.parse(text, default=default, tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    }
    if len(readings) > 1:
        raise ValueError("it needs a year, a month and a day")
    if not (_YEAR_FIRST.search(text) or _MONTH_NAME.search(text)):
        raise ValueError("day and month could be either way round; write the year first")
    return readings.pop()


def _zone(name: str | None, offset: int | None) -> timezone:
    if name and offset is None:
        raise ValueError(f"the zone {name} is ambiguous; give an offset such as -05:00")
    return timezone(timedelta(seconds=offset or 0))
