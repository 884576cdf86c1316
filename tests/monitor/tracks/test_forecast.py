import copy

import numpy as np
import pandas as pd
import pytest
from support import START, run_track, shared_data
from timeline import Timeline, glucose

from physiostream.monitor.alerts.rules import Rule
from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import MINUTE
from physiostream.monitor.track import Block, Models, sample_order
from physiostream.monitor.tracks import appetite, forecast
from physiostream.simulators import metabolism

TRACKS = {track.signals[0]: track for track in forecast.build(forecast.Settings(), Models())}


def sample(signal, minute, value):
    return {"signal": signal, "time": START + minute * MINUTE, "value": float(value), "unit": SIGNALS[signal].unit}


def forecasts(signal, records, track=None):
    return run_track(track or TRACKS[signal], records)[f"{signal}_forecast"]


@pytest.mark.parametrize("signal", TRACKS)
def test_the_first_sample_gives_a_reading(signal):
    (reading,) = forecasts(signal, [sample(signal, 0, 90)])
    assert (reading["value"], reading["quality"]) == (90, "warming_up")
    assert [point["minutes"] for point in reading["points"]] == [15, 30, 60]
    assert all(point["low"] < point["value"] < point["high"] for point in reading["points"])


@pytest.mark.parametrize("signal", ["glucose", "cck"])
def test_blocks_may_be_cut_anywhere(signal):
    track, records = TRACKS[signal], metabolism.feed(np.random.default_rng(0), 0, START, 3)
    samples = sorted((parse_sample(r, "p01") for r in records if r["signal"] in track.signals), key=sample_order)
    whole, single = track.start(), track.start()
    (rows,) = track.update(whole, Block.of(samples, track.signals))
    pieces = [track.update(single, Block.of([one], track.signals))[0] for one in samples]
    assert np.vstack(pieces).tobytes() == rows.tobytes()
    assert single.tobytes() == whole.tobytes()


@pytest.mark.parametrize("signal", TRACKS)
def test_wild_samples_never_make_it_diverge(signal):
    rng, track, limits = np.random.default_rng(0), TRACKS[signal], SIGNALS[signal]
    ordinary = limits.high / 10 * (1 + 0.2 * np.sin(np.arange(4000) / 10))
    wild = [np.full(3000, limits.low), rng.choice([limits.low, limits.high], 3000), np.full(3000, limits.high)]
    values = np.concatenate([*wild, ordinary])
    gaps = np.append(rng.choice([0, 1, MINUTE, 5 * MINUTE, 40 * MINUTE, 1e10], 9000), np.full(4000, 5 * MINUTE))
    (rows,) = track.update(track.start(), Block(START + gaps.cumsum(), np.zeros(len(values), np.int64), values, ()))
    value, low, high = rows[:, 3::3], rows[:, 4::3], rows[:, 5::3]
    assert ((limits.low <= low) & (low <= value) & (value <= high) & (high <= limits.high)).all()
    assert np.abs(value[-100:-3, 0] - values[-97:]).max() < 0.1 * ordinary.mean()


@pytest.mark.parametrize(
    ("values", "step", "first_stuck"),
    [
        ([163] * 40, 5, 37),
        ([163] * 9, 30, 7),
        ([163] * 9, 31, None),
        ([163] * 20 + [164] + [163] * 36, 5, None),
        ([50] * 20 + ["<50"] + [50] * 40, 5, 58),
        *(([value] * 40, 5, None) for value in ("Low", "High", 39, 40, 400, "<50", ">350")),
    ],
)
def test_a_forecast_is_stuck_from_when_its_sensor_is(values, step, first_stuck):
    line = Timeline(clock="samples")
    line.send([glucose(step * index + 0.001, value) for index, value in enumerate(values)])
    stuck = line.told("reading", name="glucose_forecast", quality="stuck")
    assert len(stuck) == (len(values) - first_stuck if first_stuck else 0)
    alerts = line.stored("alerts", rule="sensor_stuck")
    assert [alert["time"] for alert in alerts] == [reading["time"] for reading in stuck[:1]]


def test_a_larger_load_raises_the_glucose_forecast():
    def after(grams, gi):
        meal = {"signal": "meal", "time": START + 600 * MINUTE, "energy_kcal": 500}
        meal["foods"] = [{"grams": grams, "gi": gi, "per_100g": {"carb_g": 50}}]
        steady = [sample("glucose", 5 * i, 100 + 10 * np.sin(i / 7)) for i in range(123)]
        return forecasts("glucose", [*steady, meal])[-1]["points"][1]["value"]

    assert after(10, 30) < after(150, 30) < after(150, 90)


def test_a_meal_lowers_the_ghrelin_forecast_and_raises_the_others():
    for signal, direction in {"ghrelin": -1, "glp1": 1, "cck": 1, "pyy": 1, "insulin": 1}.items():
        meal = {"signal": "meal", "time": START, "energy_kcal": 600}
        reading = forecasts(signal, [sample(signal, -10, 50), meal, sample(signal, 2, 50)])[-1]
        assert direction * (reading["points"][1]["value"] - 50) > 2, signal


def test_horizons_are_configurable():
    track = forecast.build(forecast.Settings(horizons_minutes=(120, 45, 30)), Models())[0]
    records = [sample("glucose", 5 * i, 130 + 30 * np.sin(i / 8)) for i in range(200)]
    points = forecasts("glucose", records, track)[-1]["points"]
    assert [point["minutes"] for point in points] == [30, 45, 120]
    assert points[0] == pytest.approx(forecasts("glucose", records)[-1]["points"][1], abs=0.01)
    for wrong in ((), (0,), (181,)):
        with pytest.raises(ValueError, match="horizons_minutes"):
            forecast.Settings(horizons_minutes=wrong)


def test_a_wrong_model_file_is_refused():
    short = copy.deepcopy(Models()["forecast"])
    short["signals"]["cck"]["network"]["direct"].pop()
    for model, cause in ((short, "direct needs"), (Models()["gi"], "forecast"), ({"signals": {}}, "exactly")):
        with pytest.raises(ValueError, match=cause):
            forecast.build(forecast.Settings(), Models({"forecast": model}))


def test_the_rules_are_well_formed():
    rules = {name: Rule(**table) for name, table in (forecast.RULES | appetite.RULES).items()}
    assert rules["glucose_low_predicted"].below == "70 mg/dL"
    assert rules["hunger_predicted"].field in appetite.APPETITE.columns


def test_real_traces():
    errors = []
    for _, trace in pd.read_csv(shared_data("glucose/bigideas_cgm.csv"), parse_dates=["time"]).groupby("subject"):
        times = (trace.time - pd.Timestamp(0)).dt.total_seconds().to_numpy() * 1000
        block = Block(times, np.zeros(len(times), np.int64), trace.glucose_mg_dl.to_numpy(float, copy=True), ())
        (rows,) = TRACKS["glucose"].update(TRACKS["glucose"].start(), block)
        due = np.abs(times[6:] - times[:-6] - 30 * MINUTE) < MINUTE
        errors.append((rows[:-6, [2, 6, 7, 8]] - rows[6:, 2:3])[due])
    last, value, low, high = np.vstack(errors).T
    assert np.sqrt(np.mean(value**2) / np.mean(last**2)) < 0.81
    assert 0.87 < np.mean((low <= 0) & (high >= 0)) < 0.93
