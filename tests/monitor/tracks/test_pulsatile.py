import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from support import START, run_track, shared_data

from physiostream.monitor.track import Models
from physiostream.monitor.tracks.pulsatile import Settings, build
from physiostream.simulators.leptin import feed

LEPTIN, CORTISOL = build(Settings(), Models())
RECORDS = feed(np.random.default_rng(0), 0, START, 3)


def test_every_sample_gives_an_index_and_pulses_follow_their_onsets():
    events = run_track(LEPTIN, RECORDS)
    index, pulses = pd.DataFrame(events["hsi"]), pd.DataFrame(events["leptin_pulse"])
    assert list(index["quality"]) == ["warming_up"] * 144 + ["ok"] * 288
    assert ((index["low"] < index["state"]) & (index["state"] < index["high"])).all()
    assert ((index["value"] - 0.5) * (index["state"] - index["median"]) >= 0).all()
    assert index["value"].min() < 0.1 < 0.9 < index["value"].max()
    assert len(pulses) > 60
    assert set(pulses["detected_at"]) <= set(index["time"])
    delays = pd.to_datetime(pulses["detected_at"]) - pd.to_datetime(pulses["time"])
    assert delays.between(pd.Timedelta("10min"), pd.Timedelta("30min")).all()


@pytest.mark.parametrize("table", [{"rhythm": False}, {"leptin": {"half_life": 200}}, {"leptin": {"infusion_rate": 1}}])
def test_settings_change_the_readings_and_are_recorded(table):
    track = build(Settings(**table), Models())[0]
    assert track.settings != LEPTIN.settings
    assert run_track(track, RECORDS) != run_track(LEPTIN, RECORDS)


def test_impossible_kinetics_are_refused():
    with pytest.raises(ValidationError, match="half_life"):
        Settings(cortisol={"half_life": 0})


def test_real_cortisol_is_high_in_the_morning_from_a_cold_start():
    days = pd.read_csv(shared_data("pulsatile/cortisol.csv")).dropna()
    days = days.merge(pd.read_csv(shared_data("pulsatile/cortisol_start_clock.csv")))
    days["time"] = pd.to_datetime("2026-01-01T" + days["start_clock"] + "Z") + pd.to_timedelta(days["time_min"], "min")
    days["time"], days["signal"] = days["time"].map(pd.Timestamp.isoformat), "cortisol"
    higher = []
    for _, day in days.groupby("subject"):
        events = run_track(CORTISOL, day[["signal", "time", "value", "unit"]].to_dict("records"))
        assert events["cortisol_pulse"]
        index = pd.Series([event["value"] for event in events["cortisol_index"]], pd.to_datetime(day["time"]), float)
        higher.append(index.between_time("07:00", "10:00").mean() > index.between_time("23:00", "02:00").mean())
    assert len(higher) == 95
    assert np.mean(higher) >= 0.85
