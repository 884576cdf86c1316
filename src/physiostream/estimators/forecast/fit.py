"""This module fits a NARX model's population weights.

The recipes' settings and the constants were chosen by trial, on the people that the shipped model was fitted on.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from physiostream.estimators.forecast.augmentation import as_other_assay, as_other_sensor, with_less_context
from physiostream.estimators.forecast.kernels import CARB, HIDDEN, INPUTS, KNOTS, MEAL, OWN
from physiostream.estimators.forecast.narx import Adaptation, NarxModel, Sampling, Series, scales_and_inputs
from physiostream.estimators.forecast.synthetic import MEAL_EFFECTS
from physiostream.estimators.kernel import Floats, kernel
from physiostream.estimators.networks.skip_network import Schedule, SkipNetwork

_MINUTE = 60_000.0
_MOST_ROWS = 600_000  # this bounds the memory and time of a fit
_KNOTS = len(KNOTS)
_LEAST_CHANGES = {"glp1": 0.2, "cck": 0.2, "pyy": 2, "ghrelin": 2, "insulin": 0.5}  # about the least that assays show
_FAR_EMPHASIS = 0.3  # knots past an hour count for less, so that the network serves the default horizons first
_SPREAD_EMPHASIS = 0.3  # the spreads count for less than the changes, with which they share the hidden units
_MOST_WEIGHT = 5  # no example counts for more than this many average ones


class Recipe(NamedTuple):
    """A recipe holds every choice in fitting one signal's model."""

    sampling: Sampling
    adaptation: Adaptation
    schedule: Schedule
    vary: Callable[[Series, np.random.Generator], Series]
    copies: int
    """This many varied copies of each person stand in for the people, devices and habits that the data lacks."""
    dropout: float
    """This is the probability that a copy lacks its meals, and likewise each other signal."""
    unused: tuple[str, ...]
    """Inputs whose names start with any of these are left out, because such data cannot teach them."""
    margin: float
    """Intervals must be this many times wider for new people than for those fitted on."""


def sensor_recipe(least_scale: float) -> Recipe:
    """Return the recipe for a worn sensor, which has thousands of samples a person, and often no logged meals."""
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
        dropout=0.5,
        unused=(),
        margin=1.1,
    )


def assay_recipe(hormone: str, others: Sequence[str]) -> Recipe:
    """Return the recipe for blood draws about a meal, which have tens of samples a person.

    `others` are the hormones that feed this one's forecast, in the order of their channels.
    """
    return Recipe(
        Sampling(longest_gap_minutes=100, level_share=1, least_scale=_LEAST_CHANGES[hormone], meals_void=True),
        Adaptation(
            corrected_prior=[*[0.04] * 6, 0.02, 0.002, *[0.02] * 8],
            plain_prior=[*[0.1] * 6, 0.3, 0.01],
            trust=1,
            conviction=10,
        ),
        Schedule((HIDDEN,), steps=1500, decay=0.025, direct_decay=0.1),
        partial(as_other_assay, effects=[MEAL_EFFECTS[name] for name in (hormone, *others)]),
        copies=32,
        dropout=0.1,
        unused=("habit_by_clock", "pace_by_clock", "logs_meals"),
        margin=1.35 if hormone == "ghrelin" else 1.15,  # ghrelin has the fewest real draws
    )


def future_values(series: Series, sampling: Sampling, horizons: Sequence[float]) -> Floats:
    """Return the value at each horizon after each own sample, read off the line between samples.

    It is NaN across a gap, and across a meal if meals void forecasts.
    """
    own = series.channels == OWN
    times, values = series.times[own], series.values[own]
    due = np.add.outer(np.array(horizons) * _MINUTE, times)  # in order along each row, which is quicker to look up
    run = np.cumsum(np.diff(times, prepend=-np.inf) > sampling.longest_gap_minutes * _MINUTE)
    if sampling.meals_void:
        run += np.cumsum(series.channels == MEAL)[own]
    reached = np.append(run, -1)[np.searchsorted(times, due)]
    return np.where(reached == run, np.interp(due, times, values), np.nan).T


def fit_narx(people: Sequence[Series], recipe: Recipe) -> NarxModel:
    """Fit a model. Raise `ValueError` if no sample is followed by another soon enough to learn from."""
    return next(fit_each(people, recipe, [recipe.schedule]))


def fit_each(people: Sequence[Series], recipe: Recipe, schedules: Sequence[Schedule]) -> Iterator[NarxModel]:
    """Yield a model for each schedule. They share their examples, which take about as long to make as a fit."""
    rng = np.random.default_rng(0)
    rows_per_copy = _MOST_ROWS // (len(people) * (recipe.copies + 1)) + 1
    parts = [part for series in people for part in _examples(series, recipe, rows_per_copy, rng)]
    inputs, changes, weights = (np.concatenate(column) for column in zip(*parts, strict=True))
    del parts
    known = np.isfinite(changes)
    if not known.any():
        raise ValueError("no sample is followed by another soon enough to learn from")
    unused = recipe.unused
    if not any(np.isfinite(series.meals[:, CARB]).any() for series in people):
        unused += ("carbohydrate", "load")  # they would only echo the energy
    inputs[:, [name.startswith(unused) for name in INPUTS]] = 0
    changes = np.nan_to_num(changes)
    size = np.sqrt((changes**2).sum(axis=0) / np.maximum(known.sum(axis=0), 1)) + 1e-3
    changes /= size  # so that one penalty suits every signal and horizon
    targets = np.column_stack([changes, known * np.where(np.array(KNOTS) <= 60, 1, _FAR_EMPHASIS), weights])
    # These may barely vary in one study and still range widely in life, so they are not magnified.
    least_scale = [0.3 * name.startswith(("meal", "energy", "other", "gap", "history")) for name in INPUTS]
    for schedule in schedules:
        network = SkipNetwork.fit(
            INPUTS,
            inputs,
            2 * _KNOTS,
            lambda outputs, batch: _slope(outputs, targets.take(batch, 0)),
            schedule,
            least_scale,
        )
        fitted, log_spreads = np.hsplit(network.predict(inputs), 2)
        errors = (changes - fitted) * np.exp(-log_spreads.clip(-4, 4))
        yield NarxModel(
            sampling=recipe.sampling,
            adaptation=recipe.adaptation,
            network=network.rescaled([*size, *np.ones(_KNOTS)], [*np.zeros(_KNOTS), *np.log(size)]),
            reach=[_half_widths(recipe.margin * column[seen]) for column, seen in zip(errors.T, known.T, strict=True)],
        )


@kernel
def _slope(outputs: Floats, targets: Floats) -> Floats:
    """Return the derivative of the loss: a squared error for the changes, and a Laplace likelihood for the spreads.

    A row of `targets` has the change at each knot, the emphasis on each, and the example's weight. The clipping keeps
    one wild example from throwing the fit.
    """
    slopes = np.empty_like(outputs)
    for row in range(len(outputs)):
        for knot in range(_KNOTS):
            error, emphasis = outputs[row, knot] - targets[row, knot], targets[row, _KNOTS + knot]
            scaled_error = abs(error) * math.exp(-min(max(outputs[row, _KNOTS + knot], -4.0), 4.0))
            slopes[row, knot] = min(max(error, -3.0), 3.0) * targets[row, -1] * emphasis
            slopes[row, _KNOTS + knot] = _SPREAD_EMPHASIS * max(1 - scaled_error, -5.0) * emphasis
    return slopes


def _half_widths(errors: Floats) -> tuple[float, float]:
    """Return the half-widths, below and above, of the interval that holds 90% of these errors."""
    low, high = np.quantile(errors, [0.05, 0.95]) if len(errors) else (-2.3, 2.3)  # a Laplace distribution's
    return round(max(-low, 0.2), 3), round(max(high, 0.2), 3)


def _examples(
    series: Series, recipe: Recipe, most: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Yield each copy's inputs, changes in units of the scale, and weights that put the loss in the signal's unit."""
    for copy in range(recipe.copies + 1):
        varied = recipe.vary(series, rng) if copy else series
        changes = future_values(varied, recipe.sampling, KNOTS) - varied.values[varied.channels == OWN, None]
        scales, inputs = scales_and_inputs(
            recipe.sampling, with_less_context(varied, recipe.dropout, rng) if copy else varied
        )
        chosen = rng.permutation(np.flatnonzero(np.isfinite(changes).any(axis=1)))[:most]
        weights = np.minimum(scales**2 / np.mean(scales**2), _MOST_WEIGHT)
        yield inputs[chosen].astype(np.float32), changes[chosen] / scales[chosen, None], weights[chosen]
