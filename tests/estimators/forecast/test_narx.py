import numpy as np
import pytest
from river import evaluate, metrics
from scipy.signal import lfilter

from physiostream.estimators.forecast.fit import future_values
from physiostream.estimators.forecast.kernels import INPUTS, MEAL, OWN
from physiostream.estimators.forecast.narx import ForecastModel, Narx, Series, scales_and_inputs
from physiostream.estimators.models import shipped_model
from physiostream.estimators.river_forecaster import NarxForecaster

MODELS = ForecastModel.model_validate(shipped_model("forecast")).signals
GLUCOSE = MODELS["glucose"]


def series(minutes, values):
    return Series(60_000.0 * np.array(minutes), np.zeros(len(values), np.int64), np.array(values, float))


def run(one, model=GLUCOSE, **options):
    narx = Narx(model, **options)
    return narx.update(narx.start(), *one)


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def test_lags_are_read_off_the_line_through_irregular_samples():
    minutes = np.cumsum(np.random.default_rng(0).uniform(4, 17, 30))
    values = 120 + 30 * np.sin(minutes / 40)
    scales, inputs = scales_and_inputs(GLUCOSE.sampling, series(minutes, values))
    lagged = np.interp(minutes[-1] - np.array([0, 5, 10, 15, 20, 25, 30, 45, 60]), minutes, values)
    assert inputs[-1, :8] * scales[-1] == pytest.approx(-np.diff(lagged), abs=1e-3)


def test_a_gap_forgets_the_lags_and_warms_up_again():
    broken = series([0, 5, 10, 15, 200, 205, 210], [100, 110, 120, 130, 90, 90, 90])
    assert run(broken)[:, 1].tolist() == [1, 1, 0, 0, 1, 1, 0]
    assert not scales_and_inputs(GLUCOSE.sampling, broken)[1][4:, :8].any()


def test_future_values_stop_at_gaps_and_for_hormones_at_meals():
    one = Series(60_000.0 * np.array([0, 20, 25, 30, 500]), np.array([OWN, OWN, MEAL, OWN, OWN]), np.arange(5.0))
    nan = np.nan
    np.testing.assert_equal(future_values(one, GLUCOSE.sampling, [10]).ravel(), [0.5, 3, nan, nan])
    np.testing.assert_equal(future_values(one, MODELS["cck"].sampling, [10]).ravel(), [0.5, nan, nan, nan])


@pytest.mark.parametrize("poles", [(0.98, 0.8), (0.9, -0.5), (0.92 * np.exp(0.3j), 0.92 * np.exp(-0.3j))])
def test_it_nears_the_best_forecast_of_an_unfamiliar_process_with_honest_intervals(poles):
    denominator = np.poly(poles).real
    shocks = np.random.default_rng(1).standard_t(5, 6000)
    swings = lfilter([1], denominator, shocks)
    unit = 25 / swings.std()
    rows = run(series(5 * np.arange(6000), 180 + unit * swings))[3000:]
    unforeseeable = unit * lfilter(lfilter([1], denominator, np.eye(6)[0]), [1], shocks)[3006:]
    truth, (value, low, high) = rows[6:, 2], rows[:-6, 6:9].T
    assert rmse(value - truth) < 1.04 * rmse(unforeseeable)
    assert 0.87 < np.mean((low <= truth) & (truth <= high)) < 0.93


def test_it_learns_a_daily_habit_in_any_time_zone():
    minutes = 5 * np.arange(288 * 12)
    for hour in (3, 15):
        values = 100 + 60 * np.exp(-(((minutes % 1440 - 60 * hour) / 30) ** 2))
        values += lfilter([1], [1, -0.9], np.random.default_rng(0).normal(0, 1.5, len(minutes)))
        before_the_last_peak = run(series(minutes, values))[288 * 11 + 12 * (hour - 1)]
        assert before_the_last_peak[9] > before_the_last_peak[2] + 15


def test_it_believes_a_rise_less_after_a_noisy_spell():
    def forecast(noisy_hours):
        minutes = 5 * np.arange(288)
        values = 120 + 20 * np.sin(minutes / 60)
        values += np.random.default_rng(0).normal(0, 6, 288) * np.isin(minutes // 60, noisy_hours)
        values[-13:] = values[-13] + np.append(np.zeros(11), [4, 10])
        return run(series(minutes, values))[-1, 6]

    assert forecast([19, 20, 21]) < forecast([9, 10, 11]) - 1


@pytest.mark.parametrize("step", [0.25, 1, 15])
def test_other_sampling_rates_beat_the_last_value(step):
    minutes = np.arange(0, 4000, step)

    def level(at):
        return 130 + 30 * np.sin(at / 45) + 15 * np.sin(at / 110)

    rows = run(series(minutes, level(minutes)))
    assert rmse(rows[:, 6] - level(minutes + 30)) < 0.6 * rmse(rows[:, 2] - level(minutes + 30))


def test_hormone_forecasts_scale_with_the_assay():
    minutes, values = [0, 15, 30, 45, 60], np.array([200, 260, 330, 310, 280])
    small, large = (run(series(minutes, factor * values), MODELS["pyy"])[:, 2:] for factor in (1, 10))
    assert large == pytest.approx(10 * small, rel=0.02)


def test_inputs_have_distinct_names():
    assert len(set(INPUTS)) == len(INPUTS)


def test_river_drives_it_to_the_same_forecasts():
    values = 120 + 30 * np.sin(np.arange(400) / 9)
    forecaster = NarxForecaster("glucose", step_minutes=5)
    for value in values:
        forecaster.learn_one(value)
    assert forecaster.forecast(12)[5::6] == pytest.approx(run(series(5 * np.arange(400), values))[-1, [6, 9]], abs=0.01)
    scored = evaluate.evaluate([({}, value) for value in values], forecaster.clone(), metrics.RMSE(), horizon=6)
    assert scored.get()[-1] < 0.5 * rmse(values[6:] - values[:-6])


def test_river_passes_on_times_and_meals_and_refuses_nonsense():
    fed, fasting = NarxForecaster("insulin", 15), NarxForecaster("insulin", 15)
    for forecaster, meal in ((fed, {"energy_kcal": 700}), (fasting, {})):
        forecaster.learn_one(8, {"minutes": -10})
        forecaster.learn_one(8, {"minutes": 0, **meal})
    assert fed.forecast(2)[-1] > fasting.forecast(2)[-1] + 2
    for value, x in ((np.nan, None), (8, {"minutes": -1}), (8, {"carb_g": -1})):
        with pytest.raises(ValueError, match="finite"):
            fed.learn_one(value, x)
    with pytest.raises(ValueError, match="past 180"):
        fed.forecast(13)
