"""Turn a site's table of PG-SGA assessments into a `nutrition` model and its figures on held-out people."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from physiostream.adapters.errors import UserError
from physiostream.adapters.files.tables import names
from physiostream.adapters.offline.training.columns import Columns
from physiostream.estimators.kernel import Floats, Ints
from physiostream.estimators.models import Model
from physiostream.estimators.nutrition.malnutrition import CATEGORIES, category, month_points
from physiostream.estimators.nutrition.pg_sga_fit import FOLDS, fit, judge
from physiostream.estimators.nutrition.pg_sga_network import CANDIDATES, SEXES, NutritionModel
from physiostream.monitor.events import Record
from physiostream.monitor.samples.signals import SIGNALS

log = logging.getLogger(__name__)

MOST_ASSESSMENTS = 200_000
FEWEST_PEOPLE = 2 * FOLDS
"""A sex gets a network only if it has this many people in each category."""
_FILLED = 0.8
"""A measurement that a smaller share of the rows have is left out, so that it does not cost the other rows."""
_MOST_POINTS = 60
_RANGES = {"plr": (0, 100_000), "ffmi": (5, 60), "bmi": (5, 150), "age": (0, 125)}
_SEX_CODES = {"female": 0, "f": 0, "male": 1, "m": 1}


def train(path: Path, seed: int) -> tuple[Model, list[Record]]:
    """Return the model, with a network for each sex that has enough people, and its held-out figures."""
    table = Columns(path, MOST_ASSESSMENTS)
    male, labels, people = table.choices(table.need("sex", "gender"), _SEX_CODES), _labels(table), _people(table)
    inputs = np.column_stack([*(_measurement(table, name) for name in CANDIDATES), _weight_loss_points(table)])
    table.report_unused()
    offered = ~np.isnan(inputs).all(axis=0)
    if not offered[:-1].any():
        raise UserError(f"{path} needs at least one well-filled column of {', '.join(CANDIDATES)}")
    usable = ~np.isnan(inputs[:, offered].sum(axis=1) + male + labels)
    if not usable.all():
        log.info("Left out %d rows with an empty cell", sum(~usable))
    networks, held_out = {}, []
    for code, sex in enumerate(SEXES):
        rows = usable & (male == code)
        known = labels[rows].astype(np.int64)
        if min(len(set(people[rows][known == index])) for index in range(len(CATEGORIES))) < FEWEST_PEOPLE:
            log.warning("No %s network: it takes %d such people in each category", sex, FEWEST_PEOPLE)
            continue
        networks[sex] = fit(inputs[rows], known, seed)
        log.info("The %s network takes %s", sex, ", ".join(networks[sex].inputs))
        held_out += [{"sex": sex} | figures for figures in judge(inputs[rows], known, people[rows], seed)]
    if not networks:
        raise UserError(f"{path} has too few people with a pg_sga of 0 to 3 points, of 4 to 8, or of 9 and more")
    return NutritionModel(model="nutrition", format=1, networks=networks).model_dump(), held_out


def _labels(table: Columns) -> Floats:
    """Return each row's index into `CATEGORIES`, from either its points or its category's name."""
    name = table.need("pg_sga", "pg_sga_score", "pg_sga_points")
    if table.texts(name).isin(CATEGORIES).any():
        return table.choices(name, {word: index for index, word in enumerate(CATEGORIES)})
    return np.array([np.nan if np.isnan(one) else category(one) for one in table.numbers(name, 0, _MOST_POINTS)])


def _people(table: Columns) -> Ints:
    """Return a number for each row's person. A row without a subject is a person of its own."""
    name = table.find(*names.ROLES["subject"]) or table.find("id")
    codes = np.full(len(table.rows), -1) if name is None else pd.factorize(table.texts(name))[0]
    if name is None:
        log.info("There is no subject column, so each row counts as another person")
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def _weight_loss_points(table: Columns) -> Floats:
    """Return the PG-SGA's points for each row's loss of weight in one month."""
    name = table.need("weight_loss_1m_pct", "weight_loss_1m_%", "weight_loss_1m")
    points = np.array([month_points(loss) for loss in table.numbers(name, -100, 100, "%")])
    if not (points > 0).any():
        raise UserError(f"nobody in {table.path} lost 2% of their weight; in {name}, write a loss of 5% as 5")
    return points


def _measurement(table: Columns, name: str) -> Floats:
    """Return one measurement in its standard unit. It is all NaN if too few rows have it."""
    if name in _RANGES:
        values = table.numbers(table.find(name, f"{name}_kg_m2", f"{name}_y", f"{name}_years"), *_RANGES[name])
    else:
        signal = SIGNALS[name]
        column = table.find_by(lambda column: (found := names.measure(column)) is not None and found.signal == name)
        unit = (measure.unit if (measure := names.measure(column or "")) else None) or signal.unit
        values = table.numbers(column, signal.low, signal.high, unit, signal.factor(unit) or 1)
    if 0 < (filled := np.count_nonzero(~np.isnan(values))) < _FILLED * len(values):
        log.info("Left out %s, which only %d of the rows have", name, filled)
        return np.full(len(values), np.nan)
    return values
