"""This module refits the forecasters on a cohort, and tabulates their accuracy on held-out people."""

import logging

import numpy as np

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.training.people import FEWEST_PEOPLE, Cohort
from physiostream.estimators.forecast.evaluation import Accuracy, cross_validate
from physiostream.estimators.forecast.fit import assay_recipe, fit_narx, future_values, sensor_recipe
from physiostream.estimators.forecast.kernels import FIRST_OTHER, OWN
from physiostream.estimators.forecast.narx import ForecastModel, Series
from physiostream.estimators.models import Model
from physiostream.monitor.events import Record
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.track import Models
from physiostream.monitor.tracks._meal_scores import MealScorer
from physiostream.monitor.tracks.forecast import FORECAST_SIGNALS, HORMONES, meal_amounts, signals_for

log = logging.getLogger(__name__)

SIGNALS_READ = (*FORECAST_SIGNALS, "meal")
RECIPES = {"glucose": sensor_recipe(1)} | {
    hormone: assay_recipe(hormone, signals_for(hormone)[FIRST_OTHER:]) for hormone in HORMONES
}
_FEWEST_PAIRS = 5


def train(cohort: Cohort) -> tuple[Model, list[Record]]:
    """Return the model file's data and a table of accuracy. Signals with too little data keep their shipped weights."""
    fitted, held_out = {}, []
    for signal, recipe in RECIPES.items():
        people = list(series_of(cohort, signal).values())
        if len(people) >= FEWEST_PEOPLE:
            log.info("Fitting %s on %d people", signal, len(people))
            held_out += [_record(signal, len(people), accuracy) for accuracy in cross_validate(people, recipe)]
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
    """Return the series of each subject who has enough of `signal` to learn from."""
    scorer, found = MealScorer(Models()), {}
    for name, block in cohort.blocks(signals_for(signal)).items():
        series = Series(block.times, block.channels, block.values, meal_amounts(block, scorer))
        if (
            OWN in block.channels
            and np.isfinite(future_values(series, RECIPES[signal].sampling, [15])).sum() >= _FEWEST_PAIRS
        ):
            found[name] = series
    return found


def _record(signal: str, people: int, accuracy: Accuracy) -> Record:
    labels = {"signal": signal, "unit": SIGNALS[signal].unit, "minutes": accuracy.minutes, "people": people}
    return labels | accuracy._asdict()
