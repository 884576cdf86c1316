from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from file_support import brief, read, saved
from hypothesis import given
from hypothesis import strategies as st

from physiostream.adapters.errors import UserError


def read_times(folder, times, **options):
    text = "time;glucose mg/dL\n" + "".join(f"{time};99\n" for time in times)
    items = brief(read(saved(folder, text), subject="p", **{"timezone": "UTC"} | options))
    return [item if isinstance(item, str) else item[0] for item in items]


@pytest.mark.parametrize(
    "written",
    [
        "31/01/2026 21:05",
        "1/31/26 9:05 PM",
        "01-31-2026 09:05\N{NARROW NO-BREAK SPACE}p. m.",
        "31.01.2026, 21.05",
        "2026/1/31 21:05:00",
        "31-Jan-2026 22:05 +0100",
        "Sat, January 31, 2026 21:05 GMT",
        "31 janv. 2026 21h05",
        "2026年1月31日 午後9:05",
        "20260131T210500Z",
        "46053,878472",
        "46053 21:05",
        "1769893500",
        "1.7698935000e+12",
    ],
)
def test_ways_to_write_one_time(tmp_path, written):
    assert read_times(tmp_path, [written]) == ["2026-01-31T21:05:00Z"]


def test_noon_and_midnight_on_a_twelve_hour_clock(tmp_path):
    times = read_times(tmp_path, ["1/31/2026 12:05 AM", "1/31/2026 12:05 PM"])
    assert times == ["2026-01-31T00:05:00Z", "2026-01-31T12:05:00Z"]


def test_one_late_row_settles_the_date_order(tmp_path):
    assert read_times(tmp_path, ["01/02/2026"] * 1500 + ["13/02/2026"])[0] == "2026-02-01T00:00:00Z"


@pytest.mark.parametrize(
    ("times", "order", "cause"),
    [
        (["01/02/2026", "02/02/2026"], None, "--date-order"),
        (["13/02/2026", "02/14/2026"], None, "row 2 is day-first and row 3 is month-first"),
        (["01/02/2026", "13/02/2026"], "mdy", "row 3 is day-first"),
    ],
)
def test_the_date_order_is_never_guessed(tmp_path, times, order, cause):
    with pytest.raises(UserError, match=cause):
        read_times(tmp_path, times, date_order=order)


def test_the_date_order_can_be_given(tmp_path):
    assert read_times(tmp_path, ["01/02/2026"], date_order="mdy") == ["2026-01-02T00:00:00Z"]


@given(
    change=st.sampled_from(
        [
            ("Europe/Berlin", "2026-10-25T01:00Z"),
            ("America/New_York", "2026-11-01T06:00Z"),
            ("America/Santiago", "2026-04-05T03:00Z"),
            ("Europe/Berlin", "2026-03-29T01:00Z"),
        ]
    ),
    step=st.sampled_from([5, 15, 30, 60]),
    lag=st.integers(0, 59),
    newest_first=st.booleans(),
    form=st.sampled_from(["%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"]),
)
def test_local_times_across_a_change_of_clocks_give_back_their_instants(
    tmp_path_factory, change, step, lag, newest_first, form
):
    zone, middle = change[0], datetime.fromisoformat(change[1])
    instants = [middle + timedelta(minutes=lag + minutes) for minutes in range(-180, 180, step)]
    instants.sort(reverse=newest_first)
    written = [instant.astimezone(ZoneInfo(zone)).strftime(form) for instant in instants]
    order = "mdy" if form.startswith("%m") else "dmy"
    times = read_times(tmp_path_factory.mktemp("clock"), written, timezone=zone, date_order=order)
    assert [datetime.fromisoformat(time).astimezone(UTC) for time in times] == instants


def test_times_that_the_order_cannot_resolve_are_refused_alone(tmp_path):
    written = ["2026-03-29 02:30", "2026-10-25 01:30", "2026-10-25 02:30", "2026-10-25 03:30"]
    assert read_times(tmp_path, written, timezone="Europe/Berlin") == [
        "bad_time",
        "2026-10-24T23:30:00Z",
        "ambiguous_time",
        "2026-10-25T02:30:00Z",
    ]


def test_each_person_has_their_own_repeated_hour_and_it_resolves_a_lone_sample(tmp_path):
    rows = []
    for clock in ("01:40", "02:10", "02:40", "02:10", "02:40", "03:10"):
        rows += [f"{subject},2026-10-25 {clock},glucose,99,mg/dL" for subject in "ab"]
    rows.insert(8, "a,2026-10-25 02:20,hunger,50,mm")
    samples = read(saved(tmp_path, "\n".join(["subject,time,signal,value,unit", *rows])), timezone="Europe/Berlin")
    minutes = [(sample.time - samples[0].time) // 60_000 for sample in samples]
    assert minutes == [0, 0, 30, 30, 60, 60, 90, 90, 100, 120, 120, 150, 150]
