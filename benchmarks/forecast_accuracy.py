"""Measure glucose forecasts where `train forecast` does not: without meal logs, on other devices, and before lows.

python benchmarks/forecast_accuracy.py SAMPLES [EXPORT...]

SAMPLES is the folder that public_samples.py wrote. Each EXPORT has the glucose of other people.
docs/methods/data.md says where to get the data.
"""

import sys
from pathlib import Path

import numpy as np

from physiostream.adapters.cli.options import Format
from physiostream.adapters.cli.output import show
from physiostream.adapters.files import ReadOptions
from physiostream.adapters.offline.training.forecast import RECIPES, SIGNALS_READ, series_of
from physiostream.adapters.offline.training.people import Cohort
from physiostream.estimators.cross_validation import folds, rmse
from physiostream.estimators.forecast.evaluation import forecasts, measured, own_lags_only
from physiostream.estimators.forecast.fit import fit_narx
from physiostream.estimators.forecast.kernels import OWN
from physiostream.estimators.forecast.narx import ForecastModel, Series
from physiostream.monitor.times import MINUTE
from physiostream.monitor.track import Models

RECIPE = RECIPES["glucose"]
LOW = 70


def without_meals(series):
    own = series.channels == OWN
    return Series(series.times[own], series.channels[own], series.values[own])


def accuracy(name, pairs):
    """Score `pairs`, each of which is a model and a series that it was not fitted on."""
    ours = np.concatenate([forecasts(model, series) for model, series in pairs])
    plain = np.concatenate([forecasts(own_lags_only(model), series) for model, series in pairs])
    truths = np.concatenate([measured(series, RECIPE) for _, series in pairs])
    last = np.concatenate([series.values for _, series in pairs])
    for h, minutes in ((1, 30), (2, 60)):
        known = np.isfinite(truths[:, h])
        truth, (value, low, high) = truths[known, h], ours[known, h].T
        yield {
            "data": name,
            "minutes": minutes,
            "forecasts": len(truth),
            "rmse": rmse(value - truth),
            "own_lags_rmse": rmse(plain[known, h, 0] - truth),
            "last_value_rmse": rmse(last[known] - truth),
            "coverage": round(float(np.mean((low <= truth) & (truth <= high))), 3),
        }


def warnings(pairs, level):
    """Count warnings. A low is three samples under 70 after six above. A true warning comes in the 30 min before."""
    lows = foreseen = raised = false = 0
    for model, series in pairs:
        times, low = series.times, series.values < LOW
        warned = (forecasts(model, series)[:, :2, 0].min(axis=1) < level) & ~low
        for i in range(6, len(low) - 6):
            if low[i : i + 3].all() and not low[i - 6 : i].any() and times[i] - times[i - 6] < 35 * MINUTE:
                lows, foreseen = lows + 1, foreseen + int(warned[i - 6 : i].any())
            if warned[i] and not (warned | low)[i - 6 : i].any():
                raised, false = raised + 1, false + int(not low[i : i + 7].any())
    return {"below": level, "lows": lows, "foreseen": foreseen, "warnings": raised, "false": false}


if __name__ == "__main__":
    people = list(series_of(Cohort([Path(sys.argv[1], "cgm.jsonl")], ReadOptions(), SIGNALS_READ), "glucose").values())
    held_out = []
    for seen, unseen in folds(people):
        model = fit_narx(seen, RECIPE)
        held_out += [(model, without_meals(series)) for series in unseen]
    rows = list(accuracy("held out, no meals", held_out))
    shipped = ForecastModel.model_validate(Models()["forecast"]).signals["glucose"]
    for path in map(Path, sys.argv[2:]):
        others = series_of(Cohort([path], ReadOptions(timezone="UTC"), ["glucose"]), "glucose").values()
        rows += accuracy(path.name, [(shipped, series) for series in others])
    show(rows, Format.table)
    show([warnings(held_out, level) for level in (70, 75, 80)], Format.table)
