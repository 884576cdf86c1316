import asyncio

import numpy as np
import pandas as pd
import pytest
from support import START

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.dataframes import analyze, replay
from physiostream.simulators.leptin import feed


@pytest.fixture
def frame():
    frame = pd.DataFrame(feed(np.random.default_rng(0), 0, START, 3))
    return frame.assign(subject=7, time=pd.to_datetime(frame["time"], unit="ms", utc=True))


def test_replay_gives_tables_inside_a_running_event_loop(frame):
    async def cell():
        return replay(frame.sample(frac=1, random_state=0))

    tables = asyncio.run(cell())
    assert (tables["hsi"]["time"] == frame["time"]).all()
    assert set(tables["alerts"]["rule"]) == {"low_satiety", "high_satiety"}
    assert (tables["leptin_pulse"]["time"] < tables["leptin_pulse"]["detected_at"]).all()
    assert tables["rejects"].empty
    analysis = analyze(frame)
    np.testing.assert_allclose(analysis.samples["hsi_causal"], tables["hsi"]["hsi_causal"], atol=1e-4)
    assert "hsi_smoothed" in analysis.states


def test_units_and_zones_are_converted(frame):
    local = frame["time"].dt.tz_convert("Asia/Tokyo")
    expected = analyze(frame, sleep="14:00-22:30", timezone="UTC").windows
    other = frame.assign(time=local, value=frame["value"] * 1000, unit="pg/mL")
    pd.testing.assert_frame_equal(analyze(other, sleep="23:00-07:30").windows, expected)
    for naive in (local.dt.tz_localize(None), local.dt.strftime("%Y-%m-%d %H:%M")):
        found = analyze(frame.assign(time=naive), sleep="23:00-07:30", timezone="Asia/Tokyo")
        pd.testing.assert_frame_equal(found.windows, expected)


def test_a_bad_row_is_a_reject_and_a_blank_is_no_sample(frame):
    frame.loc[5, "unit"], frame.loc[6, "value"] = "kg", np.nan
    tables = replay(frame)
    assert tables["rejects"][["where", "reason"]].to_numpy().tolist() == [["row 5", "unknown_unit"]]
    assert len(tables["hsi"]) == len(frame) - 2


def test_nothing_is_guessed(frame):
    with pytest.raises(UserError, match="needs a unit"):
        replay(frame.drop(columns="unit"))
    with pytest.raises(UserError, match="no offset"):
        analyze(frame.assign(time=frame["time"].dt.tz_localize(None)))
    with pytest.raises(UserError, match="no subject column"):
        analyze(frame.drop(columns="subject"))
    with pytest.raises(UserError, match="not a time zone"):
        analyze(frame, timezone="Paris")


def test_the_config_reaches_both(frame, tmp_path):
    (config := tmp_path / "paper.toml").write_text("[tracks.pulsatile]\nrhythm = false\n")
    paper = replay(frame, config=config)["hsi"]["hsi_causal"]
    assert abs(paper - replay(frame)["hsi"]["hsi_causal"]).max() > 0.3
    np.testing.assert_allclose(analyze(frame, config=config).samples["hsi_causal"], paper, atol=1e-4)
