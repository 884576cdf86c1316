"""This module scores the forecaster on held-out people, against simpler forecasts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from physiostream.estimators.cross_validation import folds, rmse
from physiostream.estimators.forecast.fit import Recipe, fit_each, future_values
from physiostream.estimators.forecast.kernels import FIRST_POINT, FORECAST, OWN, POINT_WIDTH
from physiostream.estimators.forecast.narx import HORIZONS, Narx, NarxModel, Series
from physiostream.estimators.kernel import Floats

_MINUTE = 60_000
_TOLERANCE_MS = 2.5 * _MINUTE  # half of a glucose sensor's step


class Accuracy(NamedTuple):
    """This is the accuracy at a horizon of `minutes`, over a count of `forecasts`. Errors are in the signal's unit."""

    minutes: int
    forecasts: int
    rmse: float
    linear_rmse: float
    """This is the error of the same forecaster without its hidden layer."""
    own_lags_rmse: float
    """This is the error of least squares on each person's own lags alone."""
    last_value_rmse: float
    coverage: float
    """This share of the measured values fell inside the interval."""


def cross_validate(people: Sequence[Series], recipe: Recipe) -> Iterator[Accuracy]:
    """Yield the accuracy on held-out people at each default horizon that has measured values."""
    made, scored = [], []
    for seen, unseen in folds(people):
        models = _fit_with_baselines(seen, recipe)
        made += [[forecasts(model, series) for model in models] for series in unseen]
        scored += unseen
    network, linear, own_lags = (np.concatenate(column) for column in zip(*made, strict=True))
    truths = np.concatenate([measured(series, recipe) for series in scored])
    last = np.concatenate([series.values[series.channels == OWN] for series in scored])
    for h, minutes in enumerate(HORIZONS):
        known = np.isfinite(truths[:, h])
        truth, (value, low, high) = truths[known, h], network[known, h].T
        if known.any():
            yield Accuracy(
                minutes=minutes,
                forecasts=len(truth),
                rmse=rmse(value - truth),
                linear_rmse=rmse(linear[known, h, FORECAST] - truth),
                own_lags_rmse=rmse(own_lags[known, h, FORECAST] - truth),
                last_value_rmse=rmse(last[known] - truth),
                coverage=round(float(np.mean((low <= truth) & (truth <= high))), 3),
            )


def forecasts(model: NarxModel, series: Series) -> Floats:
    """Return the forecast, its low and its high, for each own sample and default horizon."""
    narx = Narx(model)
    return narx.update(narx.start(), *series)[:, FIRST_POINT:].reshape(-1, len(HORIZONS), POINT_WIDTH)


def measured(series: Series, recipe: Recipe) -> Floats:
    """Return the true value for each forecast, or NaN unless a sample was really taken at about that time.

    A value from between distant samples would hide the assay's noise.
    """
    times = series.times[series.channels == OWN]
    due = times[:, None] + np.array(HORIZONS) * _MINUTE
    taken = np.searchsorted(times, due + _TOLERANCE_MS) > np.searchsorted(times, due - _TOLERANCE_MS)
    return np.where(taken, future_values(series, recipe.sampling, HORIZONS), np.nan)


def own_lags_only(model: NarxModel) -> NarxModel:
    """Return a model that never mixes in its network, which leaves least squares on the person's own lags."""
    adaptation = model.adaptation.model_copy(update={"trust": 0, "conviction": 1e12})
    return model.model_copy(update={"adaptation": adaptation})


def _fit_with_baselines(people: Sequence[Series], recipe: Recipe) -> tuple[NarxModel, NarxModel, NarxModel]:
    """Return the full model, one whose hidden layer is penalised to nothing, and one of own lags only."""
    flat = recipe.schedule._replace(decay=100, steps=min(recipe.schedule.steps, 3000))
    network, linear = fit_each(people, recipe, [recipe.schedule, flat])
    return network, linear, own_lags_only(network)
