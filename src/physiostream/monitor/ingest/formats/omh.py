"""This module reads Open mHealth data points, with or without their header."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct

from physiostream.monitor.events import Record
from physiostream.monitor.ingest.formats.items import Item, Owned, of_one_person, shaped, with_clock
from physiostream.monitor.samples.sample import RefusedError

MEASURES = {"blood_glucose": "glucose", "body_weight": "weight", "body_height": "height"}
_OTHER_FLUIDS = ("tears", "saliva", "sweat", "urine")
_SECONDS = {"ms": 1e-3, "sec": 1, "min": 60, "h": 3600, "d": 86_400, "wk": 604_800}


class _Quantity(Struct):
    value: float
    unit: str


class _Interval(Struct):
    start_date_time: datetime | None = None
    end_date_time: datetime | None = None
    duration: _Quantity | None = None
    date: str | None = None


class _TimeFrame(Struct):
    date_time: datetime | None = None
    time_interval: _Interval | None = None


class _Provenance(Struct):
    source_name: str | None = None


class _Header(Struct):
    user_id: str | None = None
    acquisition_provenance: _Provenance | None = None


class _DataPoint(Struct):
    header: _Header
    body: dict[str, Any]


def records(document: Any, now: int) -> list[Item]:
    """Return the measurements in one person's data points."""
    return of_one_person(owned(document))


def owned(document: Any) -> Iterator[Owned]:
    """Yield each data point's measurement, with the user whom its header names."""
    for sent in document if isinstance(document, list) else [document]:
        try:
            wrapped = isinstance(sent, dict) and ("header" in sent or "body" in sent)
            point = shaped(sent if wrapped else {"header": {}, "body": sent}, _DataPoint, "an Open mHealth data point")
            yield point.header.user_id, _record(point)
        except RefusedError as refusal:
            yield None, refusal


def _record(point: _DataPoint) -> Record | None:
    body = point.body
    measure = next((name for name in MEASURES if name in body), None)
    if measure is None and "signal" in body:
        raise RefusedError("malformed", "this is a plain sample, not an Open mHealth data point")
    if measure is None or "descriptive_statistic" in body or body.get("specimen_source") in _OTHER_FLUIDS:
        return None
    quantity = shaped(body[measure], _Quantity, f"an Open mHealth {measure}")
    if "effective_time_frame" not in body:
        raise RefusedError("missing_field", f"{measure} has no effective_time_frame")
    time = _start(shaped(body["effective_time_frame"], _TimeFrame, "an Open mHealth time frame"))
    record = {"signal": MEASURES[measure], "time": time, "value": quantity.value, "unit": quantity.unit}
    source = point.header.acquisition_provenance
    return record | {"device": source.source_name[:128]} if source and source.source_name else record


def _start(frame: _TimeFrame) -> str:
    interval = frame.time_interval or _Interval()
    start = frame.date_time or interval.start_date_time
    if start is None and interval.end_date_time and interval.duration:
        try:
            length = timedelta(seconds=interval.duration.value * _SECONDS[interval.duration.unit])
            start = interval.end_date_time - length
        except (KeyError, OverflowError, ValueError):
            raise RefusedError("bad_time", f"the duration is no span of time in {', '.join(_SECONDS)}") from None
    if start is not None:
        return (start if start.tzinfo else start.replace(tzinfo=UTC)).isoformat()
    if interval.date is None:
        raise RefusedError("missing_field", "effective_time_frame has no date_time, and no interval with a start")
    return with_clock(interval.date)
