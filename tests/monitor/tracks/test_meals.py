import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import START, run_track, shared_data

from physiostream.monitor.times import DAY, END, HOUR, MINUTE, stamp
from physiostream.monitor.track import Models
from physiostream.monitor.tracks.meals import GLUCOSE_DAILY, MEAL_RESPONSE, Settings, build

(TRACK,) = build(Settings(), Models())
MIDNIGHT = START - 9 * HOUR
TEST_MINUTES = (0, 15, 30, 45, 60, 90, 120)


def glucose(minutes, values, start=START):
    return [
        {"signal": "glucose", "time": start + minute * MINUTE, "value": value, "unit": "mg/dL"}
        for minute, value in zip(minutes, values, strict=True)
    ]


def meal(minute=0, carb=50, gi=60, **fields):
    foods = [{"grams": carb, "per_100g": {"carb_g": 100}, "gi": gi}]
    return {"signal": "meal", "time": START + minute * MINUTE, "foods": foods, **fields}


def tent(area, minute=0, without=()):
    """Two hours of a sensor that rises from 90 for an hour, and falls back."""
    minutes = [one for one in range(0, 121, 5) if one not in without]
    return glucose(minutes, [90 + area / 60 * (1 - abs(one - 60) / 60) for one in minutes], START + minute * MINUTE)


def responses(records):
    return run_track(TRACK, records)["meal_response"]


def qualities(records):
    return [response["quality"] for response in responses(records)]


@pytest.mark.parametrize(
    ("values", "area"),
    [
        ((90, 120, 150, 130, 110, 100, 90), 225 + 675 + 750 + 450 + 450 + 150),
        ((100, 140, 160, 120, 80, 70, 110), 300 + 750 + 600 + 75 + 0 + 37.5),  # down across, and up across
        ((100, 90, 130, 100, 100, 80, 100), 0 + 168.75 + 225),
        ((100, 90, 80, 70, 80, 90, 100), 0),
    ],
)
def test_areas_match_cases_worked_by_hand(values, area):
    (response,) = responses([meal(), *glucose(TEST_MINUTES, values)])
    assert (response["value"], response["quality"], response["time"]) == (area, "ok", stamp(START))
    assert (response["peak"], response["minutes_to_peak"]) == (max(values), TEST_MINUTES[np.argmax(values)])


@given(st.lists(st.integers(50, 300), min_size=27, max_size=27), st.floats(0, 5))
def test_the_area_is_the_integral_of_the_line_through_the_samples(values, offset):
    minutes = range(0, 135, 5)
    (response,) = responses([meal(offset), *glucose(minutes, values)])
    fine = np.linspace(offset, offset + 120, 48_001)
    curve = np.interp(fine, minutes, values)
    assert response["value"] == pytest.approx(np.trapezoid(np.maximum(curve - curve[0], 0), fine), abs=0.1)


def test_a_gap_lowers_the_quality_and_a_long_one_is_not_drawn_across():
    (bridged,) = responses([meal(), *tent(3600, without=range(15, 50))])
    assert (bridged["quality"], bridged["value"], bridged["coverage"]) == ("gap", 3600, 0.6667)
    (cut_short,) = responses([meal(), *tent(3600)[:13], *glucose([400], [300])])
    assert (cut_short["quality"], cut_short["value"], cut_short["peak"]) == ("gap", 1800, 150)


@pytest.mark.parametrize(
    ("records", "reason"),
    [(tent(3600)[5:], "no_baseline"), (glucose([0, 5, 300], [90] * 3), "no_glucose")],
)
def test_no_area_comes_with_its_reason(records, reason):
    (response,) = responses([meal(), *records])
    assert (response["quality"], response["value"], response["peak"]) == (reason, None, None)


def test_a_sensor_at_its_limit_lowers_the_quality():
    assert qualities([meal(), *glucose(TEST_MINUTES, (300, 350, "High", 380, 350, 320, 300))]) == ["sensor_limit"]


def test_meals_overlap_unless_two_hours_apart_or_without_carbohydrate():
    flat = glucose(range(0, 300, 5), [90] * 60)
    assert qualities([meal(), meal(119), *flat]) == ["overlap", "overlap"]
    assert qualities([meal(), meal(120), *flat]) == ["ok", "ok"]
    assert qualities([meal(), meal(60, carb=0), *flat]) == ["ok", "overlap"]
    assert len(responses([*map(meal, range(20)), *flat])) == 20


def test_somebody_without_a_sensor_gets_scores_and_no_responses():
    readings = run_track(TRACK, [meal(), {"signal": "meal", "time": START + DAY}])
    assert [(one["value"], one["quality"]) for one in readings["meal_gi"]] == [(60, "ok"), (None, "incomplete")]
    assert readings["meal_response"] == []


def test_silence_gives_a_provisional_response_that_late_samples_replace():
    state, samples = TRACK.start(), tent(3600)
    run_track(TRACK, [meal(), *samples[:13]], state)
    before = state.tobytes()
    assert TRACK.provisional(state, START + 119 * MINUTE) == ()
    (early,) = MEAL_RESPONSE.events("p01", TRACK.provisional(state, START + 2 * HOUR)[1])
    assert (early["quality"], early["value"], early["coverage"]) == ("provisional", 1800, 0.5)
    assert state.tobytes() == before
    (final,) = run_track(TRACK, samples[13:], state)["meal_response"]
    assert (final["quality"], final["value"], final["time"]) == ("ok", 3600, early["time"])


def test_personal_gi_is_against_the_mean_of_clean_references_gram_for_gram():
    visits = [
        (meal(0), tent(2000, 0)),
        ({"signal": "meal", "time": START + DAY, "reference": True}, tent(5000, 1440)),
        (meal(2880, gi=100, reference=True), tent(3000, 2880)),
        (meal(4320, gi=100, reference=True), tent(9000, 4320, without=range(15, 50))),
        (meal(5760, carb=25), tent(1100, 5760)),
    ]
    found = responses([record for eaten, samples in visits for record in (eaten, *samples)])
    assert [response["personal_gi"] for response in found] == [None, None, None, None, 55]


@pytest.mark.parametrize("area_per_load", [25, 250])
def test_the_expected_response_learns_the_person(area_per_load):
    rng, records = np.random.default_rng(0), []
    for visit, carb in enumerate(rng.uniform(20, 90, 60).tolist()):
        records += [meal(300 * visit, carb), *tent(area_per_load * carb * 0.6 * rng.lognormal(0, 0.15), 300 * visit)]
    readings = run_track(TRACK, records)
    late = readings["meal_response"][30:]
    ratios = [one["expected"]["value"] / one["glycemic_load"] for one in late]
    assert np.mean(ratios) == pytest.approx(area_per_load, rel=0.1)
    assert np.mean([one["expected"]["low"] <= one["value"] <= one["expected"]["high"] for one in late]) >= 0.85
    assert readings["meal_gi"][-1]["expected_response"] == late[-1]["expected"] | {"meals": 59}


def test_every_real_standard_meal_gives_a_response_or_a_reason():
    table = pd.read_csv(shared_data("glucose/hall_standard_meals.csv"), parse_dates=["time"])
    found = []
    for _, rows in table.drop_duplicates(["subject", "time"]).groupby(["subject", "meal"]):
        minutes, state = (rows.time - rows.time.min()).dt.total_seconds() / 60 - 30, TRACK.start()
        closed = run_track(TRACK, [meal(), *glucose(minutes, rows.glucose_mg_dl)], state)["meal_response"]
        found += closed or MEAL_RESPONSE.events("p01", TRACK.provisional(state, END)[1])
    assert len(found) == 176
    assert all((one["value"] is None) == one["quality"].startswith("no_") for one in found)
    assert sum(one["quality"] == "ok" for one in found) > 150


def test_a_day_is_summed_up_when_it_ends():
    values = np.resize([53, 54, 69, 70, 120, 180, 181, 250, 251], 289)
    (day,) = run_track(TRACK, glucose(range(0, 1445, 5), values.tolist(), MIDNIGHT))["glucose_daily"]
    mean, deviation = values[:-1].mean(), values[:-1].std(ddof=1)
    expected = {"value": 100 / 3, "below_54": 100 / 9, "below_70": 100 / 3, "above_180": 100 / 3, "above_250": 100 / 9}
    expected |= {"mean": mean, "cv": 100 * deviation / mean, "gmi": 3.31 + 0.02392 * mean, "coverage": 1}
    assert {name: day[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert (day["time"], day["quality"]) == ("2026-01-01T00:00:00Z", "ok")


@pytest.mark.parametrize("delay", [-DAY, 0, HOUR])
def test_days_are_the_profiles_whenever_in_the_first_day_it_comes(delay):
    profile = {"signal": "profile", "time": START + delay, "timezone": "America/New_York"}
    days = run_track(TRACK, [profile, *glucose(range(0, 2880, 15), [100] * 192)])["glucose_daily"]
    assert [(day["time"], day["coverage"]) for day in days] == [
        ("2026-01-01T05:00:00Z", pytest.approx(20 / 24, abs=1e-4)),
        ("2026-01-02T05:00:00Z", 1),
    ]


def test_a_move_to_another_zone_counts_each_sample_once():
    profile = {"signal": "profile", "time": START + 7 * HOUR, "timezone": "Asia/Tokyo"}
    days = run_track(TRACK, [profile, *glucose(range(0, 1900, 5), [60] * 85 + [100] * 295)])["glucose_daily"]
    assert [(day["mean"], day["quality"]) for day in days] == [(60, "partial"), (100, "ok")]


def test_a_meal_before_the_first_glucose_does_not_split_the_day_at_a_move():
    profile = {"signal": "profile", "time": START + 8 * HOUR, "timezone": "Asia/Tokyo"}
    days = run_track(TRACK, [meal(), profile, *glucose(range(420, 1900, 5), [100] * 296)])["glucose_daily"]
    assert [(day["time"], day["quality"]) for day in days] == [(stamp(START + 6 * HOUR), "ok")]


def test_silence_gives_a_provisional_day():
    state = TRACK.start()
    run_track(TRACK, glucose(range(0, 1200, 5), [100] * 240, MIDNIGHT), state)
    assert TRACK.provisional(state, MIDNIGHT + DAY - 1) == ()
    (day,) = GLUCOSE_DAILY.events("p01", TRACK.provisional(state, MIDNIGHT + DAY)[2])
    assert (day["value"], day["quality"]) == (100, "provisional")
