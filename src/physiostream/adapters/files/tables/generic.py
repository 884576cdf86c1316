"""Recognise people's own tables: long ones, with a signal in each row, or wide ones, with a column for each signal."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from physiostream.adapters.files.tables import dates, names
from physiostream.adapters.files.tables.cells import MISSING, Row
from physiostream.adapters.files.tables.layout import Found, Layout, roles
from physiostream.adapters.files.tables.numbers import interpretations
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import RefusedError
from physiostream.monitor.samples.signals import SIGNALS

_BIRTH = re.compile("birth|dob|born|geb|naiss|nacim|nasc")
_SAMPLING = re.compile("collect|sampl|draw|measur|taken|display")
_MIDNIGHT = re.compile(r"[T ](0?0:00(:00)?|12:00(:00)? AM)$")
_PERSON_ID = re.compile("id|(subject|participant|patient|person|study|record|volunteer)(id|no|nr|number|code)")
_NAME = re.compile("(subject|participant|patient|user|first|last|full|sur)?name|mrn|nom|nombre|paciente|teilnehmer")
_VALUE_AND_UNIT = re.compile(r"(.{0,30}\d) ?([^\W\d].{0,20})")
_YES_NO = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class NoLayoutError(ValueError):
    """The sheet is not a table of samples. The message says what it lacks."""


def header_score(row: Row) -> int:
    """Score how much `row` looks like a header, by counting the column names that we know."""
    if any(interpretations(cell) or dates.looks_like_date(cell) for cell in row):
        return 0
    known = [column for column, name in enumerate(row) if names.measure(name) or names.squashed(name) in _all_fields()]
    return len({*known, *roles(row).values()})


@cache
def _fields(signal: str) -> dict[str, msgspec.structs.FieldInfo]:
    shape = SIGNALS[signal].details
    return {names.squashed(field.name): field for field in msgspec.structs.fields(shape)} if shape else {}


@cache
def _all_fields() -> frozenset[str]:
    return frozenset(name for signal in SIGNALS for name in _fields(signal))


class GenericLayout(Layout):
    """This is the layout of a long or wide table, worked out from its column names and its first rows."""

    def __init__(self, header: Row, body: list[Row]) -> None:
        super().__init__(header, body)
        self.keys = [names.squashed(name) for name in header]
        self._find_time(body)
        self._find_signal(body)
        self._find_subject(body)
        if any(self.cell(row, "action") not in ("", "correct", "retract") for row in body):
            del self.columns["action"]  # the user's own column of that name
        self.fields = {
            signal: {self.keys.index(key): field for key, field in _fields(signal).items() if key in self.keys}
            for signal in SIGNALS
        }
        self.is_long = "signal" in self.columns and (
            "value" in self.columns or any(self.fields.get(self.cell(row, "signal").lower()) for row in body)
        )
        self.measures = {} if self.is_long else self._find_measures(body)
        self.structured = [signal for signal in SIGNALS if not self.is_long and self._has_columns_for(signal)]
        self.numeric = [*self.measures, *(column for found in self.fields.values() for column in found)]
        if self.is_long and "value" in self.columns:
            self.numeric.append(self.columns["value"])
            self._check_long_units(body)
        if not (self.is_long or self.measures or self.structured):
            raise NoLayoutError(
                'no column holds a known signal; name the columns "signal", "value" and "unit",'
                ' or like "glucose (mg/dL)"'
            )

    def time(self, row: Row) -> str:
        """Return the row's time as text, joining the date and the time of day if they have separate columns."""
        day, clock = self.cell(row, "date"), self.cell(row, "time")
        if not day or (clock and not dates.CLOCK.fullmatch(clock)):
            return clock
        return f"{_MIDNIGHT.sub('', day)} {clock}" if clock else day

    def find(self, row: Row) -> Iterator[Found]:
        """Yield the one measurement in a long table's row, or each of those in a wide table's."""
        shared = {role: cell for role in ("device", "action") if (cell := self.cell(row, role))}
        if self.is_long:
            yield self._long(row, shared)
        seen = set()
        for column, (signal, unit) in self.measures.items():
            if row[column].lower() in MISSING:
                yield from ["cells marked as missing"] if row[column] else []
                continue
            if signal in seen:
                yield f"values in a second {signal} column"
                continue
            seen.add(signal)
            unit = row[unit] if isinstance(unit, int) else unit
            yield column, {"signal": signal, **_quantity(signal, row[column], unit), **shared}
        for signal in self.structured:
            if fields := self._details(signal, row):
                yield min(self.fields[signal]), {"signal": signal, **fields, **shared}

    def column_of(self, field: str) -> int | None:
        """Return the column that is named after `field`, if there is one."""
        return self.keys.index(key) if (key := names.squashed(field)) in self.keys else None

    def unused(self) -> list[str]:
        """Return the names of the columns that are not read."""
        used = {*self.columns.values(), *self.numeric, *(unit for _, unit in self.measures.values())}
        return [name for column, name in enumerate(self.header) if name and column not in used]

    def _long(self, row: Row, shared: Record) -> Found:
        name, column = self.cell(row, "signal"), self.columns.get("value", self.columns["signal"])
        measure = names.measure(name)
        unit = self.cell(row, "unit") or (measure and measure.unit) or names.remark(self.header[column])
        if self.keys[self.columns["signal"]] != "signal" and name and (measure is None or unit == "%"):
            return repr(name[:40])  # a lab's other tests; under our own column name, it is a misspelling
        signal = measure.signal if measure else name
        record = {"signal": signal, **shared, **_more(self.cell(row, "more"))}
        sign, value = self.cell(row, "comparator"), self.cell(row, "value")
        if measure and SIGNALS[signal].details:
            quantity = {} if value.lower() in MISSING else {"value": value, "unit": unit}
            return column, record | quantity | self._details(signal, row)
        return column, record | _quantity(signal, sign + value if sign[:1] in "<>≤≥" else value, unit)

    def _details(self, signal: str, row: Row) -> Record:
        cells = ((field, row[column]) for column, field in self.fields[signal].items())
        return {field.name: _field(cell, field.type) for field, cell in cells if cell.lower() not in MISSING}

    def _has_columns_for(self, signal: str) -> bool:
        required = {key for key, field in _fields(signal).items() if field.required}
        return bool(required) and required <= set(self.keys)

    def _find_subject(self, body: list[Row]) -> None:
        """Look for signs of several people, because without a subject column every row goes to --subject."""
        for column, key in enumerate(self.keys):
            if "subject" in self.columns or column in self.columns.values():
                continue
            cells = [row[column] for row in body if row[column]]
            repeats = 0 < len(set(cells)) <= 0.75 * len(cells)  # ids that never repeat may only count the rows
            if _PERSON_ID.fullmatch(key) and repeats:
                self.columns["subject"] = column
        for column, key in enumerate(self.keys):
            is_name = "subject" not in self.columns and column not in self.columns.values() and _NAME.fullmatch(key)
            if is_name and len({row[column] for row in body} - {""}) > 1:
                raise NoLayoutError(f'column {column + 1} tells several people apart; add their ids as "subject"')

    def _find_signal(self, body: list[Row]) -> None:
        if "value" in self.columns and "signal" not in self.columns:
            counts = [sum(bool(names.measure(row[column])) for row in body[:100]) for column in range(len(self.keys))]
            if any(counts):
                self.columns["signal"] = counts.index(max(counts))

    def _find_time(self, body: list[Row]) -> None:
        """Choose a "time" column of full times, or a "date" column and perhaps a "time" column of times of day."""
        cells = [[row[column] for row in body[:100] if row[column]] for column in range(len(self.header))]
        if "date" in self.columns and "time" in self.columns and not cells[self.columns["time"]]:
            del self.columns["time"]
        time = self.columns.get("time")
        if time is not None and not _mostly(cells[time], dates.CLOCK.fullmatch):
            if self.columns.pop("date", None) is not None and not _mostly(cells[time], _is_moment):
                raise NoLayoutError(f"column {time + 1} does not hold times of day such as 09:30")
            return
        if "date" not in self.columns:
            dated = [c for c, some in enumerate(cells) if _mostly(some, dates.looks_like_date)]
            named = [c for c, key in enumerate(self.keys) if "date" in key or "time" in key]
            dated = dated or [c for c in named if not body or _mostly(cells[c], _is_moment)]
            dated = [column for column in dated if not _BIRTH.search(self.keys[column])]
            dated = [column for column in dated if _SAMPLING.search(self.keys[column])] or dated
            if len(dated) != 1:
                which = "several columns hold dates" if dated else "no column holds dates"
                raise NoLayoutError(f'{which}; name the one with each sample\'s date and time "time"')
            self.columns["date"] = dated[0]
        if time is None and not any(":" in _MIDNIGHT.sub("", cell) for cell in cells[self.columns["date"]]):
            clocks = [c for c, some in enumerate(cells) if _mostly(some, _is_clock)]
            if len(clocks) > 1:
                raise NoLayoutError('several columns hold times of day; name the one for the samples "time"')
            self.columns.update(("time", column) for column in clocks)

    def _find_measures(self, body: list[Row]) -> dict[int, tuple[str, str | int | None]]:
        """Map each column of a wide table to its signal, and to its unit or the column that holds the unit."""
        found: dict[int, tuple[str, str | int | None]] = {}
        for column, name in enumerate(self.header):
            measure = names.measure(name)
            if measure is None or SIGNALS[measure.signal].details:
                continue
            own = [c for c, key in enumerate(self.keys) if key.removesuffix("s") == f"{self.keys[column]}unit"]
            unit = measure.unit or next(iter(own), self.columns.get("unit"))
            cells = [row[column] for row in body if row[column].lower() not in MISSING]
            if unit is None and cells and not any(_quantity(measure.signal, cell, "")["unit"] for cell in cells):
                example = f"{name} ({SIGNALS[measure.signal].unit})"
                raise NoLayoutError(f'column {column + 1} ({name}) has no unit; give it in the name, like "{example}"')
            found[column] = measure.signal, unit
        return found

    def _check_long_units(self, body: list[Row]) -> None:
        if "unit" in self.columns:
            return
        with suppress(RefusedError):
            records = [found[1] for row in body if not isinstance(found := self._long(row, {}), str)]
            units = [record["unit"] for record in records if "unit" in record]
            if units and not any(units):
                raise NoLayoutError('the values have no unit; add a column named "unit"')


def _mostly(cells: list[str], test: Callable[[str], object]) -> bool:
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)


def _is_clock(cell: str) -> bool:
    return ":" in cell and dates.CLOCK.fullmatch(cell) is not None


def _is_moment(cell: str) -> bool:
    return dates.looks_like_date(cell) or any(number > 10_000 for number in interpretations(cell).values())


def _quantity(signal: str, value: str, unit: str | None) -> Record:
    both = _VALUE_AND_UNIT.fullmatch(value)
    factor = SIGNALS[signal].factor(both[2]) if both and signal in SIGNALS else None
    if both and factor and (not unit or SIGNALS[signal].factor(unit) == factor):
        value, unit = both.groups()
    return {"value": value or None, "unit": unit or None}


def _more(cell: str) -> Record:
    try:
        return msgspec.json.decode(cell, type=Record) if cell else {}
    except (msgspec.DecodeError, RecursionError):
        raise RefusedError("malformed", 'column "more" does not hold a JSON object') from None


def _field(cell: str, annotation: object) -> Any:
    if annotation in (bool, bool | None):
        return _YES_NO.get(cell.lower(), cell)
    if cell[0] in "[{":
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(cell)
    return cell
