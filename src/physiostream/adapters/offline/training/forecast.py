"""Refit the forecasters, and judge them on held-out people."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.training.people import FEWEST_PEOPLE, Cohort, folds, rmse
from physiostream.estimators.forecast.fit import Recipe, answers, assay_recipe, fit_each, fit_narx, sensor_recipe
from physiostream.estimators.forecast.kernels import OWN
from physiostream.estimators.forecast.narx import HORIZONS, ForecastModel, Narx, NarxModel, Series
from physiostream.estimators.forecast.synthetic import MealEffect
from physiostream.estimators.kernel import Floats
from physiostream.estimators.models import Model
from physiostream.monitor.events import Record
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import MINUTE
from physiostream.monitor.track import Models
from physiostream.monitor.tracks._meal_scores import MealScorer
from physiostream.monitor.tracks.forecast import FORECAST_SIGNALS, meal_amounts, signals_for

log = logging.getLogger(__name__)

SIGNALS_READ = (*FORECAST_SIGNALS, "meal")
_EFFECTS = {
    "glp1": MealEffect(0.75, (15, 55)),
    "cck": MealEffect(1.2, (10, 60)),
    "pyy": MealEffect(0.45, (25, 120)),
    "ghrelin": MealEffect(-0.45, (35, 110)),
    "insulin": MealEffect(1.9, (22, 60)),
}
_LEAST_CHANGES = {"glp1": 0.2, "cck": 0.2, "pyy": 2, "ghrelin": 2, "insulin": 0.5}  # about the least that assays show
RECIPES = {"glucose": sensor_recipe(1)} | {
    hormone: assay_recipe(least, [_EFFECTS[name] for name in signals_for(hormone) if name != "meal"])
    for hormone, least in _LEAST_CHANGES.items()
}
RECIPES["ghrelin"] = RECIPES["ghrelin"]._replace(margin=1.35)  # it has the fewest real draws
_FEWEST_PAIRS = 5


def train(cohort: Cohort) -> tuple[Model, list[Record]]:
    """Signals with too little data keep their shipped weights."""
    fitted, held_out = {}, []
    for signal, recipe in RECIPES.items():
        people = list(series_of(cohort, signal).values())
        if len(people) >= FEWEST_PEOPLE:
            log.info("Fitting %s on %d people", signal, len(people))
            held_out += list(_figures(signal, people, recipe))
            fitted[signal] = fit_narx(people, recipe)
    if not fitted:
        raise UserError(
            f"training needs one of {', '.join(RECIPES)} from at least {FEWEST_PEOPLE} subjects,"
            f" each with {_FEWEST_PAIRS} or more samples that others follow within the hour"
        )
    if kept := [signal for signal in RECIPES if signal not in fitted]:
        log.info("Too little data, so the shipped weights stay for: %s", ", ".join(kept))
        fitted = ForecastModel.model_validate(Models()["forecast"]).signals | fitted
    return ForecastModel(signals=fitted).model_dump(mode="json"), held_out


def series_of(cohort: Cohort, signal: str) -> dict[str, Series]:
    """Of those people who have enough to learn from."""
    scorer, found = MealScorer(Models()), {}
    for name, block in cohort.blocks(signals_for(signal)).items():
        series = Series(block.times, block.channels, block.values, meal_amounts(block, scorer))
        if (
            OWN in block.channels
            and np.isfinite(answers(series, RECIPES[signal].sampling, [15])).sum() >= _FEWEST_PAIRS
        ):
            found[name] = series
    return found


def rivals(people: Sequence[Series], recipe: Recipe) -> dict[str, NarxModel]:
    """The network; the same without its hidden layer; and least squares on each person's own lags alone."""
    flat = recipe.schedule._replace(decay=100, steps=min(recipe.schedule.steps, 3000))
    network, linear = fit_each(people, recipe, [recipe.schedule, flat])
    alone = recipe.adaptation.model_copy(update={"trust": 0, "conviction": 1e12})
    return {
        "network": network,
        "linear": linear,
        "own_lags": network.model_copy(update={"adaptation": alone}),
    }


def forecasts(model: NarxModel, series: Series) -> Floats:
    """For each own sample and horizon: the forecast, its low and its high."""
    narx = Narx(model)
    return narx.update(narx.start(), *series)[:, 3:].reshape(-1, len(HORIZONS), 3)


def measured(series: Series, recipe: Recipe) -> Floats:
    """Each forecast's answer, where a sample was really taken then. An interpolated one would hide assay noise."""
    times = series.times[series.channels == OWN]
    due = times[:, None] + np.array(HORIZONS) * MINUTE
    taken = np.searchsorted(times, due + 2.5 * MINUTE) > np.searchsorted(times, due - 2.5 * MINUTE)
    return np.where(taken, answers(series, recipe.sampling, HORIZONS), np.nan)


def _figures(signal: str, people: Sequence[Series], recipe: Recipe) -> Iterator[Record]:
    made, scored = [], []
    for seen, unseen in folds(people):
        models = rivals(seen, recipe)
        made += [[forecasts(model, series) for model in models.values()] for series in unseen]
        scored += unseen
    network, linear, own_lags = (np.concatenate(column) for column in zip(*made, strict=True))
    truths = np.concatenate([measured(series, recipe) for series in scored])
    last = np.concatenate([series.values[series.channels == OWN] for series in scored])
    for h, minutes in enumerate(HORIZONS):
        known = np.isfinite(truths[:, h])
        truth, (value, low, high) = truths[known, h], network[known, h].T
        if known.any():
            yield {
                "signal": signal,
                "unit": SIGNALS[signal].unit,
                "minutes": minutes,
                "people": len(people),
                "forecasts": len(truth),
                "rmse": rmse(value - truth),
                "linear_rmse": rmse(linear[known, h, 0] - truth),
                "own_lags_rmse": rmse(own_lags[known, h, 0] - truth),
                "last_value_rmse": rmse(last[known] - truth),
                "coverage": round(float(np.mean((low <= truth) & (truth <= high))), 3),
            }
