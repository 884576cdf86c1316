"""Turn a clinic's table of labelled taps into a `tap_network` model and its figures on held-out people."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from physiostream.adapters.errors import UserError
from physiostream.adapters.files import read_table
from physiostream.estimators.kernel import Floats, Ints
from physiostream.estimators.models import Model
from physiostream.estimators.motor.fuzzy import TOP_SCORE
from physiostream.estimators.motor.tap_fit import FOLDS, fit_by_person
from physiostream.estimators.motor.tapping import REFERENCE_DPI, TapScorer
from physiostream.monitor.samples.details.tap import DENSEST, FARTHEST, SLOWEST_S, SPARSEST

log = logging.getLogger(__name__)

_COORDINATES = ("x", "y", "xt", "yt")


def train(path: Path, label: str, label_max: float, seed: int) -> tuple[Model, list[dict[str, Any]]]:
    """Return the model and its held-out figures. The column `label` rates each tap from 0 to `label_max`."""
    table = _Table(path)
    taps = np.column_stack([table.numbers("rt", 0, SLOWEST_S, "; it is in seconds"), table.misses()])
    people = table.people()
    labels = table.ratings(label, label_max)
    count = int(people.max(initial=-1)) + 1
    if count < FOLDS:
        raise UserError(f"{path} has taps from {count} people; judging on held-out people takes at least {FOLDS}")
    if not np.ptp(labels):
        raise UserError(f"every {label} in {path} is the same, so there is nothing to learn")

    network, results = fit_by_person(taps, labels, people, seed)
    scorer = TapScorer(fitted_on=f"{len(taps)} taps from {count} people", network=network)
    return scorer.model_dump(), [result | {"people": count} for result in results]


class _Table:
    """This finds columns by name, in any case. A wrong cell raises an error that names its row."""

    def __init__(self, path: Path) -> None:
        self.path, self.rows = path, read_table(path)

    def misses(self) -> Floats:
        """Return each miss distance: from the coordinates, as the live track does, or else from `delta`."""
        if "delta" in self.rows and not set(self.rows) >= set(_COORDINATES):
            misses = self.numbers("delta", 0, FARTHEST)
        else:
            x, y, xt, yt = (self.numbers(name, -FARTHEST, FARTHEST) for name in _COORDINATES)
            misses = np.hypot(xt - x, yt - y)
        return misses * REFERENCE_DPI / self.numbers("dpi", SPARSEST, DENSEST) if "dpi" in self.rows else misses

    def ratings(self, name: str, best: float) -> Floats:
        """Return the ratings on a scale from 0 to 10, where higher is better."""
        if name.lower() == "issick":
            log.warning("IsSick rates people as 0 or 10, so this model's stages only say which group a tap resembles")
            return TOP_SCORE * (1 - self.numbers(name, 0, 1))
        hint = "; for another scale, such as the clinical TFC's, pass --label-max 13"
        return self.numbers(name, 0, best, hint) * TOP_SCORE / best

    def people(self) -> Ints:
        """Return a number for each row's person, counting from 0 in the order in which they appear."""
        return np.asarray(pd.factorize(self._column("User"))[0], np.int64)

    def numbers(self, name: str, low: float, high: float, hint: str = "") -> Floats:
        cells = self._column(name)
        numbers = pd.to_numeric(cells, errors="coerce")
        for row, cell in cells[numbers.isna()].items():
            raise UserError(f"{self.path}, row {row}: {name} is {str(cell)[:40]!r}, which is not a number")
        for row, number in numbers[~numbers.between(low, high)].items():
            raise UserError(f"{self.path}, row {row}: {name} is {number:g}, outside {low:g} to {high:g}{hint}")
        return numbers.to_numpy(np.float64)

    def _column(self, name: str) -> "pd.Series[Any]":
        key = "_".join(name.lower().split())
        if key not in self.rows:
            raise UserError(
                f"{self.path} has no column {name}. It needs User, rt, either x, y, xt and yt or delta,"
                " and a rating of each tap: TFC, or another column, as in --label IsSick"
            )
        cells = self.rows[key]
        for row in cells.index[cells.isna()]:
            raise UserError(f"{self.path}, row {row}: {name} is empty")
        return cells
