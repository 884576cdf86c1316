import subprocess
import sys

import numpy as np
import pytest
from support import START, run_track

from physiostream.estimators.models import shipped_model
from physiostream.estimators.motor.tapping import TapScorer
from physiostream.monitor.times import DAY, HOUR
from physiostream.monitor.track import Models
from physiostream.monitor.tracks import taps
from physiostream.simulators import motor

ROUND = (2, 2, 3, 3, 3, 5, 5, 5, 5, 5)


def tap(time, circles=2, miss=5.0, **more):
    coordinates = {"x": 100, "y": 200, "xt": 100 + 0.6 * miss, "yt": 200 - 0.8 * miss}
    return {"signal": "tap", "time": START + time, "circles": circles, "rt": 0.7, **coordinates, **more}


def sitting(time, miss=5.0, modes=ROUND):
    return [tap(time + 1000 * index, circles, miss) for index, circles in enumerate(modes)]


def readings(records, state=None, **settings):
    (track,) = taps.build(taps.Settings(**settings), Models())
    return run_track(track, records, state)["tap_stage"]


def test_a_tap_is_scored_on_its_reaction_time_and_distance():
    expected = TapScorer(**shipped_model("tap_network")).score(np.array([[0.7, 50]]))[0]
    (reading,) = readings([tap(0, 3, miss=50)])
    assert reading["score"] == pytest.approx(expected, abs=1e-4)
    assert reading["means"] == {"circles_2": None, "circles_3": reading["score"], "circles_5": None}
    assert (reading["quality"], reading["stage"], reading["decline"]) == ("warming_up", "average", None)


@pytest.mark.parametrize(("miss", "stage"), [(0, "healthy"), (60, "average"), (50_000, "advanced")])
def test_a_full_sitting_gives_a_stage(miss, stage):
    last = readings(sitting(0, miss))[-1]
    assert (last["quality"], last["stage"]) == ("ok", stage)


def test_a_missing_mode_lowers_quality():
    qualities = [one["quality"] for one in readings(sitting(0, modes=(2, 2, 2, 3, 3, 3, 5, 5)))]
    assert qualities == ["warming_up"] * 5 + ["missing_mode", "warming_up", "ok"]


def test_taps_80_ms_apart_are_two_taps():
    first, second = readings([tap(0, miss=5), tap(80, miss=100)])
    assert second["means"]["circles_2"] == pytest.approx((first["score"] + second["score"]) / 2, abs=1e-4)


def test_the_window_is_bounded_by_count():
    found = readings([tap(index * 1000, miss=10 * index) for index in range(8)], window_taps=3)
    assert found[-1]["means"]["circles_2"] == pytest.approx(np.mean([one["score"] for one in found[-3:]]), abs=1e-4)


def test_the_window_is_bounded_by_age():
    assert readings([*sitting(0), tap(11 * HOUR)])[-1]["quality"] == "ok"
    last = readings([*sitting(0), tap(13 * HOUR, miss=200)])[-1]
    assert (last["quality"], last["stage"]) == ("warming_up", "advanced")


def test_screen_density_makes_devices_comparable():
    same_distance = [tap(0, miss=40), tap(1000, miss=20, dpi=160), tap(2000, miss=60, dpi=480)]
    assert len({one["score"] for one in readings(same_distance)}) == 1


def test_decline_takes_two_bad_sittings():
    misses = [5] * 8 + [200, 5, 200, 200]
    found = readings([one for day, miss in enumerate(misses) for one in sitting(day * DAY, miss)])
    assert [one["decline"] for one in found[9::10]] == [None] * 5 + [False] * 6 + [True]


def test_a_break_within_a_sitting_does_not_make_it_two():
    usual = [one for day in range(8) for one in sitting(day * DAY)]
    assert not readings(usual + sitting(8 * DAY, 200) + sitting(8 * DAY + HOUR // 4, 200))[-1]["decline"]


def test_blocks_of_one_match_one_block_through_a_decline():
    records = motor.taps(np.random.default_rng(0), motor.Person(drop_day=8, drop=2, rounds=1), START, 30)
    (track,) = taps.build(taps.Settings(), Models())
    state, whole = track.start(), readings(records)
    assert [run_track(track, [record], state)["tap_stage"][0] for record in records] == whole
    assert any(one["decline"] for one in whole)


def test_a_wrong_model_is_refused():
    with pytest.raises(ValueError, match="tap_network"):
        taps.build(taps.Settings(), Models({"tap_network": shipped_model("tap_rules")}))


def test_building_imports_neither_river_nor_scikit_fuzzy():
    script = (
        "import sys; from physiostream.monitor.track import Models; from physiostream.monitor.tracks import taps;"
        "taps.build(taps.Settings(), Models()); sys.exit('river' in sys.modules or 'skfuzzy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
