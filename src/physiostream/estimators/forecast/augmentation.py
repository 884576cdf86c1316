"""This module makes varied copies of a series, so that a fit also serves people unlike those in the data.

Every probability and range here is an assumption, chosen by trial.
"""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter

from physiostream.estimators.forecast.kernels import MEAL, OWN
from physiostream.estimators.forecast.narx import Series
from physiostream.estimators.forecast.synthetic import MealEffect, daily_waves, log_uniform, visits
from physiostream.estimators.kernel import Floats, Ints

_MINUTE = 60_000.0
_WEEK = 7 * 1440 * _MINUTE


def as_other_sensor(series: Series, rng: np.random.Generator) -> Series:
    """Return a copy as if from another person and sensor.

    It may have larger and slower swings about a higher, wandering base, as in diabetes, and be noisier or sparser.
    """
    recorded = series.values[series.channels == OWN]
    series = _with_invented_meals(series, rng) if rng.random() < 0.45 else _sluggish(series, rng)
    own = series.channels == OWN
    swings = series.values[own] - series.values[own].mean()
    if rng.random() < 0.6:
        swings += rng.uniform(0, 0.9) * swings.std() * _wander(len(swings), rng.uniform(20, 200), rng)
    if rng.random() < 0.7:
        memory, bursts = rng.uniform(1, 5), np.exp(rng.uniform(0, 0.9) * _wander(len(swings), rng.uniform(1, 40), rng))
        shocks = rng.uniform(0, 0.02) * recorded.mean() * rng.standard_t(4, len(swings)) * _normalised(bursts)
        swings += memory * _smoothed(shocks, memory)
    level = rng.uniform(0.85, 1.15) * recorded.mean() + rng.uniform(0.5, 2.5) * max(swings.std() - recorded.std(), 0)
    values = series.values.copy()
    values[own] = np.maximum(level + swings, recorded.mean() / 3).round()
    every = 3 if rng.random() < 0.12 else 1
    return _select(series._replace(values=values), np.flatnonzero(~own | ((np.cumsum(own) - 1) % every == 0)))


def as_other_assay(series: Series, rng: np.random.Generator, effects: Sequence[MealEffect]) -> Series:
    """Return a copy as if from another laboratory trial.

    It is either invented, or has larger or smaller responses, with some draws missed and meals logged less exactly.
    """
    if rng.random() < (0.25 if (series.meals[:, 0] > 0).any() else 0.55):  # real meals are scarce, so keep more
        return _in_invented_trial(series, effects, rng)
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
    return _select(Series(times, channels, values, meals), np.flatnonzero(kept))


def with_less_context(series: Series, probability: float, rng: np.random.Generator) -> Series:
    """Return the same own samples, as if from someone who logs no meals or amounts, or measures fewer signals."""
    kept = rng.random(series.channels.max() + MEAL + 1) >= probability
    kept[OWN] = True
    meals = series.meals if rng.random() >= probability / 3 else np.full_like(series.meals, np.nan)
    return _select(series._replace(meals=meals), np.flatnonzero(kept[series.channels]))


def _in_invented_trial(series: Series, effects: Sequence[MealEffect], rng: np.random.Generator) -> Series:
    """Return an invented trial, in which only the person's fasting level remains.

    Some trials record a drink's energy as none, and it acts all the same.
    """
    kcal, minutes, levels = visits(effects, rng)
    fasting, starts = np.quantile(series.values[series.channels == OWN], 0.2), _WEEK * np.arange(len(kcal))
    draws = np.add.outer(starts, minutes * _MINUTE).ravel()
    times: Floats = np.concatenate([starts, *(draws + rng.normal() for _ in levels)])  # assays come in any order
    channels = np.repeat([MEAL, *levels], [len(starts), *[len(draws)] * len(levels)])
    values = fasting * np.concatenate([np.zeros(len(starts)), *(level.ravel() for level in levels.values())])
    meals = np.outer(kcal * (rng.random() > 0.25), [1, np.nan, np.nan])
    return _select(Series(times, channels, values, meals), np.arange(len(times)))


def _with_invented_meals(series: Series, rng: np.random.Generator) -> Series:
    """Lay invented, unlogged meals over the recording, which stays beneath them and lends its texture."""
    times, channels, values, _ = _select(series, np.flatnonzero(series.channels == OWN))
    waves = daily_waves(times / _MINUTE, rng)
    waves = rng.uniform(0.7, 2.5) * values.std() * _normalised(waves - waves.mean())
    return Series(times, channels, rng.uniform(0.3, 1) * values + waves)


def _sluggish(series: Series, rng: np.random.Generator) -> Series:
    """Return a copy that may have slower and higher rises, and may have slower clearance."""
    factor = log_uniform(0.9, 3.3, rng) if rng.random() < 0.6 else 1
    series = _slowed(series, factor) if factor != 1 else series
    own, values = series.channels == OWN, series.values.copy()
    swings = values[own] - values[own].mean()
    if rng.random() < 0.5:
        swings += rng.uniform(0, 3) * _smoothed(swings, rng.uniform(4, 30))
    values[own] = swings * factor ** rng.random()
    return series._replace(values=values)


def _slowed(series: Series, factor: float) -> Series:
    """Return the first part of the series, played `factor` times slower and sampled at the same times."""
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
    return _select(Series(moved, series.channels, values, series.meals), np.flatnonzero(~own | recorded))


def _wander(length: int, samples: float, rng: np.random.Generator) -> Floats:
    """Return smooth noise of unit size, whose memory is about `samples` long."""
    return _normalised(_smoothed(_smoothed(rng.normal(size=length), 8), samples))


def _normalised(values: Floats) -> Floats:
    """Scale the values to a root mean square of 1."""
    return np.asarray(values / (np.sqrt(np.mean(values**2)) + 1e-9))


def _smoothed(values: Floats, samples: float) -> Floats:
    """Return the exponential moving average over about `samples` values."""
    return np.asarray(lfilter([1 / samples], [1, 1 / samples - 1], values), np.float64)


def _select(series: Series, rows: Ints) -> Series:
    """Return a series of only these rows, in time order."""
    rows = rows[np.argsort(series.times[rows], kind="stable")]
    is_meal = series.channels == MEAL
    meals = series.meals[(np.cumsum(is_meal) - 1)[rows[is_meal[rows]]]]
    return Series(series.times[rows], series.channels[rows], series.values[rows], meals)
