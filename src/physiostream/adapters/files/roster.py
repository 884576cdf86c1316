"""Read a roster table. Every cell is read as text, so that the id 007 stays what it is."""

import logging
import re
import unicodedata
from collections.abc import Iterator
from datetime import date, datetime
from difflib import get_close_matches
from pathlib import Path

import msgspec

from physiostream.adapters.errors import UserError
from physiostream.adapters.files.source import ReadOptions, opened
from physiostream.adapters.files.tables import names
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
from physiostream.adapters.files.tables.layout import unescaped
from physiostream.adapters.files.tables.numbers import AmbiguousError
from physiostream.adapters.files.tables.zones import TimeReader, WrittenTime
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.samples.sample import SUBJECT_ID, RefusedError

log = logging.getLogger(__name__)

_FIELDS = {
    "subject": [*names.ROLES["subject"], "id"],
    "group": ["group", "groupname", "studygroup", "arm", "studyarm", "cohort"],
    "timezone": ["timezone", "zone", "tz"],
    "start": ["start", "startdate", "firstday", "from"],
    "end": ["end", "enddate", "lastday", "until", "to"],
    "signals": ["signals", "signal", "expectedsignals"],
}
"""These are the names that each field's column may have, the surest first."""
_PROBLEMS_SHOWN = 20


def read_roster(path: Path, date_order: str | None = None) -> dict[str, Enrolment]:
    """Return each subject's enrolment, or raise if any row is bad.

    A partial roster is refused because the silence of a person who is left off it raises no alert.
    """
    roster: dict[str, Enrolment] = {}
    spellings: dict[str, str] = {}
    problems: list[str] = []
    with opened(path) as source:
        tables = [_Table(sheet, *top, date_order) for sheet in sheets(source) if (top := _header(sheet))]
        if not tables:
            raise UserError(f"{source.name}: no row names the columns; it needs a header such as {','.join(_FIELDS)}")
        for table, number in ((one, row) for one in tables for row in one.rows):
            try:
                enrolment = table.enrolment(number)
                if roster.setdefault(enrolment.subject, enrolment) != enrolment:
                    raise ValueError(f"{enrolment.subject} is listed twice, with different entries")
                if (group := enrolment.group) and (other := spellings.setdefault(_folded(group), group)) != group:
                    raise ValueError(
                        f"is the group {group!r} meant to be {other!r}? Spell them alike, or further apart"
                    )
            except AmbiguousError as error:
                raise UserError(f"{table.sheet.where(number)}: {error}") from None
            except ValueError as error:
                problems.append(f"{table.sheet.where(number)}: {error}")
    if problems:
        raise UserError("\n".join([f"nothing was imported; bad rows: {len(problems)}", *problems[:_PROBLEMS_SHOWN]]))
    if not roster:
        raise UserError(f"{source.name} lists nobody")
    return roster


def _folded(group: str) -> str:
    """Normalise a group's name, to catch a stray spelling that would put a person outside every subscription."""
    return " ".join(unicodedata.normalize("NFKC", group).casefold().rstrip(".").split())


def _columns(header: Row) -> dict[str, int]:
    bare = [names.bare(name) for name in header]
    found = {field: [bare.index(name) for name in known if name in bare] for field, known in _FIELDS.items()}
    return {field: columns[0] for field, columns in found.items() if columns}


def _header(sheet: Sheet) -> tuple[int, Row] | None:
    headers = [(number, row) for number, row in sheet.head[:TITLE_ROWS] if "subject" in _columns(row)]
    return max(headers, key=lambda numbered: len(_columns(numbered[1])), default=None)


class _Table:
    def __init__(self, sheet: Sheet, top: int, header: Row, date_order: str | None) -> None:
        self.sheet, self._columns, self._width = sheet, _columns(header), sheet.width(top)
        self._check(top, header)
        rows = {number: trimmed(row) + [""] * (len(header) - len(row)) for number, row in sheet.below(top)}
        self.rows = {number: row for number, row in rows.items() if not is_blank(row) and row != header}
        if self.rows and is_total(self.rows[last := max(self.rows)]):
            log.info("%s: left out, as a row of totals", sheet.where(last))
            del self.rows[last]
        self._time_reader = TimeReader(self._dates, ReadOptions(timezone="UTC", date_order=date_order))

    def enrolment(self, number: int) -> Enrolment:
        if any(self.rows[number][self._width :]):
            raise ValueError("the row has more cells than the header; put spaces between signals, not commas")
        if not SUBJECT_ID.fullmatch(subject := self.rows[number][self._columns["subject"]]):
            # Not quoted, since it may be a name.
            raise ValueError("the subject is not an id of 1 to 64 letters, digits, - and _")
        fields = {field: self._cell(number, field) or None for field in ("group", "timezone")}
        days = {field: self._day(number, field) for field in ("start", "end")}
        signals = _signals(self._cell(number, "signals"))
        return msgspec.convert({"subject": subject, "signals": signals, **fields, **days}, Enrolment)

    def _check(self, top: int, header: Row) -> None:
        """Raise if an unused column looks as though it was meant to be read, and log the other unused ones."""
        unused = [name for column, name in enumerate(header) if name and column not in self._columns.values()]
        for name in unused:
            if names.bare(name) in [names.bare(header[column]) for column in self._columns.values()]:
                raise UserError(f"{self.sheet.where(top)}: two columns are named {name!r}")
            for field in get_close_matches(names.bare(name), _FIELDS.keys() - self._columns.keys(), 1, 0.8):
                raise UserError(f"{self.sheet.where(top)}: is the column {name!r} meant to be {field!r}? Rename it")
        if unused := [name for name in unused if name != "more"]:  # an export's last column
            log.info("%s: columns not read: %s", self.sheet.name, ", ".join(repr(name[:40]) for name in unused[:30]))

    def _cell(self, number: int, field: str) -> str:
        cell = self.rows[number][self._columns[field]] if field in self._columns else ""
        return "" if cell.lower() in MISSING else unescaped(cell)

    def _dates(self) -> Iterator[WrittenTime]:
        return (WrittenTime(number, self._cell(number, field)) for number in self.rows for field in ("start", "end"))

    def _day(self, number: int, field: str) -> date | None:
        if not (text := self._cell(number, field)):
            return None
        try:
            moment = self._time_reader.read(WrittenTime(number, text))
        except RefusedError:
            moment = 0
        if not isinstance(moment, datetime):
            raise ValueError(f"the {field} is not a date; write it like 2027-01-31")
        return moment.date()


def _signals(cell: str) -> list[str]:
    """Return the signals that a cell lists, under our own names.

    >>> _signals("Glucose; GLP-1; fat free mass"), _signals("leptin glucose")
    (['fat_free_mass', 'glp1', 'glucose'], ['glucose', 'leptin'])
    """
    found = set()
    for part in re.split(r"[,;|/+\n]", cell):
        for name in [part] if names.measure(part) else part.split():
            found.add(measure.signal if (measure := names.measure(name)) else name)
    return sorted(found)
