"""Times are whole milliseconds since 1970, in UTC. This module converts them and finds local days."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from msgspec import to_builtins

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
BEGINNING = 0
END = 2**53
"""Bounds for "all of time". Every time between them is exact as a float."""

_QUARTER_HOUR = 15 * MINUTE  # every zone's midnight is a multiple of it
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|min|h|d)")
_DURATION_UNITS = {"s": SECOND, "min": MINUTE, "h": HOUR, "d": DAY}


def to_datetime(time: float) -> datetime:
    """Return a time as a datetime in UTC."""
    return datetime.fromtimestamp(round(time) / SECOND, UTC)


def from_datetime(moment: datetime) -> int:
    """Return an aware datetime as a time."""
    return round(moment.timestamp() * SECOND)


def stamp(time: float) -> str:
    """Return a time as RFC 3339 text.

    >>> stamp(1_798_880_400_000)
    '2027-01-02T09:00:00Z'
    """
    text: str = to_builtins(to_datetime(time))
    return text


def describe_duration(duration_ms: float) -> str:
    """Return a duration in words, to the nearest minute.

    >>> describe_duration(3_900_000), describe_duration(7_200_000), describe_duration(600_000)
    ('1 h 5 min', '2 h', '10 min')
    """
    hours, minutes = divmod(round(duration_ms / MINUTE), 60)
    return " ".join([f"{hours} h"] * bool(hours) + [f"{minutes} min"] * bool(minutes or not hours))


def parse_duration(text: str) -> int:
    """Return the milliseconds in a duration from the config, or raise `ValueError`.

    >>> parse_duration("1.5 min")
    90000
    """
    found = _DURATION.fullmatch(str(text).strip())
    if found is None:
        raise ValueError(f'{text!r} is not a duration; write it like "30 s", "15 min", "2 h" or "7 d"')
    return round(float(found[1]) * _DURATION_UNITS[found[2]])


def local_day(zone: str, time: float) -> tuple[int, int]:
    """Return the midnights on either side of `time`, in a zone whose IANA name has been checked.

    >>> start, end = local_day("Europe/Paris", 1_774_785_600_000)  # the clocks go forward
    >>> (end - start) / 3_600_000
    23.0
    """
    return _local_day(zone, int(time // _QUARTER_HOUR))


@lru_cache(maxsize=4096)
def _local_day(zone: str, quarter: int) -> tuple[int, int]:
    local = to_datetime(quarter * _QUARTER_HOUR).astimezone(ZoneInfo(zone))
    midnight = local.replace(hour=0, minute=0, fold=0)
    return from_datetime(midnight), from_datetime(midnight + timedelta(days=1))
