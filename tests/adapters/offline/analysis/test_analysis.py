import pickle
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata
from support import START

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.analysis import Plan, Schedule, analyze_person, analyze_samples
from physiostream.estimators.pulsatile import offline
from physiostream.monitor.samples.sample import parse_sample
from physiostream.simulators.leptin import Person, Sensor, simulate

PLAN = Plan(schedule=Schedule.parse("23:00-07:30", ["09:30", "13:00-13:30", "18:30"]), timezone="UTC")
HOUR = 3_600_000


def recording(seed, days=1.001, sensor=None, **traits):
    rng = np.random.default_rng(seed)
    return simulate(rng, replace(Person.draw(rng), **traits), days, sensor, clock=540)


def person(seed, **options):
    return [parse_sample(record, f"p{seed % 18}") for record in recording(seed, **options).records(START)]


def cohort(number, **traits):
    return [sample for seed in range(18 * number, 18 * number + 18) for sample in person(seed, **traits)]


def test_leaping_ahead_ends_where_plain_em_does_in_fewer_updates(monkeypatch):
    samples = person(0, days=4)
    quick = analyze_person(samples, PLAN).tables
    monkeypatch.setattr(offline, "_LEAPS", 0)
    plain = analyze_person(samples, PLAN).tables
    assert quick["states"]["state"].to_numpy() == pytest.approx(plain["states"]["state"].to_numpy(), abs=2e-4)
    assert quick["fits"]["em_updates"].sum() < plain["fits"]["em_updates"].sum() / 2


def test_sleep_is_above_wake_only_in_the_visit_with_a_rhythm():
    analysis = analyze_samples({"rhythm": cohort(0), "none": cohort(1, rhythm=0)}, PLAN)
    tests = analysis.tests.query("estimator == 'both' and period == 'day'").set_index("within")
    assert tests.loc["rhythm", "p_value"] < 0.01 < tests.loc["none", "p_value"]
    assert tests.loc["rhythm", "median_change"] > 0 > tests.loc["sleep", "median_change"]
    assert tests.loc["sleep", ["first", "second", "people"]].tolist() == ["rhythm", "none", 18]
    assert analysis.fits["converged"].all()
    assert len(analysis.tests) == 3 * (2 * (3 * 6 + 1) + 3 * 4 + 2)

    # The exact p-value, by counting all 2^18 assignments of signs.
    means = analysis.windows.query("estimator == 'both' and visit == 'none' and period == 'day'")
    changes = means.pivot(index="subject", columns="window", values="mean_state").eval("sleep - wake")
    ranks, sums = rankdata(abs(changes)), np.zeros(1)
    for rank in ranks:
        sums = np.append(sums + rank, sums - rank)
    assert tests.loc["none", "p_value"] == pytest.approx(np.mean(abs(sums) >= abs(ranks @ np.sign(changes))))


def test_the_smoothed_state_follows_the_drive_and_pulses_are_found_from_the_start():
    options = {"days": 3, "half_life": 28, "rhythm": 0.4, "assay_cv": 0.04}
    truth, tables = recording(0, **options), analyze_person(person(0, **options), PLAN).tables
    for name, states in tables["states"].groupby("estimator"):
        assert np.corrcoef(states["state"], truth.drive)[0, 1] > 0.7, name
    onsets = (tables["pulses"]["time"] - pd.Timestamp(START, unit="ms", tz="UTC")) / pd.Timedelta("1min")
    assert np.mean(abs(onsets.to_numpy()[:, None] - truth.onsets[:15]).min(axis=0) <= 10) > 0.85


def test_window_means_are_means_over_the_local_clock():
    profile = parse_sample({"signal": "profile", "time": START, "timezone": "Asia/Tokyo"}, "p0")
    tables = analyze_person([profile, *person(0, days=2)], replace(PLAN, timezone=None)).tables
    states = tables["states"].query("estimator == 'both'").set_index("time")["state"].tz_convert("Asia/Tokyo")
    states = states.resample("1min").interpolate()
    means = tables["windows"].query("estimator == 'both'").set_index(["period", "window"])["mean_state"]
    assert means["day", "sleep"] == pytest.approx(states.between_time("23:01", "07:30").mean())
    assert means["lunch", "before_30"] == pytest.approx(states.between_time("12:31", "13:00").mean())
    assert means["lunch", "after_60"] == pytest.approx(states.between_time("14:01", "14:30").mean())


def test_logged_meals_serve_where_none_are_given():
    meals = [parse_sample({"signal": "meal", "time": START + hours * HOUR}, "p0") for hours in (0.5, 4, 9.5)]
    logged = analyze_person(person(0) + meals, replace(PLAN, schedule=Schedule.parse("23:00-07:30")))
    windows = [
        one.tables["windows"].query("period != 'breakfast'") for one in (logged, analyze_person(person(0), PLAN))
    ]
    pd.testing.assert_frame_equal(*windows)


def test_order_duplicates_retractions_and_a_second_sensor_change_nothing():
    samples = person(0)
    stray = msgspec.structs.replace(samples[50], time=samples[50].time + 1000, value=500)
    second = [msgspec.structs.replace(one, time=one.time + 300_000, value=90, device="b") for one in samples]
    messy = [msgspec.structs.replace(stray, action="retract"), stray, *samples[::-1], *samples[:9], *second]
    analysed = pickle.loads(pickle.dumps(analyze_person(*pickle.loads(pickle.dumps((messy, PLAN))))))
    for name, table in analyze_person(samples, PLAN).tables.items():
        pd.testing.assert_frame_equal(analysed.tables[name], table)


@pytest.mark.parametrize(
    "options", [{"basal_share": 1}, {"sensor": Sensor((60, 60))}, {"sensor": Sensor((1, 30), 3, 1, 1), "days": 4}]
)
def test_hard_recordings_still_give_states_and_a_report(options, tmp_path):
    analysis = analyze_samples({"": person(0, **options)}, PLAN)
    assert analysis.states["hsi_smoothed"].between(0, 1).all()
    assert abs(analysis.states["state"]).max() < 1.5
    assert analysis.fits["converged"].all()
    assert ("pulses_only" in set(analysis.fits["estimator"])) == ("days" in options)
    assert analysis.save(tmp_path).read_text().count("<figure>") == 1


def test_people_with_too_little_are_left_out_with_the_reason():
    dead = [msgspec.structs.replace(sample, value=0) for sample in person(3)]
    analysis = analyze_samples({"": person(0) + person(1)[:5] + person(2, days=9)[::24] + dead}, PLAN)
    assert set(analysis.fits["subject"]) == {"p0"}
    for reason, word in zip(analysis.skipped["reason"], ["fewer", "apart", "drop-outs"], strict=True):
        assert word in reason
    with pytest.raises(UserError, match="p3: too little"):
        analyze_samples({"": dead}, PLAN)
    with pytest.raises(UserError, match="no cortisol samples"):
        analyze_samples({"": dead}, PLAN, "cortisol")


@pytest.mark.parametrize("text", ["23:00", "25:00-07:00", "11pm-7am", "07:00-07:00"])
def test_a_wrong_sleep_time_is_named(text):
    with pytest.raises(UserError, match=text):
        Schedule.parse(text)


def test_a_visits_name_stays_text_and_nobodys_file_is_overwritten(tmp_path):
    analysis = analyze_samples({"=<script>$\\x$": person(0)}, Plan(schedule=Schedule.parse("23:00-07:30")))
    assert "<script>" not in analysis.save(tmp_path).read_text()
    assert pd.read_csv(tmp_path / "tests.csv")["within"][0].startswith("'=")
    analysis.save(tmp_path).unlink()
    with pytest.raises(UserError, match=r"samples\.csv exists"):
        analysis.save(tmp_path)
