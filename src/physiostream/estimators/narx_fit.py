"""Fit a NARX model's population weights."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from physiostream.estimators.kernel import Floats, Ints
from physiostream.estimators.narx import NarxModel, Sampling, Series, scales_and_inputs
from physiostream.estimators.narx_steps import HIDDEN, INPUTS, KNOTS, MEAL, OWN, PERSONAL_INPUTS
from physiostream.estimators.skip_network import Schedule, SkipNetwork

_MINUTE = 60_000.0
_HOUR = 60 * _MINUTE
_MOST_ROWS = 400_000


class Recipe(NamedTuple):
    sampling: Sampling
    schedule: Schedule
    copies: int
    """How many varied copies of each person stand in for the people, sensors and habits that the data lacks."""
    stretch: tuple[float, float]
    """The range of a copy's slowing in time."""
    swing: tuple[float, float]
    """The range of the power that a copy's values are raised to."""
    noise: float
    """The largest relative error that is added to a copy."""
    adaptation: float
    drift: float


def sensor_recipe(least_scale: float) -> Recipe:
    """For a worn sensor, with thousands of samples a person. Meals are often not logged."""
    sampling = Sampling(longest_gap_minutes=45, level_share=0.02, least_scale=least_scale, meals_void=False)
    return Recipe(sampling, Schedule((HIDDEN,), 6000, 1e-3, 1e-4), 8, (0.9, 2.0), (0.8, 2.0), 0.015, 1e-3, 1e-4)


def assay_recipe(least_scale: float) -> Recipe:
    """For blood draws about a meal, with tens of samples a person."""
    sampling = Sampling(longest_gap_minutes=100, level_share=1, least_scale=least_scale, meals_void=True)
    return Recipe(sampling, Schedule((HIDDEN,), 2000, 3e-2, 1e-2), 16, (0.8, 1.4), (0.6, 1.5), 0.1, 1e-3, 1e-4)


def answers(series: Series, sampling: Sampling, horizons: Sequence[float]) -> Floats:
    """For each own sample and horizon, the value then, on the line between samples. NaN across a gap."""
    own = series.channels == OWN
    times, values = series.times[own], series.values[own]
    due = times[:, None] + np.array(horizons) * _MINUTE
    run = np.cumsum(np.diff(times, prepend=-np.inf) > sampling.longest_gap_minutes * _MINUTE)
    if sampling.meals_void:
        run += np.cumsum(series.channels == MEAL)[own]
    reached = np.append(run, -1)[np.searchsorted(times, due)]
    return np.where(reached == run[:, None], np.interp(due, times, values), np.nan)


def fit_narx(people: Sequence[Series], recipe: Recipe) -> NarxModel:
    """Raises `ValueError` if no sample is followed by another soon enough to learn from."""
    rng = np.random.default_rng(0)
    share = _MOST_ROWS // (len(people) * (recipe.copies + 1)) + 1
    parts = [part for series in people for part in _examples(series, recipe, share, rng)]
    inputs, changes, weights = (np.concatenate(column) for column in zip(*parts, strict=True))
    known = np.isfinite(changes)
    if not known.any():
        raise ValueError("no sample is followed by another soon enough to learn from")
    if not any(np.isfinite(series.meals[:, 1]).any() for series in people):
        inputs[:, [name.startswith(("carbohydrate", "load")) for name in INPUTS]] = 0  # they would only echo energy
    changes = np.nan_to_num(changes)
    size = np.sqrt((changes**2).sum(axis=0) / np.maximum(known.sum(axis=0), 1)) + 1e-3
    emphasis = known * np.where(np.array(KNOTS) <= 60, 1, 0.3)

    def slope(outputs: Floats, batch: Ints) -> Floats:
        """Of the squared error for the changes, and of a Laplace likelihood for the spreads."""
        error, log_spread = outputs[:, : len(KNOTS)] - changes[batch], outputs[:, len(KNOTS) :]
        by_change = np.clip(error / size, -4, 4) / size * weights[batch, None]
        by_spread = 0.3 * np.maximum(1 - np.abs(error) * np.exp(-log_spread.clip(-4, 4)), -5)
        return np.hstack([by_change * emphasis[batch], by_spread * emphasis[batch]])

    network = SkipNetwork.fit(INPUTS, inputs, 2 * len(KNOTS), slope, recipe.schedule)
    fitted, log_spreads = np.hsplit(network.predict(inputs), 2)
    misses = (changes - fitted) * np.exp(-log_spreads.clip(-4, 4))
    regressors = np.column_stack([inputs[:, PERSONAL_INPUTS], np.ones(len(inputs)), fitted[:, 1:3]])
    power = (regressors**2).mean(axis=0)
    return NarxModel(
        sampling=recipe.sampling,
        network=network,
        prior=np.where(power > 0, recipe.adaptation / np.maximum(power, 1e-3), 0).round(7).tolist(),
        drift=recipe.drift,
        reach=[_reach(column[seen]) for column, seen in zip(misses.T, known.T, strict=True)],
    )


def _reach(misses: Floats) -> tuple[float, float]:
    low, high = np.quantile(misses, [0.05, 0.95]) if len(misses) else (-2.3, 2.3)  # a Laplace law's
    return round(max(-low, 0.2), 3), round(max(high, 0.2), 3)


def _examples(
    series: Series, recipe: Recipe, most: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Inputs, changes in units of the scale, and weights that bring the loss back to the signal's own unit."""
    for copy in range(recipe.copies + 1):
        varied = _varied(series, recipe, rng) if copy else series
        changes = answers(varied, recipe.sampling, KNOTS) - varied.values[varied.channels == OWN, None]
        scales, inputs = scales_and_inputs(recipe.sampling, _with_less_context(varied, rng) if copy else varied)
        chosen = rng.permutation(np.flatnonzero(np.isfinite(changes).any(axis=1)))[:most]
        weights = np.minimum(scales**2 / np.mean(scales**2), 5)
        yield inputs[chosen], (changes / scales[:, None])[chosen], weights[chosen]


def _varied(series: Series, recipe: Recipe, rng: np.random.Generator) -> Series:
    """The same person, slower or quicker, with other swings, another sensor, and visits at other hours."""
    times, channels, values, meals = series
    own = channels == OWN
    stretch, power = np.exp(rng.uniform(*np.log(recipe.stretch))), np.exp(rng.uniform(*np.log(recipe.swing)))
    visit = np.cumsum(np.diff(times, prepend=times[0]) > 12 * _HOUR)
    times = times[0] + (times - times[0]) * stretch + np.cumsum(rng.uniform(0, 24 * _HOUR, visit[-1] + 1))[visit]
    times = times + (channels == MEAL) * rng.normal(0, 3 * _MINUTE, len(times))
    middle = np.median(values[own]) + recipe.sampling.least_scale
    values = np.where(own, middle * (values / middle) ** power, values)
    values = values * np.exp(rng.normal(0, rng.uniform(0, recipe.noise), len(values)))
    kept = ~own | (rng.random(len(own)) < rng.choice([1, 1, 0.8]))
    kept[np.argmax(own)] = True
    order = np.flatnonzero(kept)[np.argsort(times[kept], kind="stable")]
    return _chosen(Series(times, channels, values, meals), order)


def _with_less_context(series: Series, rng: np.random.Generator) -> Series:
    """The same own samples, from someone who logs less, or measures fewer other signals."""
    heard = rng.random(series.channels.max() + MEAL + 1) < 0.6
    heard[OWN] = True
    meals = series.meals if rng.random() < 0.75 else np.full_like(series.meals, np.nan)
    return _chosen(series._replace(meals=meals), np.flatnonzero(heard[series.channels]))


def _chosen(series: Series, rows: Ints) -> Series:
    is_meal = series.channels == MEAL
    meals = series.meals[(np.cumsum(is_meal) - 1)[rows[is_meal[rows]]]]
    return Series(series.times[rows], series.channels[rows], series.values[rows], meals)
