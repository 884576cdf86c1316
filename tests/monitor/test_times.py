from datetime import datetime

import pytest

from physiostream.monitor.times import from_datetime, local_day, stamp


@pytest.mark.parametrize(
    ("zone", "moment", "start", "end"),
    [
        ("UTC", "2026-01-01T00:00Z", "2026-01-01T00:00", "2026-01-02T00:00"),
        ("Asia/Kathmandu", "2026-01-01T18:14:59Z", "2025-12-31T18:15", "2026-01-01T18:15"),
        ("Europe/Paris", "2026-10-25T01:30Z", "2026-10-24T22:00", "2026-10-25T23:00"),
        ("America/Santiago", "2026-09-06T12:00Z", "2026-09-06T04:00", "2026-09-07T03:00"),  # no midnight
        ("America/Santiago", "2026-04-05T03:30Z", "2026-04-04T03:00", "2026-04-05T04:00"),  # 23:30, twice
    ],
)
def test_days_follow_the_local_clock(zone, moment, start, end):
    day = local_day(zone, from_datetime(datetime.fromisoformat(moment)))
    assert tuple(map(stamp, day)) == (f"{start}:00Z", f"{end}:00Z")
