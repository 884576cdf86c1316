import numpy as np
import pytest
from scipy.signal.windows import dpss
from support import START

from physiostream.estimators.appetite.estimator import Appetite, AppetiteModel, ImputerModel
from physiostream.estimators.appetite.fit import Diary, rows_at
from physiostream.estimators.appetite.kernels import FIRST_REPORT, HUNGER_IN, INPUTS, MEAL, SCORES
from physiostream.estimators.models import shipped_model

MODEL = AppetiteModel.model_validate(shipped_model("appetite"))
APPETITE = Appetite(MODEL, ImputerModel.model_validate(shipped_model("imputer")))


def at(*minutes):
    return START + 60_000.0 * np.array(minutes)


def diary(*samples):
    minutes, channels, values = zip(*sorted(samples), strict=True)
    return Diary(at(*minutes), np.array(channels), np.array(values, float))


def draws():
    levels = np.random.default_rng(0).lognormal(0, 0.5, (10, 3)) * [15, 1, 100]
    return diary((1, MEAL, 500), *((15 * i, k, level) for (i, k), level in np.ndenumerate(levels)))


def test_the_spectra_are_thomsons():
    one = draws()
    inputs = APPETITE.inputs(*one)[one.channels == 2]
    powers = []
    for name in ("glp1", "cck", "pyy"):
        window = inputs[-8:, INPUTS.index(name)]
        power = np.mean(np.abs(np.fft.rfft(dpss(8, 1.5, 2) * window)) ** 2, axis=0)[:3]
        powers.append(power / (1 + power))
        # scipy's tapers come from another eigenproblem with the same solutions.
        assert [inputs[-1, INPUTS.index(f"{name}_power_{band}")] for band in range(3)] == pytest.approx(powers[-1])
    assert inputs[-1, INPUTS.index("glp1_cck_pyy_power_1")] == pytest.approx(np.prod(powers, axis=0)[1])


def test_without_reports_the_scores_are_the_networks():
    rows = APPETITE.update(APPETITE.start(), *draws())
    assert rows[:, SCORES:HUNGER_IN] == pytest.approx(MODEL.network.predict(APPETITE.inputs(*draws())))


def test_the_filter_gives_the_gaussian_process_posterior():
    minutes, scales, reports = np.array([10, 40, 40, 95]), np.array([0, 0, 1, 3]), np.array([60, 55, 30, 80])
    one = diary((0, MEAL, 600), *zip(minutes, FIRST_REPORT + scales, reports, strict=True)).with_queries(at(130))
    inputs = APPETITE.inputs(*one)[1:]
    population, times, ones = MODEL.network.predict(inputs), np.append(minutes, 130), np.ones(5)
    loadings = (ones, inputs[:, 0], inputs[:, 2], 1 - 0.6 * inputs[:, 5])
    in_time = sum(
        share * np.outer(loading, loading) * np.exp(-np.abs(times[:, None] - times) / memory)
        for share, memory, loading in zip(MODEL.filter.shares, MODEL.filter.memories_minutes, loadings, strict=True)
    )
    errors = np.array(MODEL.errors)
    seen = in_time[:4, :4] * errors[np.ix_(scales, scales)] + np.diag(MODEL.filter.noise * errors[scales, scales])
    weights = np.linalg.solve(seen, reports - population[range(4), scales])
    expected = population[-1] + (in_time[4, :4] * errors[:, scales]) @ weights
    assert APPETITE.update(APPETITE.start(), *one)[-1, SCORES:HUNGER_IN] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("energy", [150, 400, 800])
def test_hunger_returns_when_it_was_forecast_to(energy):
    one = diary((-5, FIRST_REPORT, 75), (0, MEAL, energy), (20, FIRST_REPORT, 25))
    minutes = APPETITE.update(APPETITE.start(), *one)[-1, HUNGER_IN]
    assert 15 < minutes < 360
    assert rows_at(APPETITE, one, at(20 + minutes))[0, SCORES] == pytest.approx(50, abs=0.5)


def test_a_larger_meal_keeps_hunger_away_for_longer():
    waits = [
        APPETITE.update(APPETITE.start(), *diary((-5, FIRST_REPORT, 65), (0, MEAL, energy)))[-1, HUNGER_IN]
        for energy in (100, 300, 700)
    ]
    assert waits[0] < waits[1] < waits[2]
