"""Refit the imputer, and judge it on held-out people."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.training.appetite import diaries_of
from physiostream.adapters.offline.training.people import FEWEST_PEOPLE, Cohort, folds, rmse
from physiostream.estimators.appetite.estimator import Appetite, ImputerModel
from physiostream.estimators.appetite.fit import Diary, blank_appetite, fit_imputer, rows_at
from physiostream.estimators.appetite.kernels import HORMONES, LEVELS, MEAL, PAPERS
from physiostream.estimators.models import Model
from physiostream.monitor.events import Record
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.track import Models

SIGNALS_READ = (*HORMONES, "meal")


def train(cohort: Cohort) -> tuple[Model, list[Record]]:
    people = [diary for diary in diaries_of(cohort).values() if np.isin(range(PAPERS), diary.channels).sum() > 1]
    if len(people) < FEWEST_PEOPLE:
        raise UserError(
            f"training needs two or more of glp1, cck and pyy from at least {FEWEST_PEOPLE} subjects,"
            f" and has {len(people)}"
        )
    try:
        model = fit_imputer(people, Models()["imputer"]["typical"])
        return model.model_dump(mode="json"), list(_figures(people, model))
    except ValueError as error:
        raise UserError(f"too little data, once some subjects are held out: {error}") from None


def _figures(people: Sequence[Diary], whole: ImputerModel) -> Iterator[Record]:
    """Each hormone from each other one alone, for people in whom it was never measured."""
    pairs = defaultdict(list)
    for seen, unseen in folds(people):
        appetite = Appetite(blank_appetite(), fit_imputer(seen, whole.typical))
        means = [np.concatenate([diary.keeping([k]).values for diary in seen]).mean() for k in range(PAPERS)]
        for diary in unseen:
            times, levels = diary.table(range(PAPERS))
            for missing, given in permutations(range(PAPERS), 2):
                both = np.isfinite(levels[:, [missing, given]]).all(axis=1)
                imputed = rows_at(appetite, diary.keeping([given, MEAL]), times[both])[:, LEVELS + missing]
                if both.any():
                    pairs[missing, given].append((levels[both, missing], imputed, np.full(both.sum(), means[missing])))
    for (missing, given), parts in sorted(pairs.items()):
        truth, imputed, mean = map(np.concatenate, zip(*parts, strict=True))
        swings = [np.concatenate([part[k] - part[k].mean() for part in parts]) for k in range(2)]
        spread = swings[0].std() * swings[1].std()
        yield {
            "hormone": HORMONES[missing],
            "from": HORMONES[given],
            "unit": SIGNALS[HORMONES[missing]].unit,
            "people": len(parts),
            "draws": len(truth),
            "rmse": rmse(imputed - truth),
            "population_mean_rmse": rmse(mean - truth),
            "r_within_person": round(float(np.mean(swings[0] * swings[1]) / spread), 2) if spread > 1e-12 else None,
        }
