"""Turn a table's rows into samples."""

import logging
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter

from physiostream.adapters.errors import UserError
from physiostream.adapters.files.source import ReadOptions, Source
from physiostream.adapters.files.tables import dates, names
from physiostream.adapters.files.tables.cells import TITLE_ROWS, Row, Sheet, is_blank, is_total, sheets, trimmed
from physiostream.adapters.files.tables.cgm_exports import Nightscout, export_layout
from physiostream.adapters.files.tables.generic import GenericLayout, NoLayoutError, header_score
from physiostream.adapters.files.tables.layout import Layout, unescaped
from physiostream.adapters.files.tables.numbers import AmbiguousError, NumberReader, interpretations
from physiostream.adapters.files.tables.zones import TimeReader, WrittenTime
from physiostream.monitor.events import Record, Reject
from physiostream.monitor.samples.sample import SUBJECT_ID, RefusedError, Sample, parse_sample
from physiostream.monitor.samples.signals import SIGNALS

log = logging.getLogger(__name__)

_CANONICAL = ("subject", "time", "signal", "value", "unit")
_INSTANT = re.compile(r"\d{4}-.*(?:Z|[-+]\d\d:\d\d)|\d{10}|\d{13}")
_ROLE_AT_FAULT = {"bad_subject": "subject", "unknown_signal": "signal", "unknown_unit": "unit"}


def read_tables(source: Source, options: ReadOptions) -> Iterator[Sample | Reject]:
    """Yield the samples and rejects of every sheet in a file that holds a table of samples."""
    tables, problems = [], []
    for sheet in sheets(source):
        try:
            if sheet.head:
                tables.append(_Table(source, sheet, options))
        except NoLayoutError as error:
            problems.append(str(error))
    if not tables and problems:
        raise UserError("; ".join(problems))
    for problem in problems:
        log.warning("skipped %s", problem)
    unnamed = [tuple(table.layout.header) for table in tables if "subject" not in table.layout.columns]
    if len(set(unnamed)) < len(unnamed):
        raise UserError(
            f'{source.name} has like sheets that may be different people\'s; add a "subject" column to each'
        )
    for table in tables:
        yield from table.samples()


def _recognise(sheet: Sheet) -> tuple[int, int, Layout]:
    """Return the numbers of the header's first and last rows, and the layout that it describes."""
    numbers, rows = [number for number, _ in sheet.head], [row for _, row in sheet.head]
    if Nightscout.starts(rows[0]):
        return numbers[0], 0, Nightscout(list(Nightscout.HEADER), rows)
    top = range(min(len(rows), TITLE_ROWS))
    best = max(top, key=lambda index: header_score(rows[index]))
    for index in top:
        if index > best and header_score(rows[best]) > 2:
            break
        if layout := export_layout(rows[index], rows[index + 1 :]):
            return numbers[index], numbers[index], layout
    if not header_score(rows[best]):
        raise NoLayoutError(
            f"{sheet.name}: no row names the columns; it needs a header such as {','.join(_CANONICAL)},"
            " or time,glucose (mg/dL)"
        )
    header, last = rows[best], best
    if rows[best + 1 :] and (with_units := _with_units(header, rows[best + 1])):
        header, last = with_units, best + 1
    try:
        return numbers[best], numbers[last], GenericLayout(header, rows[last + 1 :])
    except NoLayoutError as error:
        raise NoLayoutError(f"{sheet.where(numbers[best])}: {error}") from None


def _with_units(header: Row, below: Row) -> Row | None:
    """Return the header joined with the row below it, if that row holds units and no data."""
    measures = [names.measure(name) if unit else None for name, unit in zip(header, below, strict=True)]
    if not any(measures) or any(interpretations(cell) or dates.looks_like_date(cell) for cell in below):
        return None
    return [
        f"{name} ({unit.strip('()[]')})" if measure and measure.unit is None else name
        for name, unit, measure in zip(header, below, measures, strict=True)
    ]


class _Table:
    def __init__(self, source: Source, sheet: Sheet, options: ReadOptions) -> None:
        self.source, self.sheet = source, sheet
        header_row, self.top, self.layout = _recognise(sheet)
        self.width = sheet.width(header_row)
        columns = self.layout.columns
        self.time_column = columns.get("date", columns.get("time"))
        if self.time_column is None:
            raise NoLayoutError(f"{sheet.where(header_row)}: no column holds the time")
        self.options = options
        self.numbers = NumberReader(self._numeric_cells, sheet.delimiter)
        self.time_reader = TimeReader(self._times, _with_column_hints(self.layout.header[self.time_column], options))

    def samples(self) -> Iterator[Sample | Reject]:
        if unused := self.layout.unused():
            log.info("%s: columns not read: %s", self.sheet.name, ", ".join(repr(name[:40]) for name in unused[:30]))
        if self._is_canonical():
            return self._canonical_samples()
        return (item for number, row in self.sheet.below(self.top) for item in self._read(number, row))

    def _is_canonical(self) -> bool:
        columns = self.layout.columns
        first = next((row for number, row in self.sheet.head if number > self.top), None)
        return (
            isinstance(self.layout, GenericLayout)
            and set(_CANONICAL) <= columns.keys() <= {*_CANONICAL, "device", "more"}
            and first is not None
            and _INSTANT.fullmatch(first[columns["time"]]) is not None
        )

    def _canonical_samples(self) -> Iterator[Sample | Reject]:
        """Read a table in our own format quickly: a row that the engine accepts as it stands needs no interpreting."""
        columns, width = self.layout.columns, self.width
        pick = itemgetter(*(columns[role] for role in _CANONICAL))
        device, more = columns.get("device"), columns.get("more")
        numeric_signals = {name for name, signal in SIGNALS.items() if signal.details is None}
        for number, row in self.sheet.below(self.top):
            if len(row) == width and (more is None or not row[more]):
                subject, time, signal, value, unit = pick(row)
                is_unambiguous = value[-4:-3] != "." or self.numbers.point_is_decimal
                if signal in numeric_signals and is_unambiguous and "_" not in value:
                    try:
                        time = int(time) if len(time) in (10, 13) else time
                        record = {"time": time, "signal": signal, "value": float(value), "unit": unit}
                        if device is not None and row[device]:
                            record["device"] = unescaped(row[device].strip())
                        yield parse_sample(record, subject)
                        continue
                    except ValueError:
                        pass
            yield from self._read(number, row)

    def _read(self, number: int, cells: Row) -> Iterator[Sample | Reject]:
        row = self._padded(cells)
        if is_blank(row) or (is_total(row) and not re.search(r"\d", self.layout.time(row))):
            return
        if row == self.layout.header:
            if self.layout.header_may_repeat:
                return
            raise UserError(f"{self.sheet.where(number)}: a second export starts here; give each its own file")
        subject = self.layout.cell(row, "subject") if "subject" in self.layout.columns else self.options.subject
        try:
            if self.layout.header_may_repeat and any(row[self.width :]):
                raise RefusedError("malformed", "the row has more cells than the header; does a value hold a comma?")
            findings = list(self.layout.find(row))
        except RefusedError as refusal:
            yield self._reject(subject, refusal, number, None)
            return
        for found in findings:
            if isinstance(found, str):
                self.source.skipped[found] += 1
            else:
                yield self._sample(number, row, subject, *found)

    def _sample(self, number: int, row: Row, subject: str | None, column: int, record: Record) -> Sample | Reject:
        if subject is None:
            subject = self.options.unnamed_subject(self.sheet.name)
        at: int | None = self.time_column
        try:
            record["time"] = self.time_reader.read(self._written(number, row))
            at = column
            self._read_numbers(record)
            if not SUBJECT_ID.fullmatch(subject):  # the engine would quote it, and it may be a name
                raise RefusedError("bad_subject", "the subject is not an id of 1 to 64 letters, digits, - and _")
            return self.layout.finish(parse_sample(record, subject))
        except AmbiguousError as error:
            raise UserError(f"{self.sheet.where(number, at, self.layout.header)}: {error}") from None
        except RefusedError as refusal:
            role = _ROLE_AT_FAULT.get(refusal.reason, "")
            at = self.time_column if "time" in refusal.reason else self.layout.columns.get(role, column)
            if field := re.search(r"`(?:\$\.)?(\w+)[^`]*`$", str(refusal)):
                at = self.layout.column_of(field[1]) or at
            return self._reject(subject, refusal, number, at)

    def _read_numbers(self, record: Record) -> None:
        signal = SIGNALS.get(record["signal"]) if isinstance(record["signal"], str) else None
        if signal and signal.details:
            for key in ("value", *signal.details.__struct_fields__):
                if isinstance(text := record.get(key), str) and (number := self.numbers.read(text)) is not None:
                    record[key] = int(number) if number.is_integer() else number
        elif signal and isinstance(text := record.get("value"), str):
            digits = text.lstrip("<>=≤≥ ") if text[:1] in "<>=≤≥" else text
            number = self.numbers.read(digits, _largest(signal.name, str(record.get("unit"))))
            if number is not None:
                record["value"] = number if digits is text else f"{text.removesuffix(digits).strip()}{number}"

    def _reject(self, subject: str | None, refusal: RefusedError, number: int, column: int | None) -> Reject:
        known = subject if subject and SUBJECT_ID.fullmatch(subject) else None
        return Reject(known, refusal.reason, str(refusal), self.sheet.where(number, column, self.layout.header))

    def _padded(self, cells: Row) -> Row:
        return trimmed(cells) + [""] * (len(self.layout.header) - len(cells))

    def _written(self, number: int, row: Row) -> WrittenTime:
        layout = self.layout
        return WrittenTime(
            number, layout.time(row), layout.cell(row, "zone"), layout.cell(row, "subject"), layout.stream(row)
        )

    def _times(self) -> Iterator[WrittenTime]:
        return (self._written(number, self._padded(row)) for number, row in self.sheet.below(self.top))

    def _numeric_cells(self) -> Iterator[str]:
        return (row[c] for _, row in self.sheet.below(self.top) for c in self.layout.numeric if c < len(row))


@lru_cache(maxsize=256)
def _largest(signal: str, unit: str) -> float:
    factor = SIGNALS[signal].factor(unit)
    return SIGNALS[signal].high / factor if factor else math.inf


def _with_column_hints(name: str, options: ReadOptions) -> ReadOptions:
    """Add to `options` any zone or date order that the time column's name states: "time_utc", "Date (DD/MM/YYYY)"."""
    if zone := re.search(r"(?<![a-z])(?:utc|gmt)(?![a-z])(?: ?[-+]\d\d?(?::?\d\d)?)?", name.lower()):
        options = replace(options, timezone=zone[0].replace(" ", ""))
    order = next(
        (order for form, order in (("ddmmyy", "dmy"), ("mmddyy", "mdy")) if form in names.squashed(name)), None
    )
    return replace(options, date_order=options.date_order or order)
