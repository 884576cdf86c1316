"""This module scores the appetite model and the imputer on held-out people, against simpler estimates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from physiostream.estimators.appetite.estimator import Appetite, ImputerModel
from physiostream.estimators.appetite.fit import (
    HORMONE_CHANNELS,
    REPORTS,
    Diary,
    blank_appetite,
    fit_appetite,
    fit_imputer,
    rows_at,
)
from physiostream.estimators.appetite.kernels import HORMONES, HUNGER_IN, IMPUTABLE, LEVELS, MEAL, SCORES
from physiostream.estimators.cross_validation import folds, rmse
from physiostream.estimators.kernel import Floats

_SAME_VISIT_MS = 3 * 3_600_000  # a visit in the trials lasted three hours


class ScaleAccuracy(NamedTuple):
    """This is the accuracy on one scale, over a count of `reports`."""

    scale: int
    reports: int
    errors: dict[str, float | None]
    """The full model has its root mean square error in mm under `rmse`, and each baseline under its own name."""


class ImputerAccuracy(NamedTuple):
    """This is the accuracy of imputing the `missing` hormone from the `given` one. Errors are in the former's unit."""

    missing: str
    given: str
    people: int
    draws: int
    rmse: float
    population_mean_rmse: float
    r_within_person: float | None
    """This correlates imputed and true levels about each person's means. It is None if either never varies."""


def cross_validate_appetite(people: Sequence[Diary], imputer: ImputerModel) -> Iterator[ScaleAccuracy]:
    """Yield the accuracy on held-out people for each reported scale. Each report is estimated before it is seen."""
    errors = []
    for seen, unseen in folds(people):
        full, meals_only = Appetite(fit_appetite(seen, imputer), imputer), without_hormones(seen, imputer)
        for diary in unseen:
            times, scores = diary.table(REPORTS)
            estimates = {
                "rmse": scores_at(full, diary, [*HORMONE_CHANNELS, *REPORTS], times),
                "without_hormones": scores_at(meals_only, diary, REPORTS, times),
                "without_reports": scores_at(full, diary, HORMONE_CHANNELS, times),
                "without_either": scores_at(meals_only, diary, [], times),
                "previous_report": _previous_reports(times, scores),
            }
            errors.append(np.stack(list(estimates.values()), axis=-1) - scores[..., None])
    for scale, table in enumerate(np.concatenate(errors).swapaxes(0, 1)):
        # All are judged on the same reports, unless none has a recent one before it.
        compared = np.isfinite(table).any(axis=0)
        table = table[np.isfinite(table[:, compared]).all(axis=1)]
        if compared.any():
            columns = zip(estimates, table.T, compared, strict=True)
            figures = {name: rmse(column) if known else None for name, column, known in columns}
            yield ScaleAccuracy(scale, len(table), figures)


def cross_validate_imputer(people: Sequence[Diary], typical: Sequence[float]) -> Iterator[ImputerAccuracy]:
    """Yield the accuracy of each hormone from each other one alone, as if it was never measured in that person."""
    pairs = defaultdict(list)
    for seen, unseen in folds(people):
        appetite = Appetite(blank_appetite(), fit_imputer(seen, typical))
        means = [np.concatenate([diary.keeping([k]).values for diary in seen]).mean() for k in range(IMPUTABLE)]
        for diary in unseen:
            times, levels = diary.table(range(IMPUTABLE))
            for missing, given in permutations(range(IMPUTABLE), 2):
                both = np.isfinite(levels[:, [missing, given]]).all(axis=1)
                imputed = rows_at(appetite, diary.keeping([given, MEAL]), times[both])[:, LEVELS + missing]
                if both.any():
                    pairs[missing, given].append((levels[both, missing], imputed, np.full(both.sum(), means[missing])))
    for (missing, given), parts in sorted(pairs.items()):
        truth, imputed, mean = map(np.concatenate, zip(*parts, strict=True))
        true_swings = np.concatenate([own - own.mean() for own, _, _ in parts])
        imputed_swings = np.concatenate([own - own.mean() for _, own, _ in parts])
        spread = true_swings.std() * imputed_swings.std()
        yield ImputerAccuracy(
            missing=HORMONES[missing],
            given=HORMONES[given],
            people=len(parts),
            draws=len(truth),
            rmse=rmse(imputed - truth),
            population_mean_rmse=rmse(mean - truth),
            r_within_person=round(float(np.mean(true_swings * imputed_swings) / spread), 2) if spread > 1e-12 else None,
        )


def without_hormones(people: Sequence[Diary], imputer: ImputerModel) -> Appetite:
    """Return the baseline: the same network, fitted on the time since the meal and its energy alone."""
    return Appetite(fit_appetite([diary.keeping([*REPORTS, MEAL]) for diary in people], imputer), imputer)


def scores_at(appetite: Appetite, diary: Diary, channels: Sequence[int], times: Floats) -> Floats:
    """Return the four scores in mm at each of `times`, from the meals and `channels` alone."""
    return rows_at(appetite, diary.keeping([*channels, MEAL]), times)[:, SCORES:HUNGER_IN]


def _previous_reports(times: Floats, scores: Floats) -> Floats:
    """Return the report before each one on the same scale, or NaN unless that is under three hours old."""
    previous = np.full_like(scores, np.nan)
    for scale, column in enumerate(scores.T):
        given = np.flatnonzero(np.isfinite(column))
        previous[given[1:], scale] = np.where(np.diff(times[given]) < _SAME_VISIT_MS, column[given[:-1]], np.nan)
    return previous
