"""Fit a NARX model's population weights."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from physiostream.estimators.forecast.augmentation import as_other_assay, as_other_sensor, with_less_context
from physiostream.estimators.forecast.kernels import HIDDEN, INPUTS, KNOTS, MEAL, OWN
from physiostream.estimators.forecast.narx import Adaptation, NarxModel, Sampling, Series, scales_and_inputs
from physiostream.estimators.forecast.synthetic import MealEffect
from physiostream.estimators.kernel import Floats, kernel
from physiostream.estimators.networks.skip_network import Schedule, SkipNetwork

_MINUTE = 60_000.0
_MOST_ROWS = 600_000
_KNOTS = len(KNOTS)


class Recipe(NamedTuple):
    sampling: Sampling
    adaptation: Adaptation
    schedule: Schedule
    vary: Callable[[Series, np.random.Generator], Series]
    copies: int
    """How many varied copies of each person stand in for the people, devices and habits that the data lacks."""
    silence: float
    """The chance that a copy lacks its meals, and each other signal."""
    unused: tuple[str, ...]
    """The starts of the names of inputs that such data cannot teach."""
    margin: float
    """How much wider intervals must be for new people than for those fitted on."""


def sensor_recipe(least_scale: float) -> Recipe:
    """For a worn sensor, with thousands of samples a person. Meals are often not logged."""
    return Recipe(
        Sampling(longest_gap_minutes=45, level_share=0.02, least_scale=least_scale, meals_void=False),
        Adaptation(
            corrected_prior=[*[0.2] * 6, 0.001, 0.0001, 0.005, 0.001, 0.004, 0.015, 0.05, 0.03, 0.004, 0.004],
            plain_prior=[*[2] * 6, 0.05, 0.0005],
            trust=0.6,
            conviction=60,
        ),
        Schedule((HIDDEN,), steps=15_000, decay=2e-3, direct_decay=1e-3),
        as_other_sensor,
        copies=60,
        silence=0.5,
        unused=(),
        margin=1.1,
    )


def assay_recipe(least_scale: float, effects: Sequence[MealEffect]) -> Recipe:
    """For blood draws about a meal, with tens of samples a person. `effects` are its own, then the others'."""
    return Recipe(
        Sampling(longest_gap_minutes=100, level_share=1, least_scale=least_scale, meals_void=True),
        Adaptation(
            corrected_prior=[*[0.04] * 6, 0.02, 0.002, *[0.02] * 8],
            plain_prior=[*[0.1] * 6, 0.3, 0.01],
            trust=1,
            conviction=10,
        ),
        Schedule((HIDDEN,), steps=1500, decay=0.025, direct_decay=0.1),
        partial(as_other_assay, effects=effects),
        copies=32,
        silence=0.1,
        unused=("habit_by_clock", "pace_by_clock", "logs_meals"),
        margin=1.15,
    )


def answers(series: Series, sampling: Sampling, horizons: Sequence[float]) -> Floats:
    """For each own sample and horizon, the value then, on the line between samples. NaN across a gap."""
    own = series.channels == OWN
    times, values = series.times[own], series.values[own]
    due = np.add.outer(np.array(horizons) * _MINUTE, times)  # in order along each row, which is quicker to look up
    run = np.cumsum(np.diff(times, prepend=-np.inf) > sampling.longest_gap_minutes * _MINUTE)
    if sampling.meals_void:
        run += np.cumsum(series.channels == MEAL)[own]
    reached = np.append(run, -1)[np.searchsorted(times, due)]
    return np.where(reached == run, np.interp(due, times, values), np.nan).T


def fit_narx(people: Sequence[Series], recipe: Recipe) -> NarxModel:
    """Raises `ValueError` if no sample is followed by another soon enough to learn from."""
    return next(fit_each(people, recipe, [recipe.schedule]))


def fit_each(people: Sequence[Series], recipe: Recipe, schedules: Sequence[Schedule]) -> Iterator[NarxModel]:
    """A model for each schedule. They share their examples, which take about as long to make as a fit."""
    rng = np.random.default_rng(0)
    share = _MOST_ROWS // (len(people) * (recipe.copies + 1)) + 1
    parts = [part for series in people for part in _examples(series, recipe, share, rng)]
    inputs, changes, weights = (np.concatenate(column) for column in zip(*parts, strict=True))
    del parts
    known = np.isfinite(changes)
    if not known.any():
        raise ValueError("no sample is followed by another soon enough to learn from")
    unused = recipe.unused
    if not any(np.isfinite(series.meals[:, 1]).any() for series in people):
        unused += ("carbohydrate", "load")  # they would only echo the energy
    inputs[:, [name.startswith(unused) for name in INPUTS]] = 0
    changes = np.nan_to_num(changes)
    size = np.sqrt((changes**2).sum(axis=0) / np.maximum(known.sum(axis=0), 1)) + 1e-3
    changes /= size  # so that one penalty suits every signal and horizon
    lessons = np.column_stack([changes, known * np.where(np.array(KNOTS) <= 60, 1, 0.3), weights])
    # These may barely vary in one study and still range widely in life, so they are not magnified.
    least_scale = [0.3 * name.startswith(("meal", "energy", "other", "gap", "history")) for name in INPUTS]
    for schedule in schedules:
        network = SkipNetwork.fit(
            INPUTS,
            inputs,
            2 * _KNOTS,
            lambda outputs, batch: _slope(outputs, lessons.take(batch, 0)),
            schedule,
            least_scale,
        )
        fitted, log_spreads = np.hsplit(network.predict(inputs), 2)
        misses = (changes - fitted) * np.exp(-log_spreads.clip(-4, 4))
        yield NarxModel(
            sampling=recipe.sampling,
            adaptation=recipe.adaptation,
            network=network.rescaled([*size, *np.ones(_KNOTS)], [*np.zeros(_KNOTS), *np.log(size)]),
            reach=[_reach(recipe.margin * column[seen]) for column, seen in zip(misses.T, known.T, strict=True)],
        )


@kernel
def _slope(outputs: Floats, lessons: Floats) -> Floats:
    """Of the squared error for the changes, and of a Laplace likelihood for the spreads.

    A lesson is the change at each knot, the emphasis on each, and the example's weight.
    """
    slopes = np.empty_like(outputs)
    for row in range(len(outputs)):
        for knot in range(_KNOTS):
            error, emphasis = outputs[row, knot] - lessons[row, knot], lessons[row, _KNOTS + knot]
            miss = abs(error) * math.exp(-min(max(outputs[row, _KNOTS + knot], -4.0), 4.0))
            slopes[row, knot] = min(max(error, -3.0), 3.0) * lessons[row, -1] * emphasis
            slopes[row, _KNOTS + knot] = 0.3 * max(1 - miss, -5.0) * emphasis
    return slopes


def _reach(misses: Floats) -> tuple[float, float]:
    low, high = np.quantile(misses, [0.05, 0.95]) if len(misses) else (-2.3, 2.3)  # a Laplace law's
    return round(max(-low, 0.2), 3), round(max(high, 0.2), 3)


def _examples(
    series: Series, recipe: Recipe, most: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Inputs, changes in units of the scale, and weights that bring the loss back to the signal's own unit."""
    for copy in range(recipe.copies + 1):
        varied = recipe.vary(series, rng) if copy else series
        changes = answers(varied, recipe.sampling, KNOTS) - varied.values[varied.channels == OWN, None]
        scales, inputs = scales_and_inputs(
            recipe.sampling, with_less_context(varied, recipe.silence, rng) if copy else varied
        )
        chosen = rng.permutation(np.flatnonzero(np.isfinite(changes).any(axis=1)))[:most]
        weights = np.minimum(scales**2 / np.mean(scales**2), 5)
        yield inputs[chosen].astype(np.float32), changes[chosen] / scales[chosen, None], weights[chosen]
