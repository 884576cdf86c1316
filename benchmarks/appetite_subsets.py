"""Repeat the appetite paper's Table 3 on the public infusion trial, with held-out people and no reports.

python benchmarks/appetite_subsets.py DATA SAMPLES

DATA is as for public_samples.py, and SAMPLES is the folder that it wrote.
docs/methods/data.md says where to get the data.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from public_samples import trials

from physiostream.adapters.cli.options import Format
from physiostream.adapters.cli.output import show
from physiostream.adapters.files import ReadOptions
from physiostream.adapters.offline.training.appetite import SIGNALS_READ, diaries_of
from physiostream.adapters.offline.training.people import Cohort
from physiostream.estimators.appetite.estimator import Appetite
from physiostream.estimators.appetite.evaluation import scores_at, without_hormones
from physiostream.estimators.appetite.fit import SUBSETS, fit_appetite, fit_imputer
from physiostream.estimators.appetite.kernels import HORMONES
from physiostream.estimators.cross_validation import folds, rmse
from physiostream.monitor.samples.signals import APPETITE_SCALES
from physiostream.monitor.track import Models

REPORTED = ["hunger_cm", "fullness_cm", "satiety_cm", "pfc_cm"]


def estimates(diaries, table):
    """Return the four estimated scores at each row of `table`, for each subset of the hormones."""
    found = {subset: np.full((len(table), 4), np.nan) for subset in [(), *SUBSETS]}
    for seen, unseen in folds(list(diaries)):
        people = [diaries[name] for name in seen]
        imputer = fit_imputer(people, Models()["imputer"]["typical"])
        full, timed = Appetite(fit_appetite(people, imputer), imputer), without_hormones(people, imputer)
        for name in set(unseen) & set(table.person):
            rows = (table.person == name).to_numpy()
            for subset, scores in found.items():
                times = 1000 * table.time[rows].to_numpy()
                scores[rows] = scores_at(full if subset else timed, diaries[name], subset, times)
    return found


def figures(subset, scores, table):
    """Return one row of the table. As in the paper, r compares the group's mean curves, averaged over six infusions."""
    reports = 10 * table[REPORTED].to_numpy()
    curves = pd.DataFrame(np.hstack([scores, reports]), table.index).groupby([table.condition, table.t_min]).mean()
    r = np.mean([[arm[k].corr(arm[k + 4]) for k in range(4)] for _, arm in curves.groupby("condition")], axis=0)
    return {
        "hormones": " ".join(HORMONES[k] for k in subset) or "none",
        **dict(zip(APPETITE_SCALES, r.round(3).tolist(), strict=True)),
        "mean_r": round(float(r.mean()), 3),
        "rmse_mm": rmse(scores - reports),
    }


if __name__ == "__main__":
    data, samples = map(Path, sys.argv[1:])
    table = trials(data).query("study == 'intragastric'")
    diaries = diaries_of(Cohort([samples / "trials.jsonl"], ReadOptions(), SIGNALS_READ))
    show([figures(subset, scores, table) for subset, scores in estimates(diaries, table).items()], Format.table)
