"""Read CSV, TSV and workbooks as numbered rows of text."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

from physiostream.adapters.errors import UserError
from physiostream.adapters.files.source import Source

Row = list[str]
Rows = Iterator[tuple[int, Row]]
"""Each row comes after its number, as a spreadsheet shows it."""

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "-", "--", "–", "—", "."])
"""These are the ways, in lower case, in which programs and people leave a cell empty."""
TITLE_ROWS = 100
"""The header is among this many first rows."""

_HEAD_ROWS = 1000
_MAX_UNPACKED_BYTES = 2**30  # a full sheet of a million samples unpacks to about 300 MB
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me)?:?|gesamt:?|average:?|mean:?", re.IGNORECASE)


class TypedCell(str):
    """This is the text of a workbook's number or date cell. Unlike ordinary text, it has only one meaning."""

    __slots__ = ()


@dataclass
class Sheet:
    """A sheet is one table of a workbook, or the whole of a text file."""

    name: str
    rows: Callable[[], Rows]
    """Each call starts again at the top."""
    delimiter: str = ""

    @cached_property
    def head(self) -> list[tuple[int, Row]]:
        """Return the first rows that hold anything, trimmed and padded to one width."""
        rows = list(islice(((number, trimmed(row)) for number, row in self.rows() if any(trimmed(row))), _HEAD_ROWS))
        width = max((len(row) for _, row in rows), default=0)
        return [(number, row + [""] * (width - len(row))) for number, row in rows]

    def below(self, number: int) -> Rows:
        """Yield the rows below row `number`."""
        return islice(self.rows(), number, None)

    def width(self, number: int) -> int:
        """Return how many cells row `number` has in the file."""
        return len(next(self.below(number - 1))[1])

    def where(self, number: int, column: int | None = None, header: Row | None = None) -> str:
        """Describe the position of a row or a cell, for a message."""
        if column is None:
            return f"{self.name}, row {number}"
        label = header[column][:60] if header and column < len(header) else ""
        return f"{self.name}, row {number}, column {column + 1}" + (
            f" ({label})" if label.isprintable() and label else ""
        )


def trimmed(row: Row) -> Row:
    """Strip the spaces around each cell."""
    return [cell if type(cell) is TypedCell else cell.strip() for cell in row]


def is_blank(row: Row) -> bool:
    """Return whether a row holds no data."""
    return not any(row) or row[0].startswith("```")  # the fence of a table that was pasted from Markdown


def is_total(row: Row) -> bool:
    """Return whether a row starts with a word such as "Total" or "Mean"."""
    return _TOTAL.fullmatch(next(filter(None, row), "")) is not None


def sheets(source: Source) -> list[Sheet]:
    """Return a workbook's visible sheets, or a text file as one sheet with its delimiter guessed."""
    if source.is_workbook:
        return _workbook(source)
    if "\0\0" in source.opening or source.head.startswith((b"%PDF", b"\x1f\x8b", b"\x89PNG")):
        raise UserError(f"{source.name} is not text or a workbook; unpack it, or save it as CSV or xlsx")
    delimiter = max("\t;,|", key=partial(_regularity, source.opening))
    return [Sheet(source.name, partial(_text_rows, source, delimiter), delimiter)]


def _regularity(text: str, delimiter: str) -> tuple[bool, int]:
    """Score a delimiter: whether it yields a header, and how many cuts it makes in rows of the commonest width.

    `csv.Sniffer` would do this, but title rows mislead it.
    """
    lines = islice(io.StringIO(text[:30_000], newline=""), 200)
    rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if len(row) > 1]
    cuts, width = max(
        ((count * (width - 1), width) for width, count in Counter(map(len, rows)).items()), default=(0, 0)
    )
    has_header = any(len(row) >= width - 1 and 2 * sum(cell[:1].isdigit() for cell in row) < len(row) for row in rows)
    return has_header, cuts if delimiter == "," else 2 * cuts  # commas also come in numbers and in prose


def _text_rows(source: Source, delimiter: str) -> Rows:
    # Strict, because a quote that is never closed would otherwise swallow the rows after it.
    reader = csv.reader(chain.from_iterable(source.lines()), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, row in enumerate(reader, 1):
            yield number, row
    except csv.Error as error:
        raise UserError(
            f"{source.name}, row {number + 1}: a quote is out of place or a cell too long ({error})"
        ) from None


def _workbook(source: Source) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        merges = b"opendocument" not in source.head[:100]  # calamine cannot list them in an .ods
        if source.head.startswith(b"PK"):
            with zipfile.ZipFile(source.path) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                    raise UserError(f"{source.name} unpacks to over {_MAX_UNPACKED_BYTES >> 20} MB; save it as CSV")
        with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            loaded = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"{source.name} cannot be read as a workbook: {error}") from None
    filled = {number: sheet for number, sheet in enumerate(loaded, 1) if sheet.height}
    return [  # by number, because a sheet may bear a person's name
        Sheet(
            f"{source.name}, sheet {number}" if len(filled) > 1 else source.name, partial(_cells, source, sheet, merges)
        )
        for number, sheet in filled.items()
    ]


def _cells(source: Source, sheet: Any, merges: bool) -> Rows:
    margin = [""] * sheet.start[1]  # calamine returns the empty rows above a table, but not the columns to its left
    size, height = source.path.stat().st_size, sheet.end[0] + 1
    # A cell merged down over several rows, such as a subject's id, belongs to each of them.
    merged_until = {start: end[0] for start, end in (sheet.merged_cell_ranges if merges else ()) if end[0] > start[0]}
    merged_columns = {column for _, column in merged_until}
    carried: dict[int, tuple[int, str]] = {}
    for index, cells in enumerate(sheet.iter_rows(preserve_errors=True)):
        source.position = size * index // height
        row = margin + [cell if type(cell) is str else _text(cell) for cell in cells]
        for column in merged_columns:
            if (index, column) in merged_until and column < len(row):
                carried[column] = merged_until[index, column], row[column]
            elif column in carried and index <= carried[column][0]:
                row[column] = carried[column][1]
        yield index + 1, row


def _text(cell: object) -> TypedCell:
    if isinstance(cell, float):
        return TypedCell(f"{cell:.15g}")  # all the digits that a spreadsheet keeps
    if isinstance(cell, datetime) and cell.microsecond in (1000, 999_000):  # a stored fraction of a day, rounded
        return TypedCell((cell + timedelta(milliseconds=1)).replace(microsecond=0))
    return TypedCell(getattr(cell, "value", cell))  # an error cell has its text there
