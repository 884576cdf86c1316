"""Turn a table of tested foods into a `gi` model and its figures on held-out foods."""

import logging
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.training.columns import Columns
from physiostream.estimators.kernel import Floats
from physiostream.estimators.meals.gi_fit import FEWEST_GROUPS, TestedFoods, fit_gi, judge_gi
from physiostream.estimators.meals.glycemic_index import CARB, COLUMNS, SUGARS, complete
from physiostream.estimators.models import Model
from physiostream.monitor.events import Record
from physiostream.monitor.samples.details.meal import Composition

log = logging.getLogger(__name__)

MOST_FOODS = 20_000
LEAST_CARB_G = 5
"""A food with less cannot be tested: nobody could eat the portion."""
_NEEDED = ("fibre_g", "protein_g", "fat_g", "carb_g")
_OTHER_NAMES = {
    "water_g": ["moisture_g"],
    "ash_g": ["ash_g_derived"],
    "fibre_g": ["fiber_g"],
    "fat_g": ["lipid_g"],
    "carb_g": ["avail_carb_g"],
    "energy_kcal": ["energy_kcal_derived"],
    "sugars_g": ["sugar_g"],
}


def train(path: Path, only: str | None, hidden: int | None, seed: int) -> tuple[Model, list[Record]]:
    """Return the model and its held-out figures. Without `hidden`, the number of hidden units is searched for."""
    tested = read_foods(path, only)
    log.info("Fitting on %d foods in %d groups", len(tested.gi), len(set(tested.groups)))
    model = fit_gi(tested, hidden, seed)
    log.info("The network has %d hidden units. Judging it on held-out foods", len(model.plain.network.layers[0].biases))
    return model.model_dump(), judge_gi(tested, hidden, seed)


def read_foods(path: Path, only: str | None = None) -> TestedFoods:
    """Return the table's usable foods. `only`, written as COLUMN=VALUE, keeps just the rows that match."""
    table = Columns(path, MOST_FOODS)
    if only is not None:
        column, equals, value = only.partition("=")
        if not equals:
            raise UserError("--only takes COLUMN=VALUE")
        table.rows = table.rows[table.texts(table.need(column)) == value.strip().lower()]
    foods, gi = complete(_nutrients(table)), table.numbers(table.need("gi"), 0, 150)
    # Where the table does not say which foods share a test, an equal GI is the sign of it.
    groups = pd.Series([f"GI {value}" for value in gi], table.rows.index, object)
    if named := table.find("group", "gi_link_ids"):
        groups = table.texts(named).astype(object).fillna(groups)
    table.report_unused()
    usable = (foods[:, CARB] >= LEAST_CARB_G) & ~np.isnan(foods[:, :SUGARS].sum(axis=1) + gi)
    if not usable.all():
        log.info("Left out %d foods with an empty cell or under %d g of carbohydrate", sum(~usable), LEAST_CARB_G)
    tested = TestedFoods(foods, gi, np.asarray(pd.factorize(groups)[0], np.int64))[usable]
    if (count := len(set(tested.groups))) < FEWEST_GROUPS:
        raise UserError(f"{path} has {count} separately tested foods; judging a model takes at least {FEWEST_GROUPS}")
    if not np.ptp(tested.gi):
        raise UserError(f"every gi in {path} is the same, so there is nothing to learn")
    return tested


def _nutrients(table: Columns) -> Floats:
    """Return a row of `COLUMNS` for each food, held to the same limits as a meal's foods."""
    found = [(table.need if name in _NEEDED else table.find)(name, *_OTHER_NAMES.get(name, ())) for name in COLUMNS]
    foods = np.column_stack(
        [
            table.numbers(column, 0, *((100, "g") if name.endswith("_g") else (950, "kcal")))
            for name, column in zip(COLUMNS, found, strict=True)
        ]
    )
    for row, food in zip(table.rows.index, foods.tolist(), strict=True):
        known = {name: amount for name, amount in zip(COLUMNS, food, strict=True) if not np.isnan(amount)}
        try:
            if "carb_g" in known:
                msgspec.convert(known, Composition)
        except msgspec.ValidationError as error:
            raise UserError(f"{table.path}, row {row}: {error}") from None
    return foods
