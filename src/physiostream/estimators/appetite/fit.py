"""This module fits the imputer and the appetite network.

The settings were chosen by trial, on the people that the shipped models were fitted on.
"""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from physiostream.estimators.appetite.estimator import Appetite, AppetiteModel, Filter, ImputerModel
from physiostream.estimators.appetite.kernels import (
    FIRST_REPORT,
    HIDDEN,
    HORMONES,
    IMPUTABLE,
    IMPUTER_INPUTS,
    INPUTS,
    MEAL,
    MEAL_INPUTS,
    QUERY,
    SCALES,
)
from physiostream.estimators.kernel import Floats, Ints
from physiostream.estimators.networks.skip_network import Schedule, SkipNetwork

SUBSETS = [subset for size in (1, 2, 3) for subset in combinations(range(IMPUTABLE), size)]
"""These are the sets of imputable hormones that a draw may have. The last is all of them."""
HORMONE_CHANNELS, REPORTS = range(FIRST_REPORT), range(FIRST_REPORT, MEAL)
_LASTING = 180 * 1440  # minutes; the lasting parts fade over half a year, so that a person may change
FILTER = Filter(shares=[0.3, 0.55, 1, 0.55], memories_minutes=[*[_LASTING] * 3, 85], noise=0.1)
_SCHEDULE = Schedule(HIDDEN, steps=1500, decay=0.005, direct_decay=0.01)
_MM, _EXCESS = 20.0, 0.2  # about the standard deviations of a score and of a hormone's excess


class Diary(NamedTuple):
    """A diary holds one person's samples in time order, as `Appetite.update` takes them."""

    times: Floats
    channels: Ints
    values: Floats

    def keeping(self, channels: Collection[int]) -> "Diary":
        """Return a diary of only these channels."""
        kept = np.isin(self.channels, list(channels))
        return Diary(self.times[kept], self.channels[kept], self.values[kept])

    def with_queries(self, times: Floats) -> "Diary":
        """Return a diary with a query at each of `times`: after any hormones of that moment, and before any reports."""
        channels = np.append(self.channels, np.full(len(times), QUERY))
        moments, values = np.append(self.times, times), np.append(self.values, np.zeros(len(times)))
        order = np.lexsort((channels == QUERY, np.isin(channels, REPORTS), moments))
        return Diary(moments[order], channels[order], values[order])

    def table(self, channels: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the times at which any of `channels` has a sample, and a column for each, with NaN where absent."""
        times = np.unique(self.keeping(channels).times)
        values = np.full((len(times), len(channels)), np.nan)
        for column, channel in enumerate(channels):
            one = self.keeping([channel])
            values[np.searchsorted(times, one.times), column] = one.values
        return times, values


def rows_at(appetite: Appetite, diary: Diary, times: Floats) -> Floats:
    """Return the estimator's row at each of `times`, made without the reports of that moment."""
    queried = diary.with_queries(times)
    rows = appetite.update(appetite.start(), *queried)
    gives_row = (queried.channels != MEAL) | (np.cumsum(queried.channels < MEAL) > 0)
    return np.asarray(rows[queried.channels[gives_row] == QUERY])


def fit_imputer(people: Sequence[Diary], typical_elsewhere: Sequence[float]) -> ImputerModel:
    """Fit the imputer, or raise `ValueError` if there is too little data.

    `typical_elsewhere` has the fasting levels to use for any hormone that `people` lack.
    """
    typical = [_fasting_level(people, hormone) or level for hormone, level in enumerate(typical_elsewhere)]
    blank = ImputerModel(typical=typical, network=SkipNetwork.blank(IMPUTER_INPUTS, HIDDEN, IMPUTABLE))
    appetite, first = Appetite(blank_appetite(), blank), INPUTS.index(HORMONES[0])
    examples, targets = [], []
    for diary in people:
        times, levels = diary.table(range(IMPUTABLE))
        inputs = _inputs_at(appetite, diary, times)
        excess = np.where(np.isnan(levels), np.nan, inputs[:, first : first + IMPUTABLE])
        for subset in SUBSETS[:-1]:
            has = np.isin(range(IMPUTABLE), subset) & np.isfinite(excess)
            rows = np.hstack([inputs[:, : len(MEAL_INPUTS)], np.where(has, excess, 0), has])
            examples.append(rows[has.any(axis=1)])
            targets.append(np.where(has, np.nan, excess)[has.any(axis=1)])
    wanted = np.concatenate(targets)
    if (np.isfinite(wanted).sum(axis=0) < 20).any():
        raise ValueError("each of glp1, cck and pyy needs at least 20 draws that also have one of the others")
    network = _least_squares(IMPUTER_INPUTS, np.concatenate(examples), wanted, _EXCESS, hormone_scale=3 * _EXCESS)
    return ImputerModel(typical=typical, network=network)


def fit_appetite(people: Sequence[Diary], imputer: ImputerModel) -> AppetiteModel:
    """Fit the appetite model, or raise `ValueError` if there is too little data.

    Each report is learned with every subset of the hormones, and with none.
    """
    appetite, examples, targets = Appetite(blank_appetite(), imputer), [], []
    for diary in people:
        times, scores = diary.table(REPORTS)
        for subset in [(), *SUBSETS, HORMONE_CHANNELS]:
            examples.append(_inputs_at(appetite, diary.keeping([*subset, MEAL]), times))
            targets.append(scores)
    inputs, wanted = np.concatenate(examples), np.concatenate(targets)
    if sum(np.count_nonzero(diary.channels == FIRST_REPORT) for diary in people) < 20:
        raise ValueError("it takes at least 20 hunger reports")
    wanted = _with_every_scale(wanted)
    # Unless they are held back, the hormones and their spectra learn who is who, and do harm on new people.
    network = _least_squares(INPUTS, inputs, wanted, _MM, hormone_scale=5 * _EXCESS)
    errors = np.nan_to_num(network.predict(inputs) - wanted)
    known = np.isfinite(wanted).mean(axis=0) ** 0.5
    covariance = errors.T @ errors / len(errors) / np.outer(known, known)
    covariance = 0.95 * covariance + np.diag(0.05 * np.diag(covariance) + 1)  # invertible even if two scales agree
    return AppetiteModel(network=network, errors=((covariance + covariance.T) / 2).round(2).tolist(), filter=FILTER)


def _with_every_scale(scores: Floats) -> Floats:
    """Fill in any scale that nobody reported from hunger: desire to eat as it is, fullness and satiety mirrored."""
    from_hunger = 50 + (scores[:, :1] - 50) * np.array([1, -1, -1, 1])
    return np.where(np.isfinite(scores).any(axis=0), scores, from_hunger)


def _least_squares(
    names: Sequence[str], inputs: Floats, wanted: Floats, unit: float, hormone_scale: float
) -> SkipNetwork:
    """Fit a network to the finite values of `wanted`. A larger `hormone_scale` holds the hormones' weights back."""
    middle = np.nanmean(wanted, axis=0)
    known, standard = np.isfinite(wanted), np.nan_to_num((wanted - middle) / unit)

    def slope(outputs: Floats, batch: Ints) -> Floats:
        return np.asarray((outputs - standard[batch]) * known[batch])

    # The meal inputs may barely vary in one study and still range widely in life, so they are not magnified.
    least_scale = np.where(np.isin(names, MEAL_INPUTS), 0.3, hormone_scale)
    network = SkipNetwork.fit(names, inputs, len(middle), slope, _SCHEDULE, least_scale)
    return network.rescaled(unit, middle)


def _inputs_at(appetite: Appetite, diary: Diary, times: Floats) -> Floats:
    queried = diary.with_queries(times)
    return np.asarray(appetite.inputs(*queried)[queried.channels == QUERY])


def _fasting_level(people: Sequence[Diary], hormone: int) -> float:
    """Return the mean over people of the level more than four hours after a meal, or 0 if there is none."""
    means = []
    for diary in people:
        draws, meals = diary.keeping([hormone]), np.append(-np.inf, diary.keeping([MEAL]).times)
        fasted = draws.times - meals[np.searchsorted(meals, draws.times) - 1] > 4 * 3_600_000
        means += [draws.values[fasted].mean()] if fasted.any() else []
    return round(float(np.mean(means)), 3) if means else 0.0


def blank_appetite() -> AppetiteModel:
    """Return a model whose scores are 0, for running the estimator where only inputs or imputed levels matter."""
    network = SkipNetwork.blank(INPUTS, HIDDEN, SCALES)
    return AppetiteModel(network=network, errors=np.eye(SCALES).tolist(), filter=FILTER)
