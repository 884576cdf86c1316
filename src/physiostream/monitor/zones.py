"""Local time. A zone is an IANA name that has been checked, such as a profile's."""

from datetime import timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from physiostream.monitor.times import MINUTE, from_datetime, to_datetime

_QUARTER_HOUR = 15 * MINUTE  # every zone's midnight is a multiple of it


def local_day(zone: str, time: float) -> tuple[int, int]:
    """The midnights on either side of `time`.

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
