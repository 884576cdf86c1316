"""This module refits the imputer on a cohort, and tabulates its accuracy on held-out people."""

import numpy as np

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.training.appetite import diaries_of
from physiostream.adapters.offline.training.people import FEWEST_PEOPLE, Cohort
from physiostream.estimators.appetite.evaluation import ImputerAccuracy, cross_validate_imputer
from physiostream.estimators.appetite.fit import fit_imputer
from physiostream.estimators.appetite.kernels import HORMONES, IMPUTABLE
from physiostream.estimators.models import Model
from physiostream.monitor.events import Record
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.track import Models

SIGNALS_READ = (*HORMONES, "meal")


def train(cohort: Cohort) -> tuple[Model, list[Record]]:
    """Return the model file's data, and a table of its accuracy."""
    people = [diary for diary in diaries_of(cohort).values() if np.isin(range(IMPUTABLE), diary.channels).sum() > 1]
    if len(people) < FEWEST_PEOPLE:
        raise UserError(
            f"training needs two or more of glp1, cck and pyy from at least {FEWEST_PEOPLE} subjects,"
            f" and has {len(people)}"
        )
    try:
        model = fit_imputer(people, Models()["imputer"]["typical"])
        return model.model_dump(mode="json"), list(map(_record, cross_validate_imputer(people, model.typical)))
    except ValueError as error:
        raise UserError(f"too little data, once some subjects are held out: {error}") from None


def _record(accuracy: ImputerAccuracy) -> Record:
    figures = accuracy._asdict()
    missing, given = figures.pop("missing"), figures.pop("given")
    return {"hormone": missing, "from": given, "unit": SIGNALS[missing].unit, **figures}
