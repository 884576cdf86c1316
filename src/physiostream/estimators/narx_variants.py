"""Varied copies of a person's series. A network fitted on them also serves people unlike those in the data."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter

from physiostream.estimators.kernel import Floats, Ints
from physiostream.estimators.narx import Series
from physiostream.estimators.narx_steps import MEAL, OWN

_MINUTE = 60_000.0


class MealEffect(NamedTuple):
    """An assumed response to 500 kcal, for a hormone that the data has seen only after infusions without energy."""

    log_change: float
    peak_minutes: tuple[float, float]


def as_other_sensor(series: Series, rng: np.random.Generator) -> Series:
    """Slower rises and clearance, and a wandering base, as in diabetes; on a noisier or sparser sensor."""
    if rng.random() < 0.5:
        series = _slowed(series, np.exp(rng.uniform(-0.1, 0.9)))
    own = series.channels == OWN
    level = series.values[own].mean()
    swings = series.values[own] - level
    if rng.random() < 0.5:
        swings += rng.uniform(0, 3) * _smoothed(swings, rng.uniform(4, 30))
    if rng.random() < 0.4:
        wander = _smoothed(_smoothed(rng.normal(size=len(swings)), 10), rng.uniform(20, 120))
        swings += rng.uniform(0, 1) * swings.std() * wander / np.sqrt(np.mean(wander**2))
    if rng.random() < 0.5:
        memory = rng.uniform(1, 5)
        swings += memory * _smoothed(rng.normal(0, rng.uniform(0, 0.025) * level, len(swings)), memory)
    values = series.values.copy()
    values[own] = np.maximum(rng.uniform(1, 1.5) * level + swings, level / 4)
    every = 3 if rng.random() < 0.15 else 1
    return _chosen(series._replace(values=values), np.flatnonzero(~own | ((np.cumsum(own) - 1) % every == 0)))


def as_other_assay(series: Series, rng: np.random.Generator, effect: MealEffect | None) -> Series:
    """Larger or smaller responses, with some draws missed and meals logged less exactly."""
    if effect and (series.meals[:, 0] == 0).any() and rng.random() < 0.4:
        series = _fed(series, effect, rng)
    times, channels, values, meals = series
    own = channels == OWN
    middle = np.median(values[own]) + 1e-9
    if rng.random() < 0.5:
        values = np.where(own, middle * (values / middle) ** np.exp(rng.uniform(-0.3, 0.3)), values)
    if rng.random() < 0.3:
        times = times + (channels == MEAL) * rng.normal(0, 2 * _MINUTE, len(times))
    meals = meals * (rng.random() > 0.07)
    kept = ~own | (rng.random(len(own)) < rng.choice([1, 0.85]))
    kept[np.argmax(own)] = True
    return _chosen(Series(times, channels, values, meals), np.flatnonzero(kept))


def with_less_context(series: Series, chance: float, rng: np.random.Generator) -> Series:
    """The same own samples, from someone who logs no meals or no amounts, or measures fewer other signals."""
    heard = rng.random(series.channels.max() + MEAL + 1) >= chance
    heard[OWN] = True
    meals = series.meals if rng.random() >= chance / 3 else np.full_like(series.meals, np.nan)
    return _chosen(series._replace(meals=meals), np.flatnonzero(heard[series.channels]))


def _fed(series: Series, effect: MealEffect, rng: np.random.Generator) -> Series:
    """Each meal without energy becomes a real one. The person's own swings shrink, and a gamma wave is added."""
    own, meals = series.channels == OWN, series.meals.copy()
    middle = np.median(series.values[own]) + 1e-9
    levels = middle * (series.values / middle) ** rng.uniform(0.25, 1)
    change, sharpness = effect.log_change * rng.uniform(0.3, 1.5), rng.uniform(0.6, 1.5)
    peak = np.exp(rng.uniform(*np.log(effect.peak_minutes))) * _MINUTE
    for meal, time in zip(meals, series.times[series.channels == MEAL], strict=True):
        if meal[0] == 0:
            meal[:] = rng.uniform(200, 900), np.nan, np.nan
            phase = ((series.times - time) / (peak * rng.lognormal(0, 0.15))).clip(0, 50)
            wave = (phase * np.exp(1 - phase)) ** sharpness * 2 * meal[0] / (meal[0] + 500) * rng.lognormal(0, 0.2)
            levels *= np.exp(change * wave)
    return series._replace(values=np.where(own, levels, series.values), meals=meals)


def _slowed(series: Series, factor: float) -> Series:
    """The first part of the series, played `factor` times slower and sampled at the same times."""
    own = series.channels == OWN
    times, first = np.unique(series.times[own], return_index=True)
    if len(times) < 2:
        return series
    source = times[0] + (series.times - times[0]) / factor
    after = np.searchsorted(times, source).clip(1, len(times) - 1)
    recorded = (source <= times[-1]) & (np.diff(times)[after - 1] < 2 * np.median(np.diff(times)))
    recorded[np.argmax(own)] = True
    values = np.where(own, CubicSpline(times, series.values[own][first])(source), series.values)
    moved = np.where(own, series.times, times[0] + (series.times - times[0]) * factor)
    return _chosen(Series(moved, series.channels, values, series.meals), np.flatnonzero(~own | recorded))


def _smoothed(values: Floats, samples: float) -> Floats:
    return np.asarray(lfilter([1 / samples], [1, 1 / samples - 1], values), np.float64)


def _chosen(series: Series, rows: Ints) -> Series:
    """Those rows, in time order."""
    rows = rows[np.argsort(series.times[rows], kind="stable")]
    is_meal = series.channels == MEAL
    meals = series.meals[(np.cumsum(is_meal) - 1)[rows[is_meal[rows]]]]
    return Series(series.times[rows], series.channels[rows], series.values[rows], meals)
