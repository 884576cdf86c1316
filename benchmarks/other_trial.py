"""Measure hormone forecasts and appetite scores in a kind of trial that they were not fitted on.

python benchmarks/other_trial.py SAMPLES

SAMPLES is the folder that public_samples.py wrote. Each figure is the error over the last value's: 30 minutes ahead
for a hormone, and at the next report for hunger.
docs/methods/data.md says where to get the data.
"""

import sys
from pathlib import Path

import numpy as np

from physiostream.adapters.cli.options import Format
from physiostream.adapters.cli.output import show
from physiostream.adapters.files import ReadOptions
from physiostream.adapters.offline.training import appetite, forecast
from physiostream.adapters.offline.training.people import Cohort
from physiostream.estimators.appetite.estimator import Appetite, ImputerModel
from physiostream.estimators.appetite.evaluation import scores_at
from physiostream.estimators.appetite.fit import REPORTS, fit_appetite
from physiostream.estimators.appetite.kernels import MEAL
from physiostream.estimators.cross_validation import rmse
from physiostream.estimators.forecast.evaluation import forecasts, measured
from physiostream.estimators.forecast.fit import fit_narx
from physiostream.estimators.forecast.kernels import OWN
from physiostream.monitor.times import HOUR
from physiostream.monitor.track import Models


def splits(diaries):
    """List each split's name and the people to score. The models are fitted on everybody else."""
    kcal = {name: diary.keeping([MEAL]).values.mean() for name, diary in diaries.items()}
    fed = sorted((name for name in kcal if kcal[name] > 0), key=kcal.get)
    third = len(fed) // 3
    yield "infusions", kcal.keys() - fed
    for names in (fed, fed[:third], fed[-third:]):
        yield f"meals of {kcal[names[0]]:.0f} to {kcal[names[-1]]:.0f} kcal", set(names)


def hormone_errors(hormone, seen, unseen):
    recipe = forecast.RECIPES[hormone]
    model = fit_narx(seen, recipe)
    for series in unseen:
        guesses = np.column_stack([forecasts(model, series)[:, 1, 0], series.values[series.channels == OWN]])
        yield guesses - measured(series, recipe)[:, 1:2]


def hunger_errors(_, seen, unseen):
    imputer = ImputerModel.model_validate(Models()["imputer"])
    estimator = Appetite(fit_appetite(seen, imputer), imputer)
    for diary in unseen:
        times, scores = diary.table(REPORTS)
        guesses = np.column_stack([scores_at(estimator, diary, range(MEAL), times)[1:, 0], scores[:-1, 0]])
        yield (guesses - scores[1:, :1])[np.diff(times) < 3 * HOUR]


if __name__ == "__main__":
    cohort = Cohort([Path(sys.argv[1], "trials.jsonl")], ReadOptions(), forecast.SIGNALS_READ + appetite.SIGNALS_READ)
    diaries = appetite.diaries_of(cohort)
    studies = [(name, forecast.series_of(cohort, name), hormone_errors) for name in ("cck", "insulin")]
    rows = []
    for split, names in splits(diaries):
        rows.append({"scored_on": split, "people": len(names)})
        for signal, people, errors in [*studies, ("hunger", diaries, hunger_errors)]:
            seen, unseen = ([people[name] for name in people if (name in names) == out] for out in (False, True))
            table = np.concatenate(list(errors(signal, seen, unseen)))
            ours, last = table[np.isfinite(table).all(axis=1)].T
            rows[-1][signal] = round(rmse(ours) / rmse(last), 3)
    show(rows, Format.table)
