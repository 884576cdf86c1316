"""Labelled tables that are not samples, such as training data."""

import logging
import math
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from physiostream.adapters.errors import UserError
from physiostream.adapters.files.cells import MISSING, TITLE_ROWS, Row, Sheet, is_total, sheets, trimmed
from physiostream.adapters.files.dates import looks_like_date
from physiostream.adapters.files.numbers import AmbiguousError, Numbers, readings
from physiostream.adapters.files.source import opened

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_CODE = re.compile(r"0\d+|\d{16,}")  # an id, which would lose digits as a number


def read_table(path: Path | str) -> "pd.DataFrame":
    """A CSV, TSV or workbook as people save them. The index is the file's row numbers.

    Column names are in lower case, with _ for spaces. Numeric columns are numbers, and empty cells are NaN.
    In a column that is mostly numbers, any other cell stays text, so that the caller can name its row.
    """
    import pandas as pd

    with opened(path) as source:
        sheet = _largest(sheets(source), source.name)
        top, header = max(sheet.head[:TITLE_ROWS], key=lambda numbered: _count_names(numbered[1]))
        rows = _body(sheet, top, header)
    names = {column: "_".join(name.lower().split()) for column, name in enumerate(header) if name}
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise UserError(f"{sheet.where(top)}: two columns are named {twice[0]!r}")
    numbers = Numbers(lambda: (row[column] for row in rows.values() for column in names), sheet.delimiter)
    columns = {name: _column(sheet, header, rows, column, numbers) for column, name in names.items()}
    return pd.DataFrame(columns, index=pd.Index(list(rows), name="row", dtype="int64"))


def _largest(found: list[Sheet], name: str) -> Sheet:
    found = [sheet for sheet in found if sheet.head]
    if not found:
        raise UserError(f"{name} is empty")
    sheet = max(found, key=lambda sheet: sum(bool(cell) for _, row in sheet.head for cell in row))
    if len(found) > 1:
        log.warning("reading only %s, the largest", sheet.name)
    return sheet


def _count_names(row: Row) -> int:
    return len({cell for cell in row if cell and not readings(cell) and not looks_like_date(cell)})


def _body(sheet: Sheet, top: int, header: Row) -> dict[int, Row]:
    rows, width = {}, sheet.width(top)
    for number, cells in sheet.below(top):
        row = trimmed(cells) + [""] * (len(header) - len(cells))
        if any(row[width:]):
            raise UserError(
                f"{sheet.where(number)}: the row has more cells than the header; does a value hold a comma?"
            )
        if any(row) and row != header:
            rows[number] = row
    if rows and is_total(rows[last := max(rows)][:width]):
        log.info("%s: left out, as a row of totals", sheet.where(last))
        del rows[last]
    return rows


def _column(sheet: Sheet, header: Row, rows: dict[int, Row], column: int, numbers: Numbers) -> list[Any]:
    texts: list[Any] = [math.nan if row[column].lower() in MISSING else str(row[column]) for row in rows.values()]
    if any(_CODE.fullmatch(row[column]) for row in rows.values()):
        return texts
    values = []
    for (number, row), text in zip(rows.items(), texts, strict=True):
        try:
            value = numbers.read(row[column])
        except AmbiguousError as error:
            raise UserError(f"{sheet.where(number, column, header)}: {error}") from None
        values.append(text if value is None else int(value) if row[column].lstrip("-").isdigit() else value)
    words = sum(isinstance(value, str) for value in values)
    return texts if 2 * words > sum(isinstance(text, str) for text in texts) else values
