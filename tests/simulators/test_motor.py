from collections import Counter

import numpy as np
import pytest
from support import START, run_track

from physiostream.monitor.times import DAY
from physiostream.monitor.track import Models
from physiostream.monitor.tracks import gait, taps
from physiostream.simulators import motor

(TAPS,), (GAIT,) = taps.build(taps.Settings(), Models()), gait.build(gait.Settings(), Models())


@pytest.mark.parametrize("days", [0.01, 2.05])
def test_a_feed_is_seeded_ordered_and_within_its_days(days):
    records = motor.feed(np.random.default_rng(1), 0, START, days)
    times = [record["time"] for record in records]
    assert records == motor.feed(np.random.default_rng(1), 0, START, days)
    assert times == sorted(set(times))
    assert all(START <= time < START + days * DAY for time in times)


@pytest.mark.parametrize(("severity", "stage"), list(enumerate(["healthy", "early", "average", "late", "advanced"])))
def test_each_severity_mostly_gets_its_stage(severity, stage):
    found = run_track(TAPS, motor.taps(np.random.default_rng(2), motor.Person(severity), START, 40))["tap_stage"]
    assert Counter(one["stage"] for one in found[29::30]).most_common(1)[0][0] == stage


@pytest.mark.parametrize("track", [TAPS, GAIT])
def test_every_third_person_declines_within_a_fortnight(track):
    feeds = [motor.feed(np.random.default_rng(index), index, START, 14) for index in range(6)]
    declined = [run_track(track, feed)[track.readings[0].name][-1]["decline"] for feed in feeds]
    assert declined == [True, False, False] * 2
