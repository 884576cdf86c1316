"""Read and check the columns of a training table. An empty cell is NaN, and a wrong one is reported by its row."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from physiostream.adapters.errors import UserError
from physiostream.adapters.files import read_table
from physiostream.adapters.files.tables import names
from physiostream.estimators.kernel import Floats

log = logging.getLogger(__name__)


class Columns:
    """This finds a training table's columns by name, checks their cells, and remembers which were used."""

    def __init__(self, path: Path, most_rows: int) -> None:
        self.path, self.rows = path, read_table(path)
        if self.rows.empty:
            raise UserError(f"{path} has no rows under its header")
        if len(self.rows) > most_rows:
            raise UserError(f"{path} has {len(self.rows)} rows; the limit is {most_rows}")
        self._used: set[str] = set()

    def find(self, *spellings: str) -> str | None:
        """Return the column with one of these names, whatever its case and punctuation, or None."""
        wanted = set(map(names.squashed, spellings))
        return self.find_by(lambda name: names.squashed(name) in wanted)

    def find_by(self, matches: Callable[[str], bool]) -> str | None:
        """Return the column whose name `matches`, or None. Two such columns raise `UserError`."""
        found = [name for name in self.rows.columns if matches(name)]
        if len(found) > 1:
            raise UserError(f"{self.path} has both {found[0]} and {found[1]}; keep one")
        self._used.update(found)
        return found[0] if found else None

    def need(self, *spellings: str) -> str:
        """Return the column with one of these names, or raise `UserError` if it is absent or empty."""
        if (name := self.find(*spellings)) is None:
            raise UserError(f"{self.path} has no column {spellings[0]}; it has {', '.join(self.rows.columns)[:300]}")
        if len(self.rows) and self.rows[name].isna().all():
            raise UserError(f"{self.path}: column {name} is empty")
        return name

    def texts(self, name: str) -> "pd.Series[Any]":
        """Return the cells as lower-case text. A whole number reads the same whether or not its column has gaps."""
        return self.rows[name].map(lambda cell: str(cell).strip().lower().removesuffix(".0"), na_action="ignore")

    def numbers(self, name: str | None, low: float, high: float, unit: str = "", factor: float = 1) -> Floats:
        """Return the cells as numbers, multiplied by `factor`, which must then lie from `low` to `high`.

        A cell may end in `unit`. If `name` is None, they are all NaN.
        """
        if name is None:
            return np.full(len(self.rows), np.nan)
        cells = self.rows[name].map(
            lambda cell: cell.lower().removesuffix(unit.lower()) if isinstance(cell, str) else cell
        )
        numbers = pd.to_numeric(cells, errors="coerce") * factor
        self._refuse(name, ~numbers.between(low, high), f"a number from {low / factor:g} to {high / factor:g}")
        return numbers.to_numpy(np.float64)

    def choices(self, name: str, meanings: Mapping[str, int]) -> Floats:
        """Return the code that `meanings` has for each cell's text."""
        codes = self.texts(name).map(meanings)
        self._refuse(name, codes.isna(), f"one of {', '.join(meanings)}")
        return np.asarray(codes, np.float64)

    def report_unused(self) -> None:
        """Log the columns that nothing asked for, so that a misspelt optional one is seen."""
        if unused := [name for name in self.rows.columns if name not in self._used]:
            log.info("Columns not used: %s", ", ".join(map(repr, unused))[:1000])

    def _refuse(self, name: str, wrong: "pd.Series[bool]", wanted: str) -> None:
        """Raise `UserError` for the first wrong cell that is not empty."""
        for row, cell in self.rows[name][wrong].dropna().items():
            raise UserError(f"{self.path}, row {row}: {name} is {str(cell)[:40]!r}, which is not {wanted}")
