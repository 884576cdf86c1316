import numpy as np
import pytest

from physiostream.estimators.forecast.augmentation import as_other_assay, as_other_sensor
from physiostream.estimators.forecast.kernels import FIRST_OTHER, MEAL, OWN
from physiostream.estimators.forecast.narx import Series
from physiostream.estimators.forecast.synthetic import MealEffect, daily_waves, visits

EFFECTS = [MealEffect(1.2, (20, 60)), MealEffect(-0.5, (40, 100))]


def test_invented_meals_act_in_each_hormones_direction_and_more_when_larger():
    rng, rows = np.random.default_rng(0), []
    for kcal, minutes, levels in (visits(EFFECTS, rng) for _ in range(300)):
        if FIRST_OTHER in levels:
            rows.append([kcal, *(level[:, minutes == 60].ravel() for level in levels.values())])
    kcal, rising, falling = np.hstack([row for row in rows if len(row[1])])
    groups = (kcal == 0, (kcal > 0) & (kcal < 300), kcal > 600)
    control, small, large = ([np.median(rising[group]), 1 / np.median(falling[group])] for group in groups)
    assert control == pytest.approx([1, 1], abs=0.1)
    assert (np.diff([control, small, large], axis=0) > 0.05).all()


def test_invented_days_resemble_each_other():
    rng = np.random.default_rng(0)
    traces = [daily_waves(5.0 * np.arange(288 * 10), rng) for _ in range(10)]
    assert 0.2 < np.mean([np.corrcoef(waves[288:], waves[:-288])[0, 1] for waves in traces]) < 0.8


@pytest.mark.parametrize("values", [np.full(8, 100.0), np.array([40.0, 400] * 4)])
def test_copies_of_odd_series_stay_usable(values):
    minutes = np.array([0, 5, 10, 10, 15, 20, 25, 1e7])
    series = Series(60_000 * minutes, np.array([OWN, OWN, MEAL, *[OWN] * 5]), values, np.array([[0, np.nan, np.nan]]))
    rng = np.random.default_rng(0)
    for _ in range(50):
        for copy in (as_other_sensor(series, rng), as_other_assay(series, rng, EFFECTS)):
            own = copy.values[copy.channels == OWN]
            assert len(own)
            assert ((own > 0) & np.isfinite(own)).all()
            assert (np.diff(copy.times) >= 0).all()
            assert len(copy.meals) == np.count_nonzero(copy.channels == MEAL)
