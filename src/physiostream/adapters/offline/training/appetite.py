"""This module refits the appetite network on a cohort, and tabulates its accuracy on held-out people."""

from collections.abc import Iterator, Sequence

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.training.people import FEWEST_PEOPLE, Cohort
from physiostream.estimators.appetite.estimator import ImputerModel
from physiostream.estimators.appetite.evaluation import cross_validate_appetite
from physiostream.estimators.appetite.fit import Diary, fit_appetite
from physiostream.estimators.appetite.kernels import FIRST_REPORT
from physiostream.estimators.models import Model
from physiostream.monitor.events import Record
from physiostream.monitor.samples.signals import APPETITE_SCALES
from physiostream.monitor.track import Models
from physiostream.monitor.tracks._meal_scores import MealScorer
from physiostream.monitor.tracks.appetite import AppetiteTrack, with_meal_energy

SIGNALS_READ = AppetiteTrack.signals


def diaries_of(cohort: Cohort) -> dict[str, Diary]:
    """Return each subject's diary, in which a meal's value is its energy."""
    scorer = MealScorer(Models())
    return {
        name: Diary(block.times, block.channels, with_meal_energy(block, scorer))
        for name, block in cohort.blocks(SIGNALS_READ).items()
    }


def train(cohort: Cohort) -> tuple[Model, list[Record]]:
    """Return the model file's data, and a table of its accuracy."""
    imputer = ImputerModel.model_validate(Models()["imputer"])
    people = [diary for diary in diaries_of(cohort).values() if FIRST_REPORT in diary.channels]
    if len(people) < FEWEST_PEOPLE:
        raise UserError(f"training needs hunger reports from at least {FEWEST_PEOPLE} subjects, and has {len(people)}")
    try:
        return fit_appetite(people, imputer).model_dump(mode="json"), list(_records(people, imputer))
    except ValueError as error:
        raise UserError(f"too little data, once some subjects are held out: {error}") from None


def _records(people: Sequence[Diary], imputer: ImputerModel) -> Iterator[Record]:
    for scale, reports, errors in cross_validate_appetite(people, imputer):
        yield {"scale": APPETITE_SCALES[scale], "unit": "mm", "people": len(people), "reports": reports, **errors}
