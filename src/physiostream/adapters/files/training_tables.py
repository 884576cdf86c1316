"""Read labelled tables that do not hold samples, such as training data, into pandas."""

import logging
import math
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from physiostream.adapters.errors import UserError
from physiostream.adapters.files.source import opened
from physiostream.adapters.files.tables.cells import (
    MISSING,
    TITLE_ROWS,
    Row,
    Sheet,
    is_blank,
    is_total,
    sheets,
    trimmed,
)
from physiostream.adapters.files.tables.dates import looks_like_date
from physiostream.adapters.files.tables.numbers import AmbiguousError, NumberReader, interpretations

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_CODE = re.compile(r"0\d+|\d{16,}")  # an id, which would lose digits as a number


def read_table(path: Path | str) -> "pd.DataFrame":
    """Read a CSV, TSV or workbook as people save them. The index holds the file's row numbers.

    Column names are in lower case, with _ for spaces. Numeric columns are numbers, and empty cells are NaN. A column of
    numbers with a stray word is text, its numbers written plainly, so `pd.to_numeric` finds that row.
    """
    import pandas as pd

    with opened(path) as source:
        sheet = _largest(sheets(source), source.name)
        top, header = max(sheet.head[:TITLE_ROWS], key=lambda numbered: _count_names(numbered[1]))
        rows = _body(sheet, top, header)
    names = {column: "_".join(name.lower().split()) for column, name in enumerate(header) if name}
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise UserError(f"{sheet.where(top)}: two columns are named {twice[0]!r}")
    numeric = [column for column in names if _is_numeric([row[column] for row in rows.values()])]
    if rows and _holds_units([rows[min(rows)][column] for column in numeric]):
        log.info("%s: left out, as a row of units", sheet.where(min(rows)))
        del rows[min(rows)]
    numbers = NumberReader(lambda: (row[column] for row in rows.values() for column in numeric), sheet.delimiter)

    def read(number: int, column: int) -> Any:
        cell = rows[number][column]
        try:
            value = numbers.read(cell) if column in numeric else None
        except AmbiguousError as error:
            raise UserError(f"{sheet.where(number, column, header)}: {error}") from None
        if value is None:
            return math.nan if cell.lower() in MISSING else str(cell)
        return int(value) if value.is_integer() and abs(value) < 2**53 and cell[-2:] != ".0" else value

    columns = {name: _of_one_type([read(number, column) for number in rows]) for column, name in names.items()}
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
    return len({cell for cell in row if cell and not interpretations(cell) and not looks_like_date(cell)})


def _body(sheet: Sheet, top: int, header: Row) -> dict[int, Row]:
    rows, width = {}, sheet.width(top)
    for number, cells in sheet.below(top):
        row = trimmed(cells) + [""] * (len(header) - len(cells))
        if any(row[width:]):
            raise UserError(
                f"{sheet.where(number)}: the row has more cells than the header; does a value hold a comma?"
            )
        if not is_blank(row) and row != header:
            rows[number] = row
    if rows and is_total(rows[last := max(rows)]):
        log.info("%s: left out, as a row of totals", sheet.where(last))
        del rows[last]
    return rows


def _of_one_type(values: list[Any]) -> list[Any]:
    has_text = any(isinstance(value, str) for value in values)
    return [value if value is math.nan else str(value) for value in values] if has_text else values


def _holds_units(cells: list[str]) -> bool:
    return (
        any(cell.lower() not in MISSING for cell in cells)
        and not any(re.match(r"[-+<>≤≥.]* ?\d", c) for c in cells)
        and len(cells) > 1
    )


def _is_numeric(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    some = filled[:: len(filled) // 200 + 1]
    return 2 * sum(bool(interpretations(cell)) for cell in some) >= len(some) and not any(map(_CODE.fullmatch, filled))
