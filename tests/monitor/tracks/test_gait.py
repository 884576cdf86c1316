import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import START, run_track, shared_data

from physiostream.monitor.times import DAY, HOUR
from physiostream.monitor.track import Models
from physiostream.monitor.tracks import gait


def walk(strides, start=0):
    times = START + start + np.cumsum(strides) * 1000
    return [
        {"signal": "stride", "time": round(time), "value": float(stride), "unit": "s"}
        for time, stride in zip(times.tolist(), strides, strict=True)
    ]


def steady(count, sd=0.02, seed=0):
    return np.random.default_rng(seed).normal(1, sd, count)


def readings(records, **settings):
    (track,) = gait.build(gait.Settings(**settings), Models())
    return run_track(track, records)["gait_variability"]


@given(st.lists(st.sampled_from([1.0, 1.1, 9.0]) | st.floats(0.5, 4), min_size=1, max_size=60))
def test_matches_numpy_over_a_window_bounded_by_count_and_age(strides):
    records = walk(strides)
    for end, reading in enumerate(readings(records, window_strides=10, window_age="25 s", fewest_strides=5), 1):
        since = records[end - 1]["time"] - 25_000
        window = np.array([one["value"] for one in records[:end] if one["value"] <= 4 and one["time"] >= since][-10:])
        assert (reading["strides"], reading["quality"] == "ok") == (len(window), len(window) >= 5)
        if len(window) < 3:
            assert reading["value"] is None
        else:
            middle = np.median(window)
            assert reading["value"] == pytest.approx(np.median(abs(window - middle)) / middle, abs=1e-4)


def test_turns_and_pauses_do_not_dominate():
    interrupted = steady(120)
    interrupted[::20], interrupted[5::20] = 1.8, 30
    assert readings(walk(interrupted))[-1]["value"] == pytest.approx(0.6745 * 0.02, rel=0.25)


def test_decline_takes_two_bad_days_however_many_walks_they_hold():
    sds = [0.02] * 8 + [0.06, 0.02, 0.06, 0.06]
    walks = [walk(steady(120, sd, day), day * DAY + hour * HOUR) for day, sd in enumerate(sds) for hour in (0, 4, 8)]
    found = readings([record for one in walks for record in one])
    assert [one["decline"] for one in found[359::360]] == [None] * 5 + [False] * 6 + [True]
    assert found[-1]["baseline"] == pytest.approx(0.6745 * 0.02, rel=0.15)


def test_equal_strides_give_a_finite_baseline():
    last = readings([record for day in range(7) for record in walk([1.0] * 70, day * DAY)])[-1]
    assert (last["value"], last["baseline"], last["decline"]) == (0, 0.005, False)


def test_a_window_that_could_never_warm_up_is_refused():
    with pytest.raises(ValueError, match="more than window_strides"):
        gait.Settings(window_strides=20)


def test_real_strides_separate_huntington_disease_from_controls():
    walks = pd.read_csv(shared_data("huntington/gait_strides.csv")).groupby("subject").stride_l_s
    last = walks.apply(lambda strides: readings(walk(strides.tolist()))[-1]["value"])
    ill, controls = last.filter(like="hunt").to_numpy(), last.filter(like="control").to_numpy()
    assert (len(ill), len(controls)) == (20, 16)
    assert np.mean(ill[:, None] > controls) >= 0.92
