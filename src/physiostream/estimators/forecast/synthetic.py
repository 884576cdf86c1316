"""This module invents responses to meals, which stand in for the people and trials that the data lacks.

Every range here is an assumption, and wide on purpose: the network must learn to tell from a person's own samples
which kind of response it is seeing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from physiostream.estimators.forecast.kernels import FIRST_OTHER, OWN
from physiostream.estimators.kernel import Floats

_DAY = 1440
_MEAL_HOURS = np.array([0, 5, 11, 2.5, 8, 14])  # after breakfast: three meals, then three snacks
_MEAL_SIZES = np.array([1, 1, 1, 0.3, 0.4, 0.4])


class MealEffect(NamedTuple):
    """This is a hormone's assumed response to 500 kcal: the log of its peak over fasting, and that peak's time."""

    log_change: float
    peak_minutes: tuple[float, float]


MEAL_EFFECTS = {
    "glp1": MealEffect(0.75, (15, 55)),
    "cck": MealEffect(1.2, (10, 60)),
    "pyy": MealEffect(0.45, (25, 120)),
    "ghrelin": MealEffect(-0.45, (35, 110)),
    "insulin": MealEffect(1.9, (22, 60)),
}


class Visits(NamedTuple):
    """These are one person's visits to a laboratory, each with a meal at minute 0."""

    kcal: Floats
    minutes: Floats
    levels: dict[int, Floats]
    """Each measured channel has a row for each visit and a column for each of `minutes`. Fasting is about 1."""


def daily_waves(minutes: Floats, rng: np.random.Generator) -> Floats:
    """Return the rises in glucose, in any unit, of someone who eats at roughly regular hours and logs nothing."""
    day, clock = np.divmod(minutes + rng.uniform(0, _DAY), _DAY)
    today = np.unique(day, return_inverse=True)[1] + 1
    shape = (today[-1] + 1, len(_MEAL_HOURS))
    starts = 60 * rng.normal(rng.normal(_MEAL_HOURS + 5, 0.7), rng.uniform(0.3, 2), shape)
    sizes = _MEAL_SIZES * rng.lognormal(0, 0.3, shape[1])
    sizes = sizes * rng.lognormal(0, 0.5, shape) * (rng.random(shape) < np.minimum(sizes + 0.1, 0.9))
    peaks = log_uniform(35, 100, rng) * rng.lognormal(0, 0.3, shape)
    sharpness, tails = rng.uniform(1.5, 3, shape), rng.random() * rng.uniform(-0.3, 1, shape)
    waves = np.zeros(len(minutes))
    for back in (0, 1):
        eaten = today - back
        phase = (clock[:, None] + back * _DAY - starts[eaten]) / peaks[eaten]
        waves += (sizes[eaten] * (_wave(phase) ** sharpness[eaten] + tails[eaten] * _wave(phase / 2.5) ** 2)).sum(1)
    return waves


def visits(effects: Sequence[MealEffect], rng: np.random.Generator) -> Visits:
    """Invent one person's visits, in which a larger meal acts more and for longer on every hormone.

    `effects` are the forecast hormone's, and then the others'.
    """
    steps = np.repeat([rng.choice([10, 15, 15, 30]), 30, 60], rng.integers([2, 2, 0], [7, 5, 3]))
    minutes = np.concatenate([[-rng.uniform(5, 20), 0], steps.cumsum()])[rng.integers(2) :]
    minutes = minutes[minutes <= 300]
    count = int(rng.integers(2, 7))
    kcal = rng.lognormal(6, 0.45) * rng.lognormal(0, rng.uniform(0, 0.6), (count, 1))
    delays = (kcal / 500) ** 0.2 * rng.lognormal(0, 0.2, kcal.shape)
    kcal *= rng.random(kcal.shape) > rng.choice([0, 0, 0, 0.3, 0.7])  # the control visits
    sizes = 2 * kcal / (kcal + 500) * rng.lognormal(0, 0.2, kcal.shape)
    levels: dict[int, Floats] = {}
    for channel, effect in zip((OWN, *range(FIRST_OTHER, len(effects) + 1)), effects, strict=True):
        if channel == OWN or rng.random() < 0.6:
            levels[channel] = _response(effect, minutes / delays, sizes, rng) * _scatter(effect, minutes, count, rng)
    return Visits(kcal.ravel(), minutes, levels)


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    """Draw a number between `low` and `high` whose logarithm is uniform."""
    return float(low * (high / low) ** rng.random())


def _response(effect: MealEffect, minutes: Floats, sizes: Floats, rng: np.random.Generator) -> Floats:
    """Return a level that reaches a peak, and then falls briskly, stays on a plateau, or has a second phase."""
    peak, second = log_uniform(*effect.peak_minutes, rng), rng.uniform(0, 0.8)
    phase = minutes / (peak * rng.lognormal(0, 0.12, sizes.shape))
    sharpness = np.where(phase < 1, rng.uniform(0.7, 2), log_uniform(min(peak / 200, 1), 1, rng))
    wave = (_wave(phase) ** sharpness + second * _wave(phase / rng.uniform(2, 4)) ** 2) / (1 + second / 2)
    wave *= sizes * rng.lognormal(rng.normal(-0.1, 0.5), rng.uniform(0.1, 0.3), sizes.shape)
    change = effect.log_change
    return np.asarray(1 + np.expm1(change) * wave if change > 0 else np.exp(change * wave))


def _scatter(effect: MealEffect, minutes: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return factors for each visit's own level, a slow drift within it, and the assay's error.

    A hormone that responds more also scatters more.
    """
    alike = np.exp(-np.abs(np.subtract.outer(minutes, minutes)) / rng.uniform(30, 150))
    covariance = rng.uniform(0.3, 1.5) ** 2 * alike + np.eye(len(minutes))
    size = (0.07 + 0.065 * abs(effect.log_change)) * rng.lognormal(0, 0.4)
    errors = rng.multivariate_normal(np.zeros(len(minutes)), size**2 * covariance + 0.12**2, count, method="cholesky")
    return np.exp(errors)


def _wave(phase: Floats) -> Floats:
    """Return a wave that starts at phase 0, and peaks with a height of 1 at phase 1."""
    phase = phase.clip(0, 60)
    return np.asarray(phase * np.exp(1 - phase))
