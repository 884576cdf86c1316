"""Read the glucose exports of LibreView, Dexcom Clarity and Nightscout, recognised by their shape in any language."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import product
from typing import Any

from msgspec.structs import replace

from physiostream.adapters.files.tables import dates, names
from physiostream.adapters.files.tables.cells import Row
from physiostream.adapters.files.tables.layout import Found, Layout, anonymous_device_id
from physiostream.adapters.files.tables.numbers import interpretations
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.times import DAY, MINUTE

_UNITS = {"mg/dL": re.compile("mgdl|мгдл|毫克分升"), "mmol/L": re.compile("mmoll|ммольл|毫摩尔升|毫莫耳公?升")}
_RATE = re.compile("(?:mgdl|mmoll|мгдл|ммольл)(?:min|мин|分)")
_TIME_PATTERN = re.compile(r"\w{4}-\w\w-\w\w ?T ?\w\w:\w\w")
_CALIBRATION = re.compile("[ck]alibr|etalonn|taratura|калибр")
_LIBRE_MODEL = re.compile("freestyle|libre", re.IGNORECASE)
_KETONES = re.compile("[kc]h?eto|кето")
_BEYOND_RANGE = {
    "Low": "low lo niedrig bas basse faible bajo baja basso baixo laag lag lav matala niski nizka nizky низкии 低",
    "High": "high hi hoch haut haute eleve elevee alto alta hoog hog høj høy korkea wysoki vysoka vysoky высокии 高",
}
_LAST_RECEIVER_CODE = 12
"""Dexcom's receivers send their error codes in place of a glucose. Those that Nightscout names run from 1 to 12."""
_XDRIP_ERROR = 38
"""xDrip+ writes this for a value that it does not believe, and raises every real low to 39."""
_WORDS = {word: meaning for meaning, words in _BEYOND_RANGE.items() for word in words.split()}


def export_layout(header: Row, body: list[Row]) -> Layout | None:
    """Return the layout of the export that has this header, or None if it is no export that we know."""
    units = {column: unit for column, name in enumerate(header) if (unit := _glucose_unit(name))}
    if "sgv" in map(names.squashed, header):
        return Nightscout(header, body)
    if not units or any(map(dates.looks_like_date, header)):
        return None
    dated = [sum(dates.looks_like_date(row[column]) for row in body[:100]) for column in range(len(header))]
    time = next((column for column, name in enumerate(header) if _TIME_PATTERN.search(name)), None)
    has_rate = any(_RATE.search(names.squashed(name)) for name in header)
    if len(units) == 1 and len(header) > 3 and (time is not None or (has_rate and any(dated))):
        time = dated.index(max(dated)) if time is None else time
        if (kind := _clarity_kind(header, body, time)) is not None:
            return Clarity(header, body, time, kind, units)
    return _libreview(header, body, units, dated)


def _glucose_unit(name: str) -> str | None:
    plain = names.squashed(name)
    return None if _RATE.search(plain) else next((unit for unit, form in _UNITS.items() if form.search(plain)), None)


def _beyond_range(text: str) -> str:
    """Translate words such as "Niedrig" or "Nivel alto" to "Low" or "High". Return "" for any other text."""
    if any(map(str.isdigit, text)):
        return ""
    return next((_WORDS[word] for word in names.words(text) if word in _WORDS), "")


def _glucose(value: str, unit: str, device: str) -> Record:
    return {"signal": "glucose", "value": _beyond_range(value) or value, "unit": unit, "device": device}


class _Export(Layout):
    header_may_repeat = False

    def __init__(self, header: Row, body: list[Row], time: int, kind: int, units: dict[int, str]) -> None:
        super().__init__(header, body)
        subject = {"subject": self.columns["subject"]} if "subject" in self.columns else {}
        named = any(names.bare(header[column]) == "patient" for column in subject.values())
        self.columns = {"time": time, "signal": kind} | ({} if named else subject)
        self.units = units
        self.numeric = list(units)


def _clarity_kind(header: Row, body: list[Row], time: int) -> int | None:
    """Find the column of event types. Clarity puts it after the time, and fills it even in rows without a time."""
    for column, name in enumerate(header):
        if names.squashed(name) == "eventtype" or any(row[column] == "EGV" for row in body):
            return column
    after = time + 1
    is_words = after < len(header) and all(row[after] and not interpretations(row[after]) for row in body[:20])
    return after if is_words and len(header) > 10 else None


class Clarity(_Export):
    """This is the layout of a Dexcom Clarity export, which mixes sensor glucose with other events."""

    def __init__(self, header: Row, body: list[Row], time: int, kind: int, units: dict[int, str]) -> None:
        super().__init__(header, body, time, kind, units)
        [(self.value, self.unit)] = units.items()
        kinds = Counter(names.squashed(row[kind]) for row in body if row[time] and row[self.value])
        others = (name for name, _ in kinds.most_common() if not _CALIBRATION.search(name))
        self.sensor_kinds = {"egv"} if "egv" in kinds else {"egv", next(others, "egv")}

    def find(self, row: Row) -> Iterator[Found]:
        """Yield the row's sensor glucose, or else the kind of event that is skipped."""
        if names.squashed(self.cell(row, "signal")) in self.sensor_kinds:
            subtype = "".join(row[self.columns["signal"] + 1 :][:1])
            value = row[self.value] or _beyond_range(subtype)
            yield self.value, _glucose(value, self.unit, "dexcom")
        elif self.time(row):  # the other rows hold the person's name and alert settings
            yield "calibrations" if row[self.value] else "events such as insulin and carbohydrate"


def _libreview(header: Row, body: list[Row], units: dict[int, str], dated: list[int]) -> Layout | None:
    """Return a LibreView layout if the table has that shape.

    Its columns start: model, serial number, time, a one-digit record type, and a glucose column for each type.
    """
    for step, kind in product((1, -1), range(1, len(header) - 1)):  # a step of -1 is a table laid out right to left
        time, serial, model = kind - step, kind - 2 * step, kind - 3 * step
        if kind + step not in units or kind in units or dated[time] < max(dated):
            continue
        if sum(_record_type(row[kind]) is not None for row in body) < 0.8 * len(body):
            continue
        has_model = 0 <= model < len(header) and any(_LIBRE_MODEL.match(row[model]) for row in body)
        one_value_a_row = all(sum(bool(row[column]) for column in units) <= 1 for row in body)
        has_its_width = len(header) > 12 and len(units) > 2 and kind + 2 * step in units
        if has_model or names.squashed(header[kind]) == "recordtype" or (has_its_width and one_value_a_row):
            layout = LibreView(header, body, time, kind, dict(sorted(units.items())[::step]))
            if has_model:
                layout.columns["device"] = serial
            return layout
    return None


def _record_type(cell: str) -> int | None:
    return int(cell[0]) if cell and cell[0] in "0123456789" and cell[1:] in ("", ".0", ",0") else None


class LibreView(_Export):
    """This is the layout of a LibreView export, which holds sensor history, scans and test strips."""

    _STRIP, _KETONE = 2, 3  # record types; 0 is the sensor's history, and 1 a scan

    def __init__(self, header: Row, body: list[Row], time: int, kind: int, units: dict[int, str]) -> None:
        super().__init__(header, body, time, kind, units)
        self._ketone_columns = {column for column in units if _KETONES.search(names.squashed(header[column]))}
        self._first_values: dict[Hashable, array[float]] = defaultdict(lambda: array("d", bytes(8 * DAY // MINUTE)))
        self._further_values: dict[Hashable, list[float]] = defaultdict(list)

    def find(self, row: Row) -> Iterator[Found]:
        """Yield the row's glucose, or else the kind of row that is skipped."""
        kind = _record_type(self.cell(row, "signal"))
        column = next((column for column in self.units if row[column]), None)
        if column is None or (
            kind is None and not interpretations(row[column])
        ):  # a title row has a name in that column
            yield "rows with no glucose value, such as notes, food and insulin"
        elif kind == self._KETONE or column in self._ketone_columns:
            yield "ketone readings"
        else:
            device = anonymous_device_id("libre", self.cell(row, "device")) + ("-strip" if kind == self._STRIP else "")
            yield column, _glucose(row[column], self.units[column], device)

    def finish(self, sample: Sample) -> Sample:
        """Give a further value in the same minute a device id of its own, so that both values are kept.

        Times are whole minutes, so a scan may share one with another reading.
        """
        day, rest = divmod(sample.time, DAY)
        if rest % MINUTE:
            return sample
        first = self._first_values[sample.subject, sample.device, day]
        if first[rest // MINUTE] in (0, sample.value):
            first[rest // MINUTE] = sample.value
            return sample
        further = self._further_values[sample.subject, sample.device, sample.time]
        if sample.value not in further:
            further.append(sample.value)
        return replace(sample, device=f"{sample.device}-{further.index(sample.value) + 2}")


def nightscout_entry(entry: Record) -> Record | str:
    """Return the glucose record in a Nightscout entry, or else the kind of entry that is skipped."""
    sgv = _unwrapped(entry.get("sgv"))
    kind = str(entry.get("type")).lower()
    if kind in ("mbg", "cal") or (kind != "sgv" and "sgv" not in entry) or entry.get("isValid") is False:
        return "entries that are not sensor glucose"
    unit = "mg/dL"  # whatever the site displays
    label = str(entry.get("device") or "")
    if isinstance(sgv, int | float):
        if sgv < 35 and str(entry.get("units")).lower().startswith("mmol"):
            unit = "mmol/L"
        elif sgv % 1 == 0:
            if sgv <= _LAST_RECEIVER_CODE or (sgv == _XDRIP_ERROR and "xdrip" in label.lower()):
                return "sensor error codes"
            sgv = "Low" if sgv < 40 else "High" if sgv == 401 else sgv
    times = (_unwrapped(entry.get(key)) for key in ("date", "mills", "dateString", "sysTime"))
    device = anonymous_device_id("nightscout", label)
    return {"signal": "glucose", "time": next(filter(None, times), None), "value": sgv, "unit": unit, "device": device}


def is_nightscout(entry: Record) -> bool:
    """Return whether a JSON object is a Nightscout entry."""
    return "sgv" in entry or "mbg" in entry or entry.get("type") in ("sgv", "cal")


def _unwrapped(value: Any) -> Any:
    """Return a plain number for MongoDB's {"$numberLong": "1798880400000"}, or for a number written as text."""
    if isinstance(value, dict) and len(value) == 1:
        return _unwrapped(*value.values())
    return (
        float(value) if isinstance(value, str) and re.fullmatch(r"\d{1,16}(\.\d+)?([eE]\+?0?[0-2])?", value) else value
    )


class Nightscout(Layout):
    """This is the layout of Nightscout entries that were saved as a table."""

    HEADER = ("dateString", "date", "sgv", "direction", "device")
    """These are the columns of entries.csv and entries.txt, which have no header."""

    def __init__(self, header: Row, body: list[Row]) -> None:
        super().__init__(header, body)
        self.keys = [names.squashed(name) for name in header]
        times = [self.keys.index(key) for key in ("date", "datestring", "systime", "mills") if key in self.keys]
        # A spreadsheet rounds the Unix time in `date` to 1.79888E+12, and leaves `dateString` alone.
        intact = [column for column in times if not any("e+" in row[column].lower() for row in body)]
        if intact or times:
            self.columns["time"] = (intact or times)[0]

    @classmethod
    def starts(cls, row: Row) -> bool:
        """Return whether `row` looks like the first of a Nightscout table that has no header."""
        return len(row) == len(cls.HEADER) and dates.looks_like_date(row[0]) and bool(re.fullmatch(r"\d{13}", row[1]))

    def find(self, row: Row) -> Iterator[Found]:
        """Yield the row's glucose, or else the kind of entry that is skipped."""
        entry = {key: cell for key, cell in zip(self.keys, row, strict=False) if cell}
        record = nightscout_entry(entry)
        yield record if isinstance(record, str) else (self.keys.index("sgv"), record)
