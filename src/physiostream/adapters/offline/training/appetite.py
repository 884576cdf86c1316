"""Refit the appetite network, and judge it on held-out people."""

from collections.abc import Iterator, Sequence

import numpy as np

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.training.people import FEWEST_PEOPLE, Cohort, folds, rmse
from physiostream.estimators.appetite.estimator import Appetite, ImputerModel
from physiostream.estimators.appetite.fit import REPORTS, Diary, fit_appetite, rows_at
from physiostream.estimators.appetite.kernels import FIRST_REPORT, HUNGER_IN, MEAL, SCORES
from physiostream.estimators.kernel import Floats
from physiostream.estimators.models import Model
from physiostream.monitor.events import Record
from physiostream.monitor.samples.signals import APPETITE_SCALES
from physiostream.monitor.times import HOUR
from physiostream.monitor.track import Models
from physiostream.monitor.tracks._meal_scores import MealScorer
from physiostream.monitor.tracks.appetite import AppetiteTrack, with_meal_energy

SIGNALS_READ = AppetiteTrack.signals
HORMONE_CHANNELS = range(FIRST_REPORT)


def diaries_of(cohort: Cohort) -> dict[str, Diary]:
    scorer = MealScorer(Models())
    return {
        name: Diary(block.times, block.channels, with_meal_energy(block, scorer))
        for name, block in cohort.blocks(SIGNALS_READ).items()
    }


def train(cohort: Cohort) -> tuple[Model, list[Record]]:
    imputer = ImputerModel.model_validate(Models()["imputer"])
    people = [diary for diary in diaries_of(cohort).values() if FIRST_REPORT in diary.channels]
    if len(people) < FEWEST_PEOPLE:
        raise UserError(f"training needs hunger reports from at least {FEWEST_PEOPLE} subjects, and has {len(people)}")
    try:
        return fit_appetite(people, imputer).model_dump(mode="json"), list(_figures(people, imputer))
    except ValueError as error:
        raise UserError(f"too little data, once some subjects are held out: {error}") from None


def without_hormones(people: Sequence[Diary], imputer: ImputerModel) -> Appetite:
    """The baseline: the same network, fitted on the time since the meal and its energy alone."""
    return Appetite(fit_appetite([diary.keeping([*REPORTS, MEAL]) for diary in people], imputer), imputer)


def scores_at(appetite: Appetite, diary: Diary, channels: Sequence[int], times: Floats) -> Floats:
    """The four scores at each of `times`, from the meals and `channels` alone."""
    return rows_at(appetite, diary.keeping([*channels, MEAL]), times)[:, SCORES:HUNGER_IN]


def _previous(times: Floats, scores: Floats) -> Floats:
    """Each scale's report before, if it is under three hours old."""
    previous = np.full_like(scores, np.nan)
    for scale, column in enumerate(scores.T):
        given = np.flatnonzero(np.isfinite(column))
        previous[given[1:], scale] = np.where(np.diff(times[given]) < 3 * HOUR, column[given[:-1]], np.nan)
    return previous


def _figures(people: Sequence[Diary], imputer: ImputerModel) -> Iterator[Record]:
    errors = []
    for seen, unseen in folds(people):
        full, timed = Appetite(fit_appetite(seen, imputer), imputer), without_hormones(seen, imputer)
        for diary in unseen:
            times, scores = diary.table(REPORTS)
            estimates = {
                "rmse": scores_at(full, diary, [*HORMONE_CHANNELS, *REPORTS], times),
                "without_hormones": scores_at(timed, diary, REPORTS, times),
                "without_reports": scores_at(full, diary, HORMONE_CHANNELS, times),
                "without_either": scores_at(timed, diary, [], times),
                "previous_report": _previous(times, scores),
            }
            errors.append(np.stack(list(estimates.values()), axis=-1) - scores[..., None])
    for scale, table in zip(APPETITE_SCALES, np.concatenate(errors).swapaxes(0, 1), strict=True):
        # All are judged on the same reports, unless none has a recent one before it.
        compared = np.isfinite(table).any(axis=0)
        table = table[np.isfinite(table[:, compared]).all(axis=1)]
        if compared.any():
            figures = zip(estimates, table.T, compared, strict=True)
            counts = {"scale": scale, "unit": "mm", "people": len(people), "reports": len(table)}
            yield counts | {name: rmse(column) if known else None for name, column, known in figures}
